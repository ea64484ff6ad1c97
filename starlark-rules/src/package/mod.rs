//! What rules say about packages and GPU checks, as plain data.
//!
//! Analysis checks the data, so that an error points at its attribute. The tasks that do the work
//! come from a [`Packager`], which the `release` crate implements.

mod gpus;
mod grammar;
mod libraries;
mod metadata;

use std::sync::Arc;

use hbuild_core::{Error, Task};

pub use self::gpus::{Checked, Gpus, is_nvidia};
pub use self::grammar::{RpmVersion, rpm_relation};
pub use self::libraries::Libraries;
pub use self::metadata::{Format, Metadata};
use crate::unbuildable::Unbuildable;

/// In the result of a `package` task, the folder that holds the package.
pub const PACKAGES: &str = "packages";
/// In the same result, a file with a warning on each line.
pub const WARNINGS: &str = "warnings";

/// Makes the tasks of `ctx.actions.package`, `wheel` and `check_gpus`, from checked data.
pub trait Packager: Sync {
    /// A task of kind `package`, which packs its first input.
    fn package(&self, metadata: Metadata, gpus: Gpus) -> Arc<dyn Task>;

    /// A task of kind `package`, which makes a Python wheel of its first input, an unpacked one.
    fn wheel(&self, architecture: String, libraries: Libraries, gpus: Gpus) -> Arc<dyn Task>;

    /// A task that finds the Debian package of each shared library that the tasks `apt` install.
    fn library_owners(&self, apt: Vec<Arc<dyn Task>>) -> Arc<dyn Task>;

    /// A task of kind `gpu-check`, which fails if its first input lacks one of `gpus`.
    fn gpu_check(&self, gpus: Gpus, checked: Checked) -> Arc<dyn Task>;
}

/// The [`Packager`] for a graph that is never built, such as the language server's.
pub struct NoPackager;

impl Packager for NoPackager {
    fn package(&self, metadata: Metadata, _: Gpus) -> Arc<dyn Task> {
        placeholder("package", metadata.file_name())
    }

    fn wheel(&self, _: String, _: Libraries, _: Gpus) -> Arc<dyn Task> {
        placeholder("package", "wheel".to_owned())
    }

    fn library_owners(&self, _: Vec<Arc<dyn Task>>) -> Arc<dyn Task> {
        placeholder("libraries", String::new())
    }

    fn gpu_check(&self, _: Gpus, _: Checked) -> Arc<dyn Task> {
        placeholder("gpu-check", String::new())
    }
}

fn placeholder(kind: &'static str, subject: String) -> Arc<dyn Task> {
    Arc::new(Unbuildable { kind, subject, error: Error::host("this graph is only for reading") })
}

/// What a package is known by.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Its name, without version or architecture.
    pub name: String,
    /// Its version, as the recipe gives it.
    pub version: String,
    /// An SPDX expression or any other text. It is empty if the recipe names none.
    pub license: String,
}

/// A value that cannot be used.
#[derive(Debug)]
pub struct AttributeError {
    /// The attribute that holds it.
    pub attribute: &'static str,
    /// What is wrong, and the fix.
    pub error: Error,
}

impl AttributeError {
    fn new(attribute: &'static str, value: &str, problem: &str, hint: &str) -> Self {
        let start: String = value.chars().take(100).collect();
        let error = Error::input(format!("{start:?} in `{attribute}` {problem}")).with_hint(hint);
        Self { attribute, error }
    }
}
