//! `hbuild run`: what a program gets from its caller, and what it gives back.

use std::fs::File;

use rustix::process::Signal;

use crate::harness::{Server, User, Workspace, processes_named};

/// A workspace whose target `//:app` has the shell script `bin/app`.
fn app(script: &str) -> Workspace {
    let ws = Workspace::new();
    ws.write("app.sh", format!("#!/bin/sh -e\n{script}\n"));
    ws.genrule("app", &["app.sh"], "mkdir $OUT/bin; cp $SRCS $OUT/bin/app; chmod +x $OUT/bin/app");
    ws
}

#[test]
fn a_program_has_its_callers_streams_folder_and_arguments() {
    for user in [User::Root, User::Ordinary] {
        let script = r#"printf '%s|' "$@" "$(cat)" "$PWD" "$A$B"; cat given >made; echo aside >>/dev/stderr; exit 42"#;
        let ws = app(script).run_by(user);
        ws.write("sub/given", "text");
        let log = ws.path("log");
        let errors = File::options().create(true).append(true).open(&log).unwrap();
        let running = ws.start_under(&["B=leak"], "-C sub run :app --env A=a --", |command| {
            command.args(["two words", "--help", "", "test"]);
            command.stdin(File::open(ws.path("sub/given")).unwrap()).stderr(errors)
        });
        let run = running.finish();
        assert!(ws.read(&log).ends_with("cached\naside\n"), "{}", ws.read(&log));
        let run = run.exits(42, &[]);
        assert_eq!(
            run.stdout,
            format!("two words|--help||test|text|{}|a|", ws.path("sub").display())
        );
        assert_eq!((ws.read("sub/made").as_str(), run.report().exit_status), ("text", 42));
    }
}

#[test]
fn a_program_reaches_nothing_else_of_the_host() {
    let ws =
        app("ls /usr/bin/busybox; ls ../BUILD || touch /usr/x || wget -q -O- $1 || echo alone");
    ws.write("sub/index", "served");
    let server = Server::start(ws.path("sub"));
    let run = ws.build(&format!("-C sub run :app -- {}/index", server.url()));
    assert_eq!((run.stdout.as_str(), server.connections()), ("/usr/bin/busybox\nalone\n", 0));
}

#[test]
fn a_folder_that_would_hide_the_runtime_appears_elsewhere() {
    let ws = app("pwd; ls BUILD");
    ws.write(format!("tools/root{}/file", ws.root.parent().unwrap().display()), "");
    assert_eq!(ws.build("run :app").stdout, format!("{}\nBUILD\n", ws.root.display()));
    ws.write(format!("tools/root{}/file", ws.root.display()), "");
    assert_eq!(ws.build("run :app").stdout, "/build/cwd\nBUILD\n");
}

#[test]
fn signals_reach_the_program() {
    let ws = app("trap 'exit 7' INT; echo ready >&2; while :; do sleep 0.1 || true; done");
    for (signal, status) in [(Signal::INT, 7), (Signal::TERM, 143)] {
        let mut running = ws.start("run :app");
        running.wait_for(|running| running.stderr().contains("ready\n"));
        running.signal(signal);
        running.finish().exits(status, &[]);
    }
}

#[test]
fn suspending_hbuild_suspends_the_program() {
    let ws = app("$1 || true");
    let sleeper = format!("sleep 9999.{}", ws.token);
    let mut running = ws.start_under(&[], "run :app --", |command| command.arg(&sleeper));
    running.wait_for(|_| !processes_named(&sleeper).is_empty());
    let status = format!("/proc/{}/status", processes_named(&sleeper)[0].as_raw_nonzero());
    let hbuild = format!("/proc/{}/status", running.id());
    running.signal(Signal::TSTP);
    running.wait_for(|_| [&status, &hbuild].iter().all(|file| ws.read(file).contains("(stopped)")));
    running.signal(Signal::CONT);
    running.wait_for(|_| !ws.read(&status).contains("(stopped)"));
    running.signal(Signal::INT);
    running.finish().exits(130, &[]);
}

#[test]
fn a_program_that_is_not_there_is_named() {
    let ws = app("echo app");
    ws.genrule("sort", &[":app"], "cp -R $SRCS/bin $OUT; cp $OUT/bin/app $OUT/bin/second");
    ws.genrule("broken", &[], "false");
    ws.run("run :sort").exits(2, &["no program named `sort`", "--program NAME`, such as app"]);
    assert_eq!(ws.build("run :sort --program app").stdout, "app\n");
    ws.run("run :sort --program missing").exits(2, &["cannot run `missing`"]);
    ws.run("run //tools:sh").exits(2, &["is not a program"]);
    ws.run("run :app --report -").exits(2, &["standard output is the program's"]);
    assert_eq!(ws.run("run :broken").exits(1, &["genrule failed"]).stdout, "");
}

#[test]
fn a_targets_only_program_needs_no_naming() {
    let ws = Workspace::new();
    let program = |name: &str| {
        format!("echo '#!/bin/sh\necho {name}' >$OUT/bin/{name}; chmod +x $OUT/bin/*; ")
    };
    ws.genrule("one", &[], &format!("mkdir $OUT/bin; {}", program("solver")));
    ws.genrule("two", &[], &format!("mkdir $OUT/bin; {}{}", program("a"), program("b")));
    assert_eq!(ws.build("run :one").stdout, "solver\n");
    ws.run("run :two").exits(2, &["`--program NAME`, such as a, b"]);
}
