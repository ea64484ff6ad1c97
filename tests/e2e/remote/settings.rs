//! How the cache is named and reached: flags, the environment, the file, tokens and TLS.

use super::link::{Faults, Link};
use super::{Fleet, HIT, UNIQUE};
use crate::harness::Workspace;

pub const WRITER: &str = "writer-5c1f0e7d9a3b48c6b2e4";
const READER: &str = "reader-0b9d4a6e2f7c41d8a5c3";

/// A server that asks for tokens, and a target `//:x` that differs each time it runs.
pub fn guarded(ws: Workspace, flags: &str) -> Fleet {
    let token = |secret, access| format!("[[token]]\nsecret = '{secret}'\naccess = '{access}'\n");
    ws.write("../tokens.toml", token(WRITER, "write") + &token(READER, "read"));
    ws.chmod("../tokens.toml", 0o600);
    ws.genrule("x", &[], UNIQUE);
    Fleet::of(ws, &format!("--tokens ../tokens.toml {flags}"))
}

#[test]
fn the_cache_is_the_flags_then_the_environments_then_the_files() {
    let fleet = Fleet::new();
    let ws = &fleet.ws;
    ws.genrule("x", &[], "true");
    let links = [(); 3].map(|()| Link::to(fleet.cache.port(), Faults::default()));
    let [flag, variable, file] = links.each_ref().map(Link::url);
    ws.write("hbuild.toml", format!("[remote]\nurl = '{file}'\ntimeout = 600"));
    ws.build("trust");
    for (args, variable, used) in [
        (":x --offline".to_owned(), Some(&*variable), [false; 3]),
        (":x --remote=".to_owned(), Some(&*variable), [false; 3]),
        (":x".to_owned(), Some(""), [false; 3]),
        (format!(":x --remote {flag}"), Some(&*variable), [true, false, false]),
        (":x".to_owned(), Some(&*variable), [true, true, false]),
        (":x".to_owned(), None, [true; 3]),
    ] {
        let env = variable.map(|url| ("HBUILD_REMOTE", url));
        ws.start_under(&[], &args, |command| command.envs(env)).finish().succeeds();
        assert_eq!(links.each_ref().map(|link| link.carried() > 0), used, "{args} {variable:?}");
    }
}

#[test]
fn the_environment_can_make_a_runner_read_only_or_a_writer() {
    let fleet = Fleet::new();
    fleet.ws.genrule("x", &[], UNIQUE);
    for (in_file, variable, uploads) in [(false, "1", false), (true, "", false), (true, "0", true)]
    {
        fleet.ws.write("hbuild.toml", format!("remote.read-only = {in_file}"));
        let run = fleet.build_with("a", ":x", &[("HBUILD_REMOTE_READ_ONLY", variable)], 0);
        assert_eq!(run.report().bytes_uploaded > 0, uploads);
    }
}

#[test]
fn mistakes_in_the_settings_are_bad_input() {
    let fleet = Fleet::new();
    fleet.ws.genrule("x", &[], "true");
    let tls = format!(":x --remote grpcs://127.0.0.1:{} --remote-ca", fleet.cache.port());
    for (args, variable, phrase) in [
        (":x --remote ftp://127.0.0.1", None, "grpc://"),
        (":x --remote file://cache", None, "$PWD"),
        (":x --remote s3://bucket", Some(("AWS_ENDPOINT_URL", "localhost")), "AWS_ENDPOINT_URL"),
        (":x --executor http://127.0.0.1", None, "not gRPC"),
        (":x --remote-cert BUILD", None, "not a certificate"),
        ("gc --remote http://127.0.0.1 --max-size 1G", None, "file:///"),
        ("gc --remote file:///cache", None, "--max-size"),
        (":x --remote-timeout 0", None, "seconds"),
        (&format!("{tls} missing.pem"), None, "missing.pem"),
        (&format!("{tls} BUILD"), None, "BUILD"),
        (":x", Some(("HBUILD_REMOTE", "grpc://")), "HBUILD_REMOTE"),
        (":x", Some(("HBUILD_REMOTE_TIMEOUT", "soon")), "HBUILD_REMOTE_TIMEOUT"),
        (":x", Some(("HBUILD_REMOTE_READ_ONLY", "ture")), "HBUILD_REMOTE_READ_ONLY"),
    ] {
        fleet.start("a", args, variable.as_slice()).finish().exits(2, &[phrase]);
    }
}

#[test]
fn a_token_reads_or_writes_and_a_refusal_costs_one_warning() {
    let fleet = guarded(Workspace::new(), "");
    let with = |runner: &str, args: &str, token: &str, warned: usize| {
        fleet.build_with(runner, args, &[("HBUILD_TOKEN", token)], warned)
    };
    with("reader", ":x", READER, 1);
    let written = with("writer", ":x", &format!("{WRITER}\n"), 0);
    assert_eq!(written.ran("genrule"), 1);
    let read = with("second-reader", ":x --remote-read-only", READER, 0);
    assert_eq!(read.digest("//:x"), written.digest("//:x"));
    for (runner, token) in [("anonymous", ""), ("stranger", "not-one-of-the-servers-tokens")] {
        assert_eq!(with(runner, ":x", token, 1).exits(0, &["HBUILD_TOKEN"]).ran("genrule"), 1);
    }
}

#[test]
fn the_workspaces_file_cannot_say_where_the_token_goes() {
    let fleet = guarded(Workspace::new(), "");
    fleet.build_with("a", ":x", &[("HBUILD_TOKEN", WRITER)], 0);
    fleet.ws.write("hbuild.toml", format!("remote.url = '{}'", fleet.cache.url()));
    fleet.ws.build("trust");
    let run = fleet.ws.start_under(&[], ":x", |command| command.env("HBUILD_TOKEN", WRITER));
    let run = run.finish().exits(0, &["HBUILD_TOKEN is not sent", "HBUILD_REMOTE"]);
    assert_eq!(run.ran("genrule"), 1);
}

#[test]
fn tls_needs_an_authority_that_the_user_named() {
    let ws = Workspace::new();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    ws.write("cert.pem", identity.cert.pem());
    ws.write("../tls.pem", identity.signing_key.serialize_pem());
    let fleet = guarded(ws, "--tls-cert cert.pem --tls-key ../tls.pem");
    let args = format!(":x --remote grpcs://127.0.0.1:{}", fleet.cache.port());
    let (token, ca) = (("HBUILD_TOKEN", WRITER), ("HBUILD_REMOTE_CA", "cert.pem"));

    fleet.build_with("a", &format!("{args} --remote-ca cert.pem"), &[token], 0);
    assert_eq!(fleet.build_with("b", &args, &[token, ca], 0).count("genrule", None, HIT), 1);
    let unverified = fleet.build_with("c", &args, &[token], 1).exits(0, &["certificate"]);
    assert_eq!(unverified.ran("genrule"), 1);

    fleet.ws.write("hbuild.toml", "remote.ca = 'cert.pem'");
    fleet.build_with("d", &args, &[], 2).exits(0, &["`hbuild trust`", "certificate"]);
    fleet.ws.build("trust");
    let run = fleet.build_with("e", &args, &[token], 2).exits(0, &["name it in HBUILD_REMOTE_CA"]);
    assert_eq!(run.ran("genrule"), 1);
    // Without a token the file's authority counts, so the server gets as far as asking for one.
    fleet.build_with("f", &args, &[], 1).exits(0, &["HBUILD_TOKEN"]);
}
