//! Where pieces too large for the index are kept, and the implementation in files.
//!
//! An object is written once, under a new name, before the index knows it. So it needs no rename,
//! and no fsync: the index holds a checksum.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bytes::Bytes;

/// What shows cheaply that an object has changed.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    pub length: u64,
    pub modified: u64,
}

/// Every call blocks. A missing object is `None`, never an error.
pub trait Objects: Send + Sync {
    /// Returns the object's [`Stamp::modified`].
    fn write(&self, name: &str, bytes: &Bytes) -> io::Result<u64>;
    /// An object that is not `length` long may be returned in part, or as missing.
    fn read(&self, name: &str, length: u64) -> io::Result<Option<Bytes>>;
    fn stamp(&self, name: &str) -> io::Result<Option<Stamp>>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Calls `each` with the last segment of every object's name.
    fn list(&self, each: &mut dyn FnMut(&str)) -> io::Result<()>;
    /// Whether every call is a round trip.
    fn is_remote(&self) -> bool;
}

pub struct Files(pub PathBuf);

impl Objects for Files {
    fn write(&self, name: &str, bytes: &Bytes) -> io::Result<u64> {
        let path = self.0.join(name);
        let mut file = match (fs_err::File::create(&path), path.parent()) {
            (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
                fs_err::create_dir_all(folder)?;
                fs_err::File::create(&path)?
            }
            (file, _) => file?,
        };
        file.write_all(bytes)?;
        Ok(stamp_of(&file.metadata()?).modified)
    }

    fn read(&self, name: &str, length: u64) -> io::Result<Option<Bytes>> {
        let Some(file) = found(fs_err::File::open(self.0.join(name)))? else { return Ok(None) };
        let mut bytes = Vec::with_capacity(length as usize + 1);
        // Only the standard library's own file reads into a buffer without clearing it first.
        file.file().take(length + 1).read_to_end(&mut bytes)?;
        Ok(Some(bytes.into()))
    }

    fn stamp(&self, name: &str) -> io::Result<Option<Stamp>> {
        Ok(found(fs_err::metadata(self.0.join(name)))?.as_ref().map(stamp_of))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        found(fs_err::remove_file(self.0.join(name))).map(drop)
    }

    fn list(&self, each: &mut dyn FnMut(&str)) -> io::Result<()> {
        for start in 0..=u8::MAX {
            let files = found(fs_err::read_dir(self.0.join(const_hex::encode([start]))))?;
            for file in files.into_iter().flatten() {
                each(&file?.file_name().to_string_lossy());
            }
        }
        Ok(())
    }

    fn is_remote(&self) -> bool {
        false
    }
}

fn stamp_of(metadata: &std::fs::Metadata) -> Stamp {
    let modified = metadata.mtime().wrapping_mul(1_000_000_000).wrapping_add(metadata.mtime_nsec());
    Stamp { length: metadata.len(), modified: modified as u64 }
}

fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
