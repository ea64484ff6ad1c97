//! What hbuild 0.1.0 wrote must open in every later release. `make.sh` says what the archive holds.
//!
//! No mirror named `origin` is set here, so whatever is not found cannot be fetched again.

#![cfg(target_arch = "x86_64")]

use hbuild_core::{DigestFunction, Store};
use serde_json::{Value, json};

use crate::harness::{Run, Workspace};
use crate::remote::Cache;

const DOWNLOADS: &str = ":file :code :arch :sources";
const PACMAN: &str = "../packages/code-1-1-x86_64.pkg.tar.zst";

/// The old workspace, with the old store as its own and all else beside it.
fn unpacked() -> Workspace {
    let ws = Workspace::bare();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/released/hbuild-0.1.0.tar.zst");
    ws.shell(&format!("tar --zstd -xf '{archive}' -C .."));
    ws
}

fn old_server(ws: &Workspace) -> Cache {
    let mut cache = Cache::start(ws, "");
    cache.kill();
    ws.shell(&format!("rm -r '{0}'; mv ../server '{0}'", cache.folder.display()));
    cache.restart();
    cache
}

#[track_caller]
fn assert_has_downloads(ws: &Workspace) {
    assert_eq!(ws.output("file/usr/share/file.txt"), "downloaded\n");
    assert_eq!(ws.output("code/usr/code.txt"), "committed\n");
    assert_eq!(ws.output("arch/usr/share/file.txt"), "downloaded\n");
    assert_eq!(ws.output("sources/moving.txt"), "unsummed\n");
    assert_eq!(ws.shell("git -C hbuild-out/sources/code show HEAD:usr/code.txt"), "committed");
    ws.shell("test -x hbuild-out/code/usr/bin/tool");
}

/// That release took a Git LFS pointer for the file, and stored it so.
#[track_caller]
fn assert_refuses_pointer(ws: &Workspace, flags: &str) {
    let run = ws.run(&format!(":large {flags}"));
    let run = run.exits(2, &["no mirror is named `origin`"]);
    // The commit is found, and the file is asked for.
    assert_eq!([run.count("git", None, "failed"), run.count("fetch", None, "failed")], [0, 1]);
}

#[test]
fn its_store_keeps_every_download_and_its_lock_every_pin() {
    let ws = unpacked();
    let lock = ws.read("hbuild.lock");
    ws.build("fsck --dry-run");
    ws.build("lock --offline").exits(0, &["up to date"]);
    assert_eq!(ws.read("hbuild.lock"), lock);
    ws.build("gc --max-size 1G");
    let run = ws.build(&format!("{DOWNLOADS} --offline"));
    assert_has_downloads(&ws);
    assert_eq!(run.count("fetch", None, "cached"), 3);
    // What an earlier behaviour made of them is made again.
    assert_eq!(run.count("unpack", None, "cached"), 0);
    assert_refuses_pointer(&ws, "--offline");
}

#[test]
fn a_build_that_trims_its_store_takes_no_download() {
    let ws = unpacked();
    ws.write("note/BUILD", "folder(name = 'note')");
    ws.write("note/large", vec![1; 2 << 20]);
    let trimming = ws.start_under(&[], "//note", |command| command.env("HBUILD_MAX_SIZE", "1M"));
    trimming.finish().exits(0, &["Trimmed the store"]);
    ws.build(&format!("{DOWNLOADS} --offline"));
    assert_has_downloads(&ws);
}

#[test]
fn its_server_keeps_every_download() {
    let ws = unpacked().with_empty_store();
    let server = old_server(&ws);
    let remote = format!("--remote {}", server.url());
    let run = ws.build(&format!("{DOWNLOADS} {remote}"));
    assert_has_downloads(&ws);
    assert_eq!(run.ran("fetch"), 0);
    assert_refuses_pointer(&ws, &remote);
}

#[test]
fn its_vendor_folder_keeps_every_download() {
    let ws = unpacked().with_empty_store();
    ws.build(&format!("{DOWNLOADS} --offline --vendor ../vendor"));
    assert_has_downloads(&ws);
}

