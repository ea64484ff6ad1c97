//! Toolchains from conda channels, without conda.
//!
//! Locking turns a request into pins ([`Resolver`]). A build turns pins into a tree
//! ([`conda_packages`]), and never reads an index or runs a package's script.

mod contents;
mod index;
mod install;
mod packages;
mod request;
mod resolver;

pub use contents::{cuda_file_list, cuda_version};
pub use packages::{CondaLayout, conda_packages};
pub use request::CondaRequest;
pub use resolver::Resolver;
