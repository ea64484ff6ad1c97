//! Which files a source folder leaves out: those that git would call ignored.
//!
//! Only the `.gitignore` files from a source's root down count, since all others differ from one
//! clone to the next. git's index says what is tracked. A checkout is a stranger's, so git is not run
//! and its configuration is not read.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;
use gix_index::hash::Kind;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The largest `.gitignore`. Each file is matched against all its lines.
const MOST_BYTES: u64 = 1 << 20;
/// The most that a number in an index can make its reader allocate at once.
const MOST_ALLOCATED: usize = 1 << 30;

/// What is left out of a source folder. The folder itself never is.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Ignore {
    /// Nothing.
    Nothing,
    /// What `.gitignore` files match, unless git tracks it.
    AsGit,
    /// The same, but only if the root is in a git repository. An unpacked archive can ship files that
    /// its own `.gitignore` matches, and has no index to say so.
    AsGitInRepository,
    /// These absolute paths, as an earlier build recorded them.
    Paths(Arc<BTreeSet<PathBuf>>),
}

/// The `.gitignore` files and indexes that have been read. One build reads each once.
#[derive(Default)]
pub struct IgnoreFiles {
    /// By root and folder.
    rules: Cache<(PathBuf, PathBuf), Arc<Rules>>,
    /// The repository that each folder is in.
    repositories: Cache<PathBuf, Option<Arc<Repository>>>,
}

/// Says which of one folder's entries are left out.
pub struct Filter<'a> {
    files: &'a IgnoreFiles,
    ignore: &'a Ignore,
    rules: Option<Arc<Rules>>,
}

/// What holds in one folder.
#[derive(Default)]
struct Rules {
    /// Each `.gitignore` with its folder, from the root down.
    patterns: Vec<Arc<(PathBuf, Search)>>,
    /// Set in an ignored folder that is kept for the tracked files in it.
    keeps_only_tracked: bool,
}

struct Repository {
    top: PathBuf,
    index: Option<gix_index::File>,
}

impl IgnoreFiles {
    /// The filter for `folder`, in the source whose root is `root`. Neither path holds a symlink.
    pub fn filter<'a>(
        &'a self,
        ignore: &'a Ignore,
        root: &Path,
        folder: &Path,
    ) -> Result<Filter<'a>> {
        let has_rules = match ignore {
            Ignore::Nothing | Ignore::Paths(_) => false,
            Ignore::AsGit => true,
            Ignore::AsGitInRepository => root.join(".git").exists() || self.is_tracked(root)?,
        };
        let rules = (has_rules && folder.starts_with(root)).then(|| self.rules(root, folder));
        Ok(Filter { files: self, ignore, rules: rules.transpose()? })
    }

    fn rules(&self, root: &Path, folder: &Path) -> Result<Arc<Rules>> {
        self.rules.get((root.to_owned(), folder.to_owned()), || {
            let mut rules = Rules::default();
            if let Some(parent) = folder.parent().filter(|_| folder != root) {
                let above = self.rules(root, parent)?;
                rules.patterns = above.patterns.clone();
                rules.keeps_only_tracked =
                    above.matches(folder, true) && self.is_tracked(folder)?;
            }
            let path = folder.join(".gitignore");
            if let Some(text) = read_small(&path)? {
                let mut search = Search::default();
                search.add_patterns_buffer(&text, path, None, Default::default())?;
                rules.patterns.push(Arc::new((folder.to_owned(), search)));
            }
            Ok(Arc::new(rules))
        })
    }

    /// Whether git tracks `path`, or anything below it.
    fn is_tracked(&self, path: &Path) -> Result<bool> {
        let repository = path.parent().map_or(Ok(None), |folder| self.repository(folder))?;
        Ok(repository.is_some_and(|repository| repository.tracks(path)))
    }

    fn repository(&self, folder: &Path) -> Result<Option<Arc<Repository>>> {
        self.repositories.get(folder.to_owned(), || match folder.join(".git").exists() {
            true => Ok(Some(Arc::new(Repository::open(folder)?))),
            false => folder.parent().map_or(Ok(None), |parent| self.repository(parent)),
        })
    }
}

