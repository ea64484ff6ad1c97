//! Blobs: one read-only file for each, named by its digest.

use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::Store;
use crate::stamps::Stamp;
use crate::{Digest, DigestFunction, Error, ErrorKind, Hasher, Result};

/// Content up to this size is hashed in memory, and not written at all if the store has it.
const BUFFER: usize = 256 * 1024;

impl Store {
    /// Whether the blob is here. If so, no collection removes it while this store is open.
    pub fn has(&self, digest: Digest) -> bool {
        self.leases.take(digest);
        if self.is_verifying() {
            return self.copy_to(digest, &mut io::sink()).is_ok();
        }
        digest == self.empty_tree()
            || self.blob_path(digest).metadata().is_ok_and(|file| file.len() == digest.size)
    }

    /// Stores `data`.
    pub fn put_bytes(&self, data: &[u8]) -> Result<Digest> {
        let digest = self.function.hash(data);
        if !self.has(digest) {
            let mut file = self.new_file()?;
            file.write_all(data)?;
            self.growth.add(digest.size);
            publish(file, &self.blob_path(digest))?;
        }
        Ok(digest)
    }

    /// Stores all that `reader` gives, in constant memory.
    pub fn put_reader(&self, mut reader: impl Read) -> Result<Digest> {
        let mut head = Vec::with_capacity(16 * 1024);
        if reader.by_ref().take(BUFFER as u64).read_to_end(&mut head)? < BUFFER {
            return self.put_bytes(&head);
        }
        self.write_blob(head.chain(reader))
    }

    /// Stores an open file. Also returns its stamp, if that can stand for this content later.
    pub fn put_file(&self, mut file: &File) -> Result<(Digest, Option<Stamp>)> {
        let before = Stamp::lasting(file, (self.clock)())?;
        // A large file is likely to be here already, so it is hashed before it is copied.
        let is_large = file.metadata()?.len() >= BUFFER as u64;
        let digest = match is_large.then(|| self.function.hash_reader(file)).transpose()? {
            Some(digest) if self.has(digest) => digest,
            _ => {
                file.rewind()?;
                self.put_reader(file)?
            }
        };
        let after = Stamp::of(&file.metadata()?);
        Ok((digest, before.filter(|before| *before == after)))
    }

    /// Starts to store a blob that arrives in pieces from someone who may not send it right.
    pub fn incoming(&self, digest: Digest) -> Result<Incoming> {
        self.leases.take(digest);
        self.growth.add(digest.size);
        Ok(Incoming {
            file: self.new_file()?,
            path: self.blob_path(digest),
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
    pub fn reader(&self, digest: Digest) -> Result<Reader> {
        let file = match digest == self.empty_tree() {
            true => None,
            false => Some(self.open_unchecked(digest)?),
        };
        Ok(Reader {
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
            self.write_blob(io::empty())?;
        }
        self.copy_to(digest, &mut io::sink())?;
        self.open_unchecked(digest)
    }

    /// Notes that `blob` is `chunks`, one after another. A later blob that differs a little can
    /// then be pieced together from it, with few downloads.
    pub fn remember_chunks(&self, blob: Digest, chunks: &[Digest]) -> Result<()> {
        self.index.put_chunks(self.function, blob, chunks)
    }

    /// The content of a chunk, if a blob that holds it is still here and sound.
    pub fn chunk(&self, digest: Digest) -> Option<Vec<u8>> {
        let (blob, offset) = self.index.chunk(self.function, digest).ok()??;
        let mut data = vec![0; digest.size.try_into().ok().filter(|_| digest.size <= blob.size)?];
        self.open_unchecked(blob).ok()?.file().read_exact_at(&mut data, offset).ok()?;
        (self.function.hash(&data) == digest).then_some(data)
    }

    pub(super) fn damaged(&self, digest: Digest) -> Error {
        damaged(&self.blob_path(digest))
    }

    fn open_unchecked(&self, digest: Digest) -> Result<fs_err::File> {
        let open = || match fs_err::File::open(self.blob_path(digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.map(Some),
        };
        if let Some(file) = open()? {
            return Ok(file);
        }
        for message in self.index.inlined_messages(self.function, digest)? {
            self.put_bytes(&message)?;
        }
        open()?.ok_or_else(|| self.damaged(digest))
    }

    fn blob_path(&self, digest: Digest) -> PathBuf {
        blob_path(&self.root, self.function, &digest.hash)
    }

    fn new_file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.process.path())
    }

    fn write_blob(&self, reader: impl Read) -> Result<Digest> {
        let mut file = self.new_file()?;
        let mut hasher = self.function.hasher();
        pump(reader, BUFFER, |piece| {
            hasher.update(piece);
            file.write_all(piece)
        })?;
        let digest = hasher.finish();
        self.leases.take(digest);
        self.growth.add(digest.size);
        publish(file, &self.blob_path(digest))?;
        Ok(digest)
    }
}

/// Gives a complete file its final name, read-only, in place of any file there.
fn publish(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().set_permissions(Permissions::from_mode(0o444))?;
    file.into_temp_path().persist(path).or_else(|first| {
        fs_err::create_dir_all(path.parent().unwrap_or(path))?;
        fs_err::rename(&first.path, path)
    })
}

fn damaged(blob: &Path) -> Error {
    Error::new(ErrorKind::Damaged, format!("{} is missing or damaged", blob.display()))
        .with_hint("build again; if this returns, run `hbuild fsck` and check the store's disk")
}

/// Where the store at `root` keeps a blob.
pub fn blob_path(root: &Path, function: DigestFunction, hash: &[u8; 32]) -> PathBuf {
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
pub struct Incoming {
    file: NamedTempFile,
    path: PathBuf,
    expected: Digest,
    left: u64,
    hasher: Hasher,
}

impl Incoming {
    /// Stores the blob if it matches its digest, and tells whether it did.
    pub fn finish(self) -> Result<bool> {
        let is_right = self.hasher.finish() == self.expected;
        if is_right {
            publish(self.file, &self.path)?;
        }
        Ok(is_right)
    }
}

impl Write for Incoming {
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
pub struct Reader {
    file: Option<fs_err::File>,
    expected: Digest,
    left: u64,
    hasher: Option<Hasher>,
}

impl Read for Reader {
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
            return Err(damaged(file.path()).into());
        }
        Ok(size)
    }
}
