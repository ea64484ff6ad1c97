//! The task that turns the pinned packages of apt, conda or pacman into a tree.

use std::sync::Arc;

use hbuild_core::{
    Digest, Entry, Error, Material, MaterialKind, Result, Task, TaskContext, TaskCost, UploadPolicy,
};

use crate::download::Download;
use crate::lock::Pin;
use crate::toolchain::with_relative_links;
use crate::workers;

/// A pinned package, and the task that fetches its file.
pub struct Package {
    pub pin: Pin,
    pub download: Download,
}

/// What differs between package managers.
pub trait Installer: Send + Sync {
    /// The kind of its step.
    const KIND: &'static str;
    /// What the provenance calls its packages.
    const MATERIAL: MaterialKind;

    /// All that decides the tree.
    fn key(&self, packages: &[Package]) -> Vec<String>;
    /// The task that unpacks the file of `package`, which is one of `all`.
    fn unpack(&self, package: &Package, all: &[Package]) -> Arc<dyn Task>;
    /// Merges what those tasks yielded.
    fn assemble(&self, context: &TaskContext, unpacked: Vec<(&Pin, Entry)>) -> Result<Digest>;
}

pub struct Packages<I> {
    pub installer: I,
    /// If the lock lacks the pins, the task fails only when a build needs it.
    pub pinned: Result<Vec<Package>>,
}

impl<I> Packages<I> {
    fn packages(&self) -> Result<&[Package]> {
        self.pinned.as_deref().map_err(Error::clone)
    }
}

impl<I: Installer> Task for Packages<I> {
    fn kind(&self) -> &'static str {
        I::KIND
    }

    fn subject(&self) -> String {
        let count = self.pinned.as_ref().map_or(0, Vec::len);
        format!("{count} package{}", if count == 1 { "" } else { "s" })
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(self.installer.key(self.packages()?))
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let material = |it: &Package| it.download.clone().material(I::MATERIAL, Some(&it.pin));
        Ok(self.packages()?.iter().map(material).collect())
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let packages = self.packages()?;
        let obtain = |package: &Package| {
            let file = context.run(Arc::new(package.download.clone()), Vec::new())?;
            context.run(self.installer.unpack(package, packages), vec![file])
        };
        let trees = workers::map(packages, |package| package.pin.size, obtain)?;
        let unpacked = packages.iter().map(|package| &package.pin).zip(trees).collect();
        let root = self.installer.assemble(context, unpacked)?;
        with_relative_links(context.store(), root).map(Entry::Dir)
    }
}
