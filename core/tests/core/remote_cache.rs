//! What the engine makes of a remote cache that forgets, rewrites or lies.

use std::sync::Arc;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use hbuild_core::{Digest, DigestFunction, PublicKey, SecretKey, UploadPolicy};
use prost::Message;

use crate::runner::{Append, Memory, PINNED, Runner, append};

#[track_caller]
fn gives(runner: &Runner, chain: &[Append], text: &str, ran: &str) {
    assert_eq!(runner.build(chain), (text.to_owned(), ran.to_owned()));
}

fn filled(chain: &[Append]) -> Arc<Memory> {
    let cache = Arc::default();
    Runner::new(&cache).build(chain);
    cache
}

fn wire(digest: Digest) -> Option<reapi::Digest> {
    Some(reapi::Digest { hash: digest.to_string(), size_bytes: digest.size as i64 })
}

#[test]
fn a_hit_fetches_files_only_when_they_are_needed() {
    let runner = Runner::new(&filled(&[append("a"), append("b")]));
    let has_first = || runner.store().has(DigestFunction::Blake3.hash(b"a"));
    gives(&runner, &[append("a"), append("b")], "ab", "");
    assert!(!has_first());
    gives(&runner, &[append("a"), append("c")], "ac", "c");
    assert!(has_first());
}

#[test]
fn a_digest_from_a_cache_that_is_gone_is_made_again() {
    let cache = filled(&[append("a"), append("b")]);
    let runner = Runner::new(&cache);
    runner.build(&[append("a"), append("b")]);
    cache.blobs.lock().unwrap().clear();
    gives(&runner, &[append("a"), append("b")], "ab", "");
    gives(&runner, &[append("a"), append("c")], "ac", "a c");
}

#[test]
fn a_hit_and_what_is_made_of_it_count_only_with_their_cache() {
    let outer = |name| Append { nested: Some(Box::new(append("n"))), ..append(name) };
    let mut runner = Runner::new(&filled(&[outer("a")]));
    gives(&runner, &[outer("b")], "nb", "b");
    runner.cache = None;
    gives(&runner, &[outer("b")], "nb", "n b");
}

#[test]
fn lost_files_are_rebuilt_as_far_back_as_need_be_and_sent_again() {
    let chain = [append("a"), append("b"), append("c")];
    let cache = filled(&chain);
    cache.lose("abc");
    cache.lose("ab");
    gives(&Runner::new(&cache), &chain, "abc", "b c");
    assert!(cache.holds("ab") && cache.holds("abc"));

    cache.blobs.lock().unwrap().clear();
    gives(&Runner::new(&cache), &chain, "abc", "a b c");
    gives(&Runner::new(&cache), &chain, "abc", "");
}

#[test]
fn a_lost_result_that_comes_out_differently_is_never_mixed_with_the_old_one() {
    let cache = filled(&[append("a"), append("b")]);
    cache.lose("a");
    let other = Append { adds: "A", ..append("a") };
    gives(&Runner::new(&cache), &[other, append("b"), append("c")], "abc", "c");
    cache.lose("ab");
    let other = Append { adds: "A", ..append("a") };
    gives(&Runner::new(&cache), &[other, append("b"), append("d")], "Abd", "a b d");
}

#[test]
fn an_outline_gives_hits_without_its_files() {
    let tools = Append { upload: UploadPolicy::Outline, ..append("a") };
    let cache = filled(&[tools.clone(), append("b")]);
    assert!(!cache.holds("a"));
    gives(&Runner::new(&cache), &[tools.clone(), append("b")], "ab", "");
    gives(&Runner::new(&cache), &[tools, append("c")], "ac", "a c");
}

#[test]
fn earlier_results_are_sent_with_the_steps_inside_them() {
    let outer = |name| Append { nested: Some(Box::new(append("n"))), ..append(name) };
    let cache = Arc::default();
    let mut runner = Runner { cache: None, ..Runner::new(&cache) };
    gives(&runner, &[outer("a")], "na", "n a");
    runner.cache = Some(cache.clone());
    gives(&runner, &[outer("a")], "na", "");
    gives(&Runner::new(&cache), &[outer("a")], "na", "");
    gives(&Runner::new(&cache), &[outer("b")], "nb", "b");
}

#[test]
fn a_signed_result_outlasts_a_server_that_knows_only_trees() {
    let cache = Arc::<Memory>::default();
    let key = SecretKey::generate().unwrap();
    Runner::new(&cache).signing(&key).build(&[append("a")]);
    cache.edit_results(|result| {
        result.output_directories[0].root_directory_digest = None;
        result.execution_metadata.as_mut().unwrap().worker = "the server's own note".to_owned();
    });
    let is_folder = |blob: &[u8]| {
        reapi::Directory::decode(blob)
            .is_ok_and(|folder| folder.files.iter().any(|file| file.name == "text"))
    };
    cache.blobs.lock().unwrap().retain(|_, blob| !is_folder(blob));
    gives(&Runner::new(&cache).trusting(&[&key]), &[append("a")], "a", "");
}

