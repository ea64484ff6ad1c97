//! Messages for the operator, on stderr. They never hold a secret or a client's text.

use std::fmt::Display;
use std::io::Write;

/// A closed or full stderr must not stop the server.
pub fn line(message: impl Display) {
    _ = writeln!(std::io::stderr(), "{message}");
}

pub fn warn(message: impl Display) {
    line(format_args!("warning: {message}"));
}
