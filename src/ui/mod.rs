//! Everything that the user sees. Data goes to standard output, and the rest to standard error.
//!
//! Names and logs come from other people's files, so they pass through `text` before they are
//! shown. A stream that is closed loses its text and stops nothing.

mod messages;
mod screen;
mod summary;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use console::Style;
use hbuild_core::{Error, ErrorKind, Result};
use hbuild_explain::text;
pub use hbuild_explain::text::{bytes, count, line};

pub use self::screen::describe;
pub use self::summary::{summary, test_lines};
pub use self::terminal::Terminal;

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

/// Creates the file that `flag` names, for `what`. That comes before the build, so that a bad path
/// does not cost one, and so that a killed build does not leave the file of an earlier one.
pub fn create(path: &Path, what: &str, flag: &str) -> Result<fs_err::File> {
    fs_err::File::create(path).map_err(|cause| {
        Error::input(format!("cannot write {what}: {cause}"))
            .with_hint(format!("give `{flag}` a file in a folder that exists and can be written"))
    })
}

/// Writes a document, byte for byte. Its reader may stop early.
pub fn write(mut stream: impl Write, document: impl AsRef<[u8]>, what: &str) -> Result<()> {
    match stream.write_all(document.as_ref()).and_then(|()| stream.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::host(format!("cannot write {what}: {cause}")))
        }
        _ => Ok(()),
    }
}

/// An error as the user sees it: what happened, the evidence, and what to do.
pub fn render(error: &Error) -> String {
    if error.kind == ErrorKind::Stopped {
        return style().yellow().bold().apply_to(text::line(&error.message)).to_string();
    }
    let label = error.label.as_ref().filter(|label| !error.message.starts_with(label.as_str()));
    let mut lines = vec![format!(
        "{} {}{}",
        style().red().bold().apply_to("error:"),
        label.map(|label| format!("{}: ", text::line(label))).unwrap_or_default(),
        text::block(&error.message).replace('\n', "\n  "),
    )];
    if let Some(output) = &error.output {
        lines.extend(text::block(output).lines().map(|line| format!("    {line}")));
    }
    if let Some(log) = &error.log {
        let path = text::line(&hbuild_core::text::encode(log));
        lines.push(format!("  {} {path}", style().bold().apply_to("log:")));
    }
    if let Some(hint) = &error.hint {
        let hint = text::block(hint).replace('\n', "\n    ");
        lines.push(format!("  {} {hint}", style().cyan().bold().apply_to("hint:")));
    }
    lines.join("\n")
}

/// One line of foreign text that stands out on standard error.
pub fn heading(text: &str) -> String {
    style().bold().apply_to(text::line(text)).to_string()
}

/// A style for standard error. It does nothing off a terminal, or under `NO_COLOR`.
fn style() -> Style {
    Style::new().for_stderr()
}
