//! The gc lock, and the leases of running builds as `gc` follows them.
//!
//! `gc` holds the lock for about 20 ms at a time and then pauses as long, so that builds are never starved.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::files::entries;
use crate::leases::{Id, LEASES, Past, Time, words};
use crate::{Error, Result};

/// How long the lock is held at a time.
pub const SLICE: Duration = Duration::from_millis(20);
/// How long to wait for the lock. A build holds it for microseconds.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct GcLock {
    folder: PathBuf,
    /// How much of each lease file has been read. Those that had ended at the start are not followed.
    read: BTreeMap<PathBuf, Option<u64>>,
    /// All that the processes which have run since the start have used.
    pub used: Vec<Id>,
    /// When each of those processes began.
    pub starts: Vec<Time>,
}

impl GcLock {
    /// It must be made before the store is listed. Whatever a process then does is either in the
    /// lists, or in its lease file.
    pub fn new(root: &Path, past: &Past) -> Result<Self> {
        let read = past.files.iter().map(|file| (file.clone(), None)).collect();
        let mut this =
            Self { folder: root.join(LEASES), read, used: Vec::new(), starts: Vec::new() };
        this.catch_up()?;
        Ok(this)
    }

    /// Takes the lock, until the file is dropped. `used` is then complete.
    pub fn take(&mut self) -> Result<File> {
        if !self.starts.is_empty() {
            std::thread::sleep(SLICE);
        }
        fs_err::create_dir_all(&self.folder)?;
        let lock = fs_err::File::open(&self.folder)?.into_file();
        let since = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return self.catch_up().map(|()| lock),
                Err(TryLockError::Error(cause)) => return Err(cause.into()),
                Err(_) if since.elapsed() < PATIENCE => std::thread::sleep(SLICE / 20),
                Err(_) => {
                    return Err(Error::host(
                        "a running hbuild cannot say what it needs of the store",
                    )
                    .with_hint(
                        "it is suspended, or met a full disk; try again when it has ended",
                    ));
                }
            }
        }
    }

    fn catch_up(&mut self) -> Result<()> {
        for (path, about) in entries(&self.folder)? {
            let known = self.read.entry(path.clone()).or_insert(Some(0));
            let Some(read) = known.as_mut().filter(|read| **read < about.len()) else { continue };
            let mut file = fs_err::File::open(path)?;
            let mut data = Vec::new();
            file.seek(SeekFrom::Start(*read))?;
            file.read_to_end(&mut data)?;
            let mut words = words(&data);
            if *read == 0 {
                self.starts.extend(words.next());
            }
            self.used.extend(words);
            *read += data.len() as u64 / 8 * 8;
        }
        Ok(())
    }
}