#[test]
fn what_it_took_from_a_cache_counts_only_if_it_checked_that() {
    let ws = unpacked();
    ws.build(":file --store ../reader");
    ws.run(":code --store ../reader").exits(2, &["no mirror is named `origin`"]);
}

#[test]
fn its_journal_explains_the_next_build() {
    let ws = unpacked();
    let folder = Store::open(&ws.store, DigestFunction::Blake3).unwrap().journal_folder(&ws.root);
    ws.shell(&format!("mv ../store/v1/journal/* '{}'", folder.display()));
    ws.build(":file");
    let why = ws.build("why :file").stdout;
    assert!(why.contains("this version of hbuild makes other keys"), "{why}");
}

fn verify(ws: &Workspace, package: &str, flags: &str) -> Run {
    ws.run(&format!("verify {package} --offline --vendor ../vendor {flags}"))
}

#[test]
fn its_packages_are_identical_in_every_format() {
    let ws = unpacked().with_empty_store();
    for (package, flags) in [
        ("code-1-1-x86_64.tar.zst", "--against ."),
        ("code-1-1-x86_64.pkg.tar.zst", ""),
        ("code-1-1-x86_64.pkg.tar.zst", "--against ."),
        ("code_1-1_amd64.deb", ""),
        ("code-1-1-x86_64.oci", ""),
        ("arch-1-1-x86_64.tar.zst", "--trusted-key ../packages/release.pub"),
    ] {
        let said = verify(&ws, &format!("../packages/{package}"), flags).succeeds().stdout;
        let ending = format!("Bill of materials: as the recipe gives it\n{package}: identical\n");
        assert!(said.ends_with(&ending), "{said}");
    }
}

#[test]
fn a_new_package_names_the_new_behaviour() {
    let ws = unpacked();
    ws.build(":as-pkg.tar.zst");
    let tool = |package: &str| ws.shell(&format!("tar --zstd -xOf {package} .BUILDINFO | tail -1"));
    assert_eq!(tool(PACMAN), "buildtoolver = 1-1-x86_64");
    let new = format!("buildtoolver = {}-1-x86_64", hbuild_core::action::BEHAVIOUR_VERSION);
    assert_eq!(tool("hbuild-out/as-pkg.tar.zst/*.zst"), new);
}

fn read_json(ws: &Workspace, path: &str) -> Value {
    serde_json::from_str(&ws.read(path)).unwrap()
}

#[test]
fn a_difference_from_its_package_is_no_verdict_and_names_the_release() {
    let ws = unpacked();
    let path = format!("{PACMAN}.intoto.json");
    let mut provenance = read_json(&ws, &path);
    let files = &mut provenance["predicate"]["buildDefinition"]["externalParameters"]["files"];
    let build_file = &mut files["BUILD"]["content"];
    *build_file =
        json!(build_file.as_str().unwrap().replace("format =", "license = 'MIT', format ="));
    ws.write(&path, provenance.to_string());
    ws.build("key generate ../key.pem");
    let run = verify(&ws, PACMAN, "--attest verdict.json --signing-key ../key.pem");
    let run = run.exits(3, &["the rebuild differs", "install hbuild 0.1.0"]);
    assert!(run.stdout.contains(".PKGINFO") && !ws.path("verdict.json").exists(), "{}", run.stdout);
    verify(&ws, PACMAN, "--against .").exits(3, &["BUILD differs", "needs hbuild 0.1.0"]);
}

/// The archive can hold no toolchain, so the old rules are put in a new package's provenance.
#[test]
fn its_standard_rules_still_run_a_command() {
    let old = read_json(&unpacked(), &format!("{PACMAN}.intoto.json"));
    let ws = Workspace::new();
    ws.genrule("app", &[], "echo made > $OUT/x");
    ws.declare("release(name = 'pkg', src = ':app', version = '1')");
    ws.build(":pkg");
    let package = "hbuild-out/pkg/app-1-x86_64.tar.zst";
    let mut new = read_json(&ws, &format!("{package}.intoto.json"));
    let rules = "/predicate/buildDefinition/internalParameters";
    *new.pointer_mut(rules).unwrap() = old.pointer(rules).unwrap().clone();
    ws.write(format!("{package}.intoto.json"), new.to_string());
    ws.build(&format!("verify {package}"));
}
