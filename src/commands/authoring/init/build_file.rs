//! What a new `BUILD` file says, worded as a person would.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hbuild_core::text;

use super::makefile::Makefile;
use super::python::Python;
use super::survey::Survey;
use super::systems::System;
use super::text::calls;
use crate::commands::authoring::starlark::{call, dict, list, quoted};

const HOST_PACKAGES: &str = "bash cmake coreutils dash diffutils findutils g++ grep gzip libc-bin \
    make mawk ninja-build perl pkgconf python3 sed tar";

#[derive(Clone)]
pub enum Toolchain {
    Rocm(String),
    Cuda(String),
    Host,
}

impl Toolchain {
    /// How projects' options and presets name its vendor.
    pub fn words(&self) -> &'static [&'static str] {
        match self {
            Self::Rocm(_) => &["HIP", "ROCM"],
            Self::Cuda(_) => &["CUDA"],
            Self::Host => &[],
        }
    }

    /// The folder of its toolkit.
    pub fn home(&self) -> &'static str {
        if let Self::Cuda(_) = self { "/usr/local/cuda" } else { "/opt/rocm" }
    }
}

#[derive(Clone)]
pub struct BuildFile {
    /// The target that builds the project.
    pub name: String,
    /// What the user should check.
    pub notes: Vec<String>,
    pub system: System,
    pub toolchain: Toolchain,
    /// By the attribute of the toolchain that takes them.
    pub packages: BTreeMap<&'static str, BTreeSet<String>>,
    /// The values of the project's options.
    pub options: BTreeMap<String, String>,
    /// Those of them that a `-D` of the same name replaces.
    pub overridable: BTreeSet<String>,
    pub build_inside: bool,
    pub force_gpus: bool,
    pub python: Option<Python>,
    /// The rule's other attributes, as Starlark.
    pub attributes: Vec<(&'static str, String)>,
    exclude: Vec<String>,
}

impl BuildFile {
    pub fn new(folder: &Path, survey: &Survey, toolchain: Toolchain) -> Self {
        let system = survey.system;
        let mut notes = Vec::new();
        if survey.has_cuda && survey.has_hip && matches!(toolchain, Toolchain::Rocm(_)) {
            notes.push("there are signs of CUDA too; `hbuild init --cuda 13.0` chooses it".into());
        }
        for name in survey.other_systems.iter().map(|other| other.name()) {
            notes.push(format!(
                "it can be built with {name} too: `hbuild init --build-system {name}`"
            ));
        }
        let mut exclude = ["BUILD", "hbuild.lock", "hbuild.toml", "compile_commands.json"]
            .map(String::from)
            .to_vec();
        exclude.extend(survey.built.iter().map(|path| pattern_for(path)));
        if !survey.built.is_empty() {
            notes.push("`exclude` in BUILD leaves out the build folders that are here".into());
        }
        let subdir = text::encode(survey.project.strip_prefix(folder).unwrap_or(Path::new("")));
        let mut attributes =
            Vec::from_iter((!subdir.is_empty()).then(|| ("subdir", quoted(&subdir))));
        attributes.extend(outputs(survey, &mut notes));
        let (tools, build_type): (&[_], _) = match system {
            System::Cmake => (&[], Some(("CMAKE_BUILD_TYPE", "Release"))),
            System::Meson => (&["meson"], Some(("buildtype", "release"))),
            System::Autotools => (&["autoconf", "automake", "libtool"], None),
            System::Python | System::Make => (&[], None),
        };
        let python = (system == System::Python).then(|| Python::of(&survey.project));
        Self {
            name: name(survey, python.as_ref()),
            notes,
            system,
            toolchain,
            packages: [("packages", tools.iter().map(|name| name.to_string()).collect())].into(),
            options: build_type
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_string()))
                .collect(),
            overridable: build_type.iter().map(|(name, _)| name.to_string()).collect(),
            build_inside: false,
            force_gpus: false,
            python,
            attributes,
            exclude,
        }
    }

    pub fn summary(&self) -> String {
        let system = match self.system {
            System::Cmake => "a CMake project",
            System::Meson => "a Meson project",
            System::Autotools => "an autotools project",
            System::Python => "a Python project",
            System::Make => "a Makefile project",
        };
        match &self.toolchain {
            Toolchain::Rocm(version) => format!("{system}, to build with ROCm {version}"),
            Toolchain::Cuda(version) => format!("{system}, to build with CUDA {version}"),
            Toolchain::Host => format!("{system} without GPU code, to build with GCC"),
        }
    }

    pub fn render(&self) -> String {
        let mut attributes = vec![("src", quoted(":source")), ("toolchain", quoted(":tools"))];
        attributes.extend(self.render_options());
        for (name, is_on) in [("build_inside", self.build_inside), ("force_gpus", self.force_gpus)]
        {
            attributes.extend(is_on.then(|| (name, "True".to_owned())));
        }
        attributes.extend(self.attributes.clone());
        format!(
            "{}\n# The project's files. Editing what is left out rebuilds nothing.\n{}\n{}",
            self.render_toolchain(),
            call("folder", "source", [("exclude", list(&self.exclude, "    "))]),
            call(self.system.rule(), &self.name, attributes),
        )
    }

    fn render_toolchain(&self) -> String {
        let tools = |rule: &str, version: &str| {
            let packages = self.packages.iter().filter(|(_, names)| !names.is_empty());
            let packages = packages.map(|(key, names)| (*key, list(names, "    ")));
            // Wheels are installed on systems as old as RHEL 8.
            let glibc = self.python.as_ref().map(|_| ("glibc", quoted("2.28")));
            call(rule, "tools", packages.chain(glibc).chain([("version", quoted(version))]))
        };
        match &self.toolchain {
            Toolchain::Rocm(version) => tools("rocm_toolchain", version),
            Toolchain::Cuda(version) => tools("cuda_toolchain", version),
            Toolchain::Host => {
                let own = self.packages.values().flatten().map(String::as_str);
                let packages = BTreeSet::from_iter(own.chain(HOST_PACKAGES.split(' ')));
                call("apt_packages", "packages", [("packages", list(packages, "    "))])
                    + "\n"
                    + &call("toolchain", "tools", [("layers", list([":packages"], ""))])
            }
        }
    }

    fn render_options(&self) -> Vec<(&'static str, String)> {
        let value = |name: &String, value: &String| match self.overridable.contains(name) {
            true => format!("options.get({}, {})", quoted(name), quoted(value)),
            false => quoted(value),
        };
        let entries = self.options.iter().map(|(name, text)| (name, value(name, text)));
        let argument = |(name, value): (&String, &String)| match value.is_empty() {
            true => name.clone(),
            false => format!("{name}={value}"),
        };
        match (&self.python, self.system) {
            (Some(python), _) => python.attributes(&Vec::from_iter(entries)),
            _ if self.options.is_empty() => Vec::new(),
            (_, System::Make) => vec![("variables", dict(entries))],
            (_, System::Autotools) => {
                vec![("configure_args", list(self.options.iter().map(argument), "    "))]
            }
            _ => vec![("defines", dict(entries))],
        }
    }
}

