//! Passes of tests travel through the cache, and failures do not.

use rustix::process::{Signal, kill_process};

use super::{Fleet, HIT};
use crate::harness::processes_named;

#[test]
fn a_second_runner_repeats_only_the_tests_that_failed() {
    let fleet = Fleet::new();
    for (name, cmd) in [("good", "echo all is well"), ("bad", "false")] {
        fleet.ws.declare(&format!(
            r#"sh_test(name = {name:?}, toolchain = "//tools:sh", cmd = {cmd:?})"#
        ));
    }
    assert_eq!(fleet.start("a", "test //...", &[]).finish().exits(1, &[]).ran("test"), 1);
    let second = fleet.start("b", "test //...", &[]).finish().exits(1, &[]);
    assert_eq!([HIT, "failed"].map(|status| second.count("test", None, status)), [1, 1]);
    assert!(fleet.ws.output("tests:junit.xml").contains("all is well"));
    assert_eq!(fleet.build("b", "test --rerun :good").ran("test"), 1);
}

#[test]
fn gc_does_not_revive_the_pass_of_a_test_that_has_failed_since() {
    let fleet = Fleet::new();
    let sleeper = format!("sleep 9999.{}", fleet.ws.token);
    let cmd = format!("{sleeper} || [ $? = 143 ]");
    fleet.ws.declare(&format!(r#"sh_test(name = "a", toolchain = "//tools:sh", cmd = {cmd:?})"#));
    // It passes if it is sent SIGTERM. A cached pass would start no sleeper, and fail the wait.
    let run = |args, signal, status| {
        let mut running = fleet.start("a", args, &[]);
        running.wait_for(|_| !processes_named(&sleeper).is_empty());
        kill_process(processes_named(&sleeper)[0], signal).unwrap();
        running.finish().exits(status, &[]);
    };
    run("test :a", Signal::TERM, 0);
    run("test :a --rerun", Signal::KILL, 1);
    assert!(fleet.start("a", "gc --max-size 0", &[]).finish().succeeds().stdout.contains("logs"));
    run("test :a", Signal::TERM, 0);
    assert_eq!(fleet.build("a", "test :a").count("test", None, "cached"), 1);
}