impl Filter<'_> {
    /// Whether the entry at the absolute `path` is left out. A symlink is never a folder.
    pub fn leaves_out(&self, path: &Path, is_folder: bool) -> Result<bool> {
        Ok(match (self.ignore, &self.rules) {
            (Ignore::Paths(paths), _) => paths.contains(path),
            (_, Some(rules)) => rules.matches(path, is_folder) && !self.files.is_tracked(path)?,
            (_, None) => false,
        })
    }
}

impl Rules {
    /// Whether `path` is ignored unless it is tracked. The deepest file that names it decides.
    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let verdict = |file: &Arc<(PathBuf, Search)>| {
            let (folder, search) = &**file;
            let below = path.strip_prefix(folder).ok()?.as_os_str().as_bytes();
            let found = search.pattern_matching_relative_path(
                below.into(),
                Some(is_folder),
                Case::Sensitive,
            )?;
            Some(!found.pattern.is_negative())
        };
        self.keeps_only_tracked || self.patterns.iter().rev().find_map(verdict) == Some(true)
    }
}

impl Repository {
    fn open(top: &Path) -> Result<Self> {
        let mut git = top.join(".git");
        // In a submodule or a linked worktree, it is a file that names the real folder.
        if let Some(link) = read_small(&git)?
            && let Some(target) = link.trim_ascii_end().strip_prefix(b"gitdir: ")
        {
            git = top.join(std::ffi::OsStr::from_bytes(target));
        }
        Ok(Self { top: top.to_owned(), index: read_git_index(&git)? })
    }

    fn tracks(&self, path: &Path) -> bool {
        let (Some(index), Ok(below)) = (&self.index, path.strip_prefix(&self.top)) else {
            return false;
        };
        let name = below.as_os_str().as_bytes();
        index.entry_index_by_path(name.into()).is_ok()
            || index.prefixed_entries([name, b"/"].concat()[..].into()).is_some()
    }
}

/// The index in the folder `git` of a repository, if it has one.
pub fn read_git_index(git: &Path) -> Result<Option<gix_index::File>> {
    let path = git.join("index");
    let options = gix_index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MOST_ALLOCATED),
        ..Default::default()
    };
    // Only the configuration names the hash function, but the index ends in a checksum.
    let read = |kind| gix_index::File::at(&path, kind, false, options);
    let index =
        path.is_file().then(|| read(Kind::Sha1).or_else(|cause| read(Kind::Sha256).or(Err(cause))));
    index.transpose().map_err(|cause| {
        Error::input(format!("cannot read git's index {}: {cause}", path.display()))
            .with_hint("it says which ignored files are tracked; remove it and run `git reset`")
    })
}

/// The content of `path`, if it is a regular file. Like git, this follows no symlink.
fn read_small(path: &Path) -> Result<Option<Vec<u8>>> {
    if !path.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(None);
    }
    let mut text = Vec::new();
    fs_err::File::open(path)
        .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut text))
        .map_err(|cause| Error::input(cause.to_string()))?;
    if text.len() as u64 > MOST_BYTES {
        return Err(Error::input(format!("{} is larger than 1 MiB", path.display()))
            .with_hint("ignore whole folders in place of their files"));
    }
    Ok(Some(text))
}

/// Values that are computed once, however many threads ask.
struct Cache<K, V>(Mutex<HashMap<K, Arc<std::sync::OnceLock<Result<V>>>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + std::hash::Hash, V: Clone> Cache<K, V> {
    fn get(&self, key: K, compute: impl FnOnce() -> Result<V>) -> Result<V> {
        let mut cells = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cell = cells.entry(key).or_default().clone();
        drop(cells);
        cell.get_or_init(compute).clone()
    }
}
