//! Cuts what a failed program printed down to what an error can show.

pub const LINES: usize = 40;
const LINE_LENGTH: usize = 1000;

/// The start of a compiler's diagnostics, from shortly before its first error.
pub fn excerpt(diagnostics: &str) -> String {
    let first_error = diagnostics.lines().position(|line| line.contains("error")).unwrap_or(0);
    shorten(diagnostics.lines().skip(first_error.saturating_sub(8)).take(LINES))
}

/// Joins `lines`, cutting the long ones short.
pub fn shorten<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let cut = |line: &str| match line.char_indices().nth(LINE_LENGTH) {
        Some((end, _)) => format!("{} [...]\n", &line[..end]),
        None => format!("{line}\n"),
    };
    lines.map(cut).collect()
}
