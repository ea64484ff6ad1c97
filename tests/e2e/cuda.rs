//! Calls of the real nvcc, and the rules that make them.

use crate::harness::{Host, Run, Workspace};
use crate::offload::{compiles, unsplit};

/// A workspace with `kernel.cu`, which defines no external symbol, and `main.cu`.
pub fn sources(workspace: Workspace) -> Workspace {
    // As many digits as a `long` holds.
    let token = workspace.token[4..].trim_start_matches('0');
    let launch = "struct Start { Start() { kernel<<<1, 1>>>(nullptr); } } start;";
    workspace.write(
        "src/kernel.cu",
        format!("namespace {{ __global__ void kernel(long *p) {{ *p = {token}; }} {launch} }}\n"),
    );
    workspace.write(
        "src/main.cu",
        format!("__global__ void other(long *p) {{ *p = -{token}; }}\nint main() {{}}\n"),
    );
    workspace
}

/// `//:x` runs `script` in its output folder, with `src` at `$S`.
fn scripted(script: &str) -> Workspace {
    let workspace = sources(Workspace::bare().with_cuda());
    let cmd = format!("S=$SRCS; cd $OUT\n{script}");
    workspace.declare(&format!(
        r#"genrule(name = "x", toolchain = ":cuda", srcs = ["src"], cmd = {cmd:?})"#
    ));
    workspace
}

/// How many of cicc and ptxas ran for `gpu`, and how many were cached.
pub fn device_steps(run: &Run, gpu: &str) -> [usize; 2] {
    ["ran", "cached"].map(|status| run.count("device-compile", Some(gpu), status))
}

#[test]
fn a_verbose_call_is_split_and_shows_the_commands_of_a_whole_one() {
    let workspace = scripted(
        r#"show() { nvcc -v -Xptxas -v -arch=sm_80 -frandom-seed=1 -c $S/kernel.cu "$@" 2>&1 | grep -v 'Compile time'; }
        mkdir /tmp/kept; show --keep --keep-dir /tmp/kept | sed s,/tmp/kept,/tmp/hbuild-plan,g >whole
        show >split; diff whole split"#,
    );
    let run = workspace.build("//:x");
    assert_eq!((device_steps(&run, "sm_80"), unsplit(&run)), ([2, 0], vec!["whole-compile"]));
    assert!(workspace.output("x/split").contains("ptxas info"));
}

/// The names hold nvcc's process id. The first call runs whole, and the second in place.
#[test]
fn an_unsplit_call_leaves_the_same_temporary_names_without_namespaces() {
    let [usual, translated] = [Host::Ordinary, Host::NoNamespaces].map(|host| {
        let workspace = scripted(
            r"nvcc -time /tmp/times -c $S/main.cu -o whole.o; nvcc -x cu -c - -o piped.o <$S/main.cu
            strings whole.o piped.o | grep tmpxft_ >names",
        );
        let workspace = workspace.on(host);
        assert_eq!(unsplit(&workspace.build("//:x")), ["whole-compile", "uncached-compile"]);
        workspace.output("x/names")
    });
    assert_eq!(usual, translated);
}

#[test]
fn a_call_can_stop_at_the_hosts_source() {
    let workspace = scripted("nvcc -cuda $S/main.cu -o main.ii");
    workspace.build("//:x");
    assert!(workspace.output("x/main.ii").contains("__cudaRegisterFatBinary"));
}

#[test]
fn split_output_is_what_nvcc_itself_writes() {
    // A call that keeps its temporary files runs whole, and so is the stock compiler.
    let workspace = scripted(
        r#"set -- -gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=compute_90 -frandom-seed=1 --threads 2
        mkdir whole split /tmp/kept
        build() {
            nvcc "$@" -dc $S/kernel.cu -o kernel.o -MMD -MP -DTEXT='"a b"'
            nvcc "$@" -rdc=true $S/main.cu kernel.o -o app
        }
        (cd whole; build "$@" --keep --keep-dir /tmp/kept)
        (cd split; build "$@")
        diff -r whole split
        cuobjdump --list-elf --list-ptx split/kernel.o >code"#,
    );
    let run = workspace.build("//:x");
    assert_eq!(unsplit(&run), ["whole-compile"; 2]);
    assert!(run.stderr.contains("by GPU target because of `--keep`"), "{}", run.stderr);
    assert_eq!([device_steps(&run, "sm_80"), device_steps(&run, "sm_90")], [[4, 0], [4, 0]]);
    assert_eq!(run.count("device-link", Some("sm_80"), "ran"), 1);
    let code = workspace.output("x/code");
    assert!(
        code.contains("sm_80.cubin") && code.contains("sm_90.ptx") && !code.contains("sm_90.cubin"),
        "{code}"
    );
}

