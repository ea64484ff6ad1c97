//! The folders that all processes mount read-only, such as toolchains. Each is written once, and
//! checked before it is used.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{CWD, RenameFlags};

use super::pool::Pool;
use crate::files::{disk_usage, make_private_folder, remove};
use crate::stamps::{FolderStamps, boot_id};
use crate::{Digest, Result, Store, lock};

/// The extension of the folder that holds the replaced copies of a toolchain.
const OLD: &str = "old";

/// The folder that holds `tree` for mounting read-only. It is written once for all processes,
/// and what this one has mounted stays for as long as its store is open.
///
/// The files' stamps are checked first, unless some process did that less than `check_every` ago.
pub fn toolchain(store: &Store, tree: Digest, check_every: Duration) -> Result<PathBuf> {
    let folder = Folder::lock(store, tree)?;
    match folder.check(check_every)? {
        Condition::Unchanged => {}
        // Making or removing another toolchain moves the change time of each file that both have.
        Condition::Changed(stamps) if Pool::open(store)?.is_copy_of(tree, &folder.path)? => {
            folder.mark(&stamps)?
        }
        Condition::Changed(_) | Condition::Unknown => {
            folder.replace(|new| Pool::open(store)?.write(tree, new))?;
            // Stamps taken now could hide an edit that was made through another toolchain's name for
            // a file. So none are recorded, and the next check compares the folder with its tree.
            folder.mark("")?;
        }
    }
    folder.mount()
}

/// Does the same for the folder that `make` writes, which must follow from `name`. It shares no file
/// with another.
pub fn shared(
    store: &Store,
    name: Digest,
    check_every: Duration,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let folder = Folder::lock(store, name)?;
    if !matches!(folder.check(check_every)?, Condition::Unchanged) {
        folder.replace(make)?;
        folder.mark(&folder.stamps()?)?;
        store.growth.add(disk_usage(&folder.path));
    }
    folder.mount()
}

/// What its stamps say of a folder.
enum Condition {
    Unchanged,
    /// It has these stamps now. If that is from an edit, it would put wrong results under right keys.
    Changed(String),
    /// It is missing, or `fsck` has rejected it, or it is from before the last boot. Nothing is flushed
    /// to disk, so it may then be incomplete.
    Unknown,
}

/// A folder in `trees`, which no other process checks or writes while this lives.
struct Folder<'a> {
    store: &'a Store,
    path: PathBuf,
    /// Holds the boot's id and the stamps of the last check. Its time is that check's.
    checked: fs_err::File,
    /// Locked, shared, by each process that mounts the folder.
    mounted: std::fs::File,
    boot: String,
}

impl<'a> Folder<'a> {
    fn lock(store: &'a Store, name: Digest) -> Result<Self> {
        store.leases.take(name);
        let area = store.root.join("trees").join(store.function.name());
        make_private_folder(&area)?;
        let path = area.join(name.to_string());
        let open = |extension| {
            fs_err::OpenOptions::new()
                .create(true)
                .append(true)
                .open(path.with_extension(extension))
        };
        let checked = open("checked")?;
        let mounted = open("mounted")?.into_file();
        checked.file().lock()?;
        Ok(Self { store, path, checked, mounted, boot: boot_id()? })
    }

    fn check(&self, check_every: Duration) -> Result<Condition> {
        let mark = fs_err::read(self.checked.path())?;
        let Some(recorded) = mark.strip_prefix(self.boot.as_bytes()) else {
            return Ok(Condition::Unknown);
        };
        let age = self.checked.metadata()?.modified()?.elapsed();
        if age.is_ok_and(|age| age < check_every) && self.path.is_dir() {
            return Ok(Condition::Unchanged);
        }
        let Ok(stamps) = self.stamps() else { return Ok(Condition::Unknown) };
        if stamps.as_bytes() != recorded {
            return Ok(Condition::Changed(stamps));
        }
        if !check_every.is_zero() {
            self.checked.file().set_modified(SystemTime::now())?;
        }
        Ok(Condition::Unchanged)
    }

    fn stamps(&self) -> Result<String> {
        Ok(format!("{}\n", FolderStamps::of(&self.path, self.store.function)?.stamps))
    }

    fn mark(&self, stamps: &str) -> Result<()> {
        Ok(fs_err::write(self.checked.path(), format!("{}{stamps}", self.boot))?)
    }

    fn replace(&self, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let scratch = self.store.scratch()?;
        let new = scratch.path().join("new");
        make(&new)?;
        install(&new, &self.path, self.mounted.try_lock().is_ok())
    }

    fn mount(self) -> Result<PathBuf> {
        self.mounted.lock_shared()?;
        lock(&self.store.mounted).push(self.mounted);
        Ok(self.path)
    }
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
