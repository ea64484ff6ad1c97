//! What git ignores reaches neither a build nor its provenance.

use std::time::Duration;

use crate::harness::Workspace;

const LIST: &str = "find $SRCS -type f | sed 's|.*/||' | sort | xargs >$OUT/files";

/// A repository with sources in `src`, some ignored, and a rule for each way of taking them.
fn checkout() -> Workspace {
    let ws = Workspace::new();
    ws.write(".gitignore", ".env\n*.o\ntools/root/\nbusybox\n");
    for name in ["a.c", "made.o", "shipped.o", "notes"] {
        ws.write(format!("src/{name}"), name);
    }
    ws.write("src/.env", "DECOY=secret");
    ws.shell("git init -q; git add -f src/shipped.o");
    ws.genrule("plain", &["src"], LIST);
    ws.declare("folder(name = 'less', path = 'src', exclude = ['notes'])");
    ws.genrule("folder", &[":less"], LIST);
    ws.declare(&format!(
        "genrule(name = 'glob', toolchain = '//tools:sh', srcs = glob(['src/**']), cmd = {LIST:?})"
    ));
    ws
}

fn files(ws: &Workspace, target: &str) -> String {
    ws.output(&format!("{target}/files")).trim().to_owned()
}

#[test]
fn folders_and_globs_follow_ignore_files_and_the_index_from_build_to_build() {
    let ws = checkout();
    std::thread::sleep(Duration::from_millis(2100));
    for (edit, expected) in [
        (":", "a.c notes shipped.o"),
        ("git add -f src/made.o", "a.c made.o notes shipped.o"),
        ("git rm -q --cached src/*.o", "a.c notes"),
        ("sed -i /env/d .gitignore", ".env a.c notes"),
        ("echo 'a.*' >>.gitignore", ".env notes"),
    ] {
        ws.shell(edit);
        // Each has its own entry in the analysis cache.
        for target in ["plain", "folder", "glob"] {
            ws.build(&format!(":{target}"));
        }
        assert_eq!([files(&ws, "plain"), files(&ws, "glob")], [expected; 2], "{edit}");
        assert_eq!(files(&ws, "folder"), expected.replace(" notes", ""), "{edit}");
    }
    ws.shell("mkdir -p src/obj/deep; touch src/obj/deep/new.o src/new.o");
    assert_eq!(ws.build(":plain :folder :glob").ran("genrule"), 0);
}

#[test]
fn a_layer_keeps_what_is_ignored() {
    let ws = checkout();
    ws.write("layers/src/crt1.o", "");
    ws.write("layers/src/notes", "");
    ws.declare("folder(name = 'some', path = 'layers', exclude = ['src/notes'])");
    for (name, layer) in [("whole", "layers"), ("pruned", ":some")] {
        ws.declare(&format!(
            "toolchain(name = '{name}-tools', layers = ['//tools:sh', '{layer}'])
genrule(name = '{name}', toolchain = ':{name}-tools', cmd = 'echo $(ls /src) >$OUT/files')"
        ));
    }
    ws.build(":whole :pruned");
    assert_eq!([files(&ws, "whole"), files(&ws, "pruned")], ["crt1.o notes", "crt1.o"]);
}

#[test]
fn a_package_is_rebuilt_from_the_files_that_its_build_had() {
    let ws = checkout();
    // `made.o` is in the provenance by name, and must not appear in the folder for that.
    ws.genrule("both", &[":plain", "src/made.o"], "cp $1/files $OUT; cp $2 $OUT/named");
    ws.declare("release(name = 'pkg', src = ':both', version = '1')");
    ws.build(":both :pkg");
    let package = "hbuild-out/pkg/both-1-x86_64.tar.zst";
    let plain = zstd::decode_all(fs_err::File::open(ws.path(package)).unwrap()).unwrap();
    ws.write("../plain.tar", plain);
    assert_eq!(ws.shell("tar -xOf ../plain.tar files named"), "a.c notes shipped.o\nmade.o");
    assert_eq!(files(&ws, "both"), "a.c notes shipped.o");
    let provenance = ws.read(format!("{package}.intoto.json"));
    assert!(provenance.contains("src/notes") && !provenance.contains("DECOY"), "{provenance}");
    ws.build(&format!("verify {package}"));
    ws.build(&format!("verify {package} --against ."));
}

#[test]
fn an_override_leaves_out_what_its_own_repository_ignores() {
    let ws = Workspace::new();
    ws.write("../own/.gitignore", ".env\n*.o\n");
    ws.write("../own/.env", "DECOY=secret");
    ws.write("../own/shipped.o", "");
    ws.shell("cd ../own; git init -q; git add -f shipped.o");
    let sha256 = "0".repeat(64);
    ws.declare(&format!(
        "fetch(name = 'src', urls = ['https://example.invalid/a.tar'], sha256 = '{sha256}')"
    ));
    ws.genrule("list", &[":src"], LIST);
    ws.declare("release(name = 'pkg', src = ':list', version = '1')");
    ws.build(":list :pkg --offline --override-source //:src=../own");
    assert_eq!(files(&ws, "list"), ".gitignore shipped.o");
    let package = "hbuild-out/pkg/list-1-x86_64.tar.zst";
    assert!(!ws.read(format!("{package}.intoto.json")).contains("DECOY"));
    ws.build(&format!("verify {package} --offline"));
}
