//! What a build makes of pinned packages.

use hbuild_core::{ErrorKind, Result};
use hbuild_toolchains::{Fetcher, Settings};

use super::{Channel, install, lock, request};
use crate::bench::{Bench, fails, local};

fn files(bench: &Bench, channel: &Channel, packages: &[&str], prefix: &str) -> Result<Vec<String>> {
    let request = request(channel, packages);
    lock(bench, &request)?;
    install(bench, &Fetcher::new(local()), &request, prefix).map(|tree| bench.list(&tree))
}

#[test]
fn chosen_files_and_folders_are_linked_in_usr() {
    let bench = Bench::new();
    let channel = Channel::new();
    channel.add(
        "linux-64/a-1-0.conda",
        &[],
        &["include/nccl.h=", "include/nccl_device/a.h=", "include/z.h="],
    );
    assert_eq!(
        files(&bench, &channel, &["a"], "/p").unwrap()[3..],
        [
            "usr/include/nccl.h -> ../../p/include/nccl.h",
            "usr/include/nccl_device -> ../../p/include/nccl_device"
        ]
    );
}

#[test]
fn both_formats_and_noarch_packages_share_a_prefix() {
    let bench = Bench::new();
    let channel = Channel::new();
    channel
        .add(
            "linux-64/a-1-0.conda",
            &["old", "data"],
            &["bin/a*=new", "bin/b -> a", "LICENSE=a", "etc/x=a"],
        )
        .add(
            "linux-64/old-1-0.tar.bz2",
            &[],
            &["lib/old=bz2", "lib/same => lib/old", "LICENSE=old", "etc/x=old"],
        )
        .add("noarch/data-1-0.conda", &[], &["share/données=any"]);
    assert_eq!(
        files(&bench, &channel, &["a"], "/p/").unwrap(),
        [
            "p/LICENSE=a",
            "p/bin/a*=new",
            "p/bin/b -> a",
            "p/etc/x=a",
            "p/lib/old=bz2",
            "p/lib/same=bz2",
            "p/share/données=any"
        ]
    );
    assert_eq!(
        *bench.events.warnings.lock().unwrap(),
        ["`etc/x` is taken from a 1, not from old 1"]
    );

    // Another prefix needs the packages, but neither an index nor the network.
    let offline = Fetcher::new(Settings { offline: true, ..local() });
    let moved = install(&bench, &offline, &request(&channel, &["a"]), "/q").unwrap();
    assert_eq!(bench.list(&moved)[0], "q/LICENSE=a");
}

#[test]
fn placeholders_become_the_prefix() {
    let bench = Bench::new();
    let channel = Channel::new();
    let path = |name, mode| {
        format!(
            r#"{{"_path": "{name}", "path_type": "hardlink", "file_mode": "{mode}", "prefix_placeholder": "/held"}}"#
        )
    };
    let paths = format!(
        r#"info/paths.json={{"paths_version": 1, "paths": [{}, {}]}}"#,
        path("text", "text"),
        path("elf", "binary")
    );
    channel
        .add(
            "linux-64/a-1-0.conda",
            &["old"],
            &[
                &paths,
                "text*=#!/held/sh /held",
                "elf=x\0-I/held/a:/held/b\0y\0/held",
                "unlisted=/held",
            ],
        )
        .add("linux-64/old-1-0.tar.bz2", &[], &["info/has_prefix=/was text old\n", "old=/was/lib"]);
    assert_eq!(
        files(&bench, &channel, &["a"], "/p").unwrap(),
        [
            "p/elf=x\0-I/p/a:/p/b\0\0\0\0\0\0\0y\0/p\0\0\0",
            "p/old=/p/lib",
            "p/text*=#!/p/sh /p",
            "p/unlisted=/held"
        ]
    );
    fails(
        files(&bench, &channel, &["a"], "/longer"),
        ErrorKind::Input,
        &["a-1-0.conda", "`elf`", "5 bytes", "shorter"],
    );
    for prefix in ["", "/", "opt", "/a/../b", "/a b"] {
        fails(files(&bench, &channel, &["a"], prefix), ErrorKind::Input, &["cannot be the prefix"]);
    }
}

#[test]
fn python_packages_follow_the_pinned_interpreter() {
    let bench = Bench::new();
    let channel = Channel::new();
    let link = r#"info/link.json={"package_metadata_version": 1, "noarch": {"type": "python", "entry_points": ["go = tool.cli:main"]}}"#;
    channel
        .add("linux-64/python-3.12.1-0.conda", &[], &[])
        .add("linux-64/python-3.14.0-0_cp314t.conda", &[], &[])
        .add(
            "noarch/tool-1-py.conda",
            &["python"],
            &[link, "site-packages/tool/cli.py=code", "python-scripts/old*=script"],
        );
    for (version, python) in [("python=3.12", "python3.12"), ("python=3.14", "python3.14t")] {
        let files = files(&bench, &channel, &["tool", version], "/p").unwrap();
        assert!(files[0].starts_with(&format!("p/bin/go*=#!/p/bin/{python}\n")), "{files:?}");
        assert!(
            files[0].contains("from tool.cli import main") && files[0].contains("exit(main())")
        );
        assert_eq!(
            files[1..],
            [
                "p/bin/old*=script".to_owned(),
                format!("p/lib/{python}/site-packages/tool/cli.py=code")
            ]
        );
    }
}

#[test]
fn a_package_that_changed_left_or_escapes_is_refused() {
    let bench = Bench::new();
    let channel = Channel::new();
    channel.add("linux-64/a-1-0.conda", &[], &["a=1"]).add(
        "linux-64/evil-1-0.conda",
        &[],
        &["../x=1"],
    );
    fails(
        files(&bench, &channel, &["evil"], "/p"),
        ErrorKind::Input,
        &["evil-1-0.conda", "escapes"],
    );
    std::fs::write(channel.path("linux-64/a-1-0.conda"), "other").unwrap();
    fails(
        files(&bench, &channel, &["a"], "/p"),
        ErrorKind::Host,
        &["does not match its sha256 in hbuild.lock"],
    );
    std::fs::remove_file(channel.path("linux-64/a-1-0.conda")).unwrap();
    fails(
        files(&bench, &channel, &["a"], "/p"),
        ErrorKind::Host,
        &["has left every mirror", "hbuild lock --update"],
    );
}