#[test]
fn a_new_target_reruns_only_what_sees_the_list() {
    let workspace = scripted("nvcc -c $S/kernel.cu; nvcc -c $S/list.cu");
    workspace.write(
        "src/list.cu",
        format!("__device__ double list[] = {{__CUDA_ARCH_LIST__, {}.0}};\n", workspace.token),
    );
    assert_eq!(device_steps(&workspace.build("//:x --sm 80"), "sm_80"), [4, 0]);
    let more = workspace.build("//:x --sm 80,90");
    assert_eq!([device_steps(&more, "sm_80"), device_steps(&more, "sm_90")], [[2, 2], [4, 0]]);
    assert_eq!(unsplit(&more), [""; 0]);
}

#[test]
fn five_compiles_at_once_give_one_object() {
    // Each has a file time and a key of its own, so none is a hit for another.
    let workspace = sources(Workspace::bare().with_cuda());
    for number in 0..5 {
        let cmd = format!(
            "cp $SRCS /tmp; cd /tmp; sleep 0.{number}; LD_UNUSED={number} nvcc -dc kernel.cu -o $OUT/kernel.o"
        );
        workspace.declare(&format!(
            r#"genrule(name = "x{number}", namespace = "x", toolchain = ":cuda", srcs = ["src/kernel.cu"], cmd = {cmd:?})"#
        ));
    }
    let run = workspace.build("//:x0 //:x1 //:x2 //:x3 //:x4 --sm 80 -j 5");
    assert_eq!(device_steps(&run, "sm_80"), [10, 0]);
    assert!(run.report().outputs.values().all(|digest| digest == run.digest("//:x0")));
}

#[test]
fn one_source_compiled_twice_gets_two_module_ids() {
    let workspace = scripted(
        "for n in 1 2; do nvcc -dc -DN=$n $S/kernel.cu; mv kernel.o $n.o; done
        echo 'int main() {}' >main.cc; nvcc 1.o 2.o main.cc -o app",
    );
    assert_eq!(unsplit(&workspace.build("//:x --sm 80")), [""; 0]);
}

#[test]
fn nvcc_and_its_host_compiler_have_the_callers_surroundings() {
    let workspace = sources(Workspace::bare().with_cuda());
    workspace.write("wrap/usr/bin/wrapped", "#!/bin/sh\nexec ${WRAPPED:?} \"$@\"\n");
    workspace.chmod("wrap/usr/bin/wrapped", 0o755);
    let cmd = format!(
        "cd $OUT; echo 'int v{};' >a.cc; echo -arch=native >options
        nvcc -x c++ -E - -o - <a.cc | tail -n 1 | grep -v '^#' >piped
        WRAPPED=g++ nvcc -ccbin wrapped -c a.cc
        ! WRAPPED='g++ -march=native' nvcc -ccbin wrapped -c a.cc 2>wrapper
        ! nvcc -optf options -c a.cc 2>file",
        workspace.token
    );
    workspace.declare(&format!(
        r#"toolchain(name = "tools", layers = [":cuda", "wrap"])
genrule(name = "x", toolchain = ":tools", cmd = {cmd:?})"#
    ));
    assert_eq!(workspace.build("//:x -j 1").ran("host-compile"), 1);
    assert_eq!(workspace.output("x/piped"), workspace.output("x/a.cc"));
    assert!(workspace.output("x/wrapper").contains("`-march=native` would make"));
    assert!(workspace.output("x/file").contains("`-arch=native` would make"));
}

#[test]
fn errors_reach_the_user_and_the_builders_gpu_is_refused() {
    let workspace = scripted("nvcc $(cat $S/flags) -c $S/main.cu");
    workspace.write("src/flags", "-arch=native");
    workspace
        .run("//:x")
        .exits(1, &["`-arch=native` would make the result depend on this machine", "--sm"]);
    workspace.write("src/flags", "");
    workspace.write("src/main.cu", "#ifdef __CUDA_ARCH__\nint broken = nothing;\n#endif\n");
    workspace
        .run("//:x --sm 80")
        .exits(1, &["device-compile of src/main.cu for sm_80", "\"nothing\" is undefined"]);
}