#[test]
fn a_tree_that_could_not_be_written_is_a_miss() {
    let folder = |cache: &Memory, names: &[&str], inner: Digest| {
        let node =
            |name: &&str| reapi::DirectoryNode { name: (*name).to_owned(), digest: wire(inner) };
        cache.put(
            reapi::Directory {
                directories: names.iter().map(node).collect(),
                ..Default::default()
            }
            .encode_to_vec(),
        )
    };
    let nest = |cache: &Memory, names: &[&str], depth| {
        (0..depth).fold(cache.put(Vec::new()), |inner, _| folder(cache, names, inner))
    };
    let link = |cache: &Memory, target: &str| {
        let link = reapi::SymlinkNode {
            name: "x".to_owned(),
            target: target.to_owned(),
            ..Default::default()
        };
        cache.put(reapi::Directory { symlinks: vec![link], ..Default::default() }.encode_to_vec())
    };
    let trees: [&dyn Fn(&Memory) -> Digest; 8] = [
        &|cache| nest(cache, &["x", "y"], 60),
        &|cache| nest(cache, &["x"], 5000),
        &|cache| nest(cache, &[".."], 1),
        &|cache| nest(cache, &[&"x".repeat(300)], 1),
        &|cache| link(cache, ""),
        &|cache| link(cache, "a\0b"),
        &|cache| cache.put(vec![0xff; 9]),
        &|_| Digest { hash: [1; 32], size: 1 << 60 },
    ];
    for tree in trees {
        let cache = filled(&[append("a")]);
        let tree = tree(&cache);
        cache
            .edit_results(|result| result.output_directories[0].root_directory_digest = wire(tree));
        gives(&Runner::new(&cache), &[append("a")], "a", "a");
    }
}

#[test]
fn a_failed_or_empty_result_is_a_miss() {
    let edits: [fn(&mut reapi::ActionResult); 2] =
        [|result| result.exit_code = 1, |result| result.output_directories.clear()];
    for edit in edits {
        let cache = filled(&[append("a")]);
        cache.edit_results(edit);
        gives(&Runner::new(&cache), &[append("a")], "a", "a");
    }
}

#[test]
fn a_signature_holds_for_one_action_and_one_result() {
    let key = SecretKey::generate().unwrap();
    let signed = |name| {
        let cache = Arc::<Memory>::default();
        Runner::new(&cache).signing(&key).build(&[append(name)]);
        cache
    };
    let other = signed("b");
    let others = other.results.lock().unwrap().values().next().unwrap().clone();
    let forgeries: [&dyn Fn(&mut reapi::ActionResult); 3] = [
        &|result| *result = others.clone(),
        &|result| result.output_directories = others.output_directories.clone(),
        &|result| result.execution_metadata = None,
    ];
    for forge in forgeries {
        let cache = signed("a");
        gives(&Runner::new(&cache).trusting(&[&key]), &[append("a")], "a", "");
        cache.blobs.lock().unwrap().extend(other.blobs.lock().unwrap().clone());
        cache.edit_results(forge);
        gives(&Runner::new(&cache).trusting(&[&key]), &[append("a")], "a", "a");
    }
}

#[test]
fn a_signer_cannot_vouch_for_a_step_that_it_took_from_another() {
    let [stranger, release] = [(); 2].map(|()| SecretKey::generate().unwrap());
    let outer = [Append { nested: Some(Box::new(append("n"))), ..append("a") }];
    let cache = Arc::default();
    Runner::new(&cache).signing(&stranger).build(&[Append { adds: "bad ", ..append("n") }]);
    let lax = Runner::new(&cache).signing(&release);
    gives(&lax, &outer, "bad a", "a");

    gives(&Runner::new(&cache).trusting(&[&release, &stranger]), &outer, "bad a", "");
    gives(&Runner::new(&cache).trusting(&[&release]), &outer, "na", "n a");
    gives(&Runner { cache: None, ..lax.trusting(&[&release]) }, &outer, "na", "n a");
}

#[test]
fn keys_survive_as_text() {
    let key = SecretKey::generate().unwrap();
    let pem = key.to_pem();
    for text in [
        format!("\u{feff}{}", pem.replace('\n', "\r\n")),
        pem.replace('\n', " "),
        pem.trim().to_owned(),
    ] {
        assert_eq!(SecretKey::from_pem(&text).unwrap().public(), key.public());
    }
    assert_eq!(key.public().to_string().parse::<PublicKey>().unwrap(), key.public());
    let error = pem.parse::<PublicKey>().unwrap_err();
    assert!(!format!("{error:?} {key:?}").contains(pem.lines().nth(1).unwrap()));
}

#[test]
fn a_path_in_a_remote_result_is_checked_against_the_pin_of_the_whole() {
    let cache = filled(&[Append { adds: "forged", ..append(PINNED) }]);
    gives(&Runner::new(&cache), &[append(PINNED)], PINNED, PINNED);
}
