//! Who may use what is written to a cache's folder: whoever may use that folder itself.
//!
//! A writer's umask and group play no part. Otherwise the first user to make a subfolder would shut
//! the others out of it, and they could neither add to it, repair it nor trim it.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

const SET_GROUP: u32 = 0o2000;

/// The group and the mode of the cache's folder.
pub struct Sharing {
    group: u32,
    mode: u32,
}

impl Sharing {
    /// Makes the folder if it is not there, as `mkdir -p` would.
    pub fn of(root: &Path) -> io::Result<Self> {
        let found = match root.metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                std::fs::create_dir_all(root)?;
                root.metadata()?
            }
            found => found?,
        };
        Ok(Self { group: found.gid(), mode: found.mode() })
    }

    /// Gives them to a new file or folder, as far as this user and the filesystem allow.
    pub fn apply(&self, new: &File) -> io::Result<()> {
        let found = new.metadata()?;
        let mut mode = self.mode & (SET_GROUP | 0o777) | 0o700;
        if found.gid() != self.group && fchown(new, None, Some(self.group)).is_err() {
            // It keeps this user's own group, which gets no more than everybody.
            mode = mode & 0o707 | (mode & 0o007) << 3;
        }
        // Some filesystems, such as CIFS, have one mode for all files and refuse any other.
        let _ = new.set_permissions(Permissions::from_mode(if found.is_dir() {
            mode
        } else {
            mode & 0o666
        }));
        Ok(())
    }
}
