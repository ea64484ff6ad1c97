//! Downloads: what is accepted, and who may be contacted.

use std::io::Write;
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hbuild_core::ErrorKind::{Host, Input};
use hbuild_core::Result;
use hbuild_toolchains::{Fetcher, Settings, download};

use crate::bench::{Bench, fails, local, strings};
use crate::clock::FakeClock;
use crate::repository::sha256;
use crate::server::Server;

pub const TEXT: &str = "0123456789";

fn get_in(bench: &Bench, settings: Settings, urls: &[&str]) -> Result<String> {
    let fetcher = FakeClock::new().fetcher(settings, Duration::from_secs(2));
    bench.run(download(&fetcher, strings(urls), &sha256(TEXT))?, &[]).map(|file| bench.text(&file))
}

pub fn get(settings: Settings, urls: &[&str]) -> Result<String> {
    get_in(&Bench::new(), settings, urls)
}

pub fn good() -> Server {
    Server::new(|request| request.reply("200 OK", TEXT.as_bytes()))
}

pub fn mirrors(named: &[(&str, &str)]) -> Settings {
    Settings {
        mirrors: named.iter().map(|&(name, url)| (name.to_owned(), strings(&[url]))).collect(),
        ..local()
    }
}

#[test]
fn a_file_is_keyed_by_its_hash_alone() {
    let bench = Bench::new();
    let server = good();
    assert_eq!(get_in(&bench, local(), &[&format!("{}/a b", server.url)]).unwrap(), TEXT);
    assert_eq!(
        get_in(&bench, Settings { offline: true, ..local() }, &[&format!("{}/other", server.url)])
            .unwrap(),
        TEXT
    );
    assert_eq!(server.requests(), ["/a%20b"]);
    assert_eq!(bench.events.bytes.load(Ordering::Relaxed), 10);
}

#[test]
fn other_content_is_never_accepted() {
    let bench = Bench::new();
    let wrong = Server::new(|request| request.reply("200 OK", b"altered"));
    let right = good();
    fails(
        get_in(&bench, local(), &[&wrong.url]),
        Host,
        &["does not match", &sha256(TEXT), &sha256("altered")],
    );
    assert!(!bench.store.has(bench.store.function().hash(b"altered")));
    assert_eq!(get_in(&bench, local(), &[&wrong.url, &right.url]).unwrap(), TEXT);
    assert!(bench.events.warnings.lock().unwrap()[0].contains(&sha256("altered")));
}

#[test]
fn a_plus_reaches_a_server_that_reads_it_as_a_space() {
    let has_only = |path: &'static str| {
        Server::new(move |request| {
            request.reply(if request.path == path { "200 OK" } else { "403 No" }, TEXT.as_bytes());
        })
    };
    let server = has_only("/g%2B%2B");
    assert_eq!(get(mirrors(&[("m", &server.url)]), &["mirror://m/g++"]).unwrap(), TEXT);
    assert_eq!(get(local(), &[&format!("{}/g++", server.url)]).unwrap(), TEXT);
    assert_eq!(server.requests(), ["/g%2B%2B", "/g++", "/g%2B%2B"]);

    // A redirect may lead to a URL that is signed as it is spelt.
    let signed = has_only("/a+b");
    let away = format!("302 Found\r\nLocation: {}/a+b", signed.url);
    let redirects = Server::new(move |request| request.reply(&away, b""));
    assert_eq!(get(mirrors(&[("m", &redirects.url)]), &["mirror://m/a+b"]).unwrap(), TEXT);
}

#[test]
fn a_cut_transfer_resumes_or_starts_again() {
    for ranges in [true, false] {
        let server = Server::new(move |request| match request.number {
            0 => request.send("200 OK", 10, b"0123"),
            _ if ranges && request.has("range: bytes=4-") => {
                request.reply("206 Part\r\nContent-Range: bytes 4-9/10", b"456789")
            }
            _ => request.reply("200 OK", TEXT.as_bytes()),
        });
        assert_eq!(get(local(), &[&server.url]).unwrap(), TEXT);
        assert_eq!(server.requests().len(), if ranges { 2 } else { 3 });
    }
}

