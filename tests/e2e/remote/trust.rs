//! A build with a list of keys takes only what those keys signed, by whatever way it arrives.

use super::{Fleet, HIT, UNIQUE};
use crate::harness::Workspace;

const AS_PR: &str = ":x --signing-key ../pr.pem";
const AS_RELEASE: &str = ":x --signing-key ../release.pem";
/// It uploads nothing, so that one check does not change what the next one finds.
const STRICT: &str = ":x --trusted-key ../release.pub --remote-read-only";

/// The keys `pr` and `release`, and a target `//:x` that differs each time it runs.
fn two_keys() -> Fleet {
    let fleet = Fleet::new();
    fleet.ws.genrule("x", &[], UNIQUE);
    ["pr", "release"].iter().for_each(|name| _ = fleet.key(name));
    fleet
}

/// As `two_keys`, but `//:x` compiles a file. Its script has changed since `first` built it, so the
/// cache holds only its nested step.
fn nested_step_from(first: &str) -> Fleet {
    let fleet = Fleet::of(Workspace::new().with_c_compiler(), "");
    ["pr", "release"].iter().for_each(|name| _ = fleet.key(name));
    fleet.ws.write("a.c", "int a;");
    fleet.ws.genrule("x", &["a.c"], "cc -c $SRCS -o $OUT/a.o");
    assert_eq!(fleet.build("first", first).ran("host-compile"), 1);
    fleet.ws.write("BUILD", fleet.ws.read("BUILD").replace("cc -c", "true; cc -c"));
    fleet
}

#[test]
fn a_release_takes_only_the_release_keys_result_whichever_came_first() {
    for order in [["pr", "release"], ["release", "pr"]] {
        let fleet = two_keys();
        let built = order.map(|name| {
            let args = format!(":x --signing-key ../{name}.pem --trusted-key ../{name}.pub");
            let run = fleet.build(name, &args);
            assert_eq!(run.ran("genrule"), 1);
            (name, fleet.ws.output("x/x"))
        });
        for (name, output) in built {
            let args = format!(":x --trusted-key ../{name}.pub");
            let run = fleet.build(&format!("trusting-{name}"), &args);
            assert_eq!((run.count("genrule", None, HIT), fleet.ws.output("x/x")), (1, output));
        }
    }
}

#[test]
fn an_unsigned_result_is_refused_and_displaces_no_signed_one() {
    let fleet = two_keys();
    fleet.build("unsigned", ":x");
    assert_eq!(fleet.build("a", STRICT).ran("genrule"), 1);

    let release = fleet.build("release", &format!("{AS_RELEASE} --trusted-key ../release.pub"));
    assert_eq!(fleet.build("overwriting", ":x --trusted-key ../pr.pub").ran("genrule"), 1);
    assert_eq!(fleet.build("b", STRICT).digest("//:x"), release.digest("//:x"));
}

#[test]
fn removing_a_key_revokes_its_results_in_the_local_store_too() {
    let fleet = two_keys();
    let signed = fleet.build("pr", AS_PR);
    for (runner, way) in [("a", ""), ("b", "--offline"), ("c", "--remote=")] {
        let before = fleet.build(runner, &format!("{STRICT} --trusted-key ../pr.pub"));
        assert_eq!(before.digest("//:x"), signed.digest("//:x"));
        let after = fleet.build(runner, &format!("{STRICT} {way}"));
        assert_ne!(after.digest("//:x"), signed.digest("//:x"));
        assert_eq!(fleet.build(runner, STRICT).digest("//:x"), after.digest("//:x"));
    }
}

