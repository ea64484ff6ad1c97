//! Caches that are only named objects: a folder, Bazel's HTTP layout, and S3.
//!
//! Such a place checks nothing, so all that a gRPC server would do falls to this client: results carry a
//! checksum, and whatever is found damaged is overwritten. Any number of writers may race, as each
//! object appears whole, and any whole one is right.

mod blobs;
mod checksum;
mod folder;
mod http;
mod link;
mod s3;
mod storage;

use std::io::Cursor;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use hbuild_core::remote_api::RemoteCache;
use hbuild_core::{Digest, DigestFunction, Error, Listener, Result, Store};

use self::blobs::Blobs;
use self::checksum::Opened;
pub use self::folder::{Trimmed, trim_folder};
use self::link::Link;
use self::storage::{Key, Storage};
use crate::Address;
use crate::limit::Job;
use crate::messages::LARGEST_MESSAGE;
use crate::role::Role;
use crate::settings::Settings;
use crate::tasks::spawn;
use crate::warnings::Warnings;

pub struct Client {
    name: String,
    function: DigestFunction,
    blobs: Arc<Blobs>,
}

impl Client {
    /// Contacts nothing yet.
    pub fn new(settings: &Settings, listener: Arc<dyn Listener>) -> Result<Self> {
        let warnings = Arc::new(Warnings::new(settings, Role::Cache, listener.clone()));
        let (storage, function): (Box<dyn Storage>, _) = match &settings.address {
            Address::Folder(path) => (Box::new(folder::Folder::new(path)), DigestFunction::Blake3),
            Address::Bucket(bucket) => {
                (Box::new(s3::open(bucket, settings, &warnings)?), DigestFunction::Blake3)
            }
            // The layout cannot name a function, and servers check blobs by this one.
            Address::Http(server) => {
                (Box::new(http::open(server, settings, &warnings)?), DigestFunction::Sha256)
            }
            Address::Grpc(_) => return Err(Error::host("a bug in hbuild: gRPC has no objects")),
        };
        let link = Link::new(storage, settings, warnings, listener);
        Ok(Self { name: settings.address.to_string(), function, blobs: Blobs::new(link) })
    }
}

#[async_trait]
impl RemoteCache for Client {
    fn name(&self) -> &str {
        &self.name
    }

    fn function(&self) -> DigestFunction {
        self.function
    }

    fn is_writable(&self) -> bool {
        self.blobs.link.is_writable()
    }

    async fn is_reachable(&self) -> bool {
        self.blobs.link.is_up()
    }

    async fn result(&self, key: Digest) -> Option<Vec<u8>> {
        spawn(get_result(self.blobs.clone(), key)).await
    }

    async fn put_results(&self, results: &[(Digest, Vec<u8>)]) -> Vec<bool> {
        spawn(put_results(self.blobs.clone(), results.to_vec())).await
    }

    async fn download(&self, store: &Arc<Store>, blobs: &[Digest]) -> Result<Vec<Digest>> {
        spawn(self.blobs.clone().download(store.clone(), blobs.to_vec())).await
    }

    async fn upload(&self, store: &Arc<Store>, blobs: &[Digest]) -> Vec<Digest> {
        spawn(self.blobs.clone().upload(store.clone(), blobs.to_vec())).await
    }
}

async fn get_result(blobs: Arc<Blobs>, action: Digest) -> Option<Vec<u8>> {
    let _permit = blobs.incoming.lookup().await;
    let key = Key::result(action);
    // A result can be replaced by another, so a cut read begins again and does not resume.
    let entry = blobs.link.read_whole(key, LARGEST_MESSAGE).await?;
    match checksum::open(key, &entry) {
        Opened::Sound(result) => return Some(result),
        Opened::Unmarked => tracing::debug!(?action, "a result has no checksum"),
        Opened::Damaged => blobs.link.warnings.of_damage("result", action),
    }
    None
}

async fn put_results(blobs: Arc<Blobs>, results: Vec<(Digest, Vec<u8>)>) -> Vec<bool> {
    let jobs = results.into_iter().map(|(action, result)| Job {
        size: result.len() as u64,
        input: put_result(blobs.link.clone(), Key::result(action), result),
    });
    blobs.outgoing.run(stream::iter(jobs), |put| put).collect().await
}

async fn put_result(link: Arc<Link>, key: Key, result: Vec<u8>) -> bool {
    let entry = checksum::add(key, &result).filter(|entry| entry.len() <= LARGEST_MESSAGE);
    let Some(entry) = entry.map(bytes::Bytes::from) else { return false };
    link.write(key, entry.len() as u64, async || Some(Cursor::new(entry.clone()))).await
}