#[test]
fn silence_times_out_but_slowness_does_not() {
    let silent = Server::new(|request| {
        request.send("200 OK", 10, b"");
        std::thread::sleep(Duration::from_secs(600));
    });
    let slow = Server::new(|request| {
        request.send("200 OK", 10, b"");
        for byte in TEXT.bytes() {
            std::thread::sleep(Duration::from_millis(250));
            request.stream.write_all(&[byte]).unwrap();
        }
    });
    assert_eq!(get(local(), &[&silent.url, &slow.url]).unwrap(), TEXT);
    assert_eq!(slow.requests().len(), 1);
}

#[test]
fn an_encoded_body_is_kept_as_it_was_sent() {
    let server = Server::new(|request| {
        assert!(!request.headers.iter().any(|line| line.starts_with("accept-encoding")));
        request.reply("200 OK\r\nContent-Encoding: gzip", TEXT.as_bytes());
    });
    assert_eq!(get(local(), &[&server.url]).unwrap(), TEXT);
}

#[test]
fn a_broken_connection_does_not_show_the_query() {
    let hangs_up = Server::new(|_| {});
    let url = format!("{}/a?token=secret", hangs_up.url);
    assert!(!fails(get(local(), &[&url]), Host, &["connection closed"]).contains("secret"));
}

#[test]
fn credentials_reach_their_server_and_nothing_else() {
    let other = Server::new(|request| {
        let leaked = request.headers.iter().any(|line| line.starts_with("authorization"));
        request.reply(if leaked { "400 Bad" } else { "200 OK" }, TEXT.as_bytes());
    });
    let away = format!("302 Found\r\nLocation: {}/file", other.url);
    let server = Server::new(move |request| {
        match (request.has("authorization: Basic bWU6c0BmZQ=="), &*request.path) {
            (true, "/a/start") => request.reply("301 Moved\r\nLocation: ../next", b""),
            (true, "/next") => request.reply(&away, b""),
            _ => request.reply("403 Forbidden", b""),
        }
    });
    let with = |login: &str, path: &str| server.url.replace("//", &format!("//{login}@")) + path;
    assert_eq!(get(local(), &[&with("me:s%40fe", "/a/start")]).unwrap(), TEXT);
    assert!(
        !fails(get(local(), &[&with("me:secret", "/a?token=secret")]), Host, &["HTTP 403"])
            .contains("secret")
    );
    assert!(
        !fails(get(local(), &[&with("me:secret/x", "/a")]), Input, &["%2F"]).contains("secret")
    );
}

#[test]
fn offline_allows_only_files() {
    let bench = Bench::new();
    let server = good();
    let offline = Settings { offline: true, ..local() };
    fails(get(offline.clone(), &[&server.url]), Host, &["--offline"]);
    std::fs::write(bench.folder.path().join("a b"), TEXT).unwrap();
    let folder = format!("file://{}", bench.folder.path().display());
    assert_eq!(get(offline, &[&server.url, &folder, &format!("{folder}/a%20b")]).unwrap(), TEXT);
    assert!(server.requests().is_empty());
}

#[test]
fn the_snapshot_archive_is_a_last_resort_that_mirrors_only_forbids() {
    let mirror = Server::new(|request| request.reply("404 Not Found", b""));
    let archive = good();
    let settings = mirrors(&[
        ("debian", &format!("{}/debian/", mirror.url)),
        ("debian-snapshot", &archive.url),
    ]);
    fails(
        get(settings.clone(), &["mirror://debian/pool/a"]),
        Host,
        &["HTTP 404", "--mirrors-only"],
    );
    assert!(archive.requests().is_empty());
    assert_eq!(
        get(Settings { mirrors_only: false, ..settings }, &["mirror://debian/pool/a"]).unwrap(),
        TEXT
    );
    assert_eq!(mirror.requests(), ["/debian/pool/a"; 2]);
    assert!(archive.requests()[0].ends_with("Z/pool/a"));
}

