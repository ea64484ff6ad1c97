//! What was asked for is in a target's output, or the build says so.

use crate::harness::Workspace;

/// An offload bundle with a byte of code for each of `targets`.
pub fn bundle(targets: &[&str]) -> Vec<u8> {
    const CODE_AT: usize = 512;
    let mut bytes = b"__CLANG_OFFLOAD_BUNDLE__".to_vec();
    bytes.extend((targets.len() as u64).to_le_bytes());
    for (position, target) in targets.iter().enumerate() {
        let id = format!("hipv4-amdgcn-amd-amdhsa--{target}");
        for field in [CODE_AT + position, 1, id.len()] {
            bytes.extend((field as u64).to_le_bytes());
        }
        bytes.extend(id.bytes());
    }
    bytes.resize(CODE_AT + targets.len(), 1);
    bytes
}

#[test]
fn device_code_in_any_output_has_every_target() {
    let ws = Workspace::new();
    ws.write("k.co", bundle(&["gfx908"]));
    ws.write("sample", "\x7fELF cut short");
    ws.declare(
        r#"A = {"toolchain": "//tools:sh", "srcs": ["k.co", "sample"], "cmd": "cp $SRCS $OUT"}
genrule(name = "plain", **A)
genrule(name = "exempt", gpu_exempt = ["*.co"], **A)
genrule(name = "off", gpus = [], **A)
genrule(name = "fixed", gpus = ["gfx908"], **A)
genrule(name = "user", toolchain = "//tools:sh", srcs = [":plain"], cmd = "true")
P = {"version": "1", "prefix": "/opt", "gpu_exempt": ["opt/sample"]}
release(name = "inherits", src = ":exempt", **P)
release(name = "own", src = ":plain", gpus = ["gfx908"], **P)"#,
    );
    ws.build(":plain");
    ws.build(":plain --gfx gfx908 --sm 80");
    for args in [":plain", ":plain --no-offload", ":user"] {
        let run = ws.run(&format!("{args} --gfx gfx908,gfx90a"));
        run.exits(2, &["//:plain", "/k.co lacks gfx90a", "/k.co has gfx908", "`gpu_exempt`"]);
    }
    ws.build(":exempt :off :fixed :inherits :own --gfx gfx90a");
}

#[test]
fn the_output_of_a_workspaces_own_rule_is_checked_too() {
    let ws = Workspace::new();
    ws.write("k.co", bundle(&["gfx908"]));
    ws.write(
        "copy.star",
        "def _copy(ctx):
    out = ctx.actions.run(['cp', ctx.attr.src.path, '/build/out'], toolchain = ctx.attr.toolchain.output, inputs = [ctx.attr.src])
    if ctx.attr.gpus:
        out = ctx.actions.merge([('/', out), ('/', ctx.actions.check_gpus(out, gpus = ctx.attr.gpus))])
    return [DefaultInfo(out)]
copy = rule(_copy, attrs = {'gpus': attr.string_list(), 'src': attr.label(), 'toolchain': attr.label()})",
    );
    ws.declare(
        "load(':copy.star', 'copy')
copy(name = 'plain', src = 'k.co', toolchain = '//tools:sh')
copy(name = 'fixed', src = 'k.co', toolchain = '//tools:sh', gpus = ['gfx908'])",
    );
    ws.build(":plain --gfx gfx908");
    ws.run(":plain --gfx gfx90a").exits(2, &["//:plain", "/k.co lacks gfx90a"]);
    ws.build(":fixed --gfx gfx90a");
}

#[test]
fn an_edit_that_reaches_a_check_looks_up_nothing_else() {
    let ws = Workspace::new();
    for name in ["a", "b"] {
        ws.write(format!("{name}.co"), bundle(&["gfx908"]));
        ws.genrule(name, &[&format!("{name}.co")], "cp $SRCS $OUT");
    }
    ws.build(":all --gfx gfx908");
    // Without results in the index, only the analysis cache can make a hit.
    ws.shell(&format!("rm '{}'/v1/index.sqlite*", ws.store.display()));
    ws.write("b.co", bundle(&["gfx908", "gfx90a"]));
    let run = ws.build(":all --gfx gfx908");
    assert_eq!((run.labels("ran"), run.ran("gpu-check")), (vec!["//:b"], 1));
    ws.write("b.co", bundle(&["gfx90a"]));
    ws.run(":all --gfx gfx908").exits(2, &["/b.co lacks gfx908"]);
}

#[test]
fn cmake_says_what_it_did_not_use_or_install() {
    let ws = Workspace::bare().with_cuda();
    ws.declare(
        r#"A = {"src": "src", "toolchain": ":cuda", "defines": {"WORD:STRING": "a", "WROD": "b"}}
cmake(name = "empty", **A)
cmake(name = "taken", take_binaries = True, **A)"#,
    );
    let project = r#"cmake_minimum_required(VERSION 3.21)
        project(x NONE)
        install(DIRECTORY DESTINATION share)
        add_custom_target(all_of_it ALL COMMAND touch ${WORD} libx.so.1 notes COMMAND chmod +x ${WORD}
            COMMAND touch ${CMAKE_SOURCE_DIR}/libbeside.so)"#;
    ws.write("src/script", "#!/bin/sh\n");
    ws.chmod("src/script", 0o755);
    ws.write("src/CMakeLists.txt", format!("{project}\n# {}\n", ws.token));
    ws.run(":empty").exits(1, &["the project installed nothing", "`take_binaries = True`"]);
    for _cached in [false, true] {
        let run = ws.run(":taken").exits(0, &["warning: //:taken", "does not use `WROD`"]);
        assert!(!run.stderr.contains("WORD"), "{}", run.stderr);
    }
    let taken = ws.shell("cd hbuild-out/taken; find . -type f | sort | xargs");
    assert_eq!(taken, "./usr/bin/a ./usr/lib/libbeside.so ./usr/lib/libx.so.1");
}
