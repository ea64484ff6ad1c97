//! ROCm and CUDA in the layouts of their vendors. The compilers are those of the usual toolchains,
//! repacked, and the servers are on loopback.

use pgp::composed::{CleartextSignedMessage, KeyType, SecretKeyParamsBuilder};
use pgp::types::Password;

use crate::harness::{Server, Workspace};
use crate::offload::unsplit;
use crate::toolchains::{add_layout, measure};

/// Makes an installation of ROCm as AMD lays it out. Its Clang is a link to Debian's, which has no HIP
/// beside it.
const REPACK: &str = r#"cd $OUT; mkdir -p amdgcn bin include lib/llvm/bin share
cp /usr/bin/hipcc /usr/bin/hipcc.pl /usr/bin/hipvars.pm bin; cp -RL /usr/share/hip share
cp -RL /usr/include/hip /usr/include/hsa include; cp -RL /opt/rocm/amdgcn/bitcode amdgcn
cp -P /opt/rocm/lib/libamdhip64.so* lib; ln -s /usr/lib/llvm-17/bin/llvm-objcopy lib/llvm/bin
for name in clang clang++ clang++-17; do ln -s /usr/lib/llvm-17/bin/clang lib/llvm/bin/$name; done"#;

/// Gives the same bytes in each run, so that the shared store does not grow.
const TAR: &str = "tar --sort=name --mtime=@0 -cf";

/// What that Clang and those libraries need of Debian.
const BENEATH: [&str; 6] =
    ["clang-17", "clang-tools-17", "libamd-comgr2", "llvm-17", "libhsa-runtime64-1", "lld-17"];

/// Has the two kinds of call that AMD's scripts make: one with a computed priority, and one in a loop.
const POSTINST: &str = r#"#!/bin/bash
link() {
    score=$((6 * 14 + 4))
    update-alternatives --install "/opt/rocm" "rocm" "/opt/rocm-6.4.4" "$score"
    programs=(
        absent
        hipcc
    )
    for it in "${programs[@]}"
    do
        update-alternatives --install /usr/bin/"$it" "$it" \
            /opt/rocm-6.4.4/bin/"$it" "$score"
    done
}
link
"#;

/// A workspace with a HIP program, and that installation in the folder `../rocm`.
fn with_repacked_rocm() -> Workspace {
    let maker = Workspace::bare().with_rocm(&["5.7"]);
    maker.declare(&format!("genrule(name = 'tree', toolchain = '//rocm:5.7', cmd = {REPACK:?})"));
    maker.build(":tree");
    let ws = Workspace::bare().with_shared_store();
    let tree = maker.path("hbuild-out/tree/");
    ws.shell(&format!("cp -RP '{}' ../rocm; chmod -R u+w ../rocm", tree.display()));
    ws.write(
        "kernel.hip",
        format!(
            "#include <hip/hip_runtime.h>\n__global__ void k(double* p) {{ *p = {}.0; }}\n",
            ws.token
        ),
    );
    ws.write("main.c", "#include <hip/hip_runtime_api.h>\nint puts(const char*);\nint main(void) { puts(hipGetErrorName(hipSuccess)); }\n");
    ws
}

/// Builds with a HIP rule, and with a `hipcc` that is told no target.
fn builds_hip(ws: &Workspace, toolchain: &str) {
    ws.declare(&format!(
        r#"hip_library(name = "kernel", srcs = ["kernel.hip"], toolchain = "{toolchain}")
cc_binary(name = "app", srcs = ["main.c"], deps = [":kernel"], toolchain = "{toolchain}")
genrule(name = "call", srcs = ["kernel.hip"], deps = [":app"], toolchain = "{toolchain}",
    cmd = "hipcc -c $SRCS -o $OUT/kernel.o; echo $(app) $(which hipcc) $ROCM_PATH $HIPCXX $HCC_AMDGPU_TARGET >$OUT/said")"#
    ));
    let run = ws.build(":call --gfx gfx1030");
    assert_eq!((run.count("device-compile", Some("gfx1030"), "ran"), unsplit(&run)), (2, vec![]));
    let said = "hipSuccess /opt/rocm/bin/hipcc /opt/rocm /opt/rocm/llvm/bin/clang++ gfx1030\n";
    assert_eq!(ws.output("call/said"), said);
}

