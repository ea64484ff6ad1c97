//! A cache that loses, damages, refuses or ignores things never fails or spoils a build.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use super::link::{Faults, Link};
use super::{Fleet, Gate, HIT, UNIQUE, check_noise, declare_noise, genrules, warnings};
use crate::harness::Workspace;

const MIB: u64 = 1 << 20;
const HARMS: [fn(&Path); 3] = [
    |file| fs::remove_file(file).unwrap(),
    |file| replace(file, |bytes| bytes.truncate(bytes.len() / 2)),
    |file| {
        replace(file, |bytes| {
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
        })
    },
];

fn replace(file: &Path, change: fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::remove_file(file).unwrap();
    fs::write(file, bytes).unwrap();
}

#[track_caller]
fn assert_shared(fleet: &Fleet, name: &str) {
    let run = fleet.build("witness", &format!(":{name}"));
    assert_eq!((run.count("genrule", None, HIT), run.ran("genrule")), (1, 0), "{}", run.stderr);
    check_noise(&fleet.ws, name);
}

#[test]
fn blobs_harmed_before_a_build_are_rebuilt_and_repaired() {
    for harm in HARMS {
        let fleet = Fleet::new();
        declare_noise(&fleet.ws, "big", 6 * MIB);
        fleet.build("a", ":big");
        fleet.cache.blob_files().iter().for_each(|file| harm(file));
        let healing = fleet.start("b", ":big", &[]).finish().succeeds();
        assert_eq!(healing.ran("genrule"), 1);
        assert!(warnings(&healing) <= 1, "{}", healing.stderr);
        check_noise(&fleet.ws, "big");
        assert_shared(&fleet, "big");
    }
}

/// `//:big` and `//:size` are in the cache. `//:top` needs the files of `//:big`, after the gate.
fn hit_then_needed() -> (Fleet, Gate) {
    let fleet = Fleet::new();
    let gate = Gate::new(&fleet.ws);
    declare_noise(&fleet.ws, "big", 6 * MIB);
    fleet.ws.genrule("size", &[":big"], "wc -c < $SRCS/noise > $OUT/size");
    fleet.ws.genrule("gate", &[":size"], &gate.command());
    fleet.ws.genrule("top", &[":big", ":gate"], "cp $1/noise $OUT");
    fleet.ws.symlink("top.seed", "big.seed");
    fleet.build("a", ":size");
    (fleet, gate)
}

#[test]
fn blobs_harmed_during_a_build_are_rebuilt_and_repaired() {
    for harm in HARMS {
        let (fleet, gate) = hit_then_needed();
        let healing = gate.pass(fleet.start("b", ":top", &[]), || {
            fleet.cache.blob_files().iter().for_each(|file| harm(file))
        });
        assert_eq!(genrules(&healing, HIT), ["//:big", "//:size"]);
        assert_eq!(genrules(&healing, "ran"), ["//:big", "//:gate", "//:top"]);
        check_noise(&fleet.ws, "top");
        assert_shared(&fleet, "big");
    }
}

#[test]
fn a_server_that_dies_after_a_hit_costs_one_warning() {
    let (mut fleet, gate) = hit_then_needed();
    let run = gate.pass(fleet.start("b", ":top", &[]), || fleet.cache.kill());
    assert_eq!(genrules(&run, "ran"), ["//:big", "//:gate", "//:top"]);
    assert_eq!(warnings(&run), 1, "{}", run.stderr);
    check_noise(&fleet.ws, "top");
}

/// Each target waits for the one before, so a delay for each would add up.
fn declare_chain(ws: &Workspace) {
    ws.genrule("n0", &[], "echo 0 > $OUT/n");
    for n in 1..=20 {
        let before = format!(":n{}", n - 1);
        ws.genrule(&format!("n{n}"), &[&before], "echo $(($(cat $SRCS/n) + 1)) > $OUT/n");
    }
}

