//! A CMake recipe for both vendors' GPUs, with the paths that Arch has for their tools.

use super::{edit, member, package, recipe};
use crate::harness::Workspace;
use crate::offload::compiles;
use crate::scheduling::end_in_turn;
use crate::uncaught::generators;

const PROJECT: &str = r#"cmake_minimum_required(VERSION 3.21)
project(demo CXX)
find_package(hip REQUIRED)
include(GNUInstallDirs)
add_library(demo SHARED demo.cpp)
target_link_libraries(demo hip::device)
install(TARGETS demo)
file(WRITE ${CMAKE_BINARY_DIR}/said "${WORD}")
"#;

const BODY: &str = r#"source=(CMakeLists.txt demo.cpp demo.cu) sha256sums=(SKIP SKIP SKIP)
build() {
  export HIPCC_COMPILE_FLAGS_APPEND="-parallel-jobs=$(nproc)"
  cmake -S . -B build -D WORD=recipe -D CMAKE_INSTALL_PREFIX=/opt/rocm -D hip_DIR=/opt/rocm/lib/cmake/hip \
    -D CMAKE_CXX_COMPILER=/opt/rocm/llvm/bin/amdclang++ -D CMAKE_CXX_FLAGS="$CXXFLAGS -fcf-protection=none"
  cmake --build build -j $(nproc)
  /opt/rocm/bin/hipcc --cuda-device-only -c demo.cpp -o device.o
  echo 'int c;' > c.c; /opt/rocm/lib/llvm/bin/amdclang -c c.c
  /opt/cuda/bin/nvcc --threads $(nproc) -c demo.cu -o cuda.o
  rocm-supported-gfx -e gfx90a > targets
}
package() { DESTDIR="$pkgdir" cmake --install build; cp build/said targets cuda.o "$pkgdir"; }"#;

fn with_gpu_tools() -> Workspace {
    let ws = Workspace::bare().with_shared_store();
    ws.declare("makepkg_toolchain(name = 'tools', rocm = '5.7', cuda = '13.0')");
    ws
}

#[test]
fn the_custom_commands_of_a_recipe_each_take_a_core() {
    let ws = with_gpu_tools();
    let sleeper = format!("sleep 9999.{}", ws.token);
    ws.write("demo/CMakeLists.txt", generators("a b c d", &format!("{sleeper} || true")));
    let body = "source=(CMakeLists.txt) sha256sums=(SKIP)
        build() { cmake -G Ninja -S . -B build; cmake --build build; }
        package() { :; }";
    recipe(&ws, "demo", body, "");
    ws.build("lock");
    recipe(&ws, "unpacked", "package() { :; }", "");
    ws.build("//unpacked");
    assert_eq!(end_in_turn(ws.start("//demo -j 2"), &sleeper, 2, 4).ran("build"), 1);
}

#[test]
fn a_build_folder_is_configured_by_the_recipes_own_cmake_call() {
    let ws = with_gpu_tools();
    let project =
        "cmake_minimum_required(VERSION 3.21)\nproject(demo C)\nadd_executable(demo demo.c)\n";
    ws.write("demo/CMakeLists.txt", project);
    ws.write("demo/demo.c", format!("int main() {{ return WORD; }} // {}\n", ws.token));
    let body = "source=(CMakeLists.txt demo.c) sha256sums=(SKIP SKIP)
        build() { cmake -S . -B build -D CMAKE_C_FLAGS=-DWORD=3; cmake --build build; }
        package() { :; }";
    recipe(&ws, "demo", body, "");
    ws.build("lock");
    ws.develop("//demo", "test ! -e demo && cmake --build . && ./demo").exits(3, &[]);
    edit(&ws, "demo/demo.c", "WORD", "2 * WORD");
    ws.develop("//demo", "cmake --build . && ./demo").exits(6, &[]);
    assert_eq!(compiles(&ws.build("//demo")), 0);
}

#[test]
fn gpu_targets_reach_a_recipe_that_leaves_them_open() {
    let ws = with_gpu_tools();
    let kernel = format!("__global__ void k{}(int *x) {{ *x = 1; }}\n", ws.token);
    ws.write("demo/CMakeLists.txt", format!("{PROJECT}# {}\n", ws.token));
    ws.write("demo/demo.cpp", format!("#include <hip/hip_runtime.h>\n{kernel}"));
    ws.write("demo/demo.cu", kernel);
    recipe(&ws, "demo", BODY, "defines = {'WORD': 'rule'}");
    ws.build("lock");
    let build = "//demo --gfx gfx90a,gfx1030 --sm 80";
    let first = ws.build(build);
    assert!(first.count("device-compile", Some("gfx1030"), "ran") > 0);
    let file = package("demo", "demo-1.0-1");
    assert_eq!([member(&ws, &file, "said"), member(&ws, &file, "targets")], ["rule", "gfx1030"]);
    let found = ws.build(&format!("inspect {file}")).stdout;
    let expected = ["opt/rocm/lib/libdemo.so", "gfx1030", "gfx90a", "sm_80"];
    assert!(expected.iter().all(|it| found.contains(it)) && !found.contains("gfx906"), "{found}");

    edit(&ws, "demo/PKGBUILD", "pkgrel=1", "pkgrel=2");
    let second = ws.build(build);
    assert_eq!(
        (second.ran("build"), second.ran("host-compile"), second.ran("device-compile")),
        (1, 0, 0)
    );
    assert_eq!((first.ran("generate"), second.count("generate", None, "cached")), (1, 1));

    edit(
        &ws,
        "demo/CMakeLists.txt",
        "find_package",
        "set(GPU_TARGETS gfx90a CACHE STRING \"\" FORCE)\nfind_package",
    );
    let fixed = ws.run(build).exits(2, &["libdemo.so has gfx90a", "this call built for gfx90a:"]);
    assert_eq!(fixed.ran("device-compile"), 0);
    ws.run(build).exits(2, &["it lacks gfx1030", "--offload-arch=gfx90a"]);
    edit(&ws, "demo/BUILD", "defines", "force_gpus = True, defines");
    assert_eq!(ws.build(build).count("device-compile", Some("gfx906"), "ran"), 0);
}

