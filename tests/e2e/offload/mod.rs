//! Compiler calls inside a build, with the real compilers of both ROCm versions.

mod calls;
mod clang_cuda;
mod differential;
mod edits;
mod faithful;
mod forced;
mod golden;
mod ids;
mod inputs;
mod new_driver;
mod openmp;
mod spirv;
mod stock;
mod stores;
mod targets;
mod variables;

use crate::harness::{Run, Workspace};

/// Makes a test of `$body` for each ROCm version.
macro_rules! on_both_versions {
    ($($body:ident),*) => {$(
        mod $body {
            #[test]
            fn rocm_5_7() {
                super::$body("5.7");
            }

            #[test]
            fn rocm_7_2() {
                super::$body("7.2");
            }
        }
    )*};
}
use on_both_versions;

/// A HIP source for [`scripted`] that needs none of the runtime's headers.
const KERNEL: &str = r#"#include "token.h"
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
static __attribute__((device)) int own;
void *address() { return &own; }
__attribute__((global)) void kernel(int *p) { *p = token[*p] + ++own; }
"#;

/// A workspace whose target `//:x` runs `script` in its output folder, with `src` at `$S`.
fn scripted(version: &str, script: &str) -> Workspace {
    let workspace = Workspace::bare().with_rocm(&[version]);
    workspace
        .write("src/token.h", format!("static const char token[] = \"{}\";\n", workspace.token));
    set_script(&workspace, version, script);
    workspace
}

fn set_script(workspace: &Workspace, version: &str, script: &str) {
    let cmd = format!("S=$(realpath $SRCS); cd $OUT\n{script}");
    let rule = format!(
        r#"genrule(name = "x", toolchain = "//rocm:{version}", srcs = ["src"], cmd = {cmd:?})"#
    );
    workspace.write("BUILD", rule);
}

/// A workspace whose target `//:lib` is a CMake project with a shared library of relocatable
/// device code, made from `kernel.cpp` and `host.cpp`.
pub fn library(version: &str) -> Workspace {
    let workspace = Workspace::bare().with_rocm(&[version]);
    workspace.declare(&format!(
        r#"cmake(name = "lib", src = "src", toolchain = "//rocm:{version}", defines = {{"CMAKE_CXX_COMPILER": "hipcc"}})"#
    ));
    workspace.write(
        "src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)
        project(lib LANGUAGES CXX)
        find_package(hip REQUIRED)
        file(GLOB sources *.cpp)
        add_library(lib SHARED ${sources})
        target_compile_options(lib PRIVATE -fgpu-rdc)
        target_link_libraries(lib PRIVATE hip::device -fgpu-rdc)
        install(TARGETS lib DESTINATION lib)\n",
    );
    let kernel = format!(
        "#include <hip/hip_runtime.h>
        __device__ long scale(long);
        __global__ void kernel(long *p) {{ *p = scale({}); }}
        void launch(long *p) {{ kernel<<<1, 1>>>(p); }}\n",
        &workspace.token[4..].trim_start_matches('0')
    );
    workspace.write("src/kernel.cpp", kernel);
    write_host(&workspace, 1);
    workspace
}

fn write_host(workspace: &Workspace, answer: u32) {
    let device = "__attribute__((device)) long scale(long x) { return 3 * x; }";
    let host = format!("const char *answer() {{ return \"{} {answer}\"; }}", workspace.token);
    workspace.write("src/host.cpp", format!("{device}\n{host}\n"));
}

/// How many compiles of any kind ran.
pub fn compiles(run: &Run) -> usize {
    let actions = run.report().actions.iter();
    actions.filter(|action| action.kind.ends_with("-compile") && action.status == "ran").count()
}

/// The kinds of the calls that were not split, or not cached.
pub fn unsplit(run: &Run) -> Vec<&str> {
    let kinds = run.report().actions.iter().map(|action| action.kind.as_str());
    kinds.filter(|kind| kind.starts_with("whole-") || kind.starts_with("uncached-")).collect()
}
