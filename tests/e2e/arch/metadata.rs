//! What makes a package one of Arch's: the system that its recipe sees, and what it says of itself.

use super::{member, package, recipe, with_makepkg};

const LIBRARY: &str = r#"pkgbase=lib pkgname=(lib app) source=(f.c) sha256sums=(SKIP)
build() {
  cc $CFLAGS $LDFLAGS -shared -fPIC -Wl,-soname,libf.so.2 f.c -o libf.so.2
  echo 'int f(void); int main(void) { return f(); }' > app.c; cc $CFLAGS $LDFLAGS app.c libf.so.2 -o app
}
package_lib() { provides=(libf.so libnone.so); install -Dm755 libf.so.2 -t "$pkgdir/usr/lib"; }
package_app() { depends=(libf.so); install -Dm755 app -t "$pkgdir/usr/bin"; }"#;

#[test]
fn packages_have_sonames_and_build_information_that_pacman_takes() {
    let ws = with_makepkg();
    ws.write("lib/f.c", "int f(void) { return 0; }\n");
    ws.write("lib/a.patch", "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+new\n");
    recipe(&ws, "base", "package() { :; }", "");
    let more =
        "debug = True, deps = ['//base'], packager = 'A B <a@b.test>', patches = ['a.patch']";
    recipe(&ws, "lib", LIBRARY, more);
    ws.run("//lib").exits(0, &["lib has \"provides = libnone.so\"", "Debian's libraries"]);
    let [lib, app, debug] =
        ["lib", "app", "lib-debug"].map(|it| package("lib", &format!("{it}-1.0-1")));
    assert!(
        member(&ws, &lib, ".PKGINFO").contains("provides = libf.so=2-64\nprovides = libnone.so")
    );
    assert!(member(&ws, &app, ".PKGINFO").contains("depend = libf.so=2-64"));
    assert!(member(&ws, &debug, "usr/src/debug/lib/app.c").contains("main"));
    let (info, arch) = (member(&ws, &lib, ".BUILDINFO"), std::env::consts::ARCH);
    for line in [
        &format!("pkgbuild_sha256sum = {}\n", ws.shell("sha256sum lib/PKGBUILD | cut -c -64")),
        "packager = A B <a@b.test>\n",
        "builddir = /build\n",
        &format!("installed = base-1.0-1-{arch}\n"),
        "installed = makepkg-",
    ] {
        assert!(info.contains(line), "{line}\n{info}");
    }

    // pacman finds the library by its soname alone.
    ws.declare(
        r#"genrule(name = "installed", toolchain = ":tools", srcs = ["//lib"], cmd = """
            mkdir /tmp/db /tmp/repo; cp $SRCS/*.zst /tmp/repo; repo-add -q /tmp/repo/own.db.tar.gz /tmp/repo/*.zst
            printf '[own]\\nSigLevel = Never\\nServer = file:///tmp/repo\\n' > /tmp/conf
            fakeroot pacman --config /tmp/conf -r $OUT -b /tmp/db --cachedir /tmp --logfile /tmp/log --noconfirm -Sy app
            LD_LIBRARY_PATH=$OUT/usr/lib $OUT/usr/bin/app""")"#,
    );
    ws.build(":installed");
    ws.build(&format!("verify {debug}"));
}

#[test]
fn the_recipe_sees_arch_and_can_give_files_away() {
    let ws = with_makepkg();
    let body = r#"build() { mkdir d; (. /etc/os-release; echo $ID $srcdir $(id -un) /etc/deb*) > d/seen; }
        package() {
          cp -a d "$pkgdir"; chown -R 0:0 "$pkgdir"; install -o http -g games d/seen "$pkgdir/theirs"
        }"#;
    recipe(&ws, "app", body, "");
    ws.build("//app");
    let file = package("app", "app-1.0-1");
    assert_eq!(member(&ws, &file, "d/seen"), "arch /build/app/src builder /etc/deb*");
    let owners = ws.shell(&format!("tar --zstd -tvf {file} d/seen theirs | cut -d ' ' -f 2"));
    assert_eq!(owners, "root/root\nhttp/games");
}

#[test]
fn warnings_of_configure_and_makepkg_are_in_every_summary() {
    let ws = with_makepkg();
    let script = "#!/bin/sh\necho \"$*\" >> $srcdir/said\n\
        for time in 1 2; do echo 'configure: WARNING: NVML not found' >&2; done\n";
    ws.write("app/configure", script);
    ws.chmod("app/configure", 0o755);
    let body = r#"source=(configure) sha256sums=(SKIP)
        build() {
          export srcdir; sleep 9999 &
          ./configure --own; mkdir b; cd b; A=1 "$srcdir"/configure; cp ../configure copy
        }
        package() { cp said "$pkgdir"; echo "$srcdir" > "$pkgdir/path"; }"#;
    recipe(&ws, "app", body, "configure_args = ['--with-a=b c']");
    for _ in 0..2 {
        let run = ws.build("//app");
        let (said, listed) = (&run.stderr, &run.report().warnings);
        let summary = Vec::from_iter(said.lines().skip_while(|it| !it.starts_with("warning:")));
        assert_eq!((summary.len(), listed.len()), (4, 3), "{said}");
        assert!(summary.contains(&"warning: //app:app: configure: NVML not found"), "{said}");
        assert!(said.contains("makepkg: Package contains reference to $srcdir"), "{said}");
    }
    assert_eq!(
        member(&ws, &package("app", "app-1.0-1"), "said"),
        "--own --with-a=b c\n--with-a=b c"
    );

    recipe(&ws, "app", "package() { :; }", "configure_args = ['--lost']");
    ws.run("//app").exits(1, &["nothing took `configure_args`"]);
}
