//! What `makepkg_toolchain` adds to a Debian system: conda's packages, and both vendors' compilers.

use super::{TOOLS, edit, member, package, recipe};
use crate::harness::Workspace;
use crate::toolchains::serve_conda_package;

/// Makes the files of a package: a header, a library and its `.pc` file.
const GREETING: &str = r#"
mkdir -p package/include package/lib/pkgconfig; cd package
echo 'const char *greeting(void);' > include/greeting.h
echo 'const char *greeting(void) { return "from conda"; }' | cc -x c - -shared -fPIC -nostdlib -o lib/libgreeting.so
printf 'Name: greeting\nDescription: greets\nVersion: 1\nLibs: -lgreeting\n' > lib/pkgconfig/greeting.pc
"#;

#[test]
fn conda_packages_are_found_by_the_compiler_the_linker_and_the_loader() {
    let ws = Workspace::bare().with_shared_store();
    ws.shell(GREETING);
    let _server = serve_conda_package(&ws, "conda-forge", "greeting");
    ws.declare(TOOLS);
    edit(&ws, "BUILD", "packages =", "conda_packages = ['greeting'], packages =");
    let source = "#include <greeting.h>\n#include <stdio.h>\nint main() { puts(greeting()); }\n";
    ws.write("app/app.c", source);
    let body = r#"source=(app.c) sha256sums=(SKIP)
        build() { cc app.c $(pkg-config --libs greeting) -o app; }
        package() { ./app > "$pkgdir/said"; }"#;
    recipe(&ws, "app", body, "");
    ws.build("lock");
    ws.build("//app");
    assert_eq!(member(&ws, &package("app", "app-1.0-1"), "said"), "from conda");
}

#[test]
fn nvcc_has_a_gcc_that_it_accepts_beside_the_newest_rocm() {
    let ws = Workspace::bare().with_shared_store();
    ws.write("k.cu", format!("__global__ void k{}(int *x) {{ *x = 1; }}\n", ws.token));
    ws.declare(
        "makepkg_toolchain(name = 'tools', rocm = '7.2', cuda = '13.2')
genrule(name = 'both', toolchain = ':tools', srcs = ['k.cu'], cmd = '''
    nvcc -c k.cu -o $OUT/cuda.o
    hipcc -include hip/hip_runtime.h -x hip -c k.cu -o $OUT/hip.o
''')",
    );
    ws.build("lock");
    let run = ws.build(":both --gfx gfx90a --sm 90");
    for gpu in ["gfx90a", "sm_90"] {
        assert!(run.count("device-compile", Some(gpu), "ran") > 0, "{gpu}");
    }
}
