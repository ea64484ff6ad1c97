//! The task that turns a request's pins into a tree with one prefix.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    Entry, Error, Material, MaterialKind, Result, Task, TaskContext, TaskCost, TreeEditor,
    UploadPolicy,
};

use super::CondaRequest;
use super::install::Install;
use crate::apt::fits;
use crate::download::{Download, DownloadSource, Pinned};
use crate::lock::{LockedSource, Pin};
use crate::toolchain::with_relative_links;
use crate::{Fetcher, Lock, workers};

/// Where the files of conda packages go.
pub struct CondaLayout {
    /// The folder that actions see them in.
    pub prefix: String,
    /// Paths from the prefix that are left out.
    pub omit: Vec<String>,
    /// Paths from the prefix, with `*` in their last name, that get a link at the same path below `/usr`.
    pub link_in_usr: Vec<String>,
}

/// A task that yields the packages that `lock` pins for `request`.
pub fn conda_packages(
    fetcher: &Arc<Fetcher>,
    lock: &Arc<Lock>,
    label: &str,
    request: CondaRequest,
    CondaLayout { prefix, omit, link_in_usr }: CondaLayout,
) -> Result<Arc<dyn Task>> {
    request.check()?;
    // It lands unquoted in scripts and on search paths.
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@".contains(c);
    let folder = prefix.trim_end_matches('/');
    if folder != path::normalize(&prefix) || !prefix.chars().all(is_plain) {
        return Err(Error::input(format!("{prefix:?} cannot be the prefix of conda packages"))
            .with_hint("give an absolute path without spaces, such as \"/opt/conda\""));
    }
    let fetcher = fetcher.clone();
    let lock = lock.clone();
    let label = label.to_owned();
    let prefix = folder.to_owned();
    Ok(Arc::new(CondaPackages { fetcher, lock, label, request, prefix, omit, link_in_usr }))
}

struct CondaPackages {
    fetcher: Arc<Fetcher>,
    lock: Arc<Lock>,
    label: String,
    request: CondaRequest,
    prefix: String,
    omit: Vec<String>,
    link_in_usr: Vec<String>,
}

impl CondaPackages {
    fn channels(&self) -> Result<&[LockedSource]> {
        Ok(self.lock.pins(&self.label, &self.request.id()?)?.sources())
    }

    /// Each pin with the position of its channel, by name.
    fn pins(&self) -> Result<Vec<(usize, &Pin)>> {
        let channels = self.channels()?.iter().enumerate();
        let mut pins: Vec<_> = channels
            .flat_map(|(position, channel)| channel.packages.iter().map(move |pin| (position, pin)))
            .collect();
        pins.sort_by_key(|(_, pin)| &pin.name);
        Ok(pins)
    }

    fn download(&self, channel: usize, pin: &Pin) -> Result<Download> {
        // The lock's URLs lack credentials, so the request's are used.
        let channel = self.request.parsed_channels()?.swap_remove(channel);
        Ok(Download {
            fetcher: self.fetcher.clone(),
            source: DownloadSource::Channel(channel, pin.path.clone()),
            sha256: pin.sha256,
            pinned: Some(Pinned { size: pin.size, published: None }),
        })
    }

    /// Packages overwrite each other's files in conda. Here the first by name keeps them.
    fn assemble(&self, context: &TaskContext, packages: Vec<(&Pin, Entry)>) -> Result<Entry> {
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
        with_relative_links(store, root.finish()?).map(Entry::Dir)
    }
}

/// The name of this Python's program and of its folder in `lib`.
fn interpreter(python: &Pin) -> String {
    let version: Vec<_> = python.version.split('.').take(2).collect();
    let is_free_threaded = python.path.contains(&format!("_cp{}t.", version.concat()));
    format!("python{}{}", version.join("."), if is_free_threaded { "t" } else { "" })
}

/// The interpreter that `pin` is installed for, if it could matter.
fn python_for(pin: &Pin, pins: &[(usize, &Pin)]) -> Option<String> {
    let python = pins.iter().find(|(_, python)| python.name == "python");
    python.filter(|_| pin.path.starts_with("noarch/")).map(|(_, python)| interpreter(python))
}

impl Task for CondaPackages {
    fn kind(&self) -> &'static str {
        "conda"
    }

    fn subject(&self) -> String {
        let count = self.pins().map_or(0, |pins| pins.len());
        format!("{count} package{}", if count == 1 { "" } else { "s" })
    }

    fn key(&self) -> Result<Vec<String>> {
        let pins = self.pins()?;
        let part = |(_, pin): &(usize, &Pin)| {
            const_hex::encode(pin.sha256) + &python_for(pin, &pins).unwrap_or_default()
        };
        let head = ["v1".to_owned(), self.prefix.clone(), self.omit.len().to_string()];
        let layout = self.omit.iter().chain(&self.link_in_usr).cloned();
        Ok(head.into_iter().chain(layout).chain(pins.iter().map(part)).collect())
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let material = |(channel, pin)| {
            Ok(self.download(channel, pin)?.material(MaterialKind::Conda, Some(pin)))
        };
        self.pins()?.into_iter().map(material).collect()
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let pins = self.pins()?;
        let obtain = |&(channel, pin): &(usize, &Pin)| {
            let download = self.download(channel, pin)?;
            let prefix = self.prefix.clone();
            let python = python_for(pin, &pins);
            let install = Install { name: download.subject(), prefix, python };
            let file = context.run(Arc::new(download), Vec::new())?;
            context.run(Arc::new(install), vec![file])
        };
        let packages = workers::map(&pins, |(_, pin)| pin.size, obtain)?;
        self.assemble(context, pins.iter().map(|(_, pin)| *pin).zip(packages).collect())
    }
}
