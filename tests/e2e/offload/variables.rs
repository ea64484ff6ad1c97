//! A step has its caller's variables, and only harmless ones are left out of its key.

use super::{compiles, scripted, set_script};
use crate::harness::Workspace;

/// Like many Makefiles, it exports its flags with the targets in them, and calls another make.
const MAKEFILE: &str = "comma := ,
export CXXFLAGS += $(addprefix --offload-arch=,$(subst $(comma), ,$(TARGETS)))
all:\n\t$(MAKE) libk.so
k.o: k.hip\n\t/opt/rocm/llvm/bin/amdclang++ $(CXXFLAGS) -nogpuinc -fPIC -c $< -o $@
libk.so: k.o\n\tgcc -shared $< -o $@\n";

/// `targets` is make's way to the list of targets, with commas between them.
fn write_project(workspace: &Workspace, folder: &str, targets: &str) {
    workspace.write(format!("{folder}/Makefile"), format!("TARGETS = {targets}\n{MAKEFILE}"));
    let kernel = format!("__attribute__((device)) int v{};\n", workspace.token);
    workspace.write(format!("{folder}/k.hip"), kernel);
}

/// Builds `label` again with more jobs, after `edit`, and with a second target.
fn repeats_no_device_compile(workspace: &Workspace, label: &str, edit: impl Fn(u32)) {
    let build = |flags: &str| {
        let run = workspace.build(&format!("{label} {flags}"));
        assert_eq!(run.ran("build"), 1, "{flags}");
        ["gfx90a", "gfx1030"].map(|gpu| run.count("device-compile", Some(gpu), "ran"))
    };
    assert_eq!(build("--gfx gfx90a -j 1"), [1, 0]);
    edit(2);
    assert_eq!(build("--gfx gfx90a -j 3"), [0, 0]);
    assert_eq!(build("--gfx gfx90a,gfx1030 -j 2"), [0, 1]);
}

#[test]
fn under_make_other_jobs_and_targets_repeat_no_device_compile() {
    let workspace = Workspace::bare().with_rocm(&["5.7"]);
    write_project(&workspace, "src", "$(GPU_TARGETS)");
    workspace.declare(
        r#"make(name = "k", src = "src", toolchain = "//rocm:5.7", outputs = {"libk.so": "lib"})"#,
    );
    repeats_no_device_compile(&workspace, "//:k", |number| {
        workspace.write("src/NEWS", number.to_string())
    });
}

#[test]
fn under_makepkg_other_jobs_releases_and_targets_repeat_no_device_compile() {
    let workspace = Workspace::bare().with_shared_store();
    write_project(&workspace, ".", "$(shell rocm-supported-gfx | tr ';' ,)");
    workspace.declare("makepkg_toolchain(name = 'tools', rocm = '5.7', cuda = '13.0')");
    workspace.declare("pkgbuild(name = 'k', toolchain = ':tools')");
    let write_recipe = |release: u32| {
        let recipe = format!(
            r#"pkgname=k pkgver=1 pkgrel={release}
            arch=(x86_64 aarch64) source=(Makefile k.hip) sha256sums=(SKIP SKIP) options=(!lto)
            build() {{ CXXFLAGS="-O2 -parallel-jobs=$HBUILD_JOBS" make -j"$(nproc)"; }}
            package() {{ install -D libk.so -t "$pkgdir/usr/lib"; gcc -shared k.o -o "$pkgdir/usr/lib/relinked.so"; }}"#
        );
        workspace.write("PKGBUILD", recipe);
    };
    write_recipe(1);
    workspace.build("lock");
    repeats_no_device_compile(&workspace, "//:k", write_recipe);
}

#[test]
fn a_variable_that_nobody_listed_reaches_the_step_and_its_key() {
    let script = |word: &str| {
        format!(
            "WORD={word} gcc -wrapper /bin/sh,-c,'echo $WORD' -S $S/a.c -D$(cksum <$S/token.h | tr ' 0-9' A-K) >said"
        )
    };
    let workspace = scripted("5.7", "");
    workspace.write("src/a.c", "");
    for (word, ran) in [("one", 1), ("two", 1), ("one OLDPWD=/ MAKEFLAGS=-j9", 0)] {
        set_script(&workspace, "5.7", &script(word));
        assert_eq!(compiles(&workspace.build("//:x")), ran);
        assert_eq!(workspace.output("x/said").trim(), &word[..3]);
    }
}
