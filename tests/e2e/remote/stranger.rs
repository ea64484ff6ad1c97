//! A cache that only a checkout names: it needs `hbuild trust`, and its results stay with it.

use super::link::{Faults, Link};
use super::{Cache, Fleet, HIT, UNIQUE, warnings};
use crate::harness::Workspace;

const USERS_FILE: &str = "../home/.config/hbuild/config.toml";

#[test]
fn it_is_not_contacted_until_it_is_allowed_as_it_stands() {
    let Fleet { ws, cache } = &Fleet::new();
    ws.genrule("x", &[], "echo same >$OUT/x");
    let link = Link::to(cache.port(), Faults::default());
    let [first, second] = ["a", "b"].map(|it| ws.build(&format!("key generate ../{it}")).stdout);
    ws.write("keys", first);
    let table = format!("[remote]\nurl = '{}'\ntrusted-keys = 'keys'\n", link.url());
    ws.write("hbuild.toml", &table);
    let is_left_alone = |args: &str| {
        let before = link.connections();
        let run = ws.build(args);
        let is_said = run.stderr.contains("`hbuild trust`") && run.stderr.contains(&link.url());
        assert_eq!(warnings(&run), usize::from(is_said), "{}", run.stderr);
        assert_eq!(link.connections() == before, is_said, "{args}: {}", run.stderr);
        is_said
    };
    for args in [":x", ":x --dry-run", "verify :x --sample 1", "info"] {
        assert!(is_left_alone(args), "{args}");
    }
    ws.build("trust").exits(0, &[&link.url()]);
    assert!(!is_left_alone(":x"));

    ws.shell("mkdir ../copy; cp -a BUILD hbuild.toml keys tools ../copy");
    assert!(is_left_alone(":x -C ../copy"));
    ws.write("hbuild.toml", format!("jobs = 1\n{table}# A comment changes nothing."));
    assert!(!is_left_alone(":x"));
    ws.write("hbuild.toml", format!("{table}read-only = false"));
    assert!(is_left_alone(":x"));
    ws.build("trust");
    ws.write("keys", second);
    assert!(is_left_alone(":x"));
    ws.build("trust");
    ws.build("trust --revoke").exits(0, &["no longer allowed"]);
    assert!(is_left_alone(":x"));
}

#[test]
fn the_line_is_said_from_a_memo_too_and_the_users_cache_stands_in() {
    let Fleet { ws, cache } = &Fleet::new();
    ws.genrule("x", &[], UNIQUE);
    let link = Link::to(cache.port(), Faults::default());
    ws.write("hbuild.toml", format!("remote.url = '{}'", link.url()));
    for _ in 0..3 {
        assert_eq!(warnings(&ws.build(":x").exits(0, &["`hbuild trust`"])), 1);
    }
    ws.write(USERS_FILE, format!("remote.url = '{}'", cache.url()));
    assert!(ws.build(":x").report().bytes_uploaded > 0 && link.connections() == 0);

    ws.write("hbuild.toml", format!("remote.url = '{}/'", cache.url()));
    assert_eq!(warnings(&ws.build(":x")), 0);
    ws.write("hbuild.toml", "remote.url = 'ftp://cache'");
    ws.run("trust").exits(2, &["hbuild.toml", "grpc://"]);
    ws.write("hbuild.toml", "");
    ws.build("trust").exits(0, &["nothing to allow"]);
}

#[test]
fn its_results_count_in_no_other_build_even_if_it_signs_them() {
    for signing in ["", "--signing-key ../theirs.pem"] {
        let fleet = Fleet::new();
        let ws = &fleet.ws;
        ws.genrule("x", &[], UNIQUE);
        fleet.key("theirs");
        let theirs = fleet.build("stranger", &format!(":x {signing}"));
        let other_cache = format!("--remote {}/other --remote-read-only", fleet.cache.url());
        for (runner, way) in [("a", "--remote="), ("b", &other_cache)] {
            for same_cache in ["", "--offline"] {
                let run = fleet.build(runner, &format!(":x {same_cache}"));
                assert_eq!(run.digest("//:x"), theirs.digest("//:x"));
            }
            assert_eq!(fleet.build(runner, &format!(":x {way}")).ran("genrule"), 1, "{way}");
        }
    }
}

#[test]
fn a_key_lifts_that_only_if_the_user_lists_it() {
    let fleet = Fleet::new();
    fleet.ws.genrule("x", &[], UNIQUE);
    let key = fleet.key("theirs");
    fleet.build("stranger", ":x --signing-key ../theirs.pem");
    fleet.build("a", ":x");
    assert_eq!(fleet.build("a", &format!(":x --remote= --trusted-key {key}")).ran("genrule"), 0);
    fleet.ws.write("hbuild.toml", format!("remote.trusted-keys = '{key}'"));
    assert_eq!(fleet.build("a", ":x --remote=").ran("genrule"), 1);
}

#[test]
fn what_is_made_of_its_steps_reaches_no_other_build_and_no_other_cache() {
    let fleet = Fleet::of(Workspace::new().with_c_compiler(), "");
    let ws = &fleet.ws;
    ws.write("a.c", "int a;");
    ws.genrule("x", &["a.c"], "cc -c $SRCS -o $OUT/a.o");
    fleet.build("stranger", ":x");
    ws.write("BUILD", ws.read("BUILD").replace("cc -c", "true; cc -c"));
    let own = Cache::start(ws, "");
    for (runner, way) in [("a", "--remote=".to_owned()), ("b", format!("--remote {}", own.url()))] {
        let tainted = fleet.build(runner, ":x --remote-read-only");
        assert_eq!((tainted.ran("genrule"), tainted.count("host-compile", None, HIT)), (1, 1));
        let clean = fleet.build(runner, &format!(":x {way}"));
        assert_eq!((clean.ran("genrule"), clean.ran("host-compile")), (1, 1), "{way}");
    }
}
