//! A file that gets its name only once it is complete, and otherwise leaves nothing.
//!
//! Where it can, it has no name at all until then. That is cheaper than a rename, for which the
//! kernel also takes one lock for the whole filesystem.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

/// A folder that new files are made in.
pub(super) struct Nursery {
    folder: PathBuf,
    can_be_nameless: bool,
}

pub(super) struct NewFile<'a> {
    file: File,
    name: Option<TempPath>,
    folder: &'a Path,
}

impl Nursery {
    pub fn new(folder: PathBuf) -> Self {
        let trial = nameless(&folder).and_then(|file| name_in(&folder, &file));
        Self { can_be_nameless: trial.is_ok(), folder }
    }

    pub fn file(&self) -> io::Result<NewFile<'_>> {
        let folder = &self.folder;
        // A failure is met again below, where its message names the place.
        if let Some(Ok(file)) = self.can_be_nameless.then(|| nameless(folder)) {
            return Ok(NewFile { file, name: None, folder });
        }
        let (file, name) = NamedTempFile::new_in(folder)?.into_parts();
        Ok(NewFile { file, name: Some(name), folder })
    }
}

impl NewFile<'_> {
    /// Puts it at `path`, read-only, in place of any file there. Missing folders are made.
    pub fn keep(self, path: &Path) -> io::Result<()> {
        self.file.set_permissions(Permissions::from_mode(0o444))?;
        let make_folder = || fs_err::create_dir_all(path.parent().unwrap_or(path));
        let name = match self.name {
            Some(name) => name,
            None => match link(&self.file, path) {
                Ok(()) => return Ok(()),
                Err(_) if make_folder().and_then(|()| link(&self.file, path)).is_ok() => {
                    return Ok(());
                }
                Err(_) => name_in(self.folder, &self.file)?,
            },
        };
        name.persist(path).or_else(|first| {
            make_folder()?;
            fs_err::rename(&first.path, path)
        })
    }
}

impl Write for NewFile<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.file.write(data).map_err(|cause| {
            io::Error::new(
                cause.kind(),
                format!("cannot write in {}: {cause}", self.folder.display()),
            )
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn nameless(folder: &Path) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR)?.into())
}

fn link(file: &File, path: &Path) -> io::Result<()> {
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// Gives a nameless file a fresh name in `folder`.
fn name_in(folder: &Path, file: &File) -> io::Result<TempPath> {
    Ok(tempfile::Builder::new().make_in(folder, |path| link(file, path))?.into_temp_path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_or_without_a_name_a_file_is_kept_whole_or_leaves_nothing() {
        for may_be_nameless in [true, false] {
            let [folder, store] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let mut nursery = Nursery::new(folder.path().to_owned());
            nursery.can_be_nameless &= may_be_nameless;
            let holding = |content: &str| {
                let mut file = nursery.file().unwrap();
                file.write_all(content.as_bytes()).unwrap();
                file
            };
            let path = store.path().join("a/b/blob");
            for content in ["first", "second"] {
                holding(content).keep(&path).unwrap();
                drop(holding("unfinished"));
                assert_eq!(std::fs::read_to_string(&path).unwrap(), content);
                assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o444);
            }
            let error = holding("lost").keep(&path.join("below")).unwrap_err();
            assert!(error.to_string().contains("a/b/blob"), "{error}");
            assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        }
    }
}
