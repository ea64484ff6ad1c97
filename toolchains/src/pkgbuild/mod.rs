//! The sources of a PKGBUILD.
//!
//! A PKGBUILD is a program, so its sources are known only once it has run in the sandbox. `hbuild
//! lock` pins what that run lists, and a build checks that its own run still lists nothing else.

mod needs;
mod pin;
mod sources;
mod srcinfo;

pub use needs::check_local_sources;
pub use pin::pin_sources;
pub use sources::pkgbuild_sources;
pub use srcinfo::Srcinfo;

use crate::lock::fingerprint::Fingerprint;
use crate::lock::{Kind, LockedRecipe, RequestId};

/// What a PKGBUILD needs of the lock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PkgbuildRequest {
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// For a source, by its file's name, a URL to try before its own.
    pub mirrors: std::collections::BTreeMap<String, String>,
    /// The sources that the rule lists, drops or replaces, by their files' names. With `None`, it
    /// answers for all local ones.
    pub given: Option<Vec<String>>,
    /// The build dependencies that it may have. `None` allows any.
    pub mapped: Option<Vec<String>>,
    /// Whether `check()` runs, and so `checkdepends` are among those.
    pub runs_check: bool,
    /// What [`pin_sources`] found. Until then, the lock keeps what it has.
    pub locked: Option<LockedRecipe>,
}

impl PkgbuildRequest {
    pub(crate) fn id(&self) -> RequestId<'_> {
        let mut fingerprint = Fingerprint::default();
        let LockedRecipe { inputs, local } = &self.locked.clone().unwrap_or_default();
        inputs.iter().for_each(|input| fingerprint.add_input(input));
        local.iter().for_each(|name| fingerprint.add(vec![name]));
        fingerprint.into_id(Kind::Pkgbuild, &self.architecture, 0)
    }

    /// Where to look for the source `name`, whose own address is `url`.
    fn urls(&self, name: &str, url: &str) -> Vec<String> {
        // No git server cares about what follows the path.
        let own = url.strip_prefix("git+").or(url.starts_with("git://").then_some(url));
        let own = own.and_then(|url| url.split(['#', '?']).next()).unwrap_or(url);
        self.mirrors.get(name).cloned().into_iter().chain([own.to_owned()]).collect()
    }
}
