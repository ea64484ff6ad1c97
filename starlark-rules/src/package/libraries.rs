//! What a package may need of the system's shared libraries.

use globset::{Glob, GlobSet};
use serde::Serialize;

use super::AttributeError;

/// How the libraries that a package's binaries load are treated.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Libraries {
    /// The minor version of the oldest glibc that the binaries must load on: 28 for 2.28.
    pub glibc: Option<u32>,
    /// Patterns for libraries that users get by other means, which count for no dependency or tag.
    pub external: Vec<String>,
    /// Whether a deb's or rpm's relations are derived from its binaries.
    pub derive: bool,
}

impl Libraries {
    /// `glibc` is as in `2.28`, or empty for any.
    pub(crate) fn new(
        glibc: &str,
        external: Vec<String>,
        derive: bool,
    ) -> Result<Self, AttributeError> {
        let minor = glibc.strip_prefix("2.").and_then(|minor| minor.parse().ok());
        let minor = minor.filter(|minor| *minor >= 17);
        if minor.is_none() && !glibc.is_empty() {
            let hint = "write 2.17 or later, such as \"2.28\", in the toolchain";
            return Err(AttributeError::new("glibc", glibc, "is no version of glibc", hint));
        }
        let libraries = Self { glibc: minor, external, derive };
        libraries.external_names()?;
        Ok(libraries)
    }

    /// The patterns of `external`, compiled.
    pub fn external_names(&self) -> Result<GlobSet, AttributeError> {
        let wrong = |cause: globset::Error| {
            let problem = format!("is no pattern: {}", cause.kind());
            let hint = "write a library's name, as in \"libcudart.so.*\"";
            let pattern = cause.glob().unwrap_or_default();
            AttributeError::new("external_libraries", pattern, &problem, hint)
        };
        let mut set = GlobSet::builder();
        for pattern in &self.external {
            set.add(Glob::new(pattern).map_err(wrong)?);
        }
        set.build().map_err(wrong)
    }
}
