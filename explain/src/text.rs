//! Text for people: names and logs from other people's files with their control characters spelt
//! out, and numbers with their units.

use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

pub use hbuild_core::text::bytes;

/// `text` on one line, with every control character spelt out.
pub fn line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for chunk in hbuild_core::text::decode(text).as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if c.is_control() || reorders {
                shown.extend(c.escape_default())
            } else {
                shown.push(c)
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// `text` with its lines and tabs, without its colours, and with other controls spelt out.
pub fn block(text: &str) -> String {
    let with_tabs = |row: &str| row.split('\t').map(line).collect::<Vec<_>>().join("\t");
    // Line by line, or an escape sequence that never ends would take all later lines with it.
    let rows = text.lines().map(|row| with_tabs(&console::strip_ansi_codes(row)));
    rows.collect::<Vec<_>>().join("\n")
}

/// Such as `250 ms` or `3 min 10 s`.
pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {:02} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {:02} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// `time` as logs and reports store it.
pub fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A number with its noun, in the plural if need be.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_never_reach_the_terminal() {
        assert_eq!(line("a\nb\x1b[2J\u{202e}é"), r"a\nb\u{1b}[2J\u{202e}é");
        assert_eq!(
            line(&hbuild_core::text::encode(std::ffi::OsStr::from_bytes(b"a\xff"))),
            r"a\xff"
        );
        assert_eq!(block("\x1b[31mred\x1b[0m\r\n\tx\ry\x08\n"), "red\n\tx\\ry\\u{8}");
        assert!(block("\x1bPnever ended\nlast").ends_with("\nlast"));
    }
}
