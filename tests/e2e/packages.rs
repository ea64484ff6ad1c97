//! `release`: its packages in the hands of real tools, and its check of GPU targets.
//!
//! The tools run in a `genrule`, so they do the same whoever runs the tests. In the shared store,
//! each package's description holds the workspace's token, so that the packer really runs.

use std::path::PathBuf;
use std::process::Command;

use hbuild_core::{Material, MaterialKind as Kind};
use hbuild_release::package::Identity;
use hbuild_release::sbom::spdx;

use crate::harness::{Server, Workspace};

/// What each format must carry unchanged. `$long` needs tar's long names, and its long links.
const TREE: &str = r#"cd $OUT; long=$(printf %0120d 7)
    mkdir -p usr/bin "usr/share/a b#=/$long" var/empty etc
    printf '#!/bin/sh\necho hello\n' >usr/bin/tool; chmod +x usr/bin/tool
    echo long >"usr/share/a b#=/$long/$long"; echo old >"$(printf 'usr/share/caf\351')"
    echo new >usr/share/日本語; echo 'a\b' >'usr/share/a\b'; : >etc/tool.conf
    ln -s "../share/a b#=/$long/$long" usr/bin/long; ln -s /nowhere usr/bin/dangling"#;

const TOOLS: &str = r#"
apt_packages(name = "root", packages = """
    pacman-package-manager dpkg umoci fakeroot coreutils dash diffutils grep libc-bin sed tar util-linux zstd
""".split())
toolchain(name = "tools", layers = [":root", "for-umoci"])
"#;

/// `same ROOT` compares what was installed with the tree.
const SAME: &str = r#"tree=$1 folder=$2; mkdir /tmp/root; exec 2>&1; export FAKEROOTDONTTRYCHOWN=1
    same() { for top in etc usr var/empty; do diff -r --no-dereference $tree/$top $1/$top; done; $1/usr/bin/tool; }
"#;

const PACMAN: &str = r#"cat >/tmp/script <<'END'
        pacman() { command pacman --root /tmp/root --dbpath /tmp/db --config /tmp/pacman.conf --noconfirm "$@"; }
        mkdir /tmp/db; printf '[options]\nArchitecture = auto\nSigLevel = Never\n' >/tmp/pacman.conf
        if pacman -U "$1"; then exit 1; fi
        pacman -U --assume-installed other=2 "$1"
        pacman -Qii tool; pacman -Qkk tool
        echo edited >>/tmp/root/usr/bin/tool; if pacman -Qkk tool; then exit 1; fi
        sed -i '$d' /tmp/root/usr/bin/tool
