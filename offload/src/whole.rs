//! Why a call that has device code runs as one step for all its targets.

use std::fmt;

use hbuild_core::nested::{Caller, Title};
use hbuild_core::tree::path;

use crate::temporary::{temporary, without_random_parts};

/// The most characters of an argument or a message that a summary shows.
const LONGEST: usize = 100;

/// The cause, which reads as the end of "... because of".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Whole {
    /// This flag or file, of the call or of its plan.
    Argument(String),
    /// The driver printed this line in place of a plan.
    Message(String),
    /// The driver failed when it was asked for its plan.
    NoPlan,
    /// The toolchain lacks this program.
    Missing(&'static str),
    /// The linker wrapper of this version of Clang cannot be split.
    OldWrapper(u32),
    /// A job did what no key can describe. The call then runs in place, and core gives that reason.
    Uncacheable,
}

impl Whole {
    /// Because of `arg`. A temporary file in it is given by a name that is the same in each run.
    pub fn argument(arg: &str) -> Self {
        let plain = |file| arg.replace(file, &without_random_parts(path::split(file).1));
        Self::Argument(shorten(&temporary(arg).map_or(arg.to_owned(), plain)))
    }

    pub fn message(line: &str) -> Self {
        Self::Message(shorten(line))
    }

    /// Tells the build's summary that the call `title` stayed whole.
    pub fn note(&self, caller: &Caller, title: &Title) {
        tracing::debug!(subject = title.subject, cause = %self, "the call is not split");
        caller.note_whole(title, &self.to_string());
    }
}

impl fmt::Display for Whole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Argument(arg) => write!(f, "`{arg}`"),
            Self::Message(line) => write!(f, "the driver's message `{line}`"),
            Self::NoPlan => write!(f, "an error from the driver"),
            Self::Missing(program) => write!(f, "a toolchain without `{program}`"),
            Self::OldWrapper(version) => {
                write!(f, "the `clang-linker-wrapper` of Clang {version}")
            }
            Self::Uncacheable => write!(f, "a step that cannot be cached"),
        }
    }
}

fn shorten(text: &str) -> String {
    text.chars().take(LONGEST).collect()
}
