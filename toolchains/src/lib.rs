//! Fetching, unpacking, patching, apt, conda, pacman and OCI resolution, and the lock file.
//!
//! Each function that gives a [`Task`](hbuild_core::Task) checks its arguments and does nothing
//! else, so describing a build costs no I/O.

mod apt;
mod archive;
mod checkout;
mod cmake_downloads;
mod conda;
mod date;
mod download;
mod file_lists;
mod file_search;
mod git;
mod glibc;
mod gpu_layout;
mod if_holds;
mod lfs_pointers;
mod listing;
mod loader_cache;
mod lock;
mod net;
mod oci;
mod openpgp;
mod packages;
mod pacman;
mod patch;
mod pin_context;
mod pkgbuild;
mod toolchain;
mod update;
mod workers;

pub use apt::{
    AptOffers, AptRequest, AptSource, PublishedKey, apt_offers, apt_packages, unpack_deb,
};
pub use archive::{decompress, unpack};
pub use checkout::git;
pub use cmake_downloads::CmakeDownloads;
pub use conda::{CondaLayout, CondaRequest, conda_packages};
pub use download::download;
pub use file_lists::Need;
pub use file_search::{FileLists, Provider, Standing};
pub use git::{FetchedCommit, Revision, WorkingCopy};
pub use glibc::with_old_glibc;
pub use if_holds::if_holds;
pub use lock::Lock;
pub use net::{Clock, Fetcher, LocalCopies, Settings, Timing, Vendor, proxy_url, without_secrets};
pub use oci::{OciLayout, OciRequest, oci_image};
#[doc(hidden)]
pub use pacman::ArchKeys;
pub use pacman::{PacmanRequest, pacman_offers, pacman_packages};
pub use patch::patch;
pub use pin_context::PinContext;
pub use pkgbuild::{PkgbuildRequest, Srcinfo, check_local_sources, pin_sources, pkgbuild_sources};
pub use toolchain::{gpu_toolchain, toolchain};
pub use update::{LockChange, LockOptions, Request, update_lock};
