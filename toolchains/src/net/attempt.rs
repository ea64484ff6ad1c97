//! Tries each place in turn, retries transient failures, and reports why each place failed.

use std::fmt;
use std::io::{self, Read};
use std::time::Duration;

use hbuild_core::{Error, Listener, Result, TaskContext, lock};
use sha2::{Digest, Sha256};

use super::{FOREIGN, Fetcher, Place, Role, UNPINNED, Url, WORKSPACE_MIRROR};

/// The pauses before the second and later rounds, in which transient failures are tried again.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// Why one place did not give the file.
pub enum FetchError {
    /// The place does not have it.
    Absent(String),
    /// Asking again may help.
    Transient(String),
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

impl FetchError {
    fn is_mismatch(&self) -> bool {
        matches!(self, Self::Mismatch { .. } | Self::PrivateMismatch)
    }
}

impl fmt::Display for FetchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent(why) | Self::Transient(why) | Self::Refused(why) => f.write_str(why),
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
            FetchError::Mismatch { .. } | FetchError::PrivateMismatch | FetchError::Rejected(_) => {
                true
            }
        };
        self.0.iter().any(|it| matches!(it.failure, FetchError::Absent(_)))
            && !self.0.iter().any(in_doubt)
    }

    /// Whether a private file of the host was skipped because the recipe gives no hash for it.
    pub fn needs_hash(&self) -> bool {
        self.0.iter().any(|it| matches!(it.failure, FetchError::Forbidden(UNPINNED)))
    }

    pub fn has_mismatch(&self) -> bool {
        self.0.iter().any(|it| it.failure.is_mismatch())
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

/// Takes the progress of a transfer, and tells it when the build is cancelled.
#[derive(Clone, Copy)]
pub struct Monitor<'a> {
    pub listener: &'a dyn Listener,
    task: Option<&'a TaskContext>,
}

impl<'a> Monitor<'a> {
    pub fn of_task(task: &'a TaskContext) -> Self {
        Self { listener: task.listener(), task: Some(task) }
    }

    /// For a transfer that is no step of a build, such as one of `hbuild lock`. Nothing stops it.
    pub fn outside_build(listener: &'a dyn Listener) -> Self {
        Self { listener, task: None }
    }

    pub fn check_stopped(self) -> Result<()> {
        self.task.map_or(Ok(()), TaskContext::check_stopped)
    }
}

impl Fetcher {
    /// Gives the content of each place to `take`, until it accepts one. An error from `take` that
    /// is not the transfer's ends the search.
    pub(crate) fn fetch<T>(
        &self,
        places: Vec<Place>,
        monitor: Monitor<'_>,
        take: impl FnMut(&Url, &mut dyn Read) -> Result<Result<T, FetchError>>,
    ) -> Result<Result<T, FetchErrors>> {
        let restrict =
            |place: Place| if self.is_secret(&place) { place.without_pin() } else { place };
        self.fetch_pinned(places.into_iter().map(restrict).collect(), monitor, take)
    }

    /// Whether `place` is a private file outside the workspace.
    fn is_secret(&self, place: &Place) -> bool {
        let is_in = |root| place.url.to_file().canonicalize().is_ok_and(|it| it.starts_with(root));
        place.is_private && !self.settings.workspace.as_ref().is_some_and(is_in)
    }

    /// Does as [`Self::fetch`], for a `take` that accepts only the content that the recipe names by
    /// hash. That may come from any file of the host.
    pub(crate) fn fetch_pinned<T>(
        &self,
        mut places: Vec<Place>,
        monitor: Monitor<'_>,
        mut take: impl FnMut(&Url, &mut dyn Read) -> Result<Result<T, FetchError>>,
    ) -> Result<Result<T, FetchErrors>> {
        let failing_hosts = || lock(&self.failing_hosts);
        places.sort_by_cached_key(|place| {
            (place.role == Role::Fallback, failing_hosts().contains(&place.url.authority))
        });
        let mut failures = FetchErrors::default();
        let mut pauses = PAUSES.into_iter();
        while !places.is_empty() {
            let pause = pauses.next();
            let mut again = Vec::new();
            for place in places {
                monitor.check_stopped()?;
                let outcome = self.attempt(&place, monitor, &mut take)?;
                if let Err(why) = &outcome {
                    tracing::debug!(url = %place.url, %why, "a download failed");
                }
                match outcome {
                    Ok(taken) => {
                        failing_hosts().remove(&place.url.authority);
                        let mismatches = failures.0.iter().filter(|it| it.failure.is_mismatch());
                        for Attempt { url, failure, .. } in mismatches {
                            let warning = format!("used {}, as {url} has the {failure}", place.url);
                            monitor.listener.warn(&warning);
                        }
                        return Ok(Ok(taken));
                    }
                    Err(FetchError::Transient(_)) if pause.is_some() => {
                        failing_hosts().insert(place.url.authority.clone());
                        again.push(place);
                    }
                    Err(failure) => failures.add(&place, failure),
                }
            }
            std::thread::sleep(pause.filter(|_| !again.is_empty()).unwrap_or_default());
            places = again;
        }
        Ok(Err(failures))
    }

