//! Servers that are out of resources, for a while or for good.

use std::time::{Duration, Instant};

use bazel_remote_apis::google::{protobuf, rpc};
use prost::Message;
use tonic::{Code, Status};

use crate::common::runner::{MIB, Runner, noise, result};
use crate::fake::Fake;
use crate::outages::assert_all_fail;
use crate::web::Web;

/// Moves a result and blobs from one runner to another, without a warning.
fn assert_all_arrive(url: &str, between: impl FnOnce()) {
    let from = Runner::new(url);
    let digests = from.share(&[noise(0, 10), noise(1, 10), noise(2, 10), noise(3, 3 * MIB)]);
    assert_eq!(from.put_results(&[(digests[0], result(1))]), [true]);
    between();
    let to = Runner::new(url);
    assert_eq!(to.result(digests[0]), Some(result(1)));
    to.fetch(&digests);
    from.assert_quiet();
    to.assert_quiet();
}

#[test]
fn grpc_calls_and_items_are_tried_again() {
    let fake = Fake::start();
    let calls =
        ["capabilities", "get", "put", "batch update", "batch read", "read", "write", "item"];
    fake.state().busy = calls.map(|call| (call, 2)).into();
    assert_all_arrive(&fake.url, || assert_eq!(fake.state().busy.insert("item", 2), Some(0)));
    assert!(calls.iter().all(|call| fake.state().busy[call] == 0));
}

#[test]
fn http_requests_are_tried_again() {
    let web = Web::start();
    web.refuse("HEAD", 2, "503 Slow Down", "");
    web.refuse("PUT", 5, "429 Too Many Requests", "");
    assert_all_arrive(&web.url, || web.refuse("GET", 2, "429 Too Many Requests", ""));
    assert!(web.state().refusals.iter().all(|refusal| refusal.times == 0));
}

#[test]
fn no_retry_comes_sooner_than_the_server_asks() {
    let web = Web::start();
    web.refuse("HEAD", 1, "503 Service Unavailable\nretry-after: 1", "");
    let runner = Runner::new(&web.url);
    let start = Instant::now();
    runner.share(&[noise(0, 10)]);
    assert!(start.elapsed() >= Duration::from_secs(1));
    runner.assert_quiet();
}

#[test]
fn a_longer_pause_than_the_time_out_is_not_waited_for() {
    for pause in ["3600", "18446744073709551615", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let web = Web::start();
        web.refuse("", usize::MAX, &format!("429 Too Many Requests\nretry-after: {pause}"), "");
        let runner = Runner::new(&web.url);
        assert_all_fail(&runner);
        assert_eq!(web.state().requests.len(), 1);
        runner.assert_one_warning("is out of resources (429");
    }

    // A `RetryInfo` whose delay is 127 seconds.
    let type_url = "type.googleapis.com/google.rpc.RetryInfo".to_owned();
    let details = vec![protobuf::Any { type_url, value: vec![0x0a, 2, 0x08, 127] }];
    let details = rpc::Status { details, ..Default::default() }.encode_to_vec().into();
    let fake = Fake::start();
    let refusal = Status::with_details(Code::ResourceExhausted, "later", details);
    fake.state().refusals.insert("get", refusal);
    let runner = Runner::new(&fake.url);
    assert_eq!((runner.result(runner.put(b"key")), fake.count("get")), (None, 1));
    runner.assert_one_warning("later");
}

#[test]
fn a_server_that_stays_out_of_resources_costs_one_wait() {
    let fake = Fake::start();
    fake.state().busy.insert("get", usize::MAX);
    let runner = Runner::impatient(&fake.url);
    let key = runner.put(b"key");
    assert!((0..20).all(|_| runner.result(key).is_none()));
    assert!((21..40).contains(&fake.count("get")), "{}", fake.count("get"));
    runner.assert_one_warning("slow down");
}
