//! Writes trees out as real files: for a sandbox, and for the user.
//!
//! Files are always copies. A hard link would let an edit reach the store, and would make two
//! equal headers one file to `#pragma once`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hbuild_sandbox::EPOCH;
use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps};

use crate::files::{hides_writes, lock_folder, make_folder, make_private_folder, remove};
use crate::stamps::FolderStamps;
use crate::tree::Mode;
use crate::{Digest, Entry, Result, Scratch, Store, lock, parallel, text};

/// The extension of the folder that holds the replaced copies of a toolchain.
const OLD: &str = "old";
const FILES_PER_THREAD: usize = 64;
/// How many files are listed before they are written.
const MOST_WAITING: usize = 1 << 15;

/// How new a sandbox's files look. Their times are fixed, so that make and ninja judge them alike
/// in every build. Within a class, each generation adds a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MtimeClass {
    /// The toolchain and dependencies: everything outside `/build`.
    System,
    /// Read-only files in `/build`.
    Source,
    /// Inputs in writable folders, such as configure's outputs.
    Work,
}

const DAY: i64 = 24 * 60 * 60;

impl MtimeClass {
    /// The first second after all classes.
    pub const END: i64 = EPOCH + (Self::Work as i64 + 1) * DAY;

    /// Gives `path` the time that `entry` has in this class.
    pub fn date(self, path: &Path, entry: &Entry) -> Result<()> {
        Ok(rustix::fs::utimensat(CWD, path, &self.times(entry), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// The time that `entry` has in this class, in seconds since 1970.
    pub fn seconds(self, entry: &Entry) -> i64 {
        let generation = if let Entry::File { generation, .. } = entry { *generation } else { 0 };
        EPOCH + self as i64 * DAY + i64::from(generation)
    }

    fn times(self, entry: &Entry) -> Timestamps {
        let time = Timespec { tv_sec: self.seconds(entry), tv_nsec: 0 };
        Timestamps { last_access: time, last_modification: time }
    }
}

/// Whom files are written for.
#[derive(Clone, Copy)]
enum Audience {
    /// A sandbox, in a folder that no other user can enter. Without a class, files get the present time.
    Sandbox(Option<MtimeClass>),
    User,
}

impl Audience {
    /// hbuild must be able to read what it wrote. An output is never set-id, or any build could leave
    /// a program that runs as its user.
    fn file_permissions(self, mode: Option<Mode>, executable: bool) -> Permissions {
        let bits = Mode::file_bits(mode, executable) | 0o400;
        Permissions::from_mode(if let Self::User = self { bits & !0o6000 } else { bits })
    }

    /// The user must be able to remove outputs.
    fn folder_permissions(self, mode: Mode) -> Permissions {
        Permissions::from_mode(mode.bits() | if let Self::User = self { 0o700 } else { 0o500 })
    }

    fn class(self) -> Option<MtimeClass> {
        if let Self::Sandbox(class) = self { class } else { None }
    }
}

/// Gives a sandbox's folder the mode that its tree has. That can make it read-only, so it comes last.
pub fn close_folder(path: &Path, mode: Mode) -> Result<()> {
    Ok(fs_err::set_permissions(path, Audience::Sandbox(None).folder_permissions(mode))?)
}

/// Writes `entry` to `path`, which must not exist. Without a class, files get the present time.
pub fn write(store: &Store, entry: &Entry, path: &Path, class: Option<MtimeClass>) -> Result<()> {
    write_tree(store, entry, path, Audience::Sandbox(class))
}

fn write_tree(store: &Store, entry: &Entry, path: &Path, audience: Audience) -> Result<()> {
    let mut pending = vec![(path.to_owned(), entry.clone())];
    let mut folders = Vec::new();
    let mut leaves = Vec::new();
    while let Some((path, entry)) = pending.pop() {
        if let Entry::Dir(tree) = entry {
            make_folder(&path)?;
            let folder = store.directory(tree)?;
            let place = |(name, it): (&String, &Entry)| (path.join(text::decode(name)), it.clone());
            pending.extend(folder.entries.iter().rev().map(place));
            folders.push((path, entry, folder.mode));
        } else {
            leaves.push((path, entry));
        }
        if pending.is_empty() || leaves.len() == MOST_WAITING {
            let write = |(path, entry): &(PathBuf, Entry)| write_leaf(store, entry, path, audience);
            parallel::map(FILES_PER_THREAD, &leaves, write).into_iter().collect::<Result<()>>()?;
            leaves.clear();
        }
    }
    // Writing into a folder moves its time, and its mode may forbid writing.
    for (path, entry, mode) in folders {
        if let Some(mode) = mode {
            fs_err::set_permissions(&path, audience.folder_permissions(mode))?;
        }
        audience.class().map_or(Ok(()), |class| class.date(&path, &entry))?;
    }
    Ok(())
}

fn write_leaf(store: &Store, entry: &Entry, path: &Path, audience: Audience) -> Result<()> {
    let class = audience.class();
    if let Entry::File { digest, executable, mode, .. } = entry {
        let mut file = fs_err::File::create_new(path)?;
        store.copy_to(*digest, &mut file)?;
        file.set_permissions(audience.file_permissions(*mode, *executable))?;
        class.map_or(Ok(()), |class| rustix::fs::futimens(file.file(), &class.times(entry)))?;
    } else if let Entry::Symlink(target) = entry {
        fs_err::os::unix::fs::symlink(text::decode(target), path)?;
        class.map_or(Ok(()), |class| class.date(path, entry))?;
    }
    Ok(())
}

/// The folder that holds `tree` for mounting read-only. It is written once for all processes,
/// and what this one has mounted stays for as long as its store is open.
///
/// The files' stamps are checked first, unless some process did that less than `check_every` ago.
pub fn toolchain(store: &Store, tree: Digest, check_every: Duration) -> Result<PathBuf> {
    shared(store, tree, check_every, |new| {
        write(store, &Entry::Dir(tree), new, Some(MtimeClass::System))
    })
}

/// Does the same for the folder that `write` makes, which must follow from `tree`.
pub fn shared(
    store: &Store,
    tree: Digest,
    check_every: Duration,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    store.leases.take(tree);
    let area = store.root.join("trees").join(store.function.name());
    make_private_folder(&area)?;
    let path = area.join(tree.to_string());
    let mark = area.join(format!("{tree}.checked"));
    let open = |path: &Path| fs_err::OpenOptions::new().create(true).append(true).open(path);
    let writing = open(&mark)?;
    let mounted = open(&path.with_extension("mounted"))?.into_file();
    writing.file().lock()?;

    // Nothing is flushed to disk, so a copy from before the last boot may be incomplete. One
    // whose stamps have changed was edited, and would put wrong results under right keys.
    let boot = fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let state = || {
        FolderStamps::of(&path, store.function)
            .map(|all| format!("{boot}{}\n", all.stamps).into_bytes())
    };
    let checked = fs_err::read(&mark)?;
    let age = writing.metadata()?.modified()?.elapsed();
    let is_fresh = age.is_ok_and(|age| age < check_every)
        && checked.starts_with(boot.as_bytes())
        && path.is_dir();
    if !is_fresh && state().ok() != Some(checked) {
        let scratch = store.scratch()?;
        let new = scratch.path().join("new");
        make(&new)?;
        install(&new, &path, mounted.try_lock().is_ok())?;
        fs_err::write(&mark, state()?)?;
    } else if !is_fresh && !check_every.is_zero() {
        writing.file().set_modified(SystemTime::now())?;
    }
    mounted.lock_shared()?;
    lock(&store.mounted).push(mounted);
    Ok(path)
}

/// Moves the copy `new` to `path`. Other processes may be running actions on the one that is
/// there, and starting more, so it stays beside the new one until it `is_idle`.
fn install(new: &Path, path: &Path, is_idle: bool) -> Result<()> {
    let old = path.with_extension(OLD);
    if is_idle {
        remove(&old);
        remove(path);
    }
    if path.symlink_metadata().is_err() {
        return Ok(fs_err::rename(new, path)?);
    }
    fs_err::create_dir_all(&old)?;
    let aside = tempfile::tempdir_in(old)?.keep();
    fs_err::rename(new, aside.join("a"))?;
    let exchange = RenameFlags::EXCHANGE;
    if rustix::fs::renameat_with(CWD, aside.join("a"), CWD, path, exchange).is_err() {
        // Not every filesystem can do it in one step.
        fs_err::rename(path, aside.join("b"))?;
        fs_err::rename(aside.join("a"), path)?;
    }
    Ok(())
}

/// Whether the output `folder` is as [`export`] left it.
pub fn is_intact(store: &Store, folder: &Path, stamps: &FolderStamps) -> bool {
    store.leases.note_output(folder);
    stamps.hold(folder, store.function)
}

/// Makes `folder` a copy of `tree`, unless it still is one. Gives the stamps that show later
/// whether the copy is intact, where stamps can.
pub fn export(store: &Store, tree: Digest, folder: &Path) -> Result<Option<FolderStamps>> {
    store.leases.note_output(folder);
    if let Ok(found) = FolderStamps::of(folder, store.function)
        && store.index.stamped(store.function, folder, &found.stamps.hash)? == Some(tree)
    {
        if !hides_writes(folder) {
            return Ok(Some(found));
        } else if holds_files_of(store, folder, tree) {
            return Ok(None);
        }
    }
    let parent = folder.parent().unwrap_or(folder);
    if !parent.is_dir() {
        fs_err::create_dir_all(parent)?;
    }
    let _alone = lock_folder(parent)?;
    // No target has a colon in its name.
    let [new, old] = [".hbuild:new", ".hbuild:old"].map(|it| Scratch::reclaim(parent.join(it)));
    write_tree(store, &Entry::Dir(tree), new.path(), Audience::User)?;
    if folder.symlink_metadata().is_ok() {
        fs_err::rename(folder, old.path())?;
    }
    let found = FolderStamps::of_renamed(new.path(), folder, store.function)?;
    store.index.put_stamp(store.function, folder, &found.stamps.hash, tree)?;
    Ok(Some(found).filter(|_| !hides_writes(folder)))
}

/// Reads each file of `tree` in `folder`, and tells whether all have their content.
fn holds_files_of(store: &Store, folder: &Path, tree: Digest) -> bool {
    let mut are_equal = true;
    let compared = store.walk(tree, &mut |at, entry| {
        if are_equal && let Entry::File { digest, .. } = entry {
            let file = fs_err::File::open(folder.join(text::decode(at)))?;
            are_equal = store.function.hash_reader(file)? == *digest;
        }
        Ok(())
    });
    compared.is_ok() && are_equal
}
