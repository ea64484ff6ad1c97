//! The modes in a tree.

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use hbuild_store::tree::Mode;
use hbuild_store::{Digest, DigestFunction, Entry, Result, Store, TreeEditor};
use prost::Message;

/// A tree with the folder `d` and the file `d/f`.
fn tree(store: &Store, folder: u32, file: u32) -> Digest {
    let mut tree = TreeEditor::new(store);
    tree.set_folder_mode("d", Mode::of_folder(folder)).unwrap();
    tree.insert("d/f", Entry::file_with_mode(store.put_bytes(b"x").unwrap(), file)).unwrap();
    tree.finish().unwrap()
}

fn merge(store: &Store, trees: [Digest; 2]) -> Result<Digest> {
    let mut merged = TreeEditor::new(store);
    trees.iter().try_for_each(|tree| merged.merge("/", &Entry::Dir(*tree)))?;
    merged.finish()
}

#[test]
fn only_an_unusual_mode_is_recorded_and_as_the_api_says() {
    let top = tempfile::tempdir().unwrap();
    let store = &Store::open(top.path(), DigestFunction::Blake3).unwrap();
    assert_eq!(tree(store, 0o40755, 0o100644), crate::trees::tree(store, &["d/f=x"]));

    let folder = store.entry_at(tree(store, 0o1777, 0), "d").unwrap().unwrap().digest().unwrap();
    let message = reapi::Directory::decode(&*store.read(folder).unwrap()).unwrap();
    let mode =
        |node: &Option<reapi::NodeProperties>| node.clone().unwrap().unix_mode.unwrap().value;
    assert_eq!(mode(&message.node_properties), 0o1777);
    assert_eq!(mode(&message.files[0].node_properties), 0);
}

#[test]
fn in_a_merge_the_usual_mode_gives_way_and_two_others_clash() {
    let top = tempfile::tempdir().unwrap();
    let store = &Store::open(top.path(), DigestFunction::Blake3).unwrap();
    let usual = tree(store, 0o755, 0o644);
    let private = tree(store, 0o700, 0o600);
    assert_eq!(merge(store, [usual, private]).unwrap(), private);
    assert_eq!(merge(store, [private, usual]).unwrap(), private);
    for (other, message) in [
        (tree(store, 0o750, 0o644), "`/d` different modes, 700 and 750"),
        (tree(store, 0o755, 0o444), "`/d/f` different modes, 600 and 444"),
    ] {
        let error = merge(store, [private, other]).unwrap_err();
        assert!(error.message.contains(message), "{error}");
    }
}
