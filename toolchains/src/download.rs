//! The task that fetches one file by its hash.

use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    DigestFunction, Entry, Error, Result, Store, Task, TaskContext, TaskCost, Verdict,
};

use crate::Fetcher;
use crate::date::Date;
use crate::net::{Channel, Repository, SCHEMES, Url, Verified, Watch};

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
    Ok(Arc::new(Download {
        fetcher: fetcher.clone(),
        origin: Origin::Urls(urls),
        sha256,
        pinned: None,
    }))
}

pub fn parse_sha256(text: &str) -> Option<[u8; 32]> {
    let mut hash = [0; 32];
    hex::decode_to_slice(text, &mut hash).ok().map(|()| hash)
}

pub struct Download {
    pub fetcher: Arc<Fetcher>,
    pub origin: Origin,
    pub sha256: [u8; 32],
    pub pinned: Option<Pinned>,
}

/// Where a file comes from.
pub enum Origin {
    /// Never empty.
    Urls(Vec<Url>),
    /// A path in a conda channel.
    Channel(Channel, String),
    /// A blob of an image.
    Registry(Repository),
}

/// What else the lock knows of a file.
pub struct Pinned {
    pub size: u64,
    pub published: Option<Date>,
}

impl Task for Download {
    fn kind(&self) -> &'static str {
        "fetch"
    }

    fn subject(&self) -> String {
        match &self.origin {
            Origin::Urls(urls) => urls[0].file_name().to_owned(),
            Origin::Channel(_, file) => path::split(file).1.to_owned(),
            Origin::Registry(_) => format!("layer {}", hex::encode(&self.sha256[..6])),
        }
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec![hex::encode(self.sha256)])
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Network
    }

    fn check(&self, store: &Store, output: &Entry) -> Result<Verdict> {
        let mut hasher = DigestFunction::Sha256.hasher();
        let &Entry::File { digest, executable: false, generation: 0 } = output else {
            return Ok(Verdict::Wrong);
        };
        store.copy_to(digest, &mut hasher)?;
        Ok(if hasher.finish().hash == self.sha256 { Verdict::Proven } else { Verdict::Wrong })
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let (pinned, name) = (self.pinned.as_ref(), self.subject());
        let places = match &self.origin {
            Origin::Urls(urls) => self.fetcher.places(urls, pinned.and_then(|pin| pin.published)),
            Origin::Channel(channel, file) => {
                self.fetcher.channel_places(channel, std::slice::from_ref(file))
            }
            Origin::Registry(repository) => self
                .fetcher
                .registry_places(repository, &format!("blobs/sha256:{}", hex::encode(self.sha256))),
        }?;
        let watch =
            Watch { listener: context.listener(), check_stopped: &|| context.check_stopped() };
        let fetched = self.fetcher.fetch(places, watch, |_, body| {
            Verified::read(body, self.sha256, pinned.map(|pin| pin.size), |content| {
                context.store().put_reader(content)
            })
        })?;
        fetched.map(|digest| Entry::file(digest, false)).map_err(|misses| match (pinned, misses.has_mismatch()) {
            (Some(_), true) => misses
                .into_error(format_args!("{name} does not match its sha256 in hbuild.lock"))
                .with_hint("try another mirror; if the repository really replaced this file, run `hbuild lock --update`"),
            (None, true) => misses
                .into_error(format_args!("{name} does not match its sha256"))
                .with_hint("find out why the file changed before you change the sha256, or add a URL that has the original"),
            (Some(_), false) if misses.is_gone() => misses
                .into_error(format_args!("{name}, which hbuild.lock pins, has left every mirror"))
                .with_hint("run `hbuild lock --update` to pin the versions that are there now"),
            _ => misses.into_error(format_args!("cannot download {name}")),
        })
    }
}
