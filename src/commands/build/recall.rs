//! Lets a build start where the last one of its command ended, without reading Starlark.
//!
//! Whatever stands in the way only sends the build the long way, which then says what is wrong.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use hbuild_core::{Digest, DigestFunction, Isolation, Memo, Store, Task};
use hbuild_release::package::GpuCheck;
use hbuild_starlark_rules::{AnalysisInputs, Label};
use serde::{Deserialize, Serialize};

use crate::args::Flags;
use crate::commands::Order;
use crate::settings::{self, sharing::Sharing};

/// Which memo a build can use.
pub struct Name {
    /// Of its workspace and targets. Other options replace the memo, as they replace the outputs.
    command: String,
    /// Of all else that decides the graph or its keys, and that is not in the workspace.
    terms: Digest,
}

/// What analysis gave besides the graph.
#[derive(Deserialize, Serialize)]
pub struct Heading {
    pub inputs: AnalysisInputs,
    /// The label of each goal.
    pub targets: Vec<Label>,
    pub messages: Vec<String>,
}

impl Name {
    /// Gives nothing for a build that must ask the index about each result.
    pub fn of(order: &Order, flags: &Flags, sharing: &Sharing) -> Option<Self> {
        let isolation = settings::isolation(flags);
        if !sharing.is_private() || isolation != Isolation::Namespaces {
            return None;
        }
        let Order { workspace, settings, patterns, lock } = order;
        // A new link to the program would move its change time.
        let file = std::fs::metadata("/proc/self/exe").ok()?;
        let times = (file.modified().ok(), file.created().ok());
        let program = (std::env::current_exe().ok(), file.dev(), file.ino(), file.size(), times);
        let lock = lock.as_deref().map(|lock| DigestFunction::Blake3.hash(lock));
        let terms = (program, lock, &settings.build, &settings.fetch, flags.no_offload);
        Some(Self {
            command: format!("{:?}", (&workspace.root, patterns)),
            terms: DigestFunction::Blake3.hash(format!("{terms:?}").as_bytes()),
        })
    }

    /// The memo, brought up to date, if the build files still give its graph.
    pub fn recall(&self, order: &Order, store: &Store) -> Option<(Heading, Memo)> {
        store.with_memo(&self.command, |data| {
            let (terms, data) = postcard::take_from_bytes::<Digest>(data).ok()?;
            let data = (terms == self.terms).then_some(data)?;
            let (heading, data) = postcard::take_from_bytes::<Heading>(data).ok()?;
            let (hold, memo) = std::thread::scope(|scope| {
                let check = || heading.inputs.are_unchanged(&order.workspace.root);
                let check = std::thread::Builder::new().spawn_scoped(scope, check).ok()?;
                let memo = postcard::from_bytes::<Memo>(data)
                    .ok()
                    .and_then(|it| it.review(store, restore));
                check.join().ok().zip(memo)
            })?;
            hold.then_some((heading, memo))
        })
    }

    /// A build is no worse for failing at this, as it does where a path is not UTF-8.
    pub fn remember(&self, heading: &Heading, memo: &Memo, store: &Store) {
        let _ = store.put_memo(&self.command, |file| {
            postcard::to_io(&(self.terms, heading, memo), file).map(drop).map_err(io::Error::other)
        });
    }
}

/// The one task that follows ordinary actions, and that an edit therefore often reaches.
fn restore(saved: &str) -> Option<Arc<dyn Task>> {
    Some(Arc::new(GpuCheck::restore(saved)?))
}
