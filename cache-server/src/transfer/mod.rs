//! Moving blobs of any size between clients and the store, a few chunks at a time.

mod download;
mod partials;
mod recut;
mod splice;
mod upload;

pub use download::download;
pub use partials::{Partials, Writer};
pub use recut::{Recuts, recut, recut_in_time};
pub use splice::{check_chunk_count, splice};
pub use upload::{Target, Upload};
