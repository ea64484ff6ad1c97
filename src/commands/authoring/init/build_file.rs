//! Decides what a new `BUILD` file says, and words it as a person would.

use std::path::Path;

use hbuild_core::text;

use super::makefile::Makefile;
use super::needs::Needs;
use super::survey::{Survey, System, calls};
use crate::commands::authoring::starlark::{call, list, quoted};

const HOST_PACKAGES: &str = "bash cmake coreutils dash diffutils findutils g++ grep gzip libc-bin \
    make mawk ninja-build perl pkgconf python3 sed tar";

/// The `defines` with which `-D CMAKE_BUILD_TYPE=Debug` does what a user of CMake expects.
const BUILD_TYPE: &str = r#"{"CMAKE_BUILD_TYPE": options.get("CMAKE_BUILD_TYPE", "Release")}"#;

pub enum Toolchain {
    Rocm(String),
    Cuda(String),
    Host,
}

pub struct BuildFile {
    /// The target that builds the project.
    pub name: String,
    /// What the user should check.
    pub notes: Vec<String>,
    system: System,
    toolchain: Toolchain,
    needs: Needs,
    exclude: Vec<String>,
    /// The attribute that takes the files of a project that cannot install them.
    outputs: Option<(&'static str, String)>,
}

impl BuildFile {
    pub fn new(folder: &Path, survey: &Survey, toolchain: Toolchain) -> Self {
        let needs = Needs::of(survey, &toolchain);
        let mut notes = Vec::new();
        if !needs.unknown.is_empty() {
            notes.push(format!(
                "the project may need {}: add the Debian package of each to `packages` in BUILD",
                Vec::from_iter(needs.unknown.iter().map(String::as_str)).join(", ")
            ));
        }
        if survey.has_cuda && survey.has_hip && matches!(toolchain, Toolchain::Rocm(_)) {
            notes.push("there are signs of CUDA too; `hbuild init --cuda 13.0` chooses it".into());
        }
        for other in &survey.other_systems {
            let name = other.rule();
            notes.push(format!(
                "it can be built with {name} too: `hbuild init --build-system {name}`"
            ));
        }
        let mut exclude = ["BUILD", "hbuild.lock", "hbuild.toml", "compile_commands.json"]
            .map(String::from)
            .to_vec();
        exclude.extend(survey.built.iter().map(|path| pattern_for(path)));
        if !survey.built.is_empty() {
            notes.push("`exclude` in BUILD leaves out CMake's build folders".into());
        }
        let outputs = outputs(survey, &mut notes);
        let name = name(folder, survey);
        Self { name, notes, system: survey.system, toolchain, needs, exclude, outputs }
    }

    pub fn summary(&self) -> String {
        let system = match self.system {
            System::Cmake => "a CMake project",
            System::Autotools => "an autotools project",
            System::Make => "a Makefile project",
        };
        match &self.toolchain {
            Toolchain::Rocm(version) => format!("{system}, to build with ROCm {version}"),
            Toolchain::Cuda(version) => format!("{system}, to build with CUDA {version}"),
            Toolchain::Host => format!("{system} without GPU code, to build with GCC"),
        }
    }

    pub fn render(&self) -> String {
        let Needs { debian, conda, .. } = &self.needs;
        let tools = |rule: &str, version: &str| {
            let packages = [("conda_packages", conda), ("packages", debian)];
            let packages = packages.into_iter().filter(|(_, names)| !names.is_empty());
            let packages = packages.map(|(key, names)| (key, list(names, "    ")));
            call(rule, "tools", packages.chain([("version", quoted(version))]))
        };
        let tools = match &self.toolchain {
            Toolchain::Rocm(version) => tools("rocm_toolchain", version),
            Toolchain::Cuda(version) => tools("cuda_toolchain", version),
            Toolchain::Host => {
                let mut packages = debian.clone();
                packages.extend(HOST_PACKAGES.split(' ').map(String::from));
                call("apt_packages", "packages", [("packages", list(&packages, "    "))])
                    + "\n"
                    + &call("toolchain", "tools", [("layers", list([":packages"], ""))])
            }
        };
        let mut attributes = vec![("src", quoted(":source")), ("toolchain", quoted(":tools"))];
        attributes
            .extend((self.system == System::Cmake).then(|| ("defines", BUILD_TYPE.to_owned())));
        format!(
            "{tools}\n# The project's files. Editing what is left out rebuilds nothing.\n{}\n{}",
            call("folder", "source", [("exclude", list(&self.exclude, "    "))]),
            call(
                self.system.rule(),
                &self.name,
                attributes.into_iter().chain(self.outputs.clone())
            ),
        )
    }
}

/// The project's own name or else its folder's, in characters that need no quotes in a shell.
fn name(folder: &Path, survey: &Survey) -> String {
    let command = if survey.system == System::Cmake { "project" } else { "AC_INIT" };
    let own = calls(&survey.top, command).next().and_then(|words| words.first().copied());
    let is_plain = |c: char| c.is_alphanumeric() || "+-._".contains(c);
    let name = match own.filter(|name| name.chars().all(is_plain)) {
        Some(name) => name.to_owned(),
        None => text::encode(folder.file_name().unwrap_or_default()).replace(|c| !is_plain(c), "-"),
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
        System::Autotools => None,
        System::Cmake => take_binaries,
        System::Make => {
            let makefile = Makefile::read(&survey.top);
            if makefile.installs() {
                return None;
            }
            let Some(products) = makefile.products() else { return take_binaries };
            let entry = |file: &String| {
                let is_library = file.ends_with(".a") || file.contains(".so");
                format!("{}: {}", quoted(file), quoted(if is_library { "lib" } else { "bin" }))
            };
            let entries = Vec::from_iter(products.iter().map(entry));
            notes.push(
                "the Makefile has no `install` target, so `outputs` in BUILD names the files to take"
                    .to_owned(),
            );
            Some(("outputs", format!("{{{}}}", entries.join(", "))))
        }
    }
}

/// The glob pattern that matches only `path`.
fn pattern_for(path: &str) -> String {
    let escape = |c: char| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]);
    path.chars().flat_map(escape).collect()
}