/// The project's own name or else its folder's, in characters that need no quotes in a shell.
fn name(survey: &Survey, python: Option<&Python>) -> String {
    let command = if survey.system == System::Autotools { "AC_INIT" } else { "project" };
    let own = calls(&survey.top, command).next().and_then(|words| words.first().copied());
    let own = python.and_then(|python| python.name.as_deref()).or(own);
    let is_plain = |c: char| c.is_alphanumeric() || "+-._".contains(c);
    let name = match own.filter(|name| name.chars().all(is_plain)) {
        Some(name) => name.to_owned(),
        None => text::encode(survey.project.file_name().unwrap_or_default())
            .replace(|c| !is_plain(c), "-"),
    };
    match name.trim_matches(['-', '.']).chars().take(50).collect::<String>().as_str() {
        "" | "all" | "packages" | "source" | "tools" => "project".to_owned(),
        name => name.to_owned(),
    }
}

fn outputs(survey: &Survey, notes: &mut Vec<String>) -> Option<(&'static str, String)> {
    // For a project of which only the build tells whether it installs anything, or what it makes.
    let take_binaries = Some(("take_binaries", "True".to_owned()));
    match survey.system {
        System::Autotools | System::Python => None,
        System::Cmake | System::Meson => take_binaries,
        System::Make => {
            let makefile = Makefile::read(&survey.top);
            if makefile.installs() {
                return None;
            }
            let Some(products) = makefile.products() else { return take_binaries };
            let entry = |file: &String| {
                let is_library = file.ends_with(".a") || file.contains(".so");
                (file.clone(), quoted(if is_library { "lib" } else { "bin" }))
            };
            notes.push(
                "the Makefile has no `install` target, so `outputs` in BUILD names the files to take"
                    .to_owned(),
            );
            Some(("outputs", dict(products.iter().map(entry))))
        }
    }
}

/// The glob pattern that matches only `path`.
fn pattern_for(path: &str) -> String {
    let escape = |c: char| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]);
    path.chars().flat_map(escape).collect()
}
