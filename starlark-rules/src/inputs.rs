//! All that an analysis read of the workspace, which decides whether it can be reused.
//!
//! Starlark can see nothing else of the host. So while these inputs are unchanged, the same options
//! and the same lock give the same graph.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use hbuild_core::tree::path::split;
use serde::{Deserialize, Serialize};

use crate::observation::{Kind, Observation, listing_digest};
use crate::workspace::Workspace;

/// From this many paths in one folder on, listing the folder costs less than a `stat` of each.
const WORTH_LISTING: usize = 16;

/// What an analysis found in the workspace.
#[derive(Default, Deserialize, Serialize)]
pub struct AnalysisInputs(pub(crate) Vec<(String, Observation)>);

impl AnalysisInputs {
    /// Whether the workspace at `root` still gives every observation.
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
            let changed = siblings.iter().find(|(path, observation)| !match observation {
                Observation::Kind(Kind::File) if is_listed(path) => true,
                Observation::Kind(kind) => Kind::of(&workspace.host(path)) == *kind,
                Observation::Listing(digest) => listing_digest(&workspace.list(path)) == *digest,
                Observation::Sources(digest) => {
                    listing_digest(&workspace.list_sources(path)) == *digest
                }
                Observation::AllIgnored(was) => workspace.is_all_ignored(path) == *was,
                Observation::Content(_) => {
                    Observation::content(workspace.read(path).ok().as_deref()) == *observation
                }
            });
            changed
                .inspect(|(path, _)| tracing::debug!(path, "an analysis input changed"))
                .is_none()
        })
    }
}

/// The names in `folder` that are known to be regular files.
fn plain_files(folder: &Path) -> HashSet<OsString> {
    let children = folder.read_dir().into_iter().flatten().flatten();
    let files = children.filter(|child| child.file_type().is_ok_and(|kind| kind.is_file()));
    files.map(|file| file.file_name()).collect()
}
