//! Toolchains from container images, without a container runtime.
//!
//! An image in a registry is pinned by [`resolve`], and a build fetches only its layers
//! ([`oci_image`]). An [`OciLayout`] is an input like any other, and needs no pin.

mod layer;
mod layout;
mod manifest;
mod registry;

pub use layout::OciLayout;
pub use registry::{OciRequest, oci_image, resolve};
