//! The exact bytes of split calls, by behaviour version.
//!
//! Caches and published packages rely on one version always giving the same bytes. If this test fails
//! after a change to hbuild, raise `BEHAVIOUR_VERSION` and add a row. Never edit a row.
//!
//! The calls use no header, library or identification of the distribution, so that their bytes follow
//! from hbuild and from the releases of Clang 17 and CUDA 13.0 alone. Of GCC only the seed is taken,
//! and of OpenMP the name of a kernel.

use hbuild_core::action::BEHAVIOUR_VERSION;

use crate::harness::Workspace;

/// The start of the SHA-256 of each of [`FILES`], on x86-64.
const GOLDEN: [(u32, &[&str]); 2] = [
    (
        2,
        &[
            "acbb14040755de08",
            "6ba770ad8480f149",
            "9422d49373b91607",
            "d8984f78b45fa620",
            "4d44edef63b5a99b",
        ],
    ),
    (
        3,
        &[
            "acbb14040755de08",
            "6ba770ad8480f149",
            "9422d49373b91607",
            "d8984f78b45fa620",
            "4d44edef63b5a99b",
            "aba33faff826bc2a",
        ],
    ),
];
const FILES: [&str; 6] = [
    "hip/plain.o",
    "hip/rdc.o",
    "hip/linked.hipfb",
    "hip/seed",
    "nvcc/k.fatbin",
    "hip/openmp-kernel",
];

const HIP: &str = "cd $OUT; S=/build/workspace
    F='-nostdinc -nogpuinc -nogpulib -fno-ident -fPIC --offload-arch=gfx90a,gfx1030'
    clang++ $F -c $S/k.hip -o plain.o
    clang++ $F -fgpu-rdc -c $S/k.hip -o rdc.o
    clang++ $F -fgpu-rdc --hip-link -shared rdc.o -o /tmp/k.so; objcopy -O binary -j .hip_fatbin /tmp/k.so linked.hipfb
    clang -fopenmp -nogpulib --offload-arch=gfx90a -c $S/omp.c -o /tmp/k.o; grep -ao '__omp_offloading_[0-9a-f_]*' /tmp/k.o | sort -u >openmp-kernel
    gcc -flto -c $S/k.c -o /tmp/k.o; grep -ao 'gnu.lto_.decls.[0-9a-f]*' /tmp/k.o >seed";
const CUDA: &str = "nvcc -arch=sm_80 -rdc=true -fatbin $1 -o $OUT/k.fatbin";

#[test]
fn split_calls_give_the_bytes_of_this_behaviour_version() {
    let workspace = Workspace::bare().with_rocm(&["5.7"]).with_cuda();
    workspace.write(
        "k.hip",
        "static __attribute__((device)) int own;\nvoid *address() { return &own; }\n",
    );
    workspace.write("omp.c", "void run(void) {\n#pragma omp target\n;\n}\n");
    workspace.write("k.c", "int one(void) { return 1; }\n");
    workspace.write(
        "k.cu",
        "static __global__ void k() {}\nnamespace { struct S { S() { k<<<1, 1>>>(); } } s; }\n",
    );
    // No step may be a hit from an earlier version of the code.
    let env = format!("env = {{'TOKEN': '{}'}}", workspace.token);
    workspace.declare(&format!(
        "genrule(name = 'hip', srcs = ['k.hip', 'k.c', 'omp.c'], toolchain = '//rocm:5.7', cmd = {HIP:?}, {env})
genrule(name = 'nvcc', srcs = ['k.cu'], toolchain = ':cuda', cmd = {CUDA:?}, {env})"
    ));
    let run = workspace.build("//:hip //:nvcc");
    assert_eq!((run.ran("device-compile"), super::unsplit(&run).len()), (7, 0));
    let sums =
        FILES.map(|file| workspace.shell(&format!("sha256sum <hbuild-out/{file} | cut -c -16")));
    assert_eq!(GOLDEN.last(), Some(&(BEHAVIOUR_VERSION, &sums.each_ref().map(String::as_str)[..])));
}
