//! The output of an action while it runs, and after it has been stopped.

use rustix::process::Signal;

use crate::harness::{Workspace, processes_named, wait_until};

#[test]
fn a_running_action_is_shown_followed_and_kept_when_interrupted() {
    let ws = Workspace::new();
    let sleep = format!("sleep {}", &ws.token[8..]);
    let script = format!("echo first; echo half >$OUT/made; {sleep} || echo second; sleep 1000");
    ws.genrule("x", &[], &script);
    ws.genrule("other", &[], "true");
    let mut build = ws.start(":x -v");
    build.wait_for(|it| it.stderr().contains("//:x genrule\nfirst\n"));
    assert_eq!(ws.build("log :x").stdout, "first\n");
    ws.run("log :other").exits(2, &["no record of a build"]);

    let mut follower = ws.start("log :x --follow");
    follower.wait_for(|it| it.stdout() == "first\n");
    wait_until(|| !processes_named(&sleep).is_empty());
    rustix::process::kill_process(processes_named(&sleep)[0], Signal::KILL).unwrap();
    follower.wait_for(|it| it.stdout().ends_with("second\n"));
    build.signal(Signal::INT);
    build.finish().exits(130, &[]);
    let followed = follower.finish().succeeds().stdout;

    assert_eq!(ws.build("log :x --follow").exits(0, &["(stopped)"]).stdout, followed);
    assert_eq!(ws.build("shell :x -- cat /build/out/made").stdout, "half\n");
    ws.build(":other");
    assert_eq!(ws.shell("find ../store/v1/journal -name 'running-*'"), "");
}
