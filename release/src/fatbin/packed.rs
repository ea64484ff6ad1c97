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
pub struct Packed<'a> {
    stored: Region<'a>,
    codec: Option<Codec>,
    size: u64,
}

impl<'a> From<Region<'a>> for Packed<'a> {
    fn from(stored: Region<'a>) -> Self {
        Self { size: stored.len(), stored, codec: None }
    }
}

impl<'a> Packed<'a> {
    pub(super) fn new(stored: Region<'a>, codec: Codec, size: u64) -> Self {
        Self { stored, codec: Some(codec), size }
    }

    /// The bytes in the file.
    pub fn stored(&self) -> &Region<'a> {
        &self.stored
    }

    /// The size that it claims to unpack to.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The unpacked bytes.
    pub fn open(&self, budget: &Budget) -> Result<Region<'a>> {
        Ok(self.open_prefix(budget)?.0)
    }

    /// The unpacked bytes, and how many of the stored ones it took.
    pub(super) fn open_prefix(&self, budget: &Budget) -> Result<(Region<'a>, u64)> {
        let Some(codec) = self.codec else {
            return Ok((self.stored.clone(), self.size));
        };
        let mut source = BufReader::new(self.stored.reader());
        // Asking for one byte more makes a decoder read to its stream's end, and shows a false size.
        let limit = self.size.saturating_add(1);
        let content = match codec {
            Codec::Zlib => {
                budget.keep(flate2::bufread::ZlibDecoder::new(&mut source).take(limit))?
            }
            Codec::Zstd => {
                budget.keep(zstd::Decoder::with_buffer(&mut source)?.single_frame().take(limit))?
            }
            Codec::Lz4 => return Ok((budget.keep(&self.lz4()?[..])?, self.stored.len())),
        };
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
