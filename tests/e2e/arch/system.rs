//! A toolchain of Arch's own packages. They are Debian's makepkg and HIP compiler, in Arch's layout.

use super::repositories::PUBLISHING;
use super::{edit, member, package, with_makepkg};
use crate::harness::{Server, Workspace};

/// Moves the compiler and the runtime to `/opt/rocm`, with all libraries but the system's.
const ROCM: &str = r#"
rocm=$OUT/opt/rocm llvm=/usr/lib/llvm-17
mkdir -p $rocm/bin $rocm/include $rocm/lib/llvm/bin $rocm/lib/llvm/lib/clang/17 $rocm/amdgcn $OUT/etc/profile.d $OUT/etc/ld.so.conf.d
cp -L $llvm/bin/clang $llvm/bin/lld $llvm/bin/clang-offload-bundler $llvm/bin/llvm-objcopy $rocm/lib/llvm/bin
cp -rL $llvm/lib/clang/17/include $rocm/lib/llvm/lib/clang/17
cp -rL /opt/rocm/amdgcn/bitcode $rocm/amdgcn
cp -rL /usr/include/hip $rocm/include
cp -L /usr/share/hip/version $rocm/bin/.hipVersion
runtime=$(ls /usr/lib/*/libamdhip64.so.5)
cp -L $runtime $(ldd $runtime $rocm/lib/llvm/bin/* | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|gcc_s|stdc..)\.so/ { print $3 }' | sort -u) $rocm/lib
ln -s libamdhip64.so.5 $rocm/lib/libamdhip64.so; ln -s lib/llvm $rocm/llvm; ln -s clang $rocm/llvm/bin/amdclang++
ln -s clang $rocm/llvm/bin/clang++
echo /opt/rocm/lib > $OUT/etc/ld.so.conf.d/rocm.conf
printf 'export ROCM_PATH=/opt/rocm FROM_PROFILE=yes\nappend_path /opt/rocm/llvm/bin\n' > $OUT/etc/profile.d/rocm.sh
"#;

const REPOSITORIES: &str = r#"
mkdir -p /tmp/base-devel /tmp/filesystem/usr/lib /tmp/filesystem/etc
tar -C / -c --exclude usr/share/doc --exclude usr/share/man --exclude usr/share/locale --exclude os-release \
    --exclude '*san.*' --exclude lto1 --exclude '*lto-dump*' usr etc/alternatives $(cd /; ls -d bin sbin lib*) | tar -x -C /tmp/base-devel
echo ID=arch > /tmp/filesystem/usr/lib/os-release
echo 'include /etc/ld.so.conf.d/*.conf' > /tmp/filesystem/etc/ld.so.conf
cp -a "$1" /tmp/hip-runtime-amd
pack filesystem 2026.1-1; pack base-devel 1-2 'depend = filesystem'; pack hip-runtime-amd 5.7.1-3
publish core owner filesystem base-devel
publish extra owner hip-runtime-amd
"#;

const RECIPE: &str = r#"pkgname=app pkgver=1.0 pkgrel=1 arch=(x86_64 aarch64) options=(!lto !buildflags)
depends=(hip-runtime-amd) source=(app.hip) sha256sums=(SKIP)
build() { amdclang++ -x hip app.hip -L$ROCM_PATH/lib -lamdhip64 -fno-rtlib-add-rpath -o app; }
check() { ./app > said; echo $FROM_PROFILE >> said; readlink -f /var/cache/hbuild/libraries/libamdhip64.so.5 >> said; }
package() { install -D app said -t "$pkgdir/usr/bin"; }
"#;

#[test]
fn import_writes_a_toolchain_of_arch_s_packages() {
    let maker = with_makepkg().with_rocm(&["5.7"]);
    maker.declare(&format!(
        "genrule(name = 'hip', toolchain = '//rocm:5.7', cmd = {ROCM:?})
genrule(name = 'repo', toolchain = ':tools', srcs = [':hip'], cmd = {:?})",
        [PUBLISHING, REPOSITORIES].concat()
    ));
    maker.build(":repo");
    let server = Server::start(maker.path("hbuild-out/repo"));

    let ws = Workspace::bare().with_shared_store();
    ws.write(
        ws.outside("home/.config/hbuild/config.toml"),
        format!("mirrors.arch = '{}'", server.url()),
    );
    ws.write("owner.asc", maker.output("repo/owner.asc"));
    ws.write("app/PKGBUILD", RECIPE);
    let source = format!(
        "#include <hip/hip_runtime.h>\n#include <cstdio>\n__global__ void k{}() {{}}\n\
         int main() {{ puts(hipGetErrorName(hipSuccess)); }}\n",
        ws.token
    );
    ws.write("app/app.hip", source);
    ws.shell("mv owner.asc app");
    ws.build("import app");
    assert!(ws.read("app/BUILD").contains(r#"packages = ["hip-runtime-amd"]"#));
    edit(&ws, "app/BUILD", "distro = \"arch\",", "distro = \"arch\", keyring = \"owner.asc\",");
    ws.build("lock");
    let run = ws.build("//app --gfx gfx1030");
    assert_eq!(run.count("device-compile", Some("gfx1030"), "ran"), 1);
    assert!(!run.stderr.contains("Debian"), "{}", run.stderr);
    let file = package("app", "app-1.0-1");
    assert_eq!(
        member(&ws, &file, "usr/bin/said"),
        "hipSuccess\nyes\n/opt/rocm/lib/libamdhip64.so.5"
    );
    let installed = "installed = base-devel-1-2-any\ninstalled = filesystem-2026.1-1-any\n\
        installed = hip-runtime-amd-5.7.1-3-any";
    assert!(member(&ws, &file, ".BUILDINFO").ends_with(installed));
}
