//! `hbuild import`, for a Debian system.

use super::edit;
use crate::harness::Workspace;

const HEAD: &str = "pkgver=1\npkgrel=1\narch=(any)\n";

/// The BUILD file for a recipe with these dependencies, without its line breaks.
fn imported(dependencies: &str) -> String {
    let ws = Workspace::bare().with_shared_store();
    ws.write(
        "PKGBUILD",
        format!("pkgname=p\n{HEAD}makedepends=({dependencies})\npackage() {{ :; }}\n"),
    );
    ws.build("import PKGBUILD");
    Vec::from_iter(ws.read("BUILD").split_whitespace()).join(" ")
}

#[test]
fn import_maps_dependencies_and_never_overwrites() {
    let ws = Workspace::bare().with_shared_store();
    ws.shell("rm hbuild.toml; echo _z=zlib > names.sh; touch notes");
    let packages = "package_top() { depends=(only-at-run-time); }\npackage_top-doc() { :; }";
    let rest = "depends=(\"$_z>=1\" so-rare libz.so) source=(gone.patch) md5sums=(SKIP)";
    ws.write(
        "PKGBUILD",
        format!("pkgbase=top\npkgname=(top top-doc)\n{HEAD}. ./names.sh\n{rest}\n{packages}\n"),
    );
    ws.run("import PKGBUILD --distro arch").exits(2, &["no mirror of Arch", "mirrors.arch"]);
    let run =
        ws.run("import PKGBUILD").exits(0, &["Debian's", r#"`drop_sources = ["gone.patch"]`"#]);
    assert!(run.stdout.contains("Could not map: so-rare\n"), "{}", run.stdout);
    let expected = r#"# These are Debian's packages, so the result links against Debian's libraries.
# For a package to install on Arch, use `hbuild import --distro arch`.
makepkg_toolchain(
    name = "top-tools",
    packages = ["autopoint", "gawk", "gettext", "groff-base", "zlib1g-dev"],
)

# A build dependency that is neither `mapped` nor `waived` stops the build.
# Not mapped: so-rare
pkgbuild(
    name = "top",
    srcs = ["names.sh"],
    mapped = ["zlib"],
    provides = ["top-doc"],
    toolchain = ":top-tools",
)
"#;
    assert_eq!((ws.read("BUILD"), ws.read("hbuild.toml")), (expected.into(), String::new()));
    ws.run("import .").exits(2, &["BUILD exists, and is left as it is"]);

    let needs = "makedepends=(top-doc so-rare man-db hip-runtime-amd)";
    ws.write("ü b/PKGBUILD", format!("pkgname=next\n{HEAD}{needs}\npackage() {{ :; }}\n"));
    ws.symlink("link", "ü b");
    ws.write("arch-packages.toml", "so-rare = 'x'");
    ws.run("import link").exits(2, &["arch-packages.toml: line 1"]);
    ws.write("arch-packages.toml", "so-rare = ['librare-dev', 'conda:rare']\r\nman-db = []");
    assert!(!ws.build("import link").stdout.contains("Could not map"));
    let text = ws.read("ü b/BUILD");
    for part in [
        r#""librare-dev""#,
        r#"conda_packages = ["rare"]"#,
        r#"rocm = "7.2""#,
        r#"waived = ["man-db"]"#,
        r#"deps = ["//:top"]"#,
    ] {
        assert!(text.contains(part), "{part}\n{text}");
    }
    assert!(!ws.path("ü b/hbuild.toml").exists());
}

#[test]
fn a_name_brings_all_that_arch_s_package_holds() {
    for (dependencies, parts) in [
        (
            "cuda hip-runtime-amd nccl openmp",
            &[
                "\"5.7\"",
                "\"cuda-nvml-dev\"",
                "\"nccl\", ]",
                "\"libhsakmt-dev\"",
                "\"libomp-17-dev\"",
            ][..],
        ),
        (
            "cuda rocm-core rocm-hip-sdk openmp",
            &["\"7.2\"", "\"librocm-core-dev\"", "\"librocthrust-dev\"", "\"libomp-22-dev\""],
        ),
        (
            "python-pyzmq python-yaml perl-file-which hwloc libpng swig ffmpeg libnl ctags libusb",
            &[
                "\"python3-zmq\"",
                "\"python3-yaml\"",
                "\"libfile-which-perl\"",
                "\"hwloc\", \"libavcodec-dev\"",
                "\"libhwloc-dev\"",
                "\"libpng-dev\"",
                "\"swig\"",
                "\"libnl-route-3-dev\"",
                "\"libusb-1.0-0-dev\"",
            ],
        ),
    ] {
        let text = imported(dependencies);
        parts.iter().for_each(|part| assert!(text.contains(part), "{part}\n{text}"));
        assert!(!text.contains("Not mapped"), "{text}");
    }
}

#[test]
fn a_dependency_stops_the_build_until_it_is_mapped_or_waived() {
    let ws = super::with_makepkg();
    let body =
        "depends=('zlib>=1' libz.so) makedepends=(cuda) checkdepends=(gtest)\npackage() { :; }";
    super::recipe(&ws, "app", body, "mapped = ['zlib']");
    ws.run("//app").exits(2, &["needs cuda, gtest", r#"`waived = ["cuda", "gtest"]`"#]);
    edit(&ws, "app/BUILD", "mapped", "check = False, waived = ['cuda'], mapped");
    ws.build("//app");
    edit(&ws, "app/PKGBUILD", "(cuda)", "(cuda nccl)");
    ws.run("//app").exits(2, &["needs nccl,"]);
}
