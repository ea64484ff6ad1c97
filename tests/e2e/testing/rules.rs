//! The standard rules that have tests and programs, with real compilers and build systems.

use super::verdicts;
use crate::harness::Workspace;
use crate::offload::compiles;

/// A workspace with a C program in `src` that prints its first argument, and fails without one.
fn workspace() -> Workspace {
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    ws.declare(r#"T = "//rocm:5.7""#);
    let main = "int main(int count, char **args) { return count < 2 || puts(args[1]) < 0; }";
    ws.write("src/main.c", format!("#include <stdio.h>\nchar id[] = \"{}\";\n{main}\n", ws.token));
    ws
}

#[test]
fn compiled_tests_run_with_their_libraries_and_data() {
    let ws = workspace();
    ws.write("data", "");
    ws.write("has.c", "#include <unistd.h>\nint has(char *file) { return !access(file, R_OK); }");
    ws.write(
        "test.c",
        "int has(char *); int main(int n, char **args) { return !has(args[n - 1]); }",
    );
    ws.write("gpu.hip", "int main() { return 0; }");
    ws.declare(
        r#"cc_library(name = "has", srcs = ["has.c"], shared = True, toolchain = T)
cc_test(name = "a", srcs = ["test.c"], deps = [":has"], args = ["data"], data = ["data"], toolchain = T)
cc_test(name = "b", srcs = ["test.c"], deps = [":has"], args = ["data"], toolchain = T)
hip_test(name = "c", srcs = ["gpu.hip"], toolchain = T)
hip_test(name = "d", srcs = ["gpu.hip"], gpu = "", namespace = "c", toolchain = T)
cc_binary(name = "say", srcs = ["src/main.c"], toolchain = T)"#,
    );
    let running =
        ws.start_under(&["HIP_VISIBLE_DEVICES="], "test //:all --gfx gfx90a", |command| command);
    let run = running.finish().exits(1, &[]);
    assert_eq!(verdicts(&run), ["PASS //:a", "FAIL //:b", "SKIP //:c", "PASS //:d"]);
    ws.build(":b");
    ws.build("run :b");
    assert_eq!(ws.build("run :say -- hello").stdout, "hello\n");
}

#[test]
fn check_steps_repeat_the_build_without_compiling() {
    let ws = workspace();
    ws.write(
        "src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)
        project(say C)
        add_executable(say main.c)
        install(TARGETS say)
        enable_testing()
        add_test(NAME says COMMAND say $ENV{WORD})\n",
    );
    let makefile = "say: main.o\n\t$(CC) -o $@ $<\ncheck: say\n\t./say $(WORD)\n";
    ws.write("src/Makefile", makefile);
    ws.write("src/configure", "#!/bin/sh\nsed -i '1i WORD = configured' Makefile\n");
    ws.declare(
        r#"B = {"src": "src", "toolchain": T, "namespace": "say", "prefix": "/opt/say"}
M = B | {"outputs": {"say": "bin"}}
autotools(name = "autotools", **M)
cmake(name = "cmake", env = {"WORD": "a"}, **B)
cmake(name = "cmake-bad", **B)
make(name = "make", variables = {"WORD": "a"}, **M)
make(name = "make-bad", **M)
make(name = "make-gpu", check_gpu = "amd", **M)
make(name = "make-own", pre_build = "touch before", check = "ls before && ./say own", **M)"#,
    );
    ws.build("//:all");
    let run = ws.start_under(&["HIP_VISIBLE_DEVICES="], "test //:all", |command| command).finish();
    let run = run.exits(1, &["The following tests FAILED", "check] Error 1"]);
    let expected = "PASS //:autotools, PASS //:cmake, PASS says, FAIL //:cmake-bad, FAIL says, \
        PASS //:make, FAIL //:make-bad, SKIP //:make-gpu, PASS //:make-own";
    assert_eq!(verdicts(&run).join(", "), expected);
    assert_eq!((compiles(&run), run.ran("link"), run.ran("build")), (0, 0, 0));
    assert!(run.report().actions.iter().any(|action| action.kind.ends_with("-compile")));
    for name in ["autotools", "cmake", "make"] {
        assert_eq!(ws.build(&format!("run :{name} --program say -- {name}")).stdout.trim(), name);
    }
}

#[test]
fn a_project_without_tests_is_skipped_and_one_that_does_not_build_is_an_error() {
    let ws = workspace();
    ws.write("src/CMakeLists.txt", "cmake_minimum_required(VERSION 3.21)\nproject(none NONE)\ninstall(FILES main.c TYPE DATA)\n");
    ws.write("src/Makefile", "all:\n");
    ws.declare(
        r#"cmake(name = "cmake", src = "src", toolchain = T)
make(name = "make", src = "src", toolchain = T, outputs = {"main.c": "share"})
make(name = "unbuilt", src = "src", toolchain = T, targets = ["missing"])"#,
    );
    let run = ws.run("test //:all").exits(1, &[]);
    assert_eq!(verdicts(&run), ["SKIP //:cmake", "SKIP //:make", "ERROR //:unbuilt"]);
    assert!(run.stdout.contains("no tests for ctest") && run.stdout.contains("no check target"));
}

#[test]
fn a_cuda_test_needs_a_gpu_unless_it_says_otherwise() {
    let ws = Workspace::bare().with_cuda();
    ws.write("a.cu", "__global__ void kernel() {}\nint main() { return 0; }");
    for (name, more) in [("device", ""), ("host", r#"gpu = """#)] {
        ws.declare(&format!(r#"cuda_test(name = {name:?}, srcs = ["a.cu"], namespace = "a", toolchain = ":cuda", {more})"#));
    }
    let running =
        ws.start_under(&["CUDA_VISIBLE_DEVICES="], "test //:all --sm 90", |command| command);
    assert_eq!(verdicts(&running.finish().succeeds()), ["SKIP //:device", "PASS //:host"]);
}

#[test]
fn each_of_ctests_tests_is_reported_and_a_filter_chooses_among_them() {
    let ws = workspace();
    ws.write(
        "src/CMakeLists.txt",
        r#"cmake_minimum_required(VERSION 3.21)
        project(say NONE)
        install(FILES main.c DESTINATION share)
        enable_testing()
        add_test(NAME "good one" COMMAND true)
        add_test(NAME bad COMMAND sh -c "echo it went wrong; false")
        add_test(NAME off COMMAND true)
        set_tests_properties(off PROPERTIES DISABLED ON)"#,
    );
    ws.declare(r#"cmake(name = "p", src = "src", toolchain = T)"#);
    let run = ws.run("test :p").exits(1, &["1 failed; in ctest, 1 passed, 1 failed, 1 skipped"]);
    assert_eq!(verdicts(&run), ["FAIL //:p", "PASS good", "FAIL bad", "SKIP off"]);
    assert_eq!(run.report().tests["//:p"]["cases"][0]["name"], "good one");
    let junit = ws.output("tests:junit.xml");
    assert!(junit.contains("<failure message=\"Failed\">it went wrong\n</"), "{junit}");
    assert!(junit.contains(r#"<testcase classname="//:p" name="bad""#), "{junit}");

    for _ran_or_cached in 0..2 {
        assert_eq!(verdicts(&ws.build("test :p --filter ^go")), ["PASS //:p", "PASS good"]);
    }
    ws.run("test :p --filter absent").exits(2, &["no test ran with `--filter absent`"]);
    ws.run("test :p").exits(1, &[]);
}
