//! Servers that lie or refuse.

use bazel_remote_apis::build::bazel::remote::execution::v2::ActionCacheUpdateCapabilities;
use hbuild_core::{Digest, DigestFunction};
use hbuild_remote::{Credentials, Settings};
use tonic::{Code, Status};

use crate::common::runner::{MIB, Runner, noise, result, settings, sorted};
use crate::fake::{Fake, Lie};

fn with_token(url: &str) -> Runner {
    let credentials = Credentials::default().with_token(" hunter2\n").unwrap();
    Runner::with(Settings { credentials, ..settings(url) })
}

#[test]
fn damaged_blobs_are_refused_and_then_repaired() {
    for lie in [Lie::Flipped, Lie::Short, Lie::Long, Lie::Bomb, Lie::Garbage] {
        let fake = Fake::start();
        let blobs = [noise(0, 1000), noise(1, 3 * MIB)];
        let digests = sorted(blobs.iter().map(|data| fake.hold(data.clone())).collect());
        fake.state().lie = Some(lie);
        let runner = Runner::new(&fake.url);
        assert_eq!(runner.download(&digests), digests, "{lie:?}");
        assert!(!digests.iter().any(|&digest| runner.store.has(digest)));
        // The server says that it has them. They are sent all the same, and only once.
        runner.share(&blobs);
        runner.share(&blobs);
        assert_eq!([fake.count("batch update"), fake.count("write")], [1, 1], "{lie:?}");
        runner.assert_one_warning("damaged");
    }
}

#[test]
fn streams_of_nothing_come_to_an_end() {
    for (lie, warning) in [(Lie::EmptyMessages, "silent"), (Lie::EmptyFrames, "damaged")] {
        let fake = Fake::start();
        let digests = [fake.hold(noise(0, 3 * MIB))];
        fake.state().lie = Some(lie);
        let runner = Runner::impatient(&fake.url);
        assert_eq!(runner.download(&digests), digests);
        runner.assert_one_warning(warning);
    }
}

#[test]
fn blobs_that_were_not_asked_for_are_ignored() {
    let fake = Fake::start();
    fake.state().lie = Some(Lie::Extra);
    let runner = Runner::new(&fake.url);
    runner.fetch(&[fake.hold(noise(0, 100))]);
    assert!(!runner.store.has(DigestFunction::Blake3.hash(b"extra")));
}

#[test]
fn absurd_sizes_are_not_asked_for() {
    let fake = Fake::start();
    let runner = Runner::new(&fake.url);
    let digests = [0, 1 << 60, u64::MAX].map(|size| Digest { hash: [7; 32], size });
    assert_eq!(runner.download(&digests), digests);
    assert_eq!(fake.state().calls, ["capabilities"]);
}

#[test]
fn false_lists_of_chunks_are_survived() {
    let fake = Fake::chunking(256 << 10);
    let blob = fake.hold(noise(0, 3 * MIB));
    let other = fake.hold(noise(1, MIB));
    let sized = |size| Digest { size, ..other };
    for list in [
        vec![],
        vec![blob],
        vec![other; 3],
        vec![other; 4],
        vec![Digest { hash: [7; 32], ..other }; 3],
        vec![sized(i64::MAX as u64); 3],
        vec![sized(0); 100_000],
    ] {
        fake.state().chunk_list = Some(list);
        Runner::new(&fake.url).fetch(&[blob]);
    }
    assert_eq!([fake.count("split"), fake.count("read")], [7, 7]);
}

#[test]
fn a_servers_text_is_made_safe() {
    let fake = Fake::start();
    let text = format!("\x1b[2J\nBearer hunter2 hun\x07ter2 \u{202e}{}", "long ".repeat(500));
    fake.state().refusals.insert("get", Status::invalid_argument(text));
    let runner = with_token(&fake.url);
    assert_eq!(runner.result(runner.put(b"key")), None);
    assert_eq!(fake.state().headers["authorization"], "Bearer hunter2");
    runner.assert_one_warning("(InvalidArgument: [2JBearer *** *** long long");
    assert!(runner.warnings()[0].len() < 320);
}

