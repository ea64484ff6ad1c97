//! The task that turns a request's pins into a root filesystem. No install script runs.

use std::sync::Arc;

use hbuild_core::{
    Digest, Directory, Entry, Error, MaterialKind, Result, Task, TaskContext, TreeEditor,
};

use super::{PacmanRequest, hooks};
use crate::archive::Unpack;
use crate::download::{Download, DownloadSource};
use crate::lock::Pin;
use crate::net::{ARCH, ARCH_ARCHIVE, SCHEMES, Url};
use crate::packages::{Installer, Package, Packages};
use crate::{Fetcher, Lock};

/// A task that yields the tree of the packages that `lock` pins for `request`.
pub fn pacman_packages(
    fetcher: &Arc<Fetcher>,
    lock: &Lock,
    label: &str,
    request: &PacmanRequest,
) -> Result<Arc<dyn Task>> {
    let folders = request.folders()?;
    let package = |(repository, pin): (usize, &Pin)| {
        let download = download(fetcher, &folders[repository], pin);
        Package { pin: pin.clone(), download }
    };
    let pins = lock.pins(label, &request.id()?);
    let pinned = pins.map(|pins| pins.by_name().into_iter().map(package).collect());
    Ok(Arc::new(Packages { installer: Pacman, pinned }))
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
    Download::of_pin(fetcher, DownloadSource::Urls(urls), pin)
}

struct Pacman;

impl Installer for Pacman {
    const KIND: &'static str = "pacman";
    const MATERIAL: MaterialKind = MaterialKind::Pacman;

    fn key(&self, packages: &[Package]) -> Vec<String> {
        let hashes = packages.iter().map(|package| const_hex::encode(package.pin.sha256));
        ["v2".to_owned()].into_iter().chain(hashes).collect()
    }

    fn unpack(&self, package: &Package, _: &[Package]) -> Arc<dyn Task> {
        Arc::new(Unpack::archive(&package.pin.path, true))
    }

    fn assemble(&self, context: &TaskContext, unpacked: Vec<(&Pin, Entry)>) -> Result<Digest> {
        let store = context.store();
        let mut root = TreeEditor::new(store);
        for (pin, files) in unpacked {
            let Entry::Dir(files) = files else { continue };
            let mut files = Directory::clone(&*store.directory(files)?);
            if files.entries.remove(".PKGINFO").is_none() {
                return Err(Error::input(format!("{} is not a pacman package", pin.path)));
            }
            files.entries.retain(|name, _| !name.starts_with('.'));
            root.merge("", &Entry::Dir(store.put_directory(&files)?))
                .map_err(|error| error.context(format_args!("the package {}", pin.name)))?;
        }
        hooks::run(store, root.finish()?)
    }
}
