//! Clang as the compiler of CUDA.

use super::stock::build_both_ways;
use super::unsplit;
use crate::harness::Workspace;

/// Clang without CUDA's headers, which makes a compile quick.
const CLANG: &str = "clang++ --cuda-path=/opt/cuda -nocudainc -nocudalib -w -fPIC -O2";

/// `//:x` runs `script` in its output folder, with a kernel's source at `$K`.
fn scripted(script: &str) -> Workspace {
    let workspace = Workspace::bare().with_shared_store();
    let source = format!(
        r#"struct dim3 {{ unsigned x, y, z; }};
        extern "C" int cudaLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
        static __attribute__((device)) long own = {};
        void *address() {{ return &own; }}
        __attribute__((global)) void kernel(long *p) {{ *p = ++own; }}"#,
        workspace.token[4..].trim_start_matches('0')
    );
    workspace.write("k.cu", source);
    let cmd = format!("K=$(realpath $SRCS); cd $OUT\n{script}");
    workspace.declare(&format!(
        "makepkg_toolchain(name = 'tools', rocm = '7.2', cuda = '13.2')
genrule(name = 'x', toolchain = ':tools', srcs = ['k.cu'], cmd = {cmd:?})"
    ));
    workspace.build("lock");
    workspace
}

#[test]
fn outputs_match_the_stock_compilers() {
    let split = build_both_ways(&scripted(&format!(
        "C='{CLANG} --offload-arch=sm_80,sm_90'
        $C -cuid=a -g -MD -c $K --cuda-include-ptx=all -o plain.o
        $C -cuid=b -fgpu-rdc --offload-new-driver -c $K -o rdc.o
        $C -fgpu-rdc --offload-link -shared rdc.o -o rdc.so"
    )));
    for gpu in ["sm_80", "sm_90"] {
        let steps = ["device-compile", "device-link"].map(|it| split.count(it, Some(gpu), "ran"));
        assert_eq!(steps, [4, 1], "{gpu}");
    }
}

#[test]
fn a_source_that_expands_the_list_of_targets_sees_all_of_it() {
    let script = format!(
        "echo '__attribute__((device)) int list[] = {{ __CUDA_ARCH_LIST__ }};' >/tmp/list.h
        {CLANG} --offload-arch=sm_80,sm_90 -cuid=a -include /tmp/list.h -c $K"
    );
    assert_eq!(build_both_ways(&scripted(&script)).ran("device-compile"), 4);
}

#[test]
fn a_second_target_compiles_only_its_own_code() {
    let workspace = scripted(&format!("{CLANG} -fgpu-rdc -c $K"));
    workspace.build("//:x --sm 80");
    let more = workspace.build("//:x --sm 80,90");
    assert_eq!(more.count("device-compile", Some("sm_80"), "cached"), 2);
    assert_eq!((more.ran("device-compile"), unsplit(&more).len()), (2, 0));
    let found = workspace.build("inspect hbuild-out/x/k.o").stdout;
    assert!(found.contains("sm_80") && found.contains("sm_90"), "{found}");
}
