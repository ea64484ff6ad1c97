//! Layers made into a root.

use hbuild_core::ErrorKind::Input;
use hbuild_toolchains::{gpu_toolchain, toolchain};

use crate::bench::{Bench, fails};

#[test]
fn links_become_relative_to_where_they_end_up() {
    let bench = Bench::new();
    let base = bench.tree(&["lib -> /usr/lib", "usr/bin/cc=C", "etc/passwd=mine", "top -> /"]);
    let extra = bench.tree(&["lib/x/cc -> /usr/bin/cc", "lib/x/odd -> /../lib/../bin/cc"]);
    let root = bench.run(toolchain(Vec::new()), &[base.clone(), extra.clone()]).unwrap();
    let expected = [
        "etc/group=builder:x:1000:\n",
        "etc/hosts=127.0.0.1 localhost hbuild\n::1 localhost\n",
        "etc/passwd=mine",
        "lib -> usr/lib",
        "top -> .",
        "usr/bin/cc=C",
        "usr/lib/x/cc -> ../../bin/cc",
        "usr/lib/x/odd -> ../../../lib/../bin/cc",
    ];
    assert_eq!(bench.list(&root), expected);
    assert_eq!(bench.resolve(&root, "/lib/x/odd").unwrap(), "/usr/bin/cc");
    assert_eq!(bench.run(toolchain(Vec::new()), &[extra, base]).unwrap(), root);
}

#[test]
fn layers_must_be_folders_that_agree() {
    let bench = Bench::new();
    fails(
        bench.run(toolchain(Vec::new()), &[bench.file("x")]),
        Input,
        &["layer 1", "not a folder"],
    );
    fails(
        bench.run(toolchain(Vec::new()), &[bench.tree(&["a=1"]), bench.tree(&["a=2"])]),
        Input,
        &["layer 2", "`/a`"],
    );
}

#[test]
fn a_vendors_installation_gets_its_usual_place_and_a_system_stays_where_it_is() {
    let bench = Bench::new();
    let cmake = "usr/share/cmake-3.28/Modules/CMakeDetermineCUDACompiler.cmake";
    let system =
        bench.tree(&["bin/sh=S", "bin/nvcc=N", "nvvm/a=A", &format!("{cmake}=[0-9]+a?(-real")]);
    let cuda = bench.tree(&["bin/nvcc=N", "nvvm/a=A"]);
    let rocm = bench.tree(&["bin/hipcc=H", "lib/llvm/bin/clang=C"]);
    let root = bench.run(gpu_toolchain(), &[system.clone(), cuda, rocm, system]).unwrap();
    let mut files = bench.list(&root);
    files.retain(|file| !file.starts_with("etc/"));
    let expected = [
        "bin/nvcc=N",
        "bin/sh=S",
        "nvvm/a=A",
        "opt/rocm/bin/hipcc=H",
        "opt/rocm/lib/llvm/bin/clang=C",
        "opt/rocm/llvm -> lib/llvm",
        "usr/local/cuda/bin/nvcc=N",
        "usr/local/cuda/nvvm/a=A",
        &format!("{cmake}=[0-9]+[af]?(-real"),
    ];
    assert_eq!(files, expected);

    let two = bench.tree(&["opt/rocm-6.4.4/bin/hipcc=H", "opt/rocm-7.1.1/bin/hipcc=H"]);
    assert_eq!(bench.resolve(&bench.run(gpu_toolchain(), &[two]).unwrap(), "/opt/rocm"), None);
}
