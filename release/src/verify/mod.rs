//! Decides whether two builds agree: a package and its rebuild, two builds of one target, or a
//! cache and a rerun of some of its actions. The caller runs the builds.

mod documents;
mod outputs;
mod package;
mod sample;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use self::outputs::{OutputRecorder, StepOutputs, not_reproducible, show_difference};
pub use self::package::{PackageCheck, checkout_recipe, trusted_signer};
pub use self::sample::Sample;

/// Takes the findings for the user, a line at a time. A line can hold any text of a stranger's.
pub type Show<'a> = &'a dyn Fn(&str);

/// The file that belongs to `package` and ends in `suffix`.
pub fn beside(package: &Path, suffix: &str) -> PathBuf {
    OsString::from_iter([package.as_os_str(), suffix.as_ref()]).into()
}

fn show_comparison(comparison: &crate::diff::Comparison, show: Show) {
    comparison.to_string().lines().for_each(|line| show(&format!("  {line}")));
}
