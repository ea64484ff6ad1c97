//! `hbuild test` and `hbuild run`.

mod gpus;
mod junit;
mod programs;
mod rules;
mod verdicts;

use crate::harness::{Run, Workspace};

/// Adds an `sh_test` over the shell toolchain. `more` holds further attributes.
fn sh_test(ws: &Workspace, name: &str, more: &str, cmd: &str) {
    ws.declare(&format!(
        r#"sh_test(name = {name:?}, toolchain = "//tools:sh", cmd = {cmd:?}, {more})"#
    ));
}

/// The verdict and the label of each line about a test.
fn verdicts(run: &Run) -> Vec<String> {
    let words = |line: &str| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    run.stdout.lines().map(words).collect()
}
