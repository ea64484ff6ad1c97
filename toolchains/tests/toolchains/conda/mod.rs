//! conda packages, from channels on loopback.

pub mod channel;
mod installing;
mod locking;

use std::sync::Arc;

use hbuild_core::{Entry, Result};
use hbuild_toolchains::{CondaLayout, CondaRequest, Fetcher, Lock, Request, conda_packages};

use self::channel::Channel;
use crate::bench::{Bench, local, strings};

pub fn request(channel: &Channel, packages: &[&str]) -> CondaRequest {
    CondaRequest {
        architecture: "x86_64".to_owned(),
        channels: vec![channel.url()],
        packages: strings(packages),
        exclude: Vec::new(),
    }
}

fn lock(bench: &Bench, request: &CondaRequest) -> Result<Vec<String>> {
    bench.pin(&Fetcher::new(local()), Request::Conda(request.clone()), false)
}

fn install(
    bench: &Bench,
    fetcher: &Arc<Fetcher>,
    request: &CondaRequest,
    prefix: &str,
) -> Result<Entry> {
    let lock = Lock::load(&bench.lock_path())?;
    let link_in_usr = strings(&["include/nccl*"]);
    let layout = CondaLayout { prefix: prefix.into(), link_in_usr, ..CondaLayout::default() };
    bench.run(conda_packages(fetcher, &lock, "//:a", request, layout)?, &[])
}
