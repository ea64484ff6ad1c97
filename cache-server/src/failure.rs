//! Why the server could not start.

use std::fmt::Display;

pub struct Failure {
    pub exit_code: u8,
    pub message: String,
}

impl Failure {
    /// A flag, or a file that one names, is wrong.
    pub fn input(cause: impl Display, hint: &str) -> Self {
        Self { exit_code: 2, message: format!("error: {cause}\nhint: {hint}") }
    }

    /// The machine is unfit.
    pub fn host(cause: impl Display, hint: &str) -> Self {
        Self { exit_code: 3, ..Self::input(cause, hint) }
    }
}
