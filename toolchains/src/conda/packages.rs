//! The task that turns a request's pins into a tree with one prefix.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Error, MaterialKind, Result, Task, TaskContext, TreeEditor};

use super::CondaRequest;
use super::install::Install;
use crate::apt::fits;
use crate::archive::Unpack;
use crate::download::{Download, DownloadSource};
use crate::lock::Pin;
use crate::packages::{Installer, Package, Packages};
use crate::{Fetcher, Lock};

/// Where the files of conda packages go.
#[derive(Default)]
pub struct CondaLayout {
    /// The folder that actions see them in.
    pub prefix: String,
    /// Paths from the prefix that are left out.
    pub omit: Vec<String>,
    /// Paths from the prefix, with `*` in their last name, that get a link at the same path below `/usr`.
    pub link_in_usr: Vec<String>,
    /// If not empty, only the packages of these names are installed. One request can so fill two prefixes.
    pub only: Vec<String>,
    /// The names of packages that are not installed.
    pub without: Vec<String>,
}

/// A task that yields the packages that `lock` pins for `request`.
pub fn conda_packages(
    fetcher: &Arc<Fetcher>,
    lock: &Lock,
    label: &str,
    request: &CondaRequest,
    mut layout: CondaLayout,
) -> Result<Arc<dyn Task>> {
    let id = request.id()?;
    let prefix = &layout.prefix;
    // It lands unquoted in scripts and on search paths.
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
    let folder = prefix.trim_end_matches('/');
    if folder != path::normalize(prefix) || !prefix.chars().all(is_plain) {
        return Err(Error::input(format!("{prefix:?} cannot be the prefix of conda packages"))
            .with_hint("give an absolute path without spaces, such as \"/opt/conda\""));
    }
    layout.prefix = folder.to_owned();
    // The lock's URLs lack credentials, so the request's are used.
    let channels = request.parsed_channels()?;
    let pinned = lock.pins(label, &id).map(|pins| {
        let package = |(channel, pin): (usize, &Pin)| {
            let source = DownloadSource::Channel(channels[channel].clone(), pin.path.clone());
            Package { pin: pin.clone(), download: Download::of_pin(fetcher, source, pin) }
        };
        let is_taken = |(_, pin): &(usize, &Pin)| {
            (layout.only.is_empty() || layout.only.contains(&pin.name))
                && !layout.without.contains(&pin.name)
        };
        pins.by_name().into_iter().filter(is_taken).map(package).collect()
    });
    Ok(Arc::new(Packages { installer: layout, pinned }))
}

impl Installer for CondaLayout {
    const KIND: &'static str = "conda";
    const MATERIAL: MaterialKind = MaterialKind::Conda;

    fn key(&self, packages: &[Package]) -> Vec<String> {
        let part = |Package { pin, .. }: &Package| {
            const_hex::encode(pin.sha256) + &python_for(pin, packages).unwrap_or_default()
        };
        let head = ["v1".to_owned(), self.prefix.clone(), self.omit.len().to_string()];
        let layout = self.omit.iter().chain(&self.link_in_usr).cloned();
        head.into_iter().chain(layout).chain(packages.iter().map(part)).collect()
    }

    fn unpack(&self, package: &Package, all: &[Package]) -> Arc<dyn Task> {
        let python = python_for(&package.pin, all);
        let mut key = vec!["conda-v1".to_owned(), self.prefix.clone()];
        key.extend(python.clone());
        let install = Install { prefix: self.prefix.clone(), python };
        let name = package.download.subject();
        Arc::new(Unpack::new(name, key, move |context, inputs| install.run(context, inputs)))
    }

    /// Packages overwrite each other's files in conda. Here the first by name keeps them.
    fn assemble(&self, context: &TaskContext, packages: Vec<(&Pin, Entry)>) -> Result<Digest> {
        let store = context.store();
        let mut root = TreeEditor::new(store);
        let mut owners = BTreeMap::new();
        root.make_folder(&self.prefix)?;
        for (pin, package) in packages {
            let Entry::Dir(tree) = package else { continue };
            let mut files = TreeEditor::open(store, tree);
            store.walk(tree, &mut |at, entry| {
                let (folder, name) = path::split(at);
                let mut patterns = self.link_in_usr.iter().map(|pattern| path::split(pattern));
                if patterns.any(|pattern| pattern.0 == folder && fits(pattern.1, name)) {
                    let link = Entry::Symlink(path::join(&self.prefix, at));
                    root.insert(&format!("usr/{at}"), link)?;
                }
                if matches!(entry, Entry::Dir(_)) {
                    return Ok(());
                }
                let (owner, first) = owners.entry(at.to_owned()).or_insert((pin, entry.clone()));
                if first != entry {
                    files.remove(at)?;
                    // Many packages leave a licence at the top.
                    if at.contains('/') {
                        let warning = format!("`{at}` is taken from {owner}, not from {pin}");
                        context.listener().warn(&warning);
                    }
                }
                Ok(())
            })?;
            self.omit.iter().try_for_each(|at| files.remove(at).map(drop))?;
            root.merge(&self.prefix, &Entry::Dir(files.finish()?))
                .map_err(|error| error.context(format_args!("the package {}", pin.name)))?;
        }
        root.finish()
    }
}

/// The Python that `pin` is installed for, if it could matter: the name of its program, and of its
/// folder in `lib`.
fn python_for(pin: &Pin, all: &[Package]) -> Option<String> {
    let python = all.iter().map(|package| &package.pin).find(|other| other.name == "python");
    let python = python.filter(|_| pin.path.starts_with("noarch/"))?;
    let version: Vec<_> = python.version.split('.').take(2).collect();
    let is_free_threaded = python.path.contains(&format!("_cp{}t.", version.concat()));
    Some(format!("python{}{}", version.join("."), if is_free_threaded { "t" } else { "" }))
}
