//! The compiler calls of an action that have failed, with each distinct error once.

use std::collections::BTreeSet;

/// How many failed calls are kept.
const MOST: usize = 10;

/// A nested step that failed, with the start of its diagnostics.
#[derive(Clone)]
pub struct FailedCall {
    pub name: String,
    pub output: String,
}

#[derive(Default)]
pub struct Failures {
    pub calls: Vec<FailedCall>,
    errors: BTreeSet<String>,
}

impl Failures {
    /// Keeps `call`, and returns true, if it has an error that no earlier one had. A mistake in a header
    /// fails each file that includes it, for each GPU target.
    pub fn add(&mut self, call: &FailedCall) -> bool {
        let mut errors = Vec::from_iter(call.output.lines().filter(|line| is_error(line)));
        if errors.is_empty() {
            errors.push(&call.output);
        }
        let known = self.errors.len();
        if self.calls.len() < MOST {
            self.errors.extend(errors.into_iter().map(str::to_owned));
        }
        let is_new = self.errors.len() > known;
        self.calls.extend(is_new.then(|| call.clone()));
        is_new
    }
}

/// Whether `line` states an error, and is not a count of them or the driver's word that a tool has failed.
pub fn is_error(line: &str) -> bool {
    let is_echo = ["ld returned", "command failed"].iter().any(|it| line.contains(it));
    !is_echo && ["error: ", "error #", "undefined reference"].iter().any(|it| line.contains(it))
}
