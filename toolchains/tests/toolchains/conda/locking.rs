//! Solving, and finding channels.

use hbuild_core::ErrorKind;
use hbuild_toolchains::{CondaRequest, Fetcher, Request, Settings};

use super::{Channel, install, lock, request};
use crate::bench::{Bench, fails, local, strings};
use crate::server::Server;

#[test]
fn the_newest_versions_that_fit_a_fixed_system_are_pinned() {
    let bench = Bench::new();
    let channel = Channel::new();
    channel
        .add("linux-64/app-1-0.conda", &["lib <2", "gcc_linux-64 >=99", "__glibc >=2.17"], &[])
        .add("linux-64/app-2-0.conda", &["__glibc >=2.35"], &[])
        .add("linux-64/app-3-0.conda", &["__cuda"], &[])
        .add("linux-64/lib-1.9-0.conda", &[], &[])
        .add("linux-64/lib-1.10-0.tar.bz2", &[], &[])
        .add("linux-64/lib-1.10-0.conda", &[], &[])
        .add("linux-64/lib-2-0.conda", &[], &[]);
    let plain = request(&channel, &["app"]);
    fails(
        lock(&bench, &plain),
        ErrorKind::Input,
        &["cannot be installed together", "gcc_linux-64", "`exclude`"],
    );
    assert!(!bench.lock_path().exists());

    let changes =
        lock(&bench, &CondaRequest { exclude: strings(&["gcc_*"]), ..plain.clone() }).unwrap();
    assert_eq!(changes, ["//:a (x86_64): pinned 2 conda packages, 0.0 MB"]);
    assert_eq!(bench.pins(), ["app 1", "lib 1.10"]);
    assert!(bench.lock_text().contains("linux-64/lib-1.10-0.conda"));
    lock(&bench, &CondaRequest { exclude: strings(&["__cuda"]), ..plain }).unwrap();
    assert_eq!(bench.pins(), ["app 3"]);
}

#[test]
fn pins_move_only_on_request_and_each_architecture_has_its_own() {
    let bench = Bench::new();
    let channel = Channel::new();
    let fetcher = Fetcher::new(local());
    channel
        .add("linux-64/a-1-0.conda", &[], &["a=intel"])
        .add("linux-aarch64/a-1-0.conda", &[], &["a=arm"])
        .add("noarch/b-1-0.conda", &[], &[]);
    let arm = CondaRequest { architecture: "aarch64".to_owned(), ..request(&channel, &["a"]) };
    lock(&bench, &request(&channel, &["a"])).unwrap();
    fails(
        install(&bench, &fetcher, &arm, "/p"),
        ErrorKind::Input,
        &["no pins for //:a on aarch64", "hbuild lock"],
    );
    lock(&bench, &arm).unwrap();
    assert_eq!(bench.list(&install(&bench, &fetcher, &arm, "/p").unwrap()), ["p/a=arm"]);

    channel.add("linux-64/a-2-0.conda", &[], &[]);
    let more = request(&channel, &["b", "a"]);
    fails(
        install(&bench, &fetcher, &more, "/p"),
        ErrorKind::Input,
        &["have changed", "hbuild lock"],
    );
    lock(&bench, &more).unwrap();
    assert_eq!(bench.pins(), ["a 1", "a 1", "b 1"]);
    let asked = channel.server.requests().len();
    assert!(lock(&bench, &request(&channel, &["a", "b"])).unwrap().is_empty());
    assert_eq!(channel.server.requests().len(), asked);
    assert!(
        bench.pin(&fetcher, Request::Conda(more), true).unwrap()[0].contains("updated a 1 -> 2")
    );
    assert_eq!(bench.pins(), ["a 1", "a 2", "b 1"]);
}

#[test]
fn the_first_channel_that_has_a_name_supplies_it() {
    let bench = Bench::new();
    let first = Channel::new();
    let second = Channel::new();
    first.add("noarch/a-1-0.conda", &["b"], &["a=first"]);
    second.add("linux-64/a-9-0.conda", &[], &["a=second"]).add(
        "linux-64/b-1-0.conda",
        &[],
        &["b=second"],
    );
    let request =
        CondaRequest { channels: vec![first.url(), second.url()], ..request(&first, &["a"]) };
    lock(&bench, &request).unwrap();
    let tree = install(&bench, &Fetcher::new(local()), &request, "/p").unwrap();
    assert_eq!(bench.list(&tree), ["p/a=first", "p/b=second"]);
}

