//! Data that may be compressed, and is unpacked only when it is needed.

use std::io::{BufReader, Read, Seek};

use hbuild_core::Result;

use super::budget::undecodable;
use super::region::MAX_LOAD;
use super::{Budget, Region};

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Zlib,
    Zstd,
    /// One block, without a frame.
    Lz4,
}

/// Bytes as a file stores them.
#[derive(Clone)]
pub struct Packed {
    pub stored: Region,
    /// The size that it claims to unpack to.
    pub size: u64,
    codec: Option<Codec>,
}

impl From<Region> for Packed {
    fn from(stored: Region) -> Self {
        Self { size: stored.len(), stored, codec: None }
    }
}

impl Packed {
    pub(super) fn new(stored: Region, codec: Codec, size: u64) -> Self {
        Self { stored, codec: Some(codec), size }
    }

    /// The unpacked bytes.
    pub fn open(&self, budget: &Budget) -> Result<Region> {
        Ok(self.open_prefix(budget)?.0)
    }

    /// The unpacked bytes, and how many of the stored ones it took.
    pub(super) fn open_prefix(&self, budget: &Budget) -> Result<(Region, u64)> {
        let Some(codec) = self.codec else {
            return Ok((self.stored.clone(), self.size));
        };
        let mut source = BufReader::new(self.stored.reader());
        let decoder: Box<dyn Read> = match codec {
            Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(&mut source)),
            Codec::Zstd => Box::new(zstd::Decoder::with_buffer(&mut source)?.single_frame()),
            Codec::Lz4 => return Ok((budget.keep(&self.lz4()?[..])?, self.stored.len())),
        };
        // Asking for one byte more makes a decoder read to its stream's end, and shows a false size.
        let content = budget.keep(decoder.take(self.size.saturating_add(1)))?;
        self.check_size(content.len())?;
        Ok((content, source.stream_position()?))
    }

    fn lz4(&self) -> Result<Vec<u8>> {
        // No byte of LZ4 stands for more than 255.
        if self.size > MAX_LOAD.min(self.stored.len().saturating_mul(255)) {
            return Err(undecodable(format_args!("an LZ4 block claims {} bytes", self.size)));
        }
        let mut bytes = vec![0; self.size as usize];
        let size = lz4_flex::block::decompress_into(&self.stored.load("an LZ4 block")?, &mut bytes);
        self.check_size(size.map_err(undecodable)? as u64)?;
        Ok(bytes)
    }

    fn check_size(&self, found: u64) -> Result<()> {
        if found != self.size {
            return Err(undecodable(format_args!("it does not unpack to {} bytes", self.size)));
        }
        Ok(())
    }
}
