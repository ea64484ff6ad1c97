//! How content is cut into pieces, and how a piece is compressed.

use std::cell::RefCell;

use bytes::{BufMut, Bytes};
use fastcdc::v2020::{FastCDC, Normalization};
use tonic::{Result, Status};
use zstd::bulk::{Compressor, Decompressor};

pub const AVERAGE_CHUNK: usize = 512 << 10;
pub const MIN_CHUNK: usize = AVERAGE_CHUNK / 4;
/// Content up to this size is stored whole, and anything larger in pieces.
pub const MAX_PIECE: usize = AVERAGE_CHUNK * 4;
/// RFC 8878 asks decoders to support windows of 8 MiB, and encoders to need no more.
pub const MAX_WINDOW_LOG: u8 = 23;

/// The zstd level for all that the server compresses.
const LEVEL: i32 = 1;
/// Unpacking a piece this small would take a fifth of the time of every read, to save little.
const SMALL: usize = 8 << 10;

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
const MAX_BLOCK: usize = 128 << 10;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// The length of the first chunk of `data`; all of it if it holds no boundary.
pub fn first_chunk(data: &[u8]) -> usize {
    let mut chunks =
        FastCDC::with_level(data, MIN_CHUNK, AVERAGE_CHUNK, MAX_PIECE, Normalization::Level2);
    chunks.next().map_or(0, |chunk| chunk.length)
}

pub fn decompress(frames: &[u8], size: u64) -> Result<Bytes> {
    let data = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(frames, size as usize));
    let invalid = |error| Status::invalid_argument(format!("not {size} bytes in zstd: {error}"));
    data.map(Bytes::from).map_err(invalid)
}

/// At most [`MAX_PIECE`] bytes of content, as they are stored.
pub struct Packed {
    pub bytes: Bytes,
    pub compressed: bool,
    pub size: u64,
}

impl Packed {
    /// `frame` is `data` as its sender compressed it, which saves compressing it again.
    pub fn new(data: Bytes, frame: Option<Bytes>) -> Self {
        let size = data.len() as u64;
        let frame = frame.filter(|frame| is_portable(frame)).or_else(|| compress(&data));
        match frame.filter(|frame| saves_enough(frame, &data)) {
            Some(bytes) => Self { bytes, compressed: true, size },
            None => Self::plain(data),
        }
    }

    pub fn plain(data: Bytes) -> Self {
        Self { size: data.len() as u64, bytes: data, compressed: false }
    }

    pub fn into_plain(self) -> Result<Bytes> {
        if self.compressed { decompress(&self.bytes, self.size) } else { Ok(self.bytes) }
    }

    pub fn into_frame(self) -> Bytes {
        if self.compressed { self.bytes } else { raw_frame(&self.bytes) }
    }
}

fn saves_enough(frame: &[u8], data: &[u8]) -> bool {
    frame.len() < data.len() - data.len() / 32
}

fn compress(data: &[u8]) -> Option<Bytes> {
    let run = |data: &[u8]| {
        COMPRESSOR
            .with_borrow_mut(|zstd| {
                zstd.set_compression_level(LEVEL).and_then(|()| zstd.compress(data))
            })
            .ok()
    };
    if data.len() <= SMALL {
        return None;
    }
    // A few samples tell data that is compressed already, for a small part of the work.
    if data.len() >= MIN_CHUNK {
        let samples = data.chunks_exact(data.len() / 8).map(|part| &part[..2048]);
        let sample = samples.collect::<Vec<_>>().concat();
        run(&sample).filter(|frame| saves_enough(frame, &sample))?;
    }
    let mut frame = run(data)?;
    frame.shrink_to_fit();
    Some(frame.into())
}

/// Whether this is exactly one frame, which any client can decode in bounded memory.
fn is_portable(frame: &[u8]) -> bool {
    let Some(&[descriptor, window, ..]) = frame.strip_prefix(&MAGIC) else { return false };
    let single_segment = descriptor & 0x20 != 0;
    (single_segment || window <= (MAX_WINDOW_LOG - 10) << 3)
        && zstd::zstd_safe::find_frame_compressed_size(frame) == Ok(frame.len())
}

/// A zstd frame that holds `data` as it is (RFC 8878, 3.1.1).
pub fn raw_frame(data: &[u8]) -> Bytes {
    let blocks = data.len().div_ceil(MAX_BLOCK).max(1);
    let mut frame = Vec::with_capacity(10 + 3 * blocks + data.len());
    frame.put_slice(&MAGIC);
    // A four-byte content size follows, and the window is one block.
    frame.put_slice(&[0x80, 7 << 3]);
    frame.put_u32_le(data.len() as u32);
    for number in 1..=blocks {
        let block = &data[(number - 1) * MAX_BLOCK..data.len().min(number * MAX_BLOCK)];
        frame.put_uint_le((block.len() as u64) << 3 | u64::from(number == blocks), 3);
        frame.put_slice(block);
    }
    frame.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_frames_decode_at_every_block_boundary() {
        for size in [0, 1, MAX_BLOCK - 1, MAX_BLOCK, MAX_BLOCK + 1, MAX_PIECE] {
            let data: Vec<u8> = (0..size).map(|at| (at % 251) as u8).collect();
            assert!(zstd::decode_all(&raw_frame(&data)[..]).unwrap() == data, "{size}");
        }
    }

    #[test]
    fn only_a_single_frame_with_a_modest_window_is_kept_as_sent() {
        let frame = raw_frame(b"data");
        assert!(is_portable(&frame));
        assert!(!is_portable(&[&frame[..], &frame[..]].concat()));
        let mut wide = frame.to_vec();
        wide[5] = 17 << 3;
        assert!(!is_portable(&wide));
    }
}
