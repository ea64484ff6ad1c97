//! HIP under Clang's new offload driver, whose linker wrapper links for all targets in one command.

use super::stock::{TARGETS, build_both_ways, with_sources};
use super::{KERNEL, scripted, set_script, unsplit};

/// Clang without the runtime's headers, which makes a compile quick.
const CLANG: &str = "clang++ --offload-new-driver -nogpuinc -nogpulib -fPIC -O2";

#[test]
fn outputs_match_the_stock_compilers() {
    let script = format!(
        "C='{CLANG} {TARGETS} -cuid=a'; cp $S/token.h .; cp $S/k.hip 'with space.hip'
        $C -c 'with space.hip' -MD
        $C -c $S/k.hip -g --offload-compress -o compressed.o
        $C -c $S/k.hip --cuda-device-only -o k.hipfb
        $C -shared $S/k.hip -o one-call.so"
    );
    let workspace = scripted("7.2", &script);
    workspace.write("src/k.hip", KERNEL);
    let split = build_both_ways(&workspace);
    for gpu in ["gfx90a:xnack+", "gfx1030"] {
        let links = ["ran", "cached"].map(|status| split.count("device-link", Some(gpu), status));
        assert_eq!(links.iter().sum::<usize>(), 4, "{gpu}");
    }
}

#[test]
fn relocatable_code_matches_the_stock_compilers() {
    let script = format!(
        "F='--offload-new-driver --hip-link -Qunused-arguments {TARGETS} -fgpu-rdc -fPIC'; mkdir /tmp/other
        clang++ $F -cuid=a -g -c $S/main.hip -o 'one name.o'
        clang++ $F -cuid=b -c $S/twice.hip -o '/tmp/other/one name.o'
        ar rcsD libtwice.a /tmp/other/*.o
        clang++ $F -shared 'one name.o' /tmp/other/*.o -o 'two objects.so'
        clang++ $F --offload-compress 'one name.o' -L. -ltwice -o archive
        ./archive"
    );
    let workspace = with_sources("7.2", &script);
    let split = build_both_ways(&workspace);
    assert_eq!((split.ran("device-compile"), split.ran("link")), (4, 2));
    assert_eq!(split.count("device-link", Some("gfx1030"), "ran"), 2);
    for file in ["archive", "libtwice.a"] {
        let found = workspace.build(&format!("inspect hbuild-out/x/{file}")).stdout;
        assert!(found.contains("gfx1030") && found.contains("gfx90a:xnack+"), "{found}");
    }
}

#[test]
fn a_second_target_runs_only_its_own_device_steps() {
    let script = format!(
        "{CLANG} -g -gsplit-dwarf -c $S/k.hip -o plain.o
        {CLANG} -fgpu-rdc -DRDC -c $S/k.hip -o rdc.o
        {CLANG} -fgpu-rdc --hip-link -shared rdc.o -o rdc.so"
    );
    let workspace = scripted("7.2", &script);
    workspace.write("src/k.hip", KERNEL);
    workspace.build("//:x --gfx gfx90a");
    let more = workspace.build("//:x --gfx gfx90a,gfx1100");
    for kind in ["device-compile", "device-link"] {
        assert_eq!(more.count(kind, Some("gfx90a"), "cached"), 2, "{kind}");
        assert_eq!((more.count(kind, Some("gfx1100"), "ran"), more.ran(kind)), (2, 2), "{kind}");
    }
    assert_eq!(unsplit(&more), [""; 0]);
}

#[test]
fn a_failed_device_link_names_its_target_and_an_odd_option_is_named_in_the_summary() {
    let link = format!("{CLANG} --offload-arch=gfx90a -fgpu-rdc -shared $S/k.hip");
    let workspace = scripted("7.2", &link);
    let missing =
        "__attribute__((device)) int gone(); __attribute__((global)) void f() { gone(); }";
    workspace.write("src/k.hip", format!("{KERNEL}{missing}\n"));
    workspace.run("//:x").exits(1, &["device-link of src/k.hip for gfx90a", "gone()"]);

    workspace.write("src/k.hip", KERNEL);
    set_script(&workspace, "7.2", &format!("{link} -Xoffload-linker '-L/a b'"));
    let run =
        workspace.build("//:x").exits(0, &["by GPU target because of `--device-linker=-L/a b`"]);
    assert_eq!((run.ran("device-compile"), run.ran("device-link")), (1, 0));
}
