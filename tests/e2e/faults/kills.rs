//! `kill -9`, and a disk that fills, at any moment.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::{TARGETS, Trial, clean, outcome, tell};
use crate::harness::wait_until;

const COLLECT: &str = "gc --max-size 0";
/// How many builds, and as many collections, are killed in one round.
const KILLS: u64 = 4;

/// Waiting for a build reaps it if it has ended.
fn is_unreaped(process: u32) -> bool {
    use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(Pid::from_raw(process as i32).unwrap()), options).is_ok()
}

impl Trial {
    /// Kills hbuild within `time`, which for a build starts as it opens the store. A kill that
    /// comes too late is tried again sooner.
    fn kill(&mut self, args: &str, time: Duration) {
        let names = |folder: &str| {
            let entries = self.ws.store.join(folder).read_dir().into_iter().flatten().flatten();
            entries.map(|entry| entry.file_name()).collect::<Vec<_>>()
        };
        for attempt in 0.. {
            let before = [names("v1"), names("v1/uses.1")];
            let mut running = self.ws.start(args);
            if args != COLLECT {
                running.wait_for(|_| [names("v1"), names("v1/uses.1")] != before);
            }
            self.random.sleep_within(time / 4_u32.saturating_pow(attempt));
            if is_unreaped(running.id()) {
                running.signal(Signal::KILL);
            }
            let run = running.finish();
            if run.status.is_none() {
                break;
            }
            run.succeeds();
            // On a busy host, a build with nothing to do can end before it is seen.
            self.ws.build(COLLECT);
        }
        self.ws.build("fsck --dry-run");
    }
}

#[test]
fn a_killed_build_or_collection_leaves_nothing_wrong() {
    let (mut trial, rounds) = Trial::new(2);
    let (mut state, mut collection) = (0, Duration::from_millis(20));
    for round in rounds.clone() {
        for _ in 0..KILLS {
            trial.kill(COLLECT, collection);
            match trial.random.below(4) {
                0 => {
                    _ = trial.ws.shell("chmod -Rf u+rwx ../store || :; rm -rf ../store hbuild-out")
                }
                1 => {
                    let start = Instant::now();
                    trial.ws.build(COLLECT);
                    collection = start.elapsed();
                }
                _ => {}
            }
            state = trial.edit();
            trial.kill(TARGETS, clean(0).time / 3);
        }
        let run = trial.check(state, round);
        assert!(!run.stderr.contains("warning"), "round {round}: {}", run.stderr);
    }
    // The children of a killed process hold its scratch folder until they have died too.
    wait_until(|| {
        trial.ws.build("fsck").stdout.contains("no damage") && trial.scratch().is_empty()
    });
    let kills = rounds.end * KILLS;
    tell(kills * 2, &format!("kills: {kills} of builds and {kills} of collections"));
}

#[test]
fn a_disk_that_fills_at_any_point_is_named_and_leaves_nothing_partial() {
    let (mut trial, rounds) = Trial::new(3);
    trial.check(0, 0);
    let needed: usize = trial.ws.shell("du -sk ../store | cut -f 1").parse().unwrap();
    let mut failed = 0;
    for round in rounds.clone() {
        // The index and the sources fill a disk early; the actions, just before it is enough.
        let size = match round % 4 {
            0 => 4 + trial.random.below(300),
            1 => 4 + trial.random.below(needed),
            _ => needed - 600 + trial.random.below(1600),
        };
        let script = format!(
            r#"mount -t tmpfs -o size={size}k none $HBUILD_STORE; rm -rf hbuild-out
            if "$@" {TARGETS} 2> ../first; then : > ../first; else echo "exit $?" >> ../first; fi
            mount -o remount,size=256m $HBUILD_STORE
            "$@" fsck --dry-run; "$@" {TARGETS}; ls -A $HBUILD_STORE/v1/tmp > ../left"#
        );
        let wrapper =
            ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", &script, "sh"];
        let run = trial.ws.start_under(&wrapper, "", |command| command).finish().succeeds();
        let (first, context) = (trial.ws.read("../first"), format!("round {round}, {size} KiB"));
        assert_eq!(outcome(&trial.ws, &run), clean(0).outcome, "{context}: {first}");
        assert_eq!(trial.ws.read("../left"), "", "{context}");
        if !first.is_empty() {
            failed += 1;
            let names_the_work =
                first.contains("error: //") || first.contains("cannot open the store");
            let names_the_disk = first.contains("No space left") && first.contains("--store DIR");
            assert!(names_the_work && names_the_disk, "{context}: {first}");
        }
    }
    assert!(failed > 0);
    tell(rounds.end, &format!("small disks, {failed} of which filled"));
}
