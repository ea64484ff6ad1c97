//! The build systems that `init` knows, and how it tells which a folder has.

use std::path::Path;

use hbuild_core::{Error, Result};

use super::text::code;

pub const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
/// With one of these in a top build file, in lower case, CMake or Meson is there to make a Python package.
const FOR_PYTHON: [&str; 7] = [
    "find_installation(",
    "mesonpy",
    "nanobind_add_module",
    "pybind11_add_module",
    "python_add_library",
    "scikit_build_core",
    "skbuild",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum System {
    Cmake,
    Meson,
    Autotools,
    Python,
    Make,
}

impl System {
    /// Those that `folder` has, each with its top file, the likeliest first. A Makefile counts last, since the
    /// others write one.
    fn all_of(folder: &Path) -> Vec<(Self, &'static str)> {
        let signs = [(Self::Cmake, "CMakeLists.txt"), (Self::Meson, "meson.build")]
            .into_iter()
            .chain(["configure.ac", "configure"].map(|name| (Self::Autotools, name)))
            .chain(["pyproject.toml", "setup.py"].map(|name| (Self::Python, name)))
            .chain(MAKEFILES.map(|name| (Self::Make, name)));
        let mut found = Vec::from_iter(signs.filter(|(_, name)| folder.join(name).is_file()));
        // Many projects have a pyproject.toml only for the settings of their linters.
        found.retain(|(_, name)| {
            *name != "pyproject.toml" || code(&folder.join(name)).contains("[build-system]")
        });
        found.dedup_by_key(|(system, _)| *system);
        let serves_python = |(_, name): &(Self, &str)| {
            let code = code(&folder.join(name)).to_lowercase();
            FOR_PYTHON.iter().any(|it| code.contains(it))
        };
        if found.iter().any(serves_python) {
            found.sort_by_key(|(system, _)| *system != Self::Python);
        }
        found
    }

    /// The one to build `folder` with, its top file, and the others that the user may prefer.
    pub fn choose(folder: &Path, chosen: Option<Self>) -> Result<(Self, &'static str, Vec<Self>)> {
        let mut systems = Self::all_of(folder);
        systems.retain(|(system, _)| chosen.is_none_or(|chosen| chosen == *system));
        let Some(&(system, top)) = systems.first() else {
            return Err(match chosen {
                Some(system) => {
                    Error::input(format!("{} has no files for {}", folder.display(), system.name()))
                        .with_hint("name another build system, or none")
                }
                None => unrecognised(folder),
            });
        };
        let is_configured =
            ["CMakeCache.txt", "config.status"].iter().any(|it| folder.join(it).exists());
        let others = systems[1..].iter().map(|(system, _)| *system);
        Ok((system, top, others.filter(|it| *it != Self::Make || !is_configured).collect()))
    }

    /// What `--build-system` calls it.
    pub fn name(self) -> &'static str {
        if self == Self::Python { "python" } else { self.rule() }
    }

    /// The rule that builds with it.
    pub fn rule(self) -> &'static str {
        match self {
            Self::Cmake => "cmake",
            Self::Meson => "meson",
            Self::Autotools => "autotools",
            Self::Python => "python_wheel",
            Self::Make => "make",
        }
    }

    /// Whether a file of this name is one of its build files.
    pub fn reads(self, name: &str) -> bool {
        match self {
            Self::Cmake => name == "CMakeLists.txt" || name.ends_with(".cmake"),
            Self::Meson => ["meson.build", "meson.options", "meson_options.txt"].contains(&name),
            Self::Autotools => ["configure.ac", "Makefile.am", "Makefile.in"].contains(&name),
            Self::Python => {
                name == "setup.py" || Self::Cmake.reads(name) || Self::Meson.reads(name)
            }
            Self::Make => MAKEFILES.contains(&name) || name.ends_with(".mk"),
        }
    }
}

fn unrecognised(folder: &Path) -> Error {
    let children = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let projects = children.filter(|child| !System::all_of(&child.path()).is_empty());
    let mut projects = Vec::from_iter(projects.map(|it| hbuild_core::text::encode(it.file_name())));
    projects.sort();
    let hint = match projects.is_empty() {
        _ if folder.join("PKGBUILD").exists() => "for the PKGBUILD, run `hbuild import`".to_owned(),
        false => format!("add `--subdir` with a folder that has one: {}", projects.join(", ")),
        true => {
            "write a BUILD file by hand, beside an empty hbuild.toml: `hip_binary`, `cc_binary` \
            and `genrule` need no build system"
                .to_owned()
        }
    };
    let message =
        "has no CMakeLists.txt, meson.build, configure, pyproject.toml, setup.py or Makefile";
    Error::input(format!("{} {message}, so nothing was written", folder.display())).with_hint(hint)
}
