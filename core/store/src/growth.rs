//! An estimate of the store's size, so that a build can tell without listing the store whether it
//! has to be trimmed.
//!
//! One file holds the last measurement, and each process appends the bytes that it has added. What a
//! killed build added, or what is kept of a failed action, shows only in the next measurement.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Result;
use crate::files::on_disk;
use crate::leases::{Time, words};

/// The number is the format's version.
const FILE: &str = "size.1";

/// The bytes that this process has added to the store. They are recorded when this is dropped.
pub struct Growth {
    file: PathBuf,
    bytes: AtomicU64,
}

impl Growth {
    pub fn new(root: &Path) -> Self {
        Self { file: root.join(FILE), bytes: AtomicU64::new(0) }
    }

    /// Counts a new file of this size. Counting too much only brings the next measurement forward.
    pub fn add(&self, size: u64) {
        self.bytes.fetch_add(on_disk(size), Ordering::Relaxed);
    }

    /// Records what was added since the last call, and tells whether there was anything.
    pub fn flush(&self) -> bool {
        let bytes = self.bytes.swap(0, Ordering::Relaxed);
        // Without the file, the next build measures the store anyway.
        if bytes > 0
            && let Ok(mut file) = File::options().append(true).open(&self.file)
        {
            let _ = file.write_all(&bytes.to_be_bytes());
        }
        bytes > 0
    }
}

impl Drop for Growth {
    fn drop(&mut self) {
        self.flush();
    }
}

/// The store's size when it was last listed. On disk, its fields are big-endian words.
pub struct Measurement {
    pub bytes: u64,
    pub time: Time,
    /// The size that the store was held to then.
    pub limit: u64,
}

impl Measurement {
    /// That of the store at `root`, and the bytes that have been added since.
    pub fn read(root: &Path) -> Option<(Self, u64)> {
        let data = std::fs::read(root.join(FILE)).ok()?;
        let mut words = words(&data);
        let this = Self { bytes: words.next()?, time: words.next()?, limit: words.next()? };
        Some((this, words.fold(0, u64::saturating_add)))
    }

    /// The caller must hold the maintenance lock. The file is written in `scratch`.
    pub fn write(&self, root: &Path, scratch: &Path) -> Result<()> {
        let words = [self.bytes, self.time, self.limit].map(u64::to_be_bytes);
        fs_err::write(scratch.join(FILE), words.as_flattened())?;
        Ok(fs_err::rename(scratch.join(FILE), root.join(FILE))?)
    }
}
