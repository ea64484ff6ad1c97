//! Sources that change under a build, with their size, time and inode kept.

use super::{STATES, TARGETS, Trial, clean, tell};

#[test]
fn an_edit_during_a_build_spoils_no_result() {
    let (mut trial, rounds) = Trial::new(2);
    for round in rounds.clone() {
        if round % 4 != 3 {
            trial.ws.build("gc --max-size 0");
        }
        // Only a file that has been still for two seconds is known by its stamp.
        if round % 25 == 1 {
            std::thread::sleep(std::time::Duration::from_millis(2100));
        }
        let running = trial.ws.start(TARGETS);
        let states = [(); 4].map(|()| {
            trial.random.sleep_within(clean(0).time / 3);
            trial.edit()
        });
        // It may have seen any mixture, and each is a state.
        let run = running.finish().succeeds();
        let seen = &run.report().outputs;
        assert!((0..STATES).any(|state| clean(state).outcome.0 == *seen), "round {round}");
        trial.check(states[3], round);
        super::write_sources(&trial.ws, states[0]);
        trial.check(states[0], round);
    }
    trial.check_store();
    tell(rounds.end, "builds with four edits during each");
}
