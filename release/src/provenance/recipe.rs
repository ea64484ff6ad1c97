//! All that a rebuild needs, besides hbuild and the pinned downloads.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Files;

/// The parameters of a build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    /// The label of the release.
    pub target: String,
    /// The CPU: `x86_64` or `aarch64`.
    pub architecture: String,
    /// AMD GPU targets.
    pub gfx: Vec<String>,
    /// NVIDIA GPU targets.
    pub sm: Vec<String>,
    /// The options of `-D` that a build file read.
    pub defines: BTreeMap<String, String>,
    /// Whether compiler calls were actions of their own, which can change bytes.
    pub offload: bool,
    /// What the build used of its workspace, with the pins that it needed as `hbuild.lock`.
    pub files: Files,
    /// The paths in `files`, and the folders above them, that git ignored. The build used them by
    /// name or in a toolchain, so its source folders and globs did not have them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ignored: BTreeSet<String>,
    /// The checkouts that stood in for fetched sources, by label.
    pub overrides: BTreeMap<String, Files>,
}

impl Recipe {
    /// How it departs from `trusted`, which is for the same target and GPUs.
    pub fn differences(&self, trusted: &Self) -> Vec<String> {
        let mut found = self.files.differences(&trusted.files);
        let names: BTreeSet<_> = self.defines.keys().chain(trusted.defines.keys()).collect();
        let names =
            names.into_iter().filter(|it| self.defines.get(*it) != trusted.defines.get(*it));
        found.extend(names.map(|name| format!("the option -D {name} differs")));
        let labels: BTreeSet<_> = self.overrides.keys().chain(trusted.overrides.keys()).collect();
        let differs = |label: &&String| self.overrides.get(*label) != trusted.overrides.get(*label);
        let labels = labels.into_iter().filter(differs);
        found.extend(labels.map(|label| format!("the --override-source of {label} differs")));
        found
    }
}
