//! Layers and indexes, through layouts.

use std::sync::Arc;

use hbuild_core::{Entry, ErrorKind, Result, TreeEditor};
use hbuild_toolchains::OciLayout;
use serde_json::json;

use super::images::{Images, blob_path, digest_of};
use crate::archives::{gzip, tar, zstd};
use crate::bench::{Bench, digest, fails};

fn files(bench: &Bench, layout: &Entry, architecture: &str, tag: &str) -> Result<Vec<String>> {
    let task = OciLayout { architecture: architecture.to_owned(), tag: tag.to_owned() };
    bench.run(Arc::new(task), std::slice::from_ref(layout)).map(|tree| bench.list(&tree))
}

fn stacked(layers: &[Vec<u8>]) -> Result<Vec<String>> {
    let bench = Bench::new();
    let mut images = Images::oci();
    let image = images.image("amd64", layers);
    files(&bench, &images.layout(&bench, &[("1", &image)]), "x86_64", "")
}

#[test]
fn whiteouts_hide_only_what_is_below() {
    let layers = [
        gzip(&tar(&[
            "./",
            "gone=1",
            "folder/deep/a=1",
            "opaque/old=1",
            "opaque/sub/old=1",
            "again/old=1",
            "kept=1",
            "back=1",
        ])),
        zstd(&tar(&[
            ".wh.gone=",
            ".wh.folder=",
            ".wh.never=",
            "opaque/sub/new=2",
            "opaque/.wh..wh..opq=",
            "opaque/late=2",
            "again/new=2",
            ".wh.again=",
            ".wh.back=",
            "fresh/.wh..wh..opq=",
            "fresh/sub/.wh.x=",
        ])),
        tar(&["back=3"]),
        tar(&[]),
    ];
    assert_eq!(
        stacked(&layers).unwrap(),
        ["again/new=2", "back=3", "fresh/sub/", "kept=1", "opaque/late=2", "opaque/sub/new=2"]
    );
}

#[test]
fn a_later_layer_replaces_anything_and_can_link_to_earlier_files() {
    let layers = [
        tar(&[
            "usr/bin/cc*=old",
            "bin -> /usr/bin",
            "to-file/a=1",
            "to-folder=1",
            "to-link/a=1",
            "was-link -> usr",
        ]),
        tar(&[
            "usr/bin/c++ => bin/cc",
            "to-file=2",
            "to-folder/a=2",
            "to-link -> usr",
            "was-link/",
            "/etc/absolute=2",
        ]),
        tar(&["usr/bin/cc*=new", "usr/bin/gcc => usr/bin/cc"]),
    ];
    assert_eq!(
        stacked(&layers).unwrap(),
        [
            "bin -> usr/bin",
            "etc/absolute=2",
            "to-file=2",
            "to-folder/a=2",
            "to-link -> usr",
            "usr/bin/c++*=old",
            "usr/bin/cc*=new",
            "usr/bin/gcc*=new",
            "was-link/"
        ]
    );
    fails(stacked(&[tar(&["../x=1"])]), ErrorKind::Input, &["cannot unpack layer", "escapes"]);
    fails(stacked(&[tar(&["a=1"]), tar(&["b => c"])]), ErrorKind::Input, &["the hard link `b`"]);
    fails(
        stacked(&[gzip(&tar(&["a=1"]))[..40].to_vec()]),
        ErrorKind::Input,
        &["damaged or cut short"],
    );
}

#[test]
fn the_tag_and_the_architecture_choose_the_image() {
    let bench = Bench::new();
    let mut images = Images::oci();
    let [mut attestation, mut fast, intel, arm, other] = [
        ("amd64", "is=attestation"),
        ("amd64", "is=v3"),
        ("amd64", "is=intel"),
        ("arm64", "is=arm"),
        ("amd64", "is=other"),
    ]
    .map(|(architecture, file)| images.image(architecture, &[tar(&[file])]));
    attestation["annotations"] = json!({"vnd.docker.reference.type": "attestation-manifest"});
    fast["platform"]["variant"] = json!("v3");
    let both = images.index(&[attestation, fast, arm, intel]);
    let layout = images.layout(&bench, &[("1.0", &both), ("example.test/tools:2.0", &other)]);
    let get = |architecture, tag| files(&bench, &layout, architecture, tag);
    assert_eq!(get("x86_64", "1.0").unwrap(), ["is=intel"]);
    assert_eq!(get("aarch64", "1.0").unwrap(), ["is=arm"]);
    assert_eq!(get("x86_64", "2.0").unwrap(), ["is=other"]);
    assert_eq!(get("x86_64", digest_of(&other)).unwrap(), ["is=other"]);
    fails(
        get("aarch64", "2.0"),
        ErrorKind::Input,
        &["no image for linux/arm64, only for linux/amd64"],
    );
    fails(get("x86_64", ""), ErrorKind::Input, &["several images", "1.0, example.test/tools:2.0"]);
    fails(get("x86_64", "3.0"), ErrorKind::Input, &["no image `3.0`", "set `tag`"]);
}

#[test]
fn every_blob_must_be_there_and_match_its_digest() {
    let bench = Bench::new();
    let mut images = Images::oci();
    let image = images.image("amd64", &[tar(&["a=1"])]);
    let layout = images.layout(&bench, &[("1", &image)]);
    let with = |at: &str, content: Option<Vec<u8>>| {
        let mut tree = TreeEditor::open(&bench.store, digest(&layout));
        tree.remove(at).unwrap();
        content.into_iter().for_each(|content| tree.insert(at, bench.file(content)).unwrap());
        files(&bench, &Entry::Dir(tree.finish().unwrap()), "x86_64", "")
    };
    assert_eq!(with("unused", None).unwrap(), ["a=1"]);
    for (descriptor, data) in &images.blobs {
        let at = blob_path(descriptor);
        fails(with(&at, None), ErrorKind::Input, &["it has no file", &at]);
        fails(
            with(&at, Some([data, &b"\n"[..]].concat())),
            ErrorKind::Input,
            &[digest_of(descriptor), "does not match"],
        );
    }
    fails(with("index.json", None), ErrorKind::Input, &["no file `index.json`", "skopeo"]);
    fails(with("index.json", Some(b"{}".to_vec())), ErrorKind::Input, &["index.json is not valid"]);
    fails(with("index.json", Some(vec![b' '; 5 << 20])), ErrorKind::Input, &["larger than 4 MiB"]);
}
