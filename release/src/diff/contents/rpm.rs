//! Lists the parts of an RPM package: its two headers and the compressed cpio archive.

use hbuild_core::Result;

use super::{Content, Member};
use crate::fatbin::Region;

/// The size of what comes first, which rpm no longer reads.
const LEAD: u64 = 96;
/// The size of a header's own start, and of each entry of its index.
const ENTRY: u64 = 16;

pub fn read(file: &Region, add: &mut dyn FnMut(Member) -> Result<()>) -> Result<()> {
    let signature = header_size(file, LEAD)?.next_multiple_of(8);
    let header = header_size(file, LEAD + signature)?;
    let payload = file.len().saturating_sub(LEAD + signature + header);
    let mut offset = LEAD;
    for (name, size) in [("signature", signature), ("header", header), ("payload", payload)] {
        let content =
            Some(Content::Bytes(file.slice(offset, size, "a part of the RPM package")?));
        add(Member { name: name.into(), metadata: Vec::new(), content })?;
        offset += size;
    }
    Ok(())
}

fn header_size(file: &Region, offset: u64) -> Result<u64> {
    let start = file.slice(offset, ENTRY, "an RPM header")?.head(ENTRY)?;
    let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
    Ok(ENTRY * (1 + number(&start[8..12])) + number(&start[12..]))
}
