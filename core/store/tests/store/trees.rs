//! The store, its trees and the format of keys.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use hbuild_store::action::Command;
use hbuild_store::materialize::export;
use hbuild_store::{Digest, DigestFunction, Entry, ErrorKind, Source, Store, TreeEditor, text};
use proptest::prelude::*;

fn open(function: DigestFunction) -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store"), function).unwrap();
    (folder, store)
}

/// A tree from entries such as `a/b=content`, `link->target` and `folder/`.
pub fn tree(store: &Store, entries: &[&str]) -> Digest {
    let mut tree = TreeEditor::new(store);
    for entry in entries {
        match (entry.split_once('='), entry.split_once("->")) {
            (Some((at, content)), _) => {
                tree.insert(at, Entry::file(store.put_bytes(content.as_bytes()).unwrap(), false))
            }
            (_, Some((at, target))) => tree.insert(at, Entry::Symlink(target.to_owned())),
            _ => tree.make_folder(entry),
        }
        .unwrap();
    }
    tree.finish().unwrap()
}

fn merge(store: &Store, layers: &[&[&str]]) -> hbuild_store::Result<Digest> {
    let mut merged = TreeEditor::new(store);
    layers.iter().try_for_each(|layer| merged.merge("/", &Entry::Dir(tree(store, layer))))?;
    merged.finish()
}

fn import(store: &Store, root: &Path) -> hbuild_store::Result<Entry> {
    import_source(store, &Source::whole(root, ""))
}

pub fn import_source(store: &Store, source: &Source) -> hbuild_store::Result<Entry> {
    Ok(hbuild_store::import::source(store, source, &Default::default())?.entry)
}

#[test]
fn a_tree_survives_the_disk_under_both_functions() {
    for function in [DigestFunction::Blake3, DigestFunction::Sha256] {
        let (folder, store) = open(function);
        let first = folder.path().join("first");
        let second = folder.path().join("second");
        fs::create_dir_all(first.join("empty")).unwrap();
        let odd = first.join(OsStr::from_bytes(b"caf\xe9 \n\\*"));
        fs::write(&odd, vec![7; 1 << 20]).unwrap();
        fs::set_permissions(&odd, fs::Permissions::from_mode(0o700)).unwrap();
        fs::write(first.join("\u{10ffe9}"), "").unwrap();
        symlink("nowhere", first.join("link")).unwrap();

        let Entry::Dir(digest) = import(&store, &first).unwrap() else { panic!("not a folder") };
        export(&store, digest, &second).unwrap();
        assert_eq!(import(&store, &second).unwrap(), Entry::Dir(digest));
        let copy = fs::metadata(second.join(odd.file_name().unwrap())).unwrap();
        assert_eq!((copy.len(), copy.permissions().mode() & 0o777), (1 << 20, 0o755));
        assert_eq!(fs::read_dir(&second).unwrap().count(), 4);
    }
}

#[test]
fn merging_follows_folder_links_in_either_order() {
    let (_folder, store) = open(DigestFunction::Blake3);
    let (toolchain, dependency): (&[_], &[_]) =
        (&["opt/rocm/lib->../../usr/lib", "usr/lib/hip=1"], &["opt/rocm/lib/rccl=2"]);
    let expected =
        tree(&store, &["opt/rocm/lib->../../usr/lib", "usr/lib/hip=1", "usr/lib/rccl=2"]);
    assert_eq!(merge(&store, &[toolchain, dependency]).unwrap(), expected);
    assert_eq!(merge(&store, &[dependency, toolchain, toolchain]).unwrap(), expected);

    let clash = merge(&store, &[toolchain, &["opt/rocm/lib/hip=other"]]).unwrap_err();
    assert!(clash.message.contains("/usr/lib/hip"), "{clash}");
    assert!(
        merge(&store, &[&["a->b", "b->a"], &["a/x=1"]]).unwrap_err().message.contains("circle")
    );
}

#[test]
fn paths_resolve_as_in_the_kernel() {
    let (_folder, store) = open(DigestFunction::Blake3);
    let root = tree(&store, &["a/b/file=1", "a/up=2", "short->/a/b", "loop->loop"]);
    let found = |path| store.resolve(root, path).unwrap().found.map(|(at, _)| at);
    assert_eq!(found("/short/../up").as_deref(), Some("/a/up"));
    assert_eq!(found("/../short/./file").as_deref(), Some("/a/b/file"));
    assert_eq!([found("/loop"), found("/a/up/.."), found("/missing/../a")], [None, None, None]);
}

#[test]
fn an_altered_blob_is_never_read_and_can_be_stored_again() {
    let (folder, store) = open(DigestFunction::Blake3);
    let digest = store.put_bytes(b"right").unwrap();
    let name = digest.to_string();
    let path = folder.path().join("store/v1/blobs/blake3").join(&name[..2]).join(&name);
    fs::remove_file(&path).unwrap();
    fs::write(&path, b"wrong").unwrap();
    assert_eq!(store.read(digest).unwrap_err().kind, ErrorKind::Damaged);
    store.put_bytes(b"right").unwrap();
    assert_eq!(store.read(digest).unwrap(), b"right");
}

