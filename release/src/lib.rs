//! Packages, their provenance, and the comparison of two builds.

pub mod diff;
pub mod fatbin;
pub mod package;
pub mod provenance;
pub mod rebuild;
pub mod sbom;
pub mod verify;
