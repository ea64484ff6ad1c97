//! What packages make of the libraries that their binaries load: relations, and the check of
//! symbol versions. Real rpm judges the rpm.

use std::env::consts::ARCH;

use crate::harness::Workspace;
use crate::packages::{assert_holds, packages};

/// The program loads a library of its own package, libstdc++ and zlib of Debian's, conda's CUDA
/// runtime, and the driver.
const APP: &str = r#"mkdir -p $OUT/usr/bin $OUT/usr/lib/app $OUT/etc $OUT/tmp; cd $OUT/usr
    echo 'OWN_1 { own; };' >/tmp/versions
    echo 'int own() { return 0; }' | gcc -xc - -shared -o lib/app/libown.so.1 -Wl,-soname,libown.so.1,--version-script,/tmp/versions
    g++ $1 -o bin/app -Wl,--no-as-needed lib/app/libown.so.1 -l:libz.so.1 -L$CUDA_HOME/lib64 -L$CUDA_HOME/lib64/stubs -lcudart -lcuda
    ln -s app 'bin/a link'; chmod 4750 bin/app; chmod 700 lib/app; echo setting >../etc/app.conf"#;

const SOURCE: &str = r#"#include <filesystem>
extern "C" int own(), crc32_z();
int main() { return own() + crc32_z() + std::filesystem::exists("/"); }"#;

fn with_app() -> Workspace {
    let ws = Workspace::bare().with_cuda();
    ws.write("app.cc", SOURCE);
    let cmd = format!("set -- $PWD/app.cc; {APP}");
    ws.declare(&format!(
        r#"genrule(name = "app", toolchain = ":cuda", srcs = ["app.cc"], cmd = {cmd:?})
about = dict(version = "2:1.0~rc1", description = "An app\n\nNumber {}")"#,
        ws.token
    ));
    ws
}

#[test]
fn a_deb_depends_on_the_owners_of_its_libraries() {
    let ws = with_app();
    ws.declare(
        r#"release(name = "deb", src = ":app", format = "deb", depends = ["given"], **about)
release(name = "part", src = ":app/usr/bin", format = "deb", external_libraries = ["libz.*", "libcudart.*"], **about)"#,
    );
    let depends =
        |target: &str| ws.shell(&format!("dpkg-deb -f hbuild-out/{target}/*.deb Depends"));
    let said = ws.build(":deb").stderr;
    let derived = "libc6 (>= 2.34), libgcc-s1 (>= 3.0), libstdc++6 (>= 9)";
    assert_eq!(depends("deb"), format!("given, {derived}, zlib1g (>= 1:1.2.11.dfsg)"));
    assert_holds(&said, &["/usr/bin/app loads libcudart.so.13", "`external_libraries`"]);
    assert!(!said.contains("libcuda.so") && !said.contains("libown"), "{said}");

    let said = ws.build(":part").stderr;
    assert_eq!(depends("part"), derived);
    assert!(said.contains("loads libown.so.1") && !said.contains("libcudart"), "{said}");
}

