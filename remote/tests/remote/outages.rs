//! Servers that are dead or stall, and come back. What an outage costs is counted in calls that
//! reach the server, as each of those costs one wait at most.

use std::thread;

use socket2::{Domain, Socket, Type};

use crate::common::proxy::Proxy;
use crate::common::runner::{MIB, Runner, SHORT, eventually, noise, result};
use crate::fake::{Fake, SHA256};

/// Makes each kind of call many times, none of which may get anywhere.
pub fn assert_all_fail(runner: &Runner) {
    let here = [runner.put(b"here")];
    let absent = [5, 3 * MIB].map(|size| runner.store.function().hash(&noise(9, size)));
    for _ in 0..100 {
        assert_eq!(runner.result(here[0]), None);
        assert_eq!(runner.put_results(&[(here[0], result(1))]), [false]);
        assert_eq!(runner.upload(&here), here);
        assert_eq!(runner.download(&absent).len(), 2);
        assert!(!runner.is_reachable());
    }
}

#[test]
fn a_dead_server_costs_one_warning() {
    // A port that is bound, so that it is nobody else's, but does not listen.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let runner =
        Runner::new(&format!("grpc://{}", socket.local_addr().unwrap().as_socket().unwrap()));
    assert_all_fail(&runner);
    runner.assert_one_warning("Connection refused");
}

#[test]
fn a_mute_server_is_used_once_it_speaks() {
    let fake = Fake::start();
    let proxy = Proxy::new(fake.port);
    proxy.link().stall_at = Some(0);
    let runner = Runner::impatient(&proxy.url);
    assert_all_fail(&runner);
    assert!(proxy.link().connections < 10);
    proxy.link().stall_at = None;
    eventually(|| runner.is_reachable());
    runner.share(&[noise(0, 10)]);
    runner.assert_one_warning("silent for 1s");
}

#[test]
fn a_server_that_only_greets_is_not_trusted_again() {
    let fake = Fake::start();
    fake.state().stalls = vec!["get"];
    let runner = Runner::impatient(&fake.url);
    let key = runner.put(b"key");
    thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| assert_eq!(runner.result(key), None)))
    });
    // The probe has been greeted twice by now, and found the lookup still stalling.
    eventually(|| fake.count("capabilities") > 2);
    assert_all_fail(&runner);
    assert_eq!(fake.count("put"), 0);
    fake.state().stalls.clear();
    eventually(|| runner.is_reachable());
    runner.assert_one_warning("silent");
}

#[test]
fn a_stall_in_the_middle_of_a_stream_is_not_paid_for_twice() {
    for upload in [true, false] {
        let fake = Fake::start();
        let proxy = Proxy::new(fake.port);
        proxy.link().stall_at = Some(MIB);
        let runner = Runner::impatient(&proxy.url);
        let data = noise(0, 8 * MIB);
        let lacking = match upload {
            true => runner.upload(&[runner.put(&data)]),
            false => runner.download(&[fake.hold(data)]),
        };
        assert_eq!(lacking.len(), 1);
        proxy.link().stall_at = None;
        thread::sleep(SHORT / 2);
        assert!(!runner.is_reachable());
        runner.assert_one_warning("silent");
    }
}

#[test]
fn a_stalled_split_or_splice_costs_one_wait() {
    let fake = Fake::chunking(64 << 10);
    fake.state().stalls = vec!["split", "splice"];
    let from = Runner::impatient(&fake.url);
    let to = Runner::impatient(&fake.url);
    (0..2).for_each(|seed| to.fetch(&from.share(&[noise(seed, 3 * MIB)])));
    assert_eq!([fake.count("split"), fake.count("splice")], [1, 1]);
    from.assert_quiet();
    to.assert_quiet();
}

#[test]
fn a_short_break_goes_unnoticed_and_a_long_one_ends() {
    let fake = Fake::start();
    let proxy = Proxy::new(fake.port);
    let runner = Runner::new(&proxy.url);
    proxy.link().closed = true;
    thread::scope(|scope| {
        scope.spawn(|| runner.fetch(&[fake.hold(noise(0, 10))]));
        eventually(|| proxy.link().connections > 2);
        proxy.link().closed = false;
    });
    runner.assert_quiet();
    proxy.link().closed = true;
    assert_all_fail(&runner);
    proxy.link().closed = false;
    eventually(|| runner.is_reachable());
    runner.share(&[noise(1, 10)]);
    runner.assert_one_warning("does not answer");
}

#[test]
fn a_server_that_returns_without_our_function_is_not_used() {
    let fake = Fake::start();
    fake.state().capabilities.digest_functions = vec![SHA256];
    let proxy = Proxy::new(fake.port);
    proxy.link().closed = true;
    let runner = Runner::new(&proxy.url);
    proxy.link().closed = false;
    eventually(|| runner.warnings().len() == 2);
    assert!(runner.warnings()[1].contains("digest function blake3"));
    assert_all_fail(&runner);
    assert_eq!(fake.state().calls, ["capabilities"]);
}
