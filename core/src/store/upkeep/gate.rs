//! The collector's side of the traces: it follows running builds, and shuts the gate to remove.
//!
//! The gate is shut for moments, and stands open as long again, so neither side waits for the other.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::entries;
use crate::store::lock_folder;
use crate::store::scratch::{PREFIX, TMP};
use crate::store::uses::{Id, Past, TRACES, Time, is_held, words};
use crate::{Error, Result};

/// How long the gate stays shut at a time.
pub const MOMENT: Duration = Duration::from_millis(20);
/// A build passes the gate in microseconds.
const PATIENCE: Duration = Duration::from_secs(30);
/// The start of the name of a folder that waits in `tmp` for its removal.
pub const GONE: &str = "gone-";

pub struct Gate {
    folder: PathBuf,
    /// How much of each trace has been read. Those that had ended at the start are not followed.
    read: BTreeMap<PathBuf, Option<u64>>,
    /// All that the processes which have run since the start have used.
    pub used: Vec<Id>,
    /// When each of those processes began.
    pub starts: Vec<Time>,
}

impl Gate {
    /// It must be made before the store is listed. Whatever a process then does is either in the
    /// lists, or in its trace.
    pub fn new(root: &Path, past: &Past) -> Result<Self> {
        refuse_older_builds(root)?;
        let read = past.files.iter().map(|file| (file.clone(), None)).collect();
        let mut gate =
            Self { folder: root.join(TRACES), read, used: Vec::new(), starts: Vec::new() };
        gate.catch_up()?;
        Ok(gate)
    }

    /// Shuts it until the lock is dropped. `used` is then complete.
    pub fn shut(&mut self) -> Result<File> {
        if !self.starts.is_empty() {
            std::thread::sleep(MOMENT);
        }
        fs_err::create_dir_all(&self.folder)?;
        let (lock, since) = (fs_err::File::open(&self.folder)?.into_file(), Instant::now());
        loop {
            match lock.try_lock() {
                Ok(()) => return self.catch_up().map(|()| lock),
                Err(TryLockError::Error(cause)) => return Err(cause.into()),
                Err(_) if since.elapsed() < PATIENCE => std::thread::sleep(MOMENT / 20),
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
            let (mut file, mut data) = (fs_err::File::open(path)?, Vec::new());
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

fn refuse_older_builds(root: &Path) -> Result<()> {
    let _alone = lock_folder(root)?;
    for (path, about) in entries(&root.join(TMP))? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if about.is_dir() && !name.starts_with(PREFIX) && !name.starts_with(GONE) && is_held(&path)
        {
            return Err(Error::host(
                "an older hbuild is using the store, and cannot say what it needs",
            )
            .with_hint("try again when it has ended"));
        }
    }
    Ok(())
}