#[test]
fn a_dead_server_costs_one_warning_and_gets_the_results_when_it_is_back() {
    let mut fleet = Fleet::new();
    declare_chain(&fleet.ws);
    fleet.cache.kill();
    fleet.build_with("a", ":n20", &[], 1).exits(0, &[&fleet.cache.port().to_string()]);
    assert_eq!(fleet.ws.output("n20/n"), "20\n");

    fleet.cache.restart();
    fleet.build("a", ":n20");
    // What the server acknowledged outlives it.
    fleet.cache.restart();
    assert_eq!(fleet.build("b", ":n20").count("genrule", None, HIT), 21);
}

#[test]
fn a_server_that_stalls_at_any_point_costs_one_warning() {
    let fleet = Fleet::new();
    declare_chain(&fleet.ws);
    declare_noise(&fleet.ws, "big", 4 * MIB);
    let stalling = |runner: &str, at: u64| {
        let link = Link::to(fleet.cache.port(), Faults { stall_at: Some(at), ..Faults::default() });
        let args = format!(":n20 :big --remote {} --remote-timeout 1", link.url());
        fleet.build_with(runner, &args, &[], 1);
        assert_eq!(fleet.ws.output("n20/n"), "20\n");
        check_noise(&fleet.ws, "big");
    };
    stalling("greeting", 0);
    stalling("lookup", 2000);
    stalling("upload", MIB);
    fleet.build("a", ":n20 :big");
    stalling("download", MIB);
}

#[test]
fn a_wait_for_uploads_is_shown_and_can_be_interrupted() {
    let fleet = Fleet::new();
    declare_noise(&fleet.ws, "big", 4 * MIB);
    let link = Link::to(fleet.cache.port(), Faults { stall_at: Some(MIB), ..Faults::default() });
    let args = format!(":big --remote {} --remote-timeout 3600", link.url());
    let mut running = fleet.start("a", &args, &[]);
    running.wait_for(|running| running.stderr().contains("Waiting to upload 2 results"));
    running.signal(Signal::INT);
    running.finish().exits(130, &["interrupted"]);
    assert_eq!(fleet.build("a", ":big").ran("genrule"), 0);
    assert_shared(&fleet, "big");
}

#[test]
fn a_large_blob_resumes_on_a_slow_link_that_is_cut() {
    const SIZE: u64 = 48 * MIB;
    let fleet = Fleet::new();
    declare_noise(&fleet.ws, "big", SIZE);
    // Each transfer takes longer than the time-out, and would exceed the bound if it began again.
    let faults = Faults { cut_at: Some(40 * MIB), bytes_per_second: Some(6 << 20), stall_at: None };
    for (runner, ran) in [("up", 1), ("down", 0)] {
        let link = Link::to(fleet.cache.port(), faults);
        let run = fleet.build(runner, &format!(":big --remote {} --remote-timeout 6", link.url()));
        assert_eq!(run.ran("genrule"), ran);
        assert!(link.was_cut() && link.carried() < SIZE * 3 / 2, "{runner}: {}", link.carried());
        check_noise(&fleet.ws, "big");
    }
}

#[test]
fn a_blob_above_the_quota_is_refused_early_and_displaces_nothing() {
    let fleet = Fleet::of(Workspace::new(), "--max-size 16M");
    declare_noise(&fleet.ws, "small", MIB);
    declare_noise(&fleet.ws, "big", 40 * MIB);
    fleet.ws.genrule("later", &[":big"], UNIQUE);
    fleet.build("a", ":small");
    let link = Link::to(fleet.cache.port(), Faults::default());
    fleet.build_with("a", &format!(":big :later --remote {}", link.url()), &[], 1);
    check_noise(&fleet.ws, "big");
    assert!(link.carried() < 10 * MIB, "{}", link.carried());
    assert_shared(&fleet, "small");
    let next = fleet.build("b", ":later --remote-read-only");
    assert_eq!((genrules(&next, "ran"), genrules(&next, HIT)), (vec!["//:big"], vec!["//:later"]));
}
