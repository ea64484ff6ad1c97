//! Lists what a store holds.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::files::{disk_usage_of, entries, on_disk};
use crate::leases::{Id, Time, modified};
use crate::materialize::pool;
use crate::store::blob_path;
use crate::{DigestFunction, Directory, Result};

pub type Hash = [u8; 32];
pub type Inode = u64;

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
    /// A folder of `hbuild develop`.
    BuildFolder,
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

/// A file of the pool. It takes its room once, however many toolchains have it.
pub struct PooledFile {
    pub path: PathBuf,
    pub bytes: u64,
}

/// All that lies in a store outside its blobs and its bookkeeping.
pub struct Items {
    pub items: Vec<Item>,
    pub pool: BTreeMap<Inode, PooledFile>,
}

impl Items {
    pub fn list(root: &Path) -> Result<Self> {
        let pooled = |(path, about): (PathBuf, Metadata)| {
            (about.ino(), PooledFile { path, bytes: on_disk(about.len()) })
        };
        let pool = entries(&pool::files_folder(root))?.into_iter().map(pooled).collect();
        Ok(Self { items: Item::list(root, &pool)?, pool })
    }

    pub fn bytes(&self) -> u64 {
        let own = self.items.iter().map(|item| item.bytes);
        own.chain(self.pool.values().map(|file| file.bytes)).sum()
    }
}

/// Something that is kept in files or folders of its own.
pub struct Item {
    pub kind: Kind,
    pub paths: Vec<PathBuf>,
    /// What it takes besides `pooled`.
    pub bytes: u64,
    /// Its files that are in the pool too.
    pub pooled: Vec<Inode>,
    pub modified: Time,
    /// What leases call it, if they know of it.
    pub id: Option<Id>,
}

impl Item {
    fn list(root: &Path, pool: &BTreeMap<Inode, PooledFile>) -> Result<Vec<Self>> {
        let mut folders = vec![
            (Kind::Failure, root.join("failed")),
            (Kind::BuildFolder, root.join("develop")),
            (Kind::Log, root.join("logs")),
        ];
        folders.extend(
            DigestFunction::ALL.map(|it| (Kind::Toolchain, root.join("trees").join(it.name()))),
        );
        let journals = entries(&root.join("journal"))?.into_iter().filter(|(_, it)| it.is_dir());
        folders.extend(journals.map(|(workspace, _)| (Kind::Journal, workspace)));

        let mut items = Vec::<Self>::new();
        for (kind, folder) in folders {
            for (path, about) in entries(&folder)? {
                let id = id_in(&path).filter(|_| matches!(kind, Kind::Toolchain | Kind::Log));
                let mut pooled = Vec::new();
                let bytes = disk_usage_of(&path, |file| {
                    let is_pooled = kind == Kind::Toolchain && pool.contains_key(&file.ino());
                    pooled.extend(is_pooled.then(|| file.ino()));
                    !is_pooled
                });
                let modified = modified(&about);
                match items.last_mut() {
                    // A toolchain's locks and old copies have its name too.
                    Some(last) if id.is_some() && (last.kind, last.id) == (kind, id) => {
                        last.paths.push(path);
                        last.bytes += bytes;
                        last.pooled.append(&mut pooled);
                        last.modified = last.modified.max(modified);
                    }
                    _ => items.push(Self { kind, paths: vec![path], bytes, pooled, modified, id }),
                }
            }
        }
        Ok(items)
    }
}

/// The hash that is the name of `path`.
pub fn hash_in(path: &Path) -> Option<Hash> {
    crate::digest::parse_hash(path.file_name()?.to_str()?)
}

fn id_in(path: &Path) -> Option<Id> {
    Id::from_str_radix(path.file_name()?.to_str()?.get(..16)?, 16).ok()
}