#[test]
fn apt_settings_give_only_mirrors_of_the_main_archive() {
    let bench = Bench::new();
    let server = Server::new(|request| request.reply("404 Not Found", b""));
    let folder = bench.folder.path();
    let url = &server.url;
    let list = format!(
        "# deb {url}/comment/debian sid main\n\
         deb [arch=amd64] {url}/one/debian/ bookworm main contrib # why\n\
         deb {url}/one/debian bookworm-updates main\n\
         deb-src {url}/sources/debian bookworm main\n\
         deb {url}/debian-security bookworm-security main\n\
         deb {url}/docker/debian bookworm stable\n\
         deb [ signed-by=/keys/vendor.gpg ] {url}/vendor/debian bookworm main\n\
         deb {url}/ubuntu noble main\n"
    );
    let sources = format!(
        "Types: deb deb-src\n# comment\nURIs: {url}/two\n mirror+file:{}/mirrors\nSuites: trixie\nComponents: main\n\
         Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg\n\n\n\
         Types: deb\nEnabled: no\nURIs: {url}/off/debian\nSuites: sid\nComponents: main",
        folder.display()
    );
    std::fs::create_dir(folder.join("sources.list.d")).unwrap();
    for (name, text) in [
        ("sources.list", list),
        ("sources.list.d/debian.sources", sources),
        ("sources.list.d/old.list.disabled", format!("deb {url}/old/debian sid main")),
        ("mirrors", format!("{url}/three\tpriority:1\n")),
    ] {
        std::fs::write(folder.join(name), text).unwrap();
    }
    let settings = Settings {
        apt_config: Some(folder.to_owned()),
        ..mirrors(&[("debian", &format!("{url}/own"))])
    };
    fails(get(settings, &["mirror://debian/a"]), Host, &["cannot download a"]);
    assert_eq!(server.requests(), ["/own/a", "/one/debian/a", "/two/a", "/three/a"]);
}

/// Runs itself again with proxy variables. Every request for a made-up host then ends at the proxy.
#[test]
fn proxies_are_used_and_mirrors_only_keeps_upstreams_out() {
    if std::env::var_os("BEHIND_TEST_PROXY").is_some() {
        fails(
            get(local(), &["http://upstream.invalid/a"]),
            Host,
            &["not contacted, because of --mirrors-only"],
        );
        let redirects = Server::new(|request| {
            request.reply("302 Found\r\nLocation: http://upstream.invalid/b", b"")
        });
        fails(get(local(), &[&redirects.url]), Host, &["redirects to http://upstream.invalid/b"]);
        assert_eq!(
            get(mirrors(&[("m", "http://mirror.invalid:81")]), &["mirror://m/c"]).unwrap(),
            TEXT
        );
        fails(
            get(mirrors(&[("m", "https://mirror.invalid")]), &["mirror://m/d"]),
            Host,
            &["the proxy refused"],
        );
        return;
    }
    let proxy = Server::new(|request| {
        let allowed =
            request.has("proxy-authorization: Basic dTpw") && request.path.starts_with("http://");
        request.reply(if allowed { "200 OK" } else { "403 Forbidden" }, TEXT.as_bytes());
    });
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "download::proxies_are_used_and_mirrors_only_keeps_upstreams_out"])
        .envs([
            ("BEHIND_TEST_PROXY", "1"),
            ("no_proxy", "other.invalid"),
            ("https_proxy", &proxy.url[7..]),
        ])
        .env("http_proxy", proxy.url.replace("//", "//u:p@"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    let mut requests = proxy.requests();
    requests.dedup();
    assert_eq!(requests, ["http://mirror.invalid:81/c", "mirror.invalid:443"]);
}

#[test]
fn bad_arguments_are_refused_at_once() {
    let make = |urls: &[&str], hash: &str| download(&Fetcher::new(local()), strings(urls), hash);
    fails(make(&["file:///a.tar"], ""), Input, &["a.tar has no sha256", "sha256sum"]);
    fails(make(&["file:///a"], "abc"), Input, &["64 hexadecimal digits"]);
    fails(make(&[], &sha256("")), Input, &["at least one URL"]);
    for (url, said) in
        [("a.tar", "no scheme"), ("file://a/b", "three slashes"), ("https:///a", "no host")]
    {
        fails(make(&[url], &sha256("")), Input, &[said]);
    }
    fails(get(local(), &["mirror://debain/a"]), Input, &["did you mean `mirror://debian/`"]);
    fails(get(local(), &["mirror://debian/a"]), Host, &["name a Debian mirror"]);
}
