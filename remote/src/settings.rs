//! Which server to use, and how.

use std::path::PathBuf;
use std::time::Duration;

use hbuild_core::Result;

use crate::{Address, Credentials};

/// The default for [`Settings::idle_timeout`].
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives the URL, with its login, of the proxy that an `http[s]://` URL must go through.
pub type ProxyFor = fn(&str) -> Result<Option<String>>;

/// Which server to use, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where it is.
    pub address: Address,
    /// Sent with every call.
    pub credentials: Credentials,
    /// Never upload.
    pub read_only: bool,
    /// The PEM file of the authorities to trust, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// How long no byte may move before the server counts as stalled. A request also waits this long
    /// for a server that is out of resources.
    pub idle_timeout: Duration,
    /// Chooses the proxy.
    pub proxy_for: ProxyFor,
}
