//! Results and blobs, with honest servers of all capabilities over all sorts of links.

use std::sync::Barrier;
use std::thread;

use bazel_remote_apis::build::bazel::remote::execution::v2::CacheCapabilities;
use hbuild_core::DigestFunction;
use tonic::Status;

use crate::common::proxy::Proxy;
use crate::common::runner::{MIB, Runner, eventually, noise, round_trip, sorted, text};
use crate::fake::{Fake, SHA256};

#[test]
fn capabilities_are_honoured() {
    let changes: [fn(&mut CacheCapabilities); 7] = [
        |_| {},
        |it| *it = CacheCapabilities { digest_functions: vec![SHA256], ..Default::default() },
        |it| it.supported_compressors.clear(),
        |it| it.supported_batch_update_compressors.clear(),
        |it| it.max_batch_total_size_bytes = 5000,
        |it| (it.max_batch_total_size_bytes, it.max_cas_blob_size_bytes) = (i64::MAX, -5),
        |it| it.fast_cdc_2020_params.as_mut().unwrap().avg_chunk_size_bytes = u64::MAX - 7,
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let fake = Fake::chunking(256 << 10);
        change(&mut fake.state().capabilities);
        fake.state().instance = "team/ci".to_owned();
        let url = format!("{}/team/ci", fake.url);
        let from = Runner::new(&url);
        let to = Runner::new(&url);
        assert_eq!(from.client.function() == DigestFunction::Sha256, index == 1);
        round_trip(&from, &to);
        assert_eq!(fake.count("splice") == 0, matches!(index, 1 | 6));
    }
}

#[test]
fn small_blobs_are_batched_and_all_are_compressed() {
    let fake = Fake::start();
    let from = Runner::new(&fake.url);
    let to = Runner::new(&fake.url);
    let blobs: Vec<_> = (0..500).map(|seed| text(seed, 8000)).chain([text(0, 4 * MIB)]).collect();
    to.fetch(&from.share(&blobs));
    assert_eq!(["find", "batch update", "batch read"].map(|call| fake.count(call)), [1, 4, 4]);
    for bytes in [from.uploaded(), to.downloaded()] {
        assert!((20_000..100_000).contains(&bytes), "{bytes}");
    }
}

#[test]
fn racing_threads_move_each_blob_once() {
    let fake = Fake::start();
    let from = Runner::new(&fake.url);
    let to = Runner::new(&fake.url);
    let sizes = [100, 100_000, MIB, 3 * MIB].repeat(5);
    let digests: Vec<_> = (0..).zip(&sizes).map(|(seed, &n)| from.put(&noise(seed, n))).collect();
    let race = |work: &(dyn Fn(&[_]) -> Vec<_> + Sync)| {
        thread::scope(|scope| {
            for turn in 0..64 {
                let mut digests = digests.clone();
                digests.rotate_left(turn % sizes.len());
                scope.spawn(move || assert_eq!(work(&digests), []));
            }
        })
    };
    race(&|digests| from.upload(digests));
    race(&|digests| to.download(digests));
    let total: usize = sizes.iter().sum();
    for bytes in [from.uploaded(), to.downloaded()] {
        assert!((total..total + total / 100).contains(&bytes), "{bytes}");
    }
}

#[test]
fn threads_that_share_a_call_each_hear_of_their_own_blobs() {
    let fake = Fake::start();
    let from = Runner::new(&fake.url);
    let to = Runner::new(&fake.url);
    let blobs: Vec<_> = (0..256).map(|seed| noise(seed, 100)).collect();
    let digests = from.share(&blobs);
    let start = Barrier::new(64);
    thread::scope(|scope| {
        for (seed, own) in (1000..).zip(digests.chunks(4)) {
            let to = &to;
            let start = &start;
            scope.spawn(move || {
                let absent = to.store.function().hash(&noise(seed, 100));
                start.wait();
                assert_eq!(to.download(&[own, &[absent]].concat()), [absent]);
                assert!(own.iter().all(|blob| to.store.has(*blob)));
            });
        }
    });
    to.assert_quiet();
}

