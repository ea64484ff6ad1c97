//! How many actions run at once, and which still run after a failure.

use rustix::process::{Signal, kill_process};

use crate::harness::{Run, Running, Workspace, processes_named};

/// Does as [`end_in_turn`] where each sleeper is a `genrule`.
pub fn expect_at_once(running: Running, sleeper: &str, most: usize, total: usize) {
    assert_eq!(end_in_turn(running, sleeper, most, total).ran("genrule"), total);
}

/// Ends the `total` sleepers of a build one by one, and expects `most` of them at a time.
pub fn end_in_turn(mut running: Running, sleeper: &str, most: usize, total: usize) -> Run {
    for left in (1..=total).rev() {
        running.wait_for(|_| processes_named(sleeper).len() >= left.min(most));
        let sleepers = processes_named(sleeper);
        assert_eq!(sleepers.len(), left.min(most));
        kill_process(sleepers[0], Signal::TERM).unwrap();
        running.wait_for(|_| !processes_named(sleeper).contains(&sleepers[0]));
    }
    running.finish().succeeds()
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
fn an_action_that_keeps_forking_is_stopped_with_all_its_processes() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    let script = format!("n=0; while [ $((n += 1)) -le 5000 ]; do {sleeper} & done; wait");
    ws.genrule("forks", &[], &script);
    ws.run(":forks -j 1").exits(1, &["started more than 4160 processes", "make -j"]);
    assert!(processes_named(&sleeper).is_empty());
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

/// A command that holds about `megabytes` until `sleeper` is killed.
fn holding(megabytes: u32, sleeper: &str) -> String {
    format!("dd if=/dev/zero bs={megabytes}M count=1 | {sleeper} || true")
}

#[test]
fn steps_without_hints_give_way_until_they_fit_and_one_that_never_can_fails() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    (0..4).for_each(|n| {
        ws.genrule(&format!("n{n}"), &[], &format!("{}; : {n}", holding(40, &sleeper)))
    });
    let mut running = ws.start(":all -j 4 --memory 100M");
    running.wait_for(|running| running.stderr().contains("memory ran short"));
    running.wait_for(|running| {
        processes_named(&sleeper).into_iter().for_each(|it| _ = kill_process(it, Signal::TERM));
        running.stderr().contains("Built 4 targets")
    });
    assert_eq!(running.finish().succeeds().ran("genrule"), 4);

    ws.genrule("large", &[], &holding(200, &sleeper));
    let phrases =
        ["//:large: genrule was stopped at a peak of", "budget of 100.0 MiB", "`--memory`"];
    assert_eq!(ws.run(":large --memory 100M").exits(1, &phrases).labels("failed"), ["//:large"]);
}

#[test]
fn a_step_that_is_killed_beside_others_runs_again_alone() {
    let ws = Workspace::new();
    let [victim, other] = [1, 2].map(|n| format!("sleep {n}999.{}", ws.token));
    ws.genrule("victim", &[], &format!("{victim} || test $? != 137 || exit 137"));
    ws.genrule("other", &[], &format!("{other} || true"));
    let mut running = ws.start(":all -j 2");
    for (sleeper, signal) in
        [(&victim, Signal::KILL), (&other, Signal::TERM), (&victim, Signal::TERM)]
    {
        let is_first = signal == Signal::KILL;
        running.wait_for(|_| {
            processes_named(sleeper).len() == 1 && (!is_first || processes_named(&other).len() == 1)
        });
        assert!(*sleeper == victim || processes_named(&victim).is_empty());
        kill_process(processes_named(sleeper)[0], signal).unwrap();
        running.wait_for(|running| running.stderr().contains("//:victim: genrule was killed"));
    }
    assert_eq!(running.finish().succeeds().ran("genrule"), 2);
}

#[test]
fn an_action_that_another_process_is_running_is_waited_for() {
    let ws = Workspace::new();
    let [shared, own] = [1, 2].map(|n| format!("sleep {n}999.{}", ws.token));
    ws.genrule("shared", &[], &format!("{shared} || true"));
    ws.genrule("own", &[], &format!("{own} || true"));
    let mut first = ws.start(":shared");
    first.wait_for(|_| processes_named(&shared).len() == 1);
    // The wait takes no core.
    let mut second = ws.start(":shared :own -j 1");
    for sleeper in [&own, &shared] {
        second.wait_for(|_| !processes_named(sleeper).is_empty());
        assert_eq!(processes_named(&shared).len(), 1);
        kill_process(processes_named(sleeper)[0], Signal::TERM).unwrap();
    }
    assert_eq!(first.finish().succeeds().ran("genrule"), 1);
    assert_eq!(second.finish().succeeds().labels("ran"), ["//:own"]);
}

#[test]
fn an_action_that_prints_without_end_is_stopped() {
    let ws = Workspace::new();
    ws.genrule("loud", &[], "cat /dev/zero");
    ws.run(":loud").exits(1, &["//:loud", "printed more than 512.0 MiB"]);
}
