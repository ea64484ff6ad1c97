//! OpenMP's target regions, whose kernels Clang names after their source's device and inode numbers.

use super::{on_both_versions, scripted, unsplit};
use crate::harness::Workspace;

on_both_versions!(each_entry_has_its_kernel_in_each_target, split_and_whole_calls_agree);

/// Clang without OpenMP's libraries, which the toolchains lack. A link only warns of their functions.
const CLANG: &str = "clang -fopenmp -nogpulib -fPIC --offload-arch=$HCC_AMDGPU_TARGET -I$S";
const LINK: &str = "-shared -nostdlib -Xoffload-linker --noinhibit-exec";

/// A static function with a target region in its second line.
fn region(name: &str, value: &str) -> String {
    format!("static void {name}(int *v) {{\n#pragma omp target map(v[0:1])\n*v = {value};\n}}\n")
}

fn with_sources(version: &str, script: &str) -> Workspace {
    let workspace = scripted(version, script);
    workspace.write("src/shared.h", format!("#pragma once\n{}", region("in_header", "7")));
    // The two regions of these sources differ only in their files, and their code.
    for (name, value) in [("a", "1"), ("b", "2")] {
        let uses = format!("void {name}(int *v) {{ own(v); in_header(v); *v += token[*v]; }}");
        let headers = "#include <token.h>\n#include <shared.h>\n#include \"../src/shared.h\"";
        let source = format!("{}{}\n{uses}\n", region("own", value), headers);
        // The token renames the kernels, so that no earlier run has linked them.
        let source = format!("{source}// {}\n", workspace.token);
        workspace.write(format!("src/{name}.c"), source);
    }
    workspace
}

fn each_entry_has_its_kernel_in_each_target(version: &str) {
    // Both sources are compiled at one path, so only their content tells them apart.
    let script = format!(
        "for name in a b; do cp $S/$name.c /tmp/k.c; {CLANG} -c /tmp/k.c -o $name.o; rm /tmp/k.c; done
        {CLANG} {LINK} a.o b.o -o lib.so
        names() {{ grep -o '__omp_offloading_[0-9a-f]*_[0-9a-f]*_[a-z_]*_l[0-9]*' | sort -u; }}
        llvm-nm a.o b.o | grep region_id | names >host
        for gpu in $(echo $HCC_AMDGPU_TARGET | tr , ' '); do
            clang-offload-packager lib.so --image=file=/tmp/$gpu.so,arch=$gpu
            llvm-nm /tmp/$gpu.so | grep '[.]kd$' | names >$gpu
        done"
    );
    let workspace = with_sources(version, &script);
    workspace.build("//:x --gfx gfx90a");
    let more = workspace.build("//:x --gfx gfx90a,gfx1030");
    assert_eq!(more.count("device-compile", Some("gfx90a"), "cached"), 2);
    assert_eq!((more.ran("device-compile"), unsplit(&more).len()), (2, 0));
    let links = ["cached", "ran"].map(|status| more.count("device-link", None, status));
    match version {
        "5.7" => assert!(more.stderr.contains("`clang-linker-wrapper` of Clang 17"), "{links:?}"),
        _ => assert_eq!(links, [1, 1]),
    }

    let entries = workspace.output("x/host");
    assert_eq!(entries.lines().count(), 3, "{entries}");
    for gpu in ["gfx90a", "gfx1030"] {
        assert_eq!(workspace.output(&format!("x/{gpu}")), entries, "{gpu}");
    }
    let found = workspace.build("inspect hbuild-out/x/lib.so").stdout;
    assert!(found.contains("gfx90a") && found.contains("gfx1030"), "{found}");
}

/// After `#line`, Clang takes the numbers of the file that is named there, which it never opens.
#[test]
fn a_kernel_is_renamed_in_all_steps_when_the_file_in_a_line_directive_changes() {
    let script = format!(
        "{CLANG} -c $S/line.c; grep -ao '__omp_offloading_[0-9a-f_]*' line.o | sort -u >names"
    );
    let workspace = scripted("7.2", &script);
    let source =
        format!("#include <token.h>\n#line 1 \"/build/workspace/src/k.y\"\n{}", region("own", "1"));
    workspace.write("src/line.c", source + "void *use = own;\n");
    let names = [("1", "gfx90a"), ("2", "gfx90a,gfx1030")].map(|(content, gfx)| {
        workspace.write("src/k.y", content);
        workspace.build(&format!("//:x --gfx {gfx}"));
        workspace.output("x/names")
    });
    assert!(names[0] != names[1] && names[1].lines().count() == 1, "{names:?}");
}

/// With `-fproc-stat-report` the stock driver runs the whole call, and sees the same numbers as the split one's steps.
fn split_and_whole_calls_agree(version: &str) {
    let script = format!(
        "build() {{
            {CLANG} \"$@\" -O2 -g -MD -c $S/a.c
            {CLANG} \"$@\" {LINK} a.o $S/b.c -o lib.so
            clang -fopenmp -I$S \"$@\" -c $S/a.c -o host-only.o
        }}
        mkdir /tmp/work; cd /tmp/work
        build -fproc-stat-report >/dev/null; mkdir $OUT/whole; mv * $OUT/whole
        build; diff -r . $OUT/whole"
    );
    let run = with_sources(version, &script).build("//:x --gfx gfx90a,gfx1030");
    assert_eq!((run.ran("device-compile"), unsplit(&run)), (4, vec!["whole-compile"; 2]));
    run.exits(
        0,
        &["2 compiler calls could not be split by GPU target because of `-fproc-stat-report`"],
    );
}
