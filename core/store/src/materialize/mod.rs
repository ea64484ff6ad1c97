//! Writes trees out as real files: for a sandbox, and for the user.
//!
//! No file is a hard link to a blob, which would let an edit reach the store, and no two files of one
//! tree are the same inode, which would make two equal headers one file to `#pragma once`.

mod export;
mod mounted;
pub(crate) mod pool;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hbuild_sandbox::EPOCH;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

pub use self::export::{export, is_intact};
pub use self::mounted::{shared, toolchain};
use crate::files::make_folder;
use crate::tree::Mode;
use crate::{Entry, Result, Store, parallel, text};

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
    write_folders(store, entry, path, audience, |leaf, at| write_leaf(store, leaf, at, audience))
}

/// Makes the folders of `entry` at `path`, and has `place` put each file and symlink in them.
fn write_folders(
    store: &Store,
    entry: &Entry,
    path: &Path,
    audience: Audience,
    place: impl Fn(&Entry, &Path) -> Result<()> + Sync,
) -> Result<()> {
    let mut pending = vec![(path.to_owned(), entry.clone())];
    let mut folders = Vec::new();
    let mut leaves = Vec::new();
    while let Some((path, entry)) = pending.pop() {
        if let Entry::Dir(tree) = entry {
            make_folder(&path)?;
            let folder = store.directory(tree)?;
            let child = |(name, it): (&String, &Entry)| (path.join(text::decode(name)), it.clone());
            pending.extend(folder.entries.iter().rev().map(child));
            folders.push((path, entry, folder.mode));
        } else {
            leaves.push((path, entry));
        }
        if pending.is_empty() || leaves.len() == MOST_WAITING {
            let write = |(path, entry): &(PathBuf, Entry)| place(entry, path);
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
