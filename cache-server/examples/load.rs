//! Writes blobs to any REAPI cache, reads them back and checks them; the driver of `bench/cache`.
//!
//! It prints four numbers: wall seconds and the server's CPU seconds, for writing and for reading.
//! Digests are worked out before the clock starts.

use std::error::Error;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use clap::Parser;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use reapi::content_addressable_storage_client::ContentAddressableStorageClient as CasClient;
use sha2::{Digest as _, Sha256};
use tonic::transport::Channel;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const MESSAGE: u64 = 1 << 20;
const PAGE: u64 = 4096;

#[derive(Parser)]
struct Args {
    /// The server, as ADDRESS:PORT
    address: String,
    /// Its process
    pid: u32,
    #[arg(long)]
    blobs: u64,
    /// Of each blob, in KiB
    #[arg(long)]
    kib: u64,
    /// Connections
    #[arg(long, default_value_t = 1)]
    clients: usize,
    /// Calls at once on each
    #[arg(long, default_value_t = 1)]
    calls: usize,
    /// Blobs in a batch; without it, each goes through ByteStream
    #[arg(long)]
    batch: Option<usize>,
    /// Make blobs of this file's bytes, not of random ones
    #[arg(long)]
    sample: Option<PathBuf>,
}

struct Load {
    args: Args,
    pool: Vec<u8>,
    digests: Vec<reapi::Digest>,
}

impl Load {
    /// The pool over and over, with each page stamped so that nothing can be deduplicated.
    fn bytes(&self, blob: usize, range: Range<u64>) -> Vec<u8> {
        let base = blob as u64 * self.size().next_multiple_of(PAGE) / PAGE;
        let mut bytes = Vec::with_capacity((range.end - range.start + 2 * PAGE) as usize);
        for page in base + range.start / PAGE..base + range.end.div_ceil(PAGE) {
            let start = (page % (self.pool.len() as u64 / PAGE) * PAGE) as usize;
            bytes.extend_from_slice(&page.to_le_bytes());
            bytes.extend_from_slice(&self.pool[start + 8..start + PAGE as usize]);
        }
        bytes.drain(..(range.start % PAGE) as usize);
        bytes.truncate((range.end - range.start) as usize);
        bytes
    }

    fn size(&self) -> u64 {
        self.args.kib << 10
    }

    fn messages(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let size = self.size();
        (0..size).step_by(MESSAGE as usize).map(move |start| start..size.min(start + MESSAGE))
    }

    fn name(&self, blob: usize) -> String {
        format!("blobs/{}/{}", self.digests[blob].hash, self.size())
    }

    async fn write(self: Arc<Self>, channel: Channel, blobs: Range<usize>) -> Result<()> {
        let size = self.size();
        if self.args.batch.is_some() {
            let update = |blob: usize| reapi::batch_update_blobs_request::Request {
                digest: Some(self.digests[blob].clone()),
                data: self.bytes(blob, 0..size),
                compressor: 0,
            };
            let requests = blobs.clone().map(update).collect();
            let request = reapi::BatchUpdateBlobsRequest { requests, ..Default::default() };
            let reply = CasClient::new(channel).batch_update_blobs(request).await?.into_inner();
            let stored = reply.responses.iter().filter_map(|each| each.status.as_ref());
            return check(stored.filter(|status| status.code == 0).count() == blobs.len());
        }
        let blob = blobs.start;
        let name = format!("uploads/00000000-0000-4000-8000-{blob:012}/{}", self.name(blob));
        let messages = self.messages().map(move |range| WriteRequest {
            resource_name: name.clone(),
            write_offset: range.start as i64,
            finish_write: range.end == size,
            data: self.bytes(blob, range),
        });
        let reply = ByteStreamClient::new(channel).write(stream::iter(messages)).await?;
        check(reply.into_inner().committed_size as u64 == size)
    }

    async fn read(self: Arc<Self>, channel: Channel, blobs: Range<usize>) -> Result<()> {
        if self.args.batch.is_some() {
            let digests = self.digests[blobs.clone()].to_vec();
            let request = reapi::BatchReadBlobsRequest { digests, ..Default::default() };
            let reply = CasClient::new(channel).batch_read_blobs(request).await?.into_inner();
            let expected = blobs.map(|blob| self.bytes(blob, 0..self.size()));
            return check(reply.responses.into_iter().map(|each| each.data).eq(expected));
        }
        let request = ReadRequest { resource_name: self.name(blobs.start), ..Default::default() };
        let mut messages = ByteStreamClient::new(channel).read(request).await?.into_inner();
        let mut offset = 0;
        while let Some(message) = messages.message().await? {
            let end = offset + message.data.len() as u64;
            check(message.data == self.bytes(blobs.start, offset..end))?;
            offset = end;
        }
        check(offset == self.size())
    }

    /// Makes every call, and returns wall seconds and the server's CPU seconds.
    async fn time<F>(
        self: &Arc<Self>,
        channels: &[Channel],
        call: fn(Arc<Self>, Channel, Range<usize>) -> F,
    ) -> Result<(f64, f64)>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let start = Instant::now();
        let cpu = cpu_seconds(self.args.pid)?;
        let count = self.digests.len();
        let step = self.args.batch.unwrap_or(1);
        let work = (0..count).step_by(step).zip(channels.iter().cycle());
        let calls = stream::iter(work).map(|(first, channel)| {
            tokio::spawn(call(self.clone(), channel.clone(), first..count.min(first + step)))
        });
        let mut outcomes = calls.buffer_unordered(channels.len() * self.args.calls);
        while let Some(outcome) = outcomes.try_next().await? {
            outcome?;
        }
        Ok((start.elapsed().as_secs_f64(), cpu_seconds(self.args.pid)? - cpu))
    }
}

fn check(right: bool) -> Result<()> {
    right.then_some(()).ok_or_else(|| "the server gave a wrong answer".into())
}

fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = fs_err::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks = fields.skip(11).take(2).map(|field| Ok(field.parse::<f64>()?));
    Ok(ticks.sum::<Result<f64>>()? / 100.0)
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let mut pool = vec![0; 8 << 20];
    match &args.sample {
        Some(path) => pool = fs_err::read(path)?,
        None => blake3::Hasher::new().finalize_xof().fill(&mut pool),
    }
    let mut load = Load { args, pool, digests: Vec::new() };
    for blob in 0..load.args.blobs as usize {
        let mut hasher = Sha256::new();
        load.messages().for_each(|range| hasher.update(load.bytes(blob, range)));
        let hash = const_hex::encode(hasher.finalize());
        load.digests.push(reapi::Digest { hash, size_bytes: load.size() as i64 });
    }
    let endpoint = Channel::from_shared(format!("http://{}", load.args.address))?;
    let mut channels = Vec::new();
    for _ in 0..load.args.clients {
        channels.push(endpoint.connect().await?);
    }
    // A virtual machine hands idle memory back to its host, and the first use of it again would
    // cost either server more than the rest of a write.
    drop(std::hint::black_box(vec![
        1u8;
        (2 * load.args.blobs * load.size()).min(2 << 30) as usize
    ]));
    let load = Arc::new(load);
    let (write, write_cpu) = load.time(&channels, Load::write).await?;
    let (read, read_cpu) = load.time(&channels, Load::read).await?;
    Ok(writeln!(std::io::stdout(), "{write:.3} {write_cpu:.2} {read:.3} {read_cpu:.2}")?)
}
