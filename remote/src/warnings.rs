//! What the user hears about a server: each kind of trouble once, and none of its text unfiltered.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use hbuild_core::{Listener, lock};

use crate::Token;
use crate::settings::{Role, Settings};

/// How many characters of a server's text are shown.
const QUOTED: usize = 200;

/// A kind of trouble.
#[derive(Clone, Copy)]
pub enum Topic {
    Damaged,
    Failed,
    Outage,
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
    token: Option<Token>,
    listener: Arc<dyn Listener>,
    /// A bit for each topic.
    given: AtomicU32,
}

impl Warnings {
    pub fn new(settings: &Settings, role: Role, listener: Arc<dyn Listener>) -> Self {
        let name = settings.address.to_string();
        let token = settings.token.clone();
        let latest = Mutex::new("does not take what it is sent".to_owned());
        Self { name, role, latest, token, listener, given: AtomicU32::new(0) }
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
            (Role::Executor, Topic::Unencrypted) => ("executor", ""),
            (Role::Executor, _) => return predicate.clone_into(&mut lock(&self.latest)),
        };
        let bit = 1 << topic as u32;
        if self.given.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
            self.listener.warn(&format!("the {noun} {} {predicate}{sequel}", self.name));
        }
    }

    /// A server's text, fit for a terminal and a log.
    pub fn quote(&self, text: &str) -> String {
        // Filtering comes first and shortening last, as either could hide the token from a search.
        let mut text: String = text.chars().filter(|c| matches!(c, ' '..='~')).collect();
        if let Some(token) = &self.token {
            text = token.redact(&text);
        }
        if text.len() > QUOTED {
            text.replace_range(QUOTED.., "...");
        }
        text
    }
}