#[test]
fn the_requested_targets_win_over_a_recipe_s_lists() {
    let ws = with_gpu_tools();
    let cases = [
        ("GPU_ARCHS", "gfx908;gfx942", "gfx1030;gfx90a"),
        (
            "GPU_TARGETS:STRING",
            "$(rocm-supported-gfx);gfx90a:xnack+;gfx90a:xnack-",
            "gfx1030;gfx90a",
        ),
        ("Tensile_ARCHITECTURE", "all", "gfx1030;gfx90a"),
        ("PYTORCH_ROCM_ARCH", "gfx900,gfx906", "gfx1030,gfx90a"),
        ("CMAKE_CUDA_ARCHITECTURES", "52-real;90-virtual", "80;100a"),
        ("CUDA_ARCH_BIN", "5.2 9.0+PTX", "8.0 10.0a"),
        ("MAGMA_GPU_TARGET", "sm_52 sm_60", "sm_80 sm_100a"),
        ("EXCLUDED_GPU_ARCHS", "gfx803", "gfx803"),
        ("HIP_TARGET", "hip::device", "hip::device"),
    ];
    let name = |typed: &'static str| typed.split(':').next().unwrap();
    let variables = cases.map(|(typed, ..)| format!("${{{}}}", name(typed))).join("|");
    let project = format!(
        "cmake_minimum_required(VERSION 3.21)\nproject(demo NONE)\nfile(APPEND said \"{variables}\\n\")
        message(WARNING \"MPI is missing, and so the feature that needs it is left out of this build of ours\")"
    );
    ws.write("demo/CMakeLists.txt", project);
    let body = format!(
        r#"source=(CMakeLists.txt) sha256sums=(SKIP)
        build() {{
          cp -L CMakeLists.txt copy; mv copy CMakeLists.txt
          cmake -B b {}
          cmake -B only-gfx906 -DGPU_ARCHS=gfx906
          echo 'all: ; echo $(AMDGPU_TARGETS) >> said' > own.mk; make -f own.mk AMDGPU_TARGETS=gfx906
        }}
        package() {{ cp said "$pkgdir"; }}"#,
        cases.map(|(typed, own, _)| format!("-D {typed}=\"{own}\"")).join(" ")
    );
    recipe(&ws, "demo", &body, "gpus = []");
    ws.build("lock");
    let warning = "(message): MPI is missing, and so the feature that needs it is left out of this build of ours";
    ws.run("//demo --gfx gfx90a,gfx1030 --sm 80,100a").exits(0, &[warning]);
    let said = member(&ws, &package("demo", "demo-1.0-1"), "said");
    let lines = Vec::from_iter(said.lines());
    assert_eq!(lines[0], cases.map(|(.., won)| won).join("|"));
    assert_eq!((&lines[1][..7], lines[2]), ("gfx906|", "gfx1030,gfx90a"));
}

#[test]
fn defines_reach_cmake_however_it_is_called() {
    let ws = with_gpu_tools();
    let project = |more: &str| {
        format!(
            "cmake_minimum_required(VERSION 3.21)
            project(demo NONE)
            file(WRITE ${{CMAKE_BINARY_DIR}}/said \"[${{WORD}}]\")
            {more}\n"
        )
    };
    let external = "include(ExternalProject)
        ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner BINARY_DIR inner INSTALL_COMMAND true)";
    ws.write("demo/outer.txt", project(external));
    ws.write("demo/inner.txt", project(""));
    let body = r#"source=(outer.txt inner.txt) sha256sums=(SKIP SKIP)
        build() {
          cp outer.txt CMakeLists.txt; install -D inner.txt inner/CMakeLists.txt
          cmake -B a -D WORD=recipe -G Ninja; ninja -C a
          env A=1 cmake -B b -D WORD=recipe --no-warn-unused-cli
          /bin/cmake -B c -D WORD=recipe
          echo 'all: ; cmake -B d -D WORD=recipe' > Makefile; make
        }
        package() { cat {a,b,c,d,a/inner}/said > "$pkgdir/said"; }"#;
    recipe(&ws, "demo", body, "defines = {'WORD': 'rule', 'WROD': 'x'}");
    recipe(&ws, "other", "package() { :; }", "defines = {'WORD': 'rule'}");
    ws.build("lock");
    let run = ws.run("//demo").exits(0, &["does not use `WROD`"]);
    assert!(!run.stderr.contains("`WORD`"), "{}", run.stderr);
    assert_eq!(member(&ws, &package("demo", "demo-1.0-1"), "said"), "[rule][rule][rule][rule][]");
    ws.run("//other").exits(1, &["nothing took these `defines`: WORD"]);
}
