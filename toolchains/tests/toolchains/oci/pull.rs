//! Locks an image and builds from the pins, with or without a login.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hbuild_core::Result;
use hbuild_toolchains::{Fetcher, Lock, OciRequest, Request, Settings, oci_image};
use serde_json::{Value, json};

use crate::bench::{Bench, local};

pub const LOGIN: &str = "me:p@ss:wörd";

pub fn with_config(bench: &Bench, config: &Value) -> Arc<Fetcher> {
    let path = bench.folder.path().join("config.json");
    std::fs::write(&path, config.to_string()).unwrap();
    Fetcher::new(Settings { docker_config: Some(path), ..local() })
}

pub fn saved(server: &str, login: &str) -> Value {
    json!({"auths": {server: {"auth": BASE64_STANDARD.encode(login)}}})
}

pub fn request(image: &str) -> OciRequest {
    OciRequest { architecture: "x86_64".to_owned(), image: image.to_owned() }
}

/// The files and the environment that the lock pins.
pub fn build(
    bench: &Bench,
    fetcher: &Arc<Fetcher>,
    request: &OciRequest,
) -> Result<(Vec<String>, BTreeMap<String, String>)> {
    let (task, env) = oci_image(fetcher, &Lock::load(&bench.lock_path())?, "//:a", request)?;
    Ok((bench.list(&bench.run(task, &[])?), env))
}

/// Locks `request`, and gives its files.
pub fn pull(bench: &Bench, fetcher: &Arc<Fetcher>, request: &OciRequest) -> Result<Vec<String>> {
    bench.pin(fetcher, Request::Oci(request.clone()), false)?;
    build(bench, fetcher, request).map(|(files, _)| files)
}
