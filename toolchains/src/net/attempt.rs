//! Tries places until one gives what is wanted, and accounts for those that did not.

use std::fmt;
use std::io::{self, Read};
use std::sync::PoisonError;
use std::time::Duration;

use hbuild_core::{Error, Listener, Result};
use sha2::{Digest, Sha256};

use super::{FOREIGN, Fetcher, NOT_THE_USERS, Place, Role, UNPINNED, Url};

/// The pauses before the second and later rounds, in which passing failures are tried again.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

/// Why one place did not give the file.
pub enum Miss {
    /// The place does not have it.
    Absent(String),
    /// Asking again may help.
    Transient(String),
    /// Asking again will not help.
    Refused(String),
    /// This flag kept us from asking.
    Forbidden(&'static str),
    /// It gave other content.
    Mismatch { expected: [u8; 32], actual: [u8; 32] },
    /// A private file of the host has other content. Its hash is not told: whoever reads a CI log
    /// could pin the file with that.
    PrivateMismatch,
    /// It gave something that the caller turned down.
    Rejected(Error),
}

impl Miss {
    fn is_mismatch(&self) -> bool {
        matches!(self, Self::Mismatch { .. } | Self::PrivateMismatch)
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent(why) | Self::Transient(why) | Self::Refused(why) => f.write_str(why),
            Self::Forbidden(flag) => write!(f, "not contacted, because of {flag}"),
            Self::Mismatch { expected, actual } => {
                write!(
                    f,
                    "wrong content\n    expected sha256 {}\n    received sha256 {}",
                    const_hex::encode(expected),
                    const_hex::encode(actual)
                )
            }
            Self::PrivateMismatch => f.write_str("wrong content; `sha256sum` shows its hash"),
            Self::Rejected(error) => error.fmt(f),
        }
    }
}

/// Why no place gave the file.
#[derive(Default)]
pub struct Misses(Vec<(Url, Role, Miss)>);

impl Misses {
    pub fn add(&mut self, place: &Place, miss: Miss) {
        self.0.push((place.url.clone(), place.role, miss));
    }

    /// Whether a place said that it lacks the file, and none but a fallback left that in doubt.
    pub fn is_gone(&self) -> bool {
        let in_doubt = |(_, role, miss): &(Url, Role, Miss)| match miss {
            Miss::Absent(_) | Miss::Forbidden(_) => false,
            Miss::Transient(_) | Miss::Refused(_) => *role != Role::Fallback,
            Miss::Mismatch { .. } | Miss::PrivateMismatch | Miss::Rejected(_) => true,
        };
        self.0.iter().any(|(_, _, miss)| matches!(miss, Miss::Absent(_)))
            && !self.0.iter().any(in_doubt)
    }

    /// Whether a private place on the host was left out, for want of a hash.
    pub fn wants_a_pin(&self) -> bool {
        self.0.iter().any(|(_, _, miss)| matches!(miss, Miss::Forbidden(UNPINNED)))
    }

    pub fn has_mismatch(&self) -> bool {
        self.0.iter().any(|(_, _, miss)| miss.is_mismatch())
    }

