//! Explanations that reach into a CMake build, with the real HIP compiler.

use super::why;
use crate::harness::Workspace;

/// Two of the four sources read a header that configure generates.
fn project() -> Workspace {
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    ws.declare(r#"cmake(name = "lib", src = "src", toolchain = "//rocm:5.7", defines = {"CMAKE_CXX_COMPILER": "hipcc"})"#);
    ws.write(
        "src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)
        project(lib LANGUAGES C CXX)
        configure_file(size.h.in size.h)
        add_library(lib STATIC a.c b.c c.c kernel.cpp)
        target_include_directories(lib PRIVATE ${CMAKE_BINARY_DIR})
        install(TARGETS lib DESTINATION lib)\n",
    );
    let text = |name: &str| format!("const char *{name}(void) {{ return \"{}\"; }}\n", ws.token);
    ws.write("src/size.h.in", "static const int size = 1;\n");
    ws.write("src/a.c", format!("#include \"size.h\"\n{}", text("a")));
    ws.write("src/b.c", format!("#include \"size.h\"\n{}", text("b")));
    ws.write("src/c.c", text("c"));
    ws.write("src/kernel.cpp", format!("__attribute__((device)) {}", text("kernel")));
    ws
}

#[test]
fn compiles_are_explained_entered_and_listed() {
    let ws = project();
    ws.build(":lib --gfx gfx90a");

    ws.write("src/size.h.in", "static const int size = 2;\n");
    assert_eq!(ws.build(":lib --gfx gfx90a").ran("host-compile"), 2);
    let lines = why(&ws, ":lib");
    assert_eq!(lines[0], "src/size.h.in changed");
    assert_eq!(lines.last().unwrap(), "  so /build/work/size.h changed: 2 host-compile in //:lib");

    ws.build(":lib --gfx gfx90a,gfx1030");
    let lines = why(&ws, ":lib");
    assert_eq!(lines[0], "the GPU target gfx1030 was added", "{lines:?}");
    assert!(
        lines[1].contains("1 device-compile gfx1030") && !lines[1].contains("gfx90a"),
        "{lines:?}"
    );

    ws.build("compile-commands :lib --gfx gfx90a");
    let calls: Vec<serde_json::Value> =
        serde_json::from_str(&ws.read("compile_commands.json")).unwrap();
    let files: Vec<_> = calls.iter().map(|call| call["file"].as_str().unwrap()).collect();
    assert_eq!(
        files,
        ["a.c", "b.c", "c.c", "kernel.cpp"].map(|it| format!("{}/src/{it}", ws.root.display()))
    );
    let words = calls[0]["arguments"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    let mut folders = words.filter_map(|word| word.strip_prefix("-I"));
    assert!(folders.any(|folder| ws.path(folder).join("size.h").is_file()), "{}", calls[0]);

    ws.write("src/kernel.cpp", "#ifdef __gfx1030__\n#error not for this one\n#endif\n");
    ws.run(":lib --gfx gfx90a,gfx1030").exits(1, &["device-compile of kernel.cpp for gfx1030"]);
    ws.run("shell :lib -- /tmp/hbuild-step").exits(1, &["error: not for this one"]);
    assert!(ws.build("shell :lib -- cat /tmp/hbuild-step").stdout.contains("-target-cpu gfx1030"));
    assert!(ws.build("shell :lib --step build -- ls").stdout.contains("build.ninja"));
    assert!(ws.build("log :lib --step build").stdout.contains("not for this one"));
}
