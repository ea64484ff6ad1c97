//! Makes packages of a tree.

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
