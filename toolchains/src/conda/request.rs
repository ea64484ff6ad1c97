//! What a recipe asks of conda channels.

use hbuild_core::{Error, Result};
use rattler_conda_types::{MatchSpec, ParseStrictness};

use crate::lock::fingerprint::{Fingerprint, for_architecture, sorted};
use crate::lock::{Kind, RequestId};
use crate::net::Channel;

/// Packages to install, with all that they depend on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CondaRequest {
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// Names or URLs. A package comes from the first that has any version of it.
    pub channels: Vec<String>,
    /// Match specifications, such as `zlib` or `cuda-version=13.0`. Their order does not matter.
    pub packages: Vec<String>,
    /// Names, with `*` wildcards, on which dependencies are ignored.
    pub exclude: Vec<String>,
}

impl CondaRequest {
    /// The folder of a channel that holds this architecture's packages.
    pub(crate) fn subdir(&self) -> Result<&'static str> {
        for_architecture(&self.architecture, ["linux-64", "linux-aarch64"])
    }

    pub(crate) fn parsed_channels(&self) -> Result<Vec<Channel>> {
        if self.channels.is_empty() {
            return Err(Error::input("conda packages need at least one channel"));
        }
        self.channels.iter().map(|channel| Channel::parse(channel)).collect()
    }

    /// The packages, in an order that does not depend on how they were listed.
    pub(crate) fn specs(&self) -> Result<Vec<MatchSpec>> {
        let parse = |text: &str| {
            if text.contains("::") || text.contains("://") {
                return Err(Error::input("a conda package cannot name its own channel or URL")
                    .with_hint("list the channel in `channels`"));
            }
            MatchSpec::from_str(text, ParseStrictness::Lenient).map_err(|cause| {
                Error::input(format!("{text:?} does not name a conda package: {cause}"))
                    .with_hint("write `name`, `name=1.2` or `name >=1.2,<2`")
            })
        };
        sorted(&self.packages).into_iter().map(parse).collect()
    }

    /// Fails for the mistakes that need no index to be seen.
    pub(crate) fn id(&self) -> Result<RequestId<'_>> {
        self.subdir().and(self.parsed_channels()).and(self.specs())?;
        let channels: Vec<_> = self.parsed_channels()?.iter().map(Channel::to_string).collect();
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(vec![&self.architecture]);
        fingerprint.add(sorted(&self.packages));
        fingerprint.add(sorted(&self.exclude));
        fingerprint.add(channels.iter().map(String::as_str).collect());
        Ok(fingerprint.into_id(Kind::Conda, &self.architecture, self.channels.len()))
    }
}
