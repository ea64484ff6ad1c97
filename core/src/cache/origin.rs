//! Whose word a result rests on, and the steps that it was made from.
//!
//! A key covers an action's inputs, but not the cached steps that ran inside it. So a result takes
//! on the origins of those steps, and no build can pass another's result off as its own.

use std::collections::BTreeSet;
use std::fmt;

use hbuild_store::DigestFunction;
use hbuild_store::action::{ResultId, UploadPolicy};

use super::PublicKey;

const LOCAL: &str = "local";
const EXECUTOR: &str = "executor";
const UNSIGNED: &str = "unsigned";
const CACHE_PREFIX: &str = "cache:";

/// A set of words: `local` if the result was made here, and a public key or `unsigned` for each
/// other machine that had a part in it. `executor` stands for the workers of a remote executor that is not
/// trusted, and reads as `unsigned` on any other machine. `cache:HASH` names each cache that it or
/// one of its steps came through, and never leaves this store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin(BTreeSet<String>);

impl Origin {
    /// That of a result that rests on nobody else.
    pub fn local() -> Self {
        Self::parse(LOCAL)
    }

    /// That of a result that this machine had a remote executor make, without trusting it.
    pub fn executor() -> Self {
        Self([LOCAL, EXECUTOR].map(str::to_owned).into())
    }

    /// Whether this machine may sign it.
    pub fn can_be_signed(&self) -> bool {
        !self.0.contains(EXECUTOR)
    }

    /// That of a result from a cache, whose maker says that it rests on `others`.
    pub fn remote(signer: Option<PublicKey>, others: &[String]) -> Self {
        Self(others.iter().map(|other| other.parse().ok()).chain([signer]).map(word).collect())
    }

    /// The same, for a result that the cache of this name gave.
    pub fn through(mut self, cache_name: &str) -> Self {
        self.0.insert(cache_word(cache_name));
        self
    }

    /// Whether all that other machines did for it, executors aside, came through the cache of this
    /// name. Rows from hbuild 0.1 do not say which cache gave them, so none of those did.
    pub fn came_only_through(&self, cache_name: Option<&str>) -> bool {
        let caches = self.0.iter().filter(|word| word.starts_with(CACHE_PREFIX));
        self.others().all(|other| other == EXECUTOR)
            || cache_name.is_some_and(|name| caches.eq([&cache_word(name)]))
    }

    /// The reverse of `to_string`.
    pub fn parse(text: &str) -> Self {
        Self(text.split(' ').map(str::to_owned).collect())
    }

    /// Whether the result was made here.
    pub fn is_local(&self) -> bool {
        self.0.contains(LOCAL)
    }

    /// The words for other machines.
    pub fn others(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|word| *word != LOCAL && !word.starts_with(CACHE_PREFIX))
    }

    /// Whether every other machine signed with one of `keys`.
    pub fn is_within(&self, keys: &BTreeSet<PublicKey>) -> bool {
        self.others().all(|other| keys.iter().any(|key| key.to_string() == *other))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(String::as_str).collect::<Vec<_>>().join(" "))
    }
}

/// The word for a machine that signs with this key.
pub fn word(signer: Option<PublicKey>) -> String {
    signer.map_or_else(|| UNSIGNED.to_owned(), |key| key.to_string())
}

/// A cache's name may hold spaces, which separate words.
fn cache_word(name: &str) -> String {
    format!("{CACHE_PREFIX}{:.32}", DigestFunction::Blake3.hash(name.as_bytes()).to_string())
}

/// What a running action has taken from the steps inside it.
#[derive(Clone, Debug)]
pub struct Lineage {
    pub origin: Origin,
    /// Those of them that were made here, which go wherever its own result goes.
    pub parts: Vec<ResultId>,
}

impl Default for Lineage {
    fn default() -> Self {
        Self { origin: Origin::local(), parts: Vec::new() }
    }
}

impl Lineage {
    pub fn add(&mut self, step: ResultId, origin: &Origin) {
        self.origin.0.extend(origin.0.iter().filter(|word| *word != LOCAL).cloned());
        if origin.is_local() && step.upload != UploadPolicy::Never {
            self.parts.push(step);
        }
    }
}
