//! Which packages the suites of a request have, for looking names up without resolving anything.
//!
//! Unlike the catalog, which parses only the packages that a request reaches, this reads a few
//! fields of every package.

use std::collections::{BTreeMap, BTreeSet};

use super::AptSource;
use super::index::Index;

/// The binary packages on offer.
#[derive(Default)]
pub struct AptOffers {
    packages: BTreeMap<String, Offer>,
    /// The virtual names that they provide.
    provided: BTreeSet<String>,
}

struct Offer {
    source: String,
    /// Its `Conflicts` field.
    conflicts: String,
}

impl AptOffers {
    /// Whether a package has this name.
    pub fn has(&self, name: &str) -> bool {
        self.packages.contains_key(name)
    }

    /// Whether a package provides this name, as `universal-ctags` does `ctags`.
    pub fn provides(&self, name: &str) -> bool {
        self.provided.contains(name)
    }

    /// The source package that `name` is built from.
    pub fn source_of(&self, name: &str) -> Option<&str> {
        self.packages.get(name).map(|offer| offer.source.as_str())
    }

    /// The last package that is named `start`, a version and `-dev`, as `libpipewire-0.3-dev` is.
    pub fn versioned_development_package(&self, start: &str) -> Option<&str> {
        let names = self.packages.range(start.to_owned()..).map(|(name, _)| name.as_str());
        let is_version = |text: &str| text.chars().all(|c| c.is_ascii_digit() || ".-".contains(c));
        let is_wanted =
            |name: &&str| name[start.len()..].strip_suffix("-dev").is_some_and(is_version);
        names.take_while(|name| name.starts_with(start)).filter(is_wanted).last()
    }

    /// The `-dev` packages of a source package. Of those that conflict, the first by name is taken.
    pub fn development_packages(&self, source: &str) -> Vec<String> {
        let mut taken = Vec::<String>::new();
        for (name, offer) in &self.packages {
            let is_rival = |word: &str| taken.iter().any(|name| name == word);
            if offer.source == source
                && name.ends_with("-dev")
                && !name.starts_with("golang-")
                && !offer.conflicts.split([',', ' ']).any(is_rival)
            {
                taken.push(name.clone());
            }
        }
        taken
    }

    pub(super) fn add(&mut self, suite: &AptSource, index: &Index) {
        for paragraph in index.paragraphs() {
            let field = |name: &str| paragraph.lines().find_map(|line| line.strip_prefix(name));
            let Some(name) = field("Package: ") else { continue };
            let source = field("Source: ").and_then(|it| it.split(' ').next()).unwrap_or(name);
            if suite.allows(source) {
                let provided = field("Provides: ").into_iter().flat_map(|it| it.split(", "));
                self.provided
                    .extend(provided.filter_map(|it| it.split(' ').next()).map(str::to_owned));
                let is_development = name.ends_with("-dev");
                let conflicts = is_development.then(|| field("Conflicts: ")).flatten();
                let conflicts = conflicts.unwrap_or_default().to_owned();
                self.packages
                    .insert(name.to_owned(), Offer { source: source.to_owned(), conflicts });
            }
        }
    }
}
