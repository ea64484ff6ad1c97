//! What `hbuild fsck` finds, and what a build does about its index by itself.

use super::{blob_holding, listing, says};
use crate::harness::Workspace;

fn built() -> Workspace {
    let ws = Workspace::new();
    ws.write("tools/root/word", "pinned");
    for name in ["lost", "altered", "sound"] {
        ws.genrule(name, &[], &format!("mkdir $OUT/d; echo {name} $(cat /word) > $OUT/d/x"));
    }
    ws.build("//:all");
    ws
}

#[test]
fn each_kind_of_damage_is_named_and_repaired() {
    let ws = built();
    says(ws.build("fsck"), &["1 unpacked toolchain", "no damage"]);
    let [lost, altered] = ["lost pinned", "altered pinned"].map(|line| blob_holding(&ws, line));
    ws.shell(&format!(
        "rm -f {} {1}; echo ALTERED pinned > {1}; touch ../store/v1/blobs/blake3/stray
        for word in ../store/v1/trees/blake3/*/word; do printf edited > $word; done",
        lost.display(),
        altered.display()
    ));
    // Each action has a result under its declared inputs, and one under those that it read.
    let found =
        ["has other content", "stray is no blob", "lacks the blob", "/word is not as", "7 flaws"];
    let before = listing(&ws);
    says(ws.run("fsck --dry-run").exits(1, &[]), &found);
    assert_eq!(listing(&ws), before);

    says(says(ws.build("fsck"), &found), &["removed it", "forgot it", "repaired"]);
    says(ws.build("fsck --dry-run"), &["no damage"]);
    let run = ws.build("//:all");
    assert_eq!(run.labels("ran"), ["//:altered", "//:lost"]);
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    assert_eq!(ws.output("lost/d/x"), "lost pinned\n");
}

/// With a cached analysis, or with a page in the index's log, a build may never read the damaged part.
fn leave_only_the_index(ws: &Workspace) {
    ws.build("gc");
    ws.shell("cd ../store/v1; test ! -s index.sqlite-wal -a ! -e memos.1");
}

const DAMAGE: [&str; 5] = [
    ": > index.sqlite",
    "truncate -s 5000 index.sqlite",
    "echo 'no database at all, but long enough to be taken for one' > index.sqlite",
    // The first page is left, so it opens.
    "yes | dd of=index.sqlite bs=4096 seek=1 count=2 iflag=fullblock conv=notrunc",
    "sed -i 's/CREATE TABLE results/CREATE TABLE resalts/' index.sqlite",
];

#[test]
fn a_build_replaces_a_damaged_index_and_says_so_once() {
    let ws = built();
    for damage in DAMAGE {
        leave_only_the_index(&ws);
        ws.shell(&format!("cd ../store/v1; {damage}"));
        ws.run("//:all").exits(0, &["warning", "index was damaged"]);
        assert_eq!(ws.output("sound/d/x"), "sound pinned\n");
        let next = ws.build("//:all");
        assert!(next.labels("ran").is_empty() && !next.stderr.contains("warning"), "{damage}");
    }
}

#[test]
fn a_damaged_index_is_repaired_with_the_results_that_can_be_saved() {
    let ws = built();
    leave_only_the_index(&ws);
    // The fourth page belongs to the stamps.
    let page = "bs=4096 seek=3 count=1 iflag=fullblock conv=notrunc";
    ws.shell(&format!("yes | dd of=../store/v1/index.sqlite {page}"));
    says(ws.run("fsck --dry-run").exits(1, &[]), &["the index is damaged"]);
    ws.run("gc --dry-run").exits(3, &["index.sqlite is damaged", "hbuild fsck"]);
    says(ws.build("fsck"), &["the index is damaged", "replaced it", "repaired 1 flaw"]);
    let run = ws.build("//:all");
    assert!(run.labels("ran").is_empty() && !run.stderr.contains("warning"), "{}", run.stderr);
}
