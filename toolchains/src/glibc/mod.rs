//! The task that makes a Debian system's compilers build for an older glibc.
//!
//! The system keeps its own libraries, which its programs load. Only what compilers and linkers read is
//! replaced: headers, start files, and the `libNAME.so` that a link finds. So no compiler needs an option
//! or a wrapper, and it does not matter which one a build calls, or how.

mod nonshared;

use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    Digest, Entry, Error, Result, Store, Task, TaskContext, TreeEditor, UploadPolicy,
};

use crate::listing::listing;
use crate::toolchain::folders;

/// From glibc 2.34 on these are a part of libc, so newer projects link without naming them.
const NOW_IN_LIBC: [&str; 5] =
    ["libpthread.so.0", "libdl.so.2", "librt.so.1", "libutil.so.1", "libanl.so.1"];
/// GCC's libraries that need no more than their old version.
const OTHER_RUNTIMES: [&str; 4] =
    ["libatomic.so.1", "libgomp.so.1", "libitm.so.1", "libquadmath.so.0"];

/// A task on two trees. The first is a Debian system without glibc's development files. The second has
/// conda-forge's packages at `prefix`: the old glibc, an old GCC's shared libraries, and a new GCC's
/// headers and static libraries. It yields the system, with the old shared libraries in `prefix/lib`.
pub fn with_old_glibc(architecture: String, prefix: String) -> Arc<dyn Task> {
    Arc::new(OldGlibc { architecture, prefix })
}

struct OldGlibc {
    architecture: String,
    prefix: String,
}

impl Task for OldGlibc {
    fn kind(&self) -> &'static str {
        "toolchain"
    }

    fn subject(&self) -> String {
        path::split(&self.prefix).1.to_owned()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["old-glibc-v1".to_owned(), self.architecture.clone(), self.prefix.clone()])
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Outline
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let [system, packages] = folders(inputs)?[..] else {
            return Err(Error::input("an old glibc needs a system and packages"));
        };
        let store = context.store();
        let mut swap = Swap {
            store,
            system,
            packages,
            root: TreeEditor::open(store, system),
            prefix: &self.prefix,
            debian_triple: format!("{}-linux-gnu", self.architecture),
            conda_triple: format!("{}-conda-linux-gnu", self.architecture),
        };
        swap.c_library()?;
        swap.gcc_libraries()?;
        swap.linker()?;
        swap.root.finish().map(Entry::Dir)
    }
}

/// The work in progress.
struct Swap<'a> {
    store: &'a Store,
    system: Digest,
    packages: Digest,
    root: TreeEditor<'a>,
    prefix: &'a str,
    debian_triple: String,
    conda_triple: String,
}

