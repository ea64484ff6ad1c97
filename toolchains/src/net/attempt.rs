//! Reads the content of a place, and checks it.

use std::io::{self, Read, Seek, SeekFrom};

use hbuild_core::{Listener, Result, TaskContext};
use sha2::{Digest, Sha256};

use super::{Busy, FetchError, FetchErrors, Fetcher, Place, Url};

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
        places: Vec<Place>,
        monitor: Monitor<'_>,
        mut take: impl FnMut(&Url, &mut dyn Read) -> Result<Result<T, FetchError>>,
    ) -> Result<Result<T, FetchErrors>> {
        let spellings = |place: Place| {
            let escaped = place.url.with_plus_escaped().filter(|_| place.forbidden.is_none());
            let escaped = escaped.map(|url| Place { url, ..place.clone() });
            std::iter::once(place).chain(escaped)
        };
        let places = places.into_iter().flat_map(spellings).collect();
        self.try_places(places, monitor, |place| self.attempt(place, monitor, &mut take))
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
            (_, Some(cut)) if remote => Ok(Err(FetchError::Busy(cut))),
            (_, Some(cut)) => Ok(Err(FetchError::Refused(cut.why))),
            (Ok(Err(FetchError::Mismatch { .. })), None) if self.is_secret(place) => {
                Ok(Err(FetchError::PrivateMismatch))
            }
            (taken, None) => taken,
        }
    }

    fn open(&self, place: &Place) -> Result<Box<dyn Read + '_>, FetchError> {
        match place.url.scheme.as_str() {
            "http" | "https" => Ok(Box::new(self.client.get(place)?)),
            "file" => {
                let failure = |cause: io::Error| match cause.kind() {
                    io::ErrorKind::NotFound => FetchError::Absent("no such file".to_owned()),
                    _ => FetchError::Refused(cause.to_string()),
                };
                // A pipe or a device might never end.
                let path = place.url.to_file();
                match path.metadata().map_err(failure)?.is_file() {
                    true => {
                        let mut file = std::fs::File::open(path).map_err(failure)?;
                        file.seek(SeekFrom::Start(place.offset)).map_err(failure)?;
                        Ok(Box::new(file))
                    }
                    false => Err(FetchError::Refused("not a regular file".to_owned())),
                }
            }
            scheme => Err(FetchError::Refused(format!("only git can use {scheme}://"))),
        }
    }
}

/// Records a read error, so that a broken transfer can be told from an error of the caller's own.
struct Body<'a> {
    source: Box<dyn Read + 'a>,
    remote: bool,
    monitor: Monitor<'a>,
    failure: Option<Busy>,
}

impl Read for Body<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.monitor.check_stopped()?;
        let size = self.source.read(buffer).inspect_err(|cause| {
            let busy = cause.get_ref().and_then(|inner| inner.downcast_ref()).cloned();
            self.failure = busy.or(Some(Busy { why: cause.to_string(), retry_after: None }));
        })?;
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
