//! Provenance, `hbuild verify` and `hbuild vendor`.

mod forged;
mod packages;
mod targets;
mod vendor;

use serde_json::Value;

use crate::harness::{Run, Workspace};

/// Declares `//:pkg`, the release of `//:app`.
fn declare_release(ws: &Workspace, more: &str) {
    ws.declare(&format!("release(name = 'pkg', src = ':app', version = '1.0-1', {more})"));
}

/// A workspace whose release is made by `cmd` from `note.txt`.
fn releasing(cmd: &str) -> Workspace {
    let ws = Workspace::new();
    ws.write("note.txt", "a note\n");
    ws.genrule("app", &["note.txt"], cmd);
    declare_release(&ws, "");
    ws
}

/// Someone who has only a copy of what `//:pkg` gave, and an empty store.
struct Recipient {
    ws: Workspace,
    package: String,
}

impl Recipient {
    fn of(maker: &Workspace) -> Self {
        let ws = Workspace::bare();
        ws.shell(&format!("rm hbuild.toml; cp -a '{}'/hbuild-out/pkg/* .", maker.root.display()));
        let package = ws.shell("ls -d *.intoto.json").replace(".intoto.json", "");
        Self { ws, package }
    }

    fn verify(&self, flags: &str) -> Run {
        self.ws.run(&format!("verify {} {flags}", self.package))
    }

    fn provenance(&self) -> Value {
        serde_json::from_str(&self.ws.read(format!("{}.intoto.json", self.package))).unwrap()
    }

    fn edit(&self, change: impl FnOnce(&mut Value)) {
        let mut provenance = self.provenance();
        change(&mut provenance);
        self.ws.write(format!("{}.intoto.json", self.package), provenance.to_string());
    }
}

fn recipe(provenance: &mut Value) -> &mut Value {
    &mut provenance["predicate"]["buildDefinition"]["externalParameters"]
}

/// Expects this exit status, and each of `phrases` on standard output.
#[track_caller]
fn says(run: Run, status: i32, phrases: &[&str]) -> Run {
    let run = run.exits(status, &[]);
    for phrase in phrases {
        assert!(run.stdout.contains(phrase), "`{phrase}` is not in:\n{}", run.stdout);
    }
    run
}
