//! `kill -9`, and a disk that fills, at any moment.

use std::time::Instant;

use rustix::process::Signal;

use super::{TARGETS, Trial, outcome, tell};

#[test]
fn a_killed_build_or_collection_leaves_nothing_wrong() {
    let (mut trial, rounds) = Trial::new(12);
    let (mut collection, mut landed) = (trial.cold, 0);
    for round in rounds.clone() {
        let state = trial.edit();
        // A kill that comes too late is tried again, with less time to come late in.
        for attempt in 1.. {
            let (args, time) = match trial.random.below(8) {
                0 => ("gc --max-size 0", collection),
                // The store and the outputs start afresh, or only the store's results do.
                1 | 2 => {
                    trial.ws.shell("chmod -Rf u+rwx ../store || true; rm -rf ../store hbuild-out");
                    (TARGETS, trial.cold)
                }
                _ => {
                    let start = Instant::now();
                    trial.ws.build("gc --max-size 0");
                    collection = start.elapsed();
                    (TARGETS, trial.cold)
                }
            };
            let running = trial.ws.start(args);
            trial.random.sleep_within(time / attempt);
            running.signal(Signal::KILL);
            let run = running.finish();
            if run.status.is_none() {
                landed += u64::from(args == TARGETS);
                break;
            }
            run.succeeds();
        }
        let run = trial.check(state, round);
        assert!(!run.stderr.contains("warning"), "round {round}: {}", run.stderr);
    }
    trial.check_store();
    tell(rounds.end, &format!("kills, {landed} of builds and the rest of collections"));
}

#[test]
fn a_disk_that_fills_at_any_point_is_named_and_leaves_nothing_partial() {
    let (mut trial, rounds) = Trial::new(5);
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
        assert_eq!(&outcome(&trial.ws, &run), trial.clean(0), "{context}: {first}");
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
