//! `hbuild lock`: the only writer of `hbuild.lock`.

use hbuild_core::Result;
use hbuild_toolchains::{LockOptions, update_lock};

use super::Project;
use crate::args::Flags;
use crate::ui::Progress;

pub fn run(flags: &Flags, labels: &[String], update: bool, progress: &Progress) -> Result<()> {
    let everything = ["//...".to_owned()];
    let Project { workspace, fetcher, analysis, .. } =
        Project::load(flags, if labels.is_empty() { &everything } else { labels }, progress)?;
    // Other labels or options ask for other pins, so only the plain command knows what is unused.
    let prune = labels.is_empty() && flags.defines.is_empty();
    let changes = update_lock(
        &workspace.lock_file(),
        &fetcher,
        &analysis.requests,
        LockOptions { update, prune },
        progress,
    )?;
    changes.iter().for_each(|change| progress.print(&change.to_string()));
    progress.say(if changes.is_empty() {
        "hbuild.lock is up to date"
    } else {
        "Wrote hbuild.lock"
    });
    Ok(())
}
