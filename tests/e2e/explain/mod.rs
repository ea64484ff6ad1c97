//! The commands that say what a build did, and why.

mod at_once;
mod compilers;
mod editors;
mod failures;
mod live;
mod pages;
mod why;

use crate::harness::Workspace;

/// The lines of `hbuild why`, which must be few.
#[track_caller]
fn why(workspace: &Workspace, args: &str) -> Vec<String> {
    let run = workspace.build(&format!("why {args}"));
    assert!(run.stdout.lines().count() + run.stderr.lines().count() <= 10, "{}", run.stdout);
    run.stdout.lines().map(str::to_owned).collect()
}
