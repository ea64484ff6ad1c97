//! Brings files into the store: an action's outputs, and the user's sources.

mod sources;

use std::fs::{DirEntry, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

pub use sources::{Imported, Source, source, source_stamps, watched_source};

use crate::files::open;
use crate::tree::{MAX_DEPTH, Mode};
use crate::{Directory, Entry, Error, ErrorKind, Result, Store, parallel, text};

const ENTRIES_PER_THREAD: usize = 16;

/// Stores what an action or a task left at `path`. Nothing may be changing it.
///
/// Modes are kept, but for that of a folder at `path` itself. It only holds the output, and
/// `cp -a "$(mktemp -d)/." $OUT` must not close the `/usr` that it is installed at.
pub fn output(store: &Store, path: &Path) -> Result<Entry> {
    output_below(store, path, 0)
}

fn output_below(store: &Store, path: &Path, depth: usize) -> Result<Entry> {
    let metadata = fs_err::symlink_metadata(path)?;
    if metadata.is_symlink() {
        return Ok(Entry::Symlink(text::encode(fs_err::read_link(path)?)));
    }
    let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
    if metadata.mode() & needed != needed {
        fs_err::set_permissions(path, Permissions::from_mode(metadata.mode() | needed))?;
    }
    if metadata.is_file() {
        return Ok(Entry::file_with_mode(store.put_reader(open(path)?)?, metadata.mode()));
    } else if !metadata.is_dir() {
        return Err(special_file(path, ErrorKind::Failed));
    }
    let children = list(path, depth, ErrorKind::Failed)?;
    let import = |child: &DirEntry| {
        Ok((text::encode(child.file_name()), output_below(store, &child.path(), depth + 1)?))
    };
    let entries: Result<_> =
        parallel::map(ENTRIES_PER_THREAD, &children, import).into_iter().collect();
    let mode = Mode::of_folder(metadata.mode()).filter(|_| depth > 0);
    store.put_directory(&Directory { entries: entries?, mode }).map(Entry::Dir)
}

/// The entries of a folder that lies `depth` deep. One that is too deep is an error of this `kind`.
fn list(path: &Path, depth: usize, kind: ErrorKind) -> Result<Vec<DirEntry>> {
    if depth >= MAX_DEPTH {
        let message = format!("folders nest more than {MAX_DEPTH} deep at {}", path.display());
        return Err(Error::new(kind, message));
    }
    let children = path.read_dir().and_then(Iterator::collect);
    children.map_err(|cause| Error::from(cause).context(format!("cannot list {}", path.display())))
}

fn special_file(path: &Path, kind: ErrorKind) -> Error {
    Error::new(kind, format!("{} is not a file, folder or symlink", path.display()))
        .with_hint("remove it")
}
