//! The pool: one copy of each file of the unpacked toolchains, which hold hard links to it. So a
//! toolchain with one more package costs its folders and that package.
//!
//! A file's name in the pool is a hash of its path in the toolchain, its content, its mode and its time.
//! Two equal headers of one toolchain have two paths, and so stay two files to `#pragma once`. Since
//! the pool has a name for each file, `tar` and `cp -a` see one with several links whether or not
//! another toolchain has it too.
//!
//! Each new link moves a file's change time, as an edit would. So whoever makes a link notes the stamp
//! that it leaves. A file whose stamp nobody has noted is read before it counts. Losing these notes, as
//! in a race of two builds, only costs that reading.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::OFlags;
use tempfile::NamedTempFile;

use super::{Audience, FILES_PER_THREAD, MtimeClass, write_folders, write_leaf};
use crate::files::{disk_usage, make_private_folder, on_disk, remove};
use crate::stamps::{Stamp, boot_id};
use crate::tree::Mode;
use crate::{Digest, Entry, Result, Store, lock, parallel, text};

/// The number is the format's version.
const FOLDER: &str = "pool.1";
const CLASS: MtimeClass = MtimeClass::System;
const AUDIENCE: Audience = Audience::Sandbox(Some(CLASS));

/// The first half of a BLAKE3 hash.
type ShortHash = [u8; 16];
/// For a file's name in the pool, a hash of the boot's id and of the stamp that it had when it was sound.
type Stamps = HashMap<ShortHash, ShortHash>;

/// The folder of the pool's files. Whoever makes links to them holds its lock, shared.
pub fn files_folder(root: &Path) -> PathBuf {
    root.join(FOLDER).join("files")
}

fn stamps_file(root: &Path) -> PathBuf {
    root.join(FOLDER).join("stamps")
}

/// The bytes that the pool of the store at `root` takes besides its files.
pub fn overhead(root: &Path) -> u64 {
    let listing = files_folder(root).metadata().map_or(0, |folder| on_disk(folder.len()));
    listing + disk_usage(&stamps_file(root))
}

/// Has each file of the pool read again before another toolchain gets it.
pub fn forget_stamps(root: &Path) {
    remove(&stamps_file(root));
}

/// The pool, for the writing or the check of one toolchain.
pub struct Pool<'a> {
    store: &'a Store,
    files: PathBuf,
    boot: String,
    /// The user who owns what this process writes.
    owner: u32,
    known: Stamps,
    noted: Mutex<Stamps>,
}

impl<'a> Pool<'a> {
    pub fn open(store: &'a Store) -> Result<Self> {
        let files = files_folder(&store.root);
        make_private_folder(&files)?;
        Ok(Self {
            store,
            files,
            boot: boot_id()?,
            owner: fs_err::metadata(store.process.path())?.uid(),
            known: read_stamps(&store.root),
            noted: Mutex::default(),
        })
    }

    /// Writes `tree` to `top`, which must not exist.
    pub fn write(&self, tree: Digest, top: &Path) -> Result<()> {
        let in_use = fs_err::File::open(&self.files)?.into_file();
        in_use.lock_shared()?;
        write_folders(self.store, &Entry::Dir(tree), top, AUDIENCE, |entry, path| {
            match name_of(top, path, entry) {
                Some(name) => self.place(name, entry, path),
                None => write_leaf(self.store, entry, path, AUDIENCE),
            }
        })?;
        self.save_stamps()
    }

    /// Whether `top` is still what [`Self::write`] made of `tree`. It changes no file's stamp.
    pub fn is_copy_of(&self, tree: Digest, top: &Path) -> Result<bool> {
        let mut all = Vec::new();
        self.store.walk(tree, &mut |at, entry| {
            all.push((top.join(text::decode(at)), entry.clone()));
            Ok(())
        })?;
        let check = |(path, entry): &(PathBuf, Entry)| self.is_as_written(top, path, entry);
        let verdicts = parallel::map(FILES_PER_THREAD, &all, check);
        let is_sound = verdicts.into_iter().try_fold(true, |all, one| one.map(|one| all && one))?;
        // An action sees the time and the mode of its own root, never of this one.
        let has_no_more = has_entries(top, self.store.directory(tree)?.entries.len());
        self.save_stamps().map(|()| is_sound && has_no_more)
    }

    /// Puts the file `entry` at `path`, as a link to the pool's file called `name`.
    fn place(&self, name: ShortHash, entry: &Entry, path: &Path) -> Result<()> {
        let pooled = self.files.join(const_hex::encode(name));
        if self.link(name, entry, &pooled, path)? {
            return Ok(());
        }
        self.copy(entry, path)?;
        // On a filesystem without hard links this fails too, and each toolchain keeps its own copy.
        let published = std::fs::hard_link(path, &pooled);
        if published.is_err_and(|cause| cause.kind() == io::ErrorKind::AlreadyExists) {
            // Another build has just written the same file.
            fs_err::remove_file(path)?;
            return match self.link(name, entry, &pooled, path)? {
                true => Ok(()),
                false => self.copy(entry, path),
            };
        }
        self.note(name, &fs_err::symlink_metadata(path)?);
        Ok(())
    }

    fn copy(&self, entry: &Entry, path: &Path) -> Result<()> {
        self.store.growth.add(entry.digest().map_or(0, |digest| digest.size));
        write_leaf(self.store, entry, path, AUDIENCE)
    }

