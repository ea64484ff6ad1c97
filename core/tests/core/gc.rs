//! `gc` and `fsck`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use hbuild_core::gc::{Flaw, Kind, Limits, Mode, check, collect};
use hbuild_core::{Digest, DigestFunction, Entry, Store};
use prost::Message;

use crate::runner::{Runner, append};

const NOTHING: Limits = Limits { size: Some(0), age: None };
const NOTHING_OLD: Limits = Limits { size: None, age: Some(Duration::ZERO) };

fn built() -> Runner {
    let runner = Runner { cache: None, ..Runner::new(&Arc::default()) };
    assert_eq!(rebuild(&runner), "a b");
    runner
}

/// The steps that ran.
fn rebuild(runner: &Runner) -> String {
    let (text, ran) = runner.build(&[append("a"), append("b")]);
    assert_eq!(text, "ab");
    ran
}

fn index(store: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(store.join("v1/index.sqlite")).unwrap()
}

fn digest(wire: Option<reapi::Digest>) -> Digest {
    let wire = wire.unwrap();
    Digest::parse(&format!("{}/{}", wire.hash, wire.size_bytes)).unwrap()
}

#[test]
fn a_kept_result_keeps_the_messages_that_describe_its_action() {
    fn folders_below(store: &Store, tree: Digest) -> usize {
        let inner =
            |entry: &Entry| if let Entry::Dir(it) = entry { folders_below(store, *it) } else { 0 };
        1 + store.directory(tree).unwrap().entries.values().map(inner).sum::<usize>()
    }
    let runner = built();
    let folder = runner.folder.path();
    let stray = runner.store().put_bytes(b"stray").unwrap();
    assert_eq!(collect(folder, NOTHING_OLD, Mode::Act).unwrap().kept[&Kind::Result].count, 2);

    let store = runner.store();
    let index = index(folder);
    let mut folders = Vec::new();
    assert!(!store.has(stray));
    let mut keys = index.prepare("SELECT lower(hex(action)) FROM results").unwrap();
    for key in keys.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap) {
        let message = std::fs::read(folder.join("v1/blobs/blake3").join(&key[..2]).join(&key));
        let action = reapi::Action::decode(&message.unwrap()[..]).unwrap();
        assert!(store.has(digest(action.command_digest)));
        folders.push(folders_below(&store, digest(action.input_root_digest)));
    }
    folders.sort_unstable();
    assert_eq!(folders, [1, 3]);
}

#[test]
fn an_open_store_keeps_what_it_has_stored_or_seen_under_either_function() {
    for function in [DigestFunction::Blake3, DigestFunction::Sha256] {
        let folder = tempfile::tempdir().unwrap();
        let open = || Store::open(folder.path(), function).unwrap();
        let [seen, unseen] = [b"seen", b"left"].map(|data| open().put_bytes(data).unwrap());
        let store = open();
        assert!(store.has(seen));
        let made = store.put_reader(&vec![7; 1 << 20][..]).unwrap();
        assert_eq!(collect(folder.path(), NOTHING, Mode::Act).unwrap().builds, 1);
        assert_eq!([seen, made, unseen].map(|blob| store.has(blob)), [true, true, false]);
    }
}

#[test]
fn lease_files_do_not_pile_up_and_merging_them_keeps_their_times() {
    let runner = built();
    let folder = runner.folder.path();
    let leases = runner.folder.path().join("v1/uses.1");
    std::fs::remove_dir_all(folder.join("out")).unwrap();
    for lease in leases.read_dir().unwrap() {
        let lease = std::fs::File::open(lease.unwrap().path()).unwrap();
        lease.set_modified(std::time::SystemTime::now() - Duration::from_secs(2 * 86_400)).unwrap();
    }
    let recent = runner.store().put_bytes(b"recent").unwrap();
    (0..70).for_each(|_| drop(runner.store()));
    assert!(leases.read_dir().unwrap().count() <= 33);
    let day = Limits { size: None, age: Some(Duration::from_secs(86_400)) };
    assert_eq!(collect(folder, day, Mode::Act).unwrap().removed[&Kind::Result].count, 2);
    assert!(runner.store().has(recent));
}

#[test]
fn a_result_that_was_altered_in_its_row_is_no_hit() {
    let runner = built();
    let folder = runner.folder.path();
    let swap = "UPDATE results SET result = (SELECT max(result) FROM results)";
    index(folder).execute_batch(swap).unwrap();
    assert!(matches!(check(folder, 1, Mode::DryRun).unwrap().flaws[..], [Flaw::Altered(_)]));
    assert_eq!(rebuild(&runner).len(), 1);
    assert_eq!(check(folder, 1, Mode::DryRun).unwrap().flaws, []);
}

#[test]
fn a_result_from_a_cache_may_lack_its_files() {
    let cache = Arc::default();
    rebuild(&Runner::new(&cache));
    let runner = Runner::new(&cache);
    assert_eq!(rebuild(&runner), "");
    collect(runner.folder.path(), NOTHING_OLD, Mode::Act).unwrap();
    let findings = check(runner.folder.path(), 1, Mode::Act).unwrap();
    assert_eq!((findings.results, findings.flaws), (2, vec![]));
    // The same cache, which has since lost everything.
    assert_eq!(rebuild(&Runner { cache: Some(Arc::default()), ..runner }), "");
}
