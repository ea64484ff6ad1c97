//! Honest packages, and what happens to them on the way.

use serde_json::json;

use super::{Recipient, declare_release, recipe, releasing, says};
use crate::harness::{User, Workspace};

#[test]
fn each_format_verifies_for_another_user_with_an_empty_store() {
    let ws = Workspace::new();
    ws.declare("apt_packages(name = 'tcc', packages = ['tcc'])");
    ws.declare("toolchain(name = 'cc', layers = [':tcc', 'sh'])");
    ws.shell(
        "mkdir -p sh/usr/bin; cp -a tools/root/usr/bin/busybox tools/root/usr/bin/sh sh/usr/bin",
    );
    ws.write("main.c", "int main() { return 0; }\n");
    ws.declare("genrule(name = 'app', toolchain = ':cc', srcs = ['main.c'], cmd = 'tcc -c $SRCS -o $OUT/o')");
    declare_release(&ws, "");
    ws.build("lock");
    let built = ws.build(":pkg");
    let other_user = if rustix::process::geteuid().is_root() { User::Ordinary } else { User::Root };
    let mut recipient = Recipient::of(&ws);
    recipient.ws = recipient.ws.run_by(other_user);
    let run = says(recipient.verify(""), 0, &["  tcc 0.", "main.c: 25 bytes", ": identical"]);
    assert_eq!(run.digest("//:pkg"), built.digest("//:pkg"));
    assert!(run.labels("cached").is_empty() && run.report().bytes_downloaded > 0);

    // Of the maker's own store, only the downloads are used.
    let package = format!("hbuild-out/pkg/{}", recipient.package);
    let run = says(ws.run(&format!("verify --offline {package}")), 0, &[": identical"]);
    assert!(run.labels("cached").is_empty() && run.ran("genrule") == 1);

    for format in ["deb", "oci", "pkg.tar.zst", "rpm"] {
        let ws = Workspace::bare();
        ws.write("share/note.txt", "a note\n");
        ws.declare(&format!(
            "release(name = 'pkg', src = 'share', version = '1-1', format = {format:?})"
        ));
        ws.build(":pkg");
        says(Recipient::of(&ws).verify(""), 0, &[": identical"]);
    }
}

/// These files are as version 0.1.0 wrote them, and must never be made anew.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_package_of_the_first_release_still_verifies() {
    let package =
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/verify/released/note-1-x86_64.tar.zst");
    let ws = Workspace::bare();
    ws.shell(&format!("cp '{package}'* ."));
    says(ws.run("verify note-1-x86_64.tar.zst"), 0, &[": identical"]);
}

#[test]
fn provenance_carries_what_the_build_used_and_nothing_else() {
    let ws = Workspace::new();
    ws.write("real/rules.star", "\u{feff}def word() -> str:\r\n    return options.get('WORD')\r\n");
    ws.symlink("lib", "real");
    ws.write("data/ü b.bin", [0xff, 0, 1]);
    ws.write("data/run", "#!/bin/sh\n");
    ws.chmod("data/run", 0o755);
    ws.symlink("data/link", "run");
    ws.write("counted/one.txt", "PRIVATE");
    ws.write("counted/sub/BUILD", "# PRIVATE");
    ws.write("counted/sub/two.txt", "PRIVATE");
    ws.write("unrelated.txt", "PRIVATE");
    ws.write(ws.outside("checkout/local.txt"), "local\n");
    ws.declare("load('lib/rules.star', 'word')");
    ws.declare(&format!("fetch(name = 'src', urls = ['mirror://none/x'], sha256 = '{:064}')", 0));
    ws.declare(
        "genrule(name = 'app', toolchain = '//tools:sh', srcs = ['data', ':src'],
                 cmd = 'cp -a $SRCS $OUT; echo %s %d > $OUT/x' % (word(), len(glob(['counted/**']))))",
    );
    ws.genrule("other", &["unrelated.txt"], "cp $SRCS $OUT");
    declare_release(&ws, "");
    ws.write("hbuild.toml", ws.read("hbuild.toml") + "\n[defines]\nUNUSED = 'PRIVATE'\n");
    let flags = "-D WORD=hello --override-source :src=../checkout";
    ws.build(&format!(":pkg {flags}"));
    let recipient = Recipient::of(&ws);
    let text = recipient.provenance().to_string();
    assert!(!text.contains("PRIVATE") && !text.contains(ws.outside("").to_str().unwrap()));
    let listed = ["-D WORD=hello", "ü b.bin: 3 bytes, BINARY", "//:src/local.txt: 6 bytes"];
    says(recipient.verify("--keep rebuilt"), 0, &listed);
    assert_eq!(recipient.ws.shell("tar --zstd -xOf rebuilt/* --wildcards '*x'"), "hello 1");

    // It is the same among other targets, and from another store.
    let ws = ws.with_empty_store();
    ws.build(&format!(":pkg :other {flags}"));
    assert_eq!(Recipient::of(&ws).provenance().to_string(), text);
}

