//! Unpacked toolchains, and the files that they share.

use std::fs::{self, File, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hbuild_store::gc::{Flaw, Kind, Limits, Mode, check, collect};
use hbuild_store::{DigestFunction, Entry, Store, TreeEditor, materialize};
use tempfile::TempDir;

use crate::trees::tree;

const BASE: [&str; 4] = ["inc/a.h=same", "inc/b.h=same", "inc/link->a.h", "bin/cc=compiler"];
const MIB: u64 = 1 << 20;

/// A store that each use opens anew, as a build does.
struct Disk(TempDir);

impl Disk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn open(&self) -> Store {
        Store::open(self.0.path(), DigestFunction::Blake3).unwrap()
    }

    /// The folder of the toolchain that has `more` besides [`BASE`].
    fn variant(&self, more: &[&str]) -> PathBuf {
        mount(&self.open(), more)
    }

    fn pooled_files(&self) -> usize {
        self.0.path().join("v1/pool.1/files").read_dir().unwrap().count()
    }
}

fn mount(store: &Store, more: &[&str]) -> PathBuf {
    materialize::toolchain(store, tree(store, &[&BASE, more].concat()), Duration::ZERO).unwrap()
}

fn about(path: impl AsRef<Path>) -> Metadata {
    path.as_ref().symlink_metadata().unwrap()
}

/// All that an action can learn of what is at `path`, without inode numbers and exact counts of links.
fn describe(path: &Path) -> Vec<String> {
    let found = about(path);
    let mut lines = Vec::new();
    if found.is_dir() {
        let mut children: Vec<_> = path.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
        children.sort();
        for child in children {
            let found = about(&child);
            let facts = (found.mode(), found.modified().unwrap(), found.nlink() > 1);
            lines.push(format!("{:?} {facts:?}", child.file_name()));
            lines.extend(describe(&child));
        }
    } else if found.is_symlink() {
        lines.push(format!("{:?}", path.read_link().unwrap()));
    } else {
        lines.push(fs::read_to_string(path).unwrap());
    }
    lines
}

