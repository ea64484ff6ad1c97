//! `--gfx` and `--sm` against the targets that a call names, and AMD's flags where nothing is caught.

use super::{on_both_versions, scripted};
use crate::harness::Workspace;

on_both_versions!(force_gpus_changes_fat_binaries_and_nothing_else, amd_s_job_count_works_uncaught);

/// The GPU targets of a file in the output of `//:x`.
fn targets(ws: &Workspace, file: &str) -> String {
    let found = ws.build(&format!("inspect hbuild-out/x/{file}")).stdout;
    let words =
        found.split([' ', ',', '\n']).filter(|it| it.starts_with("gfx") || it.starts_with("sm_"));
    Vec::from_iter(std::collections::BTreeSet::from_iter(words)).join(" ")
}

fn force(ws: &Workspace, more: &str) {
    ws.write(
        "BUILD",
        ws.read("BUILD")
            .replace("genrule(name = \"x\",", &format!("genrule(name = \"x\", {more},")),
    );
}

fn kernel(ws: &Workspace, file: &str) {
    ws.write(file, format!("__attribute__((global)) void k{}() {{}}\n", ws.token));
}

fn force_gpus_changes_fat_binaries_and_nothing_else(version: &str) {
    let script = r#"cc="$HIPCXX -fPIC -include hip/hip_runtime.h"; echo --offload-arch=gfx906 > /tmp/own.cfg
        $cc --offload-arch=gfx908,gfx1100 --offload-arch=native -c $S/k.hip -o fat.o
        $cc --config /tmp/own.cfg -fgpu-rdc -c $S/k.hip -o /tmp/rdc.o
        $HIPCXX --hip-link -fgpu-rdc --offload-arch=gfx908 -shared /tmp/rdc.o -o linked.so
        $cc --offload-arch=gfx908 --cuda-device-only -c $S/k.hip -o own.co
        echo s_endpgm > /tmp/a.s; $HIPCXX -target amdgcn-amd-amdhsa -mcpu=gfx908 -c /tmp/a.s -o own.o
        ! $cc --offload-arch=gfx1 -c $S/k.hip -o /dev/null"#;
    let ws = scripted(version, script);
    kernel(&ws, "src/k.hip");
    force(&ws, "force_gpus = True, gpu_exempt = ['own.*']");
    for build in [":x --gfx gfx90a", ":x --gfx gfx90a --no-offload"] {
        ws.build(build);
        let found = ["fat.o", "linked.so", "own.co", "own.o"].map(|file| targets(&ws, file));
        assert_eq!(found, ["gfx90a", "gfx90a", "gfx908", "gfx908"], "{build}");
    }
}

#[test]
fn a_requested_processor_wins_over_the_call_s_own_forms_of_it() {
    let script = "hipcc --offload-arch=gfx90a --offload-arch=gfx90a:xnack+ --offload-arch=gfx908:xnack- \
        -include hip/hip_runtime.h -c $S/k.hip";
    let ws = scripted("5.7", script);
    kernel(&ws, "src/k.hip");
    ws.build(":x --gfx gfx90a");
    assert_eq!(targets(&ws, "k.o"), "gfx908:xnack- gfx90a");
}

#[test]
fn force_gpus_reaches_nvcc_however_its_targets_are_named() {
    let ws = Workspace::bare().with_cuda();
    kernel(&ws, "k.cu");
    let cmd = r#"k=$(realpath $1); cd $OUT; echo -arch=sm_75 -O1 > /tmp/options
        NVCC_APPEND_FLAGS='-gencode arch=compute_86,code=sm_86' nvcc -optf /tmp/options -gencode=arch=compute_80,code=sm_80 -c $k
        nvcc -arch=sm_80 -cubin $k"#;
    ws.declare(&format!(
        "genrule(name = \"x\", toolchain = ':cuda', srcs = ['k.cu'], cmd = {cmd:?})"
    ));
    force(&ws, "force_gpus = True, gpu_exempt = ['*.cubin']");
    ws.build(":x --sm 90");
    assert_eq!([targets(&ws, "k.o"), targets(&ws, "k.cubin")], ["sm_90", "sm_80"]);
}

fn amd_s_job_count_works_uncaught(version: &str) {
    let compile = "$HIPCXX -parallel-jobs=4 -x c -c /dev/null -o $OUT/a.o";
    let ws = scripted(version, compile);
    let [caught, uncaught] = [":x", ":x --no-offload"].map(|build| ws.build(build));
    assert_eq!(caught.digest("//:x"), uncaught.digest("//:x"));
    ws.build(":x");
    ws.build("shell :x -- /tmp/hbuild-step");
}
