//! `fetch`, `git`, `patch` and `--override-source`, against a server and repositories of our own.

use crate::harness::{Server, Workspace};

const PATCH: &str = "--- a/main.c\n+++ b/main.c\n@@ -1,2 +1,2 @@\n first\n-second\n+patched\n";

/// A workspace whose mirror `test` serves the folder `../served`, beside a project in `../lib-1.0`.
fn with_mirror() -> (Workspace, Server) {
    let ws = Workspace::new();
    ws.write(ws.outside("lib-1.0/main.c"), "first\nsecond\n");
    ws.shell("mkdir ../served; tar -C .. -czf ../served/lib.tar.gz lib-1.0");
    let server = Server::start(ws.outside("served"));
    ws.write("hbuild.toml", format!("[mirrors]\ntest = '{}'", server.url()));
    (ws, server)
}

/// Declares `//:src` as the served `file`, and returns its hash.
fn declare_fetch(ws: &Workspace, file: &str) -> String {
    let sha256 = ws.shell(&format!("sha256sum < ../served/{file} | cut -c -64"));
    ws.declare(&format!(
        "fetch(name = 'src', urls = ['mirror://test/{file}'], sha256 = '{sha256}')"
    ));
    sha256
}

#[test]
fn a_fetched_archive_is_unpacked_patched_and_downloaded_once() {
    let (ws, server) = with_mirror();
    declare_fetch(&ws, "lib.tar.gz");
    ws.write("fix.patch", PATCH);
    ws.declare("patch(name = 'patched', src = ':src', patches = ['fix.patch'])");
    let run = ws.build(":patched");
    assert_eq!(ws.output("patched/main.c"), "first\npatched\n");
    assert_eq!(
        run.report().bytes_downloaded,
        ws.outside("served/lib.tar.gz").metadata().unwrap().len()
    );
    assert!(run.report().actions.iter().any(|action| action.subject.contains("lib.tar.gz")));
    ws.write("fix.patch", PATCH.replace("patched", "again"));
    assert_eq!(ws.build(":patched").report().bytes_downloaded, 0);
    assert_eq!((ws.output("patched/main.c").as_str(), server.connections()), ("first\nagain\n", 1));
}

#[test]
fn every_compression_gives_the_same_tree() {
    let digests = [("a.tar", ""), ("a.tgz", "-z"), ("a.tar.xz", "-J"), ("a.tar.bz2", "-j")].map(
        |(file, flag)| {
            let (ws, _server) = with_mirror();
            ws.shell(&format!("tar -C .. {flag} -cf ../served/{file} lib-1.0"));
            declare_fetch(&ws, file);
            ws.build(":src").digest("//:src").to_owned()
        },
    );
    assert!(digests.iter().all(|digest| *digest == digests[0]));
}

#[test]
fn offline_uses_the_store_and_never_the_network() {
    let (ws, server) = with_mirror();
    declare_fetch(&ws, "lib.tar.gz");
    ws.run(":src --offline").exits(3, &["lib.tar.gz", "--offline"]);
    assert_eq!(server.connections(), 0);
    ws.build(":src");
    ws.build(":src --offline");
    ws.with_empty_store().run(":src --offline").exits(3, &["--offline"]);
    assert_eq!(server.connections(), 1);
}

#[test]
fn the_users_mirrors_follow_the_workspaces() {
    let (ws, server) = with_mirror();
    declare_fetch(&ws, "lib.tar.gz");
    ws.write("hbuild.toml", format!("mirrors.test = ['{}/empty']", server.url()));
    ws.run(":src").exits(3, &["/empty/lib.tar.gz", "404"]);
    ws.write(
        ws.outside("home/.config/hbuild/config.toml"),
        format!("mirrors.test = '{}'", server.url()),
    );
    ws.build(":src");
}

#[test]
fn a_changed_download_shows_both_hashes_and_is_never_accepted() {
    let (ws, _server) = with_mirror();
    let pinned = declare_fetch(&ws, "lib.tar.gz");
    let found = ws.shell("cd ../served; echo >> lib.tar.gz; sha256sum < lib.tar.gz | cut -c -64");
    for _ in 0..2 {
        ws.run(":src").exits(3, &[&pinned, &found]);
    }
}

#[test]
fn an_archive_that_escapes_its_folder_is_refused() {
    let (ws, _server) = with_mirror();
    ws.shell(
        "tar -C .. -P --transform 's,^lib-1.0,../../escaped,' -cf ../served/bad.tar lib-1.0/main.c",
    );
    declare_fetch(&ws, "bad.tar");
    ws.run(":src").exits(2, &["../../escaped/main.c"]);
    assert_eq!(ws.shell("find .. -name escaped"), "");
}

#[test]
fn a_patch_that_does_not_apply_names_itself_and_the_file() {
    let ws = Workspace::new();
    ws.write("lib/main.c", "something\nelse\n");
    ws.write("fix.patch", PATCH);
    ws.declare("patch(name = 'patched', src = 'lib', patches = ['fix.patch'])");
    ws.run(":patched").exits(2, &["//:patched", "fix.patch", "main.c"]);
}

#[test]
fn an_override_replaces_a_fetched_source_and_follows_edits() {
    let (ws, server) = with_mirror();
    declare_fetch(&ws, "lib.tar.gz");
    ws.genrule("x", &[":src"], "ls -A $SRCS > $OUT/x; cat $SRCS/main.c >> $OUT/x");
    ws.write(ws.outside("checkout/.git/HEAD"), "");
    for content in ["local", "edited"] {
        ws.write(ws.outside("checkout/main.c"), content);
        ws.build(":x --override-source :src=../checkout");
        assert_eq!(ws.output("x/x"), format!("main.c\n{content}"));
    }
    assert_eq!(server.connections(), 0);
    ws.run(":x --override-source :src=../missing").exits(2, &["../missing", "not a folder"]);
    ws.run(":x --override-source :scr=../checkout").exits(2, &["//:scr"]);
    ws.build(":x");
    assert_eq!(ws.output("x/x"), "main.c\nfirst\nsecond\n");
}

#[test]
fn git_gives_the_pinned_commit_with_its_submodules() {
    let ws = Workspace::bare();
    let commit = ws.shell(
        "git() { command git -c user.name=T -c user.email=t@test -c protocol.file.allow=always \"$@\"; }
        cd ..; git init -q inner; git init -q outer
        cd inner; echo inner > file; git add .; git commit -qm inner
        cd ../outer; echo pinned > file; git submodule -q add ../inner sub; git add .; git commit -qm outer
        git rev-parse HEAD; echo later > file; git commit -qam later",
    );
    ws.write(
        "hbuild.toml",
        format!("mirrors.test = 'file://{}'", ws.root.parent().unwrap().display()),
    );
    ws.declare(&format!("git(name = 'src', urls = ['mirror://test/outer'], commit = '{commit}')"));
    ws.build(":src");
    assert_eq!([ws.output("src/file"), ws.output("src/sub/file")], ["pinned\n", "inner\n"]);
    assert!(!ws.path("hbuild-out/src/.git").exists());
    ws.shell("rm -rf ../outer ../inner hbuild-out");
    ws.build(":src --offline");
}
