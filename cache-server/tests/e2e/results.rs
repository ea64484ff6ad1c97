//! A result is a hit only while all that it leads to exists.

use bazel_remote_apis::google::protobuf::Any;
use prost::Message;
use reapi::{ActionResult, Digest, Directory, DirectoryNode, FileNode, OutputDirectory};

use crate::harness::*;

/// A result with every kind of reference, and the blobs that it needs.
pub fn with_tree(client: &Client, files: &[Vec<u8>]) -> (ActionResult, Vec<Vec<u8>>) {
    let digest = |data: &[u8]| Some(client.digest(data));
    let node = |(at, data): (usize, &Vec<u8>)| FileNode {
        name: format!("{at:06}"),
        digest: digest(data),
        ..Default::default()
    };
    let child =
        Directory { files: files.iter().enumerate().map(node).collect(), ..Default::default() };
    let link = DirectoryNode { name: "lib".into(), digest: digest(&child.encode_to_vec()) };
    let root = Directory { directories: vec![link], ..Default::default() };
    let tree =
        reapi::Tree { root: Some(root.clone()), children: vec![child.clone()] }.encode_to_vec();
    let signature = Any { type_url: "example/signature".into(), value: noise(0, 96) };
    let result = ActionResult {
        output_directories: vec![OutputDirectory {
            tree_digest: digest(&tree),
            root_directory_digest: digest(&root.encode_to_vec()),
            ..Default::default()
        }],
        stdout_digest: digest(b"stdout"),
        stderr_digest: digest(b"stderr"),
        execution_metadata: Some(reapi::ExecutedActionMetadata {
            auxiliary_metadata: vec![signature],
            ..Default::default()
        }),
        ..with_file(&client.digest(b"file"))
    };
    let mut blobs = vec![tree, root.encode_to_vec(), child.encode_to_vec()];
    blobs.extend(["stdout", "stderr", "file"].map(Vec::from));
    blobs.extend_from_slice(files);
    (result, blobs)
}

#[tokio::test]
async fn any_one_missing_blob_makes_a_miss() {
    let server = Server::start("");
    let (result, blobs) = with_tree(&server.client(), &[b"a".into(), b"b".into()]);
    for absent in 0..blobs.len() {
        let client = server.client().instance(&absent.to_string());
        assert_eq!(code(client.result("action").await), Code::NotFound);
        client.set_result("action", &result).await.unwrap();
        for (_, blob) in blobs.iter().enumerate().filter(|(at, _)| *at != absent) {
            client.put(blob).await;
        }
        assert_eq!(code(client.result("action").await), Code::NotFound, "{absent}");
        client.put(&blobs[absent]).await;
        assert_eq!(client.result("action").await.unwrap(), result);
    }
    assert_eq!(server.metric("result_hits_total").await, blobs.len());
    assert_eq!(server.metric("result_misses_total").await, 2 * blobs.len());
    assert_eq!(server.metric("incomplete_results_total").await, blobs.len());
}

#[tokio::test]
async fn either_form_of_an_output_directory_is_followed_to_its_last_file() {
    let server = Server::start("");
    let client = server.client();
    let files: Vec<_> = (0..3000).map(|at| format!("file {at}").into_bytes()).collect();
    let (both, mut blobs) = with_tree(&client, &files);
    let mut by_tree = both.clone();
    let mut by_root = both;
    by_tree.output_directories[0].root_directory_digest = None;
    by_root.output_directories[0].tree_digest = None;
    let last = blobs.pop().unwrap();
    let blobs = blobs.into_iter().map(|blob| (client.digest(&blob), blob)).collect();
    client.update(blobs, false).await.unwrap();
    for (action, result) in [("tree", &by_tree), ("root", &by_root)] {
        client.set_result(action, result).await.unwrap();
        assert_eq!(code(client.result(action).await), Code::NotFound);
    }
    client.put(&last).await;
    assert_eq!(client.result("tree").await.unwrap(), by_tree);
    assert_eq!(client.result("root").await.unwrap(), by_root);
}

#[tokio::test]
async fn a_result_of_any_size_replaces_the_last() {
    let server = Server::start("");
    let client = server.client();
    for size in [100 * KIB, 3 * MIB, 0] {
        let result = ActionResult { stdout_raw: noise(size, size), ..Default::default() };
        client.set_result("action", &result).await.unwrap();
        assert!(client.result("action").await.unwrap() == result);
    }
}

#[tokio::test]
async fn malformed_results_are_refused_or_missed() {
    let server = Server::start("");
    let client = server.client();
    let bad = with_file(&Digest { hash: "nonsense".into(), size_bytes: 1 });
    assert_eq!(code(client.set_result("action", &bad).await), Code::InvalidArgument);
    let tree_digest = Some(client.put(b"\xff not a tree").await);
    let output_directories = vec![OutputDirectory { tree_digest, ..Default::default() }];
    client
        .set_result("action", &ActionResult { output_directories, ..Default::default() })
        .await
        .unwrap();
    assert_eq!(code(client.result("action").await), Code::NotFound);
}
