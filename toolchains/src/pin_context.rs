//! What `hbuild lock` works with while it pins a recipe's own downloads.

use std::sync::Arc;

use hbuild_core::{ActionCache, Listener};

use crate::{Fetcher, Lock};

/// Where downloads come from and go to.
pub struct PinContext<'a> {
    /// Keeps what had to be fetched.
    pub cache: &'a ActionCache,
    /// Fetches it.
    pub fetcher: &'a Arc<Fetcher>,
    /// Takes progress and warnings.
    pub listener: &'a dyn Listener,
    /// The earlier pins.
    pub lock: &'a Lock,
}
