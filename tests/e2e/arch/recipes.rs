//! What PKGBUILDs do, and what the rule adds to them.

use super::{edit, member, package, recipe, with_makepkg};
use crate::checks::bundle;
use crate::harness::{Server, Workspace};

const GIT: &str = "git() { command git -c user.name=T -c user.email=t@test -c protocol.file.allow=always \"$@\"; }\n";

/// Serves `//demo`'s upstream: a tarball, a moving file, and a repository with a submodule.
fn upstream(ws: &Workspace) -> Server {
    ws.shell(&format!(
        r#"{GIT}mkdir -p ../up/demo-1.0; cd ../up; echo today > latest.txt; echo own > $(uname -m).txt
        printf '#include <stdio.h>\nint token{};\nint main(void) {{ puts("helo"); }}\n' > demo-1.0/demo.c
        tar -czf v1.0.tar.gz demo-1.0
        git init -q inner; cd inner; git commit -q --allow-empty -m first
        git checkout -qb side; echo inner > file; git add .; git commit -qm side; cd ..
        git init -q outer; cd outer; git submodule -q add ../inner sub; git commit -qm first; git tag -am 2 v2
        git checkout -qb fixes; echo fixed > fix; git add .; git commit -qm fix
        git checkout -q -; echo later > later; git add .; git commit -qm later
        cd ../inner; git checkout -q -; cd ..
        for r in inner outer; do git clone -q --bare $r $r.git; git -C $r.git update-server-info; done"#,
        ws.token
    ));
    Server::start(ws.outside("up"))
}

fn demo(ws: &Workspace, server: &Server) {
    ws.write("demo/spelling.patch", "--- a/demo.c\n+++ b/demo.c\n@@ -3 +3 @@\n-int main(void) { puts(\"helo\"); }\n+int main(void) { puts(\"hello\"); }\n");
    let sum = |tool: &str, file: &str| ws.shell(&format!("{tool} {file} | cut -d ' ' -f 1"));
    let kinds = ["ck", "md5", "sha1", "sha224", "sha256", "sha384", "sha512", "b2"].map(|kind| {
        let [tarball, patch] =
            ["../up/v1.0.tar.gz", "demo/spelling.patch"].map(|it| sum(&format!("{kind}sum"), it));
        format!("{kind}sums=({tarball} {patch} SKIP SKIP SKIP)\n")
    });
    let (own, arch) = (sum("b2sum", "../up/$(uname -m).txt"), std::env::consts::ARCH);
    let other = if arch == "aarch64" { "x86_64" } else { "aarch64" };
    let (url, sums, fix) =
        (server.url(), kinds.concat(), ws.shell("git -C ../up/outer rev-parse fixes"));
    let body = format!(
        r#"pkgbase=demo pkgname=(demo demo-data)
_url={url} _dir=$(basename "x/$pkgbase-$pkgver")
source=("$_dir.tar.gz::$_url/v$pkgver.tar.gz" spelling.patch $_url/latest.txt
        "git+$_url/outer.git#tag=v2" "dep::git+$_url/inner.git")
{sums}source_{arch}=(arch.txt::$_url/{arch}.txt) b2sums_{arch}=({own})
source_{other}=(arch.txt::$_url/{other}.txt) b2sums_{other}=(SKIP)
prepare() {{
  patch -d $_dir -p1 < spelling.patch
  cd outer; git cherry-pick -n {fix}
  git submodule init; git config submodule.sub.url "$srcdir/dep"; git -c protocol.file.allow=always submodule update
}}
build() {{
  cd $_dir; echo "$CARCH $CFLAGS $LDFLAGS" > flags
  make -j$(nproc) demo.o CPPFLAGS=-DJOBS=$(nproc); cc $CFLAGS $LDFLAGS demo.o -o demo
}}
check() {{ $_dir/demo > checked; }}
package_demo() {{ depends=(demo-data); install -Dm755 $_dir/demo -t "$pkgdir/usr/bin"; }}
package_demo-data() {{
  install -d "$pkgdir/usr/share"; cp $_dir/flags "$pkgdir/usr/share"
  (cat checked latest.txt arch.txt outer/fix outer/sub/file; git -C outer describe; ls outer) > "$pkgdir/usr/share/all"
}}"#
    );
    recipe(ws, "demo", &body, "");
}

