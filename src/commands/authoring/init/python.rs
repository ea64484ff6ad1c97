//! Reads what a Python project needs for its build from its `pyproject.toml`.

use std::collections::BTreeMap;
use std::path::Path;

use toml::{Table, Value};

use super::text::start_of;
use crate::commands::authoring::starlark::{dict, list, quoted};

const MAX_SIZE: u64 = 4 << 20;
/// The minor version of the Python that the rule takes by itself.
const USUAL_MINOR: u32 = 12;
/// The toolchain or the rule brings these.
const PRESENT: [&str; 4] = ["cmake", "ninja", "packaging", "patchelf"];
/// Packages that conda-forge names otherwise than PyPI.
const RENAMED: [(&str, &str); 2] = [("build", "python-build"), ("torch", "pytorch")];

#[derive(Clone)]
pub struct Python {
    /// The `name` in its `[project]` table.
    pub name: Option<String>,
    backend: String,
    /// conda's specs, by the package's name.
    requires: BTreeMap<String, String>,
    /// The oldest that the project takes, if that is newer than the usual one.
    minor: Option<u32>,
}

impl Python {
    /// The build says what is wrong with a file that cannot be read.
    pub fn of(project: &Path) -> Self {
        let table: Table =
            start_of(&project.join("pyproject.toml"), MAX_SIZE).parse().unwrap_or_default();
        let get = |section: &str, key: &str| table.get(section)?.get(key);
        let requires = match get("build-system", "requires").and_then(Value::as_array) {
            Some(requires) => requires.iter().filter_map(Value::as_str).collect(),
            None => vec!["setuptools"],
        };
        // The build asks for one with a condition if that holds.
        let requires = requires.into_iter().filter(|it| !it.contains(';')).map(spec);
        let versions =
            get("project", "requires-python").and_then(Value::as_str).unwrap_or_default();
        let oldest = versions.split(',').find_map(|it| {
            it.replace(' ', "").strip_prefix(">=3.")?.split('.').next()?.parse().ok()
        });
        Self {
            name: get("project", "name").and_then(Value::as_str).map(str::to_owned),
            backend: get("build-system", "build-backend")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned(),
            requires: requires.filter(|(name, _)| !PRESENT.contains(&name.as_str())).collect(),
            minor: oldest.filter(|minor| *minor > USUAL_MINOR),
        }
    }

    /// Adds the requirements that the rule asks for in `log`, and tells whether any is new.
    pub fn add_missing(&mut self, log: &str) -> bool {
        let asked = log
            .lines()
            .find_map(|line| line.strip_prefix("add ")?.split_once(" to `build_requires`"));
        let asked = asked
            .and_then(|(specs, _)| serde_json::from_str::<Vec<String>>(&format!("[{specs}]")).ok());
        let before = self.requires.clone();
        self.requires.extend(asked.iter().flatten().map(|it| spec(it)));
        self.requires != before
    }

    /// The attributes of `python_wheel`, with these values for the options of the project's build system.
    pub fn attributes(&self, options: &[(&String, String)]) -> Vec<(&'static str, String)> {
        let mut attributes = vec![("build_requires", list(self.requires.values(), "    "))];
        attributes.extend(self.minor.map(|minor| ("python", quoted(&format!("3.{minor}")))));
        let flags = options
            .iter()
            .map(|(name, value)| format!("{} + {value}", quoted(&format!("-D{name}="))));
        let flags = format!("[{}]", flags.collect::<Vec<_>>().join(", ")).replace("\" + \"", "");
        attributes.extend(match self.backend.as_str() {
            _ if options.is_empty() => None,
            "mesonpy" => Some(("config_settings", dict([("setup-args", flags)]))),
            backend if backend.starts_with("scikit_build_core.build") => {
                let define =
                    |(name, value): &(_, String)| (format!("cmake.define.{name}"), value.clone());
                Some(("config_settings", dict(options.iter().map(define))))
            }
            _ => Some(("env", dict([("CMAKE_ARGS", format!("\" \".join({flags})"))]))),
        });
        attributes
    }
}

/// conda's name and spec for a requirement such as `Scikit_Build-Core[pyproject] (>= 0.10)`.
fn spec(requirement: &str) -> (String, String) {
    let text = requirement.replace([' ', '(', ')'], "");
    let (name, rest) =
        text.split_at(text.find(['[', '<', '>', '=', '!', '~']).unwrap_or(text.len()));
    let name = name.to_lowercase().replace(['_', '.'], "-");
    let name = RENAMED
        .iter()
        .find(|(theirs, _)| *theirs == name)
        .map_or(name, |(_, ours)| ours.to_string());
    let spec = format!("{name}{}", rest.rsplit(']').next().unwrap_or_default());
    (name, spec)
}
