//! Every question that an analysis asked of the workspace, with its answer.
//!
//! Starlark can see nothing else of the host. So while the answers hold, the same options and the
//! same lock give the same graph.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;

use hbuild_core::tree::path::split;
use hbuild_core::{Digest, DigestFunction, Result};
use serde::{Deserialize, Serialize};

use crate::workspace::{Child, Workspace};

/// For this many questions about one folder, listing it costs less than asking each.
const WORTH_LISTING: usize = 16;

/// What an analysis found in the workspace.
#[derive(Default, Deserialize, Serialize)]
pub struct AnalysisInputs(Vec<(String, Answer)>);

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Answer {
    /// What is there, following symlinks.
    Kind(Kind),
    /// The names in a folder, unless it cannot be listed.
    Listing(Option<Digest>),
    /// Those of them that are not ignored.
    Sources(Option<Digest>),
    /// Whether a folder holds only what is ignored.
    AllIgnored(bool),
    /// The bytes of a file, unless it cannot be read.
    Content(Option<Digest>),
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Kind {
    Missing,
    File,
    Folder,
    /// Also a symlink that leads nowhere.
    Other,
}

/// Gathers answers. Two different ones to a question are both kept, so they can never hold.
#[derive(Default)]
pub struct Notebook {
    kinds: BTreeMap<String, Kind>,
    others: Vec<(String, Answer)>,
}

impl Notebook {
    /// What is at `path`. Only the first time is it found out.
    pub fn kind(&mut self, path: &str, find: impl FnOnce() -> Kind) -> Kind {
        match self.kinds.get(path) {
            Some(kind) => *kind,
            None => *self.kinds.entry(path.to_owned()).or_insert_with(find),
        }
    }

    pub fn add(&mut self, path: &str, answer: Answer) {
        self.others.push((path.to_owned(), answer));
    }

    pub fn close(mut self) -> AnalysisInputs {
        self.others.sort_unstable();
        self.others.dedup();
        self.others.extend(self.kinds.into_iter().map(|(path, kind)| (path, Answer::Kind(kind))));
        AnalysisInputs(self.others)
    }
}

/// A digest of a listing, unless it failed.
pub fn names(children: &Result<Vec<Child>>) -> Option<Digest> {
    let mut names = Vec::new();
    for child in children.as_ref().ok()? {
        names.extend(child.name.as_bytes());
        names.extend(if child.is_folder { &b"/\0"[..] } else { b"\0" });
    }
    Some(DigestFunction::Blake3.hash(&names))
}

impl Answer {
    pub fn content(bytes: Option<&[u8]>) -> Self {
        Self::Content(bytes.map(|bytes| DigestFunction::Blake3.hash(bytes)))
    }
}

impl Kind {
    pub fn of(path: &Path) -> Self {
        match path.metadata() {
            Ok(found) if found.is_file() => Self::File,
            Ok(found) if found.is_dir() => Self::Folder,
            Err(_) if path.symlink_metadata().is_err() => Self::Missing,
            _ => Self::Other,
        }
    }
}

impl AnalysisInputs {
    /// Whether the workspace at `root` still gives every answer.
    pub fn are_unchanged(&self, root: &Path) -> bool {
        let Ok(workspace) = Workspace::open(root) else { return false };
        let are_siblings = |(a, _): &(String, _), (b, _): &(String, _)| split(a).0 == split(b).0;
        self.0.chunk_by(are_siblings).all(|siblings| {
            let (folder, _) = split(&siblings[0].0);
            let listed =
                (siblings.len() >= WORTH_LISTING).then(|| plain_files(&workspace.host(folder)));
            let is_listed = |path| {
                listed.as_ref().is_some_and(|files| files.contains(OsStr::new(split(path).1)))
            };
            siblings.iter().all(|(path, answer)| match answer {
                Answer::Kind(Kind::File) if is_listed(path) => true,
                Answer::Kind(kind) => Kind::of(&workspace.host(path)) == *kind,
                Answer::Listing(digest) => names(&workspace.list(path)) == *digest,
                Answer::Sources(digest) => names(&workspace.list_sources(path)) == *digest,
                Answer::AllIgnored(was) => workspace.is_all_ignored(path) == *was,
                Answer::Content(_) => {
                    Answer::content(workspace.read(path).ok().as_deref()) == *answer
                }
            })
        })
    }
}

/// The names in `folder` that are known to be regular files.
fn plain_files(folder: &Path) -> HashSet<OsString> {
    let children = folder.read_dir().into_iter().flatten().flatten();
    let files = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_file()));
    files.map(|file| file.file_name()).collect()
}
