//! Configure steps, builds and shell commands, which count by what they read of their declared inputs.

use super::{ran, with_script, with_target};
use crate::harness::Workspace;

#[test]
fn a_command_sees_each_edit_by_whatever_way_it_reads() {
    let ways = [
        "cat src/deep/a",
        "stat -c %s src/deep/a",
        "ls -l src/deep",
        "ln -s $PWD/src /tmp/link; cat /tmp/link/deep/a",
        "mkdir -p /tmp/x/y; ln -s $PWD/src /tmp/x/link; mv /tmp/x /tmp/z; cat /tmp/z/y/../link/deep/a",
        "mkdir -p /tmp/x/y; ls /tmp/x/y; mv /tmp/x /tmp/z; mkdir /tmp/x; ln -s $PWD/src /tmp/x/y; cat /tmp/x/y/deep/a",
        "ln -s $PWD/src /dev/shm/link; cat /dev/shm/link/deep/a",
        "cd src; cat /proc/self/cwd/deep/a",
        "exec 3<src; cat /dev/fd/3/deep/a",
        "cp -R src /tmp; cat /tmp/src/deep/a",
    ];
    let ws = Workspace::new();
    for (number, way) in ways.iter().enumerate() {
        ws.genrule(&format!("t{number}"), &["src"], &format!("({way}) >$OUT/seen"));
    }
    let seen =
        || Vec::from_iter((0..ways.len()).map(|number| ws.output(&format!("t{number}/seen"))));
    ws.write("src/deep/a", "one");
    ws.build(":all");
    let before = seen();
    ws.write("src/deep/a", "three");
    ws.build(":all");
    for ((way, before), after) in ways.iter().zip(before).zip(seen()) {
        assert_ne!(before, after, "{way}");
    }
}

#[test]
fn a_command_runs_again_just_for_what_it_could_see() {
    let ws = Workspace::new();
    let script =
        "cat src/read; echo src/listed/*; [ ! -e src/asked ] || echo there; src/script; hostname";
    ws.genrule("t", &["src"], &format!("({script}) >$OUT/seen"));
    ws.write("src/read", "one");
    ws.write("src/listed/a", "one");
    ws.write("src/script", "#!/opt/interpreter\n");
    ws.write("tools/root/opt/interpreter", "#!/bin/sh\necho first\n");
    ws.shell("chmod +x src/script tools/root/opt/interpreter");
    ws.build(":t");
    for (edit, runs) in [
        ("echo two >src/unread", false),
        ("echo two >src/listed/a", false),
        ("echo two >tools/root/usr/bin/unused", false),
        ("echo two >src/read", true),
        ("echo two >src/listed/b", true),
        ("echo two >src/asked", true),
        ("echo 'echo second' >>tools/root/opt/interpreter", true),
    ] {
        let before = ws.output("t/seen");
        ws.shell(edit);
        assert_eq!(ws.build(":t").ran("genrule") == 1, runs, "{edit}");
        assert_eq!(ws.output("t/seen") != before, runs, "{edit}");
    }
}

#[test]
fn the_loaders_cache_counts_by_the_libraries_that_were_looked_up() {
    let ws = Workspace::new().with_c_compiler();
    ws.genrule("loads", &[], "cc -v >$OUT/version");
    ws.genrule("copies", &[], "cp /etc/ld.so.cache $OUT");
    let install = |library: &str| {
        ws.write("tools/root/etc/ld.so.cache", library);
        ws.write(format!("tools/root/var/cache/hbuild/libraries/{library}"), "");
        let run = ws.build(":loads :copies");
        (run.ran("genrule"), run.ran("probe"))
    };
    assert_eq!(["libfirst.so", "libunused.so", "libc.so.6"].map(install), [(2, 1), (1, 0), (2, 1)]);
}

