//! Patches as git and people write them.

use hbuild_core::ErrorKind::Input;
use hbuild_core::{Entry, Result};
use hbuild_toolchains::patch;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::bench::{Bench, digest, fails, strings};
use crate::git::{commit, run_git};

const EDIT: &str = "--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n";

fn patched(files: &[&str], diff: impl AsRef<[u8]>, strip: usize) -> Result<Vec<String>> {
    let bench = Bench::new();
    bench
        .run(patch(strings(&["fix.patch"]), strip), &[bench.tree(files), bench.file(diff)])
        .map(|tree| bench.list(&tree))
}

#[test]
fn a_mailbox_of_every_kind_of_change_applies() {
    let bench = Bench::new();
    let [one, two, three] = ["one", "two", "three"].map(|word| format!("{word}\n").repeat(20));
    let states: [&[&str]; 3] = [
        &[
            "gone/x=x\n",
            "kind=k\n",
            "link -> a",
            "mode=m\n",
            &format!("old name={one}"),
            &format!("p={two}"),
            &format!("q={three}"),
        ],
        &[
            "empty=",
            "kind -> mode",
            "link -> b",
            "mode*=m\n",
            &format!("new é\"={one}more"),
            &format!("p={three}"),
            &format!("q={two}"),
        ],
        &[
            &format!("copy={three}"),
            "empty/now=1",
            "mode*=-- m\n",
            &format!("p={three}p\n"),
            &format!("r s={two}"),
        ],
    ];
    let folder = bench.folder.path().join("repository");
    let commits = states.map(|files| commit(&folder, files));
    for options in ["-M -C", "--no-renames", "-B -M"] {
        let mailbox = run_git(&folder, &format!("format-patch --stdout {options} {}", commits[0]));
        assert_eq!(
            patched(states[0], &mailbox, 1).unwrap(),
            bench.list(&bench.tree(states[2])),
            "{mailbox}"
        );
    }
}

#[test]
fn random_edits_apply_as_git_meant_them() {
    let bench = Bench::new();
    let mut random = StdRng::seed_from_u64(1);
    let mut line = |chance| {
        random
            .gen_bool(chance)
            .then(|| ["a\n", "b\n", "\n", "-- c\n", "d\r\n", "e"][random.gen_range(0..6)])
    };
    let mut before = Vec::new();
    let mut after = Vec::new();
    for file in 0..150 {
        let lines: Vec<_> = (0..file % 40).filter_map(|_| line(1.0)).collect();
        before.push(format!("f{file:03}={}", lines.concat()));
        let edited = lines.iter().flat_map(|&old| [line(0.1), line(0.9).and(Some(old))]).flatten();
        after.push(format!("f{file:03}={}", edited.collect::<String>()));
    }
    let [before, after] =
        [&before, &after].map(|files| files.iter().map(String::as_str).collect::<Vec<_>>());
    let folder = bench.folder.path().join("repository");
    let old = commit(&folder, &before);
    let new = commit(&folder, &after);
    for context in [0, 1, 3] {
        let diff = run_git(&folder, &format!("diff -U{context} {old} {new}"));
        let result = patched(&before, diff, 1).unwrap();
        assert_eq!(result.len(), after.len());
        result
            .iter()
            .zip(&after)
            .for_each(|(got, expected)| assert_eq!(got, expected, "-U{context}"));
    }
}

#[test]
fn plain_diffs_create_and_delete_by_date() {
    let never = "\t1970-01-01 00:00:00.000000000 +0000";
    let now = "\t2026-01-01 10:00:00 +0000";
    let diff = format!(
        "Description: why\n\ndiff -ruN f.orig f\n--- f.orig 2026-01-01 10:00\n+++ f{now}\n@@ -1,2 +1,2 @@\n\n-a\n+A\n\
         --- new{never}\n+++ new{now}\n@@ -0,0 +1 @@\n+N\n--- old{now}\n+++ old{never}\n@@ -1 +0,0 @@\n-O"
    );
    assert_eq!(patched(&["f=\na\n", "old=O\n"], &diff, 0).unwrap(), ["f=\nA\n", "new=N\n"]);
    fails(
        patched(&["f=\na\n", "new=other\n", "old=O\n"], &diff, 0),
        Input,
        &["creates `new`, which exists"],
    );
}

