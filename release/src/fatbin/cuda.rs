//! CUDA's fat binaries: a header, then entries that each have a header of their own.
//!
//! NVIDIA does not publish the format. The fields are those that nvcc is seen to write.

use hbuild_core::{Error, Result};

use super::packed::Codec;
use super::{Budget, Image, Packed, Quota, Reader, Region, number};

pub const READER: Reader = Reader { length: |fat, _| Ok(entries(fat)?.1), images };

const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// The code is for one architecture alone, as in `sm_90a`.
const SPECIFIC: u64 = 0x10_0000;
/// The code is for one family, as in `sm_100f`.
const FAMILY: u64 = 0x20_0000;

/// The part that holds the entries, and the whole length.
fn entries(fat: &Region) -> Result<(Region, u64)> {
    let header: [u8; 16] = fat.array(0, "a CUDA fat binary's header")?;
    let version = number(&header[4..6]);
    let start = number(&header[6..8]);
    if version != 1 || start < 16 {
        return Err(Error::input("a CUDA fat binary's header is malformed, or of a later version"));
    }
    let entries = fat.slice(start, number(&header[8..]), "a CUDA fat binary")?;
    let length = start + entries.len();
    Ok((entries, length))
}

fn images(fat: &Region, _: &Budget) -> Result<Vec<Image>> {
    const WHAT: &str = "an entry of a CUDA fat binary";
    let mut images = Vec::new();
    let mut quota = Quota::new("entries in a fat binary");
    let mut rest = entries(fat)?.0;
    while !rest.is_empty() {
        quota.take(0)?;
        let start = number(&rest.array::<8>(0, WHAT)?[4..]);
        let header = rest.slice(0, start, WHAT)?;
        let fields: [u8; 48] = header.array(0, WHAT)?;
        let flags = number(&fields[40..]);
        let prefix = match number(&fields[..2]) {
            1 => "compute",
            2 => "sm",
            8 => "lto",
            _ => "other",
        };
        let suffix = match flags {
            _ if flags & SPECIFIC != 0 => "a",
            _ if flags & FAMILY != 0 => "f",
            _ => "",
        };
        let target = format!("{prefix}_{}{suffix}", number(&fields[28..32]));
        let padded =
            rest.slice(start, number(&fields[8..16]), &format!("the code for {target}"))?;
        rest = rest.after(start + padded.len(), WHAT)?;
        let code = if flags & (LZ4 | ZSTD) == 0 || padded.is_empty() {
            padded.into()
        } else {
            let stream = padded.slice(0, number(&fields[16..20]), WHAT)?;
            let codec = if flags & ZSTD == 0 { Codec::Lz4 } else { Codec::Zstd };
            Packed::new(stream, codec, number(&header.array::<8>(56, WHAT)?))
        };
        images.push(Image { target, code });
    }
    Ok(images)
}
