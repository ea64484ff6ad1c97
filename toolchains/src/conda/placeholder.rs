//! Replaces the folder in which a package was built with the one in which actions see it.

use hbuild_core::{Error, Result};
use memchr::memmem;

pub fn in_text(content: &[u8], placeholder: &str, prefix: &str) -> Vec<u8> {
    let mut result = Vec::with_capacity(content.len());
    let mut done = 0;
    for start in memmem::find_iter(content, placeholder) {
        result.extend_from_slice(&content[done..start]);
        result.extend_from_slice(prefix.as_bytes());
        done = start + placeholder.len();
    }
    result.extend_from_slice(&content[done..]);
    result
}

/// Nothing may move in a binary, so each C string that shrinks is padded at its end.
pub fn in_binary(content: &mut [u8], placeholder: &str, prefix: &str) -> Result<()> {
    let finder = memmem::Finder::new(placeholder);
    let mut done = 0;
    while let Some(start) = finder.find(&content[done..]).map(|found| done + found) {
        if prefix.len() > placeholder.len() {
            let room = placeholder.len();
            return Err(Error::input(format!("it has room for a prefix of {room} bytes"))
                .with_hint("choose a shorter `prefix`"));
        }
        let after = start + placeholder.len();
        done = memchr::memchr(0, &content[after..]).map_or(content.len(), |end| after + end);
        let mut string = in_text(&content[start..done], placeholder, prefix);
        string.resize(done - start, 0);
        content[start..done].copy_from_slice(&string);
    }
    Ok(())
}
