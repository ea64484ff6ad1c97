//! No work twice: each step counts by what it read, and still sees every edit that it could.

mod actions;
mod generators;
mod probes;
mod temporary;

use crate::harness::{Run, Workspace};

const TOOLCHAIN: &str = r#"toolchain = "//rocm:5.7""#;

/// A workspace with `//:p`, a `rule` on ROCm with the attributes `more`. No other test shares its steps.
fn with_target(rule: &str, more: &str) -> Workspace {
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    let token = format!(r#"env = {{"TOKEN": "{}"}}"#, ws.token);
    ws.declare(&format!(r#"{rule}(name = "p", {TOOLCHAIN}, {token}, {more})"#));
    ws
}

/// The same for a `genrule` that runs `src/go.sh` in `src`.
fn with_script(script: &str, more: &str) -> Workspace {
    let ws =
        with_target("genrule", &format!(r#"srcs = ["src"], cmd = "cd src; sh -e go.sh", {more}"#));
    ws.write("src/go.sh", script);
    ws
}

/// The kinds of the steps that ran or failed, sorted, but for those that only ask or check.
fn ran(run: &Run) -> String {
    let actions =
        run.report().actions.iter().filter(|it| it.status == "ran" || it.status == "failed");
    let mut kinds: Vec<_> = actions.map(|action| action.kind.as_str()).collect();
    kinds.retain(|kind| !["gpu-check", "probe", "scan"].contains(kind));
    kinds.sort_unstable();
    kinds.join(" ")
}