#[test]
fn a_pkgbuild_builds_as_it_stands_and_verifies() {
    let ws = with_makepkg();
    let server = upstream(&ws);
    demo(&ws, &server);
    ws.run("//demo").exits(2, &["no pin for demo-1.0.tar.gz", "hbuild lock"]);
    ws.build("lock");
    // What moves after the lock changes nothing, and neither does locking again.
    ws.shell("echo tomorrow > ../up/latest.txt; cd ../up/outer.git; git tag -f v2 HEAD; git update-server-info");
    ws.run("lock").exits(0, &["up to date"]);
    let first = ws.build("//demo -j 2");
    assert_eq!(first.ran("host-compile"), 1);
    let data = package("demo", "demo-data-1.0-1");
    assert_eq!(
        member(&ws, &data, "usr/share/all"),
        "hello\ntoday\nown\nfixed\ninner\nv2\nfix\nsub"
    );
    let flags = member(&ws, &data, "usr/share/flags");
    let expected =
        [std::env::consts::ARCH, "-O2", "-D_FORTIFY_SOURCE=3", "-flto=auto", "-Wl,--as-needed"];
    assert!(expected.iter().all(|flag| flags.contains(flag)), "{flags}");
    assert!(ws.read(format!("{data}.spdx.json")).contains(r#""name": "demo-data""#));

    // Neither another release nor another machine's cores compile anything.
    edit(&ws, "demo/PKGBUILD", "pkgrel=1", "pkgrel=2");
    let core = rustix::thread::sched_getcpu().to_string();
    let second = ws.start_under(&["taskset", "-c", &core], "//demo", |it| it).finish().succeeds();
    assert_eq!((second.ran("build"), second.ran("host-compile"), second.ran("link")), (1, 0, 0));

    ws.declare(
        r#"genrule(name = "installed", toolchain = ":tools", srcs = ["//demo"], cmd = """
            mkdir /tmp/db; : > /tmp/conf; fakeroot pacman --config /tmp/conf -r $OUT -b /tmp/db --cachedir /tmp \
                --logfile /tmp/log --noconfirm -U $SRCS/*.pkg.tar.zst; $OUT/usr/bin/demo > $OUT/said""")"#,
    );
    ws.build(":installed");
    assert_eq!(ws.output("installed/said"), "hello\n");
    let verified = ws.build(&format!("verify --offline {}", package("demo", "demo-1.0-2")));
    assert!(verified.stdout.contains("latest.txt sha256:") && verified.ran("host-compile") == 1);

    let pins = ws.read("hbuild.lock");
    edit(&ws, "demo/BUILD", "\"demo\"", "\"renamed\"");
    ws.build("lock //demo:renamed");
    let inputs = &pins[pins.find("[[pkgbuild.input]]").unwrap()..];
    assert_eq!(ws.read("hbuild.lock").matches(inputs).count(), 2);
    assert!(ws.build("lock --update //demo:renamed").stdout.contains("pinned latest.txt, outer"));
}

#[test]
fn options_switch_off_arch_s_defaults() {
    let ws = with_makepkg();
    let body = r#"build() { echo 'int main(void) {}' > a.c; cc $CFLAGS a.c -o a; echo "[$CFLAGS]" > flags; }
        package() { install -D a flags -t "$pkgdir/usr/bin"; }"#;
    recipe(&ws, "usual", body, "");
    recipe(&ws, "bare", &format!("options=(!lto !strip !buildflags)\n{body}"), "");
    ws.build("//usual //bare");
    let has_symbols = |name: &str| {
        let file = package(name, &format!("{name}-1.0-1"));
        ws.shell(&format!("tar --zstd -xOf {file} usr/bin/a | grep -ac symtab || true")) != "0"
    };
    assert_eq!((has_symbols("usual"), has_symbols("bare")), (false, true));
    assert_eq!(member(&ws, &package("bare", "bare-1.0-1"), "usr/bin/flags"), "[]");
}

#[test]
fn the_rule_amends_a_recipe_without_touching_it() {
    let ws = with_makepkg();
    ws.shell("mkdir -p ../up/main; cd ../up; echo old > main/text; tar -czf renamed.tgz main");
    let (server, sum) =
        (Server::start(ws.outside("up")), ws.shell("sha256sum ../up/renamed.tgz | cut -c -64"));
    ws.write("hbuild.toml", format!("mirrors.near = '{}'", server.url()));
    ws.write("patches/new.patch", "--- a/text\n+++ b/text\n@@ -1 +1 @@\n-prepared\n+patched\n");
    ws.write("own/note.txt", "replaced\n");
    ws.write("own/checkout/file", "checked out\n");
    ws.write("own/checkout/other", "");
    recipe(
        &ws,
        "base",
        r#"package() { mkdir -p "$pkgdir/usr/share"; echo base > "$pkgdir/usr/share/base"; }"#,
        "",
    );
    let body = format!(
        r#"source=(https://gone.invalid/{{main.tar.gz,big.tar.gz,note.txt}} git+https://gone.invalid/lib.git)
        sha256sums=({sum} {0:064} {0:064} SKIP)
        prepare() {{ echo prepared > main/text; }}
        check() {{ false; }}
        package() {{ cat main/text "${{source[2]}}" lib/file /usr/share/base > "$pkgdir/all"; }}"#,
        1
    );
    let amendments = "check = False, deps = ['//base'], patches = ['//patches:new.patch'],
        mirrors = {'main.tar.gz': 'mirror://near/renamed.tgz'}, drop_sources = ['big.tar.gz'],
        replace_sources = {'note.txt': '//own:note.txt', 'lib': '//own:checkout'}";
    recipe(&ws, "app", &body, amendments);
    ws.build("lock");
    ws.build("//app");
    assert_eq!(
        member(&ws, &package("app", "app-1.0-1"), "all"),
        "patched\nreplaced\nchecked out\nbase"
    );

    for (from, to, status, said) in [
        ("check = False", "check = True", 1, "A failure occurred in check()"),
        (
            "'big.tar.gz'",
            "'huge.tar.gz'",
            1,
            "the source huge.tar.gz, which the PKGBUILD does not have",
        ),
        ("{'main.tar.gz'", "{'mian.tar.gz'", 2, "did you mean `main.tar.gz`?"),
        ("check = False", "check = False, patch_dir = 'lib'", 1, "new.patch applies to no folder"),
    ] {
        recipe(&ws, "app", &body, &amendments.replace(from, to));
        ws.run("//app").exits(status, &[said]);
    }
}

#[test]
fn local_products_are_made_again_wherever_the_recipe_puts_them() {
    let ws = with_makepkg();
    for folder in ["own/replaced", "own/moved", "app/beside", "../up/pinned"] {
        ws.write(format!("{folder}/Makefile"), "a.out: a.in\n\tcp $< $@\n");
        ws.write(format!("{folder}/a.in"), "new ");
        ws.write(format!("{folder}/a.out"), format!("{folder} "));
    }
    let sum = ws.shell("cd ../up; tar -cf pinned.tar pinned; sha256sum pinned.tar | cut -c -64");
    let server = Server::start(ws.outside("up"));
    let body = format!(
        r#"source=({}/pinned.tar git+https://gone.invalid/{{replaced,moved}}.git) sha256sums=({sum} SKIP SKIP)
        prepare() {{ mv moved pinned/; }}
        build() {{
          cp -r "$startdir/beside" .; touch beside/a.out
          for folder in replaced pinned/moved beside pinned; do make -C $folder; cat $folder/a.out >> all; done
        }}
        package() {{ cp all "$pkgdir"; }}"#,
        server.url()
    );
    let sources = "srcs = ['beside'], replace_sources = {'replaced': '//own:replaced', 'moved': '//own:moved'}";
    recipe(&ws, "app", &body, sources);
    ws.build("lock");
    ws.build("//app");
    assert_eq!(member(&ws, &package("app", "app-1.0-1"), "all"), "new new new ../up/pinned");
}

#[test]
fn all_packages_of_a_recipe_are_checked_for_gpu_targets() {
    let ws = with_makepkg();
    ws.write("app/k.co", bundle(&["gfx908"]));
    let body = r#"pkgbase=app pkgname=(app-docs app-debug-tools) source=(k.co) sha256sums=(SKIP)
        package_app-docs() { install -D /dev/null "$pkgdir/usr/lib/k.co"; }
        package_app-debug-tools() { install -D k.co "$pkgdir/usr/lib/k.co"; }"#;
    recipe(&ws, "app", body, "");
    ws.run("//app --gfx gfx90a").exits(2, &["/usr/lib/k.co lacks gfx90a", "has gfx908"]);
    for exemption in ["gpu_exempt = ['usr/lib/*.co']", "gpus = []"] {
        recipe(&ws, "app", body, exemption);
        assert_eq!(ws.build("//app --gfx gfx90a").ran("build"), 0);
    }
    recipe(&ws, "app", body, "gpus = ['gfx908']");
    ws.build("//app --gfx gfx90a");
}
