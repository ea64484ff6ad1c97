//! The task that fetches one file by its hash.

use std::io::Read;
use std::sync::Arc;

use hbuild_core::lfs::Pointer;
use hbuild_core::tree::path;
use hbuild_core::{
    ActionCache, Digest, DigestFunction, Entry, Error, Material, MaterialKind, Result, Store, Task,
    TaskContext, TaskCost, Verdict,
};

use crate::Fetcher;
use crate::date::Date;
use crate::lock::{Pin, parse_sha256};
use crate::net::{
    Channel, FetchError, LfsRemote, Monitor, Repository, SCHEMES, Url, VerifyingReader,
};

/// A task that yields the file with this `sha256`, from the first of `urls` that has it.
pub fn download(fetcher: &Arc<Fetcher>, urls: Vec<String>, sha256: &str) -> Result<Arc<dyn Task>> {
    let urls = urls.iter().map(|url| Url::parse(url, &SCHEMES)).collect::<Result<Vec<_>>>()?;
    let Some(first) = urls.first() else {
        return Err(Error::input("a download needs at least one URL"));
    };
    let Some(sha256) = parse_sha256(sha256) else {
        let message = match sha256 {
            "" => format!("the download of {} has no sha256", first.file_name()),
            _ => format!("the sha256 {sha256:?} is not 64 hexadecimal digits"),
        };
        return Err(Error::input(message).with_hint(
            "take it from upstream's release notes or from `sha256sum FILE`; or give 64 zeros, and the error shows the real one",
        ));
    };
    Ok(Arc::new(Download::new(fetcher, DownloadSource::Urls(urls), sha256, None)))
}

#[derive(Clone)]
pub struct Download {
    fetcher: Arc<Fetcher>,
    source: DownloadSource,
    sha256: [u8; 32],
    /// Known if the lock or a Git LFS pointer names the file.
    size: Option<u64>,
    /// The date of the Debian index that listed it.
    published: Option<Date>,
}

/// Where a file comes from.
#[derive(Clone)]
pub enum DownloadSource {
    /// Never empty.
    Urls(Vec<Url>),
    /// A path in a conda channel.
    Channel(Channel, String),
    /// A blob of an image.
    Registry(Repository),
    /// The Git LFS object for the pointer at `path` of a commit.
    Lfs { remote: LfsRemote, path: String, pointer: Pointer },
}

impl Download {
    pub fn new(
        fetcher: &Arc<Fetcher>,
        source: DownloadSource,
        sha256: [u8; 32],
        size: Option<u64>,
    ) -> Self {
        Self { fetcher: fetcher.clone(), source, sha256, size, published: None }
    }

    /// The file of a package.
    pub fn of_pin(fetcher: &Arc<Fetcher>, source: DownloadSource, pin: &Pin) -> Self {
        Self::new(fetcher, source, pin.sha256, Some(pin.size))
    }

    /// The file of a package in the apt repository at `root`, whose index had this `date`.
    pub fn of_deb(fetcher: &Arc<Fetcher>, root: &Url, pin: &Pin, date: Option<Date>) -> Self {
        let source = DownloadSource::Urls(vec![root.join_file(&pin.path)]);
        Self { published: date, ..Self::of_pin(fetcher, source, pin) }
    }

    /// Brings the file into the store outside any build, unless it is there.
    pub fn obtain(&self, cache: &ActionCache, monitor: Monitor) -> Result<Digest> {
        if let Some(Entry::File { digest, .. }) = cache.result_of(self)? {
            return Ok(digest);
        }
        let digest = self.fetch(cache.store(), monitor)?;
        cache.put_result_of(self, Entry::file(digest, false))?;
        Ok(digest)
    }

    /// This download as an entry of the provenance. `pin` names it if it is a package.
    pub fn material(self, kind: MaterialKind, pin: Option<&Pin>) -> (Material, Arc<dyn Task>) {
        let location = match &self.source {
            DownloadSource::Urls(urls) => urls[0].to_string(),
            DownloadSource::Channel(channel, file) => format!("{channel}/{file}"),
            DownloadSource::Registry(Repository { registry, name, .. }) => {
                format!("{registry}/{name}")
            }
            DownloadSource::Lfs { remote, .. } => remote.repository[0].to_string(),
        };
        let name = pin.map_or_else(|| self.subject(), |pin| pin.name.clone());
        let version = pin.map(|pin| pin.version.clone()).unwrap_or_default();
        let hash = const_hex::encode(self.sha256);
        (Material { kind, name, version, location, hash }, Arc::new(self))
    }

    /// Stores `content`, if it has the right hash.
    fn take(&self, store: &Store, content: &mut dyn Read) -> Result<Result<Digest, FetchError>> {
        VerifyingReader::read(content, self.sha256, self.size, |content| store.put_reader(content))
    }