#[test]
fn a_flipped_byte_in_a_kernel_is_named() {
    const MARK: [u8; 4] = 0x1234_abcd_u32.to_le_bytes();
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    ws.write(
        "k.hip",
        "#include <hip/hip_runtime.h>\n__global__ void mark(int *x) { *x = 0x1234abcd; }",
    );
    ws.declare("hip_library(name = 'k', srcs = ['k.hip'], toolchain = '//rocm:5.7')");
    ws.build(":k --gfx gfx90a,gfx1030");
    // As a source, the library can be rebuilt without unpacking ROCm once more.
    ws.shell("cp -r hbuild-out/k files");
    ws.declare("release(name = 'pkg', src = 'files', version = '1')");
    ws.build(":pkg --gfx gfx90a,gfx1030");

    let recipient = Recipient::of(&ws);
    recipient.ws.shell(&format!("zstd -qd {0} -o x.tar", recipient.package));
    let mut tar = fs_err::read(recipient.ws.path("x.tar")).unwrap();
    // A bundle lists its targets by name, so the first mark is gfx1030's.
    let at = tar.windows(4).position(|bytes| bytes == MARK).unwrap();
    tar[at] ^= 1;
    recipient.ws.write("x.tar", tar);
    recipient.ws.shell(&format!("zstd -qf x.tar -o {}", recipient.package));
    let phrases =
        ["not the one that its provenance describes", "lib/libk.", "target gfx1030", "mark(int*)"];
    let run = says(recipient.verify(""), 1, &phrases);
    assert!(!run.stdout.contains("target gfx90a"), "{}", run.stdout);
}

#[test]
fn a_package_that_does_not_reproduce_names_the_step() {
    let ws = releasing("head -c 8 /dev/urandom > $OUT/x");
    ws.build(":pkg");
    let run = Recipient::of(&ws).verify("");
    says(run, 1, &["The first step that differs: //:app genrule", ": differs"]);
}

