//! Which failures of a download are waited out, and for how long. No pause takes real time.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hbuild_core::ErrorKind::{Host, Stopped};
use hbuild_core::{Entry, Result};
use hbuild_toolchains::{Clock, Fetcher, Timing, download, git};
use tokio::sync::Notify;

use crate::bench::{Bench, fails, local, strings};
use crate::clock::FakeClock;
use crate::download::{TEXT, good};
use crate::oci::pull::{pull, request};
use crate::repository::sha256;
use crate::server::Server;

const MINUTE: Duration = Duration::from_secs(60);

/// One hbuild process, whose downloads share what they learn about servers.
struct Process {
    clock: Arc<FakeClock>,
    fetcher: Arc<Fetcher>,
    warnings: Mutex<Vec<String>>,
}

impl Process {
    fn new() -> Self {
        let clock = FakeClock::new();
        Self { fetcher: clock.fetcher(local(), MINUTE), clock, warnings: Mutex::default() }
    }

    /// Downloads [`TEXT`] into a new store.
    fn get(&self, urls: &[&str]) -> Result<Entry> {
        let bench = Bench::new();
        let outcome = bench.run(download(&self.fetcher, strings(urls), &sha256(TEXT))?, &[]);
        self.warnings.lock().unwrap().append(&mut bench.events.warnings.lock().unwrap());
        outcome
    }
}

/// Answers its first `count` requests with `status`, and then has the file.
fn failing(count: usize, status: &'static str) -> Server {
    Server::new(move |request| {
        request.reply(if request.number < count { status } else { "200 OK" }, TEXT.as_bytes());
    })
}

#[test]
fn a_busy_server_gets_minutes_but_only_once() {
    let process = Process::new();
    process.get(&[&failing(9, "503 Busy").url]).unwrap();
    assert_eq!(process.clock.elapsed(), Duration::from_millis(197_600));
    let warnings = process.warnings.into_inner().unwrap();
    assert!(matches!(&warnings[..], [it] if it.contains("10 minutes: HTTP 503")), "{warnings:?}");

    let process = Process::new();
    let [busy, absent] = ["503 Busy", "404 Not Found"].map(|status| failing(usize::MAX, status));
    fails(process.get(&[&busy.url, &absent.url]), Host, &["HTTP 503", "HTTP 404", "again later"]);
    assert_eq!(process.clock.elapsed(), Duration::from_millis(557_600));
    assert_eq!((busy.requests().len(), absent.requests().len()), (16, 1));
    fails(process.get(&[&busy.url]), Host, &["HTTP 503"]);
    assert_eq!(process.clock.elapsed(), Duration::from_millis(557_600 + 2_600));
}

#[test]
fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    for (status, milliseconds) in [
        ("429 Slow\r\nRetry-After: 90", 90_000),
        ("403 Limit\r\nRetry-After: 90", 90_000),
        (
            "503 Busy\r\nDate: Thu, 29 Feb 2024 12:00:00 GMT\r\n\
             Retry-After: Thu, 29 Feb 2024 12:01:30 GMT",
            90_000,
        ),
        ("503 Busy\r\nRetry-After: Thu, 29 Feb 2024 12:01:30 GMT", 100),
        ("503 Busy\r\nRetry-After: soon", 100),
    ] {
        let process = Process::new();
        process.get(&[&failing(1, status).url]).unwrap();
        assert_eq!(process.clock.elapsed(), Duration::from_millis(milliseconds), "{status}");
    }
}

#[test]
fn retry_after_counts_when_a_cut_transfer_is_resumed() {
    let server = Server::new(|request| match request.number {
        0 => request.send("200 OK", 10, b"0123"),
        1 => request.reply("429 Slow\r\nRetry-After: 60", b""),
        _ => request.reply("200 OK", TEXT.as_bytes()),
    });
    let process = Process::new();
    process.get(&[&server.url]).unwrap();
    assert_eq!(process.clock.elapsed(), MINUTE);
}