    /// `headline`, then a line for each place.
    pub fn into_error(self, headline: impl fmt::Display) -> Error {
        let lines: String =
            self.0.iter().map(|(url, _, miss)| format!("\n  {url}: {miss}")).collect();
        let first = |hint: fn(Role, &Miss) -> Option<&str>| {
            self.0.iter().find_map(|(_, role, miss)| hint(*role, miss))
        };
        let hint =
            first(
                |_, miss| {
                    if let Miss::Rejected(error) = miss { error.hint.as_deref() } else { None }
                },
            )
            .or_else(|| {
                first(|role, miss| match (role, miss) {
                    (_, Miss::Forbidden("--offline")) => {
                        Some("run this once without --offline, to fill the store")
                    }
                    (_, Miss::Forbidden(FOREIGN)) => Some(
                        "ask for the folder that `hbuild vendor` makes, and pass it as --vendor",
                    ),
                    (_, Miss::Forbidden(UNPINNED)) => Some(
                        "give its sha256 or commit in the recipe; or, if any recipe may read that \
                         folder, name it under [mirrors] in ~/.config/hbuild/config.toml",
                    ),
                    (_, Miss::Forbidden(NOT_THE_USERS)) => Some(
                        "if you accept that mirror, name it under [mirrors] in \
                         ~/.config/hbuild/config.toml",
                    ),
                    (Role::Upstream, Miss::Forbidden(_)) => {
                        Some("add a mirror:// URL for it, or drop --mirrors-only")
                    }
                    (_, Miss::Transient(_)) => {
                        Some("check the network and the proxy variables, then try again")
                    }
                    _ => None,
                })
            })
            .unwrap_or(
                match self.0.iter().all(|(_, role, _)| *role == Role::Fallback) {
                    true => {
                        "name a Debian mirror as `debian`, or one of Arch as `arch`, under [mirrors] in hbuild's configuration"
                    }
                    false => "check the URL, or add another that serves the same content",
                },
            );
        Error::host(format!("{headline}{lines}")).with_hint(hint)
    }
}

/// Who hears of a transfer, and who can stop it.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub listener: &'a dyn Listener,
    pub check_stopped: &'a (dyn Fn() -> Result<()> + Sync),
}

impl<'a> Watch<'a> {
    /// For a transfer that is no step of a build, such as one of `hbuild lock`. Nothing stops it.
    pub fn outside_build(listener: &'a dyn Listener) -> Self {
        Self { listener, check_stopped: &|| Ok(()) }
    }
}

impl Fetcher {
    /// Gives the content of each place to `take`, until it accepts one. An error from `take` that
    /// is not the transfer's ends the search.
    pub(crate) fn fetch<T>(
        &self,
        places: Vec<Place>,
        watch: Watch<'_>,
        take: impl FnMut(&Url, &mut dyn Read) -> Result<Result<T, Miss>>,
    ) -> Result<Result<T, Misses>> {
        let restrict =
            |place: Place| if self.is_secret(&place) { place.without_pin() } else { place };
        self.fetch_pinned(places.into_iter().map(restrict).collect(), watch, take)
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
        watch: Watch<'_>,
        mut take: impl FnMut(&Url, &mut dyn Read) -> Result<Result<T, Miss>>,
    ) -> Result<Result<T, Misses>> {
        let ailing = || self.ailing.lock().unwrap_or_else(PoisonError::into_inner);
        places.sort_by_cached_key(|place| {
            (place.role == Role::Fallback, ailing().contains(&place.url.authority))
        });
        let (mut misses, mut pauses) = (Misses::default(), PAUSES.into_iter());
        while !places.is_empty() {
            let (pause, mut again) = (pauses.next(), Vec::new());
            for place in places {
                (watch.check_stopped)()?;
                let outcome = self.attempt(&place, watch, &mut take)?;
                if let Err(why) = &outcome {
                    tracing::debug!(url = %place.url, %why, "a download failed");
                }
                match outcome {
                    Ok(taken) => {
                        ailing().remove(&place.url.authority);
                        for (url, _, miss) in
                            misses.0.iter().filter(|(_, _, miss)| miss.is_mismatch())
                        {
                            watch
                                .listener
                                .warn(&format!("used {}, as {url} has the {miss}", place.url));
                        }
                        return Ok(Ok(taken));
                    }
                    Err(Miss::Transient(_)) if pause.is_some() => {
                        ailing().insert(place.url.authority.clone());
                        again.push(place);
                    }
                    Err(miss) => misses.add(&place, miss),
                }
            }
            std::thread::sleep(pause.filter(|_| !again.is_empty()).unwrap_or_default());
            places = again;
        }
        Ok(Err(misses))
    }

