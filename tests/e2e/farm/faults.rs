//! Connections, inputs and workers get lost, and builds get interrupted.

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::{AWAY, RemoteExecutor};
use crate::harness::{Workspace, processes_named, wait_until};
use crate::remote::{Gate, Link};

/// A workspace whose `//:slow` waits at the gate, and whose `//:after` needs that.
fn gated() -> (Workspace, Gate) {
    let ws = Workspace::new();
    let gate = Gate::new(&ws);
    ws.genrule("quick", &[], "touch $OUT/x");
    ws.genrule("slow", &[], &format!("{}; touch $OUT/slow", gate.command()));
    ws.genrule("after", &[":slow"], "touch $OUT/y");
    (ws, gate)
}

/// The processes above `process`, the nearest first.
fn ancestors(process: Pid) -> impl Iterator<Item = Pid> {
    let parent = |process: &Pid| {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        Pid::from_raw(status.lines().find_map(|it| it.strip_prefix("PPid:"))?.trim().parse().ok()?)
    };
    std::iter::successors(parent(&process), parent)
}

fn interrupt_cancels(ws: &Workspace, farm: &RemoteExecutor, gate: &Gate) {
    let mut running = ws.start_under(&["env", "--default-signal"], &farm.on(":slow"), |it| it);
    running.wait_for(|_| gate.is_reached());
    running.signal(Signal::INT);
    running.finish().exits(130, &["interrupted"]);
    wait_until(|| !gate.is_reached());
}

fn a_cut_runs_nothing_twice(ws: &Workspace, farm: &RemoteExecutor, gate: &Gate) {
    let (link, before) = (Link::to(farm.port(), Default::default()), farm.runs());
    let running = ws.start(&farm.on(&format!(":slow --executor {}", link.url())));
    let run = gate.pass(running, || {
        // Until the build has heard the operation's name, it could only ask anew.
        std::thread::sleep(std::time::Duration::from_secs(1));
        let connections = link.cut_all();
        wait_until(|| link.connections() > connections);
    });
    assert_eq!((run.count("genrule", None, AWAY), farm.runs()), (1, before + 1));
}

#[test]
fn casd_is_cancelled_and_rejoined() {
    let (ws, gate) = gated();
    let farm = RemoteExecutor::casd(&ws);
    ws.build(&farm.on(":quick"));
    interrupt_cancels(&ws, &farm, &gate);
    a_cut_runs_nothing_twice(&ws, &farm, &gate);
}

#[test]
fn buildgrid_is_cancelled_and_rejoined_and_outlives_a_worker() {
    let (ws, gate) = gated();
    let farm = RemoteExecutor::start(&ws, "--workers 2 --jobs 1");
    let unknown = farm.on(":quick --executor-property size={memory_mb}M");
    ws.run(&unknown).exits(3, &["Unregistered platform property", "1024M", "--local-fallback"]);
    let unfit = farm.on(":quick --executor-property ISA=vax --remote-timeout 2 --local-fallback");
    ws.run(&unfit).exits(0, &["warning: the executor", "1 step fell back"]);
    ws.genrule("sized", &[], "touch $OUT/z");
    let sized = ws.build(&farm.on(":sized --executor-property memory_gb={memory_gb}"));
    assert_eq!(sized.count("genrule", None, AWAY), 1);
    interrupt_cancels(&ws, &farm, &gate);
    a_cut_runs_nothing_twice(&ws, &farm, &gate);

    ws.genrule("again", &[], &gate.command());
    let mut running = ws.start(&farm.on(":again"));
    running.wait_for(|_| gate.is_reached());
    let first = processes_named(&gate.0)[0];
    let above: Vec<_> = ancestors(first).collect();
    let [busy, idle] = match above.contains(&farm.process("worker-1")) {
        true => ["worker-1", "worker-2"],
        false => ["worker-2", "worker-1"],
    };
    let own = above.iter().position(|process| *process == farm.process(busy)).unwrap();
    above[..=own].iter().rev().for_each(|process| _ = kill_process(*process, Signal::KILL));
    wait_until(|| !processes_named(&gate.0).contains(&first));
    let run = gate.pass(running, || {});
    assert_eq!(run.report().actions.last().unwrap().worker.as_deref(), Some(idle));
}

#[test]
fn a_killed_step_and_inputs_that_the_farm_has_lost_are_sent_again() {
    let (ws, gate) = gated();
    let farm = RemoteExecutor::casd(&ws);
    ws.build(&farm.on(":quick"));
    let mut running = ws.start(&farm.on(":after"));
    // First as an out-of-memory killer would, and then hbuild itself on the worker.
    for is_whole in [false, true] {
        running.wait_for(|_| gate.is_reached());
        let sleeper = processes_named(&gate.0)[0];
        kill_process(ancestors(sleeper).nth(2 * usize::from(is_whole)).unwrap(), Signal::KILL)
            .unwrap();
        wait_until(|| !processes_named(&gate.0).contains(&sleeper));
    }
    running.wait_for(|_| gate.is_reached());
    let store = farm.worker_store();
    let blobs = farm.folder.join("cas");
    ws.shell(&format!("find {blobs:?} -type f -path '*/objects/*' -size +100k -delete"));
    ws.shell(&format!("find {store:?}/v1/blobs -type f -size -2 -exec shred -xf {{}} +"));
    // A worker that meets the damage while it runs a step begins that step anew.
    running.wait_for(|running| {
        processes_named(&gate.0).into_iter().for_each(|it| _ = kill_process(it, Signal::TERM));
        running.stderr().contains("Built")
    });
    let run = running.finish().succeeds();
    assert_eq!(run.count("genrule", None, AWAY), 2);
    assert!(run.stderr.contains("killed on a worker"), "{}", run.stderr);
}

#[test]
fn an_executor_that_goes_silent_fails_the_build_or_is_done_without() {
    for fallback in ["", "--local-fallback"] {
        let (ws, gate) = gated();
        let farm = RemoteExecutor::casd(&ws);
        ws.build(&farm.on(":quick"));
        let mut running = ws.start(&farm.on(&format!(":slow --remote-timeout 3 {fallback}")));
        running.wait_for(|_| gate.is_reached());
        kill_process_group(farm.process("casd"), Signal::STOP).unwrap();
        let first = processes_named(&gate.0)[0];
        kill_process(first, Signal::KILL).unwrap();
        if fallback.is_empty() {
            running.finish().exits(3, &["the executor", "silent", "--local-fallback"]);
            continue;
        }
        wait_until(|| !processes_named(&gate.0).contains(&first));
        let run = gate.pass(running, || {});
        let action = run.report().actions.last().unwrap();
        assert_eq!((action.status.as_str(), &action.worker), ("ran", &None));
        assert!(action.fell_back.as_ref().unwrap().contains("silent"));
    }
}