#[test]
fn the_next_mirror_comes_before_a_pause_which_later_downloads_keep_too() {
    let process = Process::new();
    let [slow, other] = [failing(1, "429 Slow\r\nRetry-After: 120"), good()];
    process.get(&[&slow.url, &other.url]).unwrap();
    assert_eq!(process.clock.elapsed(), Duration::ZERO);
    process.get(&[&slow.url]).unwrap();
    assert_eq!((process.clock.elapsed(), slow.requests().len()), (2 * MINUTE, 2));
}

#[test]
fn a_mirror_that_stumbled_is_soon_asked_first_again() {
    let process = Process::new();
    let [fast, slow] = [failing(1, "502 Oops"), good()];
    for pause in [Duration::ZERO, MINUTE, Duration::ZERO] {
        process.get(&[&fast.url, &slow.url]).unwrap();
        process.clock.sleep(pause);
    }
    assert_eq!((fast.requests().len(), slow.requests().len()), (2, 2));
}

#[test]
fn what_waiting_cannot_mend_fails_at_once() {
    for (status, said) in [
        ("404 Not Found", "HTTP 404"),
        ("403 Forbidden", "HTTP 403"),
        ("501 Not Implemented", "HTTP 501"),
        ("429 Slow\r\nRetry-After: 3600", "asks to wait 3600 s"),
        ("429 Slow\r\nRetry-After: 18446744073709551615", "asks to wait"),
    ] {
        let process = Process::new();
        fails(process.get(&[&failing(1, status).url]), Host, &[said]);
        assert_eq!(process.clock.elapsed(), Duration::ZERO, "{status}");
    }
}

#[test]
fn a_server_that_gives_no_answer_is_waited_for_only_if_it_has_before() {
    let outage = Arc::new(AtomicUsize::new(4));
    let left = outage.clone();
    let server = Server::new(move |request| {
        if left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |it| it.checked_sub(1)).is_err() {
            request.reply("200 OK", TEXT.as_bytes());
        }
    });
    let process = Process::new();
    fails(process.get(&[&server.url]), Host, &["check the network"]);
    assert_eq!(process.clock.elapsed(), Duration::from_millis(2_600));
    process.get(&[&server.url]).unwrap();
    outage.store(10, Ordering::SeqCst);
    process.get(&[&server.url]).unwrap();
    assert!(process.clock.elapsed() > 4 * MINUTE);
}

#[test]
fn git_and_a_registry_s_token_service_are_waited_for_too() {
    let process = Process::new();
    let server = Server::new(|request| {
        request.reply(if request.number < 8 { "429 Slow" } else { "404 Not Found" }, b"");
    });
    let task = git(&process.fetcher, strings(&[&server.url]), &"1".repeat(40), false, false);
    fails(Bench::new().run(task.unwrap(), &[]), Host, &["not found"]);
    assert_eq!(process.clock.elapsed(), Duration::from_millis(7_600));

    let process = Process::new();
    let tokens = failing(1, "429 Slow\r\nRetry-After: 60");
    let challenge = format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{}\"", tokens.url);
    let registry = Server::new(move |request| request.reply(&challenge, b""));
    let image = request(&format!("{}/a", registry.url.trim_start_matches("http://")));
    fails(pull(&Bench::new(), &process.fetcher, &image), Host, &["it gave no token"]);
    assert_eq!(process.clock.elapsed(), MINUTE);
}

/// A clock on which no pause ever ends.
struct StoppedClock {
    now: Instant,
    is_waited_on: Notify,
}

impl Clock for StoppedClock {
    fn now(&self) -> Instant {
        self.now
    }

    fn sleep(&self, pause: Duration) {
        assert!(pause < Duration::from_secs(1));
        self.is_waited_on.notify_one();
    }
}

#[test]
fn a_pause_ends_when_the_build_is_cancelled() {
    let clock = Arc::new(StoppedClock { now: Instant::now(), is_waited_on: Notify::new() });
    let timing = Timing { idle: MINUTE, clock: clock.clone() };
    let fetcher = Fetcher::with_timing(local(), Default::default(), timing);
    let server = failing(1, "429 Slow\r\nRetry-After: 300");
    let task = download(&fetcher, strings(&[&server.url]), &sha256(TEXT)).unwrap();
    fails(Bench::new().run_until(task, &[], clock.is_waited_on.notified()), Stopped, &[]);
    assert_eq!(server.requests().len(), 1);
}
