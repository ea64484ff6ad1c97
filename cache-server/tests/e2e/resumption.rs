//! Uploads that are cut short.

use tokio::net::{TcpListener, TcpStream};
use tonic::transport::Channel;

use crate::harness::*;

#[tokio::test]
async fn an_upload_resumes_after_its_connection_is_cut() {
    let server = Server::start("");
    let direct = server.client();
    for (seed, kind) in ["blobs", "compressed-blobs/zstd"].into_iter().enumerate() {
        let encode = |data: &[u8]| if kind == "blobs" { data.to_vec() } else { zstd(data) };
        let data = text(seed, 8 * MIB);
        let digest = direct.digest(&data);
        let name = direct.name(&format!("uploads/id/{kind}"), &digest);
        assert_eq!(code(direct.progress(&name).await), Code::NotFound);

        let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = Channel::from_shared(format!("http://{}", relay.local_addr().unwrap()));
        let mut far = TcpStream::connect(&server.address).await.unwrap();
        let link = tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut relay.accept().await?.0, &mut far).await
        });
        let mut first = Client::new(endpoint.unwrap().connect_lazy()).open_write(&name, 0);
        let encoded = encode(&data);
        first.send(&encoded[..encoded.len() / 2]);
        let arrived = async || direct.progress(&name).await.is_ok_and(|(size, _)| size > 3 * MIB);
        eventually("some has arrived", arrived).await;
        link.abort();
        eventually("the cut is noticed", async || server.metric("partial_uploads").await == 1)
            .await;

        let (offset, complete) = direct.progress(&name).await.unwrap();
        assert!(offset > 3 * MIB && !complete && !direct.has(&digest).await);
        let rest = encode(&data[offset..]);
        assert_eq!(direct.write(&name, offset, &rest).await.unwrap() as usize, offset + rest.len());
        assert_eq!(direct.progress(&name).await.unwrap(), (data.len(), true));
        assert!(direct.get(&digest).await.unwrap() == data);
        eventually("it is forgotten", async || server.metric("partial_uploads").await == 0).await;
    }
}

#[tokio::test]
async fn an_upload_resumes_while_its_first_stream_still_hangs() {
    let server = Server::start("");
    let client = server.client();
    let data = noise(0, 4 * MIB);
    let name = client.name("uploads/id/blobs", &client.digest(&data));
    let mut first = client.open_write(&name, 0);
    first.send(&data[..2 * MIB]);
    eventually("half is there", async || {
        client.progress(&name).await.ok() == Some((2 * MIB, false))
    })
    .await;
    client.write(&name, MIB, &data[MIB..]).await.unwrap();
    assert_eq!(code(first.finish(&data[2 * MIB..]).await), Code::Aborted);
    assert!(client.get(&client.digest(&data)).await.unwrap() == data);
}

#[tokio::test]
async fn offsets_must_leave_no_gap() {
    let server = Server::start("");
    let client = server.client();
    let name = client.name("uploads/id/blobs", &client.digest(b"abcdef"));
    assert_eq!(code(client.write(&name, 3, b"def").await), Code::OutOfRange);
    let mut write = client.open_write(&name, 0);
    write.send(b"ab");
    write.offset += 1;
    assert_eq!(code(write.finish(b"def").await), Code::InvalidArgument);
    assert_eq!(code(client.write(&name, 3, b"def").await), Code::OutOfRange);
    assert_eq!(client.write(&name, 2, b"cdef").await.unwrap(), 6);
}

#[tokio::test]
async fn an_upload_of_a_stored_blob_ends_at_once() {
    let server = Server::start("");
    let client = server.client();
    let data = noise(0, 3 * MIB);
    let digest = client.put(&data).await;
    for (kind, size) in
        [("uploads/2/blobs", digest.size_bytes), ("uploads/2/compressed-blobs/zstd", -1)]
    {
        let mut write = client.open_write(&client.name(kind, &digest), 0);
        write.send(&data[..1]);
        assert_eq!((&mut write.reply).await.unwrap().unwrap(), size);
    }
}

#[tokio::test]
async fn an_abandoned_upload_expires_and_takes_only_its_own_chunks() {
    let server = Server::start("--resume-timeout 1");
    let client = server.client();
    let data = noise(0, 9 * MIB);
    let name = client.name("uploads/id/blobs", &client.digest(&data));
    let mut write = client.open_write(&name, 0);
    write.send(&data[..8 * MIB]);
    eventually("chunks are stored", async || server.blob_bytes() > 6 * MIB).await;
    let prefix = client.put(&data[..3 * MIB]).await;
    assert_eq!(write.close().await.unwrap() as usize, 8 * MIB);
    eventually("its chunks go", async || server.blob_bytes() <= 3 * MIB).await;
    assert_eq!(code(client.progress(&name).await), Code::NotFound);
    assert!(client.get(&prefix).await.unwrap() == data[..3 * MIB]);
}

#[tokio::test]
async fn only_the_newest_abandoned_uploads_are_kept() {
    let server = Server::start("");
    let client = server.client();
    let name = |id: usize| client.name(&format!("uploads/{id}/blobs"), &client.digest(b"abcdef"));
    for id in 0..40 {
        let mut write = client.open_write(&name(id), 0);
        write.send(b"abc");
        write.close().await.unwrap();
    }
    assert_eq!(server.metric("partial_uploads").await, 32);
    assert_eq!(code(client.progress(&name(7)).await), Code::NotFound);
    assert_eq!(client.progress(&name(8)).await.unwrap(), (3, false));
}
