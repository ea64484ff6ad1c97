//! Caches and executors behind a proxy. Only the proxy knows their name.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;

use hbuild_core::Error;
use hbuild_core::remote_api::ExecutionService;
use hbuild_remote::{ExecutionClient, Settings};

use crate::common::runner::{RUNTIME, Runner, noise, settings};
use crate::fake::Fake;
use crate::web::{Request, Web, read_head};

/// `me:hunter2`.
const LOGIN: &str = "Basic bWU6aHVudGVyMg==";

/// The requests for tunnels.
static TUNNELS: Mutex<Vec<Request>> = Mutex::new(Vec::new());
/// The port of a proxy that tunnels to the same port on loopback, whichever host is asked for.
static TUNNELLER: LazyLock<u16> = LazyLock::new(|| {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().flatten().for_each(tunnel));
    port
});
/// A plain request to a proxy differs only by its whole URL, so this server plays both.
static FORWARDER: LazyLock<Web> = LazyLock::new(Web::start);

fn tunnel(mut near: TcpStream) {
    let request = read_head(&mut BufReader::new(near.try_clone().unwrap())).unwrap();
    TUNNELS.lock().unwrap().push(request.clone());
    if request.headers.get("proxy-authorization").is_none_or(|login| login != LOGIN) {
        return near.write_all(b"HTTP/1.1 407 Who\r\n\r\n").unwrap();
    }
    let far = TcpStream::connect(request.target.replace("cache.invalid", "127.0.0.1")).unwrap();
    near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
    for (mut from, mut to) in [(near, far), back] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
}

#[test]
fn grpc_goes_through_a_tunnel() {
    let fake = Fake::start();
    let settings = Settings {
        proxy_for: |url| {
            assert!(url.starts_with("https://cache.invalid:"));
            Ok(Some(format!("http://me:hunter2@127.0.0.1:{}", *TUNNELLER)))
        },
        ..settings(&format!("grpc://cache.invalid:{}", fake.port))
    };
    let executor = ExecutionClient::new(settings.clone(), 1, Arc::new(())).unwrap();
    let _ = RUNTIME.block_on(executor.function());
    assert_eq!(fake.count("capabilities"), 1);
    let runner = Runner::with(settings.clone());
    runner.share(&[noise(0, 10)]);
    runner.assert_quiet();
    assert!(TUNNELS.lock().unwrap().iter().all(|request| request.method == "CONNECT"));
    assert!(!fake.state().headers.contains_key("proxy-authorization"));

    let proxy_for = |_: &str| Ok(Some(format!("http://me:hunter3@127.0.0.1:{}", *TUNNELLER)));
    let refused = Runner::with(Settings { proxy_for, ..settings });
    refused.assert_one_warning("through the proxy: tunnel error: proxy authorization required)");
}

#[test]
fn http_is_forwarded() {
    let proxy_for = |_: &str| Ok(Some(FORWARDER.url.replace("//", "//me:hunter2@")));
    Runner::with(Settings { proxy_for, ..settings("http://cache.invalid") }).share(&[noise(0, 10)]);
    for request in &FORWARDER.state().requests {
        assert!(request.target.starts_with("http://cache.invalid/cas/"));
        assert_eq!(request.headers["proxy-authorization"], LOGIN);
    }
}

#[test]
fn a_proxy_of_another_kind_is_warned_of_and_left_out() {
    let (fake, web) = (Fake::start(), Web::start());
    for url in [&fake.url, &web.url] {
        let runner =
            Runner::with(Settings { proxy_for: |_| Err(Error::input("SOCKS")), ..settings(url) });
        runner.share(&[noise(0, 10)]);
        runner.assert_one_warning("is contacted directly");
    }
}
