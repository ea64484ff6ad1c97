//! Every sort of file survives the way from a source, through actions, to the output.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::harness::{User, Workspace};

/// Copies the folder `in` through two actions, and compares the result with it.
fn round_trip(ws: &Workspace) {
    ws.genrule("first", &["in"], "cp -a $SRCS/. $OUT");
    ws.genrule("second", &[":first"], "cp -a $SRCS/. $OUT");
    ws.build(":second");
    ws.shell("diff -r --no-dereference in hbuild-out/second");
}

#[test]
fn odd_names_survive() {
    let ws = Workspace::new();
    let long = "n".repeat(255);
    let names =
        ["a b", "-rf", "new\nline", "ünï/cödé", "$(x)'\"\\*", ".hidden", "\u{10ffff}", &long];
    names.iter().for_each(|name| ws.write(Path::new("in").join(name), name));
    ws.write(OsStr::from_bytes(b"in/latin\xe9\xff"), "not UTF-8");
    round_trip(&ws);
}

#[test]
fn symlinks_empty_things_and_executable_bits_survive() {
    let ws = Workspace::new();
    ws.shell("mkdir -p in/empty/inner; cd in; touch nothing tool; chmod 700 tool");
    ws.shell("cd in; ln -s tool link; ln -s missing dangling; ln -s empty folder; ln -s loop loop");
    round_trip(&ws);
    assert_eq!(ws.shell("cd hbuild-out/second; stat -c %a tool nothing"), "755\n644");
}

#[test]
fn a_changed_mode_or_link_or_empty_folder_rebuilds() {
    let ws = Workspace::new();
    ws.shell("mkdir in; touch in/a; ln -s a in/link");
    round_trip(&ws);
    for edit in ["chmod +x in/a", "ln -sfn b in/link", "mkdir in/new"] {
        ws.shell(edit);
        assert_eq!(ws.build(":second").ran("genrule"), 2, "{edit}");
    }
}

#[test]
fn a_source_symlink_cannot_leave_the_workspace() {
    let ws = Workspace::new();
    ws.write(ws.outside("secret"), "");
    ws.genrule("x", &["in"], "true");
    for target in [ws.outside("secret"), "../../secret".into()] {
        ws.shell("rm -rf in");
        ws.symlink("in/link", target);
        ws.run(":x").exits(2, &["in/link", "leaves"]);
    }
}

#[test]
fn outputs_that_an_action_locked_are_still_collected() {
    let ws = Workspace::new().run_by(User::Ordinary);
    ws.genrule(
        "x",
        &[],
        "mkdir $OUT/d /tmp/d; echo x > $OUT/d/x; touch /tmp/d/x; chmod 0 $OUT/d/x $OUT/d /tmp/d",
    );
    ws.build(":x");
    assert_eq!(ws.output("x/d/x"), "x\n");
    assert_eq!(ws.store.join("v1/tmp").read_dir().unwrap().count(), 0);
}

#[test]
fn a_pipe_is_refused_as_a_source_and_as_an_output() {
    let ws = Workspace::new();
    ws.shell("mkdir in; mkfifo in/pipe");
    ws.genrule("reads", &["in"], "true");
    ws.genrule("writes", &[], "mkfifo $OUT/pipe");
    ws.run(":reads").exits(2, &["pipe is not a file"]);
    ws.run(":writes").exits(1, &["pipe is not a file"]);
}

#[test]
fn large_files_are_streamed() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "dd if=/dev/zero of=$OUT/x bs=1M count=200; cat $OUT/x");
    let peak = ws.build(":x").report().peak_rss_bytes;
    assert_eq!(ws.path("hbuild-out/x/x").metadata().unwrap().len(), 200 << 20);
    assert!(peak < 150 << 20, "{peak}");
}
