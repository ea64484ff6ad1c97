//! Toolchains for an old glibc, and the libraries that a toolchain names. They share one lock, since
//! reading conda-forge's index takes longer than their builds.

use std::sync::LazyLock;

use crate::harness::Workspace;
use crate::offload::unsplit;
use crate::toolchains::add_layout;

/// libdeflate lies where conda-forge has NCCL and MPI, at a hundredth of their size.
const TOOLCHAINS: &str = r#"
rocm_toolchain(name = "rocm", version = "5.7", glibc = "2.28")
cuda_toolchain(name = "cuda", version = "13.2", glibc = "2.28", conda_packages = ["cuda-nvml-dev", "libdeflate"], packages = ["libopenmpi-dev"])
conda_packages(name = "hip-runtime", packages = ["hip-runtime-amd=6.3"])
"#;

fn workspace() -> Workspace {
    static LOCK: LazyLock<String> = LazyLock::new(|| {
        let first = Workspace::bare().with_shared_store();
        first.declare(TOOLCHAINS);
        first.build("lock");
        first.read("hbuild.lock")
    });
    let ws = Workspace::new().with_shared_store();
    ws.declare(TOOLCHAINS);
    ws.write("hbuild.lock", &*LOCK);
    ws
}

/// Each line needs what a newer glibc or libstdc++ has changed, or has moved into libc.
const LIBRARY: &str = r#"#include <charconv>
#include <cmath>
#include <filesystem>
#include <ostream>
#include <random>
#include <thread>
void work(std::ostream& out, int one) {
    char text[9] = {};
    one *= std::random_device().entropy() >= 0;
    std::thread([&] { std::to_chars(text, text + 8, std::fmod(one * 2.5, 2)); }).join();
    out << text << ' ' << strtol("7", nullptr, 10) << ' ';
    out << std::filesystem::file_size("/none");
}
"#;

/// The stream and the error's category work only if the library has no libstdc++ of its own.
const PROGRAM: &str = r#"#include <iostream>
#include <system_error>
void work(std::ostream&, int);
__global__ void kernel(long* p) { *p = TOKEN; }
int main(int count, char**) {
    try { work(std::cout, count); } catch (const std::system_error& error) {
        std::cout << (error.code() == std::errc::no_such_file_or_directory);
    }
    std::cout << ' ' << ERROR_NAME;
}
"#;

/// Builds that no rule can give an option.
const BY_HAND: &str = r#"cd $OUT; mkdir bin
echo '#include <mutex>
int main() { std::once_flag flag; std::call_once(flag, [] {}); }' >/tmp/once.cc
env -i PATH=/usr/bin g++ -O2 -flto /tmp/once.cc -o bin/once
echo '#include <stdio.h>
int main() { int n; sscanf("2", "%d", &n);
#pragma omp parallel num_threads(n)
putchar(120); }' | /usr/bin/cc -fopenmp -xc - -o bin/openmp
echo $HBUILD_GLIBC >version; cp -R /opt/glibc-2.28/lib lib64; ln -s lib64 lib"#;

