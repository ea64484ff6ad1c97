//! Callers that come by the thousand, or are dropped half-way.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};

use crate::common::proxy::Proxy;
use crate::common::runner::{MIB, RUNTIME, Runner, eventually, noise};
use crate::fake::Fake;

/// Polls a client's future once, which starts its work in the background.
fn start<F: Future + Unpin>(mut future: F) -> F {
    let _runtime = RUNTIME.enter();
    assert!((&mut future).now_or_never().is_none());
    future
}

#[test]
fn thousands_of_lookups_wait_their_turn() {
    let fake = Fake::start();
    let runner = Runner::new(&fake.url);
    let key = runner.put(b"key");
    fake.state().stalls = vec!["get"];
    let lookups: Vec<_> = (0..2000).map(|_| start(runner.client.result(key))).collect();
    eventually(|| fake.count("get") >= 64);
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(fake.count("get"), 64);
    drop(lookups);
    fake.state().stalls.clear();
    runner.fetch(&[fake.hold(noise(0, 10))]);
    runner.assert_quiet();
}

#[test]
fn thousands_of_small_downloads_all_arrive() {
    let fake = Fake::start();
    let runner = Runner::new(&fake.url);
    let blobs: Vec<_> = (0..2000).map(|seed| [fake.hold(noise(seed, 100))]).collect();
    let downloads = blobs.iter().map(|blob| runner.client.download(&runner.store, blob));
    assert!(RUNTIME.block_on(join_all(downloads)).into_iter().all(|it| it.unwrap().is_empty()));
    assert!(blobs.iter().all(|&[blob]| runner.store.has(blob)));
}

#[test]
fn a_caller_that_is_not_polled_holds_up_no_other() {
    let fake = Fake::start();
    let runner = Runner::new(&fake.url);
    let key = runner.put(b"key");
    let lookups = stream::iter(0..200).map(|_| runner.client.result(key)).buffered(200);
    // The first lookups stand still while each of these runs.
    let more = lookups.then(|_| runner.client.result(key));
    assert_eq!(RUNTIME.block_on(more.count()), 200);
}

#[test]
fn a_dropped_transfer_is_taken_over_by_whoever_waits_for_it() {
    for (size, write, read) in [
        (100, "batch update", "batch read"),
        (MIB, "batch update", "batch read"),
        (3 * MIB, "write", "read"),
    ] {
        let fake = Fake::start();
        let from = Runner::new(&fake.url);
        let to = Runner::new(&fake.url);
        let blobs = [from.put(&noise(0, size))];
        let upload = || from.client.upload(&from.store, &blobs);
        let download = || to.client.download(&to.store, &blobs).map(Result::unwrap).boxed();
        let transfers: [&dyn Fn() -> _; 2] = [&upload, &download];
        for (call, transfer) in [write, read].into_iter().zip(transfers) {
            fake.state().stalls = vec![call];
            let first = start(transfer());
            eventually(|| fake.count(call) == 1);
            fake.state().stalls.clear();
            let second = start(transfer());
            std::thread::sleep(Duration::from_millis(100));
            assert_eq!(fake.count(call), 1);
            drop(first);
            assert_eq!(RUNTIME.block_on(second), []);
        }
        assert!(to.store.has(blobs[0]));
        from.assert_quiet();
        to.assert_quiet();
    }
}

#[test]
fn a_dropped_client_stops_probing() {
    let fake = Fake::start();
    let proxy = Proxy::new(fake.port);
    proxy.link().closed = true;
    drop(Runner::new(&proxy.url));
    std::thread::sleep(Duration::from_millis(300));
    let before = proxy.link().connections;
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(proxy.link().connections, before);
}
