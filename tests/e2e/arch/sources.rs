//! A recipe's local sources, and what stands in for the others.

use super::{edit, member, package, recipe, with_makepkg};

#[test]
fn the_local_sources_are_those_that_the_recipe_names() {
    let ws = with_makepkg();
    ws.shell("mkdir -p app ../app-1.0; echo packed > ../app-1.0/a; tar -czf app/app-1.0.tar.gz -C .. app-1.0");
    ws.write("app/unrelated", "1");
    let body = r#"source=($pkgname-$pkgver.tar.gz .hidden) sha256sums=(SKIP SKIP) install=$pkgname.install
        package() { cat app-1.0/a .hidden > "$pkgdir/all"; }"#;
    recipe(&ws, "app", body, "srcs = []");
    let remedy = r#"`drop_sources = [".hidden", "app.install"]`"#;
    ws.run("lock").exits(2, &[".hidden, app.install are not beside the PKGBUILD", remedy]);
    ws.write("app/.hidden", "hidden");
    ws.write("app/app.install", "post_install() { :; }");
    ws.run("//app").exits(2, &["is new since hbuild.lock", "hbuild lock"]);
    ws.build("lock");
    ws.build("//app");
    let file = package("app", "app-1.0-1");
    assert_eq!(member(&ws, &file, "all"), "packed\nhidden");
    assert!(!ws.read(format!("{file}.intoto.json")).contains("unrelated"));
    ws.build(&format!("verify {file}"));

    ws.write("app/unrelated", &ws.token);
    assert_eq!(ws.build("//app").ran("build"), 0);
    ws.write("app/.hidden", &ws.token);
    assert_eq!(ws.build("//app").ran("build"), 1);
}

#[test]
fn a_source_that_cannot_be_fetched_is_named_with_its_remedy() {
    let ws = with_makepkg();
    let body =
        format!("source=(https://gone.invalid/a.patch) sha256sums=({:064})\npackage() {{ :; }}", 3);
    recipe(&ws, "app", &body, "");
    let remedy = r#"`drop_sources = ["a.patch"]`"#;
    ws.run("lock --mirrors-only").exits(0, &["a.patch is on no mirror", remedy]);
    ws.run("//app --mirrors-only").exits(3, &[remedy]);
    edit(&ws, "app/PKGBUILD", "https://gone.invalid/a.patch", "git+https://gone.invalid/a.git");
    ws.run("lock --mirrors-only").exits(3, &[r#"`replace_sources = {"a": "#]);
}

#[test]
fn a_checkout_takes_the_shape_of_the_source_that_it_stands_in_for() {
    let ws = with_makepkg();
    ws.write("app/one/file", "one\n");
    ws.write(
        "app/top/.gitmodules",
        "[submodule \"dep\"]\npath = ext/dep\nurl = https://h.invalid/Dep.git\n",
    );
    ws.write("app/top/own", "");
    let archives = [
        ("a.tar.gz::https://github.com/o/Proj/archive/refs/tags/v1.2.tar.gz", "Proj-1.2"),
        ("https://github.com/o/Lib/archive/release/rocm-6.4.zip", "Lib-release-rocm-6.4"),
        ("https://github.com/o/Named/archive/v3/named-3.tar.gz", "Named-3"),
        ("b.tgz::https://gitlab.com/g/s/lab/-/archive/v4/lab-v4.tar.gz", "lab-v4"),
        ("c.tar.gz::https://codeberg.org/o/berg/archive/v5.tar.gz", "berg"),
        ("plain-6.tar.xz::https://h.invalid/releases/6/plain.tar.xz", "plain-6,plain"),
    ];
    let body = format!(
        r#"source=('git+https://h.invalid/top.git#tag=v7' sub::git+https://h.invalid/dep https://h.invalid/kept.tar.gz {})
        md5sums=(SKIP SKIP SKIP SKIP SKIP SKIP SKIP SKIP SKIP) noextract=(kept.tar.gz)
        prepare() {{ git -C top submodule update --init --recursive; mkdir own; tar -xzf kept.tar.gz -C own; }}
        package() {{ {{ git -C top describe --dirty; cat top/ext/dep/file own/kept/file {{{}}}/file; }} > "$pkgdir/all"; }}"#,
        archives.map(|(source, _)| source).join(" "),
        archives.map(|(_, folder)| folder).join(","),
    );
    let names = "kept.tar.gz a.tar.gz rocm-6.4.zip named-3.tar.gz b.tgz c.tar.gz plain-6.tar.xz";
    let rule = |more: &str| {
        format!(
            "replace_sources = {{'top': 'top'}} | {{name: 'one' for name in '{names} {more}'.split()}}"
        )
    };
    recipe(&ws, "app", &body, &rule("sub"));
    ws.build("lock");
    ws.build("//app");
    let file = package("app", "app-1.0-1");
    assert_eq!(member(&ws, &file, "all"), format!("v7{}", "\none".repeat(9)));

    // Which commit of a real repository the submodule had, no checkout tells.
    ws.shell("git init -q ../dep; git -C ../dep -c user.name=T -c user.email=t@test commit -q --allow-empty -m a");
    let (url, commit) = (ws.outside("dep"), ws.shell("git -C ../dep rev-parse HEAD"));
    let real = format!("git+file://{}#commit={commit}", url.display());
    recipe(&ws, "app", &body.replace("git+https://h.invalid/dep", &real), &rule(""));
    ws.build("lock");
    ws.run("//app").exits(1, &["lacks its submodule ext/dep", "add sub to `drop_sources`"]);
}