impl Swap<'_> {
    fn c_library(&mut self) -> Result<()> {
        let sysroot = format!("{}/sysroot", self.conda_triple);
        self.overlay("/usr/include", &self.packaged(&format!("{sysroot}/usr/include"))?)?;
        self.overlay(&self.old(""), &self.packaged(&format!("{sysroot}/lib64"))?)?;

        let folder = format!("/usr/lib/{}", self.debian_triple);
        for (name, entry) in self.list(&format!("{sysroot}/usr/lib64"))? {
            let at = path::join(&folder, &name);
            match entry {
                // As a link, it could be loaded too, and would not work with the system's libc.
                Entry::Symlink(target) if name.ends_with(".so") => {
                    self.write(&at, &format!("INPUT({})\n", self.old(path::split(&target).1)))?;
                }
                Entry::File { digest, .. }
                    if ["libc.so", "libm.so", "libm.a"].contains(&&*name) =>
                {
                    let script = String::from_utf8_lossy(&self.store.read(digest)?).into_owned();
                    let mut script = self.relocated(&script, &folder);
                    if name == "libc.so" {
                        let merged = NOW_IN_LIBC.map(|library| self.old(library)).join(" ");
                        script += &format!("GROUP(AS_NEEDED({merged}))\n");
                    }
                    self.write(&at, &script)?;
                }
                _ if name.ends_with(".a") || name.ends_with(".o") => {
                    self.root.insert(&at, entry)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A linker script of glibc's, for its shared libraries in their new place and the others in `folder`.
    fn relocated(&self, script: &str, folder: &str) -> String {
        let word = |word: &str| match path::split(word).1 {
            _ if !word.starts_with("/lib") && !word.starts_with("/usr/") => word.to_owned(),
            name if name.contains(".so") => self.old(name),
            name => path::join(folder, name),
        };
        Vec::from_iter(script.split(' ').map(word)).join(" ")
    }

    /// Gives each GCC of the system, and so each Clang, the C++ library and GCC's other libraries.
    fn gcc_libraries(&mut self) -> Result<()> {
        for (name, library) in self.list("lib")? {
            let mut sonames = ["libstdc++.so.6", "libgcc_s.so.1"].into_iter().chain(OTHER_RUNTIMES);
            if let Some(soname) = sonames.find(|soname| name.starts_with(soname))
                && matches!(library, Entry::File { .. })
            {
                self.root.insert(&self.old(soname), library)?;
            }
        }
        let versions = format!("lib/gcc/{}", self.conda_triple);
        let version = self.list(&versions)?.pop().map(|(name, _)| name).unwrap_or_default();
        let new = path::join(&versions, &version);
        let nonshared = nonshared::archive(
            self.content(&format!("{new}/libstdc++.a"))?,
            &self.content("lib/libstdc++.so.6")?,
        )?;
        let nonshared = Entry::file(self.store.put_bytes(&nonshared)?, false);
        self.root.insert(&self.old("libstdc++_nonshared.a"), nonshared)?;

        let triple = self.debian_triple.clone();
        for (major, _) in listing(self.store, self.system, &format!("/usr/lib/gcc/{triple}"))? {
            let folder = format!("/usr/lib/gcc/{triple}/{major}");
            if self.root.get(&format!("{folder}/libstdc++.so"))?.is_some() {
                self.cxx_headers(&format!("{new}/include/c++"), &major)?;
            }
            for (name, entry) in self.replacements(&new)? {
                let at = path::join(&folder, &name);
                if self.root.get(&at)?.is_some() {
                    self.root.insert(&at, entry)?;
                }
            }
        }
        Ok(())
    }

    /// Makes the packages' `headers` those of the system's GCC `major`.
    fn cxx_headers(&mut self, headers: &str, major: &str) -> Result<()> {
        let from = path::join(headers, &self.conda_triple);
        let to = format!("/usr/include/{}/c++/{major}", self.debian_triple);
        self.root.insert(&format!("/usr/include/c++/{major}"), self.packaged(headers)?)?;
        self.root.insert(&to, self.packaged(&from)?)?;
        // A weak reference would not bring libpthread into a link, and `std::call_once` would then throw.
        let settings = self.content(&format!("{from}/bits/os_defines.h"))?;
        let settings = String::from_utf8_lossy(&settings) + "#define _GLIBCXX_GTHREAD_USE_WEAK 0\n";
        self.write(&format!("{to}/bits/os_defines.h"), &settings)
    }

    /// What takes the place of files in a GCC's own folder. `new` is that folder in the packages.
    fn replacements(&self, new: &str) -> Result<Vec<(String, Entry)>> {
        let [cxx, nonshared, gcc] =
            ["libstdc++.so.6", "libstdc++_nonshared.a", "libgcc_s.so.1"].map(|it| self.old(it));
        let mut scripts = vec![
            ("libstdc++.so", format!("GROUP({cxx} {nonshared})\n")),
            ("libgcc_s.so", format!("GROUP({gcc} -lgcc)\n")),
        ];
        for library in OTHER_RUNTIMES {
            let unversioned = library.rsplit_once('.').map_or(library, |(name, _)| name);
            scripts.push((unversioned, format!("INPUT({})\n", self.old(library))));
        }
        // The system's own archives call functions of its newer glibc.
        let mut files = self.list(new)?;
        files.retain(|(name, _)| {
            name.ends_with(".a") && (name.contains("c++") || name == "libgcc_eh.a")
        });
        for (name, script) in scripts {
            files.push((
                name.to_owned(),
                Entry::file(self.store.put_bytes(script.as_bytes())?, false),
            ));
        }
        Ok(files)
    }

    /// The system's other libraries, such as the HIP runtime, need symbols that the old glibc lacks. GNU ld
    /// would refuse to link a program to them, although the old system has builds of its own of them.
    fn linker(&mut self) -> Result<()> {
        let Some((at, linker)) = self.store.resolve(self.system, "/usr/bin/ld.bfd")?.found else {
            return Ok(());
        };
        let real = format!("{}/bin/ld", self.prefix);
        let script = format!("#!/bin/sh\nexec {real} --allow-shlib-undefined \"$@\"\n");
        self.root.insert(&real, linker)?;
        self.root.insert(&at, Entry::file(self.store.put_bytes(script.as_bytes())?, true))
    }

    /// Where the old shared library `name` ends up.
    fn old(&self, name: &str) -> String {
        format!("{}/lib/{name}", self.prefix)
    }

    /// What `at` leads to, below the prefix of the packages.
    fn packaged(&self, at: &str) -> Result<Entry> {
        let found = self.store.resolve(self.packages, &path::join(self.prefix, at))?.found;
        found.map(|(_, entry)| entry).ok_or_else(|| lacking(at))
    }

    fn content(&self, at: &str) -> Result<Vec<u8>> {
        match self.packaged(at)? {
            Entry::File { digest, .. } => self.store.read(digest),
            _ => Err(lacking(at)),
        }
    }

    fn list(&self, at: &str) -> Result<Vec<(String, Entry)>> {
        let entries = listing(self.store, self.packages, &path::join(self.prefix, at))?;
        if entries.is_empty() { Err(lacking(at)) } else { Ok(entries) }
    }

    fn write(&mut self, at: &str, text: &str) -> Result<()> {
        self.root.insert(at, Entry::file(self.store.put_bytes(text.as_bytes())?, false))
    }

    /// Puts `entry` at `at`. Folders combine, and its files win.
    fn overlay(&mut self, at: &str, entry: &Entry) -> Result<()> {
        let (Entry::Dir(folder), Some(Entry::Dir(_))) = (entry, self.root.get(at)?) else {
            return self.root.insert(at, entry.clone());
        };
        let inner = self.store.directory(*folder)?;
        inner.entries.iter().try_for_each(|(name, it)| self.overlay(&path::join(at, name), it))
    }
}

fn lacking(at: &str) -> Error {
    Error::input(format!("the packages of the old glibc have no `{at}`"))
}