    /// Stores a local copy, if there is one with the right hash.
    fn take_local_copy(&self, context: &TaskContext, name: &str) -> Result<Option<Digest>> {
        let local_copies = &self.fetcher.local_copies;
        let take = |content: &mut dyn Read| self.take(context.store(), content);
        for mut copy in local_copies.copies(name) {
            match take(&mut copy)? {
                Ok(digest) => return Ok(Some(digest)),
                Err(_) => context.listener().warn(&format!("{} is damaged", copy.path().display())),
            }
        }
        // What is wrong with the other store is no reason to fail here.
        let stored = local_copies.store.as_ref().and_then(|other| match other.result_of(self) {
            Ok(Some(Entry::File { digest, .. })) => {
                take(&mut other.store().reader(digest).ok()?).ok()?.ok()
            }
            _ => None,
        });
        Ok(stored)
    }

    fn fetch(&self, store: &Store, monitor: Monitor) -> Result<Digest> {
        let Self { fetcher, sha256, .. } = self;
        let name = self.subject();
        let places = match &self.source {
            DownloadSource::Urls(urls) => fetcher.places(urls, self.published),
            DownloadSource::Channel(channel, file) => {
                fetcher.channel_places(channel, std::slice::from_ref(file))
            }
            DownloadSource::Registry(repository) => fetcher.registry_places(
                repository,
                &format!("blobs/sha256:{}", const_hex::encode(sha256)),
            ),
            DownloadSource::Lfs { remote, pointer, .. } => fetcher.lfs_places(remote, *pointer),
        }?;
        let fetched = fetcher.fetch_pinned(places, monitor, |_, body| self.take(store, body))?;
        fetched.map_err(|failures| match (self.size, failures.has_mismatch()) {
            _ if matches!(self.source, DownloadSource::Lfs { .. }) => failures
                .into_error(format_args!("cannot fetch the Git LFS file `{name}`"))
                .with_hint("add the path of a clone in which `git lfs fetch` has run to `urls`; or, if the build needs no LFS file, set `lfs_pointers = True`"),
            (Some(_), true) => failures
                .into_error(format_args!("{name} does not match its sha256 in hbuild.lock"))
                .with_hint("try another mirror; if the repository really replaced this file, run `hbuild lock --update`"),
            (None, true) => failures
                .into_error(format_args!("{name} does not match its sha256"))
                .with_hint("find out why the file changed before you change the sha256, or add a URL that has the original"),
            (Some(_), false) if failures.is_gone() => failures
                .into_error(format_args!("{name}, which hbuild.lock pins, has left every mirror"))
                .with_hint("run `hbuild lock --update` to pin the versions that are there now"),
            _ => failures.into_error(format_args!("cannot download {name}")),
        })
    }
}

impl Task for Download {
    fn kind(&self) -> &'static str {
        "fetch"
    }

    fn subject(&self) -> String {
        match &self.source {
            DownloadSource::Urls(urls) => urls[0].file_name().to_owned(),
            DownloadSource::Channel(_, file) => path::split(file).1.to_owned(),
            DownloadSource::Registry(_) => {
                format!("layer {}", const_hex::encode(&self.sha256[..6]))
            }
            DownloadSource::Lfs { path, .. } => path.clone(),
        }
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec![const_hex::encode(self.sha256)])
    }

    fn is_pinned(&self) -> bool {
        true
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Network
    }

    fn check(&self, store: &Store, output: &Entry) -> Result<Verdict> {
        let &Entry::File { digest, executable: false, mode: None, generation: 0 } = output else {
            return Ok(Verdict::Wrong);
        };
        let actual = DigestFunction::Sha256.hash_reader(store.reader(digest)?)?;
        Ok(if actual.hash == self.sha256 { Verdict::Proven } else { Verdict::Wrong })
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        Ok(vec![self.clone().material(MaterialKind::File, None)])
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let name = format!("sha256/{}", const_hex::encode(self.sha256));
        let monitor = Monitor::of_task(context);
        let local = self.take_local_copy(context, &name)?;
        let digest = local.map_or_else(|| self.fetch(context.store(), monitor), Ok)?;
        self.fetcher.local_copies.keep(&name, || context.store().reader(digest))?;
        Ok(Entry::file(digest, false))
    }
}

/// The sha256 of what the first of `urls` serves today. The file stays in the store, since a moving URL
/// may not give it again.
pub fn pin_file(
    cache: &ActionCache,
    fetcher: &Arc<Fetcher>,
    monitor: Monitor,
    urls: Vec<String>,
    name: &str,
) -> Result<[u8; 32]> {
    let store = cache.store();
    let parsed = urls.iter().map(|url| Url::parse(url, &SCHEMES)).collect::<Result<Vec<_>>>()?;
    let places = fetcher.places(&parsed, None)?;
    let file = fetcher.fetch(places, monitor, |_, body| store.put_reader(body).map(Ok))?;
    let file = file.map_err(|it| it.into_error(format_args!("cannot download {name}")))?;
    let sha256 = store.hash_with(DigestFunction::Sha256, file)?.hash;
    let task = download(fetcher, urls, &const_hex::encode(sha256))?;
    cache.put_result_of(&*task, Entry::file(file, false))?;
    Ok(sha256)
}
