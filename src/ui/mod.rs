//! Everything that the user sees. Data goes to standard output, and the rest to standard error.
//!
//! Names and logs come from other people's files, so they pass through `text` before they are
//! shown. A stream that is closed loses its text and stops nothing.

mod error;
mod screen;
mod summary;
mod terminal;
mod test_results;

use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use console::Style;
use hbuild_explain::text;
pub use hbuild_explain::text::{bytes, count, line};

pub use self::error::render;
pub use self::screen::describe;
pub use self::summary::summary;
pub use self::terminal::Terminal;
pub use self::test_results::test_line;

/// Writes text that this module made to standard error.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

/// Writes a line to standard output.
pub fn data(line: &str) {
    let _ = writeln!(io::stdout(), "{}", text::block(line));
}

/// Writes a line for each path to standard output. A program that reads them gets their very bytes.
pub fn paths<'a>(paths: impl IntoIterator<Item = &'a Path>) {
    if io::stdout().is_terminal() {
        paths.into_iter().for_each(|path| data(&text::line(&hbuild_core::text::encode(path))));
    } else {
        let lines = paths.into_iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\n"]);
        let _ = io::stdout().write_all(&Vec::from_iter(lines).concat());
    }
}

/// One line of foreign text that stands out on standard error.
pub fn heading(text: &str) -> String {
    style().bold().apply_to(text::line(text)).to_string()
}

/// A style for standard error. It does nothing off a terminal, or under `NO_COLOR`.
fn style() -> Style {
    Style::new().for_stderr()
}
