//! Installs pinned packages into one tree, doing what dpkg and their scripts would do for a build.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    Digest, Entry, Error, MaterialKind, Result, Store, Task, TaskContext, TreeEditor,
};

use super::AptRequest;
use super::alternatives::{self, Alternative, Link};
use super::deb::{self, Deb};
use crate::download::Download;
use crate::lock::Pin;
use crate::packages::{Installer, Package, Packages};
use crate::{Fetcher, Lock};

/// The folders that are links into `/usr`. The first three always exist.
const MERGED: [&str; 6] = ["bin", "lib", "sbin", "lib32", "lib64", "libx32"];

/// A task that yields the tree of the packages that `lock` pins for `request`.
pub fn apt_packages(
    fetcher: &Arc<Fetcher>,
    lock: &Lock,
    label: &str,
    request: &AptRequest,
) -> Result<Arc<dyn Task>> {
    let pins = lock.pins(label, &request.id()?);
    let pinned = pins.and_then(|pins| {
        let mut packages = Vec::new();
        for (asked, source) in request.sources.iter().zip(pins.sources()) {
            // The lock's URLs lack credentials, so the request's are used.
            let repository = asked.repository()?;
            for pin in &source.packages {
                let download = Download::of_deb(fetcher, &repository, pin, source.date);
                packages.push(Package { pin: pin.clone(), download });
            }
        }
        Ok(packages)
    });
    Ok(Arc::new(Packages { installer: Apt, pinned }))
}

struct Apt;

impl Installer for Apt {
    const KIND: &'static str = "apt";
    const MATERIAL: MaterialKind = MaterialKind::Deb;

    fn key(&self, packages: &[Package]) -> Vec<String> {
        let mut hashes: Vec<_> = packages.iter().map(|package| package.pin.sha256).collect();
        hashes.sort_unstable();
        ["v1".to_owned()].into_iter().chain(hashes.iter().map(const_hex::encode)).collect()
    }

    fn unpack(&self, package: &Package, _: &[Package]) -> Arc<dyn Task> {
        deb::unpack_deb(package.download.subject())
    }

    fn assemble(&self, context: &TaskContext, unpacked: Vec<(&Pin, Entry)>) -> Result<Digest> {
        let debs = unpacked.iter().map(|(_, tree)| Deb::load(context.store(), tree));
        install(context.store(), debs.collect::<Result<_>>()?)
    }
}

/// The result does not depend on the order of `debs`.
fn install(store: &Store, mut debs: Vec<Deb>) -> Result<Digest> {
    debs.sort_by(|a, b| (&a.name, a.files).cmp(&(&b.name, b.files)));
    let mut root = TreeEditor::new(store);
    for (position, name) in MERGED.into_iter().enumerate() {
        let real = format!("usr/{name}");
        let mut used = position < 3;
        for deb in &debs {
            used = used
                || store.entry_at(deb.files, name)?.is_some()
                || store.entry_at(deb.files, &real)?.is_some();
        }
        if used {
            root.make_folder(&real)?;
            root.insert(name, Entry::Symlink(real))?;
        }
    }
    for (deb, losses) in debs.iter().zip(overwritten(store, &debs)?) {
        let mut files = TreeEditor::open(store, deb.files);
        losses.iter().try_for_each(|at| files.remove(at).map(drop))?;
        root.merge("", &Entry::Dir(files.finish()?))
            .map_err(|error| error.context(format_args!("the package {}", deb.name)))?;
    }
    add_alternatives(store, root.finish()?, &debs)
}

/// A file or symlink of one package.
struct Owned {
    /// The package's position.
    deb: usize,
    /// As the package has it, which may be outside `/usr`.
    path: String,
    entry: Entry,
}

/// For each package, the paths at which another package's file wins.
fn overwritten(store: &Store, debs: &[Deb]) -> Result<Vec<Vec<String>>> {
    let mut losses = vec![Vec::new(); debs.len()];
    let mut owners: BTreeMap<String, Owned> = BTreeMap::new();
    for (position, deb) in debs.iter().enumerate() {
        store.walk(deb.files, &mut |at, entry| {
            if matches!(entry, Entry::Dir(_)) {
                return Ok(());
            }
            if MERGED.contains(&at) {
                losses[position].push(at.to_owned());
                return Ok(());
            }
            let moved = at.split_once('/').is_some_and(|(top, _)| MERGED.contains(&top));
            let real = format!("/{}{at}", if moved { "usr/" } else { "" });
            let mut claim = Owned { deb: position, path: at.to_owned(), entry: entry.clone() };
            let Some(owner) = owners.get_mut(&real) else {
                owners.insert(real, claim);
                return Ok(());
            };
            if owner.entry != *entry {
                let rival = &debs[owner.deb];
                // Before /usr was merged, a file in one half often had a link to it in the other.
                let bridges = |link: &Entry| owner.path != at && matches!(link, Entry::Symlink(_));
                if overrides(deb, rival, &real)
                    || (!overrides(rival, deb, &real) && bridges(&owner.entry))
                {
                    std::mem::swap(owner, &mut claim);
                } else if !overrides(rival, deb, &real) && !bridges(entry) {
                    let both = format!("{} and {}", rival.name, deb.name);
                    let error = Error::input(format!("the packages {both} both hold `{real}`"));
                    let hint = "drop one of them, or name it in `exclude`; then run `hbuild lock`";
                    return Err(error.with_hint(hint));
                }
                losses[claim.deb].push(claim.path);
            }
            Ok(())
        })?;
    }
    Ok(losses)
}

/// Whether `deb` replaces `other`, or diverts its file at `real`.
fn overrides(deb: &Deb, other: &Deb, real: &str) -> bool {
    let diverts = || {
        deb.scripts.contains("dpkg-divert")
            && deb.scripts.contains(real.strip_prefix("/usr").unwrap_or(real))
    };
    deb.name != other.name && (deb.replaces.contains(&other.name) || diverts())
}

/// Links each name to its best offer, unless a package has put a file there.
fn add_alternatives(store: &Store, root: Digest, debs: &[Deb]) -> Result<Digest> {
    let exists = |at: &str| store.resolve(root, at).map(|resolution| resolution.found.is_some());
    // Before Debian 12, the shells' scripts made this link in a way of their own.
    let shells = [("dash", 2), ("bash", 1)].map(|(shell, priority)| {
        let target = format!("/usr/bin/{shell}");
        let link = Link { at: "/bin/sh".to_owned(), name: "sh".to_owned(), target };
        Alternative { priority, links: vec![link] }
    });
    let mut best: BTreeMap<String, Alternative> = BTreeMap::new();
    for offer in debs.iter().flat_map(|deb| alternatives::offered(&deb.scripts)).chain(shells) {
        let main = &offer.links[0];
        if best.get(&main.name).is_none_or(|held| held.priority < offer.priority)
            && exists(&main.target)?
        {
            best.insert(main.name.clone(), offer);
        }
    }
    let mut editor = TreeEditor::open(store, root);
    for Link { at, name, target } in best.into_values().flat_map(|offer| offer.links) {
        let (folder, last) = path::split(&at);
        let Some((folder, Entry::Dir(_))) = store.resolve(root, folder)?.found else { continue };
        let at = path::join(&folder, last);
        if exists(&target)? && editor.get(&at)?.is_none() {
            editor.insert(&at, Entry::Symlink(target.clone()))?;
            // Some packages ship links that lead here.
            editor.insert(&format!("etc/alternatives/{name}"), Entry::Symlink(target))?;
        }
    }
    editor.finish()
}
