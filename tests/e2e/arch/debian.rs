//! What `makepkg_toolchain` adds to a Debian system: conda's packages, and both vendors' compilers.

use super::{TOOLS, edit, member, package, recipe};
use crate::harness::{Server, Workspace};

/// A channel named conda-forge with one package, which has a header, a library and its `.pc` file.
const CHANNEL: &str = r#"
mkdir -p package/include package/info package/lib/pkgconfig; cd package
echo 'const char *greeting(void);' > include/greeting.h
echo 'const char *greeting(void) { return "from conda"; }' | cc -x c - -shared -fPIC -nostdlib -o lib/libgreeting.so
printf 'Name: greeting\nDescription: greets\nVersion: 1\nLibs: -lgreeting\n' > lib/pkgconfig/greeting.pc
echo '{}' > info/index.json
for subdir in linux-64 linux-aarch64; do
  folder=../../served/conda-forge/$subdir; file=$folder/greeting-1-0.tar.bz2
  mkdir -p $folder; tar -cjf $file include info lib
  printf '{"packages": {"%s": {"name": "greeting", "version": "1", "build": "0", "build_number": 0, "sha256": "%s", "size": %s}}}' \
    $(basename $file) $(sha256sum < $file | cut -c -64) $(wc -c < $file) > $folder/repodata.json
done
"#;

#[test]
fn conda_packages_are_found_by_the_compiler_the_linker_and_the_loader() {
    let ws = Workspace::bare().with_shared_store();
    ws.shell(CHANNEL);
    let server = Server::start(ws.outside("served"));
    ws.write(ws.outside("home/.condarc"), format!("channel_alias: {}\n", server.url()));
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
