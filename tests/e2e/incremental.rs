//! After any sequence of edits, an incremental build equals a clean one.
//!
//! The seed is fixed. Set `PROPTEST_RNG_SEED` and `PROPTEST_CASES` to look further.

use std::fs;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::harness::Workspace;

const BUILD: &str = r#"
def step(name, srcs, cmd):
    genrule(name = name, toolchain = "//tools:sh", srcs = srcs, cmd = cmd)

step("texts", glob(["src/**/*.txt"]), "for f in $SRCS; do echo $f; cat $f; done > $OUT/texts")
step("lines", [":texts"], "wc -l < $SRCS/texts > $OUT/lines")
step("copy", ["src"], "cp -a $SRCS/. $OUT")
patch(name = "patched", src = "lib", patches = glob(["patches/*.patch"]))
[step(gfx, [":patched"], "(echo %s; cat $SRCS/*) > $OUT/%s" % (gfx, gfx)) for gfx in options.gfx]
step(
    "top",
    [":lines"] + [":" + gfx for gfx in options.gfx],
    "for d in $SRCS; do cp $d/* $OUT; done; echo %s $(cat /etc/tool) > $OUT/mode" % options.get("mode", "plain"),
)
"#;
const PATHS: [&str; 5] = ["src/a.txt", "src/b.txt", "src/c.dat", "src/d", "src/d/e.txt"];
const GFX: [&str; 3] = ["gfx90a", "gfx1030", "gfx942"];

