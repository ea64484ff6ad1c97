//! Which tests run, what is cached, and what the user is told.

use rustix::process::{Signal, kill_process};

use super::{sh_test, verdicts};
use crate::harness::{Workspace, processes_named};

#[test]
fn all_tests_run_and_only_passes_are_cached() {
    let ws = Workspace::new();
    ws.write("answer", "42");
    ws.genrule(
        "tool",
        &[],
        "mkdir -p $OUT/usr/bin; echo 'echo 42' >$OUT/usr/bin/tool; chmod +x $OUT/usr/bin/tool",
    );
    ws.genrule("unrelated", &[], "false");
    sh_test(&ws, "bad", "", "echo the evidence; exit 77");
    let more = r#"srcs = ["answer"], deps = [":tool"], env = {"A": "b"}"#;
    sh_test(&ws, "good", more, r#"[ "$(tool)$A" = "$(cat answer)b" ]; mkfifo $OUT/left"#);
    sh_test(&ws, "slow", "timeout = 1", "sleep 9999");

    let phrases = ["the evidence", "exit status 77", "time-out of 1 s", "1 passed, 2 failed"];
    let first = ws.run("test -j 1 //...").exits(1, &phrases);
    assert_eq!(verdicts(&first), ["FAIL //:bad", "PASS //:good", "FAIL //:slow"]);
    assert_eq!((first.ran("test"), first.count("test", None, "failed")), (1, 2));
    assert_eq!(first.report().tests["//:bad"]["status"], "failed");

    let second = ws.run("test :bad :good").exits(1, &["the evidence"]);
    assert_eq!(["cached", "failed"].map(|status| second.count("test", None, status)), [1, 1]);
    assert!(second.stdout.contains("//:good (cached)"));
    assert_eq!(ws.build("test --rerun :good").ran("test"), 1);
    ws.write("answer", "43");
    ws.run("test :good").exits(1, &[]);
    assert!(ws.build(":bad :good").report().actions.iter().all(|action| action.kind != "test"));
}

#[test]
fn a_failure_outdates_an_earlier_pass() {
    let ws = Workspace::new();
    let sleeper = format!("sleep 9999.{}", ws.token);
    sh_test(&ws, "flaky", "", &format!("{sleeper} || [ $? = 143 ]"));
    for (args, signal, status) in
        [("", Signal::TERM, 0), ("--rerun", Signal::KILL, 1), ("", Signal::TERM, 0)]
    {
        let mut running = ws.start(&format!("test :flaky {args}"));
        running.wait_for(|_| !processes_named(&sleeper).is_empty());
        kill_process(processes_named(&sleeper)[0], signal).unwrap();
        running.finish().exits(status, &[]);
    }
    assert_eq!(ws.build("test :flaky").count("test", None, "cached"), 1);
}

#[test]
fn what_is_no_test_is_refused() {
    let ws = Workspace::new();
    ws.genrule("plain", &[], "true");
    ws.run("test //...").exits(2, &["none of these targets is a test"]);
    sh_test(&ws, "good", "", "true");
    ws.run("test :good :plain").exits(2, &["`//:plain` is not a test", "sh_test"]);
    ws.run("test :good --junit no/such/folder").exits(2, &["--junit"]);
    sh_test(&ws, "typo", r#"gpu = "nvida""#, "true");
    ws.run("test :good").exits(2, &["nvidia"]);
}

#[test]
fn a_users_own_rule_can_be_tested_and_run() {
    let ws = Workspace::new();
    ws.write(
        "own.star",
        r#"
def _own(ctx):
    command = ctx.actions.run(["sh", "-c", ctx.attr.cmd], toolchain = ctx.attr.toolchain.output)
    test = TestInfo(command if ctx.attr.cmd else ctx.actions.write(""), skip_status = 3)
    return [DefaultInfo(ctx.actions.merge([])), test, RunInfo(command)]

own = rule(_own, attrs = {"cmd": attr.string(), "toolchain": attr.label(default = "//tools:sh")})
"#,
    );
    ws.declare(r#"load("//:own.star", "own")"#);
    ws.declare(r#"own(name = "a", cmd = "echo hello")"#);
    ws.declare(r#"own(name = "b", cmd = "echo first; echo not today; exit 3")"#);
    ws.declare(r#"own(name = "wrong")"#);
    for _ in 0..2 {
        let run = ws.build("test :a :b");
        assert_eq!(verdicts(&run), ["PASS //:a", "SKIP //:b"]);
        assert!(run.stdout.contains("(not today)"));
    }
    assert_eq!(ws.build("run :a").stdout, "hello\n");
    ws.run("test :wrong").exits(2, &["what `ctx.actions.run` returned"]);
}

#[test]
fn the_hosts_own_tools_can_test_and_run_under_landlock() {
    let ws = Workspace::bare();
    ws.declare(r#"sh_test(name = "host", cmd = "true")"#);
    ws.declare(r#"sh_test(name = "gpu", cmd = "false", gpu = "amd")"#);
    ws.declare(r#"genrule(name = "copy", cmd = "cp /bin/cp $OUT/copy")"#);
    assert_eq!(
        verdicts(&ws.build("test //... --sandbox=landlock")),
        ["SKIP //:gpu", "PASS //:host"]
    );
    ws.build("run :copy --sandbox=landlock -- BUILD copied");
    assert_eq!(ws.read("copied"), ws.read("BUILD"));
}
