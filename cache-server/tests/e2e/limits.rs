//! What is past a stated limit is refused, and the server goes on.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

/// Sends `request` and no more, and returns all that the server says before it hangs up.
async fn say(server: &Server, request: &str) -> String {
    let mut socket = TcpStream::connect(&server.address).await.unwrap();
    let mut reply = Vec::new();
    _ = socket.write_all(request.as_bytes()).await;
    let ended =
        tokio::time::timeout(std::time::Duration::from_secs(50), socket.read_to_end(&mut reply));
    _ = ended.await.expect("the server hangs up");
    String::from_utf8_lossy(&reply).into_owned()
}

#[tokio::test]
async fn a_blob_over_the_limit_is_refused_on_its_first_message() {
    let server = Server::start("--max-size 10MiB");
    let client = server.client();
    let kept = client.put(&noise(0, MIB)).await;
    let huge = reapi::Digest { size_bytes: 5 << 30, ..client.digest(b"huge") };
    let mut write = client.open_write(&client.name("uploads/id/blobs", &huge), 0);
    write.send(b"start");
    let refused = (&mut write.reply).await.unwrap().unwrap_err();
    assert!(refused.code() == Code::InvalidArgument && refused.message().contains("--max-size"));
    let put =
        format!("PUT /cas/{} HTTP/1.1\r\ncontent-length: {}\r\n\r\n", huge.hash, huge.size_bytes);
    assert!(say(&server, &put).await.starts_with("HTTP/1.1 413"));
    assert!(client.has(&kept).await);

    let largest = client.put(&noise(1, 9 * MIB)).await;
    assert!(client.has(&largest).await);
}

#[tokio::test]
async fn batches_have_limits() {
    let server = Server::start("");
    let client = server.client();
    let limit = client.capabilities().await.unwrap().max_batch_total_size_bytes as usize;
    let blob = |size| (client.digest(&noise(0, size)), noise(0, size));
    assert_eq!(client.update(vec![blob(limit)], false).await.unwrap(), [Code::Ok]);
    assert_eq!(client.batch_read(&[blob(limit).0], false).await.unwrap()[0].0, Code::Ok);
    for over in [vec![blob(limit), blob(1)], vec![blob(9 * MIB)]] {
        let digests: Vec<_> = over.iter().map(|(digest, _)| digest.clone()).collect();
        assert_eq!(code(client.batch_read(&digests, false).await), Code::InvalidArgument);
        assert_eq!(code(client.update(over, false).await), Code::InvalidArgument);
    }
    let claimed = reapi::Digest { size_bytes: 1 << 33, ..blob(1).0 };
    assert_eq!(
        client.update(vec![(claimed, zstd(b"x"))], true).await.unwrap(),
        [Code::InvalidArgument]
    );
    assert_eq!(code(client.missing(&vec![blob(1).0; 100_001]).await), Code::InvalidArgument);
}

#[tokio::test]
async fn silent_clients_are_dropped() {
    let server = Server::start("--idle-timeout 2");
    let client = server.client();
    let mut write = client.open_write(&client.name("uploads/id/blobs", &client.digest(b"abc")), 0);
    write.send(b"a");
    let put = format!("PUT /ac/{} HTTP/1.1\r\ncontent-length: 2\r\n\r\na", "0".repeat(64));
    let (_, _, stalled, reply) = tokio::join!(
        say(&server, ""),
        say(&server, "GET / HT"),
        say(&server, &put),
        &mut write.reply
    );
    assert!(stalled.starts_with("HTTP/1.1 400"), "{stalled}");
    assert_eq!(code(reply.unwrap()), Code::DeadlineExceeded);
    assert_eq!(server.metric("entries").await, 0);
}

#[tokio::test]
async fn calls_that_wait_for_memory_on_one_connection_all_finish() {
    let server = Server::start("--buffer-memory 1MiB --max-transfers 1");
    let client = server.client();
    let calls = (0..24).map(async |seed| {
        let data = noise(seed, if seed % 4 == 0 { 3 * MIB } else { 600 * KIB });
        let digest = client.digest(&data);
        match seed % 2 {
            0 => _ = client.put(&data).await,
            _ => _ = client.update(vec![(digest.clone(), data.clone())], false).await.unwrap(),
        }
        assert!(client.get(&digest).await.unwrap() == data);
    });
    futures_util::future::join_all(calls).await;
}
