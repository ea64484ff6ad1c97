//! `hbuild-out`: it always shows the last build, and nothing done to it harms anything else.

use crate::harness::Workspace;

const RULE: &str = "genrule(name = 'b', toolchain = '//tools:sh', cmd = 'echo built > $OUT/file')";

#[test]
fn edits_to_an_output_are_undone_without_a_rebuild() {
    let ws = Workspace::new();
    ws.declare(RULE);
    ws.build(":b");
    for edit in
        ["echo wrong > file", "rm file", "touch stale", "chmod +x file", "rm -r ../../hbuild-out"]
    {
        ws.shell(&format!("cd hbuild-out/b; {edit}"));
        assert_eq!(ws.build(":b").ran("genrule"), 0);
        assert_eq!(
            ws.shell("cd hbuild-out/b; stat -c '%n %a' *; cat file"),
            "file 644\nbuilt",
            "{edit}"
        );
    }
}

#[test]
fn a_symlink_on_the_way_is_replaced_and_never_followed() {
    for link in ["hbuild-out", "hbuild-out/a", "hbuild-out/a/b", "hbuild-out/.gitignore"] {
        let ws = Workspace::new();
        ws.write("a/BUILD", RULE);
        ws.shell("mkdir -p ../mine/a/b ../mine/b; touch ../mine/a/b/keep ../mine/b/keep");
        let before = ws.shell("ls -lR ../mine");
        ws.symlink(link, ws.outside("mine"));
        ws.build("//a:b");
        assert_eq!(ws.output("a/b/file"), "built\n");
        assert_eq!(ws.shell("ls -lR ../mine"), before, "{link}");
    }
}

#[test]
fn a_stale_file_on_the_way_is_replaced_but_a_users_file_is_not() {
    let ws = Workspace::new();
    ws.write("a/BUILD", RULE);
    ws.write("hbuild-out", "mine");
    ws.run("//a:b").exits(2, &["hbuild-out is not a folder"]);
    ws.shell("rm hbuild-out; mkdir hbuild-out; touch hbuild-out/a");
    ws.build("//a:b");
    assert_eq!(ws.output("a/b/file"), "built\n");
}

#[test]
fn outputs_that_overlap_are_bad_input() {
    let ws = Workspace::new();
    ws.write("a/BUILD", RULE);
    ws.genrule("a", &[], "true");
    ws.genrule("a-b", &[], "true");
    ws.run("//:a //:a-b //a:b").exits(2, &["`//:a` and `//a:b` overlap"]);
    ws.build("lock");
    assert_eq!(ws.build("//:a //:a-b :a").stdout, "hbuild-out/a\nhbuild-out/a-b\n");
    ws.run(":a --store hbuild-out/a/store").exits(2, &["among the outputs"]);
}

#[test]
fn outputs_are_neither_globbed_nor_seen_by_git() {
    let ws = Workspace::new();
    ws.write("a.txt", "a");
    ws.declare("genrule(name = 'x', toolchain = '//tools:sh', srcs = glob(['**/*.txt']), cmd = 'cat $SRCS > $OUT/x.txt')");
    ws.build(":x");
    assert_eq!(ws.build(":x").ran("genrule"), 0);
    assert_eq!(
        ws.shell("git init -q; git status --porcelain"),
        "?? BUILD\n?? a.txt\n?? hbuild.toml\n?? tools/"
    );
}

#[test]
fn a_copy_that_a_killed_build_left_half_done_is_removed() {
    let ws = Workspace::new();
    ws.declare(RULE);
    ws.write("hbuild-out/.hbuild:new/new/half", "");
    ws.build(":b");
    assert_eq!(ws.shell("cd hbuild-out; find . -type f | sort"), "./.gitignore\n./b/file");
}

#[test]
fn a_toolchain_is_copied_out_only_if_it_is_named() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "true");
    for _analysed_or_cached in 0..2 {
        assert_eq!(ws.build("//...").stdout, "hbuild-out/x\n");
        assert!(!ws.path("hbuild-out/tools/sh").exists());
    }
    ws.build("//... //tools:sh");
    assert!(ws.path("hbuild-out/tools/sh/usr/bin/busybox").exists());
}
