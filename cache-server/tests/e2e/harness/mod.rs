//! A server process, a client for it, and data to send.

mod client;
mod server;

use std::time::{Duration, Instant};

pub use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
pub use client::Client;
use reapi::{ActionResult, Digest, OutputFile};
pub use server::{Server, refusal};
pub use tonic::Code;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Bytes that do not compress.
pub fn noise(seed: usize, size: usize) -> Vec<u8> {
    let mut data = vec![0; size];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut data);
    data
}

/// Bytes that compress to about half.
pub fn text(seed: usize, size: usize) -> Vec<u8> {
    let blocks = noise(seed, size.div_ceil(512) * 256);
    let mut data = blocks.chunks(256).map(|block| block.repeat(2)).collect::<Vec<_>>().concat();
    data.truncate(size);
    data
}

pub fn zstd(data: &[u8]) -> Vec<u8> {
    zstd::encode_all(data, 1).unwrap()
}

#[track_caller]
pub fn code<T>(outcome: tonic::Result<T>) -> Code {
    outcome.err().map_or(Code::Ok, |status| status.code())
}

#[track_caller]
pub fn assert_refused(server: &Server, exit_code: i32, words: &str) -> String {
    let (actual, message) = refusal(server.command());
    assert!(actual == exit_code && message.contains(words), "exit {actual}: {message}");
    message
}

pub fn with_file(digest: &Digest) -> ActionResult {
    let file =
        OutputFile { path: "out".into(), digest: Some(digest.clone()), ..Default::default() };
    ActionResult { output_files: vec![file], ..Default::default() }
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < Duration::from_secs(120), "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
