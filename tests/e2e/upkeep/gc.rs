//! What `hbuild gc` removes, and what it must not.

use std::fs::File;

use rustix::process::{Signal, kill_process};

use super::{age, listing, mebibytes, says, three_large_targets};
use crate::harness::{User, Workspace, processes_named};

#[test]
fn what_was_used_longest_ago_goes_first() {
    let ws = three_large_targets();
    ws.build(":a :b :c");
    age(&ws, "1 hour");
    // A hit is a use too.
    assert_eq!(ws.build(":a").ran("genrule"), 0);
    ws.shell("rm -r hbuild-out");
    let before = listing(&ws);
    let plan = says(ws.build("gc --max-size 9M --dry-run"), &["would go", "Would free"]);
    assert_eq!(listing(&ws), before);

    let done = says(ws.build("gc --max-size 9M"), &["held to 9.0 MiB", "Freed"]);
    assert!(plan.stdout.lines().skip(2).take(2).eq(done.stdout.lines().skip(2).take(2)));
    assert!(mebibytes(&ws) <= 9 && done.stderr.is_empty(), "{}", done.stderr);
    says(ws.build("fsck"), &["no damage"]);
    assert_eq!(ws.build(":a :b :c").labels("ran"), ["//:b", "//:c"]);
}

#[test]
fn current_outputs_and_their_no_op_outlive_any_age() {
    let ws = Workspace::new();
    ws.genrule("inner", &["a.txt"], "cp $SRCS $OUT/inner");
    ws.genrule("top", &[":inner"], "cat $SRCS/inner $SRCS/inner > $OUT/top");
    for content in ["old", "new"] {
        ws.write("a.txt", content);
        ws.build(":top");
    }
    age(&ws, "29 days");
    says(ws.build("gc"), &["held to 30d", "Freed 0 B"]);
    ws.build("gc --max-age 0");
    assert!(!listing(&ws).contains("./trees/"));
    assert!(ws.build(":top").labels("ran").is_empty());
    ws.write("a.txt", "old");
    assert_eq!(ws.build(":top").ran("genrule"), 2);

    // Only a size can take the results, and not even that takes the outputs' files.
    ws.build("gc --max-size 0");
    assert!(super::blob_holding(&ws, "oldold").is_file());
    assert_eq!((ws.build(":top").ran("genrule"), ws.output("top/top")), (2, "oldold".into()));
    ws.shell("rm -r hbuild-out");
    ws.build("gc --max-size 0");
    assert!(!listing(&ws).contains("./blobs/"), "{}", listing(&ws));
}

#[test]
fn a_hit_keeps_the_compiles_inside_it_young() {
    let ws = Workspace::new().with_c_compiler();
    ws.write("src/a.c", "int a;");
    ws.write("src/b.c", "int b;");
    ws.genrule("x", &["src"], "cc -c $SRCS/a.c -o $OUT/a.o; cc -c $SRCS/b.c -o $OUT/b.o");
    ws.build(":x");
    age(&ws, "40 days");
    assert!(ws.build(":x").report().journal.is_some());
    ws.build("gc");
    ws.build("why :x");
    ws.build("log :x");
    ws.write("src/b.c", "int edited;");
    let run = ws.build(":x");
    assert_eq!((run.ran("host-compile"), run.count("host-compile", None, "cached")), (1, 1));
}

