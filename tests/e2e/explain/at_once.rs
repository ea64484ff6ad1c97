//! Compilers' errors and warnings while a build runs, and how soon a failed build stops.

use rustix::process::Signal;

use crate::harness::Workspace;

/// It keeps a compiler busy for hours.
const ENDLESS: &str =
    "constexpr long spin() { long n = 0; while (n >= 0) n = (n + 1) % 9; return n; }
    constexpr long never = spin();";

fn project(lines: &str, more: &str) -> Workspace {
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    ws.declare(&format!(
        r#"cmake(name = "p", src = "src", toolchain = "//rocm:5.7", take_binaries = True, {more})"#
    ));
    ws.write("src/CMakeLists.txt", format!("cmake_minimum_required(VERSION 3.21)\n{lines}\n"));
    ws
}

#[test]
fn an_error_is_shown_once_and_stops_its_call_and_then_its_action() {
    let ws = project(
        "project(p HIP)
        add_compile_options(-fconstexpr-steps=2000000000 -nogpuinc)
        add_library(k one/main.hip two/main.hip)
        add_custom_target(slow ALL COMMAND sleep 1000)",
        "",
    );
    ws.write(
        "src/bad.h",
        format!("#ifdef __gfx1030__\n#error bad {}\n#else\n{ENDLESS}\n#endif\n", ws.token),
    );
    ws.write("src/one/main.hip", "#include \"../bad.h\"\n");
    ws.write("src/two/main.hip", "#include \"../bad.h\"\n");
    let error = format!("{}:2:2: error: bad", ws.path("src/bad.h").display());
    let args = ":p --gfx gfx90a,gfx1030 -j 8";
    let run = ws.run(args).exits(1, &["build failed with exit status 1", "/main.hip for gfx1030"]);
    let summary = &run.stderr[run.stderr.find("build failed with").unwrap()..];
    assert_eq!(summary.matches("error: bad").count(), 1, "{}", run.stderr);
    assert!(summary.contains(&error) && !run.stderr.contains("could not reach"), "{}", run.stderr);

    let mut going_on = ws.start(&format!("{args} -k"));
    going_on.wait_for(|it| {
        let said = it.stderr();
        said.contains(&error)
            && said.contains("one/main.hip (failed")
            && said.contains("two/main.hip (failed")
    });
    going_on.signal(Signal::INT);
    let run = going_on.finish().exits(130, &[]);
    assert_eq!(run.stderr.matches("error: bad").count(), 1, "{}", run.stderr);
}

#[test]
fn only_the_rules_own_make_or_ninja_stops_an_action() {
    let ws = project(
        r#"project(p NONE)
            file(WRITE ${CMAKE_BINARY_DIR}/inner/build.ninja "rule no\n  command = false\nbuild a: no\n")
            add_custom_target(tries ALL COMMAND echo FAILED: 0 COMMAND ninja -C inner || sleep 1)
            install(FILES Makefile DESTINATION share)"#,
        "",
    );
    ws.write(
        "src/Makefile",
        "all:\n\t-$(MAKE) both TIME=1\n\ttouch made\nboth: slow bad\nslow:\n\tsleep $(TIME)\nbad:\n\tfalse\n",
    );
    ws.write("src/token", &ws.token);
    ws.declare(&format!(
        r#"M = {{"src": "src", "toolchain": "//rocm:5.7", "outputs": {{"made": "."}}, "env": {{"A": "{}"}}}}
make(name = "tries", pre_build = "make -j2 both TIME=1 || true", **M)
make(name = "fails", targets = ["both"], variables = {{"TIME": "10000"}}, **M)"#,
        ws.token
    ));
    ws.build(":p :tries -j 3");
    ws.run(":fails -j 3").exits(1, &["build failed with exit status 2", "bad] Error 1"]);
}

#[test]
fn own_warnings_are_shown_and_others_counted_whether_cached_or_not() {
    let ws = project(
        r#"project(p C)
        file(WRITE ${CMAKE_BINARY_DIR}/made.c "int x(void) { }\nint y(void) { }\n")
        add_library(p a.c b.c ${CMAKE_BINARY_DIR}/made.c)
        add_library(unasked broken.c)
        install(TARGETS p unasked)"#,
        r#"targets = ["p"]"#,
    );
    ws.declare(r#"release(name = "pkg", src = ":p", format = "tar.zst", version = "1-1")"#);
    ws.write("src/shared.h", format!("static int shared(void) {{ }} // {}\n", ws.token));
    ws.write("src/a.c", "#include \"shared.h\"\n");
    ws.write("src/b.c", "#include \"shared.h\"\n");
    ws.write("src/broken.c", "#error not among the targets\n");
    let own = format!("{}:1:27: warning: non-void function", ws.path("src/shared.h").display());
    let others = "note: 2 compiler warnings in fetched or generated files: see `hbuild log //:p`";
    for args in [":p", ":p", ":p", ":pkg"] {
        let run = ws.build(args).exits(0, &[&own, others]);
        assert_eq!(run.stderr.matches("warning: ").count(), 1, "{}", run.stderr);
    }
    assert_eq!(ws.shell("cd hbuild-out/p; find . -type f"), "./usr/lib/libp.a");
}
