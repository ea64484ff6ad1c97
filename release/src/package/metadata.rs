//! What a package says of itself, and each format's grammar for it.
//!
//! A value that passes [`Metadata::check`] can be written into its format's files as it is.

use std::collections::BTreeMap;

use hbuild_core::Error;
use serde::Serialize;

/// Leaves room for both, and for the ending of an attestation, in one file name.
const LONGEST_NAME: usize = 100;
const LONGEST_TEXT: usize = 16 * 1024;

/// The kinds of packages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Format {
    /// A plain archive.
    #[default]
    Tar,
    /// Arch's.
    Pacman,
    /// Debian's.
    Deb,
    /// An OCI image layout.
    Oci,
}

impl Format {
    /// Each, by the ending of its packages' names.
    pub const ALL: [(&str, Self); 4] = [
        ("tar.zst", Self::Tar),
        ("pkg.tar.zst", Self::Pacman),
        ("deb", Self::Deb),
        ("oci", Self::Oci),
    ];
}

/// All of a package but its files. An empty field is left out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metadata {
    /// Its kind.
    pub format: Format,
    /// Its name.
    pub name: String,
    /// Its version. For pacman, one without a release gets `-1`.
    pub version: String,
    /// The CPU, as `uname -m` says it.
    pub architecture: String,
    /// A summary on the first line, and any more below.
    pub description: String,
    /// Its licence.
    pub license: String,
    /// The project's home page.
    pub url: String,
    /// Who made the package.
    pub maintainer: String,
    /// What it needs, in its format's syntax.
    pub depends: Vec<String>,
    /// What it stands in for.
    pub provides: Vec<String>,
    /// What it cannot be installed beside.
    pub conflicts: Vec<String>,
    /// What an image runs.
    pub entrypoint: Vec<String>,
    /// An image's variables.
    pub env: BTreeMap<String, String>,
    /// The behaviour version of hbuild that a pacman package names as its build tool's.
    pub behaviour: u32,
}

/// A value that cannot be used.
#[derive(Debug)]
pub struct Mistake {
    /// The attribute that holds it.
    pub attribute: &'static str,
    /// What is wrong, and the fix.
    pub error: Error,
}

impl Mistake {
    pub(super) fn new(attribute: &'static str, value: &str, problem: &str, hint: &str) -> Self {
        let start: String = value.chars().take(LONGEST_NAME).collect();
        let error = Error::input(format!("{start:?} in `{attribute}` {problem}")).with_hint(hint);
        Self { attribute, error }
    }
}

/// How a format spells things. Each test comes with the hint for what fails it.
pub(super) struct Grammar {
    pub of: &'static str,
    pub name: (fn(&str) -> bool, &'static str),
    pub version: (fn(&str) -> bool, &'static str),
    /// It is given the attribute and one of its items.
    pub relation: (fn(&str, &str) -> bool, &'static str),
}

/// For formats in which name and version only make up a file's name.
const PLAIN: Grammar = Grammar {
    of: "a package",
    name: (|name| is_word(name, "+-._@"), "start with a letter or digit, then use those and +-._@"),
    version: (
        |version| is_word(version, "+-._~"),
        "start with a letter or digit, then use those and +-._~",
    ),
    relation: (|_, _| true, ""),
};

/// Whether `text` starts with an ASCII letter or digit, and holds only those and `marks`.
pub(super) fn is_word(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// A version without its `EPOCH:`. Nothing if that is no number that fits.
pub(super) fn without_epoch(version: &str) -> Option<&str> {
    match version.split_once(':') {
        Some((epoch, rest)) => (is_number(epoch) && epoch.len() < 10).then_some(rest),
        None => Some(version),
    }
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Metadata {
    pub(super) fn file_name(&self) -> String {
        let Self { name, version, architecture, .. } = self;
        match self.format {
            Format::Tar => format!("{name}-{version}-{architecture}.tar.zst"),
            Format::Pacman => {
                format!("{name}-{}-{architecture}.pkg.tar.zst", super::pacman::version(version))
            }
            Format::Deb => {
                let version = without_epoch(version).unwrap_or(version);
                format!("{name}_{version}_{}.deb", self.debian_architecture())
            }
            Format::Oci => format!("{name}-{version}-{architecture}.oci"),
        }
    }

    /// Images use Debian's names too.
    pub(super) fn debian_architecture(&self) -> &str {
        match self.architecture.as_str() {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        }
    }

    /// The description's first line, or else the name.
    pub(super) fn summary(&self) -> &str {
        self.description.trim().lines().next().map_or(&self.name, str::trim)
    }

    pub(super) fn packager(&self) -> &str {
        if self.maintainer.trim().is_empty() { "Unknown Packager" } else { self.maintainer.trim() }
    }

    pub(super) fn check(&self) -> Result<(), Mistake> {
        let grammar = match self.format {
            Format::Tar | Format::Oci => &PLAIN,
            Format::Pacman => &super::pacman::GRAMMAR,
            Format::Deb => &super::deb::GRAMMAR,
        };
        for (attribute, value, noun, (is_valid, hint)) in [
            ("package_name", &self.name, "name", grammar.name),
            ("version", &self.version, "version", grammar.version),
        ] {
            check_length(attribute, value, LONGEST_NAME)?;
            if !is_valid(value) {
                let problem = format!("is no {noun} for {}", grammar.of);
                return Err(Mistake::new(attribute, value, &problem, hint));
            }
        }
        check_length("description", &self.description, LONGEST_TEXT)?;
        self.description.lines().try_for_each(|line| check_line("description", line))?;
        check_line("license", &self.license)?;
        check_line("maintainer", &self.maintainer)?;
        check_line("url", &self.url)?;
        let is_url = self.url.contains("://") && !self.url.contains(char::is_whitespace);
        if !is_url && !self.url.is_empty() {
            let hint = "write it whole, as in https://example.org/project";
            return Err(Mistake::new("url", &self.url, "is no URL", hint));
        }
        let (is_relation, hint) = grammar.relation;
        for (attribute, items) in [
            ("depends", &self.depends),
            ("provides", &self.provides),
            ("conflicts", &self.conflicts),
        ] {
            for item in items {
                check_line(attribute, item)?;
                if !is_relation(attribute, item) {
                    let problem = format!("is no relation for {}", grammar.of);
                    return Err(Mistake::new(attribute, item, &problem, hint));
                }
            }
        }
        match self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            Some(name) => Err(Mistake::new("env", name, "is no variable's name", "rename it")),
            None => Ok(()),
        }
    }
}

fn check_length(attribute: &'static str, value: &str, longest: usize) -> Result<(), Mistake> {
    if value.len() > longest {
        let problem = format!("is longer than {longest} bytes");
        return Err(Mistake::new(attribute, value, &problem, "shorten it"));
    }
    Ok(())
}

fn check_line(attribute: &'static str, value: &str) -> Result<(), Mistake> {
    if value.contains(|c: char| c.is_control() && c != '\t') {
        let problem = "holds a line break or another control character";
        let hint = "remove it: only `description` can have several lines";
        return Err(Mistake::new(attribute, value, problem, hint));
    }
    check_length(attribute, value, LONGEST_TEXT)
}
