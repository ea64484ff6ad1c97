//! Finds the workspace around the current folder, and reads labels as seen from there.

use std::path::{Path, PathBuf};

use hbuild_core::{Error, Result, text};
pub use hbuild_release::rebuild::LOCK_FILE;
use hbuild_starlark_rules::{Label, Pattern};

/// The file that marks a workspace's root, and holds its settings.
pub const MARKER: &str = "hbuild.toml";

#[derive(Clone)]
pub struct Workspace {
    /// Absolute, and without symlinks.
    pub root: PathBuf,
    /// The current folder, relative to the root.
    here: PathBuf,
}

impl Workspace {
    /// Walks up from the current folder.
    pub fn find() -> Result<Self> {
        let current = std::env::current_dir()
            .map_err(|cause| Error::input(format!("cannot tell the current folder: {cause}")))?;
        Self::at(&current)
    }

    /// Walks up from `folder`.
    pub fn at(folder: &Path) -> Result<Self> {
        let current =
            fs_err::canonicalize(folder).map_err(|cause| Error::input(cause.to_string()))?;
        let is_root = |folder: &&Path| folder.join(MARKER).symlink_metadata().is_ok();
        let Some(root) = current.ancestors().find(is_root) else {
            let message = format!("there is no {MARKER} in {} or above it", current.display());
            return Err(Error::input(message).with_hint(
                "go to a workspace, name one with `-C DIR`, or start one with `hbuild init`",
            ));
        };
        let here = current.components().skip(root.components().count()).collect();
        Ok(Self { root: root.to_owned(), here })
    }

    pub fn lock_file(&self) -> PathBuf {
        self.root.join(LOCK_FILE)
    }

    pub fn label(&self, typed: &str) -> Result<Label> {
        Label::parse(typed, &self.base_of(typed))
    }

    pub fn patterns(&self, typed: &[String]) -> Result<Vec<Pattern>> {
        typed.iter().map(|typed| Pattern::parse(typed, &self.base_of(typed))).collect()
    }

    /// `:name` belongs to the nearest package, which may begin above the current folder. Other
    /// relative forms, such as `...`, start at the folder itself.
    fn base_of(&self, typed: &str) -> String {
        let has_build_file = |folder: &&Path| self.root.join(folder).join("BUILD").is_file();
        let package = typed.starts_with(':').then(|| self.here.ancestors().find(has_build_file));
        text::encode(package.flatten().unwrap_or(&self.here))
    }
}
