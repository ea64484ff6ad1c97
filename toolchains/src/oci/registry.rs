//! Images in a registry: pinning one, and the task that turns its pins into a root filesystem.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{
    Entry, Error, Listener, Material, MaterialKind, Result, Task, TaskContext, TaskCost,
    UploadPolicy,
};
use oci_spec::distribution::Reference;
use sha2::{Digest, Sha256};

use super::layer;
use super::manifest::{Document, MAX_DOCUMENT, Search, platform};
use crate::archive::head;
use crate::download::{Download, DownloadSource};
use crate::lock::fingerprint::Fingerprint;
use crate::lock::{Blob, Kind, LockedImage, RequestId, parse_sha256};
use crate::net::{FetchError, Monitor, Repository};
use crate::{Fetcher, Lock, workers};

/// An image in a registry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OciRequest {
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// As `docker pull` takes it: `REGISTRY/NAME:TAG` or `REGISTRY/NAME@sha256:DIGEST`.
    pub image: String,
}

/// Where an image is. A digest wins over a tag.
struct Address {
    repository: Repository,
    tag: String,
    digest: Option<[u8; 32]>,
}

impl OciRequest {
    fn address(&self) -> Result<Address> {
        let bad = |why: String| {
            // A mistaken name may hold a password.
            let shown = match self.image.split_once('@') {
                Some((_, rest)) if !rest.starts_with("sha") => self.image.rsplit('@').next(),
                _ => Some(self.image.as_str()),
            };
            Error::input(format!("{:?} does not name an image: {why}", shown.unwrap_or_default()))
                .with_hint("write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST, in lower case, without a scheme or a login")
        };
        let reference = self.image.parse::<Reference>().map_err(|cause| bad(cause.to_string()))?;
        let digest = |text: &str| {
            let sha256 = text.strip_prefix("sha256:").and_then(parse_sha256);
            sha256.ok_or_else(|| bad("its digest is no sha256".to_owned()))
        };
        Ok(Address {
            repository: Repository {
                registry: reference.registry().to_owned(),
                server: reference.resolve_registry().to_owned(),
                name: reference.repository().to_owned(),
            },
            tag: reference.tag().unwrap_or_default().to_owned(),
            digest: reference.digest().map(digest).transpose()?,
        })
    }

    pub(crate) fn id(&self) -> Result<RequestId<'_>> {
        platform(&self.architecture)?;
        let Address { repository: Repository { registry, name, .. }, tag, digest } =
            self.address()?;
        let digest = digest.map(const_hex::encode).unwrap_or_default();
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(vec![&self.architecture, &registry, &name, &tag, &digest]);
        Ok(fingerprint.into_id(Kind::Oci, &self.architecture, 0))
    }
}

/// Asks the registry what `request` stands for now.
pub fn resolve(
    fetcher: &Fetcher,
    request: &OciRequest,
    listener: &dyn Listener,
) -> Result<LockedImage> {
    let Address { repository, tag, digest } = request.address()?;
    let get = |file: String, expected: Option<[u8; 32]>| {
        let monitor = Monitor::outside_build(listener);
        let places = fetcher.registry_places(&repository, &file)?;
        let fetched = fetcher.fetch(places, monitor, |_, body| {
            let data = head(body, MAX_DOCUMENT + 1)?;
            let actual = Sha256::digest(&data).into();
            Ok(match expected {
                _ if data.len() as u64 > MAX_DOCUMENT => {
                    Err(FetchError::Refused("larger than 4 MiB".to_owned()))
                }
                Some(expected) if expected != actual => {
                    Err(FetchError::Mismatch { expected, actual })
                }
                _ => Ok(data),
            })
        })?;
        fetched.map_err(|failures| match failures.is_gone() {
            true => failures
                .into_error("its registry does not have it")
                .with_hint("check its name and its tag"),
            false => failures.into_error("cannot read it from its registry"),
        })
    };
    let read = |kind, sha256: [u8; 32]| {
        let folder = if matches!(kind, Document::Manifest) { "manifests" } else { "blobs" };
        get(format!("{folder}/sha256:{}", const_hex::encode(sha256)), Some(sha256))
    };
    let top = match digest {
        Some(sha256) => read(Document::Manifest, sha256),
        None => get(format!("manifests/{tag}"), None),
    };
    top.and_then(|top| Search::new(&request.architecture, &read)?.from(&top))
        .map_err(|error| error.context(format_args!("the image {}", request.image)))
}

/// A task that yields the root filesystem that `lock` pins for `request`, and the image's
/// environment. Without a pin the task fails, and the environment is empty.
pub fn oci_image(
    fetcher: &Arc<Fetcher>,
    lock: &Lock,
    label: &str,
    request: &OciRequest,
) -> Result<(Arc<dyn Task>, BTreeMap<String, String>)> {
    let repository = request.address()?.repository;
    let image = request.id().and_then(|id| lock.pins(label, &id)).map(|pins| pins.image().cloned());
    let env = image.iter().flatten().flat_map(|image| image.env.clone()).collect();
    let layers = image.map(|image| image.map(|image| image.layers).unwrap_or_default());
    Ok((Arc::new(OciImage { fetcher: fetcher.clone(), repository, layers }), env))
}

struct OciImage {
    fetcher: Arc<Fetcher>,
    repository: Repository,
    layers: Result<Vec<Blob>>,
}

impl OciImage {
    fn download(&self, &Blob { size, sha256 }: &Blob) -> Download {
        let source = DownloadSource::Registry(self.repository.clone());
        Download::new(&self.fetcher, source, sha256, Some(size))
    }
}

impl Task for OciImage {
    fn kind(&self) -> &'static str {
        "image"
    }

    fn subject(&self) -> String {
        self.repository.name.clone()
    }

    fn key(&self) -> Result<Vec<String>> {
        let hashes = self.layers.clone()?.into_iter().map(|layer| const_hex::encode(layer.sha256));
        Ok(["v1".to_owned()].into_iter().chain(hashes).collect())
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let material = |layer| self.download(layer).material(MaterialKind::Layer, None);
        Ok(self.layers.as_ref().map_err(Error::clone)?.iter().map(material).collect())
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let layers = self.layers.clone()?;
        let fetch = |layer: &Blob| context.run(Arc::new(self.download(layer)), Vec::new());
        let files = workers::map(&layers, |layer| layer.size, fetch)?;
        layer::stack(context, layers.iter().map(|layer| layer.sha256).zip(files))
    }
}
