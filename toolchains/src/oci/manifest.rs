//! Follows indexes down to the image for one CPU architecture. Each document that is read on the
//! way is checked against the digest that led to it.

use std::collections::BTreeSet;

use hbuild_core::{Error, Result};
use oci_spec::image::{Descriptor, ImageIndex, ImageManifest};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use sha2::{Digest, Sha256};

use crate::lock::fingerprint::for_architecture;
use crate::lock::{Blob, LockedImage, parse_sha256};

/// The size of manifest that registries agree to take.
pub const MAX_DOCUMENT: u64 = 4 << 20;
const MAX_DOCUMENTS: usize = 64;
const CONFIGS: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];

/// A registry keeps the two kinds apart.
#[derive(Clone, Copy)]
pub enum Document {
    Manifest,
    Config,
}

pub type Reader<'a> = &'a dyn Fn(Document, [u8; 32]) -> Result<Vec<u8>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Shape {
    manifests: Option<IgnoredAny>,
    fs_layers: Option<IgnoredAny>,
}

/// Only what a toolchain needs: builders differ in the rest.
#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    architecture: String,
    #[serde(default)]
    os: String,
    config: Option<Settings>,
}

#[derive(Deserialize)]
struct Settings {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

pub struct Search<'a> {
    read: Reader<'a>,
    wanted: &'static str,
    /// The platforms that were passed over.
    others: BTreeSet<String>,
    documents: usize,
}

/// The platform of images for `architecture`.
pub fn platform(architecture: &str) -> Result<&'static str> {
    for_architecture(architecture, ["linux/amd64", "linux/arm64"])
}

pub fn parse<T: DeserializeOwned>(what: &str, data: &[u8]) -> Result<T> {
    serde_json::from_slice(data)
        .map_err(|cause| Error::input(format!("its {what} is not valid: {cause}")))
}

impl<'a> Search<'a> {
    pub fn new(architecture: &str, read: Reader<'a>) -> Result<Self> {
        Ok(Self { read, wanted: platform(architecture)?, others: BTreeSet::new(), documents: 0 })
    }

    /// The image that `document`, an index or a manifest, leads to.
    pub fn from(mut self, document: &[u8]) -> Result<LockedImage> {
        self.descend(document)?.ok_or_else(|| self.not_found())
    }

    /// The image that one of `entries` of an index leads to.
    pub fn among(mut self, entries: &[Descriptor]) -> Result<LockedImage> {
        self.choose(entries)?.ok_or_else(|| self.not_found())
    }

    fn not_found(&self) -> Error {
        let others: Vec<_> = self.others.iter().map(String::as_str).collect();
        let only = if others.is_empty() { "" } else { ", only for " };
        Error::input(format!("it has no image for {}{only}{}", self.wanted, others.join(", ")))
            .with_hint("choose another image by `options.architecture`, or pass another `--arch`")
    }

    fn descend(&mut self, document: &[u8]) -> Result<Option<LockedImage>> {
        match parse("manifest", document)? {
            Shape { manifests: Some(_), .. } => {
                self.choose(parse::<ImageIndex>("index", document)?.manifests())
            }
            Shape { fs_layers: Some(_), .. } => {
                Err(Error::input("it has Docker's retired schema 1")
                    .with_hint("push it again with a current tool"))
            }
            Shape { .. } => self.image(document),
        }
    }

    fn choose(&mut self, entries: &[Descriptor]) -> Result<Option<LockedImage>> {
        let mut entries: Vec<_> = entries.iter().filter(|entry| !is_attestation(entry)).collect();
        // The plainest variant runs on every CPU of its architecture.
        entries.sort_by_key(|entry| entry.platform().as_ref().and_then(|it| it.variant().as_ref()));
        for entry in entries {
            let stated =
                entry.platform().as_ref().map(|it| format!("{}/{}", it.os(), it.architecture()));
            if stated.is_none_or(|platform| self.suits(platform)) {
                let document = self.load(Document::Manifest, entry)?;
                if let Some(image) = self.descend(&document)? {
                    return Ok(Some(image));
                }
            }
        }
        Ok(None)
    }

    fn suits(&mut self, platform: String) -> bool {
        platform == self.wanted || {
            self.others.insert(platform);
            false
        }
    }

    fn image(&mut self, document: &[u8]) -> Result<Option<LockedImage>> {
        let manifest: ImageManifest = parse("manifest", document)?;
        if !CONFIGS.contains(&manifest.config().media_type().to_string().as_str()) {
            return Ok(None);
        }
        let config: Config =
            parse("configuration", &self.load(Document::Config, manifest.config())?)?;
        // An image of data alone may name no platform.
        if !config.architecture.is_empty()
            && !self.suits(format!("{}/{}", config.os, config.architecture))
        {
            return Ok(None);
        }
        let variables = config.config.and_then(|settings| settings.env).unwrap_or_default();
        let pairs = variables
            .iter()
            .filter_map(|line| line.split_once('='))
            .filter(|(name, _)| !name.is_empty());
        Ok(Some(LockedImage {
            manifest: Sha256::digest(document).into(),
            env: pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            layers: manifest.layers().iter().map(layer).collect::<Result<_>>()?,
        }))
    }

    fn load(&mut self, kind: Document, entry: &Descriptor) -> Result<Vec<u8>> {
        self.documents += 1;
        if self.documents > MAX_DOCUMENTS {
            let message = format!("its indexes lead to more than {MAX_DOCUMENTS} documents");
            return Err(Error::input(message));
        }
        let Blob { size, sha256 } = blob(entry)?;
        if size > MAX_DOCUMENT {
            let message = format!("its document {} is larger than 4 MiB", entry.digest());
            return Err(Error::input(message));
        }
        let data = (self.read)(kind, sha256)?;
        if Sha256::digest(&data)[..] == sha256 { Ok(data) } else { Err(altered(sha256)) }
    }
}

pub fn altered(sha256: [u8; 32]) -> Error {
    let hash = const_hex::encode(sha256);
    Error::input(format!("its blob sha256:{hash} does not match that digest"))
        .with_hint("copy the image again; a checkout that changes line ends can do this")
}

/// Signatures and provenance stand in an index beside the images.
fn is_attestation(entry: &Descriptor) -> bool {
    let notes = entry.annotations().as_ref();
    notes.is_some_and(|notes| notes.contains_key("vnd.docker.reference.type"))
        || entry.platform().as_ref().is_some_and(|platform| platform.os().to_string() == "unknown")
}

fn blob(entry: &Descriptor) -> Result<Blob> {
    let digest = entry.digest().to_string();
    // The lock holds sizes as TOML's integers, which are signed.
    match (digest.strip_prefix("sha256:").and_then(parse_sha256), i64::try_from(entry.size())) {
        (Some(sha256), Ok(_)) => Ok(Blob { size: entry.size(), sha256 }),
        (Some(_), Err(_)) => Err(Error::input(format!("its blob {digest} has an absurd size"))),
        (None, _) => Err(Error::input(format!("its blob {digest} is not named by a sha256"))),
    }
}

fn layer(entry: &Descriptor) -> Result<Blob> {
    let kind = entry.media_type().to_string();
    match [".tar", "gzip", "zstd"].iter().any(|end| kind.ends_with(end)) {
        true => blob(entry),
        false => {
            Err(Error::input(format!("it has a layer of type {kind}, which is no tar archive")))
        }
    }
}
