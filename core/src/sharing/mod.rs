//! Results that come from other machines, or go to them.
//!
//! The invariant: a remote cache can cost time, but never fail a build. Every blob is checked
//! against its digest, every result keeps its [`Origin`], and whatever cannot be had is a miss.

mod cache;
mod costs;
mod envelope;
mod fetch;
mod hints;
mod keys;
mod lookup;
mod origin;
mod outbox;
mod publish;
mod trust;

use std::sync::Arc;

pub use cache::RemoteCache;
pub(crate) use costs::Costs;
pub use keys::{PublicKey, SecretKey};
pub(crate) use lookup::{Hit, Need, Query};
pub(crate) use origin::{Filing, Hint, Lineage, Origin};
pub(crate) use outbox::while_uploading;
pub(crate) use trust::Trust;

use crate::action::Command;
use crate::{Digest, DigestFunction, Result, Store};

/// How much of a result goes to a remote cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// All of it.
    Whole,
    /// Its folders, which name its files, but not the files. That is enough to compute the keys of
    /// the actions that use it. It suits a large tree that is quick to make from shared downloads.
    Outline,
    /// None of it.
    Never,
}

/// What a check of a result from another machine found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is not what the action gives.
    Wrong,
    /// It is as good as the word of whoever made it.
    Plausible,
    /// It is right, whoever made it.
    Proven,
}

impl Verdict {
    pub(crate) fn plausible_if(condition: bool) -> Self {
        if condition { Self::Plausible } else { Self::Wrong }
    }
}

/// A store's link to a remote cache.
pub(crate) struct Remote {
    cache: Arc<dyn RemoteCache>,
    signer: Option<SecretKey>,
    /// Names the cache and the signer, in the record of what has been sent.
    name: String,
    outbox: outbox::Outbox,
}

impl Store {
    /// The digest function that the cache of this name spoke last time.
    pub fn function_of(&self, cache_name: &str) -> Result<DigestFunction> {
        Ok(self.index().function_of(cache_name)?.unwrap_or_default())
    }

    /// Makes it share results through `cache`, which speaks `function`, signing those that it sends.
    pub fn with_remote(
        mut self,
        cache: Arc<dyn RemoteCache>,
        function: DigestFunction,
        signer: Option<SecretKey>,
    ) -> Result<Self> {
        if self.function_of(cache.name())? != function {
            self.index().put_function_of(cache.name(), function)?;
        }
        let name =
            format!("{} {}", cache.name(), origin::word(signer.as_ref().map(SecretKey::public)));
        self = self.with_results_from(cache.name());
        self.function = function;
        self.remote = Some(Remote { cache, signer, name, outbox: outbox::Outbox::default() });
        Ok(self)
    }

    /// The remote cache, if a result of this sort can be in it.
    fn remote_for(&self, sharing: Sharing) -> Option<&Remote> {
        self.remote.as_ref().filter(|_| sharing != Sharing::Never)
    }
}

/// An action that nobody runs. Its entry in a cache holds something else about the action `key`.
fn note_on(key: Digest, what: &[&str]) -> Command {
    let args = ["hbuild-note", &key.to_string()]
        .into_iter()
        .chain(what.iter().copied())
        .map(str::to_owned)
        .collect();
    Command { args, ..Command::default() }
}