#[test]
fn an_empty_list_trusts_nobody_and_a_signer_trusts_itself() {
    let fleet = two_keys();
    fleet.build("pr", AS_PR);
    fleet.ws.write(fleet.ws.outside("none.pub"), "# All keys were revoked.\n");
    let empty = |runner: &str, args: &str, env: &[(&str, &str)]| {
        let run = fleet.build_with(runner, &format!("{args} --remote-read-only"), env, 1);
        run.exits(0, &["trusted keys is empty"]).ran("genrule")
    };
    assert_eq!(empty("file", ":x --trusted-key ../none.pub", &[]), 1);
    assert_eq!(empty("flag", ":x --trusted-key=", &[]), 1);
    assert_eq!(empty("variable", ":x", &[("HBUILD_TRUSTED_KEYS", "")]), 1);
    fleet.ws.write("hbuild.toml", "remote.trusted-keys = []");
    assert_eq!(empty("table", ":x", &[]), 1);
    assert_eq!(empty("signer", AS_PR, &[]), 0);
}

#[test]
fn what_a_laxer_build_left_in_the_store_is_not_taken() {
    for writer in [":x", AS_PR] {
        let fleet = two_keys();
        let foreign = fleet.build("writer", writer);
        assert_eq!(fleet.build("a", ":x").digest("//:x"), foreign.digest("//:x"));
        assert_ne!(fleet.build("a", STRICT).digest("//:x"), foreign.digest("//:x"));
    }
}

#[test]
fn a_lax_signer_does_not_sign_what_it_only_took() {
    for writer in [":x", AS_PR] {
        let fleet = two_keys();
        fleet.build("writer", writer);
        for status in [HIT, "cached"] {
            assert_eq!(fleet.build("lax", AS_RELEASE).count("genrule", None, status), 1);
        }
        assert_eq!(fleet.build("strict", STRICT).ran("genrule"), 1);
    }
}

#[test]
fn nested_hits_need_a_trusted_key() {
    for (writer, status) in [(":x", "ran"), (AS_PR, "ran"), (AS_RELEASE, HIT)] {
        let run = nested_step_from(writer).build("strict", STRICT);
        assert_eq!(run.count("host-compile", None, status), 1, "{writer}");
    }
}

#[test]
fn a_result_made_from_an_untrusted_nested_hit_is_untrusted_everywhere() {
    for (writer, runs_if_both_are_trusted) in [(":x", 1), (AS_PR, 0)] {
        let fleet = nested_step_from(writer);
        let lax = fleet.build("lax", AS_RELEASE);
        assert_eq!((lax.ran("genrule"), lax.count("host-compile", None, HIT)), (1, 1));
        let both = fleet.build("both", &format!("{STRICT} --trusted-key ../pr.pub"));
        assert_eq!(both.ran("genrule"), runs_if_both_are_trusted);
        for (runner, way) in [("fresh", ""), ("lax", "--offline")] {
            let strict = fleet.build(runner, &format!("{STRICT} {way}"));
            assert_eq!((strict.ran("genrule"), strict.ran("host-compile")), (1, 1), "{runner}");
        }
    }
}

#[test]
fn a_nested_hit_keeps_its_signer_in_the_local_store() {
    let fleet = nested_step_from(AS_PR);
    fleet.build("lax", ":x --remote-read-only");
    fleet.ws.write("BUILD", fleet.ws.read("BUILD").replace("true;", "true; true;"));
    let second_hand = fleet.build("lax", ":x --offline");
    assert_eq!(second_hand.count("host-compile", None, "cached"), 1);
    // This uploads, under the release key, whatever the store takes for its own work.
    fleet.build("lax", AS_RELEASE);
    for runner in ["fresh", "lax"] {
        let strict = fleet.build(runner, STRICT);
        assert_eq!((strict.ran("genrule"), strict.ran("host-compile")), (1, 1), "{runner}");
    }
}

#[test]
fn a_new_key_signs_what_the_store_built_before() {
    let fleet = two_keys();
    let built = fleet.build("a", ":x");
    assert_eq!(fleet.build("a", AS_RELEASE).ran("genrule"), 0);
    assert_eq!(fleet.build("strict", STRICT).digest("//:x"), built.digest("//:x"));
}
