//! Labels and patterns.

use hbuild_starlark_rules::{Label, Pattern};

use crate::workspace::{Workspace, assert_holds};

#[test]
fn labels_take_their_short_forms() {
    let forms = [
        ("//a/b:c", "//a/b:c"),
        ("//a/b", "//a/b:b"),
        (":c", "//here:c"),
        ("c", "//here:c"),
        ("sub:c", "//here/sub:c"),
        ("//:c", "//:c"),
    ];
    for (text, full) in forms {
        assert_eq!(Label::parse(text, "here").unwrap().to_string(), full);
    }
}

#[test]
fn labels_cannot_leave_the_workspace() {
    for text in [
        "",
        "//",
        ":",
        "//..:a",
        "//a:../b",
        "../a:b",
        "///etc:passwd",
        "/etc:passwd",
        "//a//b:c",
        "//a:b:c",
        "@x//a:b",
        "//a:b\n",
    ] {
        assert!(Label::parse(text, "").is_err(), "{text:?}");
    }
    assert!(Pattern::parse("//../...", "").is_err());
}

#[test]
fn patterns_match_packages_and_folders() {
    let two = "[genrule(name = n, cmd = '') for n in ['y', 'x']]";
    let all = "[genrule(name = n, cmd = '') for n in ['all', 'z']]";
    let ignored =
        [("hbuild-out/BUILD", "broken"), ("nested/BUILD", "broken"), ("nested/hbuild.toml", "")];
    let workspace =
        Workspace::new(&[&[("a/BUILD", two), ("a/b/c/BUILD", all)], &ignored[..]].concat());
    assert_eq!(workspace.labels("//..."), ["//a:x", "//a:y", "//a/b/c:all", "//a/b/c:z"]);
    assert_eq!(workspace.labels("//a/b/..."), ["//a/b/c:all", "//a/b/c:z"]);
    assert_eq!(workspace.labels("//a:all"), ["//a:x", "//a:y"]);
    assert_eq!(workspace.labels("//a/b/c:all"), ["//a/b/c:all"]);
}

#[test]
fn misspelt_names_get_suggestions() {
    let workspace = Workspace::new(&[("hello/BUILD", "genrule(name = 'saxpy', cmd = '')")]);
    assert_holds(
        &workspace.error("//hello:saxpi"),
        &["no target `//hello:saxpi`", "did you mean `//hello:saxpy`?"],
    );
    assert_holds(
        &workspace.error("//helo:saxpy"),
        &["no package `//helo`", "did you mean `//hello`?"],
    );
    assert_holds(&workspace.error("//helo/..."), &["did you mean `hello`?"]);
}

#[test]
fn outputs_that_overlap_are_refused() {
    let workspace = Workspace::new(&[
        ("BUILD", "genrule(name = 'a', cmd = '')"),
        ("a/BUILD", "genrule(name = 'b', cmd = '')"),
    ]);
    let overlap = workspace.analyze("//...").overlap.unwrap();
    assert!(overlap.message.contains("`//:a` and `//a:b` overlap"), "{overlap}");
    assert_eq!(workspace.labels("//:a"), ["//:a"]);
}
