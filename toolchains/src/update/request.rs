//! The kinds of thing that the lock pins.

use hbuild_core::Result;

use crate::lock::{Entry, Lock, RequestId, format};
use crate::{AptRequest, CondaRequest, OciRequest, PacmanRequest, PkgbuildRequest};

/// What a target needs pinned. It can have one of each kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Debian packages.
    Apt(AptRequest),
    /// conda packages.
    Conda(CondaRequest),
    /// An image in a registry.
    Oci(OciRequest),
    /// pacman packages.
    Pacman(PacmanRequest),
    /// The sources of a PKGBUILD.
    Pkgbuild(PkgbuildRequest),
}

impl From<AptRequest> for Request {
    fn from(request: AptRequest) -> Self {
        Self::Apt(request)
    }
}

impl Request {
    /// Only a valid request has one.
    pub(super) fn id(&self) -> Result<RequestId<'_>> {
        match self {
            Self::Apt(request) => request.id(),
            Self::Conda(request) => request.id(),
            Self::Oci(request) => request.id(),
            Self::Pacman(request) => request.id(),
            Self::Pkgbuild(request) => Ok(request.id()),
        }
    }
}

impl Lock {
    /// The text of a lock that holds only the pins of `requests`.
    pub fn excerpt(&self, requests: &[(String, Request)]) -> String {
        let keys = requests.iter().filter_map(|(label, it)| Some(it.id().ok()?.entry_key(label)));
        let keys = Vec::from_iter(keys);
        let is_wanted = |entry: &&Entry| keys.contains(&entry.key());
        let entries = self.entries.iter().filter(is_wanted).cloned().collect();
        format::render(&Self { entries, unknown: Vec::new() })
    }
}
