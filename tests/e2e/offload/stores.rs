//! Two stores give the same bytes, whoever builds, on whichever host, and in whatever order the targets came.

use super::{KERNEL, library, unsplit};
use crate::harness::{Host, Run, User, Workspace};

const BOTH: &str = "//:lib //:x --gfx gfx90a,gfx1030";

/// Calls in which the stock compiler records an inode number, or the random name of a temporary file.
/// They share one test with the library, since each empty store has a toolchain to unpack.
const CALLS: &str = "S=$(realpath $SRCS); cd $OUT
    F=\"-nogpuinc -nogpulib -fPIC -g -gsplit-dwarf $S/k.hip $DRIVER\"
    clang++ $F -c; clang++ $F -fgpu-rdc -shared -o k.so
    clang -fopenmp -nogpulib --offload-arch=$HCC_AMDGPU_TARGET -I$S -c $S/region.c";
const REGION: &str =
    "#include <token.h>\nvoid run(int *v) {\n#pragma omp target map(v[0:1])\n*v = token[*v];\n}\n";

/// Builds in the shared store, one GPU target after the other. The workspace then gets an empty store,
/// and another user.
fn built_by_steps(version: &str) -> (Workspace, Run) {
    let workspace = library(version);
    workspace.write("calls/token.h", format!("static const char token[] = {:?};", workspace.token));
    workspace.write("calls/k.hip", KERNEL);
    workspace.write("calls/region.c", REGION);
    let driver = if version == "7.2" { "--offload-new-driver" } else { "" };
    workspace.declare(&format!(
        "genrule(name = 'x', toolchain = '//rocm:{version}', srcs = ['calls'], cmd = {CALLS:?}, env = {{'DRIVER': '{driver}'}})"
    ));
    workspace.build("//:lib //:x --gfx gfx90a");
    let by_steps = workspace.build(&format!("{BOTH} -j 1"));
    let ran = ["device-compile", "device-link"].map(|kind| by_steps.ran(kind));
    assert_eq!((ran, unsplit(&by_steps).len()), ([5, 3], 0));

    let other_user = if rustix::process::geteuid().is_root() { User::Ordinary } else { User::Root };
    (workspace.with_empty_store().run_by(other_user), by_steps)
}

#[test]
fn stores_and_users_agree() {
    let (workspace, by_steps) = built_by_steps("7.2");
    let cold = workspace.build(BOTH);
    assert_eq!(cold.ran("device-compile"), 10);
    assert_eq!(cold.report().outputs, by_steps.report().outputs);
}

#[test]
fn a_default_container_builds_the_same_bytes_and_a_second_one_compiles_nothing() {
    let (workspace, by_steps) = built_by_steps("5.7");
    let workspace = workspace.on(Host::Container);
    std::fs::create_dir(workspace.outside("cache")).unwrap();
    let args = format!("{BOTH} --remote file://{}", workspace.outside("cache").display());
    let first = workspace.build(&args);
    assert_eq!(first.report().sandbox.as_deref(), Some("landlock"));
    assert_eq!((first.ran("device-compile"), unsplit(&first).len()), (10, 0));
    assert_eq!(first.report().outputs, by_steps.report().outputs);

    let second = workspace.with_empty_store().build(&args);
    assert_eq!(second.labels("ran"), [""; 0]);
    assert_eq!(second.report().outputs, by_steps.report().outputs);
}
