//! `hbuild-cache`: a cache server for hbuild, Bazel and ccache.
//!
//! A request goes from the `listener` through the `middleware` to `grpc` or `web`. Those use the
//! `store`, through `transfer` where a blob may be too large to hold.

mod args;
mod auth;
mod browsers;
mod cache;
mod connections;
mod digest;
mod failure;
mod grpc;
mod listener;
mod log;
mod manual;
mod metrics;
mod middleware;
mod permits;
mod rate;
mod store;
mod sync;
mod tls;
mod transfer;
mod web;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::args::{Command, Serve};
use crate::auth::Tokens;
use crate::browsers::Hosts;
use crate::cache::Cache;
use crate::failure::Failure;
use crate::metrics::Metrics;
use crate::middleware::Middleware;
use crate::store::{Store, s3};

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(args) => serve(*args),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Man => manual::print_page(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            log::line(failure.message);
            failure.exit_code.into()
        }
    }
}

fn serve(mut args: Serve) -> Result<(), Failure> {
    // The S3 client looks for the default.
    _ = tls::provider().install_default();
    let tokens = tokens(&args)?;
    let hosts = hosts(&args);
    let tls = args.tls_cert.as_deref().zip(args.tls_key.as_deref());
    let tls = tls.map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
    let s3 = args.s3.as_deref().map(s3::Location::parse).transpose()?;
    // The rest of the quota is for the blob's own entries, and for other clients.
    args.limits.max_blob_size = args.limits.max_blob_size.min(args.max_size / 10 * 9);
    let files = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    // Connections must leave descriptors for the store, and for a new connection that is about to
    // replace an old one.
    let half = getrlimit(Resource::Nofile).current.and_then(|files| u32::try_from(files / 2).ok());
    args.limits.max_connections = args.limits.max_connections.min(half.unwrap_or(u32::MAX));

    // glibc maps large buffers afresh, a page fault at a time, unless it has seen a larger one freed.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(2 * store::codec::MAX_PIECE)));

    let metrics = Arc::new(Metrics::default());
    let store = Store::open(&args.dir, args.max_size, s3.as_ref(), metrics.clone())?;
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    // With S3 these threads mostly wait.
    let threads = if store.is_remote() { 16 } else { (2 * cores).clamp(4, 12) };
    let unfit = |error| Failure::host(error, "raise the limits on threads and open files");
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.min(8))
        .max_blocking_threads(threads)
        .enable_all()
        .build()
        .map_err(unfit)?;
    let cache = Cache::new(store, metrics, args.limits, threads);
    let outcome = runtime.block_on(async {
        let listener = listener::bind(args.listen).map_err(|error| {
            let cause = format!("cannot listen on {}: {error}", args.listen);
            Failure::host(cause, "give --listen a free port on an address of this machine")
        })?;
        cache.start_maintenance();
        listener::serve(listener, Arc::new(Middleware::new(cache.clone(), tokens, hosts)), tls)
            .await
            .map_err(unfit)
    });
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    cache.store.close();
    outcome
}

fn is_exposed(args: &Serve) -> bool {
    !args.listen.ip().to_canonical().is_loopback()
}

fn hosts(args: &Serve) -> Hosts {
    match args.tokens.is_some() || args.tls_cert.is_some() || is_exposed(args) {
        true => Hosts::Any,
        false => Hosts::Local(args.allow_host.clone()),
    }
}

fn tokens(args: &Serve) -> Result<Tokens, Failure> {
    let exposed = is_exposed(args);
    match &args.tokens {
        Some(path) => {
            if exposed && args.tls_cert.is_none() {
                log::warn("tokens will cross the network in the clear; see --tls-cert");
            }
            Tokens::load(path)
        }
        None if exposed && !args.allow_unauthenticated => Err(Failure::input(
            format!("anyone who can reach {} could read and write this cache", args.listen),
            "require authentication with --tokens, or pass --allow-unauthenticated",
        )),
        None => Ok(Tokens::Unneeded),
    }
}
