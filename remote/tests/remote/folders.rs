//! A cache that is a folder: who may use it, who writes at once, and how it is trimmed.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::thread;
use std::time::{Duration, SystemTime};

use hbuild_core::Digest;
use hbuild_remote::{Settings, trim_folder};
use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use crate::common::runner::{MIB, Runner, noise, result, settings};
use crate::objects::{file_of, files_below, naming};

/// What a result and its one blob take, in the tests of trimming.
const UNIT: u64 = (4 << 10) + (64 << 10);

fn url(folder: &TempDir) -> String {
    format!("file://{}", folder.path().display())
}

fn set_age(file: &Path, hours: u64) {
    let time = SystemTime::now() - Duration::from_secs(hours * 3600);
    File::open(file).unwrap().set_modified(time).unwrap();
}

/// Shares a result with one blob, and gives its key and the blob.
fn share_unit(runner: &Runner, seed: u64, size: usize) -> [Digest; 2] {
    let blob = runner.share(&[noise(seed, size)])[0];
    let key = runner.put(&seed.to_le_bytes());
    assert_eq!(runner.put_results(&[(key, naming(&[blob]))]), [true]);
    [key, blob]
}

/// For each unit, whether it is there. None may be there in part.
fn survivors(folder: &TempDir, units: &[[Digest; 2]]) -> Vec<bool> {
    let files = files_below(folder.path());
    let is_there = |digest: Digest| files.iter().any(|file| file.ends_with(digest.to_string()));
    let whole = |unit: &[Digest; 2]| {
        assert_eq!(is_there(unit[0]), is_there(unit[1]));
        is_there(unit[0])
    };
    units.iter().map(whole).collect()
}

#[test]
fn what_is_written_has_the_permissions_of_the_folder() {
    for (root, of_folders, of_files) in
        [(0o2770, 0o2770, 0o660), (0o1777, 0o777, 0o666), (0o700, 0o700, 0o600)]
    {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), Permissions::from_mode(root)).unwrap();
        share_unit(&Runner::new(&url(&folder)), 0, 10);
        let mode = |path: &Path| path.metadata().unwrap().mode() & 0o7777;
        for file in files_below(folder.path()) {
            assert_eq!(mode(&file), of_files, "{file:?}");
            let mut above = file.ancestors().skip(1).take_while(|it| *it != folder.path());
            assert!(above.all(|it| mode(it) == of_folders), "{file:?}");
        }
    }
}

#[test]
fn a_reader_makes_nothing_and_a_file_is_no_folder() {
    let folder = TempDir::new().unwrap();
    let url = format!("{}/cache", url(&folder));
    let reader = Runner::with(Settings { read_only: true, ..settings(&url) });
    let key = reader.put(b"key");
    assert_eq!((reader.result(key), reader.upload(&[key])), (None, vec![key]));
    assert!(files_below(folder.path()).is_empty() && !folder.path().join("cache").exists());
    reader.assert_quiet();

    fs::write(folder.path().join("cache"), "").unwrap();
    let runner = Runner::new(&url);
    assert_eq!((runner.result(key), runner.upload(&[key])), (None, vec![key]));
    runner.assert_one_warning("is not a folder");
}

#[test]
fn a_pipe_or_a_symlink_is_no_entry_and_is_replaced() {
    let folder = TempDir::new().unwrap();
    let blobs = [noise(0, 10), noise(1, 10)];
    let digests = Runner::new(&url(&folder)).share(&blobs);
    let [pipe, link] = [0, 1].map(|at| file_of(folder.path(), digests[at]));
    let victim = folder.path().join("victim");
    fs::write(&victim, "0123456789").unwrap();
    [&pipe, &link].into_iter().for_each(|file| fs::remove_file(file).unwrap());
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    symlink(&victim, link).unwrap();
    let runner = Runner::new(&url(&folder));
    assert_eq!(runner.download(&digests).len(), 2);
    runner.share(&blobs);
    Runner::new(&url(&folder)).fetch(&digests);
    assert_eq!(fs::read_to_string(victim).unwrap(), "0123456789");
}

