//! Moving blobs of any size between clients and the store, a few chunks at a time.

mod download;
mod partials;
mod rechunk;
mod splice;
mod upload;

pub use download::download;
pub use partials::{Partials, Writer};
pub use rechunk::{RechunkQueue, rechunk, rechunk_in_background};
pub use splice::{check_chunk_count, splice};
pub use upload::{Target, Upload};