    fn attempt<T>(
        &self,
        place: &Place,
        monitor: Monitor<'_>,
        take: &mut impl FnMut(&Url, &mut dyn Read) -> Result<Result<T, FetchError>>,
    ) -> Result<Result<T, FetchError>> {
        let remote = place.url.scheme != "file";
        let mut body = match self.open(place) {
            Ok(source) => Body { source, remote, monitor, failure: None },
            Err(failure) => return Ok(Err(failure)),
        };
        match (take(&place.url, &mut body), body.failure) {
            (_, Some(why)) if remote => Ok(Err(FetchError::Transient(why))),
            (_, Some(why)) => Ok(Err(FetchError::Refused(why))),
            (Ok(Err(FetchError::Mismatch { .. })), None) if self.is_secret(place) => {
                Ok(Err(FetchError::PrivateMismatch))
            }
            (taken, None) => taken,
        }
    }

    fn open(&self, place: &Place) -> Result<Box<dyn Read + '_>, FetchError> {
        match (place.forbidden, place.url.scheme.as_str()) {
            (Some(flag), _) => Err(FetchError::Forbidden(flag)),
            (None, "http" | "https") => Ok(Box::new(self.client.get(place)?)),
            (None, "file") => {
                let failure = |cause: io::Error| match cause.kind() {
                    io::ErrorKind::NotFound => FetchError::Absent("no such file".to_owned()),
                    _ => FetchError::Refused(cause.to_string()),
                };
                // A pipe or a device might never end.
                let path = place.url.to_file();
                match path.metadata().map_err(failure)?.is_file() {
                    true => Ok(Box::new(std::fs::File::open(path).map_err(failure)?)),
                    false => Err(FetchError::Refused("not a regular file".to_owned())),
                }
            }
            (None, scheme) => Err(FetchError::Refused(format!("only git can use {scheme}://"))),
        }
    }
}

/// Records a read error, so that a broken transfer can be told from an error of the caller's own.
struct Body<'a> {
    source: Box<dyn Read + 'a>,
    remote: bool,
    monitor: Monitor<'a>,
    failure: Option<String>,
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.monitor.check_stopped()?;
        let size =
            self.source.read(buffer).inspect_err(|cause| self.failure = Some(cause.to_string()))?;
        if self.remote {
            self.monitor.listener.downloaded(size as u64);
        }
        Ok(size)
    }
}

/// A reader that fails in place of ending, unless its content had the expected hash.
pub struct VerifyingReader<'a> {
    source: &'a mut dyn Read,
    hasher: Sha256,
    expected: [u8; 32],
    room: u64,
    failure: Option<FetchError>,
}

impl<'a> VerifyingReader<'a> {
    /// Lets `take` read `source` to its end. Where the `size` is known, much more is not read.
    pub fn read<T>(
        source: &'a mut dyn Read,
        sha256: [u8; 32],
        size: Option<u64>,
        take: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Result<T, FetchError>> {
        // The slack lets the hash of a slightly different file be shown.
        let room = size.map_or(u64::MAX, |size| size.saturating_mul(2).saturating_add(1 << 20));
        let mut reader =
            Self { source, hasher: Sha256::new(), expected: sha256, room, failure: None };
        match (take(&mut reader), reader.failure) {
            (_, Some(failure)) => Ok(Err(failure)),
            (taken, None) => taken.map(Ok),
        }
    }
}

impl Read for VerifyingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.source.read(buffer)?;
        self.hasher.update(&buffer[..size]);
        match self.room.checked_sub(size as u64) {
            Some(room) => self.room = room,
            None => {
                self.failure =
                    Some(FetchError::Refused("far larger than its index says".to_owned()))
            }
        }
        if size == 0 && !buffer.is_empty() {
            let expected = self.expected;
            let actual = self.hasher.clone().finalize().into();
            self.failure =
                (actual != expected).then_some(FetchError::Mismatch { expected, actual });
        }
        if self.failure.is_some() { Err(io::ErrorKind::InvalidData.into()) } else { Ok(size) }
    }
}