#[test]
fn rules_link_device_code_across_libraries() {
    let workspace = Workspace::bare().with_cuda();
    workspace.declare(
        r#"cuda_library(name = "twice", srcs = ["twice.cu"], hdrs = ["twice.h"], defines = ["PAIR=1,2"], rdc = True, toolchain = ":cuda")
cuda_binary(name = "app", srcs = ["app.cu", "main.cpp"], deps = [":twice"], rdc = True, toolchain = ":cuda")
genrule(name = "x", deps = [":app"], toolchain = ":cuda", cmd = "app >$OUT/said; cuobjdump -lelf $(command -v app) >$OUT/code")"#,
    );
    workspace.write("twice.h", "__device__ double twice(double);\n");
    workspace.write(
        "twice.cu",
        format!("__device__ double twice(double x) {{ return 2 * x + {}.0; }}\n", workspace.token),
    );
    workspace.write(
        "app.cu",
        "#include \"twice.h\"\n__global__ void kernel(double *p) { *p = twice(*p); }\n",
    );
    workspace.write(
        "main.cpp",
        "#include <cstdio>\n#include <cuda_runtime.h>\nint main() { printf(\"%d %d %s\", PAIR, cudaGetErrorName(cudaSuccess)); }\n",
    );
    workspace.run("//:app").exits(2, &["CUDA code needs a GPU target", "--sm 90"]);
    let run = workspace.build("//:x --sm 80,90");
    assert_eq!((run.ran("device-link"), unsplit(&run)), (2, vec![]));
    assert_eq!(workspace.output("x/said"), "1 2 cudaSuccess");
    assert!(["sm_80", "sm_90"].iter().all(|gpu| workspace.output("x/code").contains(gpu)));
}

#[test]
fn a_cmake_project_is_built_per_target() {
    let workspace = sources(Workspace::bare().with_cuda());
    workspace.declare(r#"cmake(name = "app", src = "src", toolchain = ":cuda")"#);
    workspace.write(
        "src/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)
        project(app LANGUAGES CUDA)
        find_package(CUDAToolkit REQUIRED)
        add_executable(app main.cu)
        set_target_properties(app PROPERTIES CUDA_SEPARABLE_COMPILATION ON)
        install(TARGETS app)\n",
    );
    assert_eq!(unsplit(&workspace.build("//:app --sm 80")), [""; 0]);
    let more = workspace.build("//:app --sm 80,90");
    assert_eq!([device_steps(&more, "sm_80"), device_steps(&more, "sm_90")], [[0, 2], [2, 0]]);
    workspace.write("src/README", "");
    let again = workspace.build("//:app --sm 80,90");
    assert_eq!((again.ran("configure"), again.ran("build"), compiles(&again)), (0, 0, 0));
    assert_eq!(again.digest("//:app"), more.digest("//:app"));
}

#[test]
fn families_and_cmake_s_spellings_are_split_named_and_checked() {
    let workspace = scripted(
        r#"mkdir /tmp/kept; set -- -frandom-seed=1 -c $S/kernel.cu
        nvcc "$@" -o /tmp/whole.o --keep --keep-dir /tmp/kept; nvcc "$@" -o k.o; cmp k.o /tmp/whole.o"#,
    );
    let run = workspace.build("//:x --sm sm_100f;90a-real;80-virtual");
    let steps = ["sm_80", "sm_90a", "sm_100f"].map(|gpu| device_steps(&run, gpu));
    assert_eq!(steps, [[1, 0], [2, 0], [2, 0]]);
    let targets = |file: &str| {
        let found = workspace.build(&format!("inspect {file}")).stdout;
        let is_target = |word: &&str| word.starts_with("sm_") || word.starts_with("compute_");
        found.split_whitespace().filter(is_target).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(targets("hbuild-out/x/k.o"), "compute_100f compute_80 sm_100f sm_90a");

    workspace.declare(
        r#"
genrule(name = "bare", toolchain = ":cuda", srcs = ["src"], cmd = "nvcc -cubin -arch=sm_100f $SRCS/main.cu -o $OUT/a.cubin")
make(name = "some", toolchain = ":cuda", src = "src", outputs = {"main.o": "lib"}, supported_sm = ["sm_90a-real", "compute_80"])
"#,
    );
    workspace.write("src/Makefile", "main.o: main.cu\n\tnvcc $(NVCC_GENCODE) -c $<\n");
    workspace.build("//:bare --sm 100f");
    assert_eq!(targets("hbuild-out/bare/a.cubin"), "sm_100f");
    workspace.run("//:bare --sm 100f-virtual").exits(2, &["lacks compute_100f"]);
    workspace.build("//:some --sm 80-real,80-virtual,90a-real").exits(0, &["not support 80-real"]);
    assert_eq!(targets("hbuild-out/some"), "compute_80 sm_90a");
}
