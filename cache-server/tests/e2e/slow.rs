//! Slow and idle clients keep nobody else out.
//!
//! No time-out of the server's can pass during these tests, so a client that was starved would
//! wait until [`served`] gives up.

use std::time::Duration;

use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use crate::harness::*;

/// More than the kernel's buffers take.
const LARGE: usize = 12 * MIB;

fn start(flags: &str) -> Server {
    Server::start(&format!("--idle-timeout 86400 {flags}"))
}

/// Sends `request`, and then neither sends nor reads.
async fn stall(server: &Server, request: &[u8]) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 << 10).unwrap();
    let mut stream = socket.connect(server.address.parse().unwrap()).await.unwrap();
    stream.write_all(request).await.unwrap();
    stream
}

async fn stalled_download(server: &Server, blob: &reapi::Digest) -> TcpStream {
    let request = format!("GET /cas/{} HTTP/1.1\r\nconnection: close\r\n\r\n", blob.hash);
    let stream = stall(server, request.as_bytes()).await;
    served(stream.peek(&mut [0])).await.unwrap();
    stream
}

/// Returns once the server has given it a permit, and asked for the body.
async fn stalled_upload(server: &Server, size: usize) -> TcpStream {
    let request = format!(
        "PUT /ac/{:064} HTTP/1.1\r\ncontent-length: {size}\r\nexpect: 100-continue\r\n\r\n",
        0
    );
    let mut stream = stall(server, request.as_bytes()).await;
    let mut reply = *b"HTTP/1.1 100 Continue\r\n\r\n";
    served(stream.read_exact(&mut reply)).await.unwrap();
    stream
}

async fn served<T>(request: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), request).await.expect("it was starved")
}

/// A new client moves a large blob, a small one and a batch, both ways.
async fn assert_serves_a_newcomer(server: &Server) {
    let client = server.client();
    served(async {
        for data in [noise(1, 3 * MIB), noise(2, MIB)] {
            let digest = client.put(&data).await;
            assert!(client.get(&digest).await.unwrap() == data);
        }
        let data = noise(3, MIB);
        let digest = client.digest(&data);
        client.update(vec![(digest.clone(), data.clone())], false).await.unwrap();
        assert!(client.batch_read(&[digest], false).await.unwrap()[0].1 == data);
    })
    .await;
}

#[tokio::test]
async fn slow_downloads_give_up_their_turns_and_still_finish() {
    let server = start("--max-transfers 1 --buffer-memory 1MiB");
    let data = noise(0, LARGE);
    let large = server.client().put(&data).await;
    let mut over_http = stalled_download(&server, &large).await;
    let client = server.client();
    let mut over_grpc =
        served(client.open_read(&client.name("blobs", &large), 0, 0)).await.unwrap();
    assert_serves_a_newcomer(&server).await;

    let mut received = Vec::new();
    over_http.read_to_end(&mut received).await.unwrap();
    assert!(received.ends_with(&data));
    received.clear();
    while let Some(message) = over_grpc.message().await.unwrap() {
        received.extend(message.data);
    }
    assert!(received == data);
}

#[tokio::test]
async fn slow_uploads_give_up_their_turns_and_still_finish() {
    let server = start("--max-transfers 1 --buffer-memory 1MiB");
    let client = server.client();
    let data = noise(0, 3 * MIB);
    let name = client.name("uploads/slow/blobs", &client.digest(&data));
    let mut over_grpc = client.open_write(&name, 0);
    over_grpc.send(&data[..KIB]);
    eventually("the upload has begun", async || client.progress(&name).await.is_ok()).await;
    let mut large = stalled_upload(&server, data.len()).await;
    let _small = stalled_upload(&server, MIB).await;
    assert_serves_a_newcomer(&server).await;

    assert_eq!(over_grpc.finish(&data[KIB..]).await.unwrap(), data.len() as i64);
    large.write_all(&data).await.unwrap();
    let mut status = [0; 12];
    large.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

#[tokio::test]
async fn a_call_that_announces_a_large_message_and_stalls_gives_up_its_memory() {
    let server = start("--buffer-memory 1MiB");
    let head = "POST /google.bytestream.ByteStream/Write HTTP/1.1\r\n\
        content-type: application/grpc\r\ncontent-length: 9000000\r\n\r\n";
    let mut stalled = Vec::new();
    for _ in 0..8 {
        stalled.push(stall(&server, &[head.as_bytes(), b"\0\0\x7f\0\0"].concat()).await);
    }
    eventually("they have arrived", async || server.metric("requests").await > 8).await;
    assert_serves_a_newcomer(&server).await;
}

#[tokio::test]
async fn the_slowest_requests_are_dropped_when_their_memory_is_spent() {
    let server = start("--max-transfers 1 --slow-memory 4MiB");
    let mut first = stalled_upload(&server, LARGE).await;
    let _second = stalled_upload(&server, LARGE).await;
    assert_serves_a_newcomer(&server).await;
    assert!(!matches!(served(first.read(&mut [0])).await, Ok(1)));
    assert!(server.metric("evicted_connections_total").await >= 1);
}

#[tokio::test]
async fn idle_connections_make_way_for_new_ones() {
    let server = start("--max-connections 4");
    let health = b"GET /health HTTP/1.1\r\n\r\n";
    for request in [&b""[..], b"GET / HT", health] {
        let mut idle = Vec::new();
        for _ in 0..4 {
            idle.push(stall(&server, request).await);
        }
        assert_eq!(server.get("/metrics").await.0, 200);
    }
}

#[tokio::test]
async fn stalled_requests_make_way_for_new_connections() {
    let server = start("--max-connections 2");
    let _stalled = [stalled_upload(&server, 2).await, stalled_upload(&server, 2).await];
    let is_served = async || server.request(Method::GET, "/metrics").send().await.is_ok();
    eventually("there is room", is_served).await;
}
