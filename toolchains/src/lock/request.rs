//! The kinds of thing that the lock pins.

use hbuild_core::Result;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Apt,
    Conda,
    Oci,
    Pacman,
    Pkgbuild,
}

impl Kind {
    /// Its name in the lock.
    pub fn name(self) -> &'static str {
        match self {
            Self::Apt => "apt",
            Self::Conda => "conda",
            Self::Oci => "oci",
            Self::Pacman => "pacman",
            Self::Pkgbuild => "pkgbuild",
        }
    }
}

impl From<AptRequest> for Request {
    fn from(request: AptRequest) -> Self {
        Self::Apt(request)
    }
}

impl Request {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Apt(_) => Kind::Apt,
            Self::Conda(_) => Kind::Conda,
            Self::Oci(_) => Kind::Oci,
            Self::Pacman(_) => Kind::Pacman,
            Self::Pkgbuild(_) => Kind::Pkgbuild,
        }
    }

    pub(super) fn architecture(&self) -> &str {
        match self {
            Self::Apt(request) => &request.architecture,
            Self::Conda(request) => &request.architecture,
            Self::Oci(request) => &request.architecture,
            Self::Pacman(request) => &request.architecture,
            Self::Pkgbuild(request) => &request.architecture,
        }
    }

    /// How many sources or channels its entry has.
    pub(super) fn source_count(&self) -> usize {
        match self {
            Self::Apt(request) => request.sources.len(),
            Self::Conda(request) => request.channels.len(),
            Self::Pacman(request) => request.repositories.len(),
            Self::Oci(_) | Self::Pkgbuild(_) => 0,
        }
    }

    /// Only a valid request has one.
    pub(super) fn fingerprint(&self) -> Result<String> {
        match self {
            Self::Apt(request) => request.check().and_then(|()| request.fingerprint()),
            Self::Conda(request) => request.check().and_then(|()| request.fingerprint()),
            Self::Oci(request) => request.fingerprint(),
            Self::Pacman(request) => request.fingerprint(),
            Self::Pkgbuild(request) => Ok(request.fingerprint()),
        }
    }
}
