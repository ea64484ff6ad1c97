//! Which server to use, how, and for what.

use std::path::PathBuf;
use std::time::Duration;

use crate::{Address, Token};

/// The default for [`Settings::idle_timeout`].
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Which server to use, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The server and its instance.
    pub address: Address,
    /// Sent with every call.
    pub token: Option<Token>,
    /// Never upload.
    pub read_only: bool,
    /// The PEM file of the authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long no byte may move before the server counts as stalled.
    pub idle_timeout: Duration,
}

/// What a build uses a server for.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Cache,
    Executor,
}

impl Role {
    pub fn token_variable(self) -> &'static str {
        match self {
            Self::Cache => "HBUILD_TOKEN",
            Self::Executor => "HBUILD_EXECUTOR_TOKEN",
        }
    }
}
