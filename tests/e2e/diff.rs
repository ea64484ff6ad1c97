//! `hbuild diff` and `hbuild inspect`, on what real compilers and archivers write.

mod fuzz;
mod gpu;
mod packages;
mod samples;

use serde_json::Value;

use crate::harness::Workspace;

/// Runs `hbuild diff` with `args`, and expects a difference and each of `phrases` in the text.
#[track_caller]
fn differs(workspace: &Workspace, args: &str, phrases: &[&str]) -> String {
    let text = workspace.run(&format!("diff {args}")).exits(1, &[]).stdout;
    for phrase in phrases {
        assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}");
    }
    text
}

#[track_caller]
fn json(workspace: &Workspace, args: &str, status: i32) -> Value {
    serde_json::from_str(&workspace.run(&format!("{args} --json")).exits(status, &[]).stdout)
        .unwrap()
}

/// An empty folder that is no workspace.
fn anywhere() -> Workspace {
    let workspace = Workspace::bare();
    std::fs::remove_file(workspace.path("hbuild.toml")).unwrap();
    workspace
}