/// Values come from small sets, so that a sequence often returns to a state that was built before.
#[derive(Clone, Debug)]
enum Edit {
    /// Every content has the same size, and the file keeps its time.
    Write(&'static str, u8),
    Remove(&'static str),
    Move(&'static str, &'static str),
    Link(&'static str, u8),
    Folder(&'static str),
    ToggleExecutable(&'static str),
    /// Sets what patch `n` writes, or removes it.
    Patch(u8, Option<u8>),
    /// Sets the line that patch `n` expects to be 0, so the build can fail.
    Patched(u8, u8),
    Tool(u8),
    Comment,
    Define(Option<u8>),
    Gfx(Vec<&'static str>),
    SpoilOutput,
}

fn edit() -> impl Strategy<Value = Edit> {
    let (path, value) = (|| prop::sample::select(&PATHS[..]), || 0..3u8);
    prop_oneof![
        4 => (path(), value()).prop_map(|(path, value)| Edit::Write(path, value)),
        2 => path().prop_map(Edit::Remove),
        1 => (path(), path()).prop_map(|(from, to)| Edit::Move(from, to)),
        1 => (path(), value()).prop_map(|(path, value)| Edit::Link(path, value)),
        1 => path().prop_map(Edit::Folder),
        1 => path().prop_map(Edit::ToggleExecutable),
        2 => (0..2u8, prop::option::of(value())).prop_map(|(n, value)| Edit::Patch(n, value)),
        1 => (0..2u8, 0..2u8).prop_map(|(n, value)| Edit::Patched(n, value)),
        1 => value().prop_map(Edit::Tool),
        1 => Just(Edit::Comment),
        2 => prop::option::of(value()).prop_map(Edit::Define),
        2 => prop::sample::subsequence(&GFX[..], 1..=3).prop_shuffle().prop_map(Edit::Gfx),
        1 => Just(Edit::SpoilOutput),
    ]
}

struct Project {
    ws: Workspace,
    define: Option<u8>,
    gfx: Vec<&'static str>,
}

impl Project {
    fn new() -> Self {
        let mut project = Self { ws: Workspace::new(), define: None, gfx: vec![GFX[0]] };
        project.ws.write("BUILD", BUILD);
        let texts = [PATHS[0], PATHS[1], PATHS[4]].map(|path| Edit::Write(path, 0));
        let rest =
            [Edit::Patched(0, 0), Edit::Patched(1, 0), Edit::Patch(0, Some(0)), Edit::Tool(0)];
        texts.iter().chain(&rest).for_each(|edit| project.apply(edit));
        project
    }

    fn apply(&mut self, edit: &Edit) {
        let ws = &self.ws;
        // Makes room for a new entry, whatever stands there or in place of its folder.
        let clear = |path: &str| {
            let folder = path.rsplit_once('/').unwrap().0;
            ws.shell(&format!(
                "[ -d {folder} ] || {{ rm -f {folder}; mkdir {folder}; }}; rm -rf {path}"
            ));
        };
        let is_file =
            |path: &str| ws.path(path).symlink_metadata().is_ok_and(|found| found.is_file());
        match edit {
            Edit::Write(path, value) => {
                if !is_file(path) {
                    clear(path);
                }
                ws.shell(&format!("echo {value} > {path}; touch -d 2020-01-01 {path}"));
            }
            Edit::Remove(path) => clear(path),
            Edit::Move(from, to) if is_file(from) => {
                fs::rename(ws.path(from), ws.path("moving")).unwrap();
                clear(to);
                fs::rename(ws.path("moving"), ws.path(to)).unwrap();
            }
            Edit::Link(path, value) => {
                clear(path);
                ws.symlink(path, ["a.txt", "c.dat", "missing"][usize::from(*value)]);
            }
            Edit::Folder(path) => {
                clear(path);
                fs::create_dir(ws.path(path)).unwrap();
            }
            Edit::ToggleExecutable(path) if is_file(path) => {
                ws.shell(&format!(
                    "if [ -x {path} ]; then chmod -x {path}; else chmod +x {path}; fi"
                ));
            }
            Edit::Move(..) | Edit::ToggleExecutable(_) => {}
            Edit::Patch(n, Some(value)) => ws.write(
                format!("patches/{n}.patch"),
                format!("--- a/{n}\n+++ b/{n}\n@@ -1 +1 @@\n-0\n+patched {value}\n"),
            ),
            Edit::Patch(n, None) => clear(&format!("patches/{n}.patch")),
            Edit::Patched(n, value) => ws.write(format!("lib/{n}"), format!("{value}\n")),
            Edit::Tool(value) => ws.write("tools/root/etc/tool", value.to_string()),
            Edit::Comment => ws.declare("# A comment."),
            Edit::Define(value) => self.define = *value,
            Edit::Gfx(targets) => self.gfx = targets.clone(),
            Edit::SpoilOutput => {
                ws.write("hbuild-out/top/mode", "spoilt");
                ws.write("hbuild-out/copy/stale.txt", "");
            }
        }
    }

    /// The exit status, the digest of each target that was built, and what its folder holds.
    fn build(&self, ws: &Workspace) -> (Option<i32>, Vec<(String, String, String)>) {
        let define = self.define.map(|value| format!("-D mode={value}")).unwrap_or_default();
        let run =
            ws.run(&format!("-k :top :copy :texts :patched --gfx {} {define}", self.gfx.join(",")));
        let list =
            "find . -printf '%p %y %m %l\\n' | sort; find . -type f | sort | xargs -r tail -v";
        let outputs = run.report().outputs.iter().map(|(label, digest)| {
            let content = ws.shell(&format!("cd hbuild-out/{}; {list}", &label[3..]));
            (label.clone(), digest.clone(), content)
        });
        // With several errors, the status depends on which came first.
        (run.status.map(|status| status.min(1)), outputs.collect())
    }

    fn clean_copy(&self) -> Workspace {
        let clean = Workspace::bare();
        self.ws.shell(&format!("cp -a BUILD lib patches src tools '{}'", clean.root.display()));
        clean
    }
}

fn config() -> Config {
    let given = Config::default();
    let is_set = |name| std::env::var_os(name).is_some();
    Config {
        cases: if is_set("PROPTEST_CASES") { given.cases } else { 4 },
        rng_seed: if is_set("PROPTEST_RNG_SEED") { given.rng_seed } else { RngSeed::Fixed(90) },
        max_shrink_iters: 30,
        failure_persistence: None,
        ..given
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn an_incremental_build_equals_a_clean_one(
        rounds in prop::collection::vec(prop::collection::vec(edit(), 1..4), 1..16),
    ) {
        let mut project = Project::new();
        // Only files that have been still for two seconds are known by their stamps.
        std::thread::sleep(Duration::from_millis(2100));
        let (status, outputs) = project.build(&project.ws);
        prop_assert_eq!((status, outputs.len()), (Some(0), 4));
        for edits in &rounds {
            edits.iter().for_each(|edit| project.apply(edit));
            prop_assert_eq!(project.build(&project.ws), project.build(&project.clean_copy()));
        }
    }
}
