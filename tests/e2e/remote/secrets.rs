//! Credentials and the signing key appear in nothing that hbuild writes or starts.

use std::process::Command;

use super::settings::{WRITER, guarded};
use crate::harness::Workspace;

/// The part of a PEM key that no other key has.
fn secret_part(pem: &str) -> &str {
    &pem.lines().nth(1).unwrap()[24..]
}

#[test]
fn no_output_report_store_or_child_holds_a_secret() {
    let fleet = guarded(Workspace::new().with_c_compiler(), "");
    let ws = &fleet.ws;
    fleet.key("a");
    let pem = ws.read("../a.pem");
    let show = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline || true";
    ws.write("a.c", "int a;");
    ws.genrule("shown", &["a.c"], &format!("cc -c $SRCS -o $OUT/a.o; ({show}) > $OUT/env"));
    ws.genrule("failing", &[], &format!("{show}; false"));
    ws.declare("genrule(name = 'host', cmd = 'env > $OUT/env')");
    let (origin, commit) = (ws.outside("origin"), "1".repeat(40));
    let url = format!("file://{}", origin.display());
    ws.declare(&format!("git(name = 'src', urls = ['{url}'], commit = '{commit}')"));
    ws.write("../bin/git", format!("#!/bin/sh\nenv >> '{}.env'\nexit 1\n", origin.display()));
    ws.chmod("../bin/git", 0o755);

    let path = format!("{}:{}", ws.outside("bin").display(), std::env::var("PATH").unwrap());
    let header = format!("x-api-key={WRITER}");
    let env = [
        ("HBUILD_TOKEN", WRITER),
        ("HBUILD_REMOTE_HEADERS", &header),
        ("HBUILD_LOG", "trace"),
        ("HBUILD_SIGNING_KEY", &pem),
        ("PATH", &path),
    ];
    for (args, status) in [
        ("--help", 0),
        ("doctor", 0),
        ("info", 0),
        (":failing", 1),
        (":src", 3),
        (":host --sandbox=landlock", 0),
        (":shown", 0),
    ] {
        fleet.start("a", args, &env).finish().exits(status, &[]);
    }
    assert!(ws.output("shown/env").contains("OUT=") && ws.read("../origin.env").contains("PATH="));

    let holders = |text: &str| ws.shell(&format!("grep -rlaF -e '{text}' .."));
    assert_eq!(holders(WRITER), "../tokens.toml");
    assert_eq!(holders(secret_part(&pem)), "../a.pem");
}

#[test]
fn a_misplaced_or_broken_secret_is_not_quoted() {
    let fleet = guarded(Workspace::new(), "");
    let ws = &fleet.ws;
    fleet.key("a");
    let pem = ws.read("../a.pem");
    let (body, secret) = (pem.lines().nth(1).unwrap(), secret_part(&pem));
    let refused = |adjust: &dyn Fn(&mut Command) -> &mut Command| {
        let run = ws.start_under(&[], ":x", |command| {
            adjust(command.env("HBUILD_REMOTE", fleet.cache.url()))
        });
        let run = run.finish().exits(2, &[]);
        assert!(![WRITER, secret].iter().any(|text| run.stderr.contains(text)), "{}", run.stderr);
    };
    let with_password = format!("grpc://user:{WRITER}@127.0.0.1:{}", fleet.cache.port());
    for (name, value) in [
        ("HBUILD_TOKEN", &*format!("{WRITER}\nsecond line")),
        ("HBUILD_REMOTE", &with_password),
        ("HBUILD_REMOTE", &with_password.replace("grpc", "http")),
        ("HBUILD_REMOTE_LOGIN", WRITER),
        ("HBUILD_REMOTE_HEADERS", WRITER),
        ("HBUILD_REMOTE_CERT", &pem),
        ("HBUILD_REMOTE_CERT", body),
        ("HBUILD_REMOTE_KEY", &pem),
        ("HBUILD_SIGNING_KEY", body),
        ("HBUILD_SIGNING_KEY", &pem.replace("END", "EDN")),
        ("HBUILD_TRUSTED_KEYS", &pem),
        ("HBUILD_TRUSTED_KEYS", body),
    ] {
        refused(&|command| command.env(name, value));
    }
    for flag in ["--signing-key", "--trusted-key", "--remote-cert", "--remote-key"] {
        refused(&|command| command.args([flag, &pem]));
    }
    ws.write("hbuild.toml", format!("remote.token = '{WRITER}'"));
    refused(&|command| command);
}
