//! Writes trees out as real files: for a sandbox, and for the user.
//!
//! Files are always copies. A hard link would let an edit reach the store, and would make two
//! equal headers one file to `#pragma once`.

use std::cmp::Reverse;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use hbuild_sandbox::EPOCH;
use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps};

use super::mappings::hides_writes;
use super::removal::remove;
use super::{Scratch, Store, Survey, lock, lock_folder};
use crate::tree::Mode;
use crate::{Digest, Entry, Result, parallel, text};

/// The extension of the folder that holds the replaced copies of a layout.
const OLD: &str = "old";
const FILES_PER_THREAD: usize = 64;
/// How many files are listed before they are written.
const MOST_WAITING: usize = 1 << 15;

/// How new a sandbox's files look. Within a tier, each generation adds a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    /// The toolchain and dependencies: everything outside `/build`.
    System,
    /// Read-only files in `/build`.
    Source,
    /// Inputs in writable folders, such as configure's outputs.
    Work,
}

const DAY: i64 = 24 * 60 * 60;

impl Tier {
    /// The first second after all tiers.
    pub const END: i64 = EPOCH + (Self::Work as i64 + 1) * DAY;

    /// Gives `path` the time that `entry` has in this tier.
    pub fn date(self, path: &Path, entry: &Entry) -> Result<()> {
        Ok(rustix::fs::utimensat(CWD, path, &self.times(entry), AtFlags::SYMLINK_NOFOLLOW)?)
    }

    /// The time that `entry` has in this tier, in seconds since 1970.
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
enum Reader {
    /// A sandbox, in a folder that no other user can enter. Without a tier, files get the present time.
    Sandbox(Option<Tier>),
    User,
}

impl Reader {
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

    fn tier(self) -> Option<Tier> {
        if let Self::Sandbox(tier) = self { tier } else { None }
    }
}

/// Gives a sandbox's folder the mode that its tree has. That can make it read-only, so it comes last.
pub(crate) fn close_folder(path: &Path, mode: Mode) -> Result<()> {
    Ok(fs_err::set_permissions(path, Reader::Sandbox(None).folder_permissions(mode))?)
}

impl Store {
    /// Writes `entry` to `path`, which must not exist. Without a tier, files get the present time.
    pub(crate) fn lay_out(&self, entry: &Entry, path: &Path, tier: Option<Tier>) -> Result<()> {
        self.write_tree(entry, path, Reader::Sandbox(tier))
    }

    fn write_tree(&self, entry: &Entry, path: &Path, reader: Reader) -> Result<()> {
        let (mut pending, mut folders) = (vec![(path.to_owned(), entry.clone())], Vec::new());
        let mut leaves = Vec::new();
        while let Some((path, entry)) = pending.pop() {
            if let Entry::Dir(tree) = entry {
                make_folder(&path)?;
                let folder = self.directory(tree)?;
                let place =
                    |(name, it): (&String, &Entry)| (path.join(text::decode(name)), it.clone());
                pending.extend(folder.entries.iter().rev().map(place));
                folders.push((path, entry, folder.mode));
            } else {
                leaves.push((path, entry));
            }
            if pending.is_empty() || leaves.len() == MOST_WAITING {
                self.write_leaves(std::mem::take(&mut leaves), reader)?;
            }
        }
        // Writing into a folder moves its time, and its mode may forbid writing.
        for (path, entry, mode) in folders {
            if let Some(mode) = mode {
                fs_err::set_permissions(&path, reader.folder_permissions(mode))?;
            }
            reader.tier().map_or(Ok(()), |tier| tier.date(&path, &entry))?;
        }
        Ok(())
    }

    /// The largest start first, or one of them could be left to one core at the end.
    fn write_leaves(&self, mut leaves: Vec<(PathBuf, Entry)>, reader: Reader) -> Result<()> {
        let megabytes = |(_, leaf): &(_, Entry)| leaf.digest().map_or(0, |it| it.size >> 20);
        leaves.sort_by_key(|leaf| Reverse(megabytes(leaf)));
        let (large, small) = leaves.split_at(leaves.partition_point(|leaf| megabytes(leaf) > 0));
        let batches: Vec<_> = large.chunks(1).chain(small.chunks(FILES_PER_THREAD)).collect();
        let write = |(path, entry): &(PathBuf, Entry)| self.write_leaf(entry, path, reader);
        let written = parallel::map_waiting(1, &batches, |batch| batch.iter().try_for_each(write));
        written.into_iter().collect()
    }

    fn write_leaf(&self, entry: &Entry, path: &Path, reader: Reader) -> Result<()> {
        let tier = reader.tier();
        if let Entry::File { digest, executable, mode, .. } = entry {
            let file = if tier.is_some() && self.move_spare(*digest, path) {
                fs_err::File::open(path)?
            } else {
                let mut file = fs_err::File::create_new(path)?;
                self.copy_to(*digest, &mut file).map(|()| file)?
            };
            file.set_permissions(reader.file_permissions(*mode, *executable))?;
            tier.map_or(Ok(()), |tier| rustix::fs::futimens(file.file(), &tier.times(entry)))?;
        } else if let Entry::Symlink(target) = entry {
            fs_err::os::unix::fs::symlink(text::decode(target), path)?;
            tier.map_or(Ok(()), |tier| tier.date(path, entry))?;
        }
        Ok(())
    }

