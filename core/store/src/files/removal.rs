//! Removes folders of any size, whatever an action has left in them.

use std::fs::{self, Permissions};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, DirEntry, FileType, Mode, OFlags};
use rustix::io::Result;
use rustix::path::Arg;

use crate::parallel;

const ENTRIES_PER_THREAD: usize = 32;
/// Anything deeper is left to the slow way, which needs less stack.
const MOST_DEPTH: usize = 64;

/// Removes a file or a folder, even if an action made parts of it read-only. What cannot be removed
/// now is left for a later sweep.
pub fn remove(path: &Path) {
    let Ok(found) = path.symlink_metadata() else { return };
    if !found.is_dir() {
        let _ = fs::remove_file(path);
    } else if remove_folder(CWD, path, 0).is_err() {
        make_writable(path);
        let _ = fs::remove_dir_all(path);
    }
}

/// Shares wide folders out among threads: a disk that is mounted with `discard` waits for each
/// file. No symlink is followed, not even one that replaces a folder meanwhile.
fn remove_folder(parent: BorrowedFd<'_>, name: impl Arg + Copy, depth: usize) -> Result<()> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut listing = Dir::new(rustix::fs::openat(parent, name, flags, Mode::empty())?)?;
    let mut entries: Vec<DirEntry> = listing.by_ref().collect::<Result<_>>()?;
    entries.retain(|entry| !matches!(entry.file_name().to_bytes(), b"." | b".."));
    let folder = listing.fd()?;
    let remove = |entry: &DirEntry| match entry.file_type() {
        FileType::Directory if depth < MOST_DEPTH => {
            remove_folder(folder, entry.file_name(), depth + 1)
        }
        _ => rustix::fs::unlinkat(folder, entry.file_name(), AtFlags::empty()),
    };
    parallel::map(ENTRIES_PER_THREAD, &entries, remove).into_iter().collect::<Result<()>>()?;
    rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
}

fn make_writable(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        pending.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn wide_deep_and_read_only_folders_go_and_what_links_lead_to_stays() {
        let place = tempfile::tempdir().unwrap();
        let [top, outside] = ["top", "outside"].map(|name| place.path().join(name));
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "kept").unwrap();
        for (depth, mode) in [(1, 0o755), (1, 0o000), (3 * MOST_DEPTH, 0o755)] {
            for number in 0..3 * ENTRIES_PER_THREAD {
                let depth = if number % ENTRIES_PER_THREAD == 0 { depth } else { 1 };
                let folder = top.join(number.to_string()).join("d/".repeat(depth));
                fs::create_dir_all(&folder).unwrap();
                fs::write(folder.join("file"), "").unwrap();
                symlink(&outside, folder.join("link")).unwrap();
                fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
            }
            remove(&top);
            assert!(!top.exists());
        }
        symlink(&outside, &top).unwrap();
        assert!(remove_folder(CWD, &top, 0).is_err());
        remove(&top);
        assert!(!top.is_symlink());
        assert_eq!(fs::read_to_string(outside.join("file")).unwrap(), "kept");
    }
}
