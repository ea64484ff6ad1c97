//! What a folder and an HTTP server must both do, whatever has happened to their files.

use std::fs;
use std::path::{Path, PathBuf};

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use hbuild_core::Digest;
use prost::Message;

use crate::common::runner::{MIB, Runner, noise, result, round_trip, sorted};
use crate::web::Web;

/// Runs `test` with the address of each kind of cache, and the folder of its files.
fn each_kind(test: impl Fn(&str, &Path)) {
    let folder = tempfile::tempdir().unwrap();
    test(&format!("file://{}/new/cache", folder.path().display()), folder.path());
    let web = Web::start();
    test(&format!("{}/team", web.url), web.folder.path());
}

pub fn files_below(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The one file that is named for `digest`.
pub fn file_of(root: &Path, digest: Digest) -> PathBuf {
    files_below(root).into_iter().find(|file| file.ends_with(digest.to_string())).unwrap()
}

/// An encoded result whose outputs are `blobs`.
pub fn naming(blobs: &[Digest]) -> Vec<u8> {
    let file = |blob: &Digest| reapi::OutputFile {
        path: format!("out/{}", blob.size),
        digest: Some(reapi::Digest { hash: blob.to_string(), size_bytes: blob.size as i64 }),
        is_executable: true,
        ..Default::default()
    };
    let output_files = blobs.iter().map(file).collect();
    reapi::ActionResult { output_files, ..Default::default() }.encode_to_vec()
}

#[test]
fn blobs_and_results_go_from_one_runner_to_another() {
    each_kind(|url, _| round_trip(&Runner::new(url), &Runner::new(url)));
}

#[test]
fn damaged_blobs_are_refused_and_then_replaced() {
    let harms: [fn(&mut Vec<u8>); 4] =
        [|it| it[500] ^= 1, |it| it.truncate(500), |it| it.push(0), Vec::clear];
    each_kind(|url, root| {
        let blobs = [noise(0, 1000), noise(1, MIB), noise(2, 2000)];
        let digests = Runner::new(url).share(&blobs);
        for harm in harms {
            for (digest, mut data) in digests.iter().zip(blobs.clone()) {
                harm(&mut data);
                fs::write(file_of(root, *digest), data).unwrap();
            }
            // The last one is replaced too, though this runner never finds out that it is damaged.
            let healer = Runner::new(url);
            assert_eq!(healer.download(&digests[..2]), sorted(digests[..2].to_vec()));
            let received = healer.downloaded();
            assert_eq!((healer.download(&digests[..2]).len(), healer.downloaded()), (2, received));
            assert!(!digests.iter().any(|&digest| healer.store.has(digest)));
            healer.share(&blobs);
            let sent = healer.uploaded();
            healer.share(&blobs);
            assert_eq!(healer.uploaded(), sent);
            healer.assert_one_warning("damaged blob");
            Runner::new(url).fetch(&digests);
        }
    });
}

#[test]
fn a_blob_of_the_wrong_size_is_replaced_by_whoever_has_it() {
    each_kind(|url, root| {
        let digests = Runner::new(url).share(&[noise(0, 1000)]);
        fs::write(file_of(root, digests[0]), "").unwrap();
        Runner::new(url).share(&[noise(0, 1000)]);
        Runner::new(url).fetch(&digests);
    });
}

#[test]
fn no_damage_turns_a_result_into_another() {
    each_kind(|url, root| {
        let runner = Runner::new(url);
        let [key, other] = [b"key", b"yek"].map(|name| runner.put(name));
        let sound = naming(&[runner.put(b"a"), runner.put(b"bb")]);
        assert_eq!(runner.put_results(&[(key, sound.clone()), (other, result(1))]), [true; 2]);
        let file = file_of(root, key);
        let entry = fs::read(&file).unwrap();
        let flipped = |at: usize| [&entry[..at], &[entry[at] ^ 1], &entry[at + 1..]].concat();
        let harmed = (0..entry.len()).flat_map(|at| [entry[..at].to_vec(), flipped(at)]);
        for data in harmed.chain([fs::read(file_of(root, other)).unwrap()]) {
            fs::write(&file, data).unwrap();
            assert_eq!(runner.result(key), None);
        }
        runner.assert_one_warning("damaged result");

        // bazel-remote notes who sent a result.
        let mut annotated = reapi::ActionResult::decode(&entry[..]).unwrap();
        annotated.execution_metadata.as_mut().unwrap().worker = "10.0.0.1".into();
        fs::write(&file, annotated.encode_to_vec()).unwrap();
        assert_eq!(runner.result(key), Some(sound));
    });
}

#[test]
fn a_blob_that_is_damaged_in_the_store_is_not_uploaded() {
    each_kind(|url, root| {
        let runner = Runner::new(url);
        let digests = sorted([1000, MIB].map(|size| runner.put(&noise(0, size))).to_vec());
        for digest in &digests {
            let name = &digest.to_string()[2..];
            let is_its = |file: &PathBuf| file.to_string_lossy().contains(name);
            let file = files_below(runner.store.folder()).into_iter().find(is_its).unwrap();
            fs::remove_file(&file).unwrap();
            fs::write(file, noise(1, digest.size as usize)).unwrap();
        }
        assert_eq!(runner.upload(&digests), digests);
        assert!(files_below(root).iter().all(|file| file.ends_with(".gitignore")));
        assert!(runner.is_reachable());
        runner.assert_quiet();
    });
}
