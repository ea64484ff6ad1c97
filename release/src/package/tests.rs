//! The exact bytes of each format. If these hashes change, so must `BEHAVIOUR_VERSION`.

use std::cell::Cell;

use hbuild_core::{DigestFunction, Directory, ErrorKind, Store, TreeEditor, text};
use hbuild_starlark_rules::package::PACKAGES;

use super::*;

/// Enough repeats and noise to take the compressors through many blocks.
fn payload() -> Vec<u8> {
    let noise =
        (0..30_000u64).map(|n| format!("{:x} ", n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40));
    noise.collect::<String>().repeat(3).into_bytes()
}

fn tree(store: &Store, format: Format) -> Digest {
    let file =
        |content: &[u8], executable| Entry::file(store.put_bytes(content).unwrap(), executable);
    let long = format!("usr/share/{}", "é".repeat(120));
    let mut tree = TreeEditor::new(store);
    for (path, entry) in [
        ("etc/tool.conf", file(b"", false)),
        ("usr/bin/link", Entry::Symlink(format!("..//../{long}"))),
        ("usr/bin/tool", file(&payload(), true)),
        (&text::from_bytes(b"usr/share/caf\xe9 #1"), file(b"Latin-1\n", false)),
        (&long, file(b"long\n", false)),
        ("var/empty", Entry::Dir(store.empty_tree())),
    ] {
        tree.insert(path, entry).unwrap();
    }
    if format == Format::Rpm {
        tree.remove(&text::from_bytes(b"usr/share/caf\xe9 #1")).unwrap();
    }
    tree.finish().unwrap()
}

fn package(format: Format) -> Package {
    let metadata = Metadata {
        format,
        name: "tool".into(),
        version: "1.2-3".into(),
        architecture: "x86_64".into(),
        description: "A tool\n\nIt has more to say.".into(),
        license: "MIT".into(),
        depends: vec!["other".into()],
        behaviour: 1,
        ..Metadata::default()
    };
    Package { metadata, gpus: Gpus::default() }
}

#[test]
fn bytes_are_fixed_under_either_digest_function() {
    let expected = [
        "946d9eecfabfac972ee3b4b7201176fcf294af38d478ea1af5e72f3eb9a3173a tool-1.2-3-x86_64.tar.zst",
        "ce989a14eaff00792e945bdedbde6b14b22f1d159ad0ed7db4c03e4988b32a57 tool-1.2-3-x86_64.pkg.tar.zst",
        "d10134f7d40e1c2cea81053bf1a9c68c686dfae1831b679431a5e0365d117cd8 tool_1.2-3_amd64.deb",
        "e97172ce17622512c3f3e36f222ce05820c0aa550810c7e954c3ca1254978376 tool-1.2-3-x86_64.oci/index.json",
        "a474a70d0686091c2990352704a92ffaf19bfc83a6204a425b24eeb5d41759a2 tool-1.2-3.x86_64.rpm",
    ];
    for function in [DigestFunction::Blake3, DigestFunction::Sha256] {
        let folder = tempfile::tempdir().unwrap();
        let store = &Store::open(folder.path(), function).unwrap();
        let packer = Packer { store, check_stopped: &|| Ok(()) };
        let mut found = Vec::new();
        for (_, format) in Format::ALL {
            let result = package(format).pack(&packer, tree(store, format), None).unwrap();
            let Ok(Some(Entry::Dir(output))) = store.child(&result, PACKAGES) else {
                panic!("{format:?} was not made");
            };
            // An image's index holds the hashes of all its blobs.
            for member in packer.members(output).unwrap() {
                let is_top = !member.path.contains('/') || member.path.ends_with("/index.json");
                if let Some(content) = member.content().filter(|_| is_top) {
                    found.push(format!("{} {}", packer.sha256(content).unwrap(), member.path));
                }
            }
        }
        assert_eq!(found, expected, "{found:#?}");
    }
}

#[test]
fn packing_stops_in_the_middle_of_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let store = &Store::open(folder.path(), DigestFunction::Blake3).unwrap();
    let large = Entry::file(store.put_bytes(&vec![0; 8 << 20]).unwrap(), false);
    let tree = store.put_directory(&Directory::new([("a".into(), large)].into())).unwrap();
    for (_, format) in Format::ALL {
        let asked = Cell::new(0);
        let check_stopped = || match asked.replace(asked.get() + 1) {
            ..30 => Ok(()),
            _ => Err(Error::new(ErrorKind::Stopped, "stopped")),
        };
        let ended =
            package(format).pack(&Packer { store, check_stopped: &check_stopped }, tree, None);
        assert_eq!(ended.unwrap_err().kind, ErrorKind::Stopped, "{format:?}");
    }
}

#[test]
fn a_wheels_bytes_are_fixed() {
    let folder = tempfile::tempdir().unwrap();
    let store = &Store::open(folder.path(), DigestFunction::Blake3).unwrap();
    let packer = Packer { store, check_stopped: &|| Ok(()) };
    let about = b"Wheel-Version: 1.0\nTag: py2-none-any\nTag: py3-none-any\n\n";
    let mut tree = TreeEditor::new(store);
    for (path, content) in [
        ("tool-1.dist-info/RECORD", &b"stale"[..]),
        ("tool-1.dist-info/WHEEL", about),
        ("tool/a, \"é\"", &payload()),
    ] {
        tree.insert(path, Entry::file(store.put_bytes(content).unwrap(), false)).unwrap();
    }
    let architecture = "x86_64".to_owned();
    let wheel = Wheel { architecture, libraries: Libraries::default(), gpus: Gpus::default() };
    let result = wheel.pack(&packer, tree.finish().unwrap(), &[]).unwrap().digest().unwrap();
    let file = store.entry_at(result, "packages/tool-1-py2.py3-none-any.whl").unwrap().unwrap();
    let hash = packer.sha256(file.digest().unwrap()).unwrap().to_string();
    assert_eq!(hash, "ba3ddcd10145b21d618c07c6045a1ed2a3a50a7742c898bb5a46c952e3d657a6");
}
