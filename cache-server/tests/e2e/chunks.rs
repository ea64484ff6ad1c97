//! Splitting and splicing, and what they save.

use fastcdc::v2020::{FastCDC, Normalization};
use futures_util::{TryStreamExt, stream};

use crate::harness::*;

fn cut(data: &[u8]) -> Vec<&[u8]> {
    let chunks = FastCDC::with_level(data, 128 * KIB, 512 * KIB, 2 * MIB, Normalization::Level2);
    chunks.map(|chunk| &data[chunk.offset..][..chunk.length]).collect()
}

#[tokio::test]
async fn a_streamed_blob_is_split_as_a_client_would_split_it() {
    let server = Server::start("");
    let client = server.client();
    // Zeros have no boundary, so they make chunks of the largest size.
    let data = [noise(0, 5 * MIB), vec![0; 7 * MIB], noise(1, 3 * MIB)].concat();
    let digest = client.put(&data).await;
    let expected: Vec<_> = cut(&data).iter().map(|chunk| client.digest(chunk)).collect();
    assert_eq!(client.split(&digest).await.unwrap(), expected);
    assert!(client.get(&expected[1]).await.unwrap() == cut(&data)[1]);
    assert!(client.get(&digest).await.unwrap() == data);
    assert_eq!(code(client.split(&client.digest(b"absent")).await), Code::NotFound);
}

#[tokio::test]
async fn a_very_large_stream_is_cut_and_compressed_later() {
    let mut server = Server::start("");
    let mut data = text(0, 5 * MIB).repeat(13);
    data.truncate(64 * MIB + 1);
    let digest = server.client().put(&data).await;
    // The restart forgets the work, and the read finds it again. The slices go in mid-stream.
    server.restart();
    let client = server.client();
    let mut stream = client.open_read(&client.name("blobs", &digest), 0, 0).await.unwrap();
    let mut read = stream.message().await.unwrap().unwrap().data;
    let expected: Vec<_> = cut(&data).iter().map(|chunk| client.digest(chunk)).collect();
    assert_eq!(server.client().split(&digest).await.unwrap(), expected);
    assert!(server.blob_bytes() < 8 * MIB);
    while let Some(message) = stream.message().await.unwrap() {
        read.extend(message.data);
    }
    assert!(read == data);

    data[0] ^= 1;
    let second = client.put(&data).await;
    eventually("the slices are gone", async || server.blob_bytes() < 10 * MIB).await;
    assert!(client.get(&second).await.unwrap() == data);
}

#[tokio::test]
async fn a_small_change_costs_little_to_send_and_to_store() {
    let server = Server::start("");
    let client = server.client().sha256();
    let mut data = noise(0, 16 * MIB);
    client.put(&data).await;

    data.splice(5 * MIB..5 * MIB, *b"inserted");
    let mut chunks = Vec::new();
    for chunk in cut(&data) {
        chunks.push(client.digest(chunk));
        if !client.has(&client.digest(chunk)).await {
            client.put(chunk).await;
        }
    }
    client.splice(&client.digest(&data), &chunks).await.unwrap();
    assert!(client.get(&client.digest(&data)).await.unwrap() == data);
    assert!(server.metric("received_bytes_total").await < 18 * MIB);

    data[11 * MIB] ^= 1;
    client.put(&data).await;
    assert!(server.blob_bytes() < 20 * MIB, "a streamed blob shares chunks too");
}

#[tokio::test]
async fn a_splice_is_verified() {
    let server = Server::start("");
    let client = server.client();
    // The larger parts are themselves chunked.
    for size in [10, 3 * MIB] {
        let a = noise(0, size);
        let b = noise(1, size);
        let data = [&a[..], &b[..]].concat();
        let whole = client.digest(&data);
        let parts = [client.put(&a).await, client.digest(b""), client.digest(&b)];
        assert_eq!(code(client.splice(&whole, &parts).await), Code::NotFound);
        client.put(&b).await;
        let reversed: Vec<_> = parts.iter().rev().cloned().collect();
        assert_eq!(code(client.splice(&whole, &reversed).await), Code::InvalidArgument);
        assert_eq!(code(client.splice(&whole, &parts[..1]).await), Code::InvalidArgument);
        assert!(!client.has(&whole).await);
        client.splice(&whole, &parts).await.unwrap();
        client.splice(&whole, std::slice::from_ref(&whole)).await.unwrap();
        assert!(client.get(&whole).await.unwrap() == data);
    }
}

#[tokio::test]
async fn chunk_lists_can_be_streamed_both_ways() {
    let server = Server::start("");
    let client = server.client();
    let data = noise(0, 3 * MIB);
    let blob_digest = Some(client.digest(&data));
    let digest_function = client.function;
    let mut messages = Vec::new();
    let mut chunks = Vec::new();
    for chunk in data.chunks(MIB) {
        chunks.push(client.put(chunk).await);
        let chunk_digests = vec![client.digest(chunk)];
        messages.push(reapi::RegisterChunkMappingRequest { chunk_digests, ..Default::default() });
    }
    (messages[0].blob_digest, messages[0].digest_function) = (blob_digest.clone(), digest_function);
    client.cas().register_chunk_mapping(stream::iter(messages)).await.unwrap();
    let request =
        reapi::GetChunkMappingRequest { blob_digest, digest_function, ..Default::default() };
    let replies = client.cas().get_chunk_mapping(request).await.unwrap().into_inner();
    let listed: Vec<_> = replies.map_ok(|reply| reply.chunk_digests).try_concat().await.unwrap();
    assert_eq!(listed, chunks);
}
