//! What reruns after a change, and what the store does when it is harmed.

use std::fs;
use std::path::PathBuf;

use crate::harness::Workspace;

/// `//:size` counts the bytes of a file, and `//:top` reads that count.
fn chain() -> Workspace {
    let ws = Workspace::new();
    ws.write("a.txt", "one");
    ws.genrule("size", &["a.txt"], "wc -c < $SRCS > $OUT/size");
    ws.genrule("top", &[":size"], "echo size $(cat $SRCS/size) > $OUT/top");
    ws
}

fn blob_holding(ws: &Workspace, content: &str) -> PathBuf {
    ws.shell(&format!("find ../store/v1/blobs -type f -size -20c | xargs grep -lx '{content}'"))
        .into()
}

#[test]
fn a_second_build_runs_nothing() {
    let ws = chain();
    let (first, second) = (ws.build(":top"), ws.build(":top -j 7 --memory 3G -k"));
    assert_eq!((first.ran("genrule"), second.count("genrule", None, "cached")), (2, 2));
    assert!(second.labels("ran").is_empty());
    assert_eq!(first.digest("//:top"), second.digest("//:top"));
    assert_eq!(ws.output("top/top"), "size 3\n");
}

#[test]
fn an_unchanged_output_stops_the_rebuild() {
    let ws = chain();
    ws.build(":top");
    ws.write("a.txt", "two");
    assert_eq!(ws.build(":top").labels("ran"), ["//:size"]);
    ws.write("a.txt", "three");
    assert_eq!(ws.build(":top").labels("ran"), ["//:size", "//:top"]);
    ws.write("a.txt", "one");
    assert_eq!(ws.build(":top").ran("genrule"), 0);
    assert_eq!(ws.output("top/top"), "size 3\n");
}

#[test]
fn a_moved_workspace_keeps_its_hits() {
    let (first, mut second) = (chain(), chain());
    first.build(":top");
    second.store = first.store.clone();
    assert_eq!(second.build(":top").ran("genrule"), 0);
    assert_eq!(second.output("top/top"), "size 3\n");
}

#[test]
fn a_toolchain_rebuilds_what_has_read_its_changed_file() {
    let ws = chain();
    ws.build(":size");
    ws.write("tools/root/etc/new", "");
    assert_eq!(ws.build(":size").ran("genrule"), 0);
    ws.shell("echo >>tools/root/usr/bin/busybox");
    assert_eq!(ws.build(":size").ran("genrule"), 1);
}

#[test]
fn failures_are_not_cached() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "touch $OUT/half; exit 7");
    for _ in 0..2 {
        let run = ws.run(":x").exits(1, &["exit status 7"]);
        assert_eq!(run.count("genrule", None, "failed"), 1);
        assert!(!ws.path("hbuild-out/x").exists());
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_seen() {
    let ws = Workspace::new();
    ws.write("a.txt", "one");
    ws.genrule("x", &["a.txt"], "cp $SRCS $OUT/x");
    // Only a file that has been still for two seconds is trusted by its stamp.
    std::thread::sleep(std::time::Duration::from_millis(2100));
    ws.build(":x");
    ws.shell("touch -r a.txt ../time; printf two > a.txt; touch -r ../time a.txt");
    ws.build(":x");
    assert_eq!(ws.output("x/x"), "two");
}

#[test]
fn a_deleted_or_damaged_blob_is_rebuilt() {
    for replacement in [None, Some("size 9\n"), Some("")] {
        let ws = chain();
        let digest = ws.build(":top").digest("//:top").to_owned();
        let blob = ws.path(blob_holding(&ws, "size 3"));
        fs::remove_file(&blob).unwrap();
        replacement.inspect(|content| ws.write(&blob, content));
        fs::remove_dir_all(ws.path("hbuild-out")).unwrap();
        let run = ws.build(":top");
        assert_eq!((run.labels("ran"), run.digest("//:top")), (vec!["//:top"], &*digest));
        assert_eq!([ws.output("top/top"), ws.read(blob)], ["size 3\n"; 2]);
    }
}

#[test]
fn a_damaged_input_is_never_used() {
    let ws = chain();
    ws.build(":size");
    let blob = ws.path(blob_holding(&ws, "3"));
    fs::remove_file(&blob).unwrap();
    ws.write(blob, "9\n");
    ws.build(":top");
    assert_eq!(ws.output("top/top"), "size 3\n");
}

#[test]
fn a_store_without_its_blobs_or_its_index_recovers() {
    for part in ["blobs", "trees", "index.sqlite*"] {
        let ws = chain();
        ws.build(":size");
        ws.shell(&format!("rm -rf ../store/v1/{part}"));
        ws.build(":top");
        assert_eq!(ws.output("top/top"), "size 3\n");
    }
}

#[test]
fn several_processes_share_a_new_store_and_a_workspace() {
    let ws = Workspace::new();
    for n in 0..12 {
        ws.genrule(&format!("n{n}"), &[], &format!("mkdir $OUT/d; echo {n} > $OUT/d/n"));
    }
    let running: Vec<_> = (0..6).map(|_| ws.start("//:all")).collect();
    let runs: Vec<_> = running.into_iter().map(|running| running.finish().succeeds()).collect();
    assert!(runs.iter().all(|run| run.report().outputs == runs[0].report().outputs));
    assert_eq!(ws.shell("cat hbuild-out/n*/d/n | sort -u | wc -l"), "12");
    assert_eq!(ws.build("//:all").ran("genrule"), 0);
}

#[test]
fn an_edited_copy_of_the_toolchain_is_never_used() {
    let ws = Workspace::new();
    ws.write("tools/root/word", "pinned");
    ws.genrule("first", &[], "true");
    ws.genrule("second", &[], "cp /word $OUT");
    ws.build(":first");
    ws.shell("for word in ../store/v1/trees/blake3/*/word; do test -f $word; printf edited > $word; done");
    ws.build(":second");
    assert_eq!(ws.output("second/word"), "pinned");
}
