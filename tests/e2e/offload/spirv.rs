//! AMD's portable target, whose code the runtime compiles for the GPU that it finds.

use super::stock::build_both_ways;
use super::{KERNEL, scripted, set_script, unsplit};

/// Clang without the runtime's headers, which makes a compile quick.
const CLANG: &str = "clang++ -nogpuinc -nogpulib -fPIC -O2";

#[test]
fn outputs_match_the_stock_compilers_under_both_drivers() {
    let script = format!(
        "C='{CLANG} --offload-arch=amdgcnspirv,gfx90a -cuid=a'
        for driver in no-offload-new-driver offload-new-driver; do
            $C --$driver -c $S/k.hip -o plain-$driver.o
            $C --$driver -fgpu-rdc -c $S/k.hip -o rdc-$driver.o
            $C --$driver -fgpu-rdc --hip-link -shared rdc-$driver.o -o rdc-$driver.so
        done"
    );
    let workspace = scripted("7.2", &script);
    workspace.write("src/k.hip", KERNEL);
    let split = build_both_ways(&workspace);
    assert!(split.count("device-link", Some("amdgcnspirv"), "ran") > 0);
    for file in workspace.shell("ls hbuild-out/x/*").lines() {
        let found = workspace.build(&format!("inspect {file}")).stdout;
        assert!(found.contains("amdgcnspirv") && found.contains("gfx90a"), "{found}");
    }
}

#[test]
fn it_is_cached_beside_other_targets_and_is_there_or_the_build_fails() {
    let workspace = scripted("7.2", &format!("{CLANG} -c $S/k.hip"));
    workspace.write("src/k.hip", KERNEL);
    workspace.build("//:x --gfx amdgcnspirv");
    // Clang itself gives that compile other options once a real processor is beside it.
    workspace.build("//:x --gfx amdgcnspirv,gfx90a");
    let more = workspace.build("//:x --gfx amdgcnspirv,gfx90a,gfx11-generic");
    let cached = |kind| more.count(kind, Some("amdgcnspirv"), "cached");
    assert_eq!((cached("device-compile"), cached("device-link")), (1, 2));
    assert_eq!((more.ran("device-compile"), unsplit(&more).len()), (1, 0));
    workspace.run("//:x --gfx gfx1399").exits(1, &["compiler does not know `gfx1399`"]);

    set_script(&workspace, "7.2", &format!("{CLANG} --offload-arch=gfx90a -c $S/k.hip"));
    workspace.run("//:x --gfx amdgcnspirv,gfx90a").exits(2, &["/k.o lacks amdgcnspirv"]);
}
