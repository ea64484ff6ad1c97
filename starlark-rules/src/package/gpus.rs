//! The GPU targets that a package or an output must have code for.

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::AttributeError;
use super::grammar::is_word;

/// The GPU code that a package must have. Targets are named as `hbuild inspect` prints them.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Gpus {
    /// Targets that must be there.
    pub required: Vec<String>,
    /// Targets that must be there if there is any code for their vendor.
    pub if_any: Vec<String>,
    /// Patterns for files that need not have every target. What they have still counts.
    pub exempt: Vec<String>,
}

/// What kind of tree a GPU check is given.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub enum Checked {
    /// Any tree. A file that only starts like a binary, such as a test's sample, is passed over.
    Output,
    /// One folder for each package of a recipe. They count together, as its documentation has no
    /// GPU code.
    Packages,
}

impl Gpus {
    pub(crate) fn check(&self) -> Result<(), AttributeError> {
        let is_target =
            |name: &&String| (name.starts_with("gfx") || is_nvidia(name)) && is_word(name, "+-:_");
        if let Some(name) = self.required.iter().chain(&self.if_any).find(|it| !is_target(it)) {
            let hint = "name targets as in gfx90a, gfx90a:xnack+ and sm_80, or compute_90 for PTX";
            return Err(AttributeError::new("gpus", name, "is no GPU target", hint));
        }
        self.exemptions().map(drop)
    }

    /// The patterns of `exempt`, compiled.
    pub fn exemptions(&self) -> Result<GlobSet, AttributeError> {
        let wrong = |cause: globset::Error| {
            let problem = format!("is no pattern: {}", cause.kind());
            let hint =
                "write a path in the package or the output, as in \"usr/lib/libfoo_gfx*.so\"";
            AttributeError::new("gpu_exempt", cause.glob().unwrap_or_default(), &problem, hint)
        };
        let mut set = GlobSet::builder();
        for pattern in self.exempt.iter().map(|pattern| pattern.trim_start_matches('/')) {
            set.add(GlobBuilder::new(pattern).literal_separator(true).build().map_err(wrong)?);
        }
        set.build().map_err(wrong)
    }
}

/// Whether `target` names code for an NVIDIA GPU.
pub fn is_nvidia(target: &str) -> bool {
    ["sm_", "compute_", "lto_"].iter().any(|start| target.starts_with(start))
}
