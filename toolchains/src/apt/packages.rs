//! The task that turns a request's pins into a root filesystem.

use std::sync::Arc;

use hbuild_core::{
    Entry, Material, MaterialKind, Result, Task, TaskContext, TaskCost, UploadPolicy,
};

use super::deb::{Deb, UnpackDeb};
use super::{AptRequest, root};
use crate::download::Download;
use crate::lock::{LockedSource, Pin};
use crate::{Fetcher, Lock, workers};

/// A task that yields the tree of the packages that `lock` pins for `request`.
pub fn apt_packages(
    fetcher: &Arc<Fetcher>,
    lock: &Arc<Lock>,
    label: &str,
    request: AptRequest,
) -> Result<Arc<dyn Task>> {
    request.check()?;
    Ok(Arc::new(AptPackages {
        fetcher: fetcher.clone(),
        lock: lock.clone(),
        label: label.to_owned(),
        request,
    }))
}

struct AptPackages {
    fetcher: Arc<Fetcher>,
    lock: Arc<Lock>,
    label: String,
    request: AptRequest,
}

impl AptPackages {
    fn sources(&self) -> Result<&[LockedSource]> {
        Ok(self.lock.pins(&self.label, &self.request.id()?)?.sources())
    }

    fn downloads(&self) -> Result<Vec<(&Pin, Download)>> {
        let mut downloads = Vec::new();
        for (asked, source) in self.request.sources.iter().zip(self.sources()?) {
            // The lock's URLs lack credentials, so the request's are used.
            let repository = asked.repository()?;
            downloads.extend(source.packages.iter().map(|pin| {
                let urls = vec![repository.join_file(&pin.path)];
                (pin, Download::of_pin(&self.fetcher, urls, pin, source.date))
            }));
        }
        Ok(downloads)
    }
}

impl Task for AptPackages {
    fn kind(&self) -> &'static str {
        "apt"
    }

    fn subject(&self) -> String {
        let count = self
            .sources()
            .map_or(0, |sources| sources.iter().map(|source| source.packages.len()).sum());
        format!("{count} package{}", if count == 1 { "" } else { "s" })
    }

    fn key(&self) -> Result<Vec<String>> {
        let mut hashes: Vec<_> = self
            .sources()?
            .iter()
            .flat_map(|source| &source.packages)
            .map(|pin| pin.sha256)
            .collect();
        hashes.sort_unstable();
        Ok(["v1".to_owned()].into_iter().chain(hashes.iter().map(const_hex::encode)).collect())
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let downloads = self.downloads()?.into_iter();
        Ok(downloads.map(|(pin, file)| file.material(MaterialKind::Deb, Some(pin))).collect())
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let obtain = |(_, download): &(&Pin, Download)| {
            let unpack = Arc::new(UnpackDeb { name: download.subject() });
            let file = context.run(Arc::new(download.clone()), Vec::new())?;
            Deb::load(context.store(), &context.run(unpack, vec![file])?)
        };
        let debs = workers::map(&self.downloads()?, |(pin, _)| pin.size, obtain)?;
        root::assemble(context.store(), debs).map(Entry::Dir)
    }
}
