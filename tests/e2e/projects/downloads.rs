//! FetchContent, and the way in which projects get CPM.

use super::{GIT, with_cmake, write_cmake};
use crate::harness::Server;

#[test]
fn the_lock_pins_what_cmake_downloads_and_a_build_has_it_offline() {
    let ws = with_cmake("mirrors = {'Moved': 'mirror://test/moved'}", "");
    let served = ws.outside("served");
    ws.shell(&format!(
        "{GIT} mkdir -p ../served/outer ../served/moved ../archive/top; cd ../served
        echo 'set(HELPER helper)' >helper.cmake; echo single >single.h
        echo unpatched >../archive/top/text; tar czf archive -C ../archive top
        cd moved; git init -q; echo moved >text; commit a
        cd ../outer; git init -q; echo tagged >text
        printf '%s\\n' 'FetchContent_Declare(Moved GIT_REPOSITORY https://gone.invalid/moved.git)' \
            'FetchContent_MakeAvailable(Moved)' 'install(FILES ${{moved_SOURCE_DIR}}/text DESTINATION moved)' >CMakeLists.txt
        commit a; git tag v1; echo later >text; commit b"
    ));
    let sum = |file: &str| ws.shell(&format!("sha256sum <../served/{file} | cut -c-64"));
    let server = Server::start(served.clone());
    let url = server.url();
    let mirror = format!("mirrors.test = 'file://{}'", served.display());
    ws.write("../home/.config/hbuild/config.toml", mirror);
    let code = format!(
        r#"file(DOWNLOAD {url}/helper.cmake ${{CMAKE_BINARY_DIR}}/cmake/helper.cmake EXPECTED_HASH SHA256={helper})
include(${{CMAKE_BINARY_DIR}}/cmake/helper.cmake)
cmake_policy(SET CMP0169 NEW)
include(FetchContent)
cmake_policy(SET CMP0168 NEW)
FetchContent_Declare(unused URL https://gone.invalid/unused.zip)
FetchContent_Declare(outer GIT_REPOSITORY file://{served}/outer GIT_TAG v1 GIT_SHALLOW TRUE)
project(x NONE)
FetchContent_Declare(archive URL {url}/archive URL_HASH SHA256={archive} PATCH_COMMAND sed -i "s/un//" text UPDATE_COMMAND "")
FetchContent_MakeAvailable(outer)
cmake_policy(SET CMP0169 OLD)
FetchContent_Populate(archive)
cmake_policy(SET CMP0168 OLD)
FetchContent_Populate(single URL {url}/single.h DOWNLOAD_NO_EXTRACT TRUE)
install(FILES ${{outer_SOURCE_DIR}}/text DESTINATION ${{HELPER}})
install(FILES ${{archive_SOURCE_DIR}}/text ${{single_SOURCE_DIR}}/single.h DESTINATION .)"#,
        helper = sum("helper.cmake"),
        archive = sum("archive"),
        served = served.display(),
    );
    write_cmake(&ws, &code);
    let locked = ws.build("lock");
    assert!(!locked.stderr.contains("warning"), "{}", locked.stderr);
    assert!(!ws.read("hbuild.lock").contains("unused"));
    assert!(ws.build("lock").stderr.contains("up to date"));
    ws.build("fetch :x");
    drop(server);
    let contents = "cd hbuild-out/x/usr; cat helper/text moved/text text single.h | xargs";
    ws.build(":x --offline");
    assert_eq!(ws.shell(contents), "tagged moved patched single");

    write_cmake(&ws, &code.replace("GIT_TAG v1", "GIT_TAG origin/main"));
    ws.run(":x").exits(1, &["hbuild.lock has no pin for outer", "`hbuild lock --configure //:x`"]);
    ws.build("lock --configure //:x");
    ws.build(":x");
    assert_eq!(ws.shell(contents), "later moved patched single");
    assert!(!ws.read("hbuild.lock").contains("git v1"));
}

#[test]
fn the_lock_pins_a_lone_file_that_has_a_hash() {
    let ws = with_cmake("", "");
    ws.write("../served/table", &ws.token);
    let sum = ws.shell("sha256sum <../served/table | cut -c-64");
    let server = Server::start(ws.outside("served"));
    let code = format!(
        "project(x NONE)
file(DOWNLOAD {}/table ${{CMAKE_BINARY_DIR}}/table EXPECTED_HASH SHA256={sum})
install(FILES ${{CMAKE_BINARY_DIR}}/table DESTINATION .)",
        server.url()
    );
    write_cmake(&ws, &code);
    ws.build("lock");
    ws.build(":x");
    assert_eq!(ws.output("x/usr/table"), ws.token);
}
