//! Lists what a store holds.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use crate::files::entries;
use crate::leases::{Id, Time, modified};
use crate::store::blob_path;
use crate::{DigestFunction, Directory, Result};

/// Sizes are rounded up to this, as most filesystems do.
const BLOCK: u64 = 4096;

pub type Hash = [u8; 32];

/// A sort of thing in a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// The result of an action. Its bytes count as the index's and its blobs'.
    Result,
    /// A file, or a folder of a tree.
    Blob,
    /// A toolchain as real files.
    Toolchain,
    /// The kept files of a failed action.
    Failure,
    /// The output of a failed action.
    Log,
    /// The record of one build.
    Journal,
}

pub struct Blob {
    pub function: DigestFunction,
    pub size: u64,
    pub modified: Time,
}

#[derive(Default)]
pub struct Blobs {
    pub by_hash: BTreeMap<Hash, Blob>,
    /// What lies among them and is none.
    pub strays: Vec<PathBuf>,
    /// The bytes that their folders take.
    pub overhead: u64,
}

impl Blobs {
    pub fn list(root: &Path) -> Result<Self> {
        let mut blobs = Self::default();
        for function in DigestFunction::ALL {
            for (folder, about) in entries(&root.join("blobs").join(function.name()))? {
                blobs.overhead += on_disk(about.len());
                blobs.strays.extend((!about.is_dir()).then(|| folder.clone()));
                for (path, file) in if about.is_dir() { entries(&folder)? } else { Vec::new() } {
                    let hash = hash_in(&path).filter(|it| blob_path(root, function, it) == path);
                    match hash.filter(|_| file.is_file()) {
                        Some(hash) => {
                            let size = file.len();
                            let modified = modified(&file);
                            blobs.by_hash.insert(hash, Blob { function, size, modified });
                        }
                        None => blobs.strays.push(path),
                    }
                }
            }
        }
        Ok(blobs)
    }

    /// The content of a blob, if it is here and sound.
    pub fn read(&self, root: &Path, hash: &Hash) -> Result<Option<Vec<u8>>> {
        let Some(Blob { function, .. }) = self.by_hash.get(hash) else { return Ok(None) };
        match fs_err::read(blob_path(root, *function, hash)) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
            data => Ok(Some(data?).filter(|data| function.hash(data).hash == *hash)),
        }
    }

    pub fn directory(&self, root: &Path, hash: &Hash) -> Result<Option<Directory>> {
        Ok(self.read(root, hash)?.and_then(|data| Directory::decode(&data)))
    }
}

/// Something that is kept in files or folders of its own.
pub struct Item {
    pub kind: Kind,
    pub paths: Vec<PathBuf>,
    pub bytes: u64,
    pub modified: Time,
    /// What leases call it, if they know of it.
    pub id: Option<Id>,
}

impl Item {
    pub fn list(root: &Path) -> Result<Vec<Self>> {
        let mut folders =
            vec![(Kind::Failure, root.join("failed")), (Kind::Log, root.join("logs"))];
        folders.extend(
            DigestFunction::ALL.map(|it| (Kind::Toolchain, root.join("trees").join(it.name()))),
        );
        let journals = entries(&root.join("journal"))?.into_iter().filter(|(_, it)| it.is_dir());
        folders.extend(journals.map(|(workspace, _)| (Kind::Journal, workspace)));

        let mut items = Vec::<Self>::new();
        for (kind, folder) in folders {
            for (path, about) in entries(&folder)? {
                let id = id_in(&path).filter(|_| matches!(kind, Kind::Toolchain | Kind::Log));
                let bytes = usage_below(&path, &about);
                let modified = modified(&about);
                match items.last_mut() {
                    // A toolchain's locks and old copies have its name too.
                    Some(last) if id.is_some() && (last.kind, last.id) == (kind, id) => {
                        last.paths.push(path);
                        (last.bytes, last.modified) =
                            (last.bytes + bytes, last.modified.max(modified));
                    }
                    _ => items.push(Self { kind, paths: vec![path], bytes, modified, id }),
                }
            }
        }
        Ok(items)
    }
}

/// What a file of `size` bytes takes on disk.
pub fn on_disk(size: u64) -> u64 {
    size.next_multiple_of(BLOCK)
}

/// The bytes on disk of a file, or of a folder with all that can be read in it.
pub fn disk_usage(path: &Path) -> u64 {
    path.symlink_metadata().map_or(0, |about| usage_below(path, &about))
}

fn usage_below(path: &Path, about: &Metadata) -> u64 {
    let mut total = 0;
    let mut pending = vec![(path.to_owned(), about.clone())];
    while let Some((path, about)) = pending.pop() {
        if about.is_dir() {
            pending.extend(entries(&path).unwrap_or_default());
        }
        total += if about.is_symlink() { 0 } else { on_disk(about.len()) };
    }
    total
}

/// The hash that is the name of `path`.
pub fn hash_in(path: &Path) -> Option<Hash> {
    crate::digest::parse_hash(path.file_name()?.to_str()?)
}

fn id_in(path: &Path) -> Option<Id> {
    Id::from_str_radix(path.file_name()?.to_str()?.get(..16)?, 16).ok()
}
