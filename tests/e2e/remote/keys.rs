//! `hbuild key`, and the forms in which keys reach a build.

use std::os::unix::fs::MetadataExt;

use super::{Fleet, HIT, UNIQUE};
use crate::harness::Workspace;

#[test]
fn a_new_key_is_private_and_overwrites_nothing() {
    let ws = Workspace::bare();
    let public = ws.build("-C .. key generate a.pem").stdout;
    assert!(public.starts_with("ed25519:") && public.lines().count() == 1, "{public}");
    assert_eq!(ws.outside("a.pem").metadata().unwrap().mode() & 0o777, 0o600);
    assert_ne!(ws.build("key generate ../b.pem").stdout, public);

    ws.symlink("link", "../elsewhere");
    for file in ["../a.pem", "link"] {
        ws.run(&format!("key generate {file}")).exits(2, &[file, "exists"]);
    }
    assert!(!ws.outside("elsewhere").exists());
    assert_eq!(ws.build("key show ../a.pem").stdout, public);
    ws.run("key generate missing/a.pem").exits(2, &["cannot create missing/a.pem"]);
    ws.run("key show hbuild.toml").exits(2, &["hbuild.toml"]);
    ws.run("key show /dev/zero").exits(2, &["at most 1 MiB"]);
}

#[test]
fn a_target_may_be_called_key() {
    let ws = Workspace::new();
    ws.genrule("key", &[], "true");
    for args in [":key", "build key"] {
        assert_eq!(ws.build(args).stdout, "hbuild-out/key\n");
    }
}

#[test]
fn a_signing_key_is_a_path_or_its_text() {
    let fleet = Fleet::new();
    let public = fleet.key("a");
    let pem = fleet.ws.read("../a.pem");
    let pasted = format!("\u{feff}\r\n  {}", pem.replace('\n', "\r\n  "));
    for (n, value) in ["../a.pem", &pem, pem.trim(), &pasted].into_iter().enumerate() {
        fleet.ws.genrule(&format!("x{n}"), &[], &format!("{UNIQUE} # {n}"));
        fleet.build_with("signer", &format!(":x{n}"), &[("HBUILD_SIGNING_KEY", value)], 0);
        let reader = fleet.build("reader", &format!(":x{n} --trusted-key {public}"));
        assert_eq!(reader.count("genrule", None, HIT), 1);
    }
    // A pull request from a fork gets an empty secret.
    fleet.build_with("signer", ":x0", &[("HBUILD_SIGNING_KEY", ""), ("HBUILD_TOKEN", "")], 0);
    fleet.ws.write("inside.pem", pem);
    fleet.build_with("signer", ":x0 --signing-key inside.pem", &[], 1).exits(0, &["move it out"]);
}

#[test]
fn trusted_keys_come_from_the_flag_then_the_environment_then_the_file() {
    let fleet = Fleet::new();
    let ws = &fleet.ws;
    let (good, other) = (fleet.key("good"), fleet.key("other"));
    ws.genrule("x", &[], UNIQUE);
    fleet.build("signer", ":x --signing-key ../good.pem");
    ws.write("ci/team keys", format!("\u{feff}# Ours\r\n{other}\r\n\r\n {good} # release\r\n"));

    let (spaced, commas) = (format!("{other}\n {good}\n"), "../other.pub,../good.pub");
    let cases = [
        ("../other.pub", None, "", false),
        (&*good, None, "", true),
        ("ci/team keys", None, "", true),
        (&*good, Some(&*other), "", false),
        (&*other, Some(&*spaced), "", true),
        (&*other, Some(commas), "", true),
        (&*good, Some(&*good), "--trusted-key ../other.pub", false),
    ];
    for (n, (in_file, variable, flag, is_hit)) in cases.into_iter().enumerate() {
        ws.write(
            "hbuild.toml",
            format!("[remote]\nread-only = true\ntrusted-keys = ['{in_file}']"),
        );
        let env = variable.map(|keys| ("HBUILD_TRUSTED_KEYS", keys));
        // Paths in the file start at the root, wherever hbuild starts.
        let place = if variable.is_none() { "-C ci" } else { "" };
        let run =
            fleet.build_with(&n.to_string(), &format!("//:x {place} {flag}"), env.as_slice(), 0);
        assert_eq!(run.ran("genrule") == 0, is_hit, "case {n}");
    }
}

#[test]
fn a_key_that_cannot_be_read_stops_the_build_before_it_starts() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "true");
    let public = ws.build("key generate ../a.pem").stdout;
    ws.write("../a.pub", &public);
    ws.write("../list", format!("{public}{}\n", &public[..30]));
    for (flag, phrases) in [
        ("--trusted-key ../list", ["--trusted-key", "../list:2"]),
        ("--trusted-key ../missing", ["../missing", "No such file"]),
        ("--trusted-key ../a.pem", ["../a.pem:1", "hbuild key show"]),
        ("--trusted-key ed25519:AAAA", ["--trusted-key", "key"]),
        ("--signing-key ../a.pub", ["--signing-key", "public key"]),
        ("--signing-key ../missing", ["--signing-key", "No such file"]),
    ] {
        ws.run(&format!(":x {flag}")).exits(2, &phrases);
    }
    assert!(!ws.store.exists());
}