fn cmake_project(more: &str) -> Workspace {
    let ws = with_target("cmake", r#"src = "src""#);
    ws.write(
        "src/CMakeLists.txt",
        format!(
            "cmake_minimum_required(VERSION 3.21)
            project(p C)
            file(GLOB sources *.c)
            add_library(p ${{sources}})
            install(TARGETS p)
            {more}\n"
        ),
    );
    ws.write("src/a.c", "int a;\n");
    ws.write("src/README", "one\n");
    ws
}

#[test]
fn cmake_configures_again_only_for_what_it_read() {
    let ws = cmake_project("");
    ws.build(":p --gfx gfx90a");
    for (edit, args, expected) in [
        ("echo two >>src/README", "gfx90a", ""),
        ("true", "gfx90a,gfx1030", ""),
        ("echo 'int b;' >>src/a.c", "gfx90a", "build host-compile"),
        ("echo 'int c;' >src/c.c", "gfx90a", "build configure host-compile"),
    ] {
        ws.shell(edit);
        assert_eq!(ran(&ws.build(&format!(":p --gfx {args}"))), expected, "{edit}");
    }
}

#[test]
fn cmake_sees_a_size_and_a_list_of_targets_if_it_asks() {
    let ws = cmake_project(
        r#"file(SIZE ${CMAKE_SOURCE_DIR}/README size)
        set(kind GPU)
        list(LENGTH ${kind}_TARGETS count)
        file(WRITE ${CMAKE_BINARY_DIR}/seen "${size} ${count}")
        install(FILES ${CMAKE_BINARY_DIR}/seen DESTINATION .)"#,
    );
    let seen = |args: &str| {
        ws.build(&format!(":p --gfx {args}"));
        ws.output("p/usr/seen")
    };
    assert_eq!(seen("gfx90a"), "4 1");
    assert_eq!(seen("gfx90a,gfx1030"), "4 2");
    ws.write("src/README", "three\n");
    assert_eq!(seen("gfx90a,gfx1030"), "6 2");
}

#[test]
fn a_command_sees_a_new_list_of_targets_however_it_reads_it() {
    for script in [
        "echo $HBUILD_GFX | wc -c",
        "cat /proc/self/cwd/go.sh; echo $HBUILD_GFX",
        "env | sort",
        "eval echo \\$HBUILD_$(echo GFX)",
    ] {
        let ws = with_script(&format!("({script}) >$OUT/seen"), "");
        ws.build(":p --gfx gfx90a");
        let before = ws.output("p/seen");
        ws.build(":p --gfx gfx90a,gfx1030");
        assert_ne!(ws.output("p/seen"), before, "{script}");
    }
}

#[test]
fn an_edit_to_a_source_passes_through_a_configure_script() {
    let ws = with_target("autotools", r#"src = "src", outputs = {"out": "share"}"#);
    ws.write("src/configure", "#!/bin/sh\n[ -e a ] && mv old new && cp Makefile.in Makefile\n");
    ws.write("src/Makefile.in", "out:\n\tcat a deep/* new/* >out\n");
    ws.shell("cd src; mkdir deep old; echo 1 >a; echo 2 >deep/b; echo 3 >old/c");
    ws.build(":p");
    for (edit, expected, out) in [
        ("echo 11 >src/a", "build", "11 2 3"),
        ("rm src/deep/b; echo 22 >src/deep/d", "build configure", "11 22 3"),
        ("echo 33 >src/old/c", "build configure", "11 22 33"),
    ] {
        ws.shell(edit);
        assert_eq!(ran(&ws.build(":p")), expected, "{edit}");
        assert_eq!(ws.output("p/usr/share/out").trim().replace('\n', " "), out);
    }
}

#[test]
fn why_names_the_file_of_the_toolchain_that_was_read() {
    let ws = Workspace::new().with_c_compiler();
    ws.write("tools/root/usr/include/used.h", "int a;");
    ws.write("src/a.c", "#include <used.h>\n");
    ws.genrule("t", &["src"], "cc -I/usr/include -c src/a.c -o $OUT/a.o");
    ws.build(":t");
    ws.write("tools/root/usr/include/used.h", "int b;");
    ws.write("src/unread", "");
    ws.build(":t");
    let said = ws.build("why :t").stdout;
    assert!(said.contains("usr/include/used.h changed") && said.contains("host-compile"), "{said}");
    assert!(!said.contains("unread"), "{said}");
}