/// Writes as many other bytes into the file, and gives it its time back.
fn edit_in_secret(path: &Path) {
    let before = about(path);
    let change_time = |it: &Metadata| (it.ctime(), it.ctime_nsec());
    // A coarse clock gives two changes in a row one time.
    while change_time(&about(path)) == change_time(&before) {
        fs::write(path, "x".repeat(before.len() as usize)).unwrap();
        File::open(path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    }
}

#[test]
fn variants_share_their_files_but_equal_files_of_one_stay_apart() {
    let disk = Disk::new();
    let first = disk.variant(&[]);
    let second = disk.variant(&["bin/jq=small", "inc/c.h=same"]);
    let inode = |top: &Path, at: &str| about(top.join(at)).ino();
    for at in ["inc/a.h", "inc/b.h", "bin/cc"] {
        assert_eq!(inode(&first, at), inode(&second, at), "{at}");
    }
    let [a, b, c] = ["inc/a.h", "inc/b.h", "inc/c.h"].map(|at| inode(&second, at));
    assert!(a != b && b != c && a != c);
    // No blob is among the names: there are the pool's, and one in each toolchain.
    assert_eq!(about(first.join("bin/cc")).nlink(), 3);
}

#[test]
fn a_toolchain_looks_the_same_whatever_else_the_store_holds() {
    let crowded = Disk::new();
    let store = crowded.open();
    let digest = store.put_bytes(b"compiler").unwrap();
    let mut others = Vec::new();
    for entry in [
        Entry::file(digest, true),
        Entry::file_with_mode(digest, 0o600),
        Entry::File { digest, executable: false, mode: None, generation: 1 },
    ] {
        let mut other = TreeEditor::open(&store, tree(&store, &BASE));
        other.insert("bin/cc", entry).unwrap();
        let other =
            materialize::toolchain(&store, other.finish().unwrap(), Duration::ZERO).unwrap();
        others.push((describe(&other), other));
    }
    assert_eq!(describe(&crowded.variant(&[])), describe(&Disk::new().variant(&[])));
    others.iter().for_each(|(before, other)| assert_eq!(*before, describe(other)));
}

#[test]
fn a_toolchain_is_not_written_again_because_another_came_or_went() {
    let disk = Disk::new();
    let first = disk.variant(&[]);
    // While this is open, no new folder can get its number.
    let top = File::open(&first).unwrap();
    let accessed = about(first.join("bin/cc")).atime();
    let second = disk.variant(&["bin/jq=small"]);
    disk.variant(&[]);
    fs::remove_dir_all(second).unwrap();
    disk.variant(&[]);
    assert_eq!(about(&first).ino(), top.metadata().unwrap().ino());
    assert_eq!(about(first.join("bin/cc")).atime(), accessed);
}

#[test]
fn harm_to_one_toolchain_is_noticed_in_each_and_reaches_no_new_one() {
    let harms: [fn(&Path); 9] = [
        |top| edit_in_secret(&top.join("bin/cc")),
        |top| fs::write(top.join("bin/cc"), "longer than it was").unwrap(),
        |top| fs::set_permissions(top.join("bin/cc"), Permissions::from_mode(0o755)).unwrap(),
        |top| File::open(top.join("bin/cc")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap(),
        |top| fs::remove_file(top.join("bin/cc")).unwrap(),
        |top| fs::write(top.join("new"), "").unwrap(),
        |top| fs::write(top.join("inc/new"), "").unwrap(),
        |top| fs::set_permissions(top.join("inc"), Permissions::from_mode(0o700)).unwrap(),
        |top| {
            fs::remove_file(top.join("inc/link")).unwrap();
            symlink("b.h", top.join("inc/link")).unwrap();
        },
    ];
    let variants: [&[&str]; 3] = [&[], &["bin/jq=old"], &["bin/jq=new"]];
    let sound = variants.map(|more| describe(&Disk::new().variant(more)));
    for (number, harm) in harms.into_iter().enumerate() {
        for order in [[2, 1, 0], [0, 1, 2], [1, 2, 0]] {
            let disk = Disk::new();
            let first = disk.variant(variants[0]);
            disk.variant(variants[1]);
            // It has been checked since the second was made.
            disk.variant(variants[0]);
            harm(&first);
            for at in order {
                let found = describe(&disk.variant(variants[at]));
                assert_eq!(found, sound[at], "harm {number}, variant {at} of {order:?}");
            }
        }
    }
}

#[test]
fn fsck_names_each_toolchain_that_has_a_damaged_file() {
    let disk = Disk::new();
    let mut paths = [&[][..], &["bin/jq=small"]].map(|more| disk.variant(more).join("bin/cc"));
    paths.sort();
    edit_in_secret(&paths[0]);
    assert_eq!(check(disk.0.path(), 1, Mode::Act).unwrap().flaws, paths.map(Flaw::Toolchain));
    assert_eq!(fs::read(disk.variant(&[]).join("bin/cc")).unwrap(), b"compiler");
    assert_eq!(check(disk.0.path(), 1, Mode::DryRun).unwrap().flaws, []);
}

#[test]
fn a_file_from_before_the_last_boot_is_read_before_it_counts() {
    let disk = Disk::new();
    let first = disk.variant(&[]);
    fs::write(first.with_extension("checked"), "another boot\n").unwrap();
    edit_in_secret(&first.join("bin/cc"));
    assert_eq!(describe(&disk.variant(&[])), describe(&Disk::new().variant(&[])));
}

#[test]
fn variants_that_are_written_at_once_share_all_the_same() {
    let disk = Disk::new();
    let many: Vec<_> = (0..300).map(|number| format!("lib/{number}={number}")).collect();
    let write = |own| {
        let more: Vec<_> = many.iter().map(String::as_str).chain([own]).collect();
        disk.variant(&more)
    };
    let tops = std::thread::scope(|scope| {
        ["a=", "b=", "c="].map(|own| scope.spawn(move || write(own))).map(|it| it.join().unwrap())
    });
    for number in 0..many.len() {
        assert_eq!(about(tops[0].join(format!("lib/{number}"))).nlink(), 4);
    }
}

#[test]
fn gc_counts_a_shared_file_once_and_frees_it_with_its_last_toolchain() {
    let disk = Disk::new();
    let [common, own] =
        ["common", "own"].map(|name| format!("{name}={}", "x".repeat(MIB as usize)));
    let idle = disk.variant(&[&common, &own]);
    let running = disk.open();
    let mounted = mount(&running, &[&common]);
    let before = describe(&mounted);
    let gc = |size, mode| collect(disk.0.path(), Limits { size, age: None }, mode).unwrap();
    let toolchains = gc(None, Mode::DryRun).kept[&Kind::Toolchain];
    assert_eq!((toolchains.count, toolchains.bytes / MIB), (2, 2));

    let planned = gc(Some(0), Mode::DryRun).removed[&Kind::Toolchain];
    assert_eq!((planned.count, planned.bytes / MIB), (1, 1));
    assert_eq!(gc(Some(0), Mode::Act).removed[&Kind::Toolchain], planned);
    assert!(!idle.exists());
    assert_eq!((describe(&mounted), disk.pooled_files()), (before, 4));

    drop(running);
    assert_eq!(gc(Some(0), Mode::Act).removed[&Kind::Toolchain].bytes / MIB, 1);
    assert_eq!(disk.pooled_files(), 0);
}
