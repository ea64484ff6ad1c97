//! Reads a project's files as text, without running anything.

use std::io::Read;
use std::path::Path;

use hbuild_core::text;

/// Build files are read up to this size.
const MAX_TEXT: u64 = 4 << 20;

/// The words of each call of `command` in `code`, which is in either case.
pub fn calls<'a>(code: &'a str, command: &'a str) -> impl Iterator<Item = Vec<&'a str>> {
    code.match_indices('(').filter_map(move |(at, _)| {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let name = code[..at].trim_end().rsplit(|c| !is_name(c)).next()?;
        let inside =
            name.eq_ignore_ascii_case(command).then(|| code[at + 1..].split(')').next())??;
        let words = inside.split(|c: char| c.is_whitespace() || "\"',[]".contains(c));
        Some(words.filter(|word| !word.is_empty()).collect())
    })
}

/// A file that cannot be read says nothing here. The build will name it.
pub fn start_of(path: &Path, length: u64) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(length).read_to_end(&mut bytes));
    // It may be in any encoding, or cut inside a character.
    text::from_file(String::from_utf8_lossy(&bytes).as_bytes()).unwrap_or_default().to_owned()
}

/// A build file without its comments.
pub fn code(path: &Path) -> String {
    let text = start_of(path, MAX_TEXT);
    let lines = text.lines();
    lines.flat_map(|line| [line.split('#').next().unwrap_or_default(), "\n"]).collect()
}
