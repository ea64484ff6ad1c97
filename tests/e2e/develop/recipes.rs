//! The build folders of the standard rules, with real build tools, compilers and gdb.

use super::Shell;
use crate::harness::{Run, Workspace};
use crate::offload::compiles;

#[test]
fn ninja_builds_what_an_edit_reaches_and_a_plain_build_reuses_it() {
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    ws.declare(
        r#"folder(name = "source", exclude = ["BUILD", "hbuild.*", "rocm"])
cmake(name = "p", src = ":source", toolchain = "//rocm:5.7", take_binaries = True)"#,
    );
    let project = "cmake_minimum_required(VERSION 3.21)
        project(p C HIP)
        add_executable(app app.c sub/value.c)
        add_library(gpu kernel.hip)
        enable_testing()
        add_test(NAME runs COMMAND app)\n";
    ws.write("CMakeLists.txt", project);
    let text = |code: &str| format!("static const char id[] = \"{}\";\n{code}\n", ws.token);
    ws.write("app.c", text("int value(void); int main(void) { return value(); }"));
    ws.write("sub/value.c", text("int value(void) { return 1; }"));
    ws.write("kernel.hip", text("__attribute__((device)) const char *kernel() { return id; }"));
    let built = |run: &Run| run.stdout.matches("Building ").count();

    let first = ws.develop(":p --gfx gfx90a", "ninja").exits(0, &["Configuring done"]);
    assert_eq!((built(&first), first.ran("device-compile"), first.ran("uncached-link")), (3, 1, 1));
    ws.write("sub/value.c", text("int value(void) { return 0; }"));
    let second = ws.develop(":p --gfx gfx90a", "ninja app; ctest -R runs").succeeds();
    assert_eq!((built(&second), compiles(&second), second.stderr.as_str()), (1, 1, ""));

    let mut shell = Shell::open(&ws, ":p --gfx gfx90a");
    ws.write("sub/value.c", "int value(void) { return nothing; }\n");
    let said = shell.says("ninja");
    assert!(said.contains(&format!("{}:1:26: error", ws.path("sub/value.c").display())), "{said}");
    ws.write("sub/value.c", text("int more(void); int value(void) { return more(); }"));
    ws.write("more.c", text("int more(void) { return 0; }"));
    ws.write("CMakeLists.txt", project.replace("app.c", "app.c more.c"));
    let said = shell.says("ninja && ./app && echo passed");
    assert!(said.contains("Re-running CMake") && said.ends_with("passed\n"), "{said}");
    shell.leave().succeeds();

    let plain = ws.build(":p --gfx gfx90a");
    assert_eq!([plain.ran("build"), compiles(&plain)], [1, 0]);
    // Without interception, nothing can come from the cache but whole actions.
    ws.shell("cp hbuild-out/p/usr/bin/app ../reused");
    ws.build(":p --gfx gfx90a --no-offload");
    ws.shell("cmp ../reused hbuild-out/p/usr/bin/app");
}

#[test]
fn make_works_on_a_patched_checkout_that_stands_in_for_a_download() {
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    ws.declare(&format!(
        r#"fetch(name = "upstream", urls = ["https://gone.invalid/a.tar.gz"], sha256 = "{:064}")
patch(name = "patched", src = ":upstream", patches = ["fix.patch"])
autotools(
    name = "x", src = ":patched", toolchain = "//rocm:5.7", outputs = {{"app": "bin"}},
    variables = {{"WORDS": "'\"two  $$words\"'"}},
)"#,
        0
    ));
    ws.write(
        "fix.patch",
        "--- a/word.h\n+++ b/word.h\n@@ -1 +1 @@\n-#define FIX 0\n+#define FIX 1\n",
    );
    let checkout = |name: &str| ws.outside("checkout").join(name);
    ws.write(checkout("word.h"), "#define FIX 0\n");
    ws.write(checkout("configure"), "#!/bin/sh\necho configuring; sed -i s/@CC@/cc/ Makefile\n");
    let makefile = "app: app.o other.o\n\t@CC@ -o $@ $^\n%.o: %.c\n\t@CC@ -DWORDS=$(WORDS) -c $<\n";
    ws.write(checkout("Makefile"), makefile);
    let app = |number: u32| {
        let print = format!(r#"printf("%s %d {number}", WORDS, FIX)"#);
        let includes = "#include <stdio.h>\n#include \"word.h\"";
        ws.write(
            checkout("app.c"),
            format!("{includes}\nint main() {{ {print}; }} // {}\n", ws.token),
        );
    };
    app(1);
    ws.write(checkout("other.c"), format!("int other; // {}\n", ws.token));
    let args = ":x --override-source //:upstream=../checkout";
    let work = || {
        let run = ws.develop(args, "make -s; ./app").succeeds();
        (run.stdout.clone(), compiles(&run), run.stderr.contains("configuring"))
    };
    assert_eq!(work(), ("two  $words 1 1".to_owned(), 2, true));
    app(2);
    assert_eq!(work(), ("two  $words 1 2".to_owned(), 1, false));
    assert_eq!(compiles(&ws.build(args)), 0);

    // The edit cannot be made in a file that configure has changed.
    ws.write(checkout("Makefile"), format!("{makefile}# more\n"));
    assert_eq!(work(), ("two  $words 1 2".to_owned(), 0, true));
}

#[test]
fn gdb_finds_the_users_files_inside_and_outside() {
    let ws = Workspace::bare().with_shared_store();
    ws.declare(
        r#"apt_packages(name = "packages", packages = ["coreutils", "dash", "gcc", "gdb-minimal", "libc6-dev", "make"])
toolchain(name = "tools", layers = [":packages"])
make(name = "x", src = "my src", toolchain = ":tools", outputs = {"app": "bin"})"#,
    );
    ws.write("my src/Makefile", "app: lib/app.c\n\tgcc -g -o $@ $<\n");
    ws.write("my src/lib/app.c", "int main(void) {\n    return 0; // the line\n}\n");
    ws.build("lock");
    let file = ws.path("my src/lib/app.c");
    let leads_there = |said: &str| {
        let is_named = said.contains(&format!("Located in {}", file.display()));
        assert!(is_named && said.contains("return 0; // the line"), "{said}");
    };
    let inside =
        ws.develop(":x", "make; gdb -batch -ex 'break main' -ex run -ex 'info source' app");
    assert!(inside.stdout.contains("Breakpoint 1, main"), "{}{}", inside.stdout, inside.stderr);
    leads_there(&inside.stdout);

    ws.build(":x");
    ws.write("../gdbinit", ws.build("gdbinit :x").stdout);
    leads_there(&ws.shell(
        "gdb -batch -x ../gdbinit -ex 'list main' -ex 'info source' hbuild-out/x/usr/bin/app",
    ));
}
