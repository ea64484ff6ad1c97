//! How many actions run at once, and which still run after a failure.

use rustix::process::{Signal, kill_process};

use crate::harness::{Running, Workspace, processes_named};

/// Ends the `total` sleepers of a build one by one, and expects `most` of them at a time.
fn expect_at_once(mut running: Running, sleeper: &str, most: usize, total: usize) {
    for left in (1..=total).rev() {
        running.wait_for(|_| processes_named(sleeper).len() >= left.min(most));
        let sleepers = processes_named(sleeper);
        assert_eq!(sleepers.len(), left.min(most));
        kill_process(sleepers[0], Signal::TERM).unwrap();
        running.wait_for(|_| !processes_named(sleeper).contains(&sleepers[0]));
    }
    assert_eq!(running.finish().succeeds().ran("genrule"), total);
}

#[test]
fn as_many_actions_run_as_there_are_jobs_and_no_more() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    (0..8).for_each(|n| ws.genrule(&format!("n{n}"), &[], &format!("{sleeper} || echo {n}")));
    expect_at_once(ws.start("//:all -j 3"), &sleeper, 3, 8);
}

#[test]
fn the_memory_that_actions_needed_last_time_limits_how_many_run() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    (0..6)
        .for_each(|n| ws.genrule(&format!("n{n}"), &["script"], &format!("sh $SRCS || echo {n}")));
    ws.write("script", "dd if=/dev/zero of=/dev/null bs=200M count=1");
    ws.build("//:all -j 1");
    ws.write("script", &sleeper);
    expect_at_once(ws.start("//:all -j 6 --memory 500M"), &sleeper, 2, 6);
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
