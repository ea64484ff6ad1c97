//! Turns requests into pins, fetching each suite and each index once however many requests use it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hbuild_core::{Listener, Result};

use super::catalog::{Catalog, Suite};
use super::index::Index;
use super::release::Release;
use super::solve::solve;
use super::{AptOffers, AptRequest, AptSource};
use crate::Fetcher;
use crate::lock::LockedSource;
use crate::net::Monitor;

/// What the sources of `request` have.
pub fn apt_offers(
    fetcher: &Fetcher,
    request: &AptRequest,
    listener: &dyn Listener,
) -> Result<AptOffers> {
    let mut resolver = Resolver::new(fetcher, listener);
    let mut offers = AptOffers::default();
    for source in &request.sources {
        let (_, indexes) = resolver.load(source, request.debian_architecture()?)?;
        indexes.iter().for_each(|index| offers.add(source, index));
    }
    Ok(offers)
}

pub struct Resolver<'a> {
    fetcher: &'a Fetcher,
    monitor: Monitor<'a>,
    releases: Vec<(AptSource, Arc<Release>)>,
    /// By the hash of the preferred form.
    indexes: BTreeMap<[u8; 32], Arc<Index>>,
}

impl<'a> Resolver<'a> {
    pub fn new(fetcher: &'a Fetcher, listener: &'a dyn Listener) -> Self {
        let monitor = Monitor::outside_build(listener);
        Self { fetcher, monitor, releases: Vec::new(), indexes: BTreeMap::new() }
    }

    /// The pins of each source of `request`. Files in `kept` are preferred to newer ones.
    pub fn resolve(
        &mut self,
        request: &AptRequest,
        kept: BTreeSet<[u8; 32]>,
    ) -> Result<Vec<LockedSource>> {
        let architecture = request.debian_architecture()?;
        let mut suites = Vec::new();
        let mut locked = Vec::new();
        for source in &request.sources {
            let repository = source.repository()?.to_string();
            let (release, indexes) = self.load(source, architecture).map_err(|error| {
                error.context(format_args!("`{}` of {repository}", source.suite))
            })?;
            suites.push(Suite { source, names: release.names.clone(), indexes });
            locked.push(LockedSource {
                repository,
                suite: source.suite.clone(),
                date: release.date,
                packages: Vec::new(),
            });
        }
        let mut packages = solve(&mut Catalog::new(suites, architecture, kept), request)?;
        packages.sort_by(|a, b| a.pin.name.cmp(&b.pin.name));
        packages
            .iter()
            .for_each(|package| locked[package.suite].packages.push(package.pin.clone()));
        Ok(locked)
    }

    pub(super) fn load(
        &mut self,
        source: &AptSource,
        architecture: &str,
    ) -> Result<(Arc<Release>, Vec<Arc<Index>>)> {
        let is_same = |known: &AptSource| {
            known.url == source.url
                && known.suite == source.suite
                && known.keyring == source.keyring
                && known.published_key == source.published_key
                && known.is_unsigned == source.is_unsigned
                && known.check_valid_until == source.check_valid_until
        };
        let release = match self.releases.iter().find(|(known, _)| is_same(known)) {
            Some((_, release)) => release.clone(),
            None => {
                let release = Arc::new(Release::fetch(self.fetcher, source, self.monitor)?);
                self.releases.push((source.clone(), release.clone()));
                release
            }
        };
        let mut indexes = Vec::new();
        for forms in release.indexes(source, architecture)? {
            let key = forms[0].sha256;
            if !self.indexes.contains_key(&key) {
                self.indexes
                    .insert(key, Arc::new(Index::fetch(self.fetcher, &forms, self.monitor)?));
            }
            indexes.push(self.indexes[&key].clone());
        }
        Ok((release, indexes))
    }
}
