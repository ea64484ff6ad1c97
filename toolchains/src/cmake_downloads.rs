//! What a CMake project downloads while it is configured, with FetchContent or CPM.
//!
//! Only running CMake tells what that is. The `cmake` rule notes each download that the project asks
//! for, and serves those that have a pin. `hbuild lock` pins the others, and runs it again.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{Error, Result, Task};
use sha2::{Digest, Sha256};

use crate::download::pin_file;
use crate::git::Mirror;
use crate::lock::{Kind, LockedInput};
use crate::net::Monitor;
use crate::{Lock, PinContext, download, git};

const COMMIT: &str = "commit";
const SHA256: &str = "sha256";

/// What a CMake project needs of the lock.
#[derive(Clone, Debug, Default)]
pub struct CmakeDownloads {
    /// The target.
    pub label: String,
    /// For a download, by its name, a URL to try before its own.
    pub mirrors: BTreeMap<String, String>,
}

/// What the `asked` of a download says.
enum Asked<'a> {
    /// `git REF` or `git-alone REF`, where the latter is without submodules. An empty one is the default branch.
    Commit { name: &'a str, submodules: bool },
    /// `url HASH`, for FetchContent's `URL`. CMake checks the hash, if there is one.
    Archive,
    /// `file HASH`, for a `file(DOWNLOAD)`. Its name is the path that it is written to.
    File,
}

impl<'a> Asked<'a> {
    fn of(input: &'a LockedInput) -> Self {
        match input.asked.split_once(' ').unwrap_or((&input.asked, "")) {
            ("git", name) => Self::Commit { name, submodules: true },
            ("git-alone", name) => Self::Commit { name, submodules: false },
            ("file", _) => Self::File,
            _ => Self::Archive,
        }
    }
}

impl CmakeDownloads {
    /// The task of each pinned download, after its path in the folder from which the rule serves them.
    pub fn tasks(
        &self,
        fetcher: &Arc<crate::Fetcher>,
        lock: &Lock,
    ) -> Result<Vec<(String, Arc<dyn Task>)>> {
        let task = |input: &LockedInput| {
            let pin = |name| input.pins.get(name).map_or("", String::as_str);
            let urls = self.urls(input);
            let key = const_hex::encode(Sha256::digest(format!("{}\t{}", input.url, input.asked)));
            Ok(match Asked::of(input) {
                Asked::Commit { submodules, .. } => {
                    (key, git(fetcher, urls, pin(COMMIT), submodules, false)?)
                }
                Asked::Archive => (key, download(fetcher, urls, pin(SHA256))?),
                Asked::File => {
                    (format!("files/{}", input.name), download(fetcher, urls, pin(SHA256))?)
                }
            })
        };
        lock.inputs(Kind::Cmake, &self.label).iter().map(task).collect()
    }

    /// The pins that it should have, after a run of CMake that has asked for `wishes`: lines of a name, URLs
    /// and what is asked, with tabs between them. `served` is the lock that the run had. Unless the run
    /// `is_complete`, it may not have reached all of those.
    pub fn pin(
        &self,
        context: &PinContext,
        served: &Lock,
        wishes: &str,
        is_complete: bool,
    ) -> Result<Vec<LockedInput>> {
        let mut inputs = Vec::<LockedInput>::new();
        for line in wishes.lines() {
            let [name, url, asked] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
            let is_same = |it: &&LockedInput| it.url == url && it.asked == asked;
            if inputs.iter().filter(is_same).any(|it| it.name == name) {
                continue;
            }
            let mut input = LockedInput {
                name: name.to_owned(),
                url: url.to_owned(),
                asked: asked.to_owned(),
                pins: BTreeMap::new(),
            };
            let earlier = context.lock.inputs(Kind::Cmake, &self.label);
            input.pins = match inputs.iter().chain(earlier).find(is_same) {
                Some(same) => same.pins.clone(),
                None => [self.resolve(context, &input)?].into(),
            };
            inputs.push(input);
        }
        // A project may skip the download of a file that is there already, so those are never missed.
        for old in served.inputs(Kind::Cmake, &self.label) {
            let is_replaced = inputs.iter().any(|input| input.name == old.name);
            if !is_replaced && (!is_complete || matches!(Asked::of(old), Asked::File)) {
                inputs.push(old.clone());
            }
        }
        inputs.sort_by_key(|input| (input.name.clone(), input.url.clone(), input.asked.clone()));
        Ok(inputs)
    }

    fn resolve(&self, context: &PinContext, input: &LockedInput) -> Result<(String, String)> {
        let PinContext { cache, fetcher, listener, .. } = context;
        let monitor = Monitor::outside_build(*listener);
        let urls = self.urls(input);
        let name = short_name(input);
        let pin = match Asked::of(input) {
            Asked::Commit { name, .. } => {
                Mirror::commit_of(cache.store(), fetcher, &urls, name, monitor)
                    .map(|commit| (COMMIT.to_owned(), commit))
            }
            _ => pin_file(cache, fetcher, monitor, urls, name)
                .map(|sha256| (SHA256.to_owned(), const_hex::encode(sha256))),
        };
        pin.map_err(|error: Error| {
            let hint =
                format!("to get it elsewhere, add `mirrors = {{{name:?}: \"URL\"}}` to the target");
            error.context(format_args!("the download {name}")).with_hint(hint)
        })
    }

    fn urls(&self, input: &LockedInput) -> Vec<String> {
        let mirror = self.mirrors.iter().find(|(it, _)| it.eq_ignore_ascii_case(short_name(input)));
        let own = input.url.split(' ').map(str::to_owned);
        mirror.map(|(_, url)| url.clone()).into_iter().chain(own).collect()
    }
}

/// What users know a download by.
fn short_name(input: &LockedInput) -> &str {
    hbuild_core::tree::path::split(&input.name).1
}
