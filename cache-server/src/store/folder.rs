//! The cache's folder: its lock, its format, and opening what it holds.

use std::fs::TryLockError;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::index::Index;
use crate::failure::Failure;
use crate::log;

const FORMAT: &str = "hbuild-cache 1";
const HINT: &str = "--dir names a folder that this user can write, on a disk with room";

pub struct Folder {
    pub path: PathBuf,
    /// Tells this cache from others in a bucket.
    pub id: String,
    lock: fs_err::File,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unfit = |error| Failure::host(error, HINT);
        let bad = |what, hint| Failure::input(format!("{} {what}", path.display()), hint);
        if path.exists() && !path.is_dir() {
            return Err(bad("is not a folder", HINT));
        }
        fs_err::create_dir_all(path).map_err(unfit)?;
        let lock = fs_err::File::open(path).map_err(unfit)?;
        lock.file().try_lock().map_err(|error| match error {
            TryLockError::Error(error) => unfit(error),
            TryLockError::WouldBlock => Failure::host(
                format!("{} is in use by another server", path.display()),
                "stop that server, or give this one its own --dir",
            ),
        })?;
        let format = match fs_err::read(path.join("format")) {
            Ok(text) => String::from_utf8_lossy(&text).into_owned(),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(unfit(error)),
            Err(_) if path.join("index").exists() || path.join("blobs").exists() => {
                return Err(bad("holds files that are not a cache's", "use an empty folder"));
            }
            Err(_) => write_format(path).map_err(unfit)?,
        };
        let mut lines = format.lines();
        let (Some(FORMAT), Some(id)) = (lines.next(), lines.next()) else {
            let hint = "use the version of hbuild-cache that wrote it, or an empty folder";
            return Err(bad("holds a cache in an unknown format", hint));
        };
        Ok(Self { path: path.into(), id: id.into(), lock })
    }

    /// A damaged index is discarded: clients can make everything in a cache again.
    pub fn open_index(&self, write_buffer: u64) -> Result<Index, Failure> {
        let path = self.path.join("index");
        let open = || Index::open(&path, write_buffer as usize);
        let index = match open() {
            Err(error) if is_damage(&error) => {
                log::warn(format_args!("the index is damaged, so the cache starts empty: {error}"));
                fs_err::remove_dir_all(&path).map_err(|error| Failure::host(error, HINT))?;
                open()
            }
            index => index,
        };
        index.map_err(|error| Failure::host(format!("cannot open the index: {error}"), HINT))
    }

    /// A filesystem that does not report its size counts as unlimited.
    pub fn space(&self) -> Space {
        match rustix::fs::fstatvfs(self.lock.file()) {
            Ok(disk) if disk.f_blocks > 0 => Space {
                free: disk.f_bavail.saturating_mul(disk.f_frsize),
                total: disk.f_blocks.saturating_mul(disk.f_frsize),
            },
            _ => Space { free: u64::MAX, total: u64::MAX },
        }
    }
}

/// Of a disk, in bytes.
pub struct Space {
    pub free: u64,
    pub total: u64,
}

pub fn is_damage(error: &rocksdb::Error) -> bool {
    let text: &str = error.as_ref();
    error.kind() == rocksdb::ErrorKind::Corruption
        || ["No such file", "wal_dir contains existing log"].iter().any(|sign| text.contains(sign))
}

fn write_format(folder: &Path) -> io::Result<String> {
    let text = format!("{FORMAT}\n{:016x}\n", RandomState::new().hash_one(()));
    let mut file = fs_err::File::create(folder.join("format.new"))?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs_err::rename(file.path(), folder.join("format"))?;
    Ok(text)
}
