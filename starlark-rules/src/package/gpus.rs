//! The GPU targets that a package or an output must have code for.

use globset::{GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use super::AttributeError;
use super::grammar::is_word;
use crate::BuildOptions;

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
    /// What `--gfx` and `--sm` ask of any output that has GPU code. The prelude's `gpu_names` agrees.
    pub(crate) fn requested(options: &BuildOptions) -> Self {
        // `extra_gfx` can also allow a name that no binary would show.
        let gfx = options.gfx.iter().filter(|target| is_amd(target)).cloned();
        let sm = options.sm.iter().map(|target| match target.strip_suffix("-virtual") {
            Some(name) => format!("compute_{name}"),
            None => format!("sm_{}", target.trim_end_matches("-real")),
        });
        Self { if_any: gfx.chain(sm).collect(), ..Self::default() }
    }

    pub(crate) fn check(&self) -> Result<(), AttributeError> {
        let is_target = |name: &&String| {
            (is_amd(name) || is_nvidia(name) && !name.contains('-')) && is_word(name, "+-:_")
        };
        if let Some(name) = self.required.iter().chain(&self.if_any).find(|it| !is_target(it)) {
            let hint = "name targets as in gfx90a, gfx90a:xnack+, amdgcnspirv and sm_80, or compute_90 for PTX";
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

fn is_amd(target: &str) -> bool {
    target.starts_with("gfx") || target == "amdgcnspirv"
}

/// Whether `target` names code for an NVIDIA GPU.
pub fn is_nvidia(target: &str) -> bool {
    ["sm_", "compute_", "lto_"].iter().any(|start| target.starts_with(start))
}
