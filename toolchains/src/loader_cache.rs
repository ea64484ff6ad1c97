//! Makes `/etc/ld.so.cache`, as ldconfig would.
//!
//! The loader finds `/opt/rocm/lib` only through its cache, which ldconfig makes of `/etc/ld.so.conf.d`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use hbuild_core::observed::LIBRARY_INDEX;
use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Result, Store, TreeEditor, text};

use crate::archive::head;

const SETTINGS: [&str; 2] = ["etc/ld.so.conf.d", "usr/lib/ld.so.conf.d"];
const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;
const LITTLE_ENDIAN: u32 = 2;

/// `root` with a cache of the libraries in the folders `first`, and in those that it configures.
pub fn with_loader_cache(store: &Store, root: Digest, first: &[&str]) -> Result<Digest> {
    let mut editor = TreeEditor::open(store, root);
    let libraries = libraries(store, root, first)?;
    for (name, library) in &libraries {
        editor.insert(&path::join(LIBRARY_INDEX, name), Entry::Symlink(library.path.clone()))?;
    }
    if !libraries.is_empty() {
        editor
            .insert("etc/ld.so.cache", Entry::file(store.put_bytes(&cache(libraries))?, false))?;
    }
    editor.finish()
}

struct Library {
    path: String,
    /// The kind of program that can load it.
    flags: u32,
}

/// The libraries in `first` and the configured folders, by name. The first folder that has a name wins.
fn libraries(store: &Store, root: Digest, first: &[&str]) -> Result<BTreeMap<String, Library>> {
    let files_in = |folder: &str| {
        let mut files = Vec::new();
        let Some((_, Entry::Dir(tree))) = store.resolve(root, folder)?.found else {
            return Ok::<_, hbuild_core::Error>(files);
        };
        for name in store.directory(tree)?.entries.keys() {
            let found = store.resolve(root, &path::join(folder, name))?.found;
            if let Some((_, Entry::File { digest, .. })) = found {
                files.push((name.clone(), digest));
            }
        }
        Ok(files)
    };
    let mut folders = Vec::from_iter(first.iter().map(|folder| (*folder).to_owned()));
    for folder in SETTINGS {
        for (_, file) in files_in(folder)?.into_iter().filter(|(name, _)| name.ends_with(".conf")) {
            let lines = text::from_bytes(&store.read(file)?);
            let lines = lines.lines().filter_map(|line| line.split('#').next()).map(str::trim);
            folders.extend(lines.filter(|line| line.starts_with('/')).map(str::to_owned));
        }
    }
    let mut libraries = BTreeMap::new();
    for folder in &folders {
        for (name, file) in files_in(folder)?.into_iter().filter(|(it, _)| it.contains(".so")) {
            if let Some(flags) = flags_of(&head(store.reader(file)?, 20)?) {
                let path = path::join(folder, &name);
                libraries.entry(name).or_insert(Library { path, flags });
            }
        }
    }
    Ok(libraries)
}

/// glibc's flags for a file that starts like this, if it is a library for x86-64 or AArch64.
fn flags_of(start: &[u8]) -> Option<u32> {
    match start {
        [0x7f, b'E', b'L', b'F', 2, .., 3, 0, 62, 0] => Some(0x0303),
        [0x7f, b'E', b'L', b'F', 2, .., 3, 0, 183, 0] => Some(0x0a03),
        _ => None,
    }
}

/// A header, an entry for each library, and the strings that the entries point to.
fn cache(libraries: BTreeMap<String, Library>) -> Vec<u8> {
    let mut libraries = Vec::from_iter(libraries);
    libraries.sort_by(|(a, _), (b, _)| compare(b, a));
    let mut entries = Vec::new();
    let mut strings = Vec::new();
    let mut intern = |string: &str| {
        let offset = HEADER_SIZE + ENTRY_SIZE * libraries.len() + strings.len();
        strings.extend(text::decode(string).as_encoded_bytes().iter().chain(b"\0"));
        offset as u32
    };
    for (name, Library { path, flags }) in &libraries {
        entries.extend([*flags, intern(name), intern(path), 0, 0, 0]);
    }
    let header = [libraries.len() as u32, strings.len() as u32, LITTLE_ENDIAN, 0, 0, 0, 0];
    let numbers = header.into_iter().chain(entries).flat_map(u32::to_le_bytes);
    MAGIC.iter().copied().chain(numbers).chain(strings).collect()
}

/// The order in which the loader bisects: numbers count by their value, and follow all other bytes.
fn compare(a: &str, b: &str) -> Ordering {
    fn key(name: &str) -> Vec<(bool, u64)> {
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let value = |run: &[u8]| str::from_utf8(run).ok()?.parse().ok();
        runs.map(|run| value(run).map_or((false, run[0].into()), |number| (true, number))).collect()
    }
    key(a).cmp(&key(b))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_in_the_loader_s_order() {
        let mut names = ["lib2.so", "liba.so.10", "libz.so", "liba.so.9", "liba.so", "lib10.so"];
        names.sort_by(|a, b| super::compare(a, b));
        assert_eq!(names, ["liba.so", "liba.so.9", "liba.so.10", "libz.so", "lib2.so", "lib10.so"]);
    }
}
