//! The limits on what reading an untrusted file may cost.

use std::cell::Cell;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hbuild_core::{Error, Result};

use super::Region;

/// Decompressed data up to this size stays in memory.
const MAX_IN_MEMORY: usize = 4 << 20;
const MAX_ON_DISK: u64 = 16 << 30;
const MAX_ENTRIES: usize = 200_000;
const MAX_NAMES: usize = 64 << 20;

/// The time and the temporary space of one task. The default has no limit on time.
#[derive(Default)]
pub struct Budget {
    time: Option<(Instant, Duration)>,
    on_disk: Rc<Cell<u64>>,
}

/// Temporary space, which returns to its budget when dropped.
pub struct Lease {
    on_disk: Rc<Cell<u64>>,
    size: u64,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.on_disk.set(self.on_disk.get() - self.size);
    }
}

impl Budget {
    /// A budget that runs out `time` from now.
    pub fn lasting(time: Duration) -> Self {
        Self { time: Some((Instant::now(), time)), ..Self::default() }
    }

    /// Fails once the time is up.
    pub fn check(&self) -> Result<()> {
        match self.time {
            Some((start, time)) if start.elapsed() >= time => {
                Err(Error::input(format!("the time limit of {} s was reached", time.as_secs())))
            }
            _ => Ok(()),
        }
    }

    /// Keeps all that a decompressor gives. If that is much, it goes to a file without a name.
    pub fn keep(&self, mut stream: impl Read) -> Result<Region> {
        self.check()?;
        let mut bytes = Vec::new();
        let first = stream.by_ref().take(MAX_IN_MEMORY as u64).read_to_end(&mut bytes);
        if first.map_err(undecodable)? < MAX_IN_MEMORY {
            return Ok(bytes.into());
        }
        let file = tempfile::tempfile().map_err(no_space)?;
        let mut lease = Lease { on_disk: self.on_disk.clone(), size: 0 };
        let zeros = vec![0; bytes.len()];
        let mut filled = bytes.len();
        while filled > 0 {
            self.check()?;
            if self.on_disk.get() + filled as u64 > MAX_ON_DISK {
                let limit = MAX_ON_DISK >> 30;
                return Err(Error::input(format!("it unpacks to more than {limit} GiB")));
            }
            if bytes[..filled] != zeros[..filled] {
                file.write_all_at(&bytes[..filled], lease.size).map_err(no_space)?;
            }
            lease.size += filled as u64;
            self.on_disk.set(self.on_disk.get() + filled as u64);
            filled = stream.read(&mut bytes).map_err(undecodable)?;
        }
        file.set_len(lease.size).map_err(no_space)?;
        Ok(Region::of_file(file, Some(lease))?)
    }
}

pub(super) fn undecodable(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("compressed data is truncated or malformed: {cause}"))
}

fn no_space(cause: io::Error) -> Error {
    Error::host(format!("cannot write a temporary file: {cause}"))
        .with_hint("set TMPDIR to a folder with room for the unpacked data")
}

/// Bounds the memory of one list. Names count too, since many can share their bytes in a file.
pub struct Quota {
    what: &'static str,
    entries: usize,
    names: usize,
}

impl Quota {
    /// For a list of `what`, in the plural.
    pub fn new(what: &'static str) -> Self {
        Self { what, entries: 0, names: 0 }
    }

    /// Counts an entry with `text` bytes of names.
    pub fn take(&mut self, text: usize) -> Result<()> {
        self.entries += 1;
        self.names += text;
        let what = self.what;
        if self.entries > MAX_ENTRIES {
            return Err(Error::input(format!("it has more than {MAX_ENTRIES} {what}")));
        } else if self.names > MAX_NAMES {
            let limit = MAX_NAMES >> 20;
            return Err(Error::input(format!("the names of its {what} exceed {limit} MiB")));
        }
        Ok(())
    }
}
