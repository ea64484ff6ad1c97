//! `hbuild query`.

use serde_json::{Value, json};

use crate::harness::Workspace;

/// `//app:pkg` needs `//app:app`, which needs `//lib:lib` and `//:rocm`. Nothing is locked.
fn workspace() -> Workspace {
    let ws = Workspace::bare();
    ws.declare(r#"rocm_toolchain(name = "rocm", version = "5.7")"#);
    ws.write("lib/BUILD", r#"cmake(name = "lib", src = ".", toolchain = "//:rocm")"#);
    ws.write("app/a.hip", "");
    ws.write(
        "app/BUILD",
        r#"hip_binary(name = "app", srcs = ["a.hip"], hdrs = ["//lib:lib/usr/include"], toolchain = "//:rocm")
release(name = "pkg", src = ":app", version = "1")"#,
    );
    ws
}

#[test]
fn query_follows_dependencies_both_ways_without_a_lock_or_a_store() {
    let ws = workspace();
    for (args, labels) in [
        ("", "//:rocm //app:app //app:pkg //lib:lib"),
        ("//app:all", "//app:app //app:pkg"),
        ("--deps //app", "//:rocm //app:app //lib:lib"),
        ("--deps --depth 1 //app:pkg", "//app:app //app:pkg"),
        ("--rdeps //lib", "//app:app //app:pkg //lib:lib"),
        ("--rdeps --depth 1 :rocm", "//:rocm //app:app //lib:lib"),
        ("-C app :pkg", "//app:pkg"),
    ] {
        let run = ws.build(&format!("query {args}"));
        assert_eq!(run.stdout, labels.replace(' ', "\n") + "\n", "{args}");
        assert_eq!(run.stderr, "");
    }
    assert!(!ws.store.exists() && !ws.path("hbuild.lock").exists());

    let listed: Value =
        serde_json::from_str(&ws.build("query //app --format json").stdout).unwrap();
    let app = json!({
        "label": "//app:app",
        "rule": "hip_binary",
        "position": "app/BUILD:1:1",
        "deps": ["//:rocm", "//lib:lib"],
        "sources": ["app/a.hip"],
    });
    assert_eq!(listed, json!({ "version": 1, "targets": [app] }));
}

#[test]
fn a_graph_keeps_odd_names_as_text_and_shows_a_cycle() {
    let ws = Workspace::bare();
    ws.declare(
        r#"odd = 'a"]; \\N &lt; é'
genrule(name = odd, srcs = [":b"], cmd = "")
genrule(name = "b", srcs = [":" + odd], cmd = "")"#,
    );
    let graph = r#"digraph targets {
  node [shape=box];
  "//:a\"]; \\N &amp;lt; é" [label="//:a\"]; \\N &amp;lt; é\ngenrule"];
  "//:a\"]; \\N &amp;lt; é" -> "//:b";
  "//:b" [label="//:b\ngenrule"];
  "//:b" -> "//:a\"]; \\N &amp;lt; é";
}
"#;
    assert_eq!(ws.build("query --deps :b --format dot").stdout, graph);
}
