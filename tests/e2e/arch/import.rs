//! `hbuild import`.

use crate::harness::Workspace;

#[test]
fn import_maps_dependencies_and_never_overwrites() {
    let ws = Workspace::bare().with_shared_store();
    ws.shell("rm hbuild.toml");
    let head = "pkgver=1\npkgrel=1\narch=(any)\n";
    ws.write("PKGBUILD", format!("pkgbase=top\npkgname=(top top-doc)\n{head}_z=zlib\ndepends=(\"$_z>=1\" rare libz.so)\npackage_top() {{ :; }}\npackage_top-doc() {{ depends=(top); }}\n"));
    let run = ws.build("import PKGBUILD");
    assert!(run.stdout.contains("Could not map: rare\n"), "{}", run.stdout);
    let expected = r#"# Not mapped to a package: rare
makepkg_toolchain(
    name = "top-tools",
    packages = ["zlib1g-dev"],
)

pkgbuild(
    name = "top",
    provides = ["top-doc"],
    toolchain = ":top-tools",
)
"#;
    assert_eq!((ws.read("BUILD"), ws.read("hbuild.toml")), (expected.into(), String::new()));
    ws.run("import .").exits(2, &["BUILD exists, and is left as it is"]);

    ws.write(
        "ü b/PKGBUILD",
        format!(
            "pkgname=next\n{head}makedepends=(top-doc rare hip-runtime-amd)\npackage() {{ :; }}\n"
        ),
    );
    ws.symlink("link", "ü b");
    ws.write("arch-packages.toml", "rare = 'x'");
    ws.run("import link").exits(2, &["arch-packages.toml: line 1"]);
    ws.write("arch-packages.toml", "rare = ['librare-dev']\r\n");
    assert!(!ws.build("import link").stdout.contains("Could not map"));
    let text = ws.read("ü b/BUILD");
    let lines = [r#"packages = ["librare-dev"]"#, r#"rocm = "7.2""#, r#"deps = ["//:top"]"#];
    assert!(
        lines.iter().all(|line| text.contains(line)) && !ws.path("ü b/hbuild.toml").exists(),
        "{text}"
    );
}
