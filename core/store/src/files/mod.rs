//! Small operations on the host's files, which the rest of the crate and the executors share.

mod mappings;
mod network;
mod removal;
mod usage;

use std::fs::{File, Metadata, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;
pub use mappings::hides_writes;
pub(crate) use mappings::protect_pages;
pub use network::refuse_network_disk;
pub use removal::remove;
use rustix::fs::OFlags;
pub(crate) use usage::{disk_usage, disk_usage_of, on_disk};

use crate::Result;

/// With less free space than this, the index may be unable to open or to change.
const NEARLY_FULL: u64 = 4 << 20;

/// Opens a file so that a link or a FIFO that has just replaced it cannot mislead the reader.
pub fn open(path: &Path) -> std::io::Result<fs_err::File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    fs_err::OpenOptions::new().read(true).custom_flags(flags).open(path)
}

/// Makes sure that `path` is a folder that only this user can enter. An action's files can be set-id,
/// or writable by all.
pub fn make_private_folder(path: &Path) -> Result<()> {
    fs_err::create_dir_all(path)?;
    Ok(fs_err::set_permissions(path, Permissions::from_mode(0o700))?)
}

/// Makes a folder whose mode does not depend on the umask.
pub fn make_folder(path: &Path) -> Result<()> {
    fs_err::create_dir(path)?;
    Ok(fs_err::set_permissions(path, Permissions::from_mode(0o755))?)
}

/// Waits for the lock of a folder. That of the store's root is held only briefly, by a process that
/// opens the index or makes its scratch folder.
pub(crate) fn lock_folder(folder: &Path) -> Result<File> {
    let lock = fs_err::File::open(folder)?.into_file();
    lock.lock()?;
    Ok(lock)
}

pub(crate) fn is_nearly_full(folder: &Path) -> bool {
    let free = rustix::fs::statvfs(folder).map(|it| it.f_bavail.saturating_mul(it.f_frsize));
    free.is_ok_and(|free| free < NEARLY_FULL)
}

/// What `folder` holds, sorted. It may be missing, and its entries may go away meanwhile.
pub(crate) fn entries(folder: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let listing = match fs_err::read_dir(folder) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        listing => listing?.collect::<Result<Vec<_>, _>>()?,
    };
    let mut entries: Vec<_> =
        listing.iter().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
    entries.sort_unstable_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
    Ok(entries)
}