    /// Makes `path` a link to `pooled` if that is sound, and otherwise takes it out of the pool.
    fn link(&self, name: ShortHash, entry: &Entry, pooled: &Path, path: &Path) -> Result<bool> {
        let Ok(before) = pooled.symlink_metadata() else { return Ok(false) };
        if std::fs::hard_link(pooled, path).is_ok() {
            let after = fs_err::symlink_metadata(path)?;
            let is_known = self.knows(name, &before) && before.ino() == after.ino();
            if self.has_metadata(entry, &after) && (is_known || self.has_content(entry, path)) {
                self.note(name, &after);
                return Ok(true);
            }
            fs_err::remove_file(path)?;
        }
        remove(pooled);
        Ok(false)
    }

    fn is_as_written(&self, top: &Path, path: &Path, entry: &Entry) -> Result<bool> {
        let Some(found) = path.symlink_metadata().ok().filter(|it| self.has_metadata(entry, it))
        else {
            return Ok(false);
        };
        Ok(match (entry, name_of(top, path, entry)) {
            (Entry::Symlink(target), _) => {
                path.read_link().is_ok_and(|found| found == text::decode(target))
            }
            (Entry::Dir(tree), _) => {
                let folder = self.store.directory(*tree)?;
                let written = folder.mode.map(|mode| AUDIENCE.folder_permissions(mode).mode());
                found.mode() & 0o7777 == written.unwrap_or(Mode::folder_bits(None))
                    && has_entries(path, folder.entries.len())
            }
            (_, Some(name)) if self.knows(name, &found) => true,
            (_, Some(name)) if self.has_content(entry, path) => {
                self.note(name, &found);
                true
            }
            _ => false,
        })
    }

    /// Whether the type, the owner and the time are right, and a file's size and mode.
    fn has_metadata(&self, entry: &Entry, found: &Metadata) -> bool {
        let has_type = match entry {
            Entry::File { digest, executable, mode, .. } => {
                found.is_file()
                    && found.len() == digest.size
                    && found.mode() & 0o7777 == AUDIENCE.file_permissions(*mode, *executable).mode()
            }
            Entry::Symlink(_) => found.is_symlink(),
            Entry::Dir(_) => found.is_dir(),
        };
        let has_time = found.mtime() == CLASS.seconds(entry) && found.mtime_nsec() == 0;
        has_type && has_time && found.uid() == self.owner
    }

    fn has_content(&self, entry: &Entry, path: &Path) -> bool {
        // An action can see the time of last access too.
        let flags = OFlags::NOATIME | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let file = File::options().read(true).custom_flags(flags.bits() as i32).open(path);
        file.is_ok_and(|file| self.store.function.hash_reader(file).ok() == entry.digest())
    }

    fn knows(&self, name: ShortHash, file: &Metadata) -> bool {
        self.known.get(&name) == Some(&self.stamp_of(file))
    }

    /// Notes that the file called `name` was sound when `stat` gave this.
    fn note(&self, name: ShortHash, file: &Metadata) {
        let stamp = self.stamp_of(file);
        lock(&self.noted).insert(name, stamp);
    }

    fn stamp_of(&self, file: &Metadata) -> ShortHash {
        short_hash(&[self.boot.as_bytes(), &Stamp::of(file).bytes()])
    }

    fn save_stamps(&self) -> Result<()> {
        let noted = std::mem::take(&mut *lock(&self.noted));
        if noted.is_empty() {
            return Ok(());
        }
        let root = &self.store.root;
        let mut all = read_stamps(root);
        all.extend(noted);
        let pairs: Vec<_> = all.into_iter().flat_map(|(name, stamp)| [name, stamp]).collect();
        let mut file = NamedTempFile::new_in(self.store.process.path())?;
        file.write_all(pairs.as_flattened())?;
        // ext4 writes a file to disk at once if it is renamed over another.
        forget_stamps(root);
        Ok(file.persist(stamps_file(root)).map(drop).map_err(|cause| cause.error)?)
    }
}

/// The file has no checksum: a damaged stamp matches no file.
fn read_stamps(root: &Path) -> Stamps {
    let data = std::fs::read(stamps_file(root)).unwrap_or_default();
    data.as_chunks().0.as_chunks().0.iter().map(|[name, stamp]| (*name, *stamp)).collect()
}

/// The name in the pool of what lies at `path` in the toolchain at `top`, if that is a file.
fn name_of(top: &Path, path: &Path, entry: &Entry) -> Option<ShortHash> {
    let Entry::File { digest, executable, mode, generation } = entry else { return None };
    let bits = Mode::file_bits(*mode, *executable);
    let below = &path.as_os_str().as_bytes()[top.as_os_str().len()..];
    Some(short_hash(&[&digest.hash, &bits.to_le_bytes(), &generation.to_le_bytes(), below]))
}

fn short_hash(parts: &[&[u8]]) -> ShortHash {
    let mut hasher = blake3::Hasher::new();
    parts.iter().for_each(|part| _ = hasher.update(part));
    let mut hash = ShortHash::default();
    hasher.finalize_xof().fill(&mut hash);
    hash
}

fn has_entries(folder: &Path, count: usize) -> bool {
    folder.read_dir().is_ok_and(|entries| entries.count() == count)
}
