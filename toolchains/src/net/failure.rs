//! Why a place did not give a file, and the error that lists all such reasons.

use std::fmt;
use std::time::Duration;

use hbuild_core::{Error, Listener};

use super::{FOREIGN, Place, Role, UNPINNED, Url, WORKSPACE_MIRROR};

pub const NO_CERTIFICATES: &str = "this machine has no CA certificates to check it against";

/// Why one place did not give the file.
pub enum FetchError {
    /// The place does not have it.
    Absent(String),
    /// It gave no answer. Asking again may help.
    Transient(String),
    /// It answered, but cannot serve now or broke off. Asking again may help.
    Busy(Busy),
    /// Asking again will not help.
    Refused(String),
    /// It was not contacted, because of this flag or rule.
    Forbidden(&'static str),
    /// It gave other content.
    Mismatch { expected: [u8; 32], actual: [u8; 32] },
    /// A private file of the host has other content. Its hash is not shown: whoever reads a CI log
    /// could pin the file with that.
    PrivateMismatch,
    /// It gave something that the caller turned down.
    Rejected(Error),
}

/// The answer of a server that cannot serve now.
#[derive(Clone, Debug)]
pub struct Busy {
    pub why: String,
    /// The pause that it asks for.
    pub retry_after: Option<Duration>,
}

impl fmt::Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.retry_after {
            Some(pause) => write!(f, "{}, and it asks to wait {} s", self.why, pause.as_secs()),
            None => f.write_str(&self.why),
        }
    }
}

impl std::error::Error for Busy {}

impl FetchError {
    /// Its message, less the seconds to wait, which differ from one download to the next.
    pub fn cause(&self) -> String {
        match self {
            Self::Busy(busy) => busy.why.clone(),
            other => other.to_string(),
        }
    }

    fn is_mismatch(&self) -> bool {
        matches!(self, Self::Mismatch { .. } | Self::PrivateMismatch)
    }
}

impl fmt::Display for FetchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent(why) | Self::Transient(why) | Self::Refused(why) => f.write_str(why),
            Self::Busy(busy) => busy.fmt(f),
            Self::Forbidden(flag) => write!(f, "not contacted, because of {flag}"),
            Self::Mismatch { expected, actual } => {
                write!(f, "wrong content\n    expected sha256 {}", const_hex::encode(expected))?;
                write!(f, "\n    received sha256 {}", const_hex::encode(actual))
            }
            Self::PrivateMismatch => f.write_str("wrong content; `sha256sum` shows its hash"),
            Self::Rejected(error) => error.fmt(f),
        }
    }
}

/// Why no place gave the file.
#[derive(Default)]
pub struct FetchErrors(Vec<Attempt>);

struct Attempt {
    url: Url,
    role: Role,
    failure: FetchError,
}

impl Attempt {
    fn hint(&self) -> Option<&'static str> {
        Some(match self.failure {
            FetchError::Forbidden("--offline") => {
                "run this once without --offline, to fill the store"
            }
            FetchError::Forbidden(FOREIGN) => {
                "ask for the folder that `hbuild vendor` makes, and pass it as --vendor"
            }
            FetchError::Forbidden(UNPINNED) => {
                "give its sha256 or commit in the recipe; or, if any recipe may read that \
                 folder, name it under [mirrors] in ~/.config/hbuild/config.toml"
            }
            FetchError::Forbidden(WORKSPACE_MIRROR) => {
                "if you accept that mirror, name it under [mirrors] in \
                 ~/.config/hbuild/config.toml"
            }
            FetchError::Forbidden(_) if self.role == Role::Upstream => {
                "add a mirror:// URL for it, or drop --mirrors-only"
            }
            FetchError::Transient(_) => "check the network and the proxy variables, then try again",
            FetchError::Refused(ref why) if why == NO_CERTIFICATES => {
                "install the package ca-certificates, or set SSL_CERT_FILE or SSL_CERT_DIR"
            }
            FetchError::Busy(_) => "try again later, or add a mirror",
            _ => return None,
        })
    }
}

impl FetchErrors {
    pub fn add(&mut self, place: &Place, failure: FetchError) {
        self.0.push(Attempt { url: place.url.clone(), role: place.role, failure });
    }

    /// Whether the file is known not to exist: some place said so, and every other place agreed or
    /// was not asked. A fallback archive that could not be reached does not count.
    pub fn is_gone(&self) -> bool {
        let in_doubt = |attempt: &Attempt| match attempt.failure {
            FetchError::Absent(_) | FetchError::Forbidden(_) => false,
            FetchError::Transient(_) | FetchError::Refused(_) => attempt.role != Role::Fallback,
            FetchError::Busy(_) | FetchError::Rejected(_) => true,
            FetchError::Mismatch { .. } | FetchError::PrivateMismatch => true,
        };
        self.0.iter().any(|it| matches!(it.failure, FetchError::Absent(_)))
            && !self.0.iter().any(in_doubt)
    }

    /// Whether a private file of the host was skipped because the recipe gives no hash for it.
    pub fn needs_hash(&self) -> bool {
        self.0.iter().any(|it| matches!(it.failure, FetchError::Forbidden(UNPINNED)))
    }

    /// Whether asking again later might help.
    pub fn may_pass(&self) -> bool {
        self.0.iter().any(|it| matches!(it.failure, FetchError::Transient(_) | FetchError::Busy(_)))
    }

    pub fn has_mismatch(&self) -> bool {
        self.0.iter().any(|it| it.failure.is_mismatch())
    }

    /// Names each place that had other content than `used`.
    pub fn warn_of_mismatches(&self, used: &Place, listener: &dyn Listener) {
        for Attempt { url, failure, .. } in self.0.iter().filter(|it| it.failure.is_mismatch()) {
            listener.warn(&format!("used {}, as {url} has the {failure}", used.url));
        }
    }

    /// `headline`, then a line for each place.
    pub fn into_error(self, headline: impl fmt::Display) -> Error {
        let lines: String =
            self.0.iter().map(|it| format!("\n  {}: {}", it.url, it.failure)).collect();
        let of_caller = self.0.iter().find_map(|attempt| match &attempt.failure {
            FetchError::Rejected(error) => error.hint.as_deref(),
            _ => None,
        });
        let general = match self.0.iter().all(|it| it.role == Role::Fallback) {
            true => {
                "name a Debian mirror as `debian`, or one of Arch as `arch`, under [mirrors] in \
                 hbuild's configuration"
            }
            false => "check the URL, or add another that serves the same content",
        };
        let hint = of_caller.or_else(|| self.0.iter().find_map(Attempt::hint)).unwrap_or(general);
        Error::host(format!("{headline}{lines}")).with_hint(hint)
    }
}