#[test]
fn programs_load_in_a_root_that_has_only_the_old_glibc_and_the_gpus_runtime() {
    let ws = workspace();
    ws.write("work.cpp", LIBRARY);
    let program = PROGRAM.replace("TOKEN", ws.token[4..].trim_start_matches('0'));
    ws.write("on-cuda.cu", program.replace("ERROR_NAME", "cudaGetErrorName(cudaSuccess)"));
    let program = program.replace("ERROR_NAME", "hipGetErrorName(hipSuccess)");
    ws.write("on-rocm.hip", format!("#include <hip/hip_runtime.h>\n{program}"));
    // Debian's HIP runtime needs a newer glibc. conda-forge has only later releases, whose interface
    // includes that of 5.7, and brings the libstdc++ that they need.
    let check = "cd $OUT; once; openmp >openmp; on-cuda >cuda; /lib64/libc.so.6 >libc
        ln -s /opt/conda/lib/libamdhip64.so.6 /tmp/libamdhip64.so.5
        LD_LIBRARY_PATH=/tmp:/opt/conda/lib on-rocm >rocm";
    ws.declare(&format!(
        r#"[cc_library(name = "for-" + it, srcs = ["work.cpp"], copts = ["-std=c++20"], linkopts = ["-Wl,--no-undefined"], shared = True, toolchain = ":" + it) for it in ["cuda", "rocm"]]
cuda_binary(name = "on-cuda", srcs = ["on-cuda.cu"], deps = [":for-cuda"], toolchain = ":cuda")
hip_binary(name = "on-rocm", srcs = ["on-rocm.hip"], deps = [":for-rocm"], toolchain = ":rocm")
genrule(name = "by-hand", toolchain = ":cuda", cmd = {BY_HAND:?})
genrule(name = "files", srcs = [":by-hand"], toolchain = "//tools:sh", cmd = "mkdir $OUT/usr; cd $SRCS; cp -R bin $OUT/usr; cp -RP lib lib64 $OUT")
toolchain(name = "old", layers = ["//tools:sh", ":files", ":hip-runtime"])
genrule(name = "loaded", deps = [":on-cuda", ":on-rocm"], toolchain = ":old", env = {{"LD_LIBRARY_PATH": "/lib64"}}, cmd = {check:?})"#
    ));
    let run = ws.build(":loaded :by-hand --gfx gfx90a --sm 90");
    assert!(ws.output("loaded/libc").contains("release version 2.28"));
    let said = ["cuda", "rocm", "openmp"].map(|name| ws.output(&format!("loaded/{name}")));
    assert_eq!(said, ["0.5 7 1 cudaSuccess", "0.5 7 1 hipSuccess", "xx"]);
    assert_eq!(ws.output("by-hand/version"), "2.28\n");
    let compiles = ["gfx90a", "sm_90"].map(|gpu| run.count("device-compile", Some(gpu), "ran"));
    assert_eq!((compiles, unsplit(&run)), ([1, 2], vec![]));
}

#[test]
fn named_libraries_need_no_options_and_cmake_takes_a_family_of_gpus() {
    let ws = workspace();
    ws.write(
        "src/main.c",
        r#"#include <libdeflate.h>
#include <mpi.h>
#include <nvml.h>
#include <stdio.h>
int main(void) {
    int major, minor;
    MPI_Get_version(&major, &minor);
    printf("%d %x %d", major >= 3, libdeflate_crc32(0, "a", 1), nvmlShutdown() != NVML_SUCCESS);
}
"#,
    );
    ws.write("src/driver.cu", "#include <cuda.h>\n__global__ void k() {}\nextern \"C\" int start() { return cuInit(0); }\n");
    ws.write("src/user.c", "int start(void);\nint main(void) { return start(); }\n");
    ws.write(
        "src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)
        project(p C CUDA)
        find_library(DEFLATE deflate REQUIRED)
        add_library(driver SHARED driver.cu)
        target_link_libraries(driver PRIVATE cuda)
        add_executable(user user.c)
        target_link_libraries(user driver)
        install(TARGETS driver user)\n",
    );
    ws.declare(
        r#"cc_binary(name = "main", srcs = ["src/main.c"], linkopts = ["-ldeflate", "-lmpi", "-lnvidia-ml"], toolchain = ":cuda")
cmake(name = "project", src = "src", toolchain = ":cuda")"#,
    );
    // Without a driver, NVML's stub prints a notice first.
    assert!(ws.build("run :main").stdout.ends_with("1 e8b7be43 1"));
    ws.build(":project --sm 100f");
    assert!(ws.build("inspect hbuild-out/project").stdout.contains("sm_100f"));
}

#[test]
fn only_a_known_glibc_of_a_whole_system_can_be_chosen() {
    for (rule, error) in [
        ("rocm_toolchain(name = 'x', version = '5.7', glibc = '2.17')", "write \"2.28\""),
        ("cuda_toolchain(name = 'x', glibc = '2.28', system = False)", "no glibc to choose"),
    ] {
        let ws = Workspace::bare();
        ws.declare(rule);
        ws.run("lock").exits(2, &[error]);
    }

    let ws = Workspace::new();
    add_layout(&ws);
    ws.declare(
        "oci_image(name = 'image', layout = 'image')
toolchain(name = 'old', layers = [], env = {'HBUILD_GLIBC': '2.28'})
toolchain(name = 'mixed', layers = [':old', ':image'])",
    );
    ws.run(":mixed").exits(2, &["another layer than //:old, and would not build for glibc 2.28"]);
}
