//! Decides what a new `BUILD` file says, and words it as a person would.

use std::path::Path;

use hbuild_core::text;

use super::makefile::Makefile;
use super::needs::Needs;
use super::survey::{Survey, System, calls};

const HOST_PACKAGES: &str = "bash cmake coreutils dash diffutils findutils g++ grep gzip libc-bin \
    make mawk ninja-build perl pkgconf python3 sed tar";
const WIDTH: usize = 80;

pub enum Toolchain {
    Rocm(String),
    Cuda(String),
    Host,
}

pub struct Plan {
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

impl Plan {
    pub fn new(folder: &Path, survey: &Survey, toolchain: Toolchain) -> Self {
        let (needs, mut notes) = (Needs::of(survey, &toolchain), Vec::new());
        if !needs.unknown.is_empty() {
            notes.push(format!(
                "the project may need {}: add the Debian package of each to `packages` in BUILD",
                Vec::from_iter(needs.unknown.iter().map(String::as_str)).join(", ")
            ));
        }
        if survey.has_cuda && survey.has_hip && matches!(toolchain, Toolchain::Rocm(_)) {
            notes.push("there are signs of CUDA too; `hbuild init --cuda 13.0` chooses it".into());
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
        let rule = match self.system {
            System::Cmake => "cmake",
            System::Autotools => "autotools",
            System::Make => "make",
        };
        let attributes = [("src", quoted(":source")), ("toolchain", quoted(":tools"))];
        format!(
            "{tools}\n# The project's files. Editing what is left out rebuilds nothing.\n{}\n{}",
            call("folder", "source", [("exclude", list(&self.exclude, "    "))]),
            call(rule, &self.name, attributes.into_iter().chain(self.outputs.clone())),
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
    match survey.system {
        System::Autotools => None,
        // Only its build tells whether a project installs anything.
        System::Cmake => Some(("take_binaries", "True".to_owned())),
        System::Make => {
            let makefile = Makefile::read(&survey.top);
            if makefile.may_install() {
                return None;
            }
            let entry = |file: &String| {
                let is_library = file.ends_with(".a") || file.contains(".so");
                format!("{}: {}", quoted(file), quoted(if is_library { "lib" } else { "bin" }))
            };
            let entries = Vec::from_iter(makefile.products().iter().map(entry));
            notes.push(format!(
                "the Makefile has no `install` target, so `outputs` in BUILD {}",
                match entries.is_empty() {
                    true => r#"must name the files to take, as in {"build/app": "bin"}"#,
                    false => "names the files to take",
                }
            ));
            Some(("outputs", format!("{{{}}}", entries.join(", "))))
        }
    }
}

/// The glob pattern that matches only `path`.
fn pattern_for(path: &str) -> String {
    let escape = |c: char| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]);
    path.chars().flat_map(escape).collect()
}

fn call<'a>(rule: &str, name: &str, rest: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let attributes = [("name", quoted(name))].into_iter().chain(rest);
    let lines: String = attributes.map(|(key, value)| format!("    {key} = {value},\n")).collect();
    format!("{rule}(\n{lines})\n")
}

fn quoted(word: &str) -> String {
    serde_json::Value::from(word).to_string()
}

/// A list of strings for Starlark or TOML, in a line that starts with `indent`.
pub fn list(words: impl IntoIterator<Item = impl AsRef<str>>, indent: &str) -> String {
    let mut rows = Vec::<String>::new();
    for word in words.into_iter().map(|word| quoted(word.as_ref())) {
        match rows.last_mut().filter(|row| row.len() + word.len() < WIDTH) {
            Some(row) => *row += &format!(", {word}"),
            None => rows.push(word),
        }
    }
    match &rows[..] {
        [row] => format!("[{row}]"),
        _ => {
            let lines: String = rows.iter().map(|row| format!("{indent}    {row},\n")).collect();
            format!("[\n{lines}{indent}]")
        }
    }
}