#[test]
fn real_rpm_installs_an_rpm_with_what_it_requires() {
    let ws = with_app();
    // The system's own package gives /usr/bin the mode that Red Hat's does.
    let script = r#"cat >/tmp/script <<'END'
        rpm() { command rpm --dbpath /tmp/db "$@"; }
        install() { rpm --install --badreloc --relocate /=/tmp/root "$@"; }
        rpm --checksig $1/*; if install $1/app-1*; then exit 1; fi
        install $2/*; install $1/*
        rpm -q --info --provides --conflicts app; rpm -qc app; rpm -qlv app; rpm -ql app-debuginfo
        rpm --verify app; echo edited >>/tmp/root/etc/app.conf; rpm --erase app app-debuginfo
        cd /tmp/root; echo left: etc/* usr/*/*
END
        FAKEROOTDONTTRYCHOWN=1 fakeroot-sysv sh -e /tmp/script $1 $2 >$OUT/log 2>&1 || { cat $OUT/log; exit 1; }"#;
    ws.declare(&format!(
        r#"release(name = "rpm", src = ":app", format = "rpm", strip = True, license = "MIT", url = "https://example.org",
    depends = ["given >= 1:2-3", "(this or that > 1)"], provides = ["cmd = 1"], conflicts = ["old < 2"], **about)
genrule(name = "folders", toolchain = ":cuda", cmd = "mkdir -p $OUT/usr/bin; chmod 555 $OUT/usr/bin")
release(name = "system", src = ":folders", format = "rpm", version = "1", provides = ["given = 1:2-3", "this"] + [
    "{{}}({{}})(64bit)".format(library, version)
    for library, versions in {{
        "libc.so.6": "GLIBC_2.2.5 GLIBC_2.17 GLIBC_2.34", "libm.so.6": "", "libgcc_s.so.1": "GCC_3.0", "libz.so.1": "ZLIB_1.2.9",
        "libstdc++.so.6": "CXXABI_1.3 CXXABI_1.3.9 GLIBCXX_3.4 GLIBCXX_3.4.21 GLIBCXX_3.4.26", "libcudart.so.13": "",
    }}.items()
    for version in [""] + versions.split()
])
apt_packages(name = "root", packages = "rpm coreutils dash fakeroot sed util-linux".split())
toolchain(name = "tools", layers = [":root"])
genrule(name = "use", toolchain = ":tools", srcs = [":rpm", ":system"], cmd = {script:?})"#
    ));
    ws.build("lock");
    ws.build(":use :rpm");
    let names = ["app", "app-debuginfo"].map(|name| format!("{name}-1.0~rc1-1.{ARCH}.rpm"));
    assert_eq!(packages(&ws, "rpm"), names);
    let log = ws.output("use/log").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_holds(
        &log,
        &[
            "digests OK",
            "(this or that > 1) is needed",
            "given >= 1:2-3 is needed",
            "libc.so.6(GLIBC_2.34)(64bit) is needed",
            "libcudart.so.13()(64bit) is needed",
            "Name : app Epoch : 2 Version : 1.0~rc1 Release : 1",
            "License : MIT",
            "Summary : An app Description : Number",
            "cmd = 1",
            "libown.so.1()(64bit) libown.so.1(OWN_1)(64bit) old < 2 /tmp/root/etc/app.conf",
            "/usr/bin/a link -> app -rwsr-x--- 1 root root",
            "drwx------",
            "/usr/lib/debug/usr/bin/app.debug",
            "left: etc/app.conf.rpmsave",
        ],
    );
}

#[test]
fn diff_and_inspect_read_an_rpm() {
    let ws = Workspace::bare().with_cuda();
    ws.write("a.cu", "__global__ void kernel() {}\n");
    ws.declare(
        r#"genrule(name = "a", toolchain = ":cuda", srcs = ["a.cu"], cmd = "nvcc -c a.cu -o $OUT/a.o -arch=sm_80; echo 1 >$OUT/note")
genrule(name = "b", toolchain = ":cuda", srcs = [":a"], cmd = "cp $1/a.o $OUT; echo 2 >$OUT/note")
[release(name = it + "-pkg", src = ":" + it, format = "rpm", version = "1") for it in ["a", "b"]]"#,
    );
    ws.build("--sm 80 :a-pkg :b-pkg");
    ws.shell(
        "mv hbuild-out/a-pkg/*.rpm a.rpm; mv hbuild-out/b-pkg/*.rpm b.rpm; head -c 200 a.rpm >cut",
    );
    assert_holds(&ws.build("inspect a.rpm").stdout, &["a.o", "sm_80"]);
    let differences = ws.run("diff a.rpm b.rpm").exits(1, &[]).stdout;
    assert_holds(&differences, &["header", "payload > note"]);
    ws.run("inspect cut").exits(2, &["truncated"]);
}

#[test]
fn no_format_takes_a_binary_that_its_glibc_cannot_load() {
    let ws = with_app();
    ws.declare(
        r#"[toolchain(name = it, layers = [":cuda"], env = {"HBUILD_GLIBC": it}) for it in ["2.28", "2.34", "new"]]
def library(name, flags):
    genrule(name = name, toolchain = ":2.28", srcs = ["app.cc"], cmd = "mkdir $OUT/lib; g++ -shared -fPIC app.cc -o $OUT/lib/a.so" + flags)
library("lib", "")
library("bundled", "; echo >$OUT/lib/libstdc++.so.6")
[release(name = it, src = ":app", format = it, toolchain = ":2.28", version = "1") for it in ["deb", "oci", "pkg.tar.zst", "rpm", "tar.zst"]]
release(name = "part", src = ":lib/lib", version = "1")
release(name = "with-own", src = ":bundled", version = "1")
release(name = "fits", src = ":app", toolchain = ":2.34", version = "1")"#,
    );
    for format in ["deb", "oci", "pkg.tar.zst", "rpm", "tar.zst"] {
        let need = "/usr/bin/app needs __libc_start_main@GLIBC_2.34 of libc.so.6";
        ws.run(&format!(":{format}")).exits(2, &[need, "glibc 2.28", "raise `glibc`"]);
    }
    ws.run(":part").exits(2, &["/a.so needs _ZN", "@GLIBCXX_3.4.26", "statically"]);
    ws.build(":fits :with-own");
    ws.declare(r#"release(name = "odd", src = ":app", toolchain = ":new", version = "1")"#);
    ws.run(":odd").exits(2, &["is no version of glibc"]);
}
