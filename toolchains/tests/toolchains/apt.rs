//! From a repository, through the lock, to a root.

use hbuild_core::ErrorKind::{Host, Input};
use hbuild_core::Result;
use hbuild_toolchains::{AptRequest, Fetcher, Lock, LockOptions, Settings, apt_packages};

use crate::bench::{Bench, fails, local, strings};
use crate::repository::{Package, Repository};

fn installed(packages: &[Package]) -> Result<Vec<String>> {
    let bench = Bench::new();
    let fetcher = Fetcher::new(local());
    let repository = Repository::with(packages);
    let names: Vec<_> = packages.iter().filter_map(|(about, _)| about.split(' ').next()).collect();
    bench.lock(&fetcher, &[("//:a", &repository.request(&names))], LockOptions::default())?;
    let mut lines = bench.list(&bench.install(&fetcher, "//:a", &repository.request(&names))?);
    lines.retain(|line| !line.starts_with("etc/alternatives/") && !line.ends_with('/'));
    Ok(lines)
}

#[test]
fn a_root_has_merged_usr_and_the_best_alternatives() {
    let gcc = "DEBIAN/postinst=d=/usr/bin\nupdate-alternatives --quiet \\\n --install $d/cc cc \"${d}/gcc\" 20 \\\n \
               --slave /usr/bin/c99 c99 /bin/gcc --slave /usr/bin/none none /missing; fi\n";
    let tcc = "DEBIAN/postinst=update-alternatives --install /usr/bin/cc cc /usr/bin/tcc 10\n";
    let lines = installed(&[
        (
            "dash 1",
            &[
                "bin/dash*=D",
                "usr/bin/dash -> /bin/dash",
                "lib64/ld.so -> /lib/ld.so",
                "lib/ld.so=L",
            ],
        ),
        ("gcc 1", &["usr/bin/gcc*=G", gcc]),
        ("tcc 1", &["usr/bin/tcc*=T", tcc]),
    ]);
    let expected = [
        "bin -> usr/bin",
        "lib -> usr/lib",
        "lib64 -> usr/lib64",
        "sbin -> usr/sbin",
        "usr/bin/c99 -> ../../bin/gcc",
        "usr/bin/cc -> gcc",
        "usr/bin/dash*=D",
        "usr/bin/gcc*=G",
        "usr/bin/sh -> dash",
        "usr/bin/tcc*=T",
        "usr/lib/ld.so=L",
        "usr/lib64/ld.so -> ../../lib/ld.so",
    ];
    assert_eq!(lines.unwrap(), expected);
}

#[test]
fn a_shared_path_needs_replaces_or_a_diversion() {
    let (plain, diverts): (Package, _) =
        (("m 1", &["usr/bin/x=M"]), "DEBIAN/preinst=dpkg-divert --add /usr/bin/x");
    let others: [Package; 3] = [
        ("a 1; Replaces: m", &["bin/x=W"]),
        ("z 1; Replaces: m (<< 2)", &["usr/bin/x=W"]),
        ("d 1", &["usr/bin/x=W", diverts]),
    ];
    for other in others {
        assert_eq!(installed(&[plain, other]).unwrap().last().unwrap(), "usr/bin/x=W");
    }
    fails(
        installed(&[plain, ("z 1", &["bin/x=W"])]),
        Input,
        &["m and z both hold `/usr/bin/x`", "exclude"],
    );
}

#[test]
fn each_package_is_fetched_and_unpacked_once() {
    let repository = Repository::with(&[
        ("a 1; Depends: b", &["a=A"]),
        ("b 1", &["b=B"]),
        ("c 1; Depends: b", &["c=C"]),
    ]);
    let bench = Bench::new();
    let fetcher = Fetcher::new(local());
    let a = repository.request(&["a"]);
    let c = repository.request(&["c"]);
    bench.lock(&fetcher, &[("//:a", &a), ("//:c", &c)], LockOptions::default()).unwrap();
    assert_eq!(
        repository.server.requests(),
        ["/dists/stable/InRelease", "/dists/stable/main/binary-amd64/Packages.gz"]
    );
    let first = bench.install(&fetcher, "//:a", &a).unwrap();
    assert_eq!(bench.ran().len(), 5);
    bench.install(&fetcher, "//:c", &c).unwrap();
    assert_eq!(bench.ran(), ["apt 2 packages", "fetch c_1.deb", "unpack c_1.deb"]);
    assert_eq!(
        bench.install(&Fetcher::new(Settings { offline: true, ..local() }), "//:a", &a).unwrap(),
        first
    );
    assert!(bench.ran().is_empty());
}

