//! A store whose files are lost, cut short or altered.

use std::fs;

use super::{Random, Trial, tell};
use crate::harness::Workspace;

/// Harms one of the files that `find` gives for these arguments in the store.
fn harm(ws: &Workspace, random: &mut Random, files: &str) -> String {
    let files = ws.shell(&format!("cd ../store/v1; find {files} -type f -size +0 | sort"));
    let files: Vec<_> = files.lines().collect();
    let name = files[random.below(files.len())];
    let path = ws.store.join("v1").join(name);
    let (mut data, mode) = (fs::read(&path).unwrap(), path.metadata().unwrap().permissions());
    fs::remove_file(&path).unwrap();
    let at = random.below(data.len());
    let how = match random.below(6) {
        0 => return format!("{name} removed"),
        1 => {
            data.truncate(at);
            "cut"
        }
        2 => {
            data.iter_mut().skip(at / 4096 * 4096).take(4096).for_each(|byte| *byte = 0);
            "zeroed in part"
        }
        // Most of a database's bytes are zeros that nothing reads.
        _ => {
            let used: Vec<_> = (0..data.len().min(1 << 17)).filter(|at| data[*at] != 0).collect();
            for _ in 0..=random.below(8) {
                let at = used.get(random.below(used.len().max(1))).copied().unwrap_or(at);
                data[at] ^= 1 << random.below(8);
            }
            "flipped"
        }
    };
    fs::write(&path, data).unwrap();
    fs::set_permissions(&path, mode).unwrap();
    format!("{name} {how}")
}

#[test]
#[expect(clippy::print_stderr)]
fn a_damaged_store_heals_with_or_without_a_check() {
    let (mut trial, rounds) = Trial::new(6);
    let mut noticed = 0;
    trial.check(0, 0);
    for round in rounds.clone() {
        let index = "index.sqlite* ! -name '*-shm'";
        let (files, count) =
            [("blobs", 8), (index, 1), ("trees pool.1 size.1 uses.1 outputs.1", 3)]
                [round as usize % 3];
        // This empties the index's log, which would hide most harm to its file.
        if files == index && trial.random.below(2) == 0 {
            trial.ws.build("gc");
        }
        let harmed: Vec<_> =
            (0..count).map(|_| harm(&trial.ws, &mut trial.random, files)).collect();
        // It is shown if the round fails.
        eprintln!("round {round}: {}", harmed.join(", "));
        match trial.random.below(6) {
            0 => _ = (trial.ws.build("fsck"), trial.check_store()),
            1 => _ = trial.ws.build("gc --max-age 0"),
            2 | 3 => _ = trial.ws.shell("rm -r hbuild-out"),
            _ => {}
        }
        let state = trial.edit();
        noticed += u64::from(trial.check(state, round).stderr.contains("warning"));
        // Old results would soon leave nothing to run.
        if round % 8 == 7 {
            trial.ws.build("gc --max-size 0");
            trial.check(state, round);
        }
    }
    trial.ws.build("fsck");
    trial.check_store();
    tell(rounds.end, &format!("damaged stores, {noticed} of which a build met and healed"));
}
