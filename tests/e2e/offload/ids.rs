//! Unit ids and seeds tell all calls apart, and repeat wherever the stock compiler's do. A call of
//! Clang that names no GPU builds for the requested ones.

use super::{on_both_versions, scripted, set_script, unsplit};
use crate::harness::Workspace;

on_both_versions!(
    ids_differ_with_the_call,
    ids_repeat_in_random_folders,
    a_bare_call_builds_for_gfx
);

/// `id ARGUMENTS` prints the id of a HIP compile, which is in the name of a static kernel's variable.
const ID: &str = "id() {
    clang++ -nogpuinc -nogpulib -fgpu-rdc --offload-arch=gfx90a -c -o k.o \"$@\"
    grep -ao 'own.static.[0-9a-f]*' k.o | sort -u | grep .
}";
const SOURCE: &str = "static __attribute__((device)) int own;\nvoid *address() { return &own; }\n";

fn ids(version: &str, script: &str) -> Vec<String> {
    let workspace = scripted(version, &format!("{ID}\n{{\n{script}\n}} >$OUT/ids"));
    workspace.write("src/k.hip", SOURCE);
    assert_eq!(unsplit(&workspace.build("//:x")), [""; 0]);
    workspace.output("x/ids").lines().map(str::to_owned).collect()
}

fn ids_differ_with_the_call(version: &str) {
    let script = "id $S/k.hip; id $S/k.hip --offload-arch=gfx1030 -parallel-jobs=2
        id $S/k.hip -DN=1; id $S/k.hip -DN=2
        for folder in a b /tmp/a /tmp/b; do mkdir $folder; (cd $folder; { cat $S/k.hip; echo // $folder; } >k.hip; id k.hip); done";
    let mut ids = ids(version, script);
    assert_eq!(ids[0], ids[1]);
    ids.sort();
    ids.dedup();
    assert_eq!(ids.len(), 7, "{ids:?}");
}

/// The stock compiler's own ids show what must repeat.
fn ids_repeat_in_random_folders(version: &str) {
    let script = "for call in 'id $S/k.hip' 'cp $S/k.hip .; id k.hip'; do for parent in /tmp $OUT; do
            twice() { for _ in 1 2; do (cd $(mktemp -d -p $parent); eval \"$call\"); done | uniq | wc -l; }
            twice >>$OUT/distinct; rm -rf $OUT/tmp.*
        done; done";
    let workspace = scripted(version, &format!("{ID}\n{script}"));
    workspace.write("src/k.hip", SOURCE);
    for build in ["//:x --no-offload", "//:x"] {
        workspace.build(build);
        let expected = if version == "5.7" && build != "//:x" { "1 1 2 2" } else { "1 1 1 1" };
        assert_eq!(workspace.shell("xargs <hbuild-out/x/distinct"), expected, "{build}");
    }
}

#[test]
fn targets_of_one_name_in_two_packages_get_different_ids() {
    let workspace = Workspace::bare().with_rocm(&["5.7"]);
    let cmd = format!("cd /tmp; cat >k.hip <<E\n{SOURCE}E\n{ID}\nid k.hip >$OUT/id");
    for package in ["a", "b"] {
        let rule = format!(r#"genrule(name = "k", toolchain = "//rocm:5.7", cmd = {cmd:?})"#);
        workspace.write(format!("{package}/BUILD"), rule);
    }
    workspace.build("//a:k //b:k");
    assert_ne!(workspace.output("a/k/id"), workspace.output("b/k/id"));
}

#[test]
fn gcc_seeds_each_object_apart_and_alike_in_every_run() {
    let script = "for name in a b c; do echo \"int $name(void) { return 1; }\" >$name.c; done
        gcc -flto -c a.c b.c; gcc -flto -c c.c; mv c.o first.o
        echo 'int d(void) { return 1; }' >c.c; gcc -flto -c c.c
        echo 'int a(void), b(void), c(void), d(void); int main() { return a() + b() + c() + d() != 4; }' >main.c
        ld -r a.o b.o c.o first.o -o all.o; gcc -flto main.c all.o -o app; ./app
        grep -aoh 'gnu.lto_.decls.[0-9a-f]*' all.o | sort -u >seeds";
    let workspace = scripted("5.7", "");
    let build = |round: u32| {
        set_script(
            &workspace,
            "5.7",
            &format!("export ROUND={round}{}\n{script}", workspace.token),
        );
        let run = workspace.build("//:x");
        assert_eq!((run.ran("host-compile"), unsplit(&run).len()), (5, 0));
        workspace.output("x/seeds")
    };
    let seeds = build(1);
    assert_eq!((seeds.lines().count(), &build(2)), (4, &seeds));
}

fn a_bare_call_builds_for_gfx(version: &str) {
    let script = "export HCC_AMDGPU_TARGET=; F='-nogpuinc -nogpulib -fPIC'
        clang++ $F -c $S/k.hip -o plain.o
        clang++ $F -fgpu-rdc -c $S/k.hip -o /tmp/k.o; env -i PATH=$PATH clang++ $F -fgpu-rdc --hip-link -shared /tmp/k.o -o rdc.so";
    let workspace = scripted(version, script);
    workspace.write("src/k.hip", SOURCE);
    workspace.run("//:x").exits(1, &["no GPU target was chosen for `k.hip`", "--gfx"]);
    for (gfx, other) in [("gfx90a", "gfx1030"), ("gfx1030", "gfx90a")] {
        workspace.build(&format!("//:x --gfx {gfx}"));
        for file in ["plain.o", "rdc.so"] {
            let found = workspace.build(&format!("inspect hbuild-out/x/{file}")).stdout;
            assert!(
                found.contains(gfx) && !found.contains(other) && !found.contains("gfx906"),
                "{found}"
            );
        }
    }
}

#[test]
fn cmake_does_not_pass_clangs_default_off_as_a_choice() {
    let workspace = Workspace::bare().with_rocm(&["5.7"]);
    workspace.declare(r#"cmake(name = "k", src = "src", toolchain = "//rocm:5.7")"#);
    workspace.write("src/k.hip", SOURCE);
    let project = |more: &str| {
        format!(
            "cmake_minimum_required(VERSION 3.21)\nproject(k HIP)\n{more}\nadd_library(k k.hip)\ninstall(TARGETS k)\n"
        )
    };
    workspace.write("src/CMakeLists.txt", project(""));
    workspace.run("//:k").exits(1, &["no GPU target was chosen for `k.hip`"]);
    workspace.write("src/CMakeLists.txt", project("set(CMAKE_HIP_ARCHITECTURES gfx908)"));
    workspace.build("//:k");
    assert!(workspace.build("inspect hbuild-out/k").stdout.contains("gfx908"));
}
