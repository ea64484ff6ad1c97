//! How many actions run at once, and which still run after a failure.

use rustix::process::{Signal, kill_process};

use crate::harness::{Workspace, processes_named};

#[test]
fn as_many_actions_run_as_there_are_jobs_and_no_more() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    (0..8).for_each(|n| ws.genrule(&format!("n{n}"), &[], &format!("{sleeper} || echo {n}")));
    let mut running = ws.start("//:all -j 3");
    for left in (1..=8).rev() {
        running.wait_for(|_| processes_named(&sleeper).len() >= left.min(3));
        let sleepers = processes_named(&sleeper);
        assert_eq!(sleepers.len(), left.min(3));
        kill_process(sleepers[0], Signal::TERM).unwrap();
        running.wait_for(|_| !processes_named(&sleeper).contains(&sleepers[0]));
    }
    assert_eq!(running.finish().succeeds().ran("genrule"), 8);
}

#[test]
fn a_failure_stops_the_other_actions() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    ws.genrule("endless", &[], &sleeper);
    ws.genrule("bad", &[], "false");
    let run = ws.run(":endless :bad -j 2").exits(1, &["error: //:bad"]);
    assert_eq!(run.stderr.matches("error:").count(), 1);
    assert!(processes_named(&sleeper).is_empty());
}

#[test]
fn keep_going_builds_all_that_can_be_built() {
    let ws = Workspace::new();
    ws.genrule("bad1", &[], "exit 1");
    ws.genrule("bad2", &[], "exit 2");
    ws.genrule("after", &[":bad1"], "true");
    ws.genrule("early", &[], "echo early > $OUT/x");
    ws.genrule("good", &[":early"], "cp $SRCS/x $OUT");
    let run =
        ws.run("-k -j 1 :bad1 :bad2 :after :good").exits(1, &["error: //:bad1", "error: //:bad2"]);
    assert_eq!(run.labels("failed"), ["//:bad1", "//:bad2"]);
    assert_eq!(Vec::from_iter(run.report().outputs.keys()), ["//:good"]);
    assert_eq!(
        (run.stdout.as_str(), ws.output("good/x").as_str()),
        ("hbuild-out/good\n", "early\n")
    );
}
