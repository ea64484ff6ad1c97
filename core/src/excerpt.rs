//! Cuts what a failed program printed down to what an error can show.

use std::io::Read;

use hbuild_store::Result;

pub const LINES: usize = 40;
const LINE_LENGTH: usize = 1000;

/// The start of a compiler's diagnostics, from shortly before its first error.
pub fn excerpt(diagnostics: impl Read) -> Result<String> {
    let mut data = Vec::new();
    diagnostics.take(1 << 20).read_to_end(&mut data)?;
    let text = String::from_utf8_lossy(&data);
    let first_error = text.lines().position(|line| line.contains("error")).unwrap_or(0);
    Ok(shorten(text.lines().skip(first_error.saturating_sub(8)).take(LINES)))
}

/// Joins `lines`, cutting the long ones short.
pub fn shorten<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let cut = |line: &str| match line.char_indices().nth(LINE_LENGTH) {
        Some((end, _)) => format!("{} [...]\n", &line[..end]),
        None => format!("{line}\n"),
    };
    lines.map(cut).collect()
}