#[test]
fn racing_writers_and_a_trim_never_show_a_reader_a_part() {
    let folder = TempDir::new().unwrap();
    let data = noise(0, MIB);
    let results = [result(100), result(300 << 10)];
    thread::scope(|scope| {
        let race = |own: usize| {
            let runner = Runner::new(&url(&folder));
            let (key, blob) = (runner.put(b"key"), runner.put(&data));
            for _ in 0..10 {
                assert_eq!(runner.upload(&[blob]), []);
                assert_eq!(runner.put_results(&[(key, results[own % 2].clone())]), [true]);
                let reader = Runner::new(&url(&folder));
                assert!(reader.result(key).is_none_or(|found| results.contains(&found)));
                reader.download(&[blob]);
                reader.assert_quiet();
            }
            runner.assert_quiet();
        };
        let writers: Vec<_> = (0..4).map(|own| scope.spawn(move || race(own))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            trim_folder(folder.path(), 0, false).unwrap();
            thread::sleep(Duration::from_millis(20));
        }
    });
}

#[test]
fn a_trim_removes_the_least_recently_used_results_with_their_blobs() {
    let folder = TempDir::new().unwrap();
    let runner = Runner::new(&url(&folder));
    let units: Vec<_> = (0..4).map(|seed| share_unit(&runner, seed, 64 << 10)).collect();
    for (unit, hours) in units.iter().zip([4, 3, 2, 1]) {
        unit.iter().for_each(|digest| set_age(&file_of(folder.path(), *digest), hours));
    }
    // A hit that downloads nothing keeps the blobs too.
    assert!(runner.result(units[0][0]).is_some());
    let planned = trim_folder(folder.path(), 2 * UNIT, true).unwrap();
    assert_eq!(survivors(&folder, &units), [true; 4]);
    let done = trim_folder(folder.path(), 2 * UNIT, false).unwrap();
    assert_eq!(survivors(&folder, &units), [true, false, false, true]);
    for trimmed in [planned, done] {
        assert_eq!((trimmed.removed, trimmed.freed, trimmed.left), (4, 2 * UNIT, 2 * UNIT));
    }

    // The latest is too large to stay, which is no reason for the others to go.
    let huge = share_unit(&runner, 9, MIB);
    trim_folder(folder.path(), 2 * UNIT, false).unwrap();
    assert_eq!(survivors(&folder, &[units[0], units[3], huge]), [true, true, false]);
}

#[test]
fn after_times_were_lost_a_trim_keeps_what_has_been_used_since() {
    let folder = TempDir::new().unwrap();
    let runner = Runner::new(&url(&folder));
    let units: Vec<_> = (0..6).map(|seed| share_unit(&runner, seed, 64 << 10)).collect();
    // An archive is unpacked in the order of its names, so all blobs seem later than all results.
    for [key, blob] in &units {
        set_age(&file_of(folder.path(), *key), 2);
        set_age(&file_of(folder.path(), *blob), 1);
    }
    assert!(runner.result(units[4][0]).is_some());
    trim_folder(folder.path(), 3 * UNIT, false).unwrap();
    let kept = survivors(&folder, &units);
    assert!(kept[4] && kept.iter().filter(|is_kept| **is_kept).count() == 3, "{kept:?}");
}

#[test]
fn a_trim_removes_nothing_but_entries() {
    let folder = TempDir::new().unwrap();
    let root = folder.path();
    assert_eq!(trim_folder(&root.join("absent"), 0, false).unwrap().left, 0);
    let [_, blob] = share_unit(&Runner::new(&url(&folder)), 0, 10);
    let shard = file_of(root, blob).with_file_name("");
    let hash = "f".repeat(64);
    let linked = root.join("hbuild-v1/cas/ff");
    fs::create_dir(root.join("elsewhere")).unwrap();
    symlink(root.join("elsewhere"), &linked).unwrap();
    let others = [root.join(&hash), shard.join("notes"), shard.join(&hash), linked.join(&hash)];
    let [being_written, abandoned] = [".hbuild-new", ".hbuild-old"].map(|name| shard.join(name));
    for file in others.iter().chain([&being_written, &abandoned]) {
        fs::write(file, "data").unwrap();
        set_age(file, if *file == being_written { 0 } else { 2 });
    }
    let trimmed = trim_folder(root, 0, false).unwrap();
    assert_eq!((trimmed.removed, trimmed.left), (3, 0));
    assert!(
        others.iter().all(|file| file.exists()) && being_written.exists() && !abandoned.exists()
    );
}
