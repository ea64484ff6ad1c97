//! What hbuild offers after a failure: hints, logs and a shell.

use super::why;
use crate::harness::Workspace;

#[test]
fn a_log_is_there_whether_the_action_failed_ran_or_was_cached() {
    let ws = Workspace::new();
    ws.genrule("x", &["status"], "echo out; echo err >&2; exit $(cat $SRCS)");
    ws.run("log :x").exits(2, &["no record of a build"]);
    for (status, fate) in [(1, "failed"), (0, "ran"), (0, "cached")] {
        ws.write("status", status.to_string());
        ws.run(":x").exits(status, &[]);
        assert_eq!(
            ws.run("log :x").exits(0, &[&format!("//:x genrule ({fate})")]).stdout,
            "out\nerr\n"
        );
    }
    ws.run("log :x --step configure").exits(2, &["no action is called", "//:x genrule"]);
}

#[test]
fn a_shell_has_the_failed_steps_files_environment_and_command() {
    let ws = Workspace::new();
    ws.write("input", "from the workspace\n");
    ws.genrule("x", &["input"], "echo \"it's half\" > $OUT/partial; test -e /tmp/mended");
    for _ in 0..2 {
        ws.run(":x").exits(1, &["`hbuild shell //:x`"]);
    }
    assert_eq!(why(&ws, ":x")[0], "it failed last time, and failures are not cached");
    ws.write("input", "edited since\n");

    let typed = "cat input $OUT/partial; /tmp/hbuild-step; echo $?; touch /tmp/mended; /tmp/hbuild-step; echo $?; cat /etc/os-release; exit 7";
    ws.write("typed", typed);
    let input = std::fs::File::open(ws.path("typed")).unwrap();
    let run = ws.start_under(&[], "shell :x", |command| command.stdin(input)).finish();
    let run = run.exits(7, &["//:x genrule (failed)", "as it left them", "os-release"]);
    assert_eq!(run.stdout, "from the workspace\nit's half\n1\n0\n");

    // A success takes the kept files away, and its sandbox can be entered too.
    ws.write("BUILD", "");
    ws.genrule("x", &["input"], "true");
    ws.build(":x");
    assert_eq!(ws.store.join("v1/failed").read_dir().unwrap().count(), 0);
    assert_eq!(ws.build("shell :x -- cat input").stdout, "edited since\n");
    ws.run("shell //tools:sh").exits(2, &["had no step with a sandbox"]);
}

#[test]
fn what_the_sandbox_hid_is_named_with_the_line_to_add() {
    let ws = Workspace::new().with_c_compiler();
    let hint = |name: &str, srcs: &[&str], cmd: &str| {
        ws.genrule(name, srcs, cmd);
        let run = ws.run(&format!(":{name}")).exits(1, &[]);
        run.stderr[run.stderr.find("hint:").unwrap()..].to_owned()
    };
    let tool = hint("tool", &[], "openssl version");
    assert!(
        tool.contains("`openssl` is on this machine") && tool.contains(r#"packages = ["openssl"]"#),
        "{tool}"
    );

    ws.write("a.c", "#include \"inc/a.h\"\n");
    ws.write("inc/a.h", "");
    expect_test::expect![[r#"
        hint: `inc/a.h` is in the workspace, but an action sees only its inputs; add it to //:header
              srcs = ["inc/a.h"]
            `hbuild shell //:header` opens the sandbox of the step that failed
    "#]]
    .assert_eq(&hint("header", &["a.c"], "cc -c a.c -o $OUT/a.o"));

    let url = "https://example.org/a.tar";
    let network = hint("network", &[], &format!("echo '{url}: Could not resolve host'; false"));
    assert!(
        network.contains(&format!(r#"fetch(name = "download", urls = ["{url}"]"#)),
        "{network}"
    );
}

#[test]
fn what_the_toolchain_lacks_is_looked_up_in_its_repositories() {
    let ws = Workspace::bare().with_cuda();
    ws.write("src/CMakeLists.txt", "project(p NONE)\nfind_package(fmt REQUIRED)\n");
    ws.declare(
        r#"
cmake(name = "p", src = "src", toolchain = ":cuda")
genrule(name = "x", toolchain = ":cuda", cmd = "g++ -shared -o $OUT/a -lcublas -lnccl -lnuma -lnonesuch")
"#,
    );
    let run =
        ws.run("-k :p :x --sm 80").exits(1, &["libfmt-dev has it", r#"packages = ["libfmt-dev"]"#]);
    let hint = &run.stderr[run.stderr.find("hint: the toolchain has no `libcublas").unwrap()..];
    expect_test::expect![[r#"
        hint: the toolchain has no `libcublas.so`; libcublas-dev has it
            the toolchain has no `libnccl.so`; nccl has it
            the toolchain has no `libnuma.so`; libnuma-dev has it
            the toolchain has no `libnonesuch.so`, and none was found in its repositories
            add to //:cuda, and run `hbuild lock`
              conda_packages = ["libcublas-dev", "nccl"]
              packages = ["libnuma-dev"]
    "#]]
    .assert_eq(&hint[..hint.find("    `hbuild shell").unwrap()]);
}
