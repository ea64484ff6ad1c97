//! The lock's text, and when it changes.

use std::os::unix::fs::MetadataExt;

use hbuild_core::ErrorKind::Input;
use hbuild_toolchains::{AptRequest, AptSource, Fetcher, Lock, LockOptions, apt_packages};

use crate::bench::{Bench, fails, local, strings};
use crate::repository::Repository;

const KEEP: LockOptions = LockOptions { update: false, prune: false, cache: None };
const UPDATE: LockOptions = LockOptions { update: true, prune: false, cache: None };
const PRUNE: LockOptions = LockOptions { update: false, prune: true, cache: None };

/// Every later hbuild must read this, and find that it answers the request in the test below.
const RELEASED: &str = r#"# Written by `hbuild lock`. Commit this file, and do not edit it.
# A package is [name, version, path, size, sha256].
version = 1

[[apt]]
label = "//:a"
architecture = "x86_64"
request = "9306362cfd4d242bea7000968da962da"

[[apt.source]]
repository = "mirror://debian/"
suite = "trixie"
date = "2026-01-02T03:04:05Z"
packages = [
  ["a", "1:2-3", "pool/a.deb", 4, "00000000000000000000000000000000000000000000000000000000000000ff"],
]
"#;

#[test]
fn the_format_is_frozen() {
    let bench = Bench::new();
    let fetcher = Fetcher::new(local());
    let sources = vec![AptSource { suite: "trixie".to_owned(), ..AptSource::default() }];
    let request = AptRequest {
        architecture: "x86_64".to_owned(),
        sources,
        packages: strings(&["a"]),
        ..AptRequest::default()
    };
    let newer = format!("{RELEASED}later_key = 1\n\n[[later]]\nlabel = \"//:c\"\n");
    for text in [&newer, RELEASED, &format!("\u{feff}{}", RELEASED.replace('\n', "\r\n"))] {
        std::fs::write(bench.lock_path(), text).unwrap();
        let task =
            apt_packages(&fetcher, &Lock::load(&bench.lock_path()).unwrap(), "//:a", &request)
                .unwrap();
        assert_eq!(task.key().unwrap()[1], format!("{:064x}", 255));
    }
    // A renamed target keeps its pins, without a look at any mirror.
    bench.lock(&fetcher, &[("//:b", &request)], PRUNE).unwrap();
    assert_eq!(bench.lock_text(), RELEASED.replace("//:a", "//:b"));
    std::fs::write(bench.lock_path(), newer).unwrap();
    fails(
        bench.lock(&fetcher, &[("//:b", &request)], PRUNE),
        Input,
        &["`later` entries", "upgrade hbuild"],
    );
}

#[test]
fn unreadable_locks_say_what_to_do() {
    let bench = Bench::new();
    assert_eq!(Lock::load(&bench.lock_path()).unwrap(), Lock::default());
    for (from, to, said) in [
        ("version = 1", "version = 2", "upgrade hbuild"),
        ("version = 1", "", "no valid `version`"),
        ("packages = [", "<<<<<<< HEAD\npackages = [", "line 14 is the marker of a merge conflict"),
        ("suite = ", "suite ", "line 12"),
        ("label", "lable", "missing field `label`"),
        ("00ff", "ff", "the sha256 of a"),
        ("pool/", "../", "leaves its repository"),
    ] {
        std::fs::write(bench.lock_path(), RELEASED.replace(from, to)).unwrap();
        fails(Lock::load(&bench.lock_path()), Input, &["hbuild.lock", said]);
    }
}

#[test]
fn a_build_needs_a_lock_that_matches() {
    let bench = Bench::new();
    let fetcher = Fetcher::new(local());
    let repository = Repository::with(&[("a 1", &[]), ("b 1", &[])]);
    let mut request = repository.request(&["a", "b"]);
    request.sources[0].url = repository.server.url.replace("//", "//me:secret@");
    fails(
        bench.install(&fetcher, "//:a", &request),
        Input,
        &["no pins for //:a on x86_64", "run `hbuild lock`"],
    );
    assert!(!bench.lock_path().exists() && repository.server.requests().is_empty());
    bench.lock(&fetcher, &[("//:a", &request)], KEEP).unwrap();
    assert!(!bench.lock_text().contains("secret"));
    bench.install(&fetcher, "//:a", &repository.request(&["b", "a"])).unwrap();
    fails(
        bench.install(&fetcher, "//:a", &repository.request(&["a"])),
        Input,
        &["have changed", "run `hbuild lock`"],
    );
}

#[test]
fn pins_move_only_on_request() {
    let bench = Bench::new();
    let fetcher = Fetcher::new(local());
    let repository = Repository::with(&[("a 1", &[])]);
    let lock = |packages: &[&str], options| {
        bench.lock(&fetcher, &[("//:a", &repository.request(packages))], options)
    };
    assert_eq!(lock(&["a"], KEEP).unwrap(), ["//:a (x86_64): pinned 1 package, 0.0 MB"]);
    let file = || bench.lock_path().metadata().unwrap().ino();
    let first = file();

    repository.publish(&[("a 1", &[]), ("b 1", &[])], "Date: Sat, 03 Jan 2026 00:00:00 UTC\n");
    assert!(lock(&["a"], UPDATE).unwrap().is_empty());
    repository.publish(&[("a 1", &[]), ("a 2", &[]), ("b 1", &[])], "");
    assert!(lock(&["a"], KEEP).unwrap().is_empty());
    fails(lock(&["a", "missing"], KEEP), Input, &["`missing`"]);
    assert_eq!(file(), first);

    assert_eq!(
        lock(&["a", "b"], KEEP).unwrap(),
        ["//:a (x86_64): added b 1; now 2 packages, 0.0 MB"]
    );
    assert_eq!(
        lock(&["a", "b"], UPDATE).unwrap(),
        ["//:a (x86_64): updated a 1 -> 2; now 2 packages, 0.0 MB"]
    );
    assert_eq!(bench.pins(), ["a 2", "b 1"]);
}

#[test]
fn pruning_spares_other_architectures_and_order_does_not_matter() {
    let bench = Bench::new();
    let other = Bench::new();
    let fetcher = Fetcher::new(local());
    let repository = Repository::with(&[("a 1", &[])]);
    let x86 = repository.request(&["a"]);
    let arm = AptRequest { architecture: "aarch64".to_owned(), ..x86.clone() };
    bench.lock(&fetcher, &[("//:a", &x86), ("//:b", &arm), ("//:b", &x86)], KEEP).unwrap();
    for request in [("//:b", &x86), ("//:b", &arm), ("//:a", &x86)] {
        other.lock(&fetcher, &[request], KEEP).unwrap();
    }
    assert_eq!(bench.lock_text(), other.lock_text());
    assert_eq!(
        bench.lock(&fetcher, &[("//:a", &x86)], PRUNE).unwrap(),
        ["//:b (x86_64): removed pins that nothing uses"]
    );
    bench.install(&fetcher, "//:b", &arm).unwrap();
}
