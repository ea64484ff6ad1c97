//! Keeps [memos](crate::Memo): a file for each command, which starts with the BLAKE3 of the rest.
//!
//! A memo names results without asking the index. So whoever removes or replaces results forgets
//! all memos first.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::Store;
use super::removal::remove;
use crate::{DigestFunction, Result};

/// The number is the format's version.
const MEMOS: &str = "memos.1";
const CHECKSUM: usize = 32;

impl Store {
    /// What `read` makes of the memo called `name`, if that is whole and was not forgotten meanwhile.
    pub fn with_memo<T>(&self, name: &str, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let path = self.memo_path(name);
        let file = std::fs::read(&path).ok()?;
        let (checksum, data) = file.split_first_chunk::<CHECKSUM>()?;
        let made = (DigestFunction::Blake3.hash(data).hash == *checksum).then(|| read(data))??;
        path.exists().then_some(made)
    }

    /// Replaces the memo called `name` with what `write` writes.
    pub fn put_memo(
        &self,
        name: &str,
        write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<()> {
        let mut file = NamedTempFile::new_in(self.session.path())?;
        let data = SeekFrom::Start(CHECKSUM as u64);
        file.seek(data)?;
        let mut writer = BufWriter::with_capacity(1 << 16, file.as_file());
        write(&mut writer)?;
        writer.into_inner().map_err(io::Error::from)?.seek(data)?;
        let checksum = blake3::Hasher::new().update_reader(file.as_file())?.finalize();
        file.as_file().write_all_at(checksum.as_bytes(), 0)?;
        fs_err::create_dir_all(self.root.join(MEMOS))?;
        // ext4 writes a file to disk at once if it is renamed over another.
        let path = self.memo_path(name);
        let _ = std::fs::remove_file(&path);
        Ok(file.persist(path).map(drop).map_err(|cause| cause.error)?)
    }

    pub(crate) fn forget_memos(&self) {
        forget(&self.root);
    }

    fn memo_path(&self, name: &str) -> PathBuf {
        self.root.join(MEMOS).join(DigestFunction::Blake3.hash(name.as_bytes()).to_string())
    }
}

/// Removes the memos of the store at `root`.
pub(super) fn forget(root: &Path) {
    remove(&root.join(MEMOS));
}
