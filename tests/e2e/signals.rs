//! Signals end hbuild at every stage, and what was finished is kept.

use rustix::process::{Signal, kill_process};

use crate::harness::{Server, Workspace, processes_named};

/// `//:slow` sleeps until it is killed, once `//:quick` is built.
fn quick_then_slow() -> (Workspace, String) {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    ws.genrule("quick", &[], "touch $OUT/x");
    ws.genrule("slow", &[":quick"], &format!("{sleeper} || true"));
    (ws, sleeper)
}

#[test]
fn each_signal_ends_a_build_with_a_report_and_keeps_finished_work() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let (ws, sleeper) = quick_then_slow();
        let mut running = ws.start_under(&["env", "--default-signal"], ":slow", |command| command);
        running.wait_for(|_| !processes_named(&sleeper).is_empty());
        running.signal(signal);
        let run = running.finish().exits(130, &["interrupted"]);
        assert_eq!((run.report().exit_status, run.ran("genrule")), (130, 1));
        assert_eq!(ws.build(":quick").ran("genrule"), 0);
    }
}

#[test]
fn failures_that_keep_going_passed_over_are_shown_after_an_interruption() {
    let (ws, sleeper) = quick_then_slow();
    ws.genrule("bad", &[], "echo evidence; false");
    ws.genrule("later", &[":slow"], &format!("{sleeper}1"));
    let mut running = ws.start("-k -j 2 :bad :later");
    // The scheduler knows of the failure once it has started a step that became ready after it.
    running.wait_for(|running| running.stderr().contains("failed after"));
    running.wait_for(|_| !processes_named(&sleeper).is_empty());
    kill_process(processes_named(&sleeper)[0], Signal::TERM).unwrap();
    running.wait_for(|_| !processes_named(&format!("{sleeper}1")).is_empty());
    running.signal(Signal::INT);
    running.finish().exits(130, &["error: //:bad", "evidence", "interrupted"]);
}

#[test]
fn nohup_is_honoured() {
    let (ws, sleeper) = quick_then_slow();
    let mut running = ws.start_under(&["nohup"], ":slow", |command| command);
    running.wait_for(|_| !processes_named(&sleeper).is_empty());
    running.signal(Signal::HUP);
    kill_process(processes_named(&sleeper)[0], Signal::TERM).unwrap();
    running.finish().succeeds();
}

#[test]
fn a_stalled_download_or_lock_can_be_interrupted() {
    for args in [":file", "lock"] {
        let ws = Workspace::bare();
        let server = Server::start(ws.outside("served"));
        ws.write("hbuild.toml", format!("mirrors.debian = '{}/stall'", server.url()));
        ws.declare("apt_packages(name = 'packages', packages = ['dash'])");
        let sha256 = "0".repeat(64);
        ws.declare(&format!(
            "fetch(name = 'file', urls = ['mirror://debian/a.tar'], sha256 = '{sha256}')"
        ));
        let mut running = ws.start(args);
        running.wait_for(|_| server.connections() > 0);
        running.signal(Signal::INT);
        running.finish().exits(130, &["interrupted"]);
        assert!(!ws.path("hbuild.lock").exists());
    }
}

#[test]
fn loading_the_workspace_can_be_interrupted() {
    let ws = Workspace::bare();
    ws.shell("rm hbuild.toml; mkfifo hbuild.toml");
    let running = ws.start("//:x");
    // Opening a pipe waits for its reader, which then waits for data.
    let _pipe = std::fs::OpenOptions::new().write(true).open(ws.path("hbuild.toml")).unwrap();
    running.signal(Signal::TERM);
    running.finish().exits(130, &["interrupted"]);
}
