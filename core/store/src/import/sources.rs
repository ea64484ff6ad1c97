//! Brings a user's files into the store, and tells later that they have not changed.
//!
//! Reading a source also gives its stamps: a digest of the names that were kept, and of the stamp that
//! each file had as it was read. They decide the tree, whatever was renamed meanwhile, so a later walk
//! that finds the same stamps has found the same source.

use std::fs::{DirEntry, Metadata};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{ENTRIES_PER_THREAD, list, special_file};
use crate::files::open;
use crate::stamps::Stamp;
use crate::{
    Digest, Directory, Entry, Error, ErrorKind, Ignore, IgnoreFiles, Result, Store, parallel, text,
};

/// Ends a source's stamp in the index. hbuild 0.1 made rows without it, which a write through `mmap`
/// could fool.
const STAMP_FORMAT: &[u8] = b"2";
/// Taking fewer stamps than this is not worth a thread.
const STAMPS_PER_THREAD: usize = 512;

/// A file, symlink or folder of the user's.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Source {
    /// The workspace or checkout. A symlink that leaves it is refused.
    pub root: PathBuf,
    /// The path below `root`. It is empty for the whole of `root`.
    pub path: PathBuf,
    /// Names that are left out of folders, at any depth. The store is always left out.
    pub exclude: Vec<String>,
    /// What else is left out of folders.
    pub ignore: Ignore,
}

impl Source {
    /// All that is at `path` in `root`.
    pub fn whole(root: impl Into<PathBuf>, path: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), path: path.into(), exclude: Vec::new(), ignore: Ignore::Nothing }
    }
}

/// A source that is in the store.
pub struct Imported {
    /// Its content.
    pub entry: Entry,
    /// A digest of its stamps, unless a file was edited too recently for its stamp to be trusted.
    pub stamps: Option<Digest>,
}

/// Stores a user's file, symlink or folder. Files that have not changed are not read again.
/// Of a mode only the executable bit counts, as in git: the rest follows from the user's umask.
pub fn source(store: &Store, source: &Source, ignores: &IgnoreFiles) -> Result<Imported> {
    watched_source(store, source, ignores, &|_| ())
}

/// Does as [`source`], and gives `watch` each folder in which a change could alter the source, before
/// anything in it is read.
pub fn watched_source(
    store: &Store,
    source: &Source,
    ignores: &IgnoreFiles,
    watch: &Watch<'_>,
) -> Result<Imported> {
    let (mut walk, real) = Walk::start(store, source, ignores)?;
    walk.watch = watch;
    real.parent().filter(|_| real != walk.root).into_iter().for_each(watch);
    let found = [(real.clone(), fs_err::symlink_metadata(&real)?)];
    let Read { entry, stamps, .. } = walk.read_all(&found, 0)?.remove(0);
    // Whether a link stays in the workspace depends on more than its own stamp.
    let stamps = stamps.filter(|_| !matches!(entry, Entry::Symlink(_)));
    Ok(Imported { entry, stamps: stamps.map(|stamps| store.function.hash(&stamps)) })
}

/// The stamps that [`source`] would give, found without opening a file.
pub fn source_stamps(store: &Store, source: &Source, ignores: &IgnoreFiles) -> Option<Digest> {
    let found = source.root.join(&source.path).symlink_metadata().ok()?;
    if found.is_file() {
        return Some(store.function.hash(&Stamp::of(&found).bytes()));
    }
    let (walk, real) = Walk::start(store, source, ignores).ok()?;
    let stamps = found.is_dir().then(|| walk.stamp_folder(&real, 0))?;
    Some(store.function.hash(&stamps.ok()?))
}

/// Hears of a folder that is about to be read.
pub type Watch<'a> = dyn Fn(&Path) + Sync + 'a;

struct Walk<'a> {
    watch: &'a Watch<'a>,
    store: &'a Store,
    source: &'a Source,
    ignores: &'a IgnoreFiles,
    /// The source's root without symlinks. Links must stay in it.
    root: PathBuf,
}

/// A part of a source that was stored.
struct Read {
    entry: Entry,
    stamps: Option<Vec<u8>>,
    /// Set for a folder that holds only ignored files. A fresh clone would not have it.
    is_all_ignored: bool,
}

/// The entries of a folder that belong to the source.
struct Listing {
    children: Vec<DirEntry>,
    has_ignored: bool,
}

