//! What the user hears about a server: each kind of trouble once, and none of its text unfiltered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hbuild_core::Listener;

use crate::{Settings, Token};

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
    token: Option<Token>,
    listener: Arc<dyn Listener>,
    /// A bit for each topic.
    given: AtomicU32,
}

impl Warnings {
    pub fn new(settings: &Settings, listener: Arc<dyn Listener>) -> Self {
        let (name, token) = (settings.address.to_string(), settings.token.clone());
        Self { name, token, listener, given: AtomicU32::new(0) }
    }

    /// Says `predicate` of the server, unless the topic has come up before.
    pub fn once(&self, topic: Topic, predicate: &str) {
        let bit = 1 << topic as u32;
        if self.given.fetch_or(bit, Ordering::Relaxed) & bit == 0 {
            self.listener.warn(&format!("the remote cache {} {predicate}", self.name));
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