#[test]
fn a_login_and_named_headers_are_sent_and_never_shown() {
    let fake = Fake::start();
    let text = "me:hunter2 bWU6aHVudGVyMg== key-123";
    fake.state().refusals.insert("get", Status::invalid_argument(text));
    let credentials = Credentials::default().with_login("me:hunter2").unwrap();
    let credentials = credentials.with_headers("X-BuildBuddy-API-Key=key-123\n").unwrap();
    let runner = Runner::with(Settings { credentials, ..settings(&fake.url) });
    assert_eq!(runner.result(runner.put(b"key")), None);
    assert_eq!(fake.state().headers["authorization"], "Basic bWU6aHVudGVyMg==");
    assert_eq!(fake.state().headers["x-buildbuddy-api-key"], "key-123");
    runner.assert_one_warning("(InvalidArgument: me:*** *** ***)");
}

#[test]
fn a_token_in_the_clear_is_warned_of_beyond_loopback() {
    let fake = Fake::start();
    with_token(&fake.url).assert_quiet();
    // Linux takes this for the machine itself, though it is no loopback address.
    let url = format!("grpc://0.0.0.0:{}", fake.port);
    Runner::new(&url).assert_quiet();
    with_token(&url).assert_one_warning("unencrypted");
    assert_eq!(fake.count("capabilities"), 3);
}

#[test]
fn a_refused_token_ends_the_use_of_the_cache() {
    for call in ["capabilities", "get"] {
        let fake = Fake::start();
        fake.state().refusals.insert(call, Status::unauthenticated("who?"));
        let runner = with_token(&fake.url);
        let key = runner.put(b"key");
        assert!((0..5).all(|_| runner.result(key).is_none()));
        assert!(!runner.client.is_writable() && !runner.is_reachable());
        assert_eq!(fake.count(call), 1);
        runner.assert_one_warning("refused the token in HBUILD_TOKEN");
    }
}

#[test]
fn a_reader_does_not_write() {
    let [declared, denied, chosen] = [(); 3].map(|()| Fake::start());
    declared.state().capabilities.action_cache_update_capabilities =
        Some(ActionCacheUpdateCapabilities { update_enabled: false });
    denied.state().refusals.insert("batch update", Status::permission_denied("no"));
    for (fake, read_only, tries) in [(declared, false, 0), (denied, false, 1), (chosen, true, 0)] {
        let runner = Runner::with(Settings { read_only, ..settings(&fake.url) });
        let digests = [runner.put(b"blob")];
        assert_eq!([runner.upload(&digests), runner.upload(&digests)], [digests; 2]);
        assert_eq!(runner.put_results(&[(digests[0], result(1))]), [false]);
        assert!(!runner.client.is_writable());
        assert_eq!([fake.count("batch update"), fake.count("put")], [tries, 0]);
        runner.fetch(&[fake.hold(noise(0, 10))]);
        if read_only { runner.assert_quiet() } else { runner.assert_one_warning("read-only") }
    }
}

#[test]
fn failed_items_are_no_outage() {
    let fake = Fake::start();
    fake.state().item_refusal = Some(Code::ResourceExhausted);
    fake.state().refusals.extend([
        ("put", Status::failed_precondition("evicted")),
        ("write", Status::resource_exhausted("no room")),
        ("get", Status::internal("oops")),
    ]);
    let runner = Runner::impatient(&fake.url);
    let digests = sorted([10, 3 * MIB].map(|size| runner.put(&noise(0, size))).to_vec());
    assert_eq!(runner.upload(&digests), digests);
    assert_eq!(runner.put_results(&[(digests[0], result(1))]), [false]);
    assert_eq!(runner.result(digests[0]), None);
    assert!(runner.client.is_writable());
    runner.fetch(&[fake.hold(noise(1, 10))]);
    runner.assert_one_warning("no room");
}