#[test]
fn signatures_are_checked_on_request_and_verdicts_signed() {
    let ws = releasing("cp $SRCS $OUT");
    let [maker, verifier] = ["maker", "verifier"]
        .map(|name| ws.build(&format!("key generate ../{name}.pem")).stdout.trim().to_owned());
    let unsigned = ws.build(":pkg");
    Recipient::of(&ws).verify(&format!("--trusted-key {maker}")).exits(1, &["no signature"]);
    let signed = ws.build(":pkg --signing-key ../maker.pem");
    assert_eq!(signed.digest("//:pkg"), unsigned.digest("//:pkg"));

    let recipient = Recipient::of(&ws);
    says(recipient.verify(""), 0, &["Signature: not checked"]);
    recipient.verify(&format!("--trusted-key {verifier}")).exits(1, &["no good signature"]);
    recipient.verify("--attest verdict.json").exits(2, &["needs a key"]);
    let key = ws.outside("verifier.pem").display().to_string();
    let flags = format!("--trusted-key {maker} --attest verdict.json --signing-key {key}");
    says(recipient.verify(&flags), 0, &["Signature: good"]);

    // OpenSSL checks the envelope as the DSSE specification has it.
    let envelope: serde_json::Value =
        serde_json::from_str(&recipient.ws.read("verdict.json")).unwrap();
    recipient.ws.write("payload", envelope["payload"].as_str().unwrap());
    recipient.ws.write("sig", envelope["signatures"][0]["sig"].as_str().unwrap());
    let statement = recipient.ws.shell(&format!(
        "base64 -d payload > body; base64 -d sig > sig.bin
         (printf 'DSSEv1 28 application/vnd.in-toto+json %d ' $(wc -c < body); cat body) > signed
         openssl pkeyutl -verify -inkey {key} -rawin -in signed -sigfile sig.bin > /dev/null; cat body"
    ));
    let statement: serde_json::Value = serde_json::from_str(&statement).unwrap();
    assert_eq!(statement["predicate"]["identical"], json!(true));
    assert_eq!(statement["predicate"]["signer"], json!(maker));
    let sha256 = recipient.ws.shell(&format!("sha256sum {} | cut -c -64", recipient.package));
    assert_eq!(statement["subject"][0]["digest"]["sha256"], json!(sha256));

    recipient.ws.write("payload", recipient.provenance()["payload"].as_str().unwrap());
    let edited = recipient.ws.shell("base64 -d payload | sed 's/a note/a lie/' | base64 -w 0");
    recipient.edit(|envelope| envelope["payload"] = json!(edited));
    recipient.verify(&format!("--trusted-key {maker}")).exits(1, &["no good signature"]);
}

#[test]
fn what_cannot_be_rebuilt_is_no_verdict() {
    let ws = releasing("cp $SRCS $OUT");
    ws.build(":pkg");
    let with = |change: fn(&mut serde_json::Value)| {
        let recipient = Recipient::of(&ws);
        recipient.edit(|provenance| {
            provenance["predicate"]["runDetails"]["builder"]["version"]["hbuild"] = json!("9.8.7");
            change(provenance);
        });
        recipient.verify("")
    };
    with(|it| {
        it["predicate"]["buildDefinition"]["internalParameters"]["behaviourVersion"] = json!(99)
    })
    .exits(3, &["needs hbuild 9.8.7", "behaviour version 99"]);
    with(|it| it["predicate"]["buildDefinition"]["buildType"] = json!("urn:hbuild:release:2"))
        .exits(3, &["needs hbuild 9.8.7"]);
    with(|it| recipe(it)["architecture"] = json!("riscv64")).exits(3, &["built on riscv64"]);
    with(|it| recipe(it)["files"]["note.txt"] = json!({"kind": "folder"}))
        .exits(3, &["cannot rebuild"]);
    with(|it| it["subject"] = json!(7)).exits(2, &["cannot read the provenance"]);

    let recipient = Recipient::of(&ws);
    recipient.ws.shell(&format!("mv {}.intoto.json moved.json", recipient.package));
    recipient.verify("").exits(2, &["no provenance", "--provenance"]);
    recipient.verify("--provenance moved.json").succeeds();
    recipient.ws.run("verify absent.tar.zst").exits(2, &["no package at absent.tar.zst"]);
}

#[test]
fn a_password_in_a_build_file_is_not_published() {
    let ws = releasing("cp note.txt $OUT");
    ws.declare("PRIVATE = 'https://me:hunter2@files.invalid/'");
    ws.build("//:app");
    let refused =
        ws.run("//:pkg").exits(2, &["`BUILD` holds a URL with a password", "config.toml"]);
    assert!(!refused.stderr.contains("hunter2") && !ws.path("hbuild-out/pkg").exists());
}