#[test]
fn a_named_channel_is_found_through_settings_that_stay_out_of_the_lock() {
    let channel = Channel::new();
    channel.add("linux-64/a-1-0.conda", &[], &["a=1"]);
    let root = &channel.server.url;
    let url = channel.url();
    let named = CondaRequest { channels: strings(&["test"]), ..request(&channel, &["a"]) };
    // Each case has an alias, so that none can reach the default address.
    let base = Settings { conda_alias: Some(format!("{root}/nothing")), ..local() };
    let mirror = |name: &str, url: &str| Settings {
        mirrors: [(name.to_owned(), strings(&[url]))].into(),
        ..base.clone()
    };
    let folder = tempfile::tempdir().unwrap();
    let mut locks = Vec::new();
    let condarc = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        Settings {
            conda_config: vec![folder.path().join("absent"), folder.path().join(name)],
            ..base.clone()
        }
    };
    for settings in [
        mirror("test", &url),
        mirror("conda", root),
        Settings { conda_alias: Some(root.clone()), ..condarc("empty", "# nothing\n".to_owned()) },
        condarc(
            "custom",
            format!("\u{feff}custom_channels:\r\n  test: {root}\r\nssl_verify: true\r\n"),
        ),
        condarc("mirrored", format!("mirrored_channels: {{test: ['{root}/gone', '{url}']}}")),
        condarc("listed", format!("channels:\n  - defaults\n  - {url}/\n")),
    ] {
        let bench = Bench::new();
        let fetcher = Fetcher::new(settings);
        bench.pin(&fetcher, Request::Conda(named.clone()), false).unwrap();
        assert_eq!(bench.list(&install(&bench, &fetcher, &named, "/p").unwrap()), ["p/a=1"]);
        locks.push(bench.lock_text());
    }
    assert!(locks.iter().all(|lock| *lock == locks[0] && !lock.contains("127.0.0.1")));

    let pin =
        |settings| Bench::new().pin(&Fetcher::new(settings), Request::Conda(named.clone()), false);
    let said = fails(
        pin(condarc("broken", "a: 1\nchannels: https://me:hunter2@x\n".to_owned())),
        ErrorKind::Input,
        &["broken:2"],
    );
    assert!(!said.contains("hunter2"));
    fails(pin(Settings { offline: true, ..mirror("test", &url) }), ErrorKind::Host, &["--offline"]);
}

#[test]
fn tokens_and_passwords_reach_neither_the_lock_nor_a_message() {
    let bench = Bench::new();
    let channel = Channel::new();
    channel.add("noarch/a-1-0.conda", &[], &[]);
    let index = std::fs::read(channel.path("noarch/repodata.json")).unwrap();
    let server =
        Server::new(move |request| match request.path == "/t/tk-123/test/noarch/repodata.json" {
            true => request.reply("200 OK", &index),
            false => request.reply("404 Not Found", b""),
        });
    let url = format!("{}/t/tk-123/test", server.url.replace("//", "//me:hunter2@"));
    let request = CondaRequest { channels: vec![url], ..request(&channel, &["a"]) };
    lock(&bench, &request).unwrap();
    let said = fails(
        install(&bench, &Fetcher::new(local()), &request, "/p"),
        ErrorKind::Host,
        &["/test/noarch/a-1-0.conda"],
    );
    let all = said + &bench.lock_text();
    assert!(!all.contains("tk-123") && !all.contains("hunter2"), "{all}");
}

#[test]
fn mistakes_name_their_cause() {
    let bench = Bench::new();
    let channel = Channel::new();
    fails(
        lock(&bench, &request(&channel, &["zlib"])),
        ErrorKind::Host,
        &["cannot read the index", "404"],
    );
    channel.add("noarch/zlib-1-0.conda", &[], &[]);
    for (package, parts) in [
        ("zlibb", ["no channel has the conda package `zlibb`", "did you mean `zlib`?"]),
        ("zlib >=2", ["cannot be installed together", "zlib >=2"]),
        ("zlib >=>", ["does not name a conda package", "name=1.2"]),
        ("other::zlib", ["its own channel", "`channels`"]),
    ] {
        fails(lock(&bench, &request(&channel, &[package])), ErrorKind::Input, &parts);
    }
    for (channels, part) in
        [(&[][..], "at least one channel"), (&["../x"], "is not a conda channel")]
    {
        let request = CondaRequest { channels: strings(channels), ..request(&channel, &["zlib"]) };
        fails(lock(&bench, &request), ErrorKind::Input, &[part]);
    }
    let whole = std::fs::read(channel.path("noarch/repodata.json")).unwrap();
    for broken in [b"<html>".as_slice(), b"", &whole[..whole.len() / 2]] {
        std::fs::write(channel.path("noarch/repodata.json"), broken).unwrap();
        fails(lock(&bench, &request(&channel, &["zlib"])), ErrorKind::Host, &["not a conda index"]);
    }
}
