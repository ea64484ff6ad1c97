//! What upstream projects do while they are configured: write beside their sources, ask git, and download.

mod downloads;
mod revisions;

use crate::harness::Workspace;

/// Starts a shell script in which git needs no settings of the user's, and each commit is later than the last.
const GIT: &str =
    "git() { command git -c user.name=T -c user.email=t@test -c init.defaultBranch=main \"$@\"; }
    export GIT_AUTHOR_DATE='1700000000 -0330' GIT_COMMITTER_DATE='1700003600 +0100'
    tick() { GIT_COMMITTER_DATE=\"$((1700003600 + $(git rev-list --all --count))) +0100\"; }
    commit() { tick; git add -A; git commit -q --allow-empty -m \"$1\"; }\n";

/// A workspace whose target `//:x` is a CMake project in `src` that needs no compiler.
fn with_cmake(attributes: &str, code: &str) -> Workspace {
    let ws = Workspace::bare().with_cuda();
    ws.declare(&format!(r#"cmake(name = "x", src = "src", toolchain = ":cuda", {attributes})"#));
    write_cmake(&ws, code);
    ws
}

fn write_cmake(ws: &Workspace, code: &str) {
    let start = format!("# {}\ncmake_minimum_required(VERSION 3.20)\n", ws.token);
    ws.write("src/CMakeLists.txt", start + code);
}

#[test]
fn cmake_writes_beside_its_sources_in_a_private_copy() {
    let ws = with_cmake(
        "",
        "project(x VERSION 2.5 LANGUAGES NONE)
configure_file(stamp.in ${CMAKE_SOURCE_DIR}/stamp)
execute_process(COMMAND sed -i s/old/new/ edited WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
file(REMOVE ${CMAKE_SOURCE_DIR}/removed)
add_custom_target(late ALL COMMAND cat stamp edited plain > late COMMAND ls >> late WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
install(FILES late DESTINATION .)",
    );
    for (name, text) in [
        ("stamp.in", "@PROJECT_VERSION@\n"),
        ("edited", "old\n"),
        ("removed", ""),
        ("plain", "one\n"),
    ] {
        ws.write(format!("src/{name}"), text);
    }
    ws.shell(&format!("{GIT} cd src; git init -q; commit one"));
    let listing = "CMakeLists.txt\nedited\nlate\nplain\nstamp\nstamp.in\n";
    ws.build(":x");
    assert_eq!(ws.read("hbuild-out/x/usr/late"), format!("2.5\nnew\none\n{listing}"));
    assert_eq!(
        ws.shell("cd src; ls | xargs; cat edited"),
        "CMakeLists.txt edited plain removed stamp.in\nold"
    );

    ws.shell(&format!("{GIT} cd src; commit 'nothing that it asks about'"));
    let again = ws.build(":x");
    assert_eq!(again.ran("configure") + again.ran("build"), 0);

    ws.write("src/plain", format!("{}\n", ws.token));
    assert_eq!(ws.build(":x").ran("configure"), 0);
    let why = ws.build("why :x").stdout;
    assert!(why.starts_with("src/plain changed"), "{why}");
    assert_eq!(ws.read("hbuild-out/x/usr/late"), format!("2.5\nnew\n{}\n{listing}", ws.token));
}

#[test]
fn run_takes_the_projects_program_where_the_toolchain_has_one_of_that_name() {
    let ws = Workspace::new();
    let make = "#!/bin/sh\nmkdir -p $OUT/bin; cp program $OUT/bin/hostname";
    ws.write("tools/root/usr/bin/make", make);
    ws.chmod("tools/root/usr/bin/make", 0o755);
    ws.write("src/program", "#!/bin/sh\necho own");
    ws.chmod("src/program", 0o755);
    ws.declare(
        r#"make(name = "hostname", src = "src", toolchain = "//tools:sh", prebuilt = ["*"])"#,
    );
    assert_eq!(ws.build("run :hostname").stdout, "own\n");
}
