//! Which packages the suites of a request have, for looking names up without resolving anything.

use std::collections::BTreeMap;

use super::index::Index;
use super::{AptSource, fits};

/// The binary packages on offer, by name.
#[derive(Default)]
pub struct AptOffers(BTreeMap<String, Offer>);

struct Offer {
    source: String,
    /// Its `Conflicts` field.
    conflicts: String,
}

impl AptOffers {
    /// Whether a package has this name.
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The source package that `name` is built from.
    pub fn source_of(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|offer| offer.source.as_str())
    }

    /// The `-dev` packages of a source package. Of those that conflict, the first by name is taken.
    pub fn development_packages(&self, source: &str) -> Vec<&str> {
        let mut taken = Vec::new();
        for (name, offer) in &self.0 {
            let is_rival = |word: &str| taken.contains(&word);
            if offer.source == source
                && name.ends_with("-dev")
                && !offer.conflicts.split([',', ' ']).any(is_rival)
            {
                taken.push(name.as_str());
            }
        }
        taken
    }

    pub(super) fn add(&mut self, suite: &AptSource, index: &Index) {
        for paragraph in index.paragraphs() {
            let field = |name: &str| paragraph.lines().find_map(|line| line.strip_prefix(name));
            let Some(name) = field("Package: ") else { continue };
            let source = field("Source: ").and_then(|it| it.split(' ').next()).unwrap_or(name);
            let only = &suite.only_sources;
            if only.is_empty() || only.iter().any(|pattern| fits(pattern, source)) {
                let is_development = name.ends_with("-dev");
                let conflicts = is_development.then(|| field("Conflicts: ")).flatten();
                let conflicts = conflicts.unwrap_or_default().to_owned();
                self.0.insert(name.to_owned(), Offer { source: source.to_owned(), conflicts });
            }
        }
    }
}
