//! Tells compression formats by their first bytes.

use std::io::{self, BufReader, Cursor, Read};

use liblzma::stream::{CONCATENATED, Stream};

const BUFFER: usize = 64 * 1024;
/// The base-two logarithm of the most memory that a stream may demand.
const MAX_WINDOW_LOG: u32 = 30;

/// The content of a gzip, xz, bzip2 or zstd stream of any number of members. Other data passes
/// through as it is.
pub fn decompress<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let magic = super::head(&mut source, 10)?;
    let source = BufReader::with_capacity(BUFFER, Cursor::new(magic.clone()).chain(source));
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(source)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let stream = Stream::new_stream_decoder(1 << MAX_WINDOW_LOG, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(source, stream))
        }
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, 0x26, 0x53, 0x59] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(source))
        }
        // The second form is a skippable frame, with which parallel compressors begin.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(source)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            Box::new(decoder)
        }
        _ => Box::new(source),
    })
}
