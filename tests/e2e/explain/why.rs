//! `hbuild why` and `--dry-run`, on actions without compilers.

use super::why;
use crate::harness::Workspace;

/// `//:last` needs `//:first`, which needs a patched folder.
fn chain(flag: &str, patches: &[&str]) -> String {
    format!(
        r#"patch(name = "patched", src = "src", patches = {patches:?})
genrule(name = "first", toolchain = "//tools:sh", srcs = [":patched"], cmd = "echo {flag} | cat - $SRCS/* > $OUT/x")
genrule(name = "last", toolchain = "//tools:sh", srcs = [":first"], cmd = "cp $SRCS/x $OUT")"#
    )
}

fn built_chain() -> Workspace {
    let ws = Workspace::new();
    ws.write("src/a.h", "one\n");
    ws.write("src/b.h", "two\n");
    ws.write("b.patch", "--- a/b.h\n+++ b/b.h\n@@ -1 +1 @@\n-two\n+three\n");
    ws.write("BUILD", chain("-O2", &["b.patch"]));
    ws.build(":last");
    ws
}

#[test]
fn the_change_comes_first_however_far_back_it_lies() {
    let ws = built_chain();
    assert_eq!(why(&ws, ":last")[0], "nothing like it was built in this workspace before");
    let after = |change: &dyn Fn()| {
        change();
        ws.build(":last");
        why(&ws, ":last")
    };
    let header = after(&|| ws.write("src/a.h", "uno\n"));
    assert_eq!(
        header,
        ["src/a.h changed", "  2 genrule, 1 patch in //:first, //:last, //:patched"]
    );
    let flag = after(&|| ws.write("BUILD", chain("-O3", &["b.patch"])));
    assert_eq!(flag, ["`-O2` is now `-O3` in the command", "  2 genrule in //:first, //:last"]);
    let patch = after(&|| {
        ws.write("a.patch", "--- a/a.h\n+++ b/a.h\n@@ -1 +1 @@\n-uno\n+un\n");
        ws.write("BUILD", chain("-O3", &["a.patch", "b.patch"]));
    });
    assert_eq!((patch[0].as_str(), patch.len()), ("a.patch was added", 2));
    let tool = after(&|| ws.write("tools/root/etc/motd", ""));
    assert_eq!(tool[0], "tools/root/etc/motd was added");
    assert!(after(&|| ())[0].starts_with("Nothing ran"));
}

#[test]
fn the_messages_of_a_current_result_outlast_a_collection() {
    let ws = Workspace::new();
    ws.write("src/deep/a.h", "one");
    ws.genrule("copy", &["src"], "cp $SRCS/deep/a.h $OUT");
    ws.build(":copy");
    ws.build("gc --max-age 0");
    ws.build(":copy");
    ws.write("src/deep/a.h", "two");
    ws.build(":copy");
    assert_eq!(why(&ws, ":copy")[0], "src/deep/a.h changed");
}

#[test]
fn a_first_patch_is_not_taken_for_an_edit() {
    let ws = built_chain();
    for patches in [&[][..], &["b.patch"]] {
        ws.write("BUILD", chain("-O1", patches));
        ws.write("src/a.h", "uno\n");
        ws.build(":last");
    }
    let lines = why(&ws, ":last");
    assert_eq!((lines[0].as_str(), lines.len()), ("b.patch was added", 2));
}

#[test]
fn a_dependency_that_was_built_on_its_own_still_leads_to_its_change() {
    let ws = built_chain();
    ws.write("src/a.h", "uno\n");
    ws.build(":first");
    ws.build(":last");
    assert_eq!(why(&ws, ":last"), ["src/a.h changed", "  1 genrule in //:last"]);
    ws.run("why :lost").exits(2, &["no record of a build of :lost", "did you mean `//:last`?"]);
}

#[test]
fn many_causes_are_cut_short_unless_all_are_asked_for() {
    let ws = Workspace::new();
    (0..12).for_each(|n| ws.genrule(&format!("n{n}"), &[&format!("{n}.txt")], "cp $SRCS $OUT"));
    for round in 0..2 {
        (0..12).for_each(|n| ws.write(format!("{n}.txt"), format!("{n} {round}")));
        ws.build(":all");
    }
    assert!(why(&ws, "").last().unwrap().ends_with("with 12 causes"));
    assert_eq!(why(&ws, ":n7"), ["7.txt changed", "  1 genrule in //:n7"]);
    assert_eq!(ws.build("why --all").stdout.matches(".txt changed").count(), 12);
    let json: serde_json::Value = serde_json::from_str(&ws.build("why --json").stdout).unwrap();
    assert_eq!(json["causes"].as_array().unwrap().len(), 12);
}

#[test]
fn a_moved_pin_is_named_by_its_package() {
    let ws = Workspace::bare().with_shared_store();
    let token = &ws.token;
    ws.symlink("links/usr/bin/sh", "busybox");
    let build = |packages: &str| {
        ws.write(
            "BUILD",
            format!(
                r#"apt_packages(name = "packages", packages = [{packages}])
toolchain(name = "sh", layers = [":packages", "links"])
genrule(name = "x", toolchain = ":sh", cmd = "echo {token}; [ ! -e /etc/services ] || echo found")"#
            ),
        );
        ws.build("lock");
        ws.build(":x");
    };
    build(r#""busybox-static""#);
    build(r#""busybox-static", "netbase""#);
    let lines = why(&ws, ":x");
    assert!(
        lines[0].starts_with("the package netbase ") && lines[0].ends_with(" was added"),
        "{lines:?}"
    );
    assert_eq!(lines.last().unwrap(), "  so /etc/services was added: 1 genrule in //:x");
}

#[test]
fn another_machines_report_is_enough_to_compare_with() {
    let here = built_chain();
    let there = Workspace::new();
    here.shell(&format!("cp -r BUILD b.patch src '{}'", there.root.display()));
    let report = there.outside("there.json");
    let build = || there.build(&format!(":last --report {}", report.display()));
    build();
    let against = format!("why :last --against {}", report.display());
    assert!(here.build(&against).stdout.starts_with("Every key and output is the same"));

    there.write("src/a.h", "uno\n");
    build();
    assert!(there.build(":last").report().journal.is_some());
    assert!(here.run(&against).exits(1, &[]).stdout.starts_with("src/a.h changed\n"));
    here.run("why --against BUILD").exits(2, &["BUILD is not the report of a build"]);
}

#[test]
fn a_dry_run_runs_nothing_and_says_what_would() {
    let ws = built_chain();
    ws.write("src/a.h", "uno\n");
    let run = ws.run("--dry-run :last").exits(0, &["src/a.h changed", "1 action would run, 2 may"]);
    let lines: Vec<_> = run.stdout.lines().map(str::trim_end).collect();
    assert!(lines[0].starts_with("would run: //:patched patch"), "{lines:?}");
    assert_eq!(lines[1..], ["may run:   //:first genrule", "may run:   //:last genrule"]);
    assert_eq!((run.labels("ran").len(), ws.output("last/x")), (0, "-O2\none\nthree\n".into()));
    assert_eq!(ws.build(":last").labels("ran").len(), 3);
    assert_eq!(ws.run("-n :last").exits(0, &["0 actions would run"]).stdout, "");
    ws.run("lock --dry-run").exits(2, &["has no dry run"]);
}