impl<'a> Walk<'a> {
    /// Also gives the source's path, with no symlink above its last name.
    fn start(
        store: &'a Store,
        source: &'a Source,
        ignores: &'a IgnoreFiles,
    ) -> Result<(Self, PathBuf)> {
        let path = source.root.join(&source.path);
        path.symlink_metadata().map_err(|cause| {
            Error::input(format!("cannot read the source {}: {cause}", path.display()))
        })?;
        let real = match (source.path.parent(), source.path.file_name()) {
            (Some(folder), Some(name)) => {
                fs_err::canonicalize(source.root.join(folder))?.join(name)
            }
            _ => fs_err::canonicalize(&path)?,
        };
        // Every folder above a real path is real.
        let root = match real.ancestors().skip(1).find(|folder| *folder == source.root) {
            Some(root) => root.to_owned(),
            None => fs_err::canonicalize(&source.root)?,
        };
        if !real.starts_with(&root) {
            return Err(escapes(&path, &real, &root));
        }
        Ok((Self { watch: &|_| (), store, source, ignores, root }, real))
    }

    /// Reads what has been `found` at some paths. Most files have not changed, and are not worth a thread.
    fn read_all(&self, found: &[(PathBuf, Metadata)], depth: usize) -> Result<Vec<Read>> {
        let store = self.store;
        let rows = Vec::from_iter(found.iter().map(|(_, metadata)| row(Stamp::of(metadata))));
        let files =
            Vec::from_iter(found.iter().zip(&rows).map(|((path, _), row)| (&**path, &**row)));
        let known = store.index.stamped_all(store.function, &files)?;
        store.leases.take_all(known.iter().flatten().copied());
        let known =
            Vec::from_iter(known.into_iter().map(|it| it.filter(|digest| store.has(*digest))));

        let unknown =
            found.iter().zip(&known).filter_map(|(it, known)| known.is_none().then_some(it));
        let read = |(path, metadata): &&(PathBuf, Metadata)| self.read(path, metadata, None, depth);
        let mut others =
            parallel::map(ENTRIES_PER_THREAD, &Vec::from_iter(unknown), read).into_iter();
        let read = |((path, metadata), known): (&(PathBuf, Metadata), Option<Digest>)| match known {
            Some(_) => Some(self.read(path, metadata, known, depth)),
            None => others.next(),
        };
        found.iter().zip(known).filter_map(read).collect()
    }

    /// A file that is `known` by its stamp has that content, which is in the store.
    fn read(
        &self,
        path: &Path,
        metadata: &Metadata,
        known: Option<Digest>,
        depth: usize,
    ) -> Result<Read> {
        if metadata.is_symlink() {
            let target = self.read_link(path)?;
            let entry = Entry::Symlink(text::encode(&target));
            Ok(Read { entry, stamps: Some(link_stamps(target)), is_all_ignored: false })
        } else if metadata.is_dir() {
            self.read_folder(path, depth)
        } else if metadata.is_file() {
            crate::lfs::refuse_pointer(path, metadata.len())?;
            let (digest, is_stamped) =
                known.map_or_else(|| self.read_file(path, metadata), |it| Ok((it, true)))?;
            let entry = Entry::file(digest, metadata.mode() & 0o100 != 0);
            let stamps = is_stamped.then(|| Stamp::of(metadata).bytes().to_vec());
            Ok(Read { entry, stamps, is_all_ignored: false })
        } else {
            Err(special_file(path, ErrorKind::Input))
        }
    }

    fn read_folder(&self, path: &Path, depth: usize) -> Result<Read> {
        let listing = self.list(path, depth)?;
        let look = |child: &DirEntry| Ok((child.path(), fs_err::symlink_metadata(child.path())?));
        let found: Result<Vec<_>> =
            parallel::map(STAMPS_PER_THREAD, &listing.children, look).into_iter().collect();
        let parts = self.read_all(&found?, depth + 1)?;
        let stamps: Option<Vec<_>> = parts.iter().map(|part| part.stamps.as_deref()).collect();
        let stamps = stamps.map(|stamps| self.folder_stamps(&listing, stamps));

        let kept = listing.children.iter().zip(parts).filter(|(_, part)| !part.is_all_ignored);
        let folder = Directory::new(
            kept.map(|(child, part)| (text::encode(child.file_name()), part.entry)).collect(),
        );
        let was_empty = listing.children.is_empty() && !listing.has_ignored;
        let is_all_ignored = folder.entries.is_empty() && !was_empty;
        Ok(Read { entry: Entry::Dir(self.store.put_directory(&folder)?), stamps, is_all_ignored })
    }

