//! Lists a cpio archive in the "new ASCII" format, which is the payload of an RPM package.

use hbuild_core::{Error, Result};

use super::{Content, Member, TIME, names, tidy};
use crate::fatbin::Region;

const HEADER: u64 = 110;
const LONGEST_NAME: u64 = 1 << 16;
/// Starts a member of rpm's own variant, whose name and size are only in the package's header.
const STRIPPED: &[u8] = b"07070X";

/// Whether a file that starts with `head` is one.
pub fn is_start(head: &[u8]) -> bool {
    let has_digits = |count| {
        head.get(6..count).is_some_and(|digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit))
    };
    (head.starts_with(b"070701") && has_digits(HEADER as usize))
        || (head.starts_with(STRIPPED) && has_digits(14))
}

pub fn read(file: &Region, add: &mut dyn FnMut(Member) -> Result<()>) -> Result<()> {
    if file.head(6)? == STRIPPED {
        return Err(Error::input(
            "the files of an RPM package of 4 GiB or more, or of format 6, cannot be listed",
        ));
    }
    let malformed = || Error::input("truncated or malformed cpio archive");
    let mut offset = 0;
    loop {
        let header = file.slice(offset, HEADER, "a cpio header")?.head(HEADER)?;
        let field = |index: usize| {
            let digits = str::from_utf8(&header[6 + 8 * index..][..8]).ok();
            digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()).ok_or_else(malformed)
        };
        let mode = field(1)?;
        let size = field(6)?;
        let name_size = field(11)?;
        let mut name = file.slice(offset + HEADER, name_size, "a name")?.head(LONGEST_NAME)?;
        if !header.starts_with(b"070701") || name.pop() != Some(0) {
            return Err(malformed());
        } else if name == b"TRAILER!!!" {
            return Ok(());
        }
        let start = (offset + HEADER + name_size).next_multiple_of(4);
        let bytes = file.slice(start, size, &names::shown(&name))?;
        let kind = match mode >> 12 {
            0o10 => "file",
            0o04 => "folder",
            0o12 => "link",
            _ => "other",
        };
        let link = if kind == "link" { bytes.head(LONGEST_NAME)? } else { Vec::new() };
        let metadata = vec![
            ("type", kind.into()),
            (TIME, field(5)?.to_string()),
            ("mode", format!("{:o}", mode & 0o7777)),
            ("owner", format!("{}:{}", field(2)?, field(3)?)),
            ("link", names::exact(&link)),
        ];
        let content = (kind == "file").then_some(Content::Bytes(bytes));
        add(Member { name: tidy(&name), metadata, content })?;
        offset = (start + size).next_multiple_of(4);
    }
}
