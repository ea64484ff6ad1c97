//! Both ROCm toolchains and Arch's keyring, from this machine's Debian mirror.

use hbuild_toolchains::{AptRequest, AptSource, ArchKeys, Fetcher, LockOptions, Settings};

use crate::bench::{Bench, local, strings};

const PACKAGES: [&str; 10] = [
    "hipcc",
    "libamdhip64-dev",
    "rocm-cmake",
    "cmake",
    "ninja-build",
    "g++",
    "dash",
    "mawk",
    "debianutils",
    "base-files",
];

fn check(sources: Vec<AptSource>, hipcc: &str, clang: &str) {
    let bench = Bench::new();
    let fetcher = Fetcher::new(Settings { apt_config: Some("/etc/apt".into()), ..local() });
    let request = AptRequest {
        architecture: "x86_64".to_owned(),
        sources,
        packages: strings(&PACKAGES),
        ..AptRequest::default()
    };
    bench.lock(&fetcher, &[("//:rocm", &request)], LockOptions::default()).unwrap();
    let pins = bench.pins();
    assert!(pins.iter().any(|pin| pin.starts_with(hipcc)), "{pins:?}");
    assert!(
        !pins.iter().any(|pin| pin.starts_with("linux-libc-dev ") && pin.contains("exp")),
        "{pins:?}"
    );
    assert!(!bench.lock_text().contains("http:"));

    let root = bench.install(&fetcher, "//:rocm", &request).unwrap();
    for program in ["cc", "c++", "awk", "which", "sh", "hipcc", "cmake", clang] {
        assert!(bench.resolve(&root, &format!("/bin/{program}")).is_some(), "{program}");
    }
    assert!(bench.resolve(&root, "/lib64/ld-linux-x86-64.so.2").is_some());
}

#[test]
fn rocm_5_7_comes_from_trixie() {
    check(
        vec![AptSource { suite: "trixie".to_owned(), ..AptSource::default() }],
        "hipcc 5.7",
        "clang-17",
    );
}

#[test]
fn rocm_7_comes_from_sid_and_experimental() {
    let sid =
        AptSource { suite: "sid".to_owned(), check_valid_until: false, ..AptSource::default() };
    let only_sources = strings(&["rocm*", "rocr*", "hip*"]);
    check(
        vec![
            sid.clone(),
            AptSource { suite: "experimental".to_owned(), priority: 900, only_sources, ..sid },
        ],
        "hipcc 7.",
        "clang-22",
    );
}

#[test]
fn arm_packages_resolve_too() {
    let bench = Bench::new();
    let fetcher = Fetcher::new(Settings { apt_config: Some("/etc/apt".into()), ..local() });
    let sources = vec![AptSource { suite: "trixie".to_owned(), ..AptSource::default() }];
    let request = AptRequest {
        architecture: "aarch64".to_owned(),
        sources,
        packages: strings(&PACKAGES),
        ..AptRequest::default()
    };
    bench.lock(&fetcher, &[("//:rocm", &request)], LockOptions::default()).unwrap();
    assert!(bench.lock_text().contains("_arm64.deb") && !bench.lock_text().contains("_amd64.deb"));
}

#[test]
fn debian_s_keyring_has_arch_s_packagers() {
    let fetcher = Fetcher::new(Settings {
        apt_config: Some("/etc/apt".into()),
        mirrors_only: std::env::var("HBUILD_MIRRORS_ONLY").as_deref() != Ok("0"),
        ..Default::default()
    });
    let keys = ArchKeys::of_debian(&fetcher, &Bench::new().cache(), &()).unwrap();
    let others = keys.keyring.fingerprints().filter(|key| !keys.main.contains(key));
    assert_eq!(others.filter(|key| keys.check_trust(key).is_ok()).take(5).count(), 5);
    let revoked = keys.check_trust(keys.revoked.first().unwrap()).unwrap_err();
    assert!(revoked.message.contains("revoked"), "{revoked}");
}
