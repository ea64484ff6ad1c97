//! What a package says of itself.
//!
//! A value that passes `Metadata::check` can be written into its format's files as it is.

use std::collections::BTreeMap;

use serde::Serialize;

use super::grammar::{DEB, PACMAN, PLAIN, RPM, RpmVersion, without_epoch};
use super::{AttributeError, Libraries};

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
    /// That of Red Hat, Fedora and SUSE.
    Rpm,
}

impl Format {
    /// Each, by the ending of its packages' names.
    pub const ALL: [(&str, Self); 5] = [
        ("tar.zst", Self::Tar),
        ("pkg.tar.zst", Self::Pacman),
        ("deb", Self::Deb),
        ("oci", Self::Oci),
        ("rpm", Self::Rpm),
    ];
}

/// All of a package but its files. An empty field is left out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metadata {
    /// Its kind.
    pub format: Format,
    /// Its name.
    pub name: String,
    /// Its version. For pacman and rpm, one without a release gets `-1`.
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
    /// What its binaries may load.
    pub libraries: Libraries,
    /// What an image runs.
    pub entrypoint: Vec<String>,
    /// An image's variables.
    pub env: BTreeMap<String, String>,
    /// The behaviour version of hbuild that a pacman package names as its build tool's.
    pub behaviour: u32,
}

impl Metadata {
    /// The name of the package's file, as its format spells it.
    pub fn file_name(&self) -> String {
        let Self { name, version, architecture, .. } = self;
        match self.format {
            Format::Tar => format!("{name}-{version}-{architecture}.tar.zst"),
            Format::Pacman => {
                format!("{name}-{}-{architecture}.pkg.tar.zst", self.pacman_version())
            }
            Format::Deb => {
                let version = without_epoch(version).unwrap_or(version);
                format!("{name}_{version}_{}.deb", self.debian_architecture())
            }
            Format::Oci => format!("{name}-{version}-{architecture}.oci"),
            Format::Rpm => {
                let RpmVersion { version, release, .. } = RpmVersion::split(version);
                format!("{name}-{version}-{release}.{architecture}.rpm")
            }
        }
    }

    /// The version with a release, without which pacman refuses it.
    pub fn pacman_version(&self) -> String {
        let version = &self.version;
        if version.contains('-') { version.clone() } else { format!("{version}-1") }
    }

    /// The CPU by Debian's name for it, which images use too.
    pub fn debian_architecture(&self) -> &str {
        match self.architecture.as_str() {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        }
    }

    /// The description's first line, or else the name.
    pub fn summary(&self) -> &str {
        self.description.trim().lines().next().map_or(&self.name, str::trim)
    }

    /// The maintainer, or else makepkg's words for an unknown one.
    pub fn packager(&self) -> &str {
        if self.maintainer.trim().is_empty() { "Unknown Packager" } else { self.maintainer.trim() }
    }

    pub(crate) fn check(&self) -> Result<(), AttributeError> {
        let grammar = match self.format {
            Format::Tar | Format::Oci => &PLAIN,
            Format::Pacman => &PACMAN,
            Format::Deb => &DEB,
            Format::Rpm => &RPM,
        };
        for (attribute, value, noun, (is_valid, hint)) in [
            ("package_name", &self.name, "name", grammar.name),
            ("version", &self.version, "version", grammar.version),
        ] {
            check_length(attribute, value, LONGEST_NAME)?;
            if !is_valid(value) {
                let problem = format!("is no {noun} for {}", grammar.of);
                return Err(AttributeError::new(attribute, value, &problem, hint));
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
            return Err(AttributeError::new("url", &self.url, "is no URL", hint));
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
                    return Err(AttributeError::new(attribute, item, &problem, hint));
                }
            }
        }
        match self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            Some(name) => {
                Err(AttributeError::new("env", name, "is no variable's name", "rename it"))
            }
            None => Ok(()),
        }
    }
}

fn check_length(
    attribute: &'static str,
    value: &str,
    longest: usize,
) -> Result<(), AttributeError> {
    if value.len() > longest {
        let problem = format!("is longer than {longest} bytes");
        return Err(AttributeError::new(attribute, value, &problem, "shorten it"));
    }
    Ok(())
}

fn check_line(attribute: &'static str, value: &str) -> Result<(), AttributeError> {
    if value.contains(|c: char| c.is_control() && c != '\t') {
        let problem = "holds a line break or another control character";
        let hint = "remove it: only `description` can have several lines";
        return Err(AttributeError::new(attribute, value, problem, hint));
    }
    check_length(attribute, value, LONGEST_TEXT)
}
