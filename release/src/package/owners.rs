//! Finds the Debian package that owns each shared library of a toolchain.
//!
//! A toolchain's tree has lost its packages' control files, so they are taken from the unpacked
//! packages that it was made of, which the store has already.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Directory, Entry, Material, Result, Task, TaskContext, TaskCost};
use hbuild_toolchains::unpack_deb;

/// The file that holds a dependency on the pinned version of a library's package, or a later one.
pub const PINNED: &str = "pinned";
/// The control files in which a package says what the users of its libraries depend on.
pub const SYMBOLS: &str = "symbols";
pub const SHLIBS: &str = "shlibs";

/// Yields a folder for each library's name, with [`PINNED`], and [`SYMBOLS`] and [`SHLIBS`] if its
/// package has them.
pub struct LibraryOwners {
    /// Tasks of kind `apt`.
    pub apt: Vec<Arc<dyn Task>>,
}

impl LibraryOwners {
    /// Each package, with the task that fetches it.
    fn packages(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let lists: Result<Vec<_>> = self.apt.iter().map(|task| task.materials()).collect();
        Ok(lists?.concat())
    }
}

impl Task for LibraryOwners {
    fn kind(&self) -> &'static str {
        "libraries"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        let hashes = self.packages()?.into_iter().map(|(package, _)| package.hash);
        Ok(["v1".to_owned()].into_iter().chain(hashes).collect())
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let store = context.store();
        // A library in the loader's own folder wins over a private or a 32-bit one of the same name.
        let mut public = BTreeMap::new();
        let mut private = BTreeMap::new();
        for (Material { name, version, .. }, download) in self.packages()? {
            let unpack = unpack_deb(download.subject());
            let unpacked = context.run(unpack, vec![context.run(download, Vec::new())?])?;
            let (Some(Entry::Dir(data)), Some(control)) =
                (store.child(&unpacked, "data")?, store.child(&unpacked, "control")?)
            else {
                continue;
            };
            let upstream = version.rsplit_once('-').map_or(&*version, |(upstream, _)| upstream);
            let pinned = store.put_bytes(format!("{name} (>= {upstream})").as_bytes())?;
            let mut files = BTreeMap::from([(PINNED.to_owned(), Entry::file(pinned, false))]);
            for name in [SYMBOLS, SHLIBS] {
                files.extend(store.child(&control, name)?.map(|file| (name.to_owned(), file)));
            }
            let owner = Entry::Dir(store.put_directory(&Directory::new(files))?);
            store.walk(data, &mut |at, entry| {
                let (folder, name) = path::split(at);
                let is_library = name.ends_with(".so") || name.contains(".so.");
                if is_library && !matches!(entry, Entry::Dir(_)) {
                    let is_public = folder.ends_with("-linux-gnu");
                    let libraries = if is_public { &mut public } else { &mut private };
                    libraries.entry(name.to_owned()).or_insert_with(|| owner.clone());
                }
                Ok(())
            })?;
        }
        private.extend(public);
        store.put_directory(&Directory::new(private)).map(Entry::Dir)
    }
}
