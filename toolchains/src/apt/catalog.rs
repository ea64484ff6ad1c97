//! The packages that one request may choose from, in the order in which it prefers them.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use deb822_fast::borrowed::iter_paragraphs_borrowed;
use debversion::Version;
use hbuild_core::tree::path;
use hbuild_core::{Error, Result, suggest};

use super::AptSource;
use super::index::Index;
use super::relation::Relation;
use crate::lock::{Pin, parse_sha256};

/// A source, with what was fetched for it.
pub struct Suite<'a> {
    pub source: &'a AptSource,
    /// What its `Release` file calls it.
    pub names: Vec<String>,
    pub indexes: Vec<Arc<Index>>,
}

impl Suite<'_> {
    pub fn is_named(&self, name: &str) -> bool {
        self.source.suite == name || self.names.iter().any(|own| own == name)
    }
}

/// One version of a package in one suite.
pub struct Package {
    pub pin: Pin,
    pub version: Version,
    /// The position of its suite.
    pub suite: usize,
    /// `Pre-Depends` and `Depends`.
    pub depends: Vec<Vec<Relation>>,
    /// `Conflicts` and `Breaks`.
    pub conflicts: Vec<Relation>,
    /// Its own name, and then those that it provides.
    pub names: Vec<(String, Option<Version>)>,
    /// Its `Priority`, from 0 for `required` upwards.
    rank: usize,
}

impl Package {
    pub fn satisfies(&self, relation: &Relation) -> bool {
        self.names
            .iter()
            .any(|(name, version)| *name == relation.name && relation.allows(version.as_ref()))
    }
}

pub struct Catalog<'a> {
    pub suites: Vec<Suite<'a>>,
    architecture: &'static str,
    /// Hashes that are pinned already, and win over newer versions.
    kept: BTreeSet<[u8; 32]>,
    offers: HashMap<String, Rc<[Rc<Package>]>>,
}

impl<'a> Catalog<'a> {
    pub fn new(
        suites: Vec<Suite<'a>>,
        architecture: &'static str,
        kept: BTreeSet<[u8; 32]>,
    ) -> Self {
        Self { suites, architecture, kept, offers: HashMap::new() }
    }

    /// The packages of this name, then those that provide it.
    pub fn offers(&mut self, name: &str) -> Result<Rc<[Rc<Package>]>> {
        if let Some(offers) = self.offers.get(name) {
            return Ok(offers.clone());
        }
        let mut offers = Vec::new();
        for (position, suite) in self.suites.iter().enumerate() {
            for paragraph in suite.indexes.iter().flat_map(|index| index.offers(name)) {
                offers.extend(self.parse(paragraph, position).map_err(|field| {
                    Error::host(format!(
                        "in the index of `{}`, an entry for `{name}` has a bad {field}",
                        suite.source.suite
                    ))
                })?);
            }
        }
        offers.sort_by_cached_key(|package: &Package| {
            let Package { pin, suite, rank, .. } = package;
            let provider = pin.name != name;
            let fresh = !self.kept.contains(&pin.sha256);
            let priority = Reverse(self.suites[*suite].source.priority);
            let among_providers = provider.then(|| (*rank, pin.name.clone()));
            let newest = Reverse(package.version.clone());
            (provider, priority, fresh, among_providers, newest, *suite, pin.sha256)
        });
        let offers: Rc<[_]> = offers.into_iter().map(Rc::new).collect();
        self.offers.insert(name.to_owned(), offers.clone());
        Ok(offers)
    }

    /// The name that `unknown` is most likely a misspelling of.
    pub fn suggest(&self, unknown: &str) -> Option<&str> {
        let names =
            self.suites.iter().flat_map(|suite| &suite.indexes).flat_map(|index| index.names());
        let shared =
            |name: &str| name.bytes().filter(|byte| unknown.as_bytes().contains(byte)).count();
        let is_near =
            |it: &&str| it.len().abs_diff(unknown.len()) <= 3 && shared(it) + 3 >= it.len();
        suggest(unknown, names.filter(is_near))
    }

    /// `None` for a package that is not on offer. The error names the field at fault.
    fn parse(&self, text: &str, suite: usize) -> Result<Option<Package>, &'static str> {
        let paragraph = iter_paragraphs_borrowed(text).next().and_then(Result::ok).ok_or("line")?;
        let field = |name: &'static str| paragraph.get_single(name).map(str::trim).ok_or(name);
        let relations = |name: &'static str| match paragraph.get_field(name) {
            Some(field) => Relation::parse_groups(&field.join(), self.architecture).ok_or(name),
            None => Ok(Vec::new()),
        };
        let name = field("Package")?;
        let source = field("Source").ok().and_then(|source| source.split_whitespace().next());
        if !["all", self.architecture].contains(&field("Architecture")?)
            || !self.suites[suite].source.allows(source.unwrap_or(name))
        {
            return Ok(None);
        }
        let version: Version = field("Version")?.parse().map_err(|_| "Version")?;
        let provided = relations("Provides")?
            .into_iter()
            .flatten()
            .map(|each| (each.name, each.bound.map(|(_, version)| version)));
        let file = Some(field("Filename")?)
            .filter(|file| path::components(file).all(path::is_name))
            .ok_or("Filename")?;
        let size = field("Size")?.parse().ok().filter(|size| *size <= i64::MAX as u64);
        let ranks = ["required", "important", "standard", "optional"];
        let rank = ranks.iter().position(|rank| Ok(*rank) == field("Priority"));
        Ok(Some(Package {
            pin: Pin {
                name: name.to_owned(),
                version: field("Version")?.to_owned(),
                path: file.trim_start_matches("./").to_owned(),
                size: size.ok_or("Size")?,
                sha256: parse_sha256(field("SHA256")?).ok_or("SHA256")?,
            },
            names: [(name.to_owned(), Some(version.clone()))].into_iter().chain(provided).collect(),
            version,
            suite,
            depends: [relations("Pre-Depends")?, relations("Depends")?].concat(),
            conflicts: [relations("Conflicts")?, relations("Breaks")?].concat().concat(),
            rank: rank.unwrap_or(ranks.len()),
        }))
    }
}
