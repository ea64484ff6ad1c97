//! The command line.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, value_parser};

/// A cache server for hbuild, Bazel and ccache
#[derive(Parser)]
#[command(name = "hbuild-cache", version)]
pub enum Command {
    /// Serve a cache over gRPC and HTTP, on one port
    Serve(Box<Serve>),
    /// Print a script that completes hbuild-cache's commands and flags
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Print the manual page; read it with `hbuild-cache man | man -l -`
    Man,
}

#[derive(Args)]
pub struct Serve {
    /// The folder that holds the cache
    #[arg(long)]
    pub dir: PathBuf,
    /// Where to listen; port 0 picks a free port
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9092", value_parser = address)]
    pub listen: SocketAddr,
    /// The quota; the least recently used entries make way
    #[arg(long, value_name = "SIZE", default_value = "20GiB", value_parser = size)]
    pub max_size: u64,
    /// Require one of the tokens in this TOML file
    #[arg(long, value_name = "FILE")]
    pub tokens: Option<PathBuf>,
    /// Listen beyond loopback with no tokens, so that anyone can read and write
    #[arg(long, conflicts_with = "tokens")]
    pub allow_unauthenticated: bool,
    /// Another name than localhost by which HTTP clients may call a loopback server with no tokens
    #[arg(long, value_name = "NAME", value_parser = host)]
    pub allow_host: Vec<String>,
    /// Serve TLS with this certificate chain
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Keep large blobs in S3, with settings from the AWS_* variables
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    pub s3: Option<String>,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// The largest blob; never more than 90% of the quota
    #[arg(long, value_name = "SIZE", default_value = "32GiB", value_parser = size)]
    pub max_blob_size: u64,
    /// Open connections; a further one takes the place of an idle or very slow one
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    pub max_connections: u32,
    /// Streams of blobs over 2 MiB; further ones wait
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = value_parser!(u32).range(1..))]
    pub max_transfers: u32,
    /// Memory for batches and small streams; further ones wait
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    pub buffer_memory: u64,
    /// Memory for requests that gave up their turn because their client is slow
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    pub slow_memory: u64,
    /// What a client may send ahead on one HTTP/2 stream, at least; raise it for distant clients
    #[arg(long, value_name = "SIZE", default_value = "256KiB", value_parser = window)]
    pub stream_window: u32,
    /// Drop a request that makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    pub idle_timeout: Duration,
    /// Forget an interrupted upload after this long
    #[arg(long, value_name = "SECONDS", default_value = "900", value_parser = seconds)]
    pub resume_timeout: Duration,
    /// After SIGTERM, wait this long for running requests
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub drain_timeout: Duration,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut addresses| addresses.next());
    found.ok_or_else(|| "expected an address and a port, such as 127.0.0.1:9092".into())
}

fn host(text: &str) -> Result<String, String> {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    match text.trim_end_matches('.') {
        name if is_name && !name.is_empty() => Ok(name.to_owned()),
        _ => Err("expected a host name without a port, such as cache.example".into()),
    }
}

fn size(text: &str) -> Result<u64, String> {
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(size) if (64 << 10..=1 << 60).contains(&size) => Ok(size),
        _ => Err("expected a size from 64KiB to 1EiB, such as 500MiB or 2TiB".into()),
    }
}

fn window(text: &str) -> Result<u32, String> {
    match size(text) {
        Ok(size) if size <= 16 << 20 => Ok(size as u32),
        _ => Err("expected a size from 64KiB to 16MiB".into()),
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    match text.parse() {
        Ok(seconds @ 1..=86_400) => Ok(Duration::from_secs(seconds)),
        _ => Err("expected a whole number of seconds from 1 to 86400".into()),
    }
}
