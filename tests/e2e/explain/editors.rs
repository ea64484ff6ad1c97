//! `compile_commands.json`, as the real clangd reads it.

use std::process::Command;

use crate::harness::Workspace;
use crate::remote::peers::tool;

const KERNEL: &str = r#"#include <vector>
#include "generated.h"
__global__ void scale(float* values) {
    __shared__ float first;
    first = sqrtf(values[threadIdx.x]) + generated + FROM_FLAGS;
    __syncthreads();
    atomicAdd(values, first);
}
void start() { std::vector<float> values(2); scale<<<1, 2>>>(values.data()); }
"#;

/// Builds the `kernel` of a project in `language` as `init` would set it up, and has clangd read it.
fn is_read_without_errors(
    ws: &Workspace,
    language: &str,
    kernel: &str,
    toolchain: &str,
    flags: &str,
) {
    ws.declare(&format!(
        r#"folder(name = "source", exclude = ["BUILD", "hbuild.*", "*.json", "rocm"])
cmake(name = "p", src = ":source", toolchain = "{toolchain}", take_binaries = True)"#
    ));
    ws.write(
        "CMakeLists.txt",
        format!(
            r#"cmake_minimum_required(VERSION 3.25)
            project(p {language})
            add_custom_command(OUTPUT generated.h COMMAND echo "const int generated = 1;" > generated.h VERBATIM)
            add_library(p {kernel} generated.h)
            target_include_directories(p PRIVATE ${{CMAKE_BINARY_DIR}})
            target_compile_options(p PRIVATE {flags})"#
        ),
    );
    let errors = || {
        let mut clangd = Command::new(tool("clangd"));
        clangd.arg(format!("--check={kernel}")).arg("--check-lines=1").current_dir(&ws.root);
        let said = String::from_utf8(clangd.output().unwrap().stderr).unwrap();
        assert!(said.contains("Compile command from CDB"), "{said}");
        said.lines().filter(|line| line.starts_with("E[")).collect::<Vec<_>>().join("\n")
    };
    ws.build("compile-commands :p --gfx gfx90a,gfx1030 --sm 80");
    assert_eq!(errors(), "");
    ws.write(kernel, ws.read(kernel).replace("atomicAdd", "absent"));
    assert!(errors().contains("undeclared identifier 'absent'"), "{}", errors());
}

#[test]
fn clangd_reads_hip() {
    let ws = Workspace::bare().with_rocm(&["5.7"]);
    ws.write("gpu/k.hip", format!("#include <hip/hip_runtime.h>\n{KERNEL}"));
    is_read_without_errors(&ws, "HIP", "gpu/k.hip", "//rocm:5.7", "-DFROM_FLAGS=1");
}

#[test]
fn clangd_reads_cuda() {
    let ws = Workspace::bare().with_cuda();
    ws.write("gpu/k.cu", KERNEL);
    let flags = "--extended-lambda -lineinfo -Xcompiler=-Wall,-DFROM_FLAGS=1";
    is_read_without_errors(&ws, "CUDA", "gpu/k.cu", ":cuda", flags);
}
