//! Brings an action's outputs into the store.

use std::fs::{DirEntry, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use fs_err::os::unix::fs::OpenOptionsExt;
use rustix::fs::OFlags;

use super::{Stamp, Store};
use crate::tree::{MAX_DEPTH, Mode};
use crate::{Digest, Directory, Entry, Error, ErrorKind, Result, parallel, text};

pub(super) const ENTRIES_PER_THREAD: usize = 16;

impl Store {
    /// Stores what an action or a task left at `path`. Nothing may be changing it.
    ///
    /// Modes are kept, but for that of a folder at `path` itself. It only holds the output, and
    /// `cp -a "$(mktemp -d)/." $OUT` must not close the `/usr` that it is installed at.
    pub fn import_output(&self, path: &Path) -> Result<Entry> {
        self.import_below(path, 0)
    }

    fn import_below(&self, path: &Path, depth: usize) -> Result<Entry> {
        let metadata = fs_err::symlink_metadata(path)?;
        if metadata.is_symlink() {
            return Ok(Entry::Symlink(text::encode(fs_err::read_link(path)?)));
        }
        let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
        if metadata.mode() & needed != needed {
            fs_err::set_permissions(path, Permissions::from_mode(metadata.mode() | needed))?;
        }
        if metadata.is_file() {
            return Ok(Entry::file_with_mode(self.put_reader(open(path)?)?, metadata.mode()));
        } else if !metadata.is_dir() {
            return Err(special_file(path, ErrorKind::Failed));
        }
        let children = list(path, depth, ErrorKind::Failed)?;
        let import = |child: &DirEntry| {
            Ok((text::encode(child.file_name()), self.import_below(&child.path(), depth + 1)?))
        };
        let entries: Result<_> =
            parallel::map_waiting(ENTRIES_PER_THREAD, &children, import).into_iter().collect();
        let mode = Mode::of_folder(metadata.mode()).filter(|_| depth > 0);
        self.put_directory(&Directory { entries: entries?, mode }).map(Entry::Dir)
    }

    /// Stores an open file. Also returns its stamp, if that can stand for this content later.
    pub(crate) fn put_stamped(&self, file: &File) -> Result<(Digest, Option<Stamp>)> {
        let before = Stamp::lasting(file)?;
        let digest = self.put_file(file, file.metadata()?.len())?;
        let after = Stamp::of(&file.metadata()?);
        Ok((digest, before.filter(|before| *before == after)))
    }
}

/// Opens a file so that a link or a FIFO that has just replaced it cannot mislead the reader.
pub(crate) fn open(path: &Path) -> std::io::Result<fs_err::File> {
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
    fs_err::OpenOptions::new().read(true).custom_flags(flags).open(path)
}

/// The entries of a folder that lies `depth` deep. One that is too deep is an error of this `kind`.
pub(super) fn list(path: &Path, depth: usize, kind: ErrorKind) -> Result<Vec<DirEntry>> {
    if depth >= MAX_DEPTH {
        let message = format!("folders nest more than {MAX_DEPTH} deep at {}", path.display());
        return Err(Error::new(kind, message));
    }
    let children = path.read_dir().and_then(Iterator::collect);
    children.map_err(|cause| Error::from(cause).context(format!("cannot list {}", path.display())))
}

pub(super) fn special_file(path: &Path, kind: ErrorKind) -> Error {
    Error::new(kind, format!("{} is not a file, folder or symlink", path.display()))
        .with_hint("remove it")
}
