//! The standard rules, which are compiled into the program.

use serde::{Deserialize, Serialize};
use starlark::codemap::FileSpan;

/// Where errors and editors show the prelude's files. No path in a workspace starts with a slash.
pub const FOLDER: &str = "/prelude/";

/// A file of standard rules. Each can load those before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreludeFile {
    /// What others load it as.
    pub name: String,
    /// What build files can use without a `load`.
    pub public: Vec<String>,
    /// Its Starlark.
    pub source: String,
}

macro_rules! file {
    ($name:literal $(, $public:literal)*) => {
        PreludeFile {
            name: $name.to_owned(),
            public: vec![$($public.to_owned()),*],
            source: include_str!(concat!("../prelude/", $name)).to_owned(),
        }
    };
}

/// Whether `place` is in the prelude.
pub fn holds(place: &FileSpan) -> bool {
    place.filename().starts_with(FOLDER)
}

/// The standard rules of this version, each file with the names that it makes public.
pub fn prelude() -> Vec<PreludeFile> {
    vec![
        file!(
            "providers.star",
            "provider",
            "ToolchainInfo",
            "InstallInfo",
            "LayerInfo",
            "ContentInfo"
        ),
        file!("gpus.star", "gencode"),
        file!("shell.star"),
        file!("kits.star"),
        file!("environment.star"),
        file!("checks.star"),
        file!("products.star"),
        file!("sources.star", "folder", "fetch", "git", "patch"),
        file!(
            "toolchain.star",
            "apt_source",
            "apt_packages",
            "conda_packages",
            "oci_image",
            "toolchain"
        ),
        file!("glibc.star"),
        file!("rocm.star", "rocm_toolchain"),
        file!("cuda.star", "cuda_toolchain"),
        file!("genrule.star", "genrule"),
        file!("test.star", "sh_test"),
        file!("defines.star"),
        file!("warnings.star"),
        file!("recipe.star"),
        file!("revision.star"),
        file!("fetch_content.star"),
        file!("out_of_tree.star"),
        file!("cmake.star", "cmake"),
        file!("meson.star", "meson"),
        file!("make.star", "make", "autotools"),
        file!("compile.star"),
        file!(
            "cc.star",
            "CcInfo",
            "cc_library",
            "cc_binary",
            "cc_test",
            "hip_library",
            "hip_binary",
            "hip_test",
            "cuda_library",
            "cuda_binary",
            "cuda_test"
        ),
        file!("strip.star"),
        file!("release.star", "release"),
        // It is a file of its own, so that Python's linters can read it.
        PreludeFile {
            name: "wheel_builder.star".to_owned(),
            public: Vec::new(),
            source: format!("BUILDER = r'''{}'''\n", include_str!("../prelude/build_wheel.py")),
        },
        file!("wheel.star", "python_wheel"),
        file!("arch.star", "MAKEPKG", "makepkg_toolchain", "pacman_packages"),
        file!("amendments.star"),
        file!("pkginfo.star"),
        file!("retarget.star"),
        file!("makepkg.star"),
        file!("unfinished.star"),
        file!("pkgbuild.star", "pkgbuild"),
    ]
}
