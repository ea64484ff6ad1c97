//! Finds the package that has a missing file, in the file lists of a toolchain's own repositories.

use std::cmp::Reverse;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use hbuild_core::{ActionCache, Listener, Result};

use crate::download::Download;
use crate::file_lists::{Archive, FileList, Listed, Match, Need};
use crate::lock::{Pin, parse_sha256};
use crate::net::Monitor;
use crate::{AptRequest, AptSource, CondaRequest, Fetcher, Lock, Request, apt, conda};

/// A package that would meet a need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provider {
    /// The target whose repositories have it.
    pub label: String,
    /// Whether it is conda's. Otherwise it is apt's.
    pub is_conda: bool,
    /// Its name.
    pub package: String,
    /// The folder that the build must be told to search, if tools do not by themselves.
    pub folder: Option<String>,
    /// Whether asking for it would help.
    pub standing: Standing,
}

/// How a package stands to a toolchain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It can be added.
    Available,
    /// The toolchain has it already, so the build looks in the wrong place.
    Installed,
    /// It has no build for the toolchain's CUDA. Its newest asks for this version.
    OtherCuda(String),
}

/// Lists are fetched when a search first needs them, and are kept in the store.
pub struct FileLists<'a> {
    fetcher: &'a Arc<Fetcher>,
    cache: &'a ActionCache,
    listener: &'a dyn Listener,
    /// By their keys in the store. One that could not be had is not asked for again.
    lists: BTreeMap<Vec<String>, Result<Arc<FileList>>>,
}

impl<'a> FileLists<'a> {
    /// Does no I/O.
    pub fn new(
        fetcher: &'a Arc<Fetcher>,
        cache: &'a ActionCache,
        listener: &'a dyn Listener,
    ) -> Self {
        Self { fetcher, cache, listener, lists: BTreeMap::new() }
    }

    /// Whether the repositories of `request` have lists to search.
    pub fn covers(request: &Request) -> bool {
        match request {
            Request::Apt(_) => true,
            Request::Conda(request) => conda::cuda_version(request).is_some(),
            _ => false,
        }
    }

