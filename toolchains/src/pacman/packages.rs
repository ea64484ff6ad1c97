//! The task that turns a request's pins into a root filesystem. No install script runs.

use std::sync::Arc;

use hbuild_core::{
    Entry, Error, Material, MaterialKind, Result, Task, TaskContext, TaskCost, TreeEditor,
    UploadPolicy,
};

use super::{PacmanRequest, hooks};
use crate::archive::unpack_unshared;
use crate::download::Download;
use crate::lock::{LockedSource, Pin};
use crate::net::{ARCH, ARCH_ARCHIVE, SCHEMES, Url};
use crate::toolchain::with_relative_links;
use crate::{Fetcher, Lock, workers};

/// A task that yields the tree of the packages that `lock` pins for `request`.
pub fn pacman_packages(
    fetcher: &Arc<Fetcher>,
    lock: &Lock,
    label: &str,
    request: PacmanRequest,
) -> Result<Arc<dyn Task>> {
    let folders = request.folders()?;
    let download = |(folder, source): (_, &LockedSource)| {
        let downloads = source.packages.iter();
        downloads.map(|pin| (pin.clone(), download(fetcher, folder, pin))).collect::<Vec<_>>()
    };
    let downloads = lock.pins(label, &request.id()?).map(|pins| {
        let mut all: Vec<_> = folders.iter().zip(pins.sources()).flat_map(download).collect();
        all.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
        all
    });
    Ok(Arc::new(PacmanPackages(downloads)))
}

/// The file of `pin` in the repository at `folder`. Arch's mirrors drop a package as soon as there is
/// a newer one, but its archive keeps them all.
pub(super) fn download(fetcher: &Arc<Fetcher>, folder: &Url, pin: &Pin) -> Download {
    let mut urls = vec![folder.join_file(&pin.path)];
    if (folder.scheme.as_str(), folder.authority.as_str()) == ("mirror", ARCH) {
        let initial = pin.name.chars().next().unwrap_or_default();
        let archive = Url::parse(&format!("mirror://{ARCH_ARCHIVE}/packages"), &SCHEMES);
        let file = format!("{initial}/{}/{}", pin.name, pin.path);
        urls.extend(archive.map(|archive| archive.join_file(&file)));
    }
    Download::of_pin(fetcher, urls, pin, None)
}

/// By name. Without pins, it fails when a build needs it.
struct PacmanPackages(Result<Vec<(Pin, Download)>>);

impl PacmanPackages {
    fn downloads(&self) -> Result<&[(Pin, Download)]> {
        self.0.as_deref().map_err(Error::clone)
    }
}

impl Task for PacmanPackages {
    fn kind(&self) -> &'static str {
        "pacman"
    }

    fn subject(&self) -> String {
        let count = self.downloads().map_or(0, <[_]>::len);
        format!("{count} package{}", if count == 1 { "" } else { "s" })
    }

    fn key(&self) -> Result<Vec<String>> {
        let hashes = self.downloads()?.iter().map(|(pin, _)| const_hex::encode(pin.sha256));
        Ok(["v2".to_owned()].into_iter().chain(hashes).collect())
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let downloads = self.downloads()?.iter();
        Ok(downloads
            .map(|(pin, it)| it.clone().material(MaterialKind::Pacman, Some(pin)))
            .collect())
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let store = context.store();
        let downloads = self.downloads()?;
        let obtain = |(pin, download): &(Pin, Download)| {
            let file = context.run(Arc::new(download.clone()), Vec::new())?;
            context.run(unpack_unshared(&pin.path), vec![file])
        };
        let mut root = TreeEditor::new(store);
        for ((pin, _), files) in
            downloads.iter().zip(workers::map(downloads, |(pin, _)| pin.size, obtain)?)
        {
            let Entry::Dir(files) = files else { continue };
            let mut files = hbuild_core::Directory::clone(&*store.directory(files)?);
            if files.entries.remove(".PKGINFO").is_none() {
                return Err(Error::input(format!("{} is not a pacman package", pin.path)));
            }
            files.entries.retain(|name, _| !name.starts_with('.'));
            root.merge("", &Entry::Dir(store.put_directory(&files)?))
                .map_err(|error| error.context(format_args!("the package {}", pin.name)))?;
        }
        with_relative_links(store, hooks::run(store, root.finish()?)?).map(Entry::Dir)
    }
}
