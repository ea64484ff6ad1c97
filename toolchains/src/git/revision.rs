//! What a build may learn of the commit that its source is from: enough for `git describe` and its kin.
//!
//! A build never gets the repository. That would put private history in its provenance, and its key would
//! differ from clone to clone.

use std::collections::HashMap;
use std::sync::Arc;

use hbuild_core::{Error, Result, Store};
use serde::{Deserialize, Serialize};

use super::{fetch_from, parse_remote};
use crate::lock::{Kind, LockedInput};
use crate::net::Monitor;
use crate::{Fetcher, Lock, PinContext};

/// How many tags are recorded, the nearest first.
const MOST_TAGS: usize = 20;
/// The name of the pin, and what is between its facts. No name of a tag holds a space.
const FACTS: &str = "facts";
const SEPARATOR: &str = "; ";

/// Facts about a commit, each a line of words:
///
/// - `commit HASH`
/// - `committed SECONDS ZONE`, and `authored` likewise
/// - `commits COUNT`, of itself and its ancestors
/// - `tag DISTANCE annotated|light NAME`, in the order in which `git describe` prefers them
/// - `lacking CAUSE`, in place of those that cannot be known. A build that asks for one is refused
/// - `dirty`, if tracked files have been changed since
#[derive(Clone, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct Revision(pub Vec<String>);

impl Revision {
    /// Asks a repository about `commit`. `git` gives what a command prints, if it succeeds.
    pub(super) fn read(
        git: impl Fn(&[&str]) -> Result<Option<Vec<u8>>>,
        commit: &str,
    ) -> Result<Option<Self>> {
        let text = |arguments: &[&str]| -> Result<_> {
            Ok(git(arguments)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
        };
        let format = "--format=committed %cd%nauthored %ad";
        let about = text(&["rev-list", "-1", "--date=raw", format, commit, "--"])?;
        let parents = text(&["rev-list", "--parents", commit, "--"])?;
        // Of two tags on one commit, git prefers an annotated one, and then the later.
        let format = "--format=%(objecttype) %(refname:strip=2) %(objectname) %(*objectname)";
        let sorted = ["--sort=refname", "--sort=-taggerdate"];
        let tags = text(&["for-each-ref", sorted[0], sorted[1], format, "refs/tags"])?;
        let (Some(about), Some(parents), Some(tags)) = (about, parents, tags) else {
            return Ok(None);
        };
        let mut tagged = HashMap::<_, Vec<_>>::new();
        for line in tags.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["tag", name, _, commit] => {
                    tagged.entry(commit).or_default().push(("annotated", name))
                }
                [_, name, commit] => tagged.entry(commit).or_default().push(("light", name)),
                _ => {}
            }
        }
        let history =
            Vec::from_iter(parents.lines().map(|line| line.split_once(' ').unwrap_or((line, ""))));
        let positions =
            HashMap::from_iter(history.iter().enumerate().map(|(at, (it, _))| (*it, at)));
        let mut near = Vec::new();
        for (at, (commit, _)) in history.iter().enumerate() {
            if let Some(tags) = tagged.get(commit).filter(|_| near.len() < MOST_TAGS) {
                let distance = history.len() - count_ancestors(&history, &positions, at);
                near.extend(tags.iter().map(|tag| (distance, tag)));
            }
        }
        near.sort_by_key(|(distance, _)| *distance);
        let mut facts = Vec::from_iter(about.lines().map(str::to_owned));
        facts.push(format!("commits {}", history.len()));
        facts.extend(
            near.iter().map(|(distance, (kind, name))| format!("tag {distance} {kind} {name}")),
        );
        Ok(Some(Self(facts)))
    }

    /// That of a commit of which nothing is known but its hash, if that.
    pub(super) fn lacking(commit: &str, cause: &str) -> Self {
        Self(vec![format!("commit {commit}"), format!("lacking {cause}")])
    }

    /// The same, for files that have been changed since.
    pub fn dirty(mut self) -> Self {
        self.0.push("dirty".to_owned());
        self
    }
}

/// How many commits the one at `start` of `history` reaches, itself included.
fn count_ancestors(
    history: &[(&str, &str)],
    positions: &HashMap<&str, usize>,
    start: usize,
) -> usize {
    let mut is_seen = vec![false; history.len()];
    let mut pending = vec![start];
    while let Some(at) = pending.pop() {
        if !std::mem::replace(&mut is_seen[at], true) {
            pending.extend(history[at].1.split(' ').filter_map(|parent| positions.get(parent)));
        }
    }
    is_seen.into_iter().filter(|is_seen| *is_seen).count()
}

/// A commit that a target fetches. Tags move, so what they say of it is pinned in the lock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchedCommit {
    /// The target.
    pub label: String,
    /// The repository's addresses.
    pub urls: Vec<String>,
    /// Its full hash.
    pub commit: String,
}

impl FetchedCommit {
    fn pin_in<'a>(&self, lock: &'a Lock) -> Option<&'a LockedInput> {
        lock.inputs(Kind::Git, &self.label).iter().find(|input| input.name == self.commit)
    }

    /// What `lock` has pinned.
    pub fn revision(&self, lock: &Lock) -> Revision {
        match self.pin_in(lock).and_then(|input| input.pins.get(FACTS)) {
            Some(facts) => Revision(facts.split(SEPARATOR).map(str::to_owned).collect()),
            None => {
                let cause =
                    format!("hbuild.lock has no tags for {}: run `hbuild lock`", self.label);
                Revision::lacking(&self.commit, &cause)
            }
        }
    }

    /// Its earlier pin, or else one for the repository as it is today.
    pub fn pin(&self, context: &PinContext) -> Result<LockedInput> {
        if let Some(earlier) = self.pin_in(context.lock) {
            return Ok(earlier.clone());
        }
        let monitor = Monitor::outside_build(context.listener);
        let Revision(facts) = self.fetch(context.cache.store(), context.fetcher, monitor)?;
        let pins = [(FACTS.to_owned(), facts.join(SEPARATOR))].into();
        Ok(LockedInput {
            name: self.commit.clone(),
            url: String::new(),
            asked: String::new(),
            pins,
        })
    }

    fn fetch(&self, store: &Store, fetcher: &Arc<Fetcher>, monitor: Monitor) -> Result<Revision> {
        let urls = self.urls.iter().map(|url| parse_remote(url)).collect::<Result<Vec<_>>>()?;
        let (tags, branches) = ("+refs/tags/*:refs/tags/*", "+refs/heads/*:refs/heads/*");
        // No file is needed, but not every server can leave them out, or give out a commit by its hash.
        let attempts: [&[_]; 2] = [&["--filter=tree:0", &self.commit, tags], &[branches, tags]];
        let repository = fetch_from(store, fetcher, monitor, &urls, &attempts, &[])?
            .map_err(|failures| failures.into_error("cannot fetch the tags of the repository"))?;
        Revision::read(|arguments| repository.output(arguments), &self.commit)?
            .ok_or_else(|| Error::input(format!("the repository has no commit {}", self.commit)))
    }
}
