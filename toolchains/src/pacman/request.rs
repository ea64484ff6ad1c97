//! What a recipe asks of pacman repositories.

use hbuild_core::{Error, Result};

use crate::lock::fingerprint::{Fingerprint, for_architecture, keyring_hash, sorted};
use crate::lock::{Kind, RequestId};
use crate::net::{SCHEMES, Url};

/// Packages to install, with all that they depend on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PacmanRequest {
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// The name and the server of each, with `$repo` and `$arch` as in `pacman.conf`. A package comes
    /// from the first that has it.
    pub repositories: Vec<(String, String)>,
    /// Packages, relations or groups. Their order does not matter.
    pub packages: Vec<String>,
    /// Names on which dependencies are ignored.
    pub exclude: Vec<String>,
    /// The keys that may sign packages besides Arch's, armored or binary.
    pub keyring: Option<Vec<u8>>,
    /// The repositories whose packages need no signature.
    pub unsigned: Vec<String>,
}

impl PacmanRequest {
    /// The folder of each repository.
    pub(crate) fn folders(&self) -> Result<Vec<Url>> {
        let architecture = for_architecture(&self.architecture, ["x86_64", "aarch64"])?;
        if self.repositories.is_empty() {
            return Err(Error::input("pacman packages need at least one repository"));
        }
        let folder = |(name, server): &(String, String)| {
            Url::parse(&server.replace("$repo", name).replace("$arch", architecture), &SCHEMES)
        };
        self.repositories.iter().map(folder).collect()
    }

    pub(crate) fn id(&self) -> Result<RequestId<'_>> {
        let folders: Vec<_> = self.folders()?.iter().map(Url::to_string).collect();
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(vec![&self.architecture]);
        fingerprint.add(sorted(&self.packages));
        fingerprint.add(sorted(&self.exclude));
        fingerprint.add(self.repositories.iter().map(|(name, _)| name.as_str()).collect());
        fingerprint.add(folders.iter().map(String::as_str).collect());
        if self.keyring.is_some() || !self.unsigned.is_empty() {
            fingerprint.add(vec![&keyring_hash(self.keyring.as_deref())]);
            fingerprint.add(sorted(&self.unsigned));
        }
        Ok(fingerprint.into_id(Kind::Pacman, &self.architecture, self.repositories.len()))
    }
}