#[test]
fn a_source_link_must_stay_inside() {
    let (folder, store) = open(DigestFunction::Blake3);
    for (name, links) in [
        ("up", &[("a", "../x")][..]),
        ("absolute", &[("a", "/etc")]),
        ("indirect", &[("here", "."), ("a", "here/..")]),
    ] {
        let root = folder.path().join(name);
        fs::create_dir(&root).unwrap();
        links.iter().for_each(|(link, target)| symlink(target, root.join(link)).unwrap());
        assert_eq!(import(&store, &root).unwrap_err().kind, ErrorKind::Input, "{name}");
    }
}

#[test]
fn a_source_is_held_to_its_root_however_that_is_spelt() {
    let (folder, store) = open(DigestFunction::Blake3);
    let top = folder.path().canonicalize().unwrap();
    for name in ["root", "root/in", "outside"] {
        fs::create_dir(top.join(name)).unwrap();
        fs::write(top.join(name).join("file"), name).unwrap();
    }
    for (link, target) in [("alias", "root"), ("root/near", "in"), ("root/far", "../outside")] {
        symlink(target, top.join(link)).unwrap();
    }
    for root in ["root", "root/", "alias", "outside/../root"] {
        let import = |path: &str| import_source(&store, &Source::whole(top.join(root), path));
        let inner = Entry::file(store.function().hash(b"root/in"), false);
        assert_eq!(import("near/file").unwrap(), inner, "{root}");
        for path in ["far/file", "far", "../outside/file", ".."] {
            assert_eq!(import(path).unwrap_err().kind, ErrorKind::Input, "{root} {path}");
        }
    }
}

#[test]
fn folders_that_are_wide_at_every_level_nest_up_to_the_limit() {
    let (folder, store) = open(DigestFunction::Blake3);
    let root = folder.path().join("source");
    let mut bottom = PathBuf::new();
    // Several, so that some fall to other threads than this one.
    for branch in 0..3 {
        bottom = root.join(format!("branch{branch}"));
        for _ in 0..255 {
            fs::create_dir_all(&bottom).unwrap();
            (0..17).for_each(|name| fs::write(bottom.join(name.to_string()), "").unwrap());
            bottom.push("d");
        }
    }
    (0..40).for_each(|name| fs::write(root.join(name.to_string()), "").unwrap());
    let Entry::Dir(tree) = import(&store, &root).unwrap() else { panic!("it is no folder") };
    let copy = folder.path().join("copy");
    export(&store, tree, &copy).unwrap();
    assert_eq!(import(&store, &copy).unwrap(), Entry::Dir(tree));

    fs::create_dir(bottom).unwrap();
    assert!(import(&store, &root).unwrap_err().message.contains("nest more than 256 deep"));
}

#[test]
fn content_that_comes_in_ragged_pieces_is_stored_whole() {
    let (_folder, store) = open(DigestFunction::Blake3);
    for size in
        [1, 2, 3].into_iter().flat_map(|pieces| (0..3).map(move |it| (pieces << 18) + it - 1))
    {
        let data: Vec<_> = (0..size).map(|at| (at % 251) as u8).collect();
        let nothing: Box<dyn Read> = Box::new(std::io::empty());
        let ragged = data.chunks(60_001).fold(nothing, |all, piece| Box::new(all.chain(piece)));
        let digest = store.put_reader(ragged).unwrap();
        let mut copy = Vec::new();
        store.copy_to(digest, &mut copy).unwrap();
        assert!(digest == store.function().hash(&data) && copy == data, "{size}");
    }
}

#[test]
fn both_functions_give_one_blake3_digest() {
    let digests = DigestFunction::ALL.map(|function| {
        let (_folder, store) = open(function);
        let tree = tree(&store, &["a/b=text", "c/b=text", "link->a", "empty/"]);
        [(); 2].map(|()| store.blake3_of_tree(tree).unwrap())
    });
    assert_eq!(digests, [[digests[0][0]; 2]; 2]);
}

/// If these change, every stored result is lost, so that must be meant. They are those of behaviour
/// version 3.
#[test]
fn the_key_format_is_fixed() {
    let keys = [DigestFunction::Blake3, DigestFunction::Sha256].map(|function| {
        let (_folder, store) = open(function);
        let root = tree(&store, &["build/a=text", "link->build/a", "tmp/"]);
        let command = Command {
            args: vec!["cc".into(), "a".into()],
            env: [("TZ".into(), "UTC".into())].into(),
            cwd: "/build".into(),
            outputs: ["/tmp/out".into()].into(),
            properties: [("name".into(), "value".into())].into(),
            timeout: Some(std::time::Duration::from_secs(60)),
            is_pinned: false,
        };
        command.key(function, root).to_string()
    });
    assert_eq!(
        keys,
        [
            "c2b4be203b91341848e2f0ad9bdfa74a002c993f851bb4c47b0686201b8cbc47",
            "de911d0bf1c4aeba5636de26abf4a85e711771701bd28cd939f426cd7b58e03c"
        ]
    );
}

proptest! {
    #[test]
    fn any_name_survives_as_text(pieces in prop::collection::vec(prop_oneof![any::<u8>().prop_map(|byte| vec![byte]), Just("\u{10ff80}".into())], 0..8)) {
        let name = pieces.concat();
        prop_assert_eq!(text::decode(&text::from_bytes(&name)).into_encoded_bytes(), name);
    }
}
