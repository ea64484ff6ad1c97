//! A range of bytes in memory or in a file. A region always lies within its source.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use hbuild_core::{Error, Result};
use object::{ReadCache, ReadRef};

use super::budget::{Budget, Lease};

/// The most that is read into memory at once.
pub(super) const MAX_LOAD: u64 = 128 << 20;

/// Bytes that are read on demand. Clones and slices share them.
#[derive(Clone)]
pub struct Region {
    source: Rc<Source>,
    start: u64,
    len: u64,
}

enum Source {
    Memory(Vec<u8>),
    File { file: File, _space: Option<Lease> },
}

impl From<Vec<u8>> for Region {
    fn from(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len() as u64, start: 0, source: Rc::new(Source::Memory(bytes)) }
    }
}

impl Region {
    /// The whole of a regular file. A temporary one holds its `space` for as long as it is used.
    pub fn of_file(file: File, space: Option<Lease>) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self { source: Rc::new(Source::File { file, _space: space }), start: 0, len })
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of it. If that does not fit, the error calls it `what`.
    pub fn slice(&self, offset: u64, len: u64, what: &str) -> Result<Self> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            return Err(Error::input(format!(
                "truncated or malformed: {what} needs {len} bytes at offset {offset}, of {} in all",
                self.len
            )));
        }
        Ok(Self { source: self.source.clone(), start: self.start + offset, len })
    }

    /// All from `offset` on.
    pub fn after(&self, offset: u64, what: &str) -> Result<Self> {
        self.slice(offset, self.len.saturating_sub(offset), what)
    }

    /// The `len` bytes at `offset`, or as many of them as there are.
    pub fn window(&self, offset: u64, len: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len.min(self.len.saturating_sub(offset)) as usize];
        self.read_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    /// The first `len` bytes, or as many as there are.
    pub fn head(&self, len: u64) -> Result<Vec<u8>> {
        self.window(0, len)
    }

    /// All of it, unless that is too much for memory.
    pub fn load(&self, what: &str) -> Result<Vec<u8>> {
        if self.len > MAX_LOAD {
            return Err(Error::input(format!("{what} is larger than {} MiB", MAX_LOAD >> 20)));
        }
        self.head(self.len)
    }

    /// A stream of its bytes.
    pub fn reader(&self) -> Stream {
        Stream { region: self.clone(), position: 0 }
    }

    /// A hash of its bytes.
    pub fn fingerprint(&self, budget: &Budget) -> Result<[u8; 32]> {
        const STEP: u64 = 1 << 20;
        let mut hasher = blake3::Hasher::new();
        for offset in (0..self.len).step_by(STEP as usize) {
            budget.check()?;
            hasher.update(&self.window(offset, STEP)?);
        }
        Ok(hasher.finalize().into())
    }

    pub(super) fn array<const N: usize>(&self, offset: u64, what: &str) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.slice(offset, N as u64, what)?.read_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    /// What follows the padding at its start.
    pub(super) fn after_zeros(&self) -> Result<Self> {
        static ZEROS: [u8; 512] = [0; 512];
        let mut offset = 0;
        loop {
            let bytes = self.window(offset, ZEROS.len() as u64)?;
            if bytes != ZEROS {
                let zeros = bytes.iter().take_while(|&&byte| byte == 0).count();
                return self.after(offset + zeros as u64, "padding");
            }
            offset += ZEROS.len() as u64;
        }
    }

    pub(super) fn tables(&self) -> Tables {
        Tables(ReadCache::new(self.reader()))
    }

    /// Fills `buffer`, which the caller has cut to fit.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if buffer.is_empty() {
            return Ok(());
        }
        let start = self.start + offset;
        match &*self.source {
            Source::File { file, .. } => file.read_exact_at(buffer, start),
            Source::Memory(bytes) => {
                buffer.copy_from_slice(&bytes[start as usize..][..buffer.len()]);
                Ok(())
            }
        }
    }
}

pub struct Stream {
    region: Region,
    position: u64,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.region.len.saturating_sub(self.position).min(buffer.len() as u64);
        self.region.read_at(&mut buffer[..count as usize], self.position)?;
        self.position += count;
        Ok(count as usize)
    }
}

impl Seek for Stream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.region.len.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A region as the `object` crate reads it, which refuses tables that are too large for memory.
pub(super) struct Tables(ReadCache<Stream>);

impl<'t> ReadRef<'t> for &'t Tables {
    fn len(self) -> Result<u64, ()> {
        ReadRef::len(&self.0)
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'t [u8], ()> {
        if size > MAX_LOAD { Err(()) } else { self.0.read_bytes_at(offset, size) }
    }

    fn read_bytes_at_until(self, range: std::ops::Range<u64>, end: u8) -> Result<&'t [u8], ()> {
        self.0.read_bytes_at_until(range, end)
    }
}