    fn attempt<T>(
        &self,
        place: &Place,
        watch: Watch<'_>,
        take: &mut impl FnMut(&Url, &mut dyn Read) -> Result<Result<T, Miss>>,
    ) -> Result<Result<T, Miss>> {
        let remote = place.url.scheme != "file";
        let mut body = match self.open(place) {
            Ok(source) => Body { source, remote, watch, failure: None },
            Err(miss) => return Ok(Err(miss)),
        };
        match (take(&place.url, &mut body), body.failure) {
            (_, Some(why)) if remote => Ok(Err(Miss::Transient(why))),
            (_, Some(why)) => Ok(Err(Miss::Refused(why))),
            (Ok(Err(Miss::Mismatch { .. })), None) if self.is_secret(place) => {
                Ok(Err(Miss::PrivateMismatch))
            }
            (taken, None) => taken,
        }
    }

    fn open(&self, place: &Place) -> Result<Box<dyn Read + '_>, Miss> {
        match (place.forbidden, place.url.scheme.as_str()) {
            (Some(flag), _) => Err(Miss::Forbidden(flag)),
            (None, "http" | "https") => Ok(Box::new(self.client.get(place)?)),
            (None, "file") => {
                let miss = |cause: io::Error| match cause.kind() {
                    io::ErrorKind::NotFound => Miss::Absent("no such file".to_owned()),
                    _ => Miss::Refused(cause.to_string()),
                };
                // A pipe or a device might never end.
                let path = place.url.to_file();
                match path.metadata().map_err(miss)?.is_file() {
                    true => Ok(Box::new(std::fs::File::open(path).map_err(miss)?)),
                    false => Err(Miss::Refused("not a regular file".to_owned())),
                }
            }
            (None, scheme) => Err(Miss::Refused(format!("only git can use {scheme}://"))),
        }
    }
}

/// Remembers a failure of its source, to tell it from one of whoever reads.
struct Body<'a> {
    source: Box<dyn Read + 'a>,
    remote: bool,
    watch: Watch<'a>,
    failure: Option<String>,
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.watch.check_stopped)()?;
        let size =
            self.source.read(buffer).inspect_err(|cause| self.failure = Some(cause.to_string()))?;
        if self.remote {
            self.watch.listener.downloaded(size as u64);
        }
        Ok(size)
    }
}

/// A reader that fails in place of ending, unless its content had the expected hash.
pub struct Verified<'a> {
    source: &'a mut dyn Read,
    hasher: Sha256,
    expected: [u8; 32],
    room: u64,
    miss: Option<Miss>,
}

impl<'a> Verified<'a> {
    /// Lets `take` read `source` to its end. Where the `size` is known, much more is not read.
    pub fn read<T>(
        source: &'a mut dyn Read,
        sha256: [u8; 32],
        size: Option<u64>,
        take: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Result<T, Miss>> {
        // The slack lets the hash of a slightly different file be shown.
        let room = size.map_or(u64::MAX, |size| size.saturating_mul(2).saturating_add(1 << 20));
        let mut reader = Self { source, hasher: Sha256::new(), expected: sha256, room, miss: None };
        match (take(&mut reader), reader.miss) {
            (_, Some(miss)) => Ok(Err(miss)),
            (taken, None) => taken.map(Ok),
        }
    }
}

impl Read for Verified<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = self.source.read(buffer)?;
        self.hasher.update(&buffer[..size]);
        match self.room.checked_sub(size as u64) {
            Some(room) => self.room = room,
            None => self.miss = Some(Miss::Refused("far larger than its index says".to_owned())),
        }
        if size == 0 && !buffer.is_empty() {
            let (expected, actual) = (self.expected, self.hasher.clone().finalize().into());
            self.miss = (actual != expected).then_some(Miss::Mismatch { expected, actual });
        }
        if self.miss.is_some() { Err(io::ErrorKind::InvalidData.into()) } else { Ok(size) }
    }
}
