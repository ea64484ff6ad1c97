//! Toolchains from apt repositories, without apt, dpkg or root.
//!
//! Locking turns a request into pins ([`Resolver`]). A build turns pins into a tree
//! ([`apt_packages`]), and never reads an index.

mod alternatives;
mod catalog;
mod contents;
mod deb;
mod index;
mod offers;
mod relation;
mod release;
mod request;
mod resolver;
mod root;
mod solve;
#[cfg(test)]
mod solve_tests;

pub use contents::{deb_has, file_list};
pub use deb::unpack_deb;
pub use offers::AptOffers;
pub use request::{AptRequest, AptSource, PublishedKey, fits};
pub use resolver::{Resolver, apt_offers};
pub use root::apt_packages;