/// Publishes a package of the folder `files` for Ubuntu 24.04, and gives its entry in the index.
fn add_package(ws: &Workspace, name: &str, depends: &str, files: &str) -> String {
    let control = format!("Package: {name}\nVersion: 1\nArchitecture: all\nDepends: {depends}\n");
    ws.write("../control/control", &control);
    ws.write("../control/postinst", POSTINST);
    ws.shell(&format!(
        "cd ..; mkdir -p {files}; {TAR} control.tar -C control .; {TAR} data.tar -C {files} ."
    ));
    let mut deb = ar::Builder::new(Vec::new());
    ws.write("../debian-binary", "2.0\n");
    for part in ["debian-binary", "control.tar", "data.tar"] {
        let content = fs_err::read(ws.outside(part)).unwrap();
        deb.append(&ar::Header::new(part.into(), content.len() as u64), &content[..]).unwrap();
    }
    let file = format!("../served/apt/6.4.4/{name}.deb");
    ws.write(&file, deb.into_inner().unwrap());
    let (sha256, size) = measure(ws, &file);
    format!("{control}Filename: {name}.deb\nSize: {size}\nSHA256: {sha256}\n\n")
}

/// Signs `index` with a new key, which is then in `key.asc`.
fn publish(ws: &Workspace, index: &str) {
    let suite = "../served/apt/6.4.4/dists/noble";
    let cpu = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let name = format!("main/binary-{cpu}/Packages");
    ws.write(format!("{suite}/{name}"), index);
    let (sha256, size) = measure(ws, &format!("{suite}/{name}"));
    let release = format!("Codename: noble\nSHA256:\n {sha256} {size} {name}\n");
    let mut key = SecretKeyParamsBuilder::default();
    key.key_type(KeyType::Ed25519Legacy).can_sign(true).primary_user_id("Test".to_owned());
    let key = key.build().unwrap().generate(rand::thread_rng()).unwrap();
    let signed =
        CleartextSignedMessage::sign(rand::thread_rng(), &release, &*key, &Password::empty());
    ws.write(format!("{suite}/InRelease"), signed.unwrap().to_armored_bytes(None.into()).unwrap());
    ws.write("key.asc", key.to_public_key().to_armored_bytes(None.into()).unwrap());
}

#[test]
fn amds_release_comes_from_its_apt_repository() {
    let ws = with_repacked_rocm();
    ws.shell("cd ..; ln -s lib/llvm rocm/llvm; mkdir -p files/opt; mv rocm files/opt/rocm-6.4.4");
    let depends = BENEATH.join(", ") + ", libstdc++-5-dev | libstdc++-11-dev, libdrm2-amdgpu";
    let index = add_package(&ws, "rocm-llvm", &depends, "files")
        + &add_package(&ws, "hipcc", "rocm-llvm", "none")
        + &add_package(&ws, "rocm-hip-runtime-dev", "hipcc", "none");
    publish(&ws, &index);
    ws.shell("cp key.asc ../served/rocm.gpg.key");
    let server = Server::start(ws.outside("served"));

    ws.write("BUILD", "rocm_toolchain(name = 'rocm', version = '6.4.4')");
    ws.run("lock --mirrors-only").exits(3, &["rocm.gpg.key", "--mirrors-only"]);
    ws.write("hbuild.toml", format!("[mirrors]\nrocm = '{}'", server.url()));
    ws.run("lock").exits(3, &["and not CA8BB4727A47B4D09B4EE8969386B48A1A693C5C", "`keyring`"]);

    ws.write(
        "BUILD",
        "rocm_toolchain(name = 'rocm', version = '6.4.4', keyring = 'key.asc')
rocm_toolchain(name = 'mixed', version = '6.4.4', keyring = 'key.asc', packages = ['libamdhip64-dev'])
apt_packages(name = 'own', packages = ['hipcc', 'dash'], exclude = ['libdrm2-amdgpu', 'libstdc++-5-dev'], sources = [
    apt_source('noble', url = 'mirror://rocm/apt/6.4.4', keyring = 'key.asc', priority = 600), apt_source('trixie')])
hip_library(name = 'before-the-lock', srcs = ['kernel.hip'], toolchain = ':own')
genrule(name = 'layer', toolchain = ':own', cmd = 'test /usr/bin/hipcc -ef $ROCM_PATH/bin/hipcc; echo $HCC_AMDGPU_TARGET >$OUT/said')\n",
    );
    ws.build("lock");
    assert!(ws.read("hbuild.lock").contains("repository = \"mirror://rocm/apt/6.4.4/\""));
    builds_hip(&ws, ":rocm");
    ws.build(":layer --gfx gfx942");
    assert_eq!(ws.output("layer/said"), "gfx942\n");
    ws.run(":mixed").exits(2, &["would bring Debian's HIP beside AMD's 6.4.4", "`rocblas-dev`"]);
}

