//! The chain of trust from a keyring to an index.

use std::path::Path;

use hbuild_core::ErrorKind::{Host, Input};
use hbuild_core::Result;
use hbuild_toolchains::{AptRequest, Fetcher, LockOptions, PublishedKey, Settings};

use crate::bench::{Bench, fails, local, strings};
use crate::repository::{Repository, gzip, sha256};

const IN_RELEASE: &str = "dists/stable/InRelease";
const INDEX: &str = "dists/stable/main/binary-amd64/Packages.gz";

fn pins(request: &AptRequest) -> Result<Vec<String>> {
    let bench = Bench::new();
    bench
        .lock(&Fetcher::new(local()), &[("//:a", request)], LockOptions::default())
        .map(|_| bench.pins())
}

#[test]
fn only_the_keyring_is_trusted() {
    let repository = Repository::with(&[("a 1", &[])]);
    let mut request = repository.request(&["a"]);
    let [own, other] = [&request, &Repository::new().request(&[])]
        .map(|request| request.sources[0].keyring.clone().unwrap());
    for keyring in [None, Some(other.clone())] {
        request.sources[0].keyring = keyring;
        fails(pins(&request), Host, &["signed by no key in the keyring", "`keyring`"]);
    }
    request.sources[0].keyring = Some(b"not a key".to_vec());
    fails(pins(&request), Input, &["no OpenPGP public key"]);
    request.sources[0].keyring = Some([other, own].concat());
    assert_eq!(pins(&request).unwrap(), ["a 1"]);
}

#[test]
fn an_altered_release_is_refused_and_the_next_mirror_is_tried() {
    let good = Repository::with(&[("a 1", &[])]);
    let bad = Repository::new();
    let signed = std::fs::read_to_string(good.folder.path().join(IN_RELEASE)).unwrap();
    let mut request = good.request(&["a"]);
    request.sources[0].url = bad.server.url.clone();
    fails(pins(&request), Host, &["neither InRelease nor Release.gpg"]);
    bad.write(IN_RELEASE, "<html>");
    fails(pins(&request), Host, &["not a signed message"]);
    bad.write(IN_RELEASE, signed.replace("2026", "2027"));
    fails(pins(&request), Host, &["does not match the content"]);

    request.sources[0].url = "mirror://m".to_owned();
    let settings = Settings {
        mirrors: [("m".to_owned(), strings(&[&bad.server.url, &good.server.url]))].into(),
        ..local()
    };
    assert_eq!(
        Bench::new()
            .lock(&Fetcher::new(settings), &[("//:a", &request)], LockOptions::default())
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_release_must_be_current_and_for_the_right_suite() {
    let repository = Repository::new();
    let mut request = repository.request(&["a"]);
    repository.publish(&[("a 1", &[])], "Suite: oldstable\nCodename: earlier\n");
    fails(pins(&request), Host, &["`oldstable` or `earlier`, not `stable`"]);
    repository.publish(&[("a 1", &[])], "Valid-Until: Wed, 01 Jan 2020 00:00:00 UTC\n");
    fails(pins(&request), Host, &["expired", "check_valid_until"]);
    request.sources[0].check_valid_until = false;
    assert_eq!(pins(&request).unwrap(), ["a 1"]);
    request.sources[0].components = strings(&["mian"]);
    fails(pins(&request), Input, &["mian/binary-amd64/Packages", "it has main/binary-amd64"]);
}

#[test]
fn an_index_must_have_the_signed_hash() {
    let repository = Repository::new();
    repository.publish(&[("a 1", &[])], "Acquire-By-Hash: yes\n");
    let index = repository.take(INDEX);
    repository.write(INDEX, gzip(b"Package: a\n"));
    fails(
        pins(&repository.request(&["a"])),
        Host,
        &["does not match the signed Release", &sha256(&index)],
    );
    repository
        .write(&INDEX.replace("Packages.gz", &format!("by-hash/SHA256/{}", sha256(&index))), index);
    assert_eq!(pins(&repository.request(&["a"])).unwrap(), ["a 1"]);
}

#[test]
fn a_flat_repository_may_have_a_detached_signature() {
    let repository = Repository::new();
    repository.publish_flat(&[("a 1", &[])]);
    let mut request = repository.request(&["a"]);
    request.sources[0].suite = "./".to_owned();
    assert_eq!(pins(&request).unwrap(), ["a 1"]);
    repository.write("Release", [b"Origin: other\n".to_vec(), repository.take("Release")].concat());
    fails(pins(&request), Host, &["does not match the content"]);
}

/// GnuPG made these keys and signatures; `make.sh` beside them shows how.
#[test]
fn subkeys_expiry_and_revocation_count() {
    let read = |name: &str| {
        std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/gnupg").join(name)).unwrap()
    };
    let attempt = |case: &str, check_valid_until| {
        let repository = Repository::new();
        repository.write("Packages", read("Packages"));
        repository.write("InRelease", read(&format!("{case}.asc")));
        let mut request = repository.request(&["a"]);
        let source = &mut request.sources[0];
        (source.suite, source.keyring, source.check_valid_until) =
            ("./".to_owned(), Some(read("keyring.gpg")), check_valid_until);
        pins(&request)
    };
    assert_eq!(attempt("subkey", true).unwrap(), ["a 1"]);
    for case in ["expired-key", "expired-subkey"] {
        fails(attempt(case, true), Host, &["a key that expired on 2020-12-31"]);
        assert_eq!(attempt(case, false).unwrap(), ["a 1"]);
    }
    for (case, said) in
        [("revoked-key", "revoked key"), ("revoked-subkey", "revoked key"), ("sha1", "broken hash")]
    {
        fails(attempt(case, false), Host, &[said]);
    }
}

#[test]
fn a_published_key_counts_only_with_its_fingerprint() {
    let [repository, stranger] = [(); 2].map(|()| Repository::with(&[("a 1", &[])]));
    let keys =
        [&stranger, &repository].map(|it| it.request(&[]).sources[0].keyring.clone().unwrap());
    repository.write("keys.asc", keys.concat());
    let mut request = repository.request(&["a"]);
    let mut pins_with = |fingerprint: String| {
        let url = format!("{}/keys.asc", repository.server.url.trim_end_matches('/'));
        request.sources[0].keyring = None;
        request.sources[0].published_key = Some(PublishedKey { url, fingerprint });
        pins(&request)
    };
    assert_eq!(pins_with(repository.fingerprint()).unwrap(), ["a 1"]);
    fails(pins_with(stranger.fingerprint()), Host, &["signed by no key in the keyring"]);
    fails(pins_with("0".repeat(40)), Host, &["it holds the key", "and not 0000"]);
    fails(pins_with("1A693C5C".to_owned()), Input, &["is not the fingerprint"]);
}

#[test]
fn a_repository_without_signatures_must_be_called_unsigned() {
    let repository = Repository::new();
    repository.publish_flat(&[("a 1", &[])]);
    repository.take("Release.gpg");
    let mut request = repository.request(&["a"]);
    request.sources[0].suite = "./".to_owned();
    fails(pins(&request), Host, &["`unsigned = True`"]);
    request.sources[0].is_unsigned = true;
    fails(pins(&request), Input, &["only one of"]);
    request.sources[0].keyring = None;
    assert_eq!(pins(&request).unwrap(), ["a 1"]);
}
