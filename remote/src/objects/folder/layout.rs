//! Where things lie in a cache's folder.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::sharing::Sharing;
use crate::objects::storage::{Key, Table};

/// All that hbuild writes lies in this folder, whose name holds the version of the format.
const OWN: &str = "hbuild-v1";
/// How the name of a file or folder begins while it is being made.
pub const TEMPORARY: &str = ".hbuild-";

pub struct Layout {
    /// The folder that the user has named.
    pub root: PathBuf,
}

impl Layout {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn table(&self, table: Table) -> PathBuf {
        self.root.join(OWN).join(table.name())
    }

    pub fn path(&self, key: Key) -> PathBuf {
        let name = key.hex();
        self.table(key.table).join(&name[..2]).join(name)
    }

    /// Gives the folder that `key` belongs in, which is there now.
    pub fn make_folder_of(&self, key: Key, sharing: &Sharing) -> io::Result<PathBuf> {
        let folder = self.path(key).with_file_name("");
        if !folder.is_dir() {
            make_folder(&self.root.join(OWN), sharing, |own| {
                // Some CI services save only what is in the checkout, where it must be no source.
                let mut file = File::create_new(own.join(".gitignore"))?;
                file.write_all(b"*\n")?;
                sharing.apply(&file)
            })?;
            make_folder(&self.table(key.table), sharing, |_| Ok(()))?;
            make_folder(&folder, sharing, |_| Ok(()))?;
        }
        Ok(folder)
    }
}

/// Opens an entry for reading. Anything but a plain file is none: a pipe would block for ever.
pub fn open(path: &Path) -> io::Result<Option<File>> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = match rustix::fs::open(path, flags, Mode::empty()) {
        Ok(file) => File::from(file),
        Err(Errno::NOENT | Errno::LOOP) => return Ok(None),
        Err(cause) => return Err(cause.into()),
    };
    Ok(file.metadata()?.is_file().then_some(file))
}

/// Makes a folder under another name first, so that no other user ever finds it closed to them.
fn make_folder(
    path: &Path,
    sharing: &Sharing,
    fill: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    let mut new = tempfile::Builder::new().prefix(TEMPORARY).tempdir_in(parent)?;
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    sharing.apply(&rustix::fs::open(new.path(), flags, Mode::empty())?.into())?;
    fill(new.path())?;
    match std::fs::rename(new.path(), path) {
        Ok(()) => new.disable_cleanup(true),
        // Another writer was first.
        Err(_) if path.is_dir() => {}
        Err(cause) => return Err(cause),
    }
    Ok(())
}