    /// Also tells whether the stamp in `metadata` stands for that content.
    fn read_file(&self, path: &Path, metadata: &Metadata) -> Result<(Digest, bool)> {
        let store = self.store;
        let stamp = Stamp::of(metadata);
        let file = open(path).map_err(|cause| Error::input(cause.to_string()))?;
        let (digest, lasting) = store.put_file(file.file())?;
        let is_stamped = lasting == Some(stamp);
        if is_stamped {
            store.index.put_stamp(store.function, path, &row(stamp), digest)?;
        }
        Ok((digest, is_stamped))
    }

    fn read_link(&self, path: &Path) -> Result<PathBuf> {
        let root = &self.root;
        let target = fs_err::read_link(path)?;
        let mut depth =
            path.strip_prefix(root).map_or(0, |inside| inside.components().count() as isize - 1);
        let stays = target.components().all(|part| {
            depth += match part {
                Component::Normal(_) => 1,
                Component::CurDir => 0,
                _ => -1,
            };
            depth >= 0
        });
        if target.is_absolute()
            || !stays
            || path.canonicalize().is_ok_and(|real| !real.starts_with(root))
        {
            return Err(escapes(path, &target, root));
        }
        Ok(target)
    }

    fn list(&self, folder: &Path, depth: usize) -> Result<Listing> {
        (self.watch)(folder);
        let all = list(folder, depth, ErrorKind::Input)?;
        let filter = self.ignores.filter(&self.source.ignore, &self.root, folder)?;
        let mut listing = Listing { children: Vec::new(), has_ignored: false };
        for child in all {
            let path = child.path();
            if self.source.exclude.contains(&text::encode(child.file_name()))
                || path == self.store.folder()
            {
                continue;
            } else if filter.leaves_out(&path, child.file_type()?.is_dir())? {
                listing.has_ignored = true;
            } else {
                listing.children.push(child);
            }
        }
        Ok(listing)
    }

    /// The stamps that [`Self::read_folder`] would give.
    fn stamp_folder(&self, path: &Path, depth: usize) -> Result<Vec<u8>> {
        let listing = self.list(path, depth)?;
        let stamp = |child: &DirEntry| match child.file_type()? {
            kind if kind.is_dir() => self.stamp_folder(&child.path(), depth + 1),
            kind if kind.is_symlink() => Ok(link_stamps(child.path().read_link()?)),
            _ => Ok(Stamp::of(&child.metadata()?).bytes().to_vec()),
        };
        let stamps = listing.children.iter().map(stamp).collect::<Result<Vec<_>>>()?;
        Ok(self.folder_stamps(&listing, stamps.iter().map(Vec::as_slice).collect()))
    }

    /// A folder's own stamp is no part of them, so ignored files can come and go.
    fn folder_stamps(&self, listing: &Listing, stamps: Vec<&[u8]>) -> Vec<u8> {
        let could_vanish = listing.children.is_empty() && listing.has_ignored;
        let mut all = vec![u8::from(could_vanish)];
        for (child, stamps) in listing.children.iter().zip(stamps) {
            all.extend(child.file_name().as_bytes());
            all.push(0);
            all.extend(stamps.len().to_le_bytes());
            all.extend(stamps);
        }
        self.store.function.hash(&all).hash.to_vec()
    }
}

/// A file's stamp as the index has it.
fn row(stamp: Stamp) -> Vec<u8> {
    [&stamp.bytes(), STAMP_FORMAT].concat()
}

fn link_stamps(target: PathBuf) -> Vec<u8> {
    [b"link ".to_vec(), target.into_os_string().into_vec()].concat()
}

fn escapes(link: &Path, target: &Path, root: &Path) -> Error {
    Error::input(format!(
        "the symlink {} leaves {}: it leads to {}",
        link.display(),
        root.display(),
        target.display()
    ))
    .with_hint("use a relative link that stays inside, copy the file in, or pin it with `fetch`")
}