END
    fakeroot-sysv sh -e /tmp/script $folder/*.pkg.tar.zst; same /tmp/root"#;

const DPKG: &str = r#"dpkg() { fakeroot-sysv dpkg --root /tmp/root --log /dev/null --force-bad-path "$@"; }
    if dpkg --install $folder/*.deb; then exit 1; fi
    dpkg --force-depends --configure tool; same /tmp/root; dpkg --status tool
    echo "before: $(dpkg --verify tool)."
    echo edited >>/tmp/root/usr/bin/tool; echo "after: $(dpkg --verify tool)."
    dpkg --purge tool; [ ! -e /tmp/root/usr ]"#;

const UMOCI: &str = r#"cp -R $folder/*.oci /tmp/image
    umoci unpack --rootless --image /tmp/image:1.2_rc1-3 /tmp/bundle
    same /tmp/bundle/rootfs; cat /tmp/bundle/config.json"#;

/// The image's `bin` must not hide the base's link of that name.
const UMOCI_ON_BASE: &str = r#"cp -R $folder/*.oci /tmp/image
    umoci unpack --rootless --image /tmp/image:1 /tmp/bundle; cd /tmp/bundle/rootfs
    [ -L bin ]; bin/sh -c 'echo from the base'; bin/tool; cat ../config.json"#;

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

/// The packages of `target`, without what is written beside them.
pub fn packages(workspace: &Workspace, target: &str) -> Vec<String> {
    let names = workspace.shell(&format!("LC_ALL=C ls hbuild-out/{target}"));
    names.lines().filter(|name| !name.ends_with(".json")).map(str::to_owned).collect()
}

#[test]
fn real_tools_install_each_format() {
    let workspace = Workspace::new().with_shared_store();
    workspace.declare(TOOLS);
    workspace.write("for-umoci/etc/resolv.conf", "");
    workspace.declare(&format!(r#"genrule(name = "tool", toolchain = ":tools", cmd = {TREE:?})"#));
    workspace.declare(&format!(
        r#"about = dict(src = ":tool", version = "1.2+rc1-3", license = "MIT OR Apache-2.0",
            url = "https://example.org/tool", maintainer = "Zoë <z@example.org>",
            description = "A tool\n\nEssential: yes\n{token}")
release(name = "tar", format = "tar.zst", **about)
release(name = "arch", format = "pkg.tar.zst", depends = ["other>=2"], provides = ["cmd=1"], conflicts = ["old"], **about)
release(name = "deb", format = "deb", depends = ["other (>= 2) | else"], provides = ["cmd (= 1)"], conflicts = ["old"], **about)
release(name = "oci", format = "oci", entrypoint = ["/usr/bin/tool"], **about)
toolchain(name = "base", layers = ["//tools:sh"], env = {{"FROM": "base"}})
release(name = "based", format = "oci", src = ":tool/usr", base = ":base", env = {{"OWN": "{token}"}}, version = "1")"#,
        token = workspace.token
    ));
    let uses = [
        ("tar", "tar -C /tmp/root -xf $folder/*.tar.zst; same /tmp/root; tar -tvf $folder/*.zst"),
        ("arch", PACMAN),
        ("deb", DPKG),
        ("oci", UMOCI),
        ("based", UMOCI_ON_BASE),
    ];
    for (name, script) in uses {
        let cmd = format!(
            "set +e; (set -e; {SAME}{script}\n) >$OUT/log; end=$?; cat $OUT/log; exit $end"
        );
        workspace.declare(&format!(
            r#"genrule(name = "use-{name}", toolchain = ":tools", srcs = [":tool", ":{name}"], cmd = {cmd:?})"#
        ));
    }
    workspace.build("lock");
    workspace.build("--keep-going //:use-tar //:use-arch //:use-deb //:use-oci //:use-based");
    let log = |name: &str| {
        let log = fs_err::read(workspace.path(format!("hbuild-out/use-{name}/log"))).unwrap();
        String::from_utf8_lossy(&log).split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_holds(&log("tar"), &["-rwxr-xr-x root/root 21 2000-01-01 00:00 usr/bin/tool"]);
    assert_holds(
        &log("arch"),
        &[
            "dependency 'other>=2'",
            "Version : 1.2+rc1-3 Description : A tool Architecture",
            "URL : https://example.org/tool Licenses : MIT OR Apache-2.0",
            "Provides : cmd=1 Depends On : other>=2",
            "Conflicts With : old",
            "etc/tool.conf",
            " 0 altered files",
            " 1 altered file",
        ],
    );
    assert_holds(
        &log("deb"),
        &[
            "tool depends on other (>= 2) | else",
            "Package: tool Status: install ok installed",
            "Maintainer: Zoë <z@example.org>",
            "Version: 1.2+rc1-3 Provides: cmd (= 1)",
            "Conflicts: old Conffiles: /etc/tool.conf",
            "Description: A tool . Essential: yes",
            "before: . after: ??5?????? /usr/bin/tool.",
        ],
    );
    assert_holds(&log("oci"), &[r#""args": [ "/usr/bin/tool" ]"#, "MIT OR Apache-2.0"]);
    assert_holds(&log("based"), &["from the base hello", "FROM=base", "OWN="]);
}

#[test]
fn names_that_a_format_would_misread_are_refused() {
    let workspace = Workspace::new();
    for (format, name, phrase) in [
        ("pkg.tar.zst", ".INSTALL", "leading dot"),
        ("pkg.tar.zst", "a\nb", "line break"),
        ("deb", "a\nb", "line break"),
        ("rpm", "a\nb", "control characters"),
        ("oci", "usr/.wh.lib", "removes a file"),
    ] {
        workspace.shell("rm -rf files");
        workspace.write(format!("files/{name}"), "");
        let rule =
            format!(r#"release(name = "x", src = "files", version = "1", format = "{format}")"#);
        workspace.write("BUILD", rule);
        workspace.run("//:x").exits(2, &["cannot hold", phrase]);
    }
}

#[test]
fn a_package_without_the_requested_amd_targets_is_refused() {
    let workspace = Workspace::bare().with_rocm(&["5.7"]);
    workspace.write("src/a.hip", "__attribute__((device)) int value = 1;\n");
    workspace.write(
        "src/Makefile",
        "HIP = clang++ -x hip -nogpuinc -nogpulib -fPIC -cuid=a a.hip
         good.so: ; $(HIP) -shared -o $@ --offload-arch=$(GPU_TARGETS)
         deaf.so: ; $(HIP) -shared -o $@ --offload-arch=gfx90a
         host.so: ; cc -shared -o $@ -x c /dev/null
         %.hsaco: ; $(HIP) -c --cuda-device-only --no-gpu-bundle-output -o $@ --offload-arch=$*\n",
    );
    workspace.declare(&format!(
        r#"def project(name, files, **more):
    make(name = name, src = "src", toolchain = "//rocm:5.7", targets = files, outputs = {{file: "lib" for file in files}}, **more)
def package(name, src, **more):
    release(name = name, src = src, version = "1", description = "{}", **more)
project("good", ["good.so", "host.so", "gfx90a.hsaco", "gfx1030.hsaco"])
project("deaf", ["deaf.so"])
project("limited", ["deaf.so"], supported_gfx = ["gfx90a"])
project("host", ["host.so"])
project("mixed", ["good.so", "deaf.so"])
project("loose", ["good.so", "gfx90a.hsaco"])
[package(name + "-pkg", ":" + name) for name in ["good", "deaf", "limited", "host", "mixed", "loose"]]
package("copied-pkg", ":deaf/usr")
package("chosen", ":deaf", gpus = ["gfx90a"])
package("host-only", ":host", gpus = [])
package("exempt", ":mixed", gpu_exempt = ["/usr/lib/d*.so"])"#,
        workspace.token
    ));
    let run = |labels: &str| workspace.run(&format!("--gfx gfx90a,gfx1030 --sm 80 {labels}"));
    run("//:good-pkg //:limited-pkg //:chosen //:host-only //:exempt").succeeds();
    run("//:deaf-pkg").exits(2, &["it lacks gfx1030", "/usr/lib/deaf.so has gfx90a", "`gpus`"]);
    run("//:host-pkg").exits(2, &["lacks gfx1030, gfx90a", "no GPU code at all", "`gpus = []`"]);
    run("//:mixed-pkg").exits(2, &["/usr/lib/deaf.so lacks gfx1030", "`gpu_exempt`"]);
    run("//:loose-pkg").exits(2, &["/usr/lib/gfx90a.hsaco lacks gfx1030"]);
    run("//:copied-pkg").exits(2, &["/lib/deaf.so lacks gfx1030"]);
}

#[test]
fn a_package_without_the_requested_nvidia_targets_is_refused() {
    let workspace = Workspace::bare().with_cuda();
    workspace.write("a.cu", "__global__ void kernel() {}\n");
    workspace.declare(&format!(
        r#"genrule(name = "deaf", toolchain = ":cuda", srcs = ["a.cu"],
    cmd = "nvcc -c a.cu -o $OUT/a.o -gencode arch=compute_80,code=[sm_80,compute_80]")
release(name = "x", src = ":deaf", version = "1", description = "{}")"#,
        workspace.token
    ));
    workspace.build("--gfx gfx90a --sm 80 //:x");
    workspace.run("--sm 80,90 //:x").exits(2, &["it lacks sm_90", "/a.o has compute_80, sm_80"]);
}

#[test]
fn stripping_keeps_gpu_code_and_leaves_symbols_where_debuggers_look() {
    let workspace = Workspace::bare().with_rocm(&["5.7"]);
    let source = r#"__attribute__((device)) int value = 1; extern "C" int puts(const char *);
        int main() { puts("ran"); }"#;
    workspace.write("a.hip", source);
    let check = r#"cd /tmp; built=$1; mkdir s d
        cmake -E chdir s cmake -E tar xf $2/app-1-*.tar.zst; cmake -E chdir d cmake -E tar xf $2/app-debug-*.tar.zst
        s/opt/app/bin/app >$OUT/said
        objcopy -O binary -j .hip_fatbin $built/bin/app before; objcopy -O binary -j .hip_fatbin s/opt/app/bin/app after
        [ -s before ]; cmp before after; cmp $built/code.hsaco s/opt/app/code.hsaco
        readelf -SW -p .gnu_debuglink s/opt/app/bin/app | cat -v >$OUT/sections
        id=$(readelf -n s/opt/app/bin/app | sed -n 's|.*Build ID: \(..\)|\1/|p')
        addr2line -e d/usr/lib/debug/.build-id/$id.debug $(nm $built/bin/app | sed -n 's/ T main//p') >$OUT/line
        find d -type f >$OUT/files"#;
    workspace.declare(&format!(
        r#"hip_binary(name = "program", srcs = ["a.hip"], toolchain = "//rocm:5.7",
    copts = ["-g", "-nogpuinc", "-nogpulib"], linkopts = ["-Wl,--build-id"])
genrule(name = "app", toolchain = "//rocm:5.7", srcs = [":program", "a.hip"], cmd = """
    mkdir $OUT/bin; cp $1/bin/program $OUT/bin/app
    clang++ -g a.hip -c -nogpuinc -nogpulib --cuda-device-only --no-gpu-bundle-output --offload-arch=gfx90a -o $OUT/code.hsaco""")
release(name = "pkg", src = ":app", version = "1", prefix = "/opt/app", strip = True, description = "{token}")
release(name = "plain", src = ":program", version = "1", description = "{token}")
genrule(name = "check", toolchain = "//rocm:5.7", srcs = [":app", ":pkg", ":plain"],
    cmd = {check:?} + "; cmake -E tar tf $3/*.tar.zst >$OUT/plain")"#,
        token = workspace.token
    ));
    workspace.build("--gfx gfx90a //:check //:pkg");
    let names = ["app", "app-debug"].map(|it| format!("{it}-1-{}.tar.zst", std::env::consts::ARCH));
    assert_eq!(packages(&workspace, "pkg"), names);
    assert_eq!(workspace.output("check/said"), "ran\n");
    let sections = workspace.output("check/sections");
    assert!(sections.contains("app.debug"), "{sections}");
    assert!(!sections.contains(".symtab") && !sections.contains(".debug_info"), "{sections}");
    assert_holds(&workspace.output("check/line"), &["a.hip:2"]);
    assert_eq!(workspace.output("check/files"), "d/usr/lib/debug/opt/app/bin/app.debug\n");
    assert_eq!(workspace.output("check/plain"), "usr/\nusr/bin/\nusr/bin/program\n");
}

#[test]
fn bills_of_materials_pass_a_validator() {
    let workspace = Workspace::bare().with_shared_store();
    workspace.write("served/source.txt", "source\n");
    let server = Server::start(workspace.path("served"));
    let sha256 = workspace.shell("sha256sum <served/source.txt | cut -d' ' -f1");
    workspace.declare(&format!(
        r#"apt_packages(name = "root", packages = ["busybox-static"])
toolchain(name = "sh", layers = [":root", "links"])
fetch(name = "src", urls = ["{}/source.txt"], sha256 = "{sha256}")
genrule(name = "x", toolchain = ":sh", srcs = [":src"], cmd = "busybox cp $1/* $OUT")
release(name = "listed", src = ":x", version = "1:2+a", format = "deb", license = "(MIT OR Apache-2.0) AND GPL-2.0-only WITH Classpath-exception-2.0")
release(name = "own", src = ":x", version = "1", format = "oci", license = 'Ours, see "EULA" <here>')
release(name = "none", src = ":x", version = "1")"#,
        server.url()
    ));
    workspace.symlink("links/usr/bin/sh", "busybox");
    workspace.build("lock");
    workspace.build("//:listed //:own //:none");
    let documents = ["listed", "own", "none"].map(|target| {
        workspace.path(format!("hbuild-out/{target}/{}.spdx.json", packages(&workspace, target)[0]))
    });
    assert_valid_spdx(&documents);
    let [listed, own, _] = documents.map(|path| workspace.read(path));
    assert_holds(&listed, &["(MIT OR Apache-2.0) AND", "GENERATED_FROM", &sha256]);
    assert_holds(&listed, &["BUILD_TOOL_OF", "pkg:deb/debian/busybox-static@"]);
    assert_holds(&own, &["LicenseRef-declared", r#"Ours, see \"EULA\" <here>"#]);
}

#[test]
fn bills_of_materials_are_valid_for_any_licence_and_location() {
    let material = |kind, name: &str, version: &str, location: &str| Material {
        kind,
        name: name.into(),
        version: version.into(),
        location: location.into(),
        hash: "ab".repeat(if kind == Kind::Commit { 20 } else { 32 }),
    };
    let sources = [
        material(Kind::File, "a b.tar", "", "https://example.org/a%20b.tar?x=1#y"),
        material(Kind::File, "日本", "", "http://127.0.0.1:8080/日本"),
        material(Kind::Commit, "repo", "", "https://example.org/repo.git"),
        material(Kind::Commit, "", "", "git@example.org:repo"),
    ];
    let toolchain = [
        material(Kind::Deb, "g++", "4:14.2-1", "mirror://debian/pool/g++_14.2-1_amd64.deb"),
        material(Kind::Conda, "zlib", "1.3", "https://example.org/forge/linux-64/zlib-1.3-0.conda"),
        material(Kind::Layer, "example.org/base", "", "example.org/base:1"),
        sources[0].clone(),
    ];
    let workspace = Workspace::bare();
    let licenses = [
        "BSD-3-Clause",
        "GPL-2.0+",
        "BSD",
        "MIT or ISC",
        "mit",
        "LicenseRef-A",
        "MIT AND",
        "NONE",
        " ",
    ];
    let documents = licenses.map(|license| {
        let package =
            Identity { name: "a+b".into(), version: "1:2~3".into(), license: license.into() };
        let text = spdx(&package, "a+b.deb", &"0".repeat(64), &sources, &toolchain);
        let purl = "pkg:deb/debian/g%2B%2B@4:14.2-1?arch=amd64&checksum=sha256:abab";
        assert_holds(&text, &[license, purl, "git+https://example.org/repo.git@abab"]);
        let path = workspace.path(format!("{license}.spdx.json"));
        workspace.write(&path, text);
        path
    });
    assert_valid_spdx(&documents);
}

/// One process checks them all, since the validator takes seconds to start.
#[track_caller]
fn assert_valid_spdx(documents: &[PathBuf]) {
    const VALIDATE: &str = "import sys
from spdx_tools.spdx.parser.parse_anything import parse_file
from spdx_tools.spdx.validation.document_validator import validate_full_spdx_document as validate
for path in sys.argv[1:]:
    print([problem.validation_message for problem in validate(parse_file(path), 'SPDX-2.3')])";
    let said = |command: &mut Command| {
        let ended = command.output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        String::from_utf8(ended.stdout).unwrap()
    };
    let python =
        said(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/tool")).arg("spdx"));
    let problems = said(Command::new(python.trim_end()).args(["-c", VALIDATE]).args(documents));
    assert_eq!(problems, "[]\n".repeat(documents.len()));
}
