//! What the user hears about a server: each kind of trouble once, and none of its text unfiltered.

use std::error::Error;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use hbuild_core::{Digest, Listener, lock};

use crate::Credentials;
use crate::role::Role;
use crate::settings::Settings;

/// How many characters of a server's text are shown.
const QUOTED: usize = 200;

/// A kind of trouble.
#[derive(Clone, Copy)]
pub enum Topic {
    Damaged,
    Failed,
    Outage,
    Proxy,
    ReadOnly,
    TooLarge,
    Unencrypted,
    Unusable,
}

pub struct Warnings {
    name: String,
    role: Role,
    /// What an executor last did wrong. It is no warning, but the error if a step then fails.
    latest: Mutex<String>,
    credentials: Credentials,
    listener: Arc<dyn Listener>,
    /// A bit for each topic.
    given: AtomicU32,
}

impl Warnings {
    pub fn new(settings: &Settings, role: Role, listener: Arc<dyn Listener>) -> Self {
        let name = settings.address.to_string();
        let credentials = settings.credentials.clone();
        let latest = Mutex::new("does not take what it is sent".to_owned());
        Self { name, role, latest, credentials, listener, given: AtomicU32::new(0) }
    }

    pub fn latest(&self) -> String {
        format!("the executor {} {}", self.name, lock(&self.latest))
    }

    /// Warns "the remote cache NAME `predicate`", unless the topic has come up before.
    pub fn once(&self, topic: Topic, predicate: &str) {
        tracing::debug!("{} {predicate}", self.name);
        let (noun, sequel) = match (self.role, topic) {
            (Role::Cache, Topic::Outage) => ("remote cache", "; building without it for now"),
            (Role::Cache, Topic::Unusable) => ("remote cache", "; building without it"),
            (Role::Cache, _) => ("remote cache", ""),
            (Role::Executor, Topic::Proxy | Topic::Unencrypted) => ("executor", ""),
            (Role::Executor, _) => return predicate.clone_into(&mut lock(&self.latest)),
        };
        let bit = 1 << topic as u32;
        if self.given.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
            self.listener.warn(&format!("the {noun} {} {predicate}{sequel}", self.name));
        }
    }

    /// `what` is a blob or a result.
    pub fn of_damage(&self, what: &str, digest: Digest) {
        self.once(
            Topic::Damaged,
            &format!("served a damaged {what} ({digest:?}), which is not used"),
        );
    }

    /// hbuild does not speak every proxy's protocol, and a server in the local network needs none.
    pub fn of_unusable_proxy(&self, cause: &str) {
        let predicate = format!(
            "is contacted directly, as the proxy cannot be used ({cause}); if that is right, name \
             its host in no_proxy"
        );
        self.once(Topic::Proxy, &predicate);
    }

    /// A server's text, fit for a terminal and a log.
    pub fn quote(&self, text: &str) -> String {
        // Shortening comes last, as it could hide a secret from the search.
        let mut text = self.credentials.redact(text);
        if text.len() > QUOTED {
            text.replace_range(QUOTED.., "...");
        }
        text
    }
}

/// The innermost cause. The outer ones say only that there was an error, or quote a whole URL.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}
