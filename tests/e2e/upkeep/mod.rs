//! `gc`, `fsck`, `fetch` and `info`, and the layers of settings.

mod fetch;
mod fsck;
mod gc;
mod info;

use std::path::PathBuf;

use crate::harness::{Run, Workspace};

/// Expects each of `phrases` on standard output.
#[track_caller]
fn says(run: Run, phrases: &[&str]) -> Run {
    for phrase in phrases {
        assert!(run.stdout.contains(phrase), "`{phrase}` is not in:\n{}", run.stdout);
    }
    run
}

/// The blob whose only line is `line`.
fn blob_holding(ws: &Workspace, line: &str) -> PathBuf {
    ws.path(
        ws.shell(&format!("find ../store/v1/blobs -type f -size -40c | xargs grep -lx '{line}'")),
    )
}

/// Every blob, layout, log and record of the store, with its size.
fn listing(ws: &Workspace) -> String {
    ws.shell("cd ../store/v1; find . -type f ! -name 'index*' -printf '%p %s\\n' | sort")
}
