//! The errors that users see, word for word.
//!
//! After changing one on purpose, rewrite `snapshots/` and read the difference:
//! `UPDATE_EXPECT=1 cargo test --workspace --test e2e -- messages`

use std::path::Path;

use expect_test::expect_file;

use crate::harness::Workspace;

const TARGETS: &str = r#"rocm_toolchain(name = "rocm", version = "5.7")
genrule(name = "hello", toolchain = ":rocm", cmd = "true")"#;

/// A command with what it says, without the machine's paths or the summary, which has times.
fn transcript(ws: &Workspace, args: &str) -> String {
    let run = ws.run(args);
    let said = run.stderr.replace(ws.root.to_str().unwrap(), "WORKSPACE");
    let said = said.replace(std::env::consts::ARCH, "ARCH");
    let error = said.find("error:").unwrap_or_else(|| panic!("no error from `{args}`:\n{said}"));
    format!("$ hbuild {args}\n{}exit status {}\n\n", &said[error..], run.status.unwrap())
}

fn compare(name: &str, transcripts: String) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/snapshots");
    expect_file![folder.join(name)].assert_eq(&transcripts);
}

#[test]
fn mistakes_in_build_files() {
    let ws = Workspace::bare();
    ws.write("main.c", "");
    ws.write("defs.star", "def greet():\n    pass\n");
    let mistakes = [
        r#"genrule(name = "x" cmd = "true")"#,
        "genrule(\n    name = \"x\",\n    cmd = \"true\",\n",
        r#"genrule(name = "x, cmd = "true")"#,
        r#"genrule(name = “x”)"#,
        "  genrule(name = \"x\")",
        "if True:\n\tpass",
        "import os",
        r#"gnerule(name = "x")"#,
        r#"cmake(name = "x", shared = true)"#,
        r#"package(default_visibility = ["//visibility:public"])"#,
        r#"genrule(name = "x", cmd = select({}))"#,
        r#"genrule("x")"#,
        r#"genrule(cmd = "true")"#,
        r#"genrule(name = "x", cmdd = "true")"#,
        r#"genrule(name = "x", cmd = "true", outs = ["a"])"#,
        r#"pkgbuild(name = "x", tolchain = ":t")"#,
        r#"cmake(name = "x", src = ".")"#,
        r#"genrule(name = "x", cmd = "true", srcs = "main.c")"#,
        r#"genrule(name = "x", cmd = "true", srcs = ["mian.c"])"#,
        r#"genrule(name = "x", cmd = "true", srcs = ["*.c"])"#,
        r#"genrule(name = "x", cmd = "true", srcs = glob("*.c"))"#,
        r#"genrule(name = "x", cmd = "true", srcs = ["/usr/include"])"#,
        r#"genrule(name = "x", cmd = "true", srcs = [":x"])"#,
        r#"cmake(name = "x", src = ["."], toolchain = ":t")"#,
        r#"cmake(name = "x", src = ".", toolchain = ":t", defines = {"TESTS": False})"#,
        r#"cmake(name = "x", src = ".", toolchain = ":t", defines = ["TESTS=OFF"])"#,
        r#"rocm_toolchain(name = "x", version = 5.7)"#,
        r#"rocm_toolchain(name = "x", version = "6.4")"#,
        r#"fetch(name = "x", urls = ["mirror://debian/a.tar"], sha256 = "abc")"#,
        "toolchain(name = \"t\", layers = [])\ngenrule(name = \"x\", cmd = \"\", toolchain = \"t\")",
        "toolchain(name = \"x\", layers = [])\ntoolchain(name = \"x\", layers = [])",
        r#"load(":def.star", "greet")"#,
        r#"load(":defs.star", "gret")"#,
        r#"load("@rules_cc//cc:defs.bzl", "cc_library")"#,
    ];
    let case = |text: &&str| {
        ws.write("BUILD", text);
        transcript(&ws, ":x")
    };
    compare("build-files.txt", mistakes.iter().map(case).collect());
}

#[test]
fn mistakes_in_labels() {
    let ws = Workspace::bare();
    ws.declare(TARGETS);
    ws.write("libs/blas/BUILD", "toolchain(name = \"tools\", layers = [])");
    ws.write("empty/file", "");
    let mistakes = [
        ":helo",
        ":nothing-like-it",
        ":tools",
        "//lib/blas:tools",
        "//empty:x",
        "//libs/blas",
        "libs/blas",
        "libs/blas/",
        "/libs/blas:tools",
        "//libs/blas:a:b",
        "//lib/...",
        "@repo//:x",
        "query --deps :helo",
    ];
    compare("labels.txt", mistakes.iter().map(|args| transcript(&ws, args)).collect());
}

#[test]
fn mistakes_in_flags() {
    let ws = Workspace::bare();
    ws.declare(TARGETS);
    let mistakes = [
        ":hello --gfx gfx90z",
        ":hello --gfx sm_80",
        ":hello --sm 8.7.1",
        ":hello -j 0",
        ":hello --memory 16",
        ":hello -D DEBUG",
        ":hello --override-source :hello=.",
        ":hello -C nowhere",
        "query --format svg",
        "init --cuda 11.8",
    ];
    compare("flags.txt", mistakes.iter().map(|args| transcript(&ws, args)).collect());
}

#[test]
fn mistakes_in_the_lock() {
    let ws = Workspace::bare().with_shared_store();
    ws.declare(r#"apt_packages(name = "x", packages = ["busybox-static"])"#);
    let mut transcripts = transcript(&ws, ":x --offline");
    ws.build("lock");
    let lock = ws.read("hbuild.lock");
    ws.write("BUILD", r#"apt_packages(name = "x", packages = ["busybox-static", "make"])"#);
    transcripts += &transcript(&ws, ":x --offline");
    let version = lock.lines().find(|line| line.starts_with("version = ")).unwrap();
    for text in [format!("<<<<<<< HEAD\n{lock}"), lock.replacen(version, "version = 99", 1)] {
        ws.write("hbuild.lock", text);
        transcripts += &transcript(&ws, ":x --offline");
    }
    compare("lock.txt", transcripts);
}