#[test]
fn line_ends_follow_the_file_and_any_bytes_pass() {
    let windows = format!("\u{feff}{}", EDIT.replace('\n', "\r\n"));
    for diff in [EDIT, &windows] {
        assert_eq!(patched(&["f=a\nb\nc\n"], diff, 1).unwrap(), ["f=a\nB\nc\n"]);
        assert_eq!(patched(&["f=a\r\nb\r\nc\r\n"], diff, 1).unwrap(), ["f=a\r\nB\r\nc\r\n"]);
    }
    let bench = Bench::new();
    let inputs =
        [bench.tree(&["f=a\n"]), bench.file(b"\xff\n--- f\n+++ f\n@@ -1 +1 @@\n-a\n+\xe9\n")];
    let tree = bench.run(patch(strings(&["p"]), 0), &inputs).unwrap();
    assert_eq!(
        digest(&bench.store.entry_at(digest(&tree), "f").unwrap().unwrap()),
        digest(&bench.file(b"\xe9\n"))
    );
}

#[test]
fn a_hunk_may_move_but_not_blur() {
    assert_eq!(
        patched(&["f=0\na\nb\nc\na\nb\nc\n"], EDIT, 1).unwrap(),
        ["f=0\na\nB\nc\na\nb\nc\n"]
    );
    let said =
        ["cannot apply fix.patch", "hunk 1 (line 3 of the patch)", "`f`", "at line 3", "\"c \\n\""];
    fails(patched(&["f=a\nb\nc \n"], EDIT, 1), Input, &said);
}

#[test]
fn mistakes_are_named() {
    let file = ["f=a\nb\nc\n"];
    fails(patched(&["f=a\nB\nc\n"], EDIT, 1), Input, &["already applied"]);
    fails(
        patched(&["f=a\nb\n"], "--- a/f\n+++ b/f\n@@ -1 +1,2 @@\n a\n+b\n", 1),
        Input,
        &["already applied"],
    );
    fails(
        patched(&["n=N\n"], "--- /dev/null\n+++ b/n\n@@ -0,0 +1 @@\n+N\n", 1),
        Input,
        &["already applied"],
    );
    for strip in [0, 2] {
        fails(patched(&file, EDIT, strip), Input, &["`strip = 1` finds `f`"]);
    }
    for (diff, said) in [
        ("words", "no unified diff"),
        (&EDIT.replace("/f", "/g"), "no file `g`"),
        (&EDIT.replace("/f", "/../f"), "escapes"),
        (&EDIT.replace(",3", ",4"), "fewer lines"),
        (&format!("{EDIT}+d\n"), "line 8: the hunk has more lines"),
        (&EDIT.replace("-1,3", "-x"), "bad hunk header"),
        ("--- a/f\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "lines that the patch lacks"),
        ("diff --git a/f b/f\nindex 1..2\nGIT binary patch\n", "binary files"),
    ] {
        fails(patched(&file, diff, 1), Input, &[said]);
    }
}

#[test]
fn touched_files_are_newer_than_all_others() {
    let bench = Bench::new();
    let apply =
        |tree, diff: &str| bench.run(patch(strings(&["p"]), 1), &[tree, bench.file(diff)]).unwrap();
    let tree = apply(
        apply(bench.tree(&["f=a\nb\nc\n", "g=a\nb\nc\n", "h="]), EDIT),
        &EDIT.replace("/f", "/g"),
    );
    let generations =
        ["f", "g", "h"].map(|name| match bench.store.entry_at(digest(&tree), name).unwrap() {
            Some(Entry::File { generation, .. }) => generation,
            other => panic!("{other:?}"),
        });
    assert_eq!(generations, [1, 2, 0]);
}
