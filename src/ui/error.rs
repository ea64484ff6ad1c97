//! An error as the user sees it: what happened, the evidence, and what to do.

use hbuild_core::{Error, ErrorKind};

use super::{style, text};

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
