//! The files of the analysis cache: one for each command, which starts with the BLAKE3 of the rest.
//!
//! Such a file names results without asking the index. So whoever removes or replaces results
//! clears the analysis cache first.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::files::remove;
use crate::{DigestFunction, Result, Store};

/// The number is the format's version.
const FOLDER: &str = "memos.1";
const CHECKSUM: usize = 32;

/// What `read` makes of the entry called `name`, if that is whole and was not cleared meanwhile.
pub fn read<T>(store: &Store, name: &str, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let path = path_of(store, name);
    let file = std::fs::read(&path).ok()?;
    let (checksum, data) = file.split_first_chunk::<CHECKSUM>()?;
    let made = (DigestFunction::Blake3.hash(data).hash == *checksum).then(|| read(data))??;
    path.exists().then_some(made)
}

/// Replaces the entry called `name` with what `write` writes.
pub fn write(
    store: &Store,
    name: &str,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let mut file = NamedTempFile::new_in(store.process.path())?;
    let data = SeekFrom::Start(CHECKSUM as u64);
    file.seek(data)?;
    let mut writer = BufWriter::with_capacity(1 << 16, file.as_file());
    write(&mut writer)?;
    writer.into_inner().map_err(io::Error::from)?.seek(data)?;
    let checksum = blake3::Hasher::new().update_reader(file.as_file())?.finalize();
    file.as_file().write_all_at(checksum.as_bytes(), 0)?;
    fs_err::create_dir_all(store.root.join(FOLDER))?;
    // ext4 writes a file to disk at once if it is renamed over another.
    let path = path_of(store, name);
    let _ = std::fs::remove_file(&path);
    Ok(file.persist(path).map(drop).map_err(|cause| cause.error)?)
}

/// Removes all entries.
pub fn clear(store: &Store) {
    clear_at(&store.root);
}

fn path_of(store: &Store, name: &str) -> PathBuf {
    store.root.join(FOLDER).join(DigestFunction::Blake3.hash(name.as_bytes()).to_string())
}

/// Removes all entries from the store at `root`.
pub(crate) fn clear_at(root: &Path) {
    remove(&root.join(FOLDER));
}
