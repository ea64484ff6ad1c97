//! The one error type: whose fault it is, what happened, and what to do about it.

use std::ops::Deref;
use std::path::PathBuf;
use std::{fmt, io};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An action ran and failed.
    Failed,
    /// The user's files or flags are wrong.
    Input,
    /// The host is unfit, or an input cannot be obtained.
    Host,
    /// Something in the store is missing or altered. The engine repairs this and tries again.
    Damaged,
    /// The build was stopped.
    Stopped,
}

/// Something that went wrong. Its fields are those of [`Details`].
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

/// The parts of an [`Error`].
#[derive(Clone, Debug)]
pub struct Details {
    /// Whose fault it is.
    pub kind: ErrorKind,
    /// What happened.
    pub message: String,
    /// What to do about it.
    pub hint: Option<String>,
    /// The target that was being built.
    pub label: Option<String>,
    /// Text to show as it is: a failing step's output, or an excerpt of a build file.
    pub output: Option<String>,
    /// The file that holds the failing action's whole output.
    pub log: Option<PathBuf>,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            hint: None,
            label: None,
            output: None,
            log: None,
        }))
    }

    /// A mistake in the user's files or flags.
    pub fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// An unfit host, or an input that cannot be obtained.
    pub fn host(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Host, message)
    }

    /// The build was interrupted, or has ended over another failure.
    pub fn stopped() -> Self {
        Self::new(ErrorKind::Stopped, "the build was stopped")
    }

    /// Sets whose fault it is.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// Sets the hint.
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// Sets the text to show as it is.
    pub fn with_output(mut self, output: impl Into<String>) -> Self {
        self.0.output = Some(output.into());
        self
    }

    /// Sets the path of the full log.
    pub fn with_log(mut self, log: PathBuf) -> Self {
        self.0.log = Some(log);
        self
    }

    /// Names the target, unless one is named already.
    pub fn with_label(mut self, label: &str) -> Self {
        self.0.label.get_or_insert_with(|| label.to_owned());
        self
    }

    /// Puts `context` and a colon before the message.
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{context}: {}", self.message);
        self
    }
}

impl Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// An I/O error is the host's, unless it only carries one of ours through an I/O interface.
impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        match cause.downcast::<Self>() {
            Ok(ours) => ours,
            Err(cause)
                if matches!(
                    cause.kind(),
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                ) =>
            {
                Self::host(cause.to_string())
                    .with_hint("free some space on that disk, or move the store with `--store DIR`")
            }
            Err(cause) => Self::host(cause.to_string()),
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(cause: rustix::io::Errno) -> Self {
        io::Error::from(cause).into()
    }
}

impl From<hbuild_sandbox::Error> for Error {
    fn from(cause: hbuild_sandbox::Error) -> Self {
        match (cause.fix(), cause) {
            (_, hbuild_sandbox::Error::Io(cause)) => cause.into(),
            (Some(fix), cause) => Self::host(cause.to_string()).with_hint(fix),
            (None, cause) => Self::new(ErrorKind::Failed, cause.to_string())
                .with_hint("an action sees only its toolchain and inputs: add the package that holds this program"),
        }
    }
}

/// The candidate that `typed` most likely is a misspelling of.
pub fn suggest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let scored = candidates
        .into_iter()
        .map(|word| (strsim::damerau_levenshtein(&typed, &word.to_lowercase()), word));
    scored
        .filter(|(distance, _)| *distance <= typed.len().div_ceil(3).min(3))
        .min()
        .map(|(_, word)| word)
}