#[test]
fn streams_resume_after_any_number_of_cuts() {
    for compressed in [true, false] {
        let fake = Fake::start();
        fake.state().capabilities.supported_compressors.retain(|_| compressed);
        let proxy = Proxy::new(fake.port);
        let from = Runner::new(&proxy.url);
        let to = Runner::new(&proxy.url);
        // More cuts than retries, and too close for a transfer that begins again.
        proxy.link().cuts = (1..25).map(|count| count * 2 * MIB).collect();
        to.fetch(&from.share(&[noise(0, 24 * MIB)]));
        assert!(proxy.link().cuts.is_empty() && fake.count("write") > 9 && fake.count("read") > 9);
        from.assert_quiet();
        to.assert_quiet();
    }
}

#[test]
fn an_upload_begins_again_where_it_cannot_resume() {
    let fake = Fake::start();
    fake.state().refusals.insert("query", Status::unimplemented(""));
    let proxy = Proxy::new(fake.port);
    proxy.link().cuts = vec![2 * MIB];
    let runner = Runner::new(&proxy.url);
    runner.share(&[noise(0, 4 * MIB)]);
    assert_eq!(fake.count("write"), 2);
    runner.assert_quiet();
}

#[test]
fn a_slow_link_outlasts_the_time_out_and_holds_up_no_lookup() {
    // One blob goes in a single batch, and the other as a stream.
    thread::scope(|scope| {
        for size in [2 * MIB, 2 * MIB + 10_000] {
            scope.spawn(move || {
                let fake = Fake::start();
                let proxy = Proxy::new(fake.port);
                proxy.link().bytes_a_second = Some(700_000);
                let from = Runner::impatient(&proxy.url);
                let to = Runner::impatient(&proxy.url);
                let digests = from.share(&[noise(0, size)]);
                let small = fake.hold(vec![1]);
                thread::scope(|scope| {
                    let before = proxy.link().passed;
                    scope.spawn(|| to.fetch(&digests));
                    eventually(|| proxy.link().passed > before + 50_000);
                    to.fetch(&[small]);
                    assert!(!to.store.has(digests[0]));
                });
                from.assert_quiet();
                to.assert_quiet();
            });
        }
    });
}

#[test]
fn a_failed_splice_or_split_falls_back_to_a_stream() {
    let fake = Fake::chunking(64 << 10);
    fake.state().refusals.insert("splice", Status::not_found("evicted"));
    let from = Runner::new(&fake.url);
    let to = Runner::new(&fake.url);
    to.fetch(&from.share(&[noise(0, 3 * MIB)]));
    assert_eq!(["splice", "write", "split", "read"].map(|call| fake.count(call)), [1; 4]);
    from.assert_quiet();
    to.assert_quiet();
}

#[test]
fn blobs_above_the_limit_are_not_sent() {
    let fake = Fake::start();
    fake.state().capabilities.max_cas_blob_size_bytes = 1000;
    let runner = Runner::new(&fake.url);
    let digests = [1000, 1001, 3 * MIB].map(|size| runner.put(&noise(0, size)));
    assert_eq!(runner.upload(&digests), sorted(digests[1..].to_vec()));
    assert_eq!(runner.uploaded(), 1000);
    runner.assert_one_warning("above 1000 bytes");
}

#[test]
fn blobs_that_are_damaged_here_are_left_out() {
    for fake in [Fake::start(), Fake::chunking(64 << 10)] {
        let runner = Runner::new(&fake.url);
        let digests = [10, 20, 3 * MIB].map(|size| runner.put(&noise(0, size)));
        for digest in &digests[1..] {
            let name = digest.to_string();
            let path = runner.store.folder().join("v1/blobs/blake3").join(&name[..2]).join(name);
            std::fs::remove_file(&path).unwrap();
            std::fs::write(path, noise(1, digest.size as usize)).unwrap();
        }
        assert_eq!(runner.upload(&digests), sorted(digests[1..].to_vec()));
        assert_eq!(fake.count("splice"), 0);
        runner.assert_quiet();
    }
}
