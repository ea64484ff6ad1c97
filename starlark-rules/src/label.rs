//! Labels, which name one target, and patterns, which name several.
//!
//! Both parts of a label are plain relative paths, so a label never leads out of the workspace or
//! out of `hbuild-out`.

use std::fmt;

use hbuild_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// The longest name that Linux filesystems take, in bytes.
const MAX_NAME: usize = 255;

/// A target's full name, `//package:name`.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Label {
    package: String,
    name: String,
}

impl Label {
    /// Reads `//pkg:name`, `//pkg`, or one of `:name`, `name` and `sub:name` in `current_package`.
    pub fn parse(text: &str, current_package: &str) -> Result<Self> {
        let (package, name) = match (text.strip_prefix("//"), text.split_once(':')) {
            (Some(package), None) => {
                (package.to_owned(), package.rsplit('/').next().unwrap_or(package))
            }
            (None, None) => (current_package.to_owned(), text),
            (_, Some((package, name))) => (absolute(package, current_package), name),
        };
        let problem = if text.starts_with('@') {
            Some("there are no external repositories")
        } else if text.starts_with('/') && !text.starts_with("//") {
            Some("it starts with one slash")
        } else {
            folder_problem(&package).or(path_problem(name))
        };
        match problem {
            Some(problem) => Err(invalid(text, problem)),
            None => Ok(Self { package, name: name.to_owned() }),
        }
    }

    /// The label of a target that `package` declares.
    pub(crate) fn new(package: &str, name: &str) -> Result<Self> {
        match path_problem(name) {
            Some(problem) => {
                Err(Error::input(format!("{name:?} cannot be a target's name: {problem}")))
            }
            None => Ok(Self { package: package.to_owned(), name: name.to_owned() }),
        }
    }

    /// The folder of its `BUILD` file. It is empty for the workspace's root.
    pub fn package(&self) -> &str {
        &self.package
    }

    /// Its name within the package.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `package/name`: where its output is below `hbuild-out`.
    pub fn path(&self) -> String {
        join(&self.package, &self.name)
    }
}

/// Gives what `to_string` does, in one allocation.
impl From<&Label> for String {
    fn from(label: &Label) -> Self {
        ["//", &label.package, ":", &label.name].concat()
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "//{}:{}", self.package, self.name)
    }
}

/// Some targets, as the command line names them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// One target.
    Target(Label),
    /// `//pkg:all`: a package's targets, or its target named `all` if it has one.
    Package(String),
    /// `//pkg/...`: the targets of all packages in and below a folder.
    Below(String),
}

impl Pattern {
    /// Reads a label, `//pkg:all`, `//pkg/...` or `//...`. Without `//` it starts in `current_package`.
    pub fn parse(text: &str, current_package: &str) -> Result<Self> {
        let folder = text.strip_suffix(":all").unwrap_or(text).strip_suffix("...");
        let Some(folder) = folder.filter(|folder| folder.is_empty() || folder.ends_with('/'))
        else {
            let label = Label::parse(text, current_package)?;
            let is_all = text.ends_with(":all");
            return Ok(if is_all { Self::Package(label.package) } else { Self::Target(label) });
        };
        let folder = absolute(folder, current_package);
        let folder = folder.strip_suffix('/').unwrap_or(&folder);
        folder_problem(folder).map_or_else(
            || Ok(Self::Below(folder.to_owned())),
            |problem| Err(invalid(text, problem)),
        )
    }
}

/// Joins two relative paths, either of which can be empty.
pub(crate) fn join(folder: &str, path: &str) -> String {
    if folder.is_empty() || path.is_empty() {
        [folder, path].concat()
    } else {
        [folder, path].join("/")
    }
}

fn absolute(package: &str, current_package: &str) -> String {
    package.strip_prefix("//").map_or_else(|| join(current_package, package), str::to_owned)
}

fn folder_problem(folder: &str) -> Option<&'static str> {
    if folder.is_empty() { None } else { path_problem(folder) }
}

fn path_problem(path: &str) -> Option<&'static str> {
    path.split('/').find_map(|part| match part {
        "" => Some("a part of it is empty"),
        "." | ".." | "..." => Some("a part of it is only dots"),
        _ if part.contains(':') => Some("it has a stray colon"),
        _ if part.contains(char::is_control) => Some("it holds a control character"),
        _ if part.len() > MAX_NAME => Some("a part of it is longer than 255 bytes"),
        _ => None,
    })
}

fn invalid(text: &str, problem: &str) -> Error {
    let hint = match text {
        _ if text.starts_with('@') => {
            "standard rules need no `load`, and other projects' sources come from `fetch` or `git`"
        }
        _ if text.ends_with('/') && !text.contains(':') => {
            &format!("for every target in and below that folder, write `{text}...`")
        }
        _ => {
            "write `//package:name`, with the package's folder from the workspace's root, or `:name`"
        }
    };
    Error::input(format!("{text:?} is not a label: {problem}")).with_hint(hint)
}