    /// Makes it trust a layout that was checked less than `time` ago.
    pub(crate) fn checking_layouts_every(mut self, time: Duration) -> Self {
        self.layout_check_lasts = time;
        self
    }

    /// The folder that holds `tree` for mounting read-only. It is written once for all processes,
    /// and what this one has mounted stays for as long as its store is open.
    pub(crate) fn shared_layout(&self, tree: Digest) -> Result<PathBuf> {
        self.shared(tree, |new| self.lay_out(&Entry::Dir(tree), new, Some(Tier::System)))
    }

    /// Does the same for the folder that `write` makes, which must follow from `tree`.
    pub(crate) fn shared(
        &self,
        tree: Digest,
        write: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        self.uses.note(tree);
        let area = self.area("trees");
        make_private_folder(&area)?;
        let (path, mark) = (area.join(tree.to_string()), area.join(format!("{tree}.checked")));
        let open = |path: &Path| fs_err::OpenOptions::new().create(true).append(true).open(path);
        let (writing, mounted) = (open(&mark)?, open(&path.with_extension("mounted"))?.into_file());
        writing.file().lock()?;

        // Nothing is flushed to disk, so a layout from before the last boot may be incomplete. One
        // whose stamps have changed was edited, and would put wrong results under right keys.
        let boot = fs_err::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let state = || self.survey(&path).map(|all| format!("{boot}{}\n", all.stamps).into_bytes());
        let (checked, age) = (fs_err::read(&mark)?, writing.metadata()?.modified()?.elapsed());
        let is_fresh = age.is_ok_and(|age| age < self.layout_check_lasts)
            && checked.starts_with(boot.as_bytes())
            && path.is_dir();
        if !is_fresh && state().ok() != Some(checked) {
            let scratch = self.scratch()?;
            let new = scratch.path().join("new");
            write(&new)?;
            self.install(&new, &path, mounted.try_lock().is_ok())?;
            fs_err::write(&mark, state()?)?;
        } else if !is_fresh && !self.layout_check_lasts.is_zero() {
            writing.file().set_modified(SystemTime::now())?;
        }
        mounted.lock_shared()?;
        lock(&self.mounted).push(mounted);
        Ok(path)
    }

    /// Moves the layout `new` to `path`. Other processes may be running actions on the one that is
    /// there, and starting more, so it stays beside the new one until it `is_idle`.
    fn install(&self, new: &Path, path: &Path, is_idle: bool) -> Result<()> {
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

    /// Makes `folder` a copy of `tree`, unless it still is one.
    pub fn export(&self, tree: Digest, folder: &Path) -> Result<()> {
        self.export_surveyed(tree, folder).and_then(|_| self.index.file_all())
    }

    /// Also gives stamps that show whether the copy is still intact, where stamps can.
    pub(crate) fn export_surveyed(&self, tree: Digest, folder: &Path) -> Result<Option<Survey>> {
        self.uses.note_output(folder);
        if let Ok(survey) = self.survey(folder)
            && self.index.stamped(self.function, folder, &survey.stamps.hash)? == Some(tree)
        {
            if !hides_writes(folder) {
                return Ok(Some(survey));
            } else if self.holds_files_of(folder, tree) {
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
        self.write_tree(&Entry::Dir(tree), new.path(), Reader::User)?;
        if folder.symlink_metadata().is_ok() {
            fs_err::rename(folder, old.path())?;
        }
        let survey = self.move_and_survey(new.path(), folder)?;
        self.index.put_stamp(self.function, folder, &survey.stamps.hash, tree)?;
        Ok(Some(survey).filter(|_| !hides_writes(folder)))
    }

    /// Reads each file of `tree` in `folder`, and tells whether all have their content.
    fn holds_files_of(&self, folder: &Path, tree: Digest) -> bool {
        let mut are_equal = true;
        let compared = self.walk(tree, &mut |at, entry| {
            if are_equal && let Entry::File { digest, .. } = entry {
                let mut hasher = self.function.hasher();
                std::io::copy(
                    &mut fs_err::File::open(folder.join(text::decode(at)))?,
                    &mut hasher,
                )?;
                are_equal = hasher.finish() == *digest;
            }
            Ok(())
        });
        compared.is_ok() && are_equal
    }
}

/// Makes sure that `path` is a folder that only this user can enter. An action's files can be set-id,
/// or writable by all.
pub(crate) fn make_private_folder(path: &Path) -> Result<()> {
    fs_err::create_dir_all(path)?;
    Ok(fs_err::set_permissions(path, Permissions::from_mode(0o700))?)
}

/// Makes a folder whose mode does not depend on the umask.
pub(crate) fn make_folder(path: &Path) -> Result<()> {
    fs_err::create_dir(path)?;
    Ok(fs_err::set_permissions(path, Permissions::from_mode(0o755))?)
}
