//! Makes text from files safe to show: short, on one line, and without control characters.

use std::fmt::{self, Write};

const MAX_SHOWN: usize = 1000;
const MAX_MANGLED: usize = 16 << 10;

/// The start of `name`, fit for a terminal.
pub fn shown(name: &[u8]) -> String {
    match name.len() {
        ..=MAX_SHOWN => escaped(name),
        _ => escaped(&name[..MAX_SHOWN]) + "...",
    }
}

/// `name` as UTF-8, with all else and all that could act on a terminal spelt out.
fn escaped(name: &[u8]) -> String {
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for c in chunk.valid().chars() {
            // Characters that reorder text, and those with which hbuild encodes stray bytes.
            let special =
                matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{10ff00}'..);
            if c.is_control() || special { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A symbol as its source spells it, if it is C++.
pub fn demangled(symbol: &[u8]) -> String {
    let is_cpp = symbol.starts_with(b"_Z") && symbol.len() <= MAX_MANGLED;
    let Some(Ok(parsed)) = is_cpp.then(|| cpp_demangle::Symbol::new(symbol)) else {
        return shown(symbol);
    };
    let mut text = Clipped(String::new());
    let ended = parsed.structured_demangle(&mut text, &Default::default());
    shown(if ended.is_ok() || text.0.len() > MAX_SHOWN { text.0.as_bytes() } else { symbol })
}

/// Stops a demangler, whose output can be exponential in its input.
struct Clipped(String);

impl Write for Clipped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_SHOWN { Err(fmt::Error) } else { Ok(()) }
    }
}

/// As [`shown`], but whole and with backslashes doubled, so that no two values look the same.
pub fn exact(value: &[u8]) -> String {
    let parts = value.split(|&byte| byte == b'\\');
    parts.map(escaped).collect::<Vec<_>>().join(r"\\")
}
