//! Many runners at once, on a server that is too small and keeps being killed.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use super::link::{Faults, Link};
use super::{Fleet, HIT, check_noise, declare_noise};
use crate::harness::{Workspace, wait_until};

const CLIENTS: usize = 32;
const TARGETS: usize = 24;
const SIZES: [u64; 8] = [100, 2000, 2000, 50_000, 50_000, 300_000, 1_000_000, 2_500_000];
const KILLS: usize = 6;

#[test]
fn every_client_ends_with_the_right_outputs() {
    let mut fleet = Fleet::of(Workspace::new(), "--max-size 6M");
    // Small and large blobs, which together are twice the quota.
    for n in 0..TARGETS {
        declare_noise(&fleet.ws, &format!("n{n}"), SIZES[n % SIZES.len()]);
    }
    let expected = fleet.build("first", "//:all").report().outputs.clone();
    let link = Link::to(fleet.cache.port(), Faults::default());
    let (calm, hits) = (AtomicBool::new(false), AtomicUsize::new(0));

    let client = |number: usize| {
        let mut ws = Workspace::bare();
        let origin = fleet.ws.root.display();
        ws.shell(&format!("cp -al '{origin}/tools' '{origin}/BUILD' '{origin}'/*.seed ."));
        for round in 0.. {
            ws = ws.with_empty_store();
            let names = [0, 1, 2].map(|n| format!("n{}", (number + 5 * round + n) % TARGETS));
            let run = ws.build(&format!(":{} -j 2 --remote {}", names.join(" :"), link.url()));
            for name in names {
                let label = format!("//:{name}");
                assert_eq!(run.digest(&label), expected[&label]);
                check_noise(&ws, &name);
            }
            hits.fetch_add(run.count("genrule", None, HIT), SeqCst);
            if calm.load(SeqCst) {
                break;
            }
        }
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|n| scope.spawn(move || client(n))).collect();
        // Going by traffic, not by time, puts each kill among transfers.
        let storm = scope.spawn(|| {
            for _ in 0..KILLS {
                let next = link.carried() + (2 << 20);
                wait_until(|| link.carried() > next || calm.load(SeqCst));
                fleet.cache.restart();
            }
        });
        wait_until(|| storm.is_finished() || clients.iter().any(|client| client.is_finished()));
        calm.store(true, SeqCst);
    });
    assert!(hits.into_inner() > 0);

    // The server is still of use.
    fleet.ws.genrule("last", &[], "echo last > $OUT/x");
    fleet.build("a", ":last");
    assert_eq!(fleet.build("b", ":last").count("genrule", None, HIT), 1);
}
