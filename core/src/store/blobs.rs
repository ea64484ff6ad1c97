//! Blobs: one read-only file for each, named by its digest.

use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::Store;
use super::new_file::NewFile;
use crate::{Digest, DigestFunction, Error, ErrorKind, Hasher, Result};

/// Content up to this size is hashed in memory, and not written at all if the store has it.
const BUFFER: usize = 256 * 1024;

impl Store {
    /// Whether the blob is here. If so, no collection removes it while this store is open.
    pub fn has(&self, digest: Digest) -> bool {
        self.uses.note(digest);
        if self.is_careful() {
            return self.copy_to(digest, &mut io::sink()).is_ok();
        }
        digest == self.empty_tree()
            || self.blob_path(digest).metadata().is_ok_and(|file| file.len() == digest.size)
    }

    /// Stores `data`.
    pub fn put_bytes(&self, data: &[u8]) -> Result<Digest> {
        let digest = self.function.hash(data);
        if !self.has(digest) {
            let mut file = self.session.file()?;
            file.write_all(data)?;
            self.keep(file, digest)?;
        }
        Ok(digest)
    }

    /// Stores all that `reader` gives, in constant memory.
    pub fn put_reader(&self, mut reader: impl Read) -> Result<Digest> {
        let mut head = Vec::with_capacity(16 * 1024);
        if reader.by_ref().take(BUFFER as u64).read_to_end(&mut head)? < BUFFER {
            return self.put_bytes(&head);
        }
        self.write_blob(head.chain(reader), |_| ())
    }

    /// Stores a file that is likely to be here already, by reading it once before copying it.
    pub(super) fn put_file(&self, mut file: &std::fs::File, size: u64) -> Result<Digest> {
        if size >= BUFFER as u64 {
            let digest = self.hash_pieces(file, |_| Ok(()))?;
            if self.has(digest) {
                return Ok(digest);
            }
            file.rewind()?;
        }
        self.put_reader(file)
    }

