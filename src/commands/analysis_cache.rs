//! The analysis cache: lets a build start where the last one of the same targets ended, without
//! reading Starlark.
//!
//! Any problem here counts as a miss. The full analysis that follows then says what is wrong.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use hbuild_core::{
    CachedAnalysis, Develop, Digest, DigestFunction, Edits, Error, NodeId, Options, Result, Store,
    Task, analyses,
};
use hbuild_release::package::GpuCheck;
use hbuild_starlark_rules::{AnalysisInputs, Label};
use serde::{Deserialize, Serialize};

use crate::commands::project::BuildRequest;

/// Which cached analysis a build can use. A build with a remote cache or keys must use none, since
/// it has to check where each result came from.
pub struct AnalysisKey {
    /// The command, the workspace and the targets. Other options replace the entry, as they replace the outputs.
    name: String,
    /// Of all else outside the workspace that decides the graph or its keys: hbuild's binary, the
    /// lock and the options.
    fingerprint: Digest,
}

/// What analysis gave besides the graph.
#[derive(Default, Deserialize, Serialize)]
pub struct Header {
    pub inputs: AnalysisInputs,
    pub targets: Vec<(Label, NodeId)>,
    /// Those of them whose outputs are packages. An analysis that has any is not cached.
    pub releases: Vec<Label>,
    /// Those of them that are toolchains, and were not asked for by name.
    pub toolchains: BTreeSet<Label>,
    /// Why they cannot be built together. Such an analysis is never built, and so never cached.
    #[serde(skip)]
    pub overlap: Option<Error>,
    pub messages: Vec<String>,
    /// For `hbuild develop`, the target's build folder.
    pub develop: Option<Develop>,
}

impl AnalysisKey {
    /// Gives nothing where the host's tools may be used, since such a result must be checked against them.
    pub fn of(command: &str, request: &BuildRequest, engine: &Options) -> Option<Self> {
        if engine.host_tools {
            return None;
        }
        let BuildRequest { workspace, options, typed, downloads, patterns, lock, .. } = request;
        // Not the change time, which moves when a hard link to the binary is made.
        let file = std::fs::metadata("/proc/self/exe").ok()?;
        let times = (file.modified().ok(), file.created().ok());
        let program = (std::env::current_exe().ok(), file.dev(), file.ino(), file.size(), times);
        let lock = lock.as_deref().map(|lock| DigestFunction::Blake3.hash(lock));
        let all = format!("{:?}", (program, lock, options, typed, downloads, engine.offload));
        Some(Self {
            name: format!("{:?}", (command, &workspace.root, patterns)),
            fingerprint: DigestFunction::Blake3.hash(all.as_bytes()),
        })
    }

    /// The entry, brought up to date, if the build files below `root` still give its graph.
    pub fn load(
        &self,
        root: &Path,
        store: &Store,
        edits: Option<&Edits>,
    ) -> Option<(Header, CachedAnalysis)> {
        analyses::read(store, &self.name, |data| {
            let (fingerprint, data) = postcard::take_from_bytes::<Digest>(data).ok()?;
            let data = (fingerprint == self.fingerprint).then_some(data)?;
            let (header, data) = postcard::take_from_bytes::<Header>(data).ok()?;
            let data = header.inputs.are_unchanged(root).then_some(data)?;
            let analysis = postcard::from_bytes::<CachedAnalysis>(data).ok()?;
            Some((header, analysis.review(store, edits, restore)?))
        })
    }

    pub fn save(&self, header: &Header, analysis: &CachedAnalysis, store: &Store) -> Result<()> {
        let entry = (self.fingerprint, header, analysis);
        let bytes = postcard::to_stdvec(&entry).map_err(io::Error::other)?;
        analyses::write(store, &self.name, |file| file.write_all(&bytes))
    }
}

/// Of the built-in tasks, only the GPU check is cached. It comes after ordinary actions, so an edit
/// often reaches it.
fn restore(saved: &str) -> Option<Arc<dyn Task>> {
    Some(Arc::new(GpuCheck::restore(saved)?))
}
