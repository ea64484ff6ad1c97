//! The task that turns a request's pins into a root filesystem.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use hbuild_core::{Entry, Error, Result, Sharing, Task, TaskContext, TaskCost};

use super::deb::{Deb, UnpackDeb};
use super::{AptRequest, root};
use crate::download::{Download, Pinned};
use crate::lock::{LockedSource, Pin};
use crate::net::Url;
use crate::{Fetcher, Lock};

/// The fewest packages that are under way at once. The engine limits how many of them download, and
/// how many unpack.
const WORKERS: usize = 8;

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
        self.lock.apt_sources(&self.label, &self.request)
    }

    fn obtain(
        &self,
        context: &TaskContext,
        repository: &Url,
        source: &LockedSource,
        pin: &Pin,
    ) -> Result<Deb> {
        let download = Download {
            fetcher: self.fetcher.clone(),
            urls: vec![repository.join_file(&pin.path)],
            sha256: pin.sha256,
            pinned: Some(Pinned { size: pin.size, published: source.date }),
        };
        let name = download.subject();
        let file = context.run(Arc::new(download), Vec::new())?;
        Deb::load(context.store(), &context.run(Arc::new(UnpackDeb { name }), vec![file])?)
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
        Ok(["v1".to_owned()].into_iter().chain(hashes.iter().map(hex::encode)).collect())
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn sharing(&self) -> Sharing {
        Sharing::Outline
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        // The lock's URLs lack credentials, so the request's are used.
        let repositories = self
            .request
            .sources
            .iter()
            .map(|source| source.repository())
            .collect::<Result<Vec<_>>>()?;
        let sources = repositories.iter().zip(self.sources()?);
        let mut work: Vec<_> = sources
            .flat_map(|(url, source)| source.packages.iter().map(move |pin| (url, source, pin)))
            .collect();
        work.sort_by_key(|(_, _, pin)| Reverse(pin.size));

        let (next, failure) = (AtomicUsize::new(0), OnceLock::<Error>::new());
        let debs: Vec<OnceLock<Deb>> = work.iter().map(|_| OnceLock::new()).collect();
        let worker = || {
            while failure.get().is_none() {
                let position = next.fetch_add(1, Ordering::Relaxed);
                let Some((url, source, pin)) = work.get(position) else { return };
                match self.obtain(context, url, source, pin) {
                    Ok(deb) => _ = debs[position].set(deb),
                    Err(error) => _ = failure.set(error),
                }
            }
        };
        let workers = std::thread::available_parallelism()
            .map_or(WORKERS, |cores| cores.get().clamp(WORKERS, 2 * WORKERS));
        std::thread::scope(|scope| {
            (0..workers.min(work.len())).for_each(|_| _ = scope.spawn(worker))
        });
        match failure.into_inner() {
            Some(error) => Err(error),
            None => root::assemble(
                context.store(),
                debs.into_iter().filter_map(OnceLock::into_inner).collect(),
            )
            .map(Entry::Dir),
        }
    }
}