    /// The package that would give `need` to a toolchain that is made of `layers`, each with its label.
    /// CUDA's own packages come before Debian's. It fails only if no list that it got has an answer.
    pub fn provider(
        &mut self,
        need: &Need,
        layers: &[(String, Request)],
        lock: &Lock,
    ) -> Result<Option<Provider>> {
        let is_layer = |label: &String| layers.iter().any(|(own, _)| own == label);
        let entries = lock.entries.iter().filter(|entry| is_layer(&entry.label));
        let installed: Vec<_> = entries.flat_map(|it| it.packages()).map(|it| &*it.name).collect();
        let mut layers = Vec::from_iter(layers);
        layers.sort_by_key(|(_, request)| !matches!(request, Request::Conda(_)));
        let mut failure = None;
        for (label, request) in layers {
            let search = Search { need, label, installed: &installed };
            let found = match request {
                Request::Apt(request) => self.in_suites(&search, request),
                Request::Conda(request) => self.in_channels(&search, request),
                _ => continue,
            };
            match found {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    fn in_channels(&mut self, search: &Search, request: &CondaRequest) -> Result<Option<Provider>> {
        let Some(version) = conda::cuda_version(request) else { return Ok(None) };
        let mut key = vec![request.subdir()?.to_owned(), version.clone()];
        key.extend(request.parsed_channels()?.iter().map(ToString::to_string));
        let Self { fetcher, listener, .. } = *self;
        let list =
            self.list(key, || conda::cuda_file_list(fetcher, request, &version, listener))?;
        let best = search.candidates(&list).into_iter().next();
        Ok(best.map(|(file, listed)| Provider { is_conda: true, ..search.provider(&file, listed) }))
    }

    fn in_suites(&mut self, search: &Search, request: &AptRequest) -> Result<Option<Provider>> {
        let architecture = request.debian_architecture()?;
        let mut sources = Vec::from_iter(request.sources.iter().filter(|it| it.priority >= 0));
        sources.sort_by_key(|source| Reverse(source.priority));
        let Self { fetcher, listener, .. } = *self;
        let mut failure = None;
        for source in sources {
            let key = vec![
                architecture.to_owned(),
                source.repository()?.to_string(),
                source.suite.clone(),
                source.components.join(" "),
                source.only_sources.join(" "),
                crate::lock::fingerprint::keyring_hash(source.keyring.as_deref()),
            ];
            let list = self.list(key, || apt::file_list(fetcher, source, architecture, listener));
            match list.and_then(|list| self.in_suite(search, source, &list)) {
                Ok(None) => {}
                Ok(found) => return Ok(found),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    fn in_suite(
        &self,
        search: &Search,
        source: &AptSource,
        list: &FileList,
    ) -> Result<Option<Provider>> {
        if let Some(package) = search.need.usual_package().filter(|it| list.package(it).is_some()) {
            let file = Match { path: "", package, folder: None };
            return Ok(Some(search.provider(&file, Listed::default())));
        }
        for (file, listed) in search.candidates(list) {
            if listed.proof.as_ref().map_or(Ok(true), |it| self.proves(it, source, &file))? {
                return Ok(Some(search.provider(&file, listed)));
            }
        }
        Ok(None)
    }

    /// Whether `archive` has `file`. A build that adds the package finds this download in the store.
    fn proves(&self, archive: &Archive, source: &AptSource, file: &Match) -> Result<bool> {
        let Some(sha256) = parse_sha256(&archive.sha256) else { return Ok(false) };
        let pin = Pin {
            name: file.package.to_owned(),
            version: String::new(),
            path: archive.path.clone(),
            size: archive.size,
            sha256,
        };
        let download = Download::of_deb(self.fetcher, &source.repository()?, &pin, None);
        let deb = download.obtain(self.cache, Monitor::outside_build(self.listener))?;
        Ok(apt::deb_has(self.cache.store().open_file(deb)?, file.path)?)
    }

    fn list(
        &mut self,
        key: Vec<String>,
        fetch: impl FnOnce() -> Result<FileList>,
    ) -> Result<Arc<FileList>> {
        match self.lists.entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let list = FileList::obtain(self.cache, new.key(), fetch);
                new.insert(list.map(Arc::new)).clone()
            }
        }
    }
}

/// One need, in the repositories of one layer.
struct Search<'a> {
    need: &'a Need,
    label: &'a str,
    /// The packages of the whole toolchain.
    installed: &'a [&'a str],
}

impl Search<'_> {
    /// The files that would meet the need and whose packages are on offer, the best first.
    fn candidates<'l>(&self, list: &'l FileList) -> Vec<(Match<'l>, Listed)> {
        let mut matches = self.need.matches(list);
        // Each LLVM has its own OpenMP and tools, and only those of the toolchain's clang are found.
        matches.retain(|file| {
            llvm_version(file).is_none_or(|it| self.installed.contains(&&*format!("clang-{it}")))
        });
        let offered = |file: Match<'l>| list.package(file.package).map(|listed| (file, listed));
        let mut candidates = Vec::from_iter(matches.into_iter().filter_map(offered));
        candidates.sort_by_key(|(file, listed)| {
            (
                !self.installed.contains(&file.package),
                listed.other_cuda.is_some(),
                llvm_version(file).is_none(),
                listed.plain_name.is_none(),
                // Forks and variants add a word to the name of the original.
                file.package.len(),
                file.package,
            )
        });
        candidates
    }

    fn provider(&self, file: &Match, listed: Listed) -> Provider {
        let standing = match listed.other_cuda {
            _ if self.installed.contains(&file.package) => Standing::Installed,
            Some(version) => Standing::OtherCuda(version),
            None => Standing::Available,
        };
        // `libomp-dev` follows Debian's default LLVM, which may not be the toolchain's.
        let is_plain_better = standing == Standing::Available && llvm_version(file).is_none();
        let plain_name = listed.plain_name.filter(|_| is_plain_better);
        Provider {
            label: self.label.to_owned(),
            is_conda: false,
            package: plain_name.unwrap_or_else(|| file.package.to_owned()),
            folder: file.folder.filter(|it| it.starts_with("usr/")).map(|it| format!("/{it}")),
            standing,
        }
    }
}

fn llvm_version<'a>(file: &Match<'a>) -> Option<&'a str> {
    file.path.strip_prefix("usr/lib/llvm-")?.split('/').next()
}
