//! `git describe` and its kin, in a build.

use super::{GIT, with_cmake};
use crate::harness::Workspace;

/// What projects ask. Real git gives the right answers.
const QUESTIONS: &str = r#"
ask() { printf '%s: ' "$*"; git "$@" 2>/dev/null; echo " [$?]"; }
ask describe; ask describe --tags; ask describe --always --tags --dirty; ask describe --long --tags --match 'v[0-9]*'
ask describe --abbrev=0; ask describe --abbrev=12 --match=v1* --exclude '*rc*' --tags; ask describe --exact-match --tags HEAD
ask describe --always --match none --dirty=+; ask describe --match none
ask rev-parse HEAD; ask rev-parse --short HEAD; ask rev-parse --verify --short=9 HEAD; ask rev-parse --is-inside-work-tree
ask -C sub rev-parse --show-prefix; ask --git-dir=.git describe --tags; ask rev-list --count HEAD; ask rev-list -1 HEAD
ask log -1 '--format=%H %h %ct %ci %cI %cs %ad %aD 100%%'; ask log -n 1 --date=short --pretty=format:%cd; ask show -s --format=%at HEAD
ask diff --quiet HEAD; ask diff-index --quiet HEAD -- .; ask tag --points-at HEAD; ask submodule update --init
ask -C / rev-parse HEAD | cut -d'[' -f1; git status --porcelain --untracked-files=no | wc -l
"#;

const STAMPED: &str = "project(x NONE)
if(EXISTS ${CMAKE_SOURCE_DIR}/.git)
  find_package(Git REQUIRED)
  execute_process(COMMAND ${GIT_EXECUTABLE} describe --tags --dirty WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_FILE ${CMAKE_BINARY_DIR}/version)
endif()
install(FILES ${CMAKE_BINARY_DIR}/version DESTINATION .)";

#[test]
fn a_checkout_gives_the_answers_of_real_git() {
    let ws = with_cmake("", STAMPED);
    ws.declare(
        r#"make(name = "asks", src = "src", toolchain = ":cuda", outputs = {"answers": ""})"#,
    );
    ws.write("src/Makefile", "answers:\n\tsh questions >$@\n");
    ws.write("src/questions", QUESTIONS);
    ws.write("src/sub/file", &ws.token);
    let compare_after = |script: &str| {
        let expected =
            ws.shell(&format!("{GIT} cd src; {script}; git status >/dev/null; sh questions"));
        ws.build(":asks");
        assert_eq!(ws.read("hbuild-out/asks/usr/answers").trim_end(), expected, "{script}");
    };
    compare_after("git init -q; commit first");
    compare_after("git tag light; git tag -am one v1.0");
    compare_after(
        "git checkout -qb side; commit a; git tag v1.1-rc1; commit b
        git checkout -q main; commit c; tick; git merge -q --no-edit side; git gc -q",
    );
    compare_after("echo edit >>sub/file");
    compare_after("git add sub/file");
    compare_after("commit d; touch sub/file; echo >untracked");
    ws.build(":x");
    assert_eq!(ws.output("x/usr/version").trim_end(), ws.shell("git -C src describe --tags"));

    // The last commit that changed a folder is not recorded, and need not be `HEAD`.
    ws.write("src/questions", "git -C sub log -1 --format=%H .");
    ws.run(":asks").exits(1, &["cannot do `git log for one folder`"]);
}

/// A workspace whose target `//:x` installs what `git describe` says of `src`, with a make that does only that.
fn describing(src: &str) -> Workspace {
    let ws = Workspace::new();
    let make = "#!/bin/sh\ncase $* in *install) git describe --tags >$OUT/version; esac";
    ws.write("tools/root/usr/bin/make", make);
    ws.chmod("tools/root/usr/bin/make", 0o755);
    ws.write("src/Makefile", "");
    ws.declare(&format!(
        r#"make(name = "x", src = "{src}", toolchain = "//tools:sh", prebuilt = ["*"])"#
    ));
    ws
}

#[test]
fn a_release_of_a_checkout_verifies_without_it_and_publishes_no_history() {
    let ws = describing("src");
    ws.declare(r#"release(name = "pkg", src = ":x", version = "1")"#);
    // Neither a program that the configuration names nor a repository that `.git` leads to is a stranger's to use.
    ws.shell(&format!(
        "{GIT} cd src; git init -q; commit 'a private remark'; git tag -am one v1.0
        git config core.fsmonitor 'touch ../ran'; git config filter.f.clean 'touch ../ran'
        echo '* filter=f' >.git/info/attributes; touch Makefile"
    ));
    ws.build(":pkg");
    assert!(!ws.path("ran").exists());
    let package = ws.shell("cp -r hbuild-out/pkg ../pkg; ls ../pkg/*.zst");
    assert_eq!(ws.shell(&format!("tar xOf {package} --wildcards '*version'")), "v1.0");
    let statement = ws.shell("cat ../pkg/*.intoto.json");
    assert!(
        statement.contains("tag 0 annotated v1.0") && !statement.contains("remark"),
        "{statement}"
    );
    ws.build(&format!("verify {package} --against ."));

    let no_git = ws.start_under(&["env", "PATH=/nowhere"], ":x", |it| it).finish();
    no_git.exits(1, &["asks git for its version, but this machine has no git"]);

    ws.shell("mv src/.git ../elsewhere; echo 'gitdir: ../../elsewhere' >src/.git");
    ws.run(":x").exits(1, &["git: not found"]);
    ws.build(&format!("verify {package}"));
}

#[test]
fn a_git_target_has_the_version_that_the_lock_pins() {
    let ws = describing(":src");
    let commit = ws.shell(&format!(
        "{GIT} mv src ../upstream; cd ../upstream; git init -q; commit a; git tag v2.0; commit b; git rev-parse HEAD; commit c; git tag v3.0"
    ));
    ws.declare(&format!(
        "git(name = 'src', urls = ['mirror://test/upstream'], commit = '{commit}')"
    ));
    ws.write(
        "../home/.config/hbuild/config.toml",
        format!("mirrors.test = 'file://{}'", ws.root.parent().unwrap().display()),
    );
    ws.run(":x").exits(1, &["hbuild.lock has no tags for //:src", "run `hbuild lock`"]);
    ws.build("lock");
    ws.build(":x --offline");
    assert_eq!(ws.output("x/version"), format!("v2.0-1-g{commit:.7}\n"));

    ws.shell(&format!("{GIT} git -C ../upstream tag v2.1 {commit}"));
    assert!(ws.build("lock").stderr.contains("up to date"));
    ws.build("lock --update :x");
    ws.build(":x");
    assert_eq!(ws.output("x/version"), "v2.1\n");

    ws.build(":x --override-source :src=../upstream");
    assert_eq!(ws.output("x/version"), "v3.0\n");
}
