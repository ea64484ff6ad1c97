//! Container images, from layouts and from mock registries on loopback.

mod images;
mod layouts;
mod mock_registries;
pub mod pull;
