//! After `hbuild fetch`, a build needs no network.

use super::says;
use crate::harness::{Server, Workspace};

const GIT: &str = "git() { command git -c user.name=T -c user.email=t@test \
    -c protocol.file.allow=always \"$@\"; }\n";

/// Serves a tarball and `outer`, a repository with a submodule. Gives the hash and the commit.
pub fn upstream(ws: &Workspace) -> (Server, String, String) {
    let commit = ws.shell(&format!(
        "{GIT}mkdir -p ../up/lib; cd ../up; echo 'int a{};' > lib/a.c; tar -czf lib.tar.gz lib
        git init -q inner; git init -q outer
        cd inner; echo inner > file; git add .; git commit -qm inner
        cd ../outer; git submodule -q add ../inner sub; git commit -qm {0}; git tag v1
        git clone -q --bare . ../outer.git; git -C ../outer.git update-server-info
        git rev-parse HEAD",
        ws.token
    ));
    (Server::start(ws.outside("up")), ws.shell("sha256sum ../up/lib.tar.gz | cut -c -64"), commit)
}

#[test]
fn files_and_commits_are_fetched_and_nothing_is_built() {
    let ws = Workspace::new().with_c_compiler();
    let (server, sha256, commit) = upstream(&ws);
    let (url, repository) = (server.url(), ws.outside("up/outer"));
    ws.declare(&format!("fetch(name = 'lib', urls = ['{url}/lib.tar.gz'], sha256 = {sha256:?})"));
    ws.declare(&format!("git(name = 'code', urls = [{repository:?}], commit = {commit:?})"));
    ws.genrule(
        "x",
        &[":lib", ":code"],
        "set -- $SRCS; cc -c $1/a.c -o $OUT/a.o; cp $2/sub/file $OUT",
    );

    says(
        ws.run("fetch :x --dry-run").exits(0, &["Would fetch 2 of 2"]),
        &["//:lib http", "//:code"],
    );
    ws.run("fetch :x --offline").exits(3, &["offline"]);
    assert_eq!(server.connections(), 0);
    let run = ws.run("fetch :x").exits(0, &["Fetched", "of 2 downloads"]);
    let kinds = run.report().actions.iter().map(|action| action.kind.as_str());
    assert!(
        kinds.clone().count() > 0
            && kinds.clone().all(|kind| ["checkout", "fetch", "git"].contains(&kind))
    );
    assert!(!ws.path("hbuild-out").exists());

    ws.shell("rm -rf ../up");
    ws.run("fetch :x").exits(0, &["Fetched 0 of 2"]);
    assert_eq!(ws.build(":x --offline").ran("host-compile"), 1);
    assert_eq!((ws.output("x/file").as_str(), server.connections()), ("inner\n", 1));
}

#[test]
fn the_sources_of_a_pkgbuild_are_fetched_without_running_it() {
    let ws = Workspace::bare().with_shared_store();
    let (server, sha256, _) = upstream(&ws);
    ws.declare("makepkg_toolchain(name = 'tools', packages = ['pacman-package-manager'])");
    ws.write("app/BUILD", "pkgbuild(name = 'app', toolchain = '//:tools')");
    ws.write(
        "app/PKGBUILD",
        format!(
            "pkgname=app pkgver=1 pkgrel=1 arch=(any) license=(MIT)
            source=({0}/lib.tar.gz git+{0}/outer.git#tag=v1) sha256sums=({sha256} SKIP)
            package() {{ cp lib/a.c outer/.gitmodules \"$pkgdir\"/; rm \"$pkgdir\"/.gitmodules; }}\n",
            server.url()
        ),
    );
    ws.build("lock");
    // Locking stores a repository. With other refs pinned, this one is new to the store.
    let lock = ws.read("hbuild.lock");
    let pin = lock.lines().find(|line| line.contains("refs/tags/v1")).unwrap();
    ws.write("hbuild.lock", lock.replace(pin, &format!("{pin}\n{}", pin.replace("v1", "also"))));

    let run = ws.build("fetch //app");
    assert!(run.report().actions.iter().all(|action| ["fetch", "git"].contains(&&*action.kind)));
    assert_eq!((run.ran("fetch"), run.ran("git")), (1, 1));
    ws.shell("rm -rf ../up");
    ws.build("//app --offline");
}