#[test]
fn an_archive_of_rocm_is_known_by_its_content() {
    let ws = with_repacked_rocm();
    ws.shell(&format!("mkdir ../served; {TAR} ../served/rocm.tar -C ../rocm ."));
    let server = Server::start(ws.outside("served"));
    let packages = [&BENEATH[..], &["coreutils", "dash", "debianutils", "g++", "perl"]].concat();
    ws.declare(&format!(
        "fetch(name = 'archive', urls = ['{}/rocm.tar'], sha256 = '{}')
apt_packages(name = 'system', packages = {packages:?})
toolchain(name = 'tools', layers = [':system', ':archive'])",
        server.url(),
        measure(&ws, "../served/rocm.tar").0
    ));
    ws.build("lock");
    builds_hip(&ws, ":tools");
}

#[test]
fn an_image_gets_the_variables_of_what_it_holds() {
    let ws = Workspace::new();
    ws.write("a.hip", "");
    ws.declare(
        "oci_image(name = 'tools', layout = 'image')
hip_library(name = 'hip', srcs = ['a.hip'], toolchain = ':tools')
[genrule(name = name, toolchain = ':tools', env = env, cmd = 'echo $PATH $CXX $HCC_AMDGPU_TARGET $CUDACXX >$OUT/env')
    for name, env in [('plain', {}), ('own', {'PATH': '/bin', 'CXX': 'g++'})]]
release(name = 'package', src = ':plain', version = '1', format = 'tar.zst')",
    );
    add_layout(&ws);
    ws.build(":plain :package --gfx gfx90a");
    assert_eq!(ws.output("plain/env"), "/vendor:/bin\n");
    ws.run(":hip --gfx gfx90a").exits(2, &["`//:tools` has no HIP compiler", "`rocm_toolchain`"]);

    // AMD's images set no variable.
    for file in ["bin/hipcc", "lib/llvm/bin/clang++"] {
        ws.write(format!("tools/root/opt/rocm-7.1.1/{file}"), "");
    }
    add_layout(&ws);
    ws.build(":plain :own --gfx gfx90a");
    let path = "/vendor:/bin:/opt/rocm/bin:/opt/rocm/llvm/bin";
    assert_eq!(ws.output("plain/env"), format!("{path} /opt/rocm/llvm/bin/clang++ gfx90a\n"));
    assert_eq!(ws.output("own/env"), "/bin g++ gfx90a\n");
    ws.run(":package --gfx gfx90a").exits(2, &["gfx90a", "gpus = []"]);
}

#[test]
fn cuda_in_the_layout_of_nvidias_images_builds_for_the_requested_gpus() {
    let ws = crate::cuda::sources(Workspace::bare().with_cuda());
    ws.write(
        "repack.star",
        "def _repack(ctx):
    root = ctx.attr.src.output
    toolkit = ctx.actions.merge([('/usr/local/cuda-13.0', ctx.actions.select(root, 'opt/cuda'))])
    return [DefaultInfo(ctx.actions.toolchain([root, toolkit], omit = ['opt', 'usr/local/cuda']))]
repack = rule(_repack, attrs = {'src': attr.label()})",
    );
    ws.declare(
        "load(':repack.star', 'repack')
repack(name = 'files', src = ':cuda')
toolchain(name = 'tools', layers = [':files'])
cuda_binary(name = 'app', srcs = ['src/main.cu'], toolchain = ':tools')
genrule(name = 'call', srcs = ['src/kernel.cu'], deps = [':app'], toolchain = ':tools', cmd = 'app; nvcc -c $SRCS -o $OUT/kernel.o; echo $CUDACXX >$OUT/said')",
    );
    let run = ws.build(":call --sm 86");
    assert_eq!(crate::cuda::device_steps(&run, "sm_86"), [4, 0]);
    assert_eq!(ws.output("call/said"), "/usr/local/cuda/bin/nvcc\n");
}
