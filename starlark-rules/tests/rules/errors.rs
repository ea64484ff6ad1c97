//! Mistakes in build files: each names the user's line, and what to do.

use crate::workspace::{Workspace, assert_holds, assert_refused};

#[test]
fn an_unknown_attribute_is_shown_in_its_line() {
    let error = Workspace::new(&[("p/BUILD", "genrule(\n    name = 'x',\n    cmb = 'true',\n)\n")])
        .error("//p:x");
    assert_eq!(
        error,
        "p/BUILD:3:5: `genrule` has no attribute `cmb`\n3 |     cmb = 'true',\n  |     ^^^\nhint: did you mean `cmd`?"
    );
}

#[test]
fn mistakes_in_calls() {
    assert_refused("genrule(name = 'x'", &["BUILD:1:"]);
    assert_refused("\ngenrul(name = 'x')", &["BUILD:2:1", "hint: did you mean `genrule`?"]);
    assert_refused("genrule(name = 'x')", &["needs the attribute `cmd`"]);
    assert_refused("genrule('x')", &["only named arguments"]);
    assert_refused("genrule(name = '../x', cmd = '')", &["cannot be a target's name"]);
    assert_refused(
        "genrule(name = 'x', cmd = '', srcs = 'main.c')",
        &["BUILD:1:31", "expected a list", "write [\"main.c\"]"],
    );
    assert_refused(
        "genrule(name = 'x', cmd = '', env = {'A': 1})",
        &["at \"A\"", "put it in quotes"],
    );
    assert_refused(
        "genrule(name = 'x', cmd = '')\ngenrule(name = 'x', cmd = '')",
        &["BUILD:2:1", "twice", "BUILD:1:1"],
    );
    assert_refused("rocm_toolchain(name = 'x', version = '5.8')", &["write \"5.7\" or"]);
    assert_refused(
        "release(name = 'x', src = '.', version = '1', format = 'dep')",
        &["did you mean `deb`?"],
    );
}

#[test]
fn mistakes_in_sources() {
    let with = |source: &str| {
        format!(
            "genrule(name = 'gen', cmd = '')\ngenrule(name = 'x', cmd = '', srcs = [\n  '{source}'])"
        )
    };
    assert_refused(&with("mian.c"), &["BUILD:3:3", "did you mean `main.c`?"]);
    assert_refused(&with(":gem"), &["BUILD:3:3", "did you mean `//:gen`?"]);
    assert_refused(&with("gen"), &["write `:gen`"]);
    assert_refused(&with("../secret"), &["outside the workspace"]);
    assert_refused(&with("/etc/passwd"), &["outside the workspace"]);
    assert_refused(&with("hbuild-out/gen"), &["never a source"]);
}

#[test]
fn mistakes_that_the_prelude_finds_point_at_the_user() {
    for (build, parts) in [
        (
            "\ncmake(name = 'x', src = '.', toolchain = '.',\n  prefix = 'usr')",
            ["BUILD:3:3", "absolute path"],
        ),
        (
            "\nfetch(name = 'x', urls = ['https://example.org/a'], sha256 = 'abc')",
            ["BUILD:2:1", "sha256"],
        ),
        (
            "toolchain(name = 't', layers = [])\nhip_binary(name = 'x', srcs = ['main.c'], toolchain = ':t')",
            ["BUILD:2:43", "no HIP compiler"],
        ),
        ("\ngenrule(name = 'x', cmd = '', timeout = -1)", ["BUILD:2:31", "negative"]),
        ("\napt_source(7)", ["BUILD:2:1", "suite"]),
    ] {
        let error = Workspace::new(&[("BUILD", build), ("main.c", "")]).error("//...");
        assert_holds(&error, &parts);
        assert!(!error.contains("prelude"), "{error}");
    }
}

#[test]
fn a_failing_rule_shows_its_line_and_its_target() {
    let rules = "def _f(ctx: Context) -> list:\n    fail('no luck', hint = 'retry')\nr = rule(_f)\nbare = rule(lambda ctx: None)";
    let workspace = Workspace::new(&[
        ("r.star", rules),
        ("BUILD", "load(':r.star', 'r', 'bare')\nr(name = 'x')\nbare(name = 'y')"),
    ]);
    assert_holds(
        &workspace.error("//:x"),
        &["r.star:2:5: no luck", "called from BUILD:2:1", "hint: retry"],
    );
    assert_holds(&workspace.error("//:y"), &["BUILD:3:1", "DefaultInfo"]);
}

#[test]
fn cycles_show_their_chain() {
    let build = "[genrule(name = a, cmd = '', srcs = [':' + b]) for a, b in [('a', 'b'), ('b', 'c'), ('c', 'b')]]";
    assert_refused(build, &["dependency cycle: //:b -> //:c -> //:b"]);
    let files = [
        ("BUILD", "load(':a.star', 'a')"),
        ("a.star", "load('//:b.star', 'b')"),
        ("b.star", "load('a.star', 'a')"),
    ];
    assert_holds(
        &Workspace::new(&files).error("//..."),
        &["b.star:1:1", "load cycle: a.star -> b.star -> a.star"],
    );
}

#[test]
fn mistakes_in_loads() {
    let workspace = Workspace::new(&[("defs.star", "value = 1"), ("bad.star", "\nx = 1 +")]);
    for (load, parts) in [
        ("':def.star', 'value'", ["BUILD:1:", "did you mean `defs.star`?"]),
        ("':defs.star', 'valeu'", ["BUILD:1:", "did you mean `value`?"]),
        ("':bad.star', 'x'", ["bad.star:2:", "x = 1 +"]),
        ("'../defs.star', 'x'", ["BUILD:1:", "outside the workspace"]),
    ] {
        workspace.write("BUILD", format!("load({load})"));
        assert_holds(&workspace.error("//..."), &parts);
    }
}

#[test]
fn build_files_must_be_text_inside_the_workspace() {
    let workspace = Workspace::new(&[]);
    let other = Workspace::new(&[("BUILD", "")]);
    workspace.write("binary/BUILD", b"# fine\n# \xff\n");
    assert_holds(&workspace.error("//binary:all"), &["binary/BUILD:2:", "UTF-8"]);
    std::os::unix::fs::symlink(other.root(), workspace.root().join("link")).unwrap();
    assert_holds(&workspace.error("//link:all"), &["leaves the workspace"]);
}
