//! Two stores give the same bytes, whoever builds and in whatever order the targets came.

use super::{KERNEL, library, on_both_versions, unsplit};
use crate::harness::User;

on_both_versions!(stores_and_users_agree);

/// Calls in which the stock compiler records an inode number, or the random name of a temporary file.
/// They share one test with the library, since each empty store has a toolchain to unpack.
const CALLS: &str = "S=$(realpath $SRCS); cd $OUT
    F=\"-nogpuinc -nogpulib -fPIC -g -gsplit-dwarf $S/k.hip $DRIVER\"
    clang++ $F -c; clang++ $F -fgpu-rdc -shared -o k.so
    clang -fopenmp -nogpulib --offload-arch=$HCC_AMDGPU_TARGET -I$S -c $S/region.c";
const REGION: &str =
    "#include <token.h>\nvoid run(int *v) {\n#pragma omp target map(v[0:1])\n*v = token[*v];\n}\n";

fn stores_and_users_agree(version: &str) {
    let workspace = library(version);
    workspace.write("calls/token.h", format!("static const char token[] = {:?};", workspace.token));
    workspace.write("calls/k.hip", KERNEL);
    workspace.write("calls/region.c", REGION);
    let driver = if version == "7.2" { "--offload-new-driver" } else { "" };
    workspace.declare(&format!(
        "genrule(name = 'x', toolchain = '//rocm:{version}', srcs = ['calls'], cmd = {CALLS:?}, env = {{'DRIVER': '{driver}'}})"
    ));
    workspace.build("//:lib //:x --gfx gfx90a");
    let by_steps = workspace.build("//:lib //:x --gfx gfx90a,gfx1030 -j 1");
    let ran = ["device-compile", "device-link"].map(|kind| by_steps.ran(kind));
    assert_eq!((ran, unsplit(&by_steps).len()), ([5, 3], 0));

    let other_user = if rustix::process::geteuid().is_root() { User::Ordinary } else { User::Root };
    let workspace = workspace.with_empty_store().run_by(other_user);
    let cold = workspace.build("//:lib //:x --gfx gfx90a,gfx1030");
    assert_eq!(cold.ran("device-compile"), 10);
    for label in ["//:lib", "//:x"] {
        assert_eq!(cold.digest(label), by_steps.digest(label), "{label}");
    }
}