    /// Starts to store a blob that arrives in pieces from someone who may not send it right.
    pub fn incoming(&self, digest: Digest) -> Result<Incoming<'_>> {
        let file = self.session.file()?;
        Ok(Incoming {
            store: self,
            file,
            expected: digest,
            left: digest.size,
            hasher: self.function.hasher(),
        })
    }

    /// A whole blob, in memory. For content of any size, use [`Store::reader`].
    pub fn read(&self, digest: Digest) -> Result<Vec<u8>> {
        let mut data = Vec::with_capacity(digest.size.min(BUFFER as u64) as usize);
        self.reader(digest)?.read_to_end(&mut data)?;
        Ok(data)
    }

    /// Streams a blob. The read that reaches its end fails if the content was altered.
    pub fn reader(&self, digest: Digest) -> Result<impl Read + Send + '_> {
        let file = match digest == self.empty_tree() {
            true => None,
            false => Some(self.open_unchecked(digest)?),
        };
        Ok(Checked {
            store: self,
            file,
            expected: digest,
            left: digest.size,
            hasher: Some(self.function.hasher()),
        })
    }

    /// Writes a blob to `writer`.
    pub fn copy_to(&self, digest: Digest, writer: &mut dyn Write) -> Result<()> {
        let size = digest.size.clamp(1, BUFFER as u64) as usize;
        pump(self.reader(digest)?, size, |piece| writer.write_all(piece))
    }

    /// Checks a blob, then opens it for a reader that must seek.
    pub fn open_file(&self, digest: Digest) -> Result<impl Read + Seek + use<>> {
        if digest == self.empty_tree() {
            self.write_blob(io::empty(), |_| ())?;
        }
        self.copy_to(digest, &mut io::sink())?;
        self.open_unchecked(digest)
    }

    /// The error for a blob that is missing or wrong.
    pub(super) fn damaged(&self, digest: Digest) -> Error {
        Error::new(
            ErrorKind::Damaged,
            format!("{} is missing or damaged", self.blob_path(digest).display()),
        )
        .with_hint("build again; if this returns, run `hbuild fsck` and check the store's disk")
    }

    pub(super) fn open_unchecked(&self, digest: Digest) -> Result<fs_err::File> {
        let open = || match fs_err::File::open(self.blob_path(digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        };
        if let Some(file) = open()? {
            return Ok(file);
        }
        self.unpack(digest)?;
        open()?.ok_or_else(|| self.damaged(digest))
    }

    fn blob_path(&self, digest: Digest) -> PathBuf {
        blob_path(&self.root, self.function, &digest.hash)
    }

    /// Stores all that `reader` gives, and lets `see` each piece.
    pub(super) fn write_blob(
        &self,
        reader: impl Read,
        mut see: impl FnMut(&[u8]),
    ) -> Result<Digest> {
        let mut file = self.session.file()?;
        let digest =
            self.hash_pieces(reader, |piece| file.write_all(piece).map(|()| see(piece)))?;
        self.keep(file, digest).map(|()| digest)
    }

    fn keep(&self, file: NewFile<'_>, digest: Digest) -> Result<()> {
        self.uses.note(digest);
        Ok(file.keep(&self.blob_path(digest))?)
    }

    fn hash_pieces(
        &self,
        reader: impl Read,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<Digest> {
        let mut hasher = self.function.hasher();
        pump(reader, BUFFER, |piece| {
            hasher.update(piece);
            take(piece)
        })?;
        Ok(hasher.finish())
    }
}

/// Where the store at `root` keeps a blob.
pub(super) fn blob_path(root: &Path, function: DigestFunction, hash: &[u8; 32]) -> PathBuf {
    let name = const_hex::Buffer::<32>::new().const_format(hash);
    let parts = ["blobs", function.name(), &name.as_str()[..2], name.as_str()];
    let mut path = PathBuf::with_capacity(root.as_os_str().len() + 96);
    path.push(root);
    path.extend(parts);
    path
}

/// Hands on all of `reader` in pieces of `size`. A decoder gives ragged pieces, and the kernel takes
/// nearly twice as long to write those.
fn pump(
    mut reader: impl Read,
    size: usize,
    mut take: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<()> {
    let mut buffer = vec![0; size];
    loop {
        let mut filled = 0;
        while filled < size {
            match reader.read(&mut buffer[filled..]) {
                Ok(0) => return Ok(take(&buffer[..filled])?),
                Ok(more) => filled += more,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        take(&buffer)?;
    }
}

/// A blob on its way in. It takes no more bytes than its digest says, and if it is dropped
/// unfinished it leaves nothing.
pub struct Incoming<'a> {
    store: &'a Store,
    file: NewFile<'a>,
    expected: Digest,
    left: u64,
    hasher: Hasher,
}

impl Incoming<'_> {
    /// Stores the blob if it matches its digest, and tells whether it did.
    pub fn finish(self) -> Result<bool> {
        let is_right = self.hasher.finish() == self.expected;
        if is_right {
            self.store.keep(self.file, self.expected)?;
        }
        Ok(is_right)
    }
}

impl Write for Incoming<'_> {
    /// Too many bytes are [`io::ErrorKind::InvalidData`]. Any other error is the disk's.
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if data.len() as u64 > self.left {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "more bytes than the digest says",
            ));
        }
        let size = self.file.write(data)?;
        self.hasher.update(&data[..size]);
        self.left -= size as u64;
        Ok(size)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads a blob, and removes it if it turns out wrong.
struct Checked<'a> {
    store: &'a Store,
    file: Option<fs_err::File>,
    expected: Digest,
    left: u64,
    hasher: Option<Hasher>,
}

impl Read for Checked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(file), Some(hasher), false) =
            (&mut self.file, &mut self.hasher, buffer.is_empty())
        else {
            return Ok(0);
        };
        let size = file.read(buffer)?;
        hasher.update(&buffer[..size]);
        self.left = self.left.saturating_sub(size as u64);
        if (size == 0 || self.left == 0)
            && self.hasher.take().map(Hasher::finish) != Some(self.expected)
        {
            // Another reader may have removed it first.
            let _ = std::fs::remove_file(file.path());
            return Err(self.store.damaged(self.expected).into());
        }
        Ok(size)
    }
}