#[test]
fn a_running_build_loses_nothing_and_is_not_waited_for() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    ws.genrule("unused", &[], "echo unused > $OUT/x");
    ws.genrule("hit", &[], "mkdir $OUT/d; echo hit > $OUT/d/x");
    ws.genrule("made", &[":hit"], "echo made > $OUT/x");
    ws.genrule("slow", &[":made"], &format!("{sleeper} || true; cat $SRCS/x > $OUT/x"));
    ws.genrule("top", &[":hit", ":made", ":slow"], "find $SRCS -type f -exec cat {} + > $OUT/x");
    ws.build(":hit :unused");
    ws.shell("rm -r hbuild-out");

    let mut running = ws.start(":top");
    running.wait_for(|_| !processes_named(&sleeper).is_empty());
    ws.run("gc --max-size 1M").exits(0, &["above its limit", "1 running build"]);
    says(ws.build("fsck"), &["1 unpacked toolchain", "no damage"]);
    kill_process(processes_named(&sleeper)[0], Signal::TERM).unwrap();
    let run = running.finish().succeeds();
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    assert_eq!((run.ran("genrule"), ws.output("top/x")), (3, "hit\nmade\nmade\n".into()));
    assert_eq!(ws.build(":top :unused").labels("ran"), ["//:unused"]);
}

#[test]
fn a_toolchain_that_is_unpacked_again_stays_for_those_who_have_it_mounted() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    ws.write("tools/root/etc/word", "pinned");
    ws.genrule("slow", &[], &format!("{sleeper} || true; cp /etc/word $OUT"));
    ws.genrule("other", &[], "true");
    let mut running = ws.start(":slow");
    running.wait_for(|_| !processes_named(&sleeper).is_empty());
    ws.shell("touch ../store/v1/trees/blake3/*/usr");
    ws.build(":other");
    kill_process(processes_named(&sleeper)[0], Signal::TERM).unwrap();
    running.finish().succeeds();
    assert_eq!(ws.output("slow/word"), "pinned");
    ws.build("gc --max-age 0");
    assert_eq!(ws.shell("ls ../store/v1/trees/blake3"), "");
}

#[test]
fn failures_go_first_unless_they_are_in_use_and_records_age() {
    let ws = three_large_targets().run_by(User::Ordinary);
    ws.build(":a");
    ws.shell(
        "rm -r hbuild-out; cd ../store/v1; mkdir -p failed/idle/locked failed/open journal/w logs
        head -c 8M /dev/zero > failed/idle/locked/core; touch failed/open/file
        touch journal/w/new; touch -d '2 days ago' journal/w/old logs/0123456789abcdef.log
        chown -R --reference=. .; chmod 500 failed/idle/locked",
    );
    let open = File::open(ws.store.join("v1/failed/open")).unwrap();
    open.lock().unwrap();
    says(ws.build("gc --max-size 14M --max-age 1d"), &["failed actions", "logs", "build journals"]);
    let left = ws.shell("cd ../store/v1; ls -d failed/* journal/w/*; ls logs tmp");
    assert_eq!(left, "failed/open\njournal/w/new\nlogs:\n\ntmp:");
    assert_eq!(ws.build(":a").ran("genrule"), 0);
}

#[test]
fn a_disk_with_no_room_at_all_can_be_collected() {
    let ws = three_large_targets();
    let script = r#"mkdir $HBUILD_STORE; mount -t tmpfs -o size=24m none $HBUILD_STORE
        "$@" :a; rm -r hbuild-out
        ! cat /dev/zero > $HBUILD_STORE/filler
        "$@" gc --max-size 1M; du -sm $HBUILD_STORE/v1 | cut -f 1 > left
        exec "$@" :b"#;
    let wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", script, "sh"];
    ws.write("tools/root/padding", vec![1; 2 << 20]);
    ws.write("BUILD", ws.read("BUILD").replace("echo b; head -c 4194000", "echo b; head -c 9"));
    ws.start_under(&wrapper, "", |command| command).finish().succeeds();
    assert_eq!(ws.read("left"), "1\n");
}

#[test]
fn no_store_and_bad_limits_are_told() {
    let ws = Workspace::bare();
    says(ws.build("gc -C .."), &["Freed 0 B"]);
    assert!(!ws.store.exists());
    ws.run("gc --max-age 30").exits(2, &["90min, 12h, 30d or 2w"]);
    ws.run("gc --max-size 50").exits(2, &["give a unit"]);
}
