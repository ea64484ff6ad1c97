//! Many builds on one store, and collections among them.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{STATES, TARGETS, Trial, clean, outcome, project, tell, write_sources};
use crate::harness::Workspace;

/// Runs one build in each of `others` at once, on the trial's store. A build that had lost a file
/// would heal, but say so.
fn build_together(trial: &mut Trial, others: &[Workspace], round: u64) {
    let states: Vec<_> = others.iter().map(|_| trial.random.below(STATES)).collect();
    for (ws, state) in others.iter().zip(&states) {
        write_sources(ws, *state);
        ws.shell("rm -rf hbuild-out");
    }
    let running: Vec<_> = others.iter().map(|ws| ws.start(TARGETS)).collect();
    let runs: Vec<_> = running.into_iter().map(|running| running.finish().succeeds()).collect();
    for ((ws, state), run) in others.iter().zip(states).zip(runs) {
        assert!(!run.stderr.contains("warning"), "round {round}: {}", run.stderr);
        assert_eq!(outcome(ws, &run), clean(state).outcome, "round {round}");
    }
}

fn neighbours(trial: &Trial, count: usize) -> Vec<Workspace> {
    let mut others: Vec<_> = (0..count).map(|_| project(0)).collect();
    others.iter_mut().for_each(|ws| ws.store = trial.ws.store.clone());
    others
}

#[test]
fn eight_builds_share_a_store_that_starts_empty() {
    let (mut trial, rounds) = Trial::new(1);
    let others = neighbours(&trial, 8);
    for round in rounds.clone() {
        trial.ws.shell("rm -rf ../store");
        build_together(&mut trial, &others, round);
        trial.check_store();
    }
    tell(rounds.end, "times eight builds on a new store");
}

#[test]
fn builds_lose_nothing_to_collections_that_keep_nothing() {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (mut trial, rounds) = Trial::new(2);
    let mut others = neighbours(&trial, 3);
    let (collector, is_over) = (others.remove(0), AtomicBool::new(false));
    let collections = std::thread::scope(|scope| {
        let collections = scope.spawn(|| {
            let mut count = 0;
            while count == 0 || !is_over.load(Ordering::Relaxed) {
                collector.build("gc --max-size 0");
                count += 1;
            }
            count
        });
        let stop = Stop(&is_over);
        rounds.clone().for_each(|round| build_together(&mut trial, &others, round));
        drop(stop);
        collections.join().unwrap()
    });
    trial.check_store();
    tell(rounds.end * 2, &format!("builds, two at a time, beside {collections} collections"));
}
