//! Local copies of downloads: in vendor folders, and in another store.
//!
//! Whatever comes from them is checked against its pin like any download, so they need no trust.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::{ActionCache, Error, Result};

/// The file that marks a vendor folder.
const MARKER: &str = "format";
const FORMAT: &str = "hbuild-vendor 1\n";

/// What a [`Fetcher`](super::Fetcher) looks at before the network, and how far it trusts recipes.
#[derive(Clone, Default)]
pub struct LocalCopies {
    /// Folders that `hbuild vendor` wrote.
    pub folders: Vec<Vendor>,
    /// A store whose downloads may be copied.
    pub store: Option<Arc<ActionCache>>,
    /// Where a copy of everything that is fetched goes.
    pub keep_in: Option<Vendor>,
    /// Set if the recipe is a stranger's. It can then name no file of the host, and use no ssh key.
    pub is_foreign: bool,
}

/// A folder with each download at `sha256/HASH`, and each commit's objects at `git/COMMIT.pack`.
#[derive(Clone, Debug)]
pub struct Vendor(PathBuf);

impl Vendor {
    /// Opens the one at `folder`.
    pub fn open(folder: &Path) -> Result<Self> {
        let wrong =
            |what, hint| Error::input(format!("{} {what}", folder.display())).with_hint(hint);
        let marker = folder.join(MARKER);
        let mut text = String::new();
        if marker.is_file() {
            _ = fs_err::File::open(marker)?.take(64).read_to_string(&mut text);
        }
        match text.trim_end() {
            format if format == FORMAT.trim_end() => Ok(Self(folder.to_owned())),
            format if format.starts_with("hbuild-vendor ") => {
                Err(wrong("was written by a newer hbuild", "upgrade hbuild"))
            }
            _ => {
                Err(wrong("is not a vendor folder", "name one that `hbuild vendor` wrote, or will"))
            }
        }
    }

    /// Opens the one at `folder`, or starts one if that is missing or empty.
    pub fn create(folder: &Path) -> Result<Self> {
        fs_err::create_dir_all(folder).map_err(|cause| Error::input(cause.to_string()))?;
        if fs_err::read_dir(folder)?.next().is_none() {
            fs_err::write(folder.join(MARKER), FORMAT)?;
        }
        Self::open(folder)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }

    fn put(&self, name: &str, content: &mut dyn Read) -> Result<()> {
        let path = self.0.join(name);
        fs_err::create_dir_all(path.parent().unwrap_or(&self.0))?;
        let mode = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(&self.0)?;
        io::copy(content, &mut file)?;
        Ok(file.persist(path).map(drop).map_err(|cause| cause.error)?)
    }
}

impl LocalCopies {
    /// The copies of `name` in the vendor folders.
    pub(crate) fn copies(&self, name: &str) -> impl Iterator<Item = fs_err::File> {
        let paths = self.folders.iter().map(move |folder| folder.0.join(name));
        paths.filter(|path| path.is_file()).filter_map(|path| fs_err::File::open(path).ok())
    }

    /// Keeps what `content` gives as `name`, if copies are wanted.
    pub(crate) fn keep<R: Read>(
        &self,
        name: &str,
        content: impl FnOnce() -> Result<R>,
    ) -> Result<()> {
        self.keep_in.as_ref().map_or(Ok(()), |folder| folder.put(name, &mut content()?))
    }
}
