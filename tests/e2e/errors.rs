//! A failing step and a mistaken build file each get an error that says where and what to do.

use crate::harness::Workspace;

#[test]
fn a_failure_shows_the_end_of_the_output_and_keeps_all_of_it() {
    let ws = Workspace::new();
    ws.genrule(
        "x",
        &[],
        "i=0; while [ $i -lt 500 ]; do echo line $i.; i=$((i+1)); done; echo broken >&2; exit 3",
    );
    let run = ws
        .run(":x")
        .exits(1, &["error: //:x: genrule failed with exit status 3", "line 499.\n    broken"]);
    assert!(!run.stderr.contains("line 0.") && run.stdout.is_empty());
    let log = run.stderr.lines().find_map(|line| line.strip_prefix("  log: ")).unwrap();
    assert_eq!(ws.read(log).lines().count(), 501);
}

#[test]
fn a_steps_output_cannot_drive_the_terminal() {
    let ws = Workspace::new();
    ws.genrule(
        "x",
        &[],
        r"printf '\033[31mred\033[0m \033]0;title\007 back\rspace\010 \377'; false",
    );
    let run = ws.run(":x").exits(1, &["red"]);
    assert!(!run.stderr.contains(|c: char| c.is_control() && c != '\n'), "{:?}", run.stderr);
}

#[test]
fn an_undeclared_download_points_at_fetch() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "echo 'curl: (6) Could not resolve host: example.invalid' >&2; exit 6");
    ws.run(":x").exits(1, &["actions have no network", "`fetch`"]);
}

#[test]
fn a_mistake_in_a_build_file_shows_file_line_and_a_suggestion() {
    let ws = Workspace::new();
    ws.write("pkg/main.txt", "");
    for (mistake, phrase) in [
        ("genrul(name = 'x')", "`genrule`"),
        ("genrule(name = 'x', cmd = 'true', scrs = [])", "`srcs`"),
        ("genrule(name = 'x', cmd = 'true', toolchain = '//tools:shh')", "//tools:sh`"),
        ("genrule(name = 'x', cmd = 'true', srcs = ['mian.txt'])", "main.txt"),
        ("genrule(name = 'x', cmd = 3)", "cmd"),
        ("genrule(name = 'x', cmd = 'true'))", "')'"),
    ] {
        ws.write("pkg/BUILD", format!("# A comment.\n\n{mistake}\n"));
        ws.run("//pkg:x").exits(2, &["pkg/BUILD:3", phrase]);
    }
}

#[test]
fn an_unknown_target_or_package_gets_a_suggestion() {
    let ws = Workspace::new();
    ws.genrule("saxpy", &[], "true");
    ws.run("//:saxby").exits(2, &["did you mean", "saxpy"]);
    ws.run("//tool:sh").exits(2, &["did you mean", "tools"]);
}

#[test]
fn cycles_are_spelt_out() {
    let ws = Workspace::new();
    ws.genrule("a", &[":b"], "true");
    ws.genrule("b", &[":a"], "true");
    ws.run(":a").exits(2, &["cycle", "//:a", "//:b"]);
    ws.write("one.star", "load('//:two.star', 'two')\none = 1");
    ws.write("two.star", "load('//:one.star', 'one')\ntwo = 2");
    ws.write("BUILD", "load('//:one.star', 'one')");
    ws.run(":a").exits(2, &["cycle", "one.star", "two.star"]);
}

#[test]
fn endless_loops_and_recursion_are_stopped() {
    let ws = Workspace::bare();
    ws.write("BUILD", "load('//:endless.star', 'go')\ngo()");
    for body in
        ["for i in range(1 << 20):\n        for j in range(1 << 20):\n            pass", "go()"]
    {
        ws.write("endless.star", format!("def go():\n    {body}\n"));
        ws.run(":x").exits(2, &["endless.star:", "never ends"]);
    }
}
