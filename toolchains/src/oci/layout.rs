//! Images in an OCI layout: a folder with `index.json` and `blobs`.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::{Entry, Error, Result, Task, TaskContext, TaskCost, UploadPolicy};
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, ImageIndex};

use super::layer;
use super::manifest::{MAX_DOCUMENT, Search, parse};
use crate::lock::LockedImage;

/// A task that yields the root filesystem of an image in its one input, a layout.
#[derive(Clone, Debug)]
pub struct OciLayout {
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// The image's tag, or `sha256:` and its digest. It may be empty if the layout has one image.
    pub tag: String,
}

fn blob_path(sha256: [u8; 32]) -> String {
    format!("blobs/sha256/{}", const_hex::encode(sha256))
}

fn name(entry: &Descriptor) -> Option<&str> {
    entry.annotations().as_ref()?.get(ANNOTATION_REF_NAME).map(String::as_str)
}

impl OciLayout {
    /// The image's environment. `read` gives the content of a file of the layout.
    pub fn env(&self, read: &dyn Fn(&str) -> Result<Vec<u8>>) -> Result<BTreeMap<String, String>> {
        self.image(read).map(|image| image.env)
    }

    fn image(&self, read: &dyn Fn(&str) -> Result<Vec<u8>>) -> Result<LockedImage> {
        let mut entries =
            parse::<ImageIndex>("index.json", &read("index.json")?)?.manifests().clone();
        let names = entries.iter().filter_map(name).collect::<BTreeSet<_>>();
        let names = names.into_iter().collect::<Vec<_>>().join(", ");
        let hint = format!("set `tag` to one of: {names}");
        if self.tag.is_empty() {
            let named = || entries.iter().filter(|entry| name(entry).is_some());
            let differ =
                |a: &Descriptor, b: &Descriptor| name(a) != name(b) && a.digest() != b.digest();
            if named().next().is_some_and(|first| named().any(|other| differ(first, other))) {
                return Err(Error::input("it holds several images").with_hint(hint));
            }
        } else {
            // Some tools write an image's whole name where others write its tag.
            let ending = format!(":{}", self.tag);
            entries.retain(|entry| {
                entry.digest().to_string() == self.tag
                    || name(entry).is_some_and(|name| name == self.tag || name.ends_with(&ending))
            });
            if entries.is_empty() {
                let hint =
                    if names.is_empty() { "it names none, so leave `tag` out" } else { &hint };
                return Err(Error::input(format!("it has no image `{}`", self.tag)).with_hint(hint));
            }
        }
        Search::new(&self.architecture, &|_, sha256| read(&blob_path(sha256)))?.among(&entries)
    }

    fn unpack(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let hint =
            "name the folder that holds index.json, as `skopeo copy IMAGE oci:FOLDER` writes it";
        let &[Entry::Dir(layout)] = inputs else {
            return Err(Error::input("it is not a folder").with_hint(hint));
        };
        let store = context.store();
        let file = |at: &str| match store.resolve(layout, at)?.found {
            Some((_, Entry::File { digest, .. })) => Ok(digest),
            _ => Err(Error::input(format!("it has no file `{at}`")).with_hint(hint)),
        };
        let image = self.image(&|at| match file(at)? {
            digest if digest.size > MAX_DOCUMENT => {
                Err(Error::input(format!("`{at}` is larger than 4 MiB")))
            }
            digest => store.read(digest),
        })?;
        let layers = image
            .layers
            .iter()
            .map(|layer| Ok((layer.sha256, Entry::file(file(&blob_path(layer.sha256))?, false))));
        layer::stack(context, layers.collect::<Result<Vec<_>>>()?.into_iter())
    }
}

impl Task for OciLayout {
    fn kind(&self) -> &'static str {
        "image"
    }

    fn subject(&self) -> String {
        self.tag.clone()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["layout-v1".to_owned(), self.architecture.clone(), self.tag.clone()])
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        self.unpack(context, inputs).map_err(|error| error.context("the OCI layout"))
    }
}
