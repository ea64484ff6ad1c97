//! File names and arguments as text.
//!
//! Linux allows any bytes, and the Remote Execution API only UTF-8. A byte `b` that is not part of
//! valid UTF-8 is written as the private-use character U+10FF00 + `b`. A name that really holds
//! one of those characters has each of its bytes written that way, so the mapping is one to one.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const ESCAPES: u32 = 0x10_FF00;

/// The text that stands for `name`. Ordinary UTF-8 stands for itself.
pub fn encode(name: impl AsRef<OsStr>) -> String {
    from_bytes(name.as_ref().as_bytes())
}

/// The text that stands for any bytes.
pub fn from_bytes(bytes: &[u8]) -> String {
    if let Some(plain) = str::from_utf8(bytes).ok().filter(|text| text.is_ascii()) {
        return plain.to_owned();
    }
    let escape = |&byte: &u8| char::from_u32(ESCAPES + u32::from(byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match escaped_byte(c) {
                Some(_) => {
                    text.extend(c.encode_utf8(&mut [0; 4]).as_bytes().iter().filter_map(escape))
                }
                None => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().filter_map(escape));
    }
    text
}

/// The name that `text` stands for.
pub fn decode(text: &str) -> OsString {
    if text.is_ascii() {
        return text.into();
    }
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match escaped_byte(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    OsString::from_vec(bytes)
}

/// ASCII is never escaped, so decoding cannot produce a slash or a NUL.
fn escaped_byte(c: char) -> Option<u8> {
    u32::from(c).checked_sub(ESCAPES).filter(|&byte| byte >= 0x80).map(|byte| byte as u8)
}

/// The content of a text file that a person wrote: UTF-8, less the byte order mark that some editors
/// put first. Every such file is decoded here.
pub fn from_file(bytes: &[u8]) -> Result<&str, std::str::Utf8Error> {
    str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}'))
}

/// `word` in single quotes, so that a shell takes it as it is.
pub fn shell_quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A size, in words for people.
pub fn bytes(size: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| size >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", size as f64 / (1u64 << shift) as f64),
        None => format!("{size} B"),
    }
}