#[test]
fn a_pin_that_left_the_mirror_comes_from_the_snapshot_archive() {
    let bench = Bench::new();
    let repository = Repository::with(&[("a 1", &["a=A"])]);
    let archive = Repository::new();
    let mirrors = [("debian", &repository), ("debian-snapshot", &archive)];
    let settings = Settings {
        mirrors: mirrors.map(|(name, at)| (name.to_owned(), strings(&[&at.server.url]))).into(),
        ..local()
    };
    let fetcher = Fetcher::new(settings.clone());
    let mut request = repository.request(&["a"]);
    request.sources[0].url = "mirror://debian/".to_owned();
    bench.lock(&fetcher, &[("//:a", &request)], LockOptions::default()).unwrap();
    assert!(!bench.lock_text().contains("127.0.0.1"));

    archive.write("20260103T030405Z/pool/a_1.deb", repository.take("pool/a_1.deb"));
    fails(
        bench.install(&fetcher, "//:a", &request),
        Host,
        &["a_1.deb", "left every mirror", "hbuild lock --update"],
    );
    repository.write("pool/a_1.deb", "altered");
    fails(
        bench.install(&fetcher, "//:a", &request),
        Host,
        &["does not match its sha256 in hbuild.lock"],
    );
    assert!(archive.server.requests().is_empty());
    let root = bench
        .install(&Fetcher::new(Settings { mirrors_only: false, ..settings }), "//:a", &request)
        .unwrap();
    assert_eq!(bench.list(&root)[0], "a=A");
    assert_eq!(
        archive.server.requests(),
        ["/20260102T030405Z/pool/a_1.deb", "/20260103T030405Z/pool/a_1.deb"]
    );
}

#[test]
fn a_series_leaves_pins_alone_until_they_are_updated() {
    let bench = Bench::new();
    let fetcher = Fetcher::new(local());
    let repository = Repository::with(&[("a 2", &["a=A"])]);
    let free = repository.request(&["a"]);
    bench.lock(&fetcher, &[("//:a", &free)], LockOptions::default()).unwrap();
    let before = bench.lock_text();

    let bounded = AptRequest { series: [("a".to_owned(), "1".to_owned())].into(), ..free };
    let lock = |update| {
        bench.lock(&fetcher, &[("//:a", &bounded)], LockOptions { update, ..Default::default() })
    };
    assert_eq!(bench.list(&bench.install(&fetcher, "//:a", &bounded).unwrap())[0], "a=A");
    assert!(lock(false).unwrap().is_empty());
    fails(lock(true), Input, &["a 2 in stable is not of version 1"]);
    assert_eq!(bench.lock_text(), before);
}

#[test]
fn bad_requests_are_refused_at_once() {
    let good = Repository::new().request(&["a"]);
    let refused = |edit: fn(&mut AptRequest), said| {
        let mut request = good.clone();
        edit(&mut request);
        fails(
            apt_packages(&Fetcher::new(local()), &Lock::default(), "//:a", &request),
            Input,
            &[said],
        );
    };
    refused(|request| request.architecture = "amd64".to_owned(), "x86_64 or aarch64");
    refused(|request| request.packages = strings(&["a b"]), "does not name a package");
    refused(|request| request.packages = strings(&["a (~ 1)"]), "does not name a package");
    refused(|request| request.sources.clear(), "at least one source");
    refused(|request| request.sources[0].suite.clear(), "cannot be a suite");
    refused(|request| request.sources[0].components.clear(), "no components");
}
