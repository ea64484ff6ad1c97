//! Decides whether there is a hit for a key.
//!
//! A result from the index and one from the remote cache both pass through [`ActionCache::accept`], so
//! trust applies to them alike.

use hbuild_exec::events::{Status, Usage};
use hbuild_exec::observed::Trace;
use hbuild_exec::threads::on_disk;
use hbuild_store::action::{ActionResult, ResultId, UploadPolicy};
use hbuild_store::completeness::{Extent, is_complete};
use hbuild_store::{Digest, Result};

use super::{ActionCache, Origin, signed};

/// Where to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The store's index. The files of a result that once came from the remote cache may still have
    /// to be downloaded.
    Index,
    Remote,
}

/// What a caller needs of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The digests of its outputs, which are enough for the keys of later actions.
    Digests,
    /// Its outputs, in the store.
    Files,
}

/// What a check of a cached result found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is not what the action gives.
    Wrong,
    /// It is as good as the word of whoever made it.
    Plausible,
    /// It is right, whoever made it.
    Proven,
}

impl Verdict {
    pub(crate) fn plausible_if(condition: bool) -> Self {
        if condition { Self::Plausible } else { Self::Wrong }
    }
}

/// Judges a cached result. It is told whether the result is another machine's, with its files here to
/// be checked. It may block.
pub type Check<'a> = dyn FnMut(&ActionResult, bool) -> Result<Verdict> + Send + 'a;

/// A result that is looked for.
pub struct Query<'a> {
    pub id: ResultId,
    /// The action's working directory.
    pub cwd: &'a str,
    pub need: Need,
    pub check: &'a mut Check<'a>,
}

/// A result that was found, or has just been made and recorded.
pub struct CachedResult {
    pub id: ResultId,
    pub result: ActionResult,
    pub origin: Origin,
    pub status: Status,
    /// What it cost in this build.
    pub usage: Usage,
    /// Whether its files are known to be in the store.
    pub is_here: bool,
    /// What its action read, if it has just run or was found by that.
    pub trace: Option<Trace>,
}

impl CachedResult {
    /// Whether its action ran in this build.
    pub fn has_run(&self) -> bool {
        matches!(self.status, Status::Ran | Status::RemoteRan)
    }
}

impl ActionCache {
    /// Looks for a result in one place.
    pub(crate) async fn find(
        &self,
        mut query: Query<'_>,
        source: Source,
    ) -> Result<Option<CachedResult>> {
        let ResultId { key, upload, .. } = query.id;
        if source == Source::Index {
            let Some((result, origin)) = on_disk(|| self.row(key)).await? else { return Ok(None) };
            return self.accept(&mut query, result, origin, Status::Cached).await;
        }
        let Some(remote) = self.remote.as_ref().filter(|_| upload != UploadPolicy::Never) else {
            return Ok(None);
        };
        self.store.lease_results([key]);
        for signer in [None].into_iter().chain(self.trust.keys().map(Some)) {
            let message =
                match remote.client.result(signed::remote_key(&self.store, query.id, signer)).await
                {
                    Some(message) => message,
                    // Every writer fills the common entry, so nobody has this result.
                    None if signer.is_none() => break,
                    None => continue,
                };
            let Some((result, origin)) = signed::open(remote, query.id, &message).await? else {
                continue;
            };
            let origin = origin.through(remote.client.name());
            if let Some(hit) = self.accept(&mut query, result, origin, Status::RemoteCached).await?
            {
                return Ok(Some(hit));
            }
        }
        Ok(None)
    }

    /// The result of `key` in the index, if it is trusted and all its files are in the store.
    pub(crate) fn find_stored(&self, key: Digest, cwd: &str) -> Result<Option<ActionResult>> {
        let Some((encoded, origin)) = self.row(key)? else { return Ok(None) };
        let Some(result) = self.decode_if_trusted(&encoded, &origin, cwd) else { return Ok(None) };
        let is_here = match self.is_known_whole(&origin) {
            true => self.has_tops(&result),
            false => is_complete(&self.store, result.entries().collect())?,
        };
        Ok(is_here.then(|| self.note_use(&origin)).map(|()| result))
    }

    /// Makes a hit of an encoded result if it is trusted, is as complete as is needed, and passes the
    /// caller's check.
    async fn accept(
        &self,
        query: &mut Query<'_>,
        encoded: Vec<u8>,
        mut origin: Origin,
        status: Status,
    ) -> Result<Option<CachedResult>> {
        let Some(result) = self.decode_if_trusted(&encoded, &origin, query.cwd) else {
            return Ok(None);
        };
        let id = query.id;
        let is_here = origin.is_local() || query.need == Need::Files || self.store.is_verifying();
        let is_known_whole = self.is_known_whole(&origin);
        if is_here && !is_known_whole {
            let entries = result.entries().collect();
            let has_all = match id.upload {
                UploadPolicy::Whole => self.fetch_all(entries, Extent::Everything).await?,
                _ => on_disk(|| is_complete(&self.store, entries)).await?,
            };
            if !has_all {
                return Ok(None);
            }
        }
        on_disk(|| {
            if is_known_whole && !self.has_tops(&result) {
                return Ok(None);
            }
            let verdict = (query.check)(&result, is_here && !origin.is_local())?;
            match verdict {
                Verdict::Wrong => return Ok(None),
                Verdict::Proven => origin = Origin::local(),
                Verdict::Plausible => {}
            }
            if status == Status::RemoteCached || verdict == Verdict::Proven {
                self.put_row(id.key, encoded, &origin)?;
            }
            self.note_use(&origin);
            let usage = Usage::default();
            Ok(Some(CachedResult { id, result, origin, status, usage, is_here, trace: None }))
        })
        .await
    }

    fn decode_if_trusted(
        &self,
        encoded: &[u8],
        origin: &Origin,
        cwd: &str,
    ) -> Option<ActionResult> {
        let is_trusted = self.trust.admits(origin);
        if !is_trusted {
            tracing::debug!(%origin, "a cached result is not trusted");
        }
        ActionResult::decode(encoded, cwd).filter(|_| is_trusted)
    }

    /// A result that was made here had all its files, and `gc` removes it before any of them. So unless
    /// damage has been met, [the tops of its trees](Self::has_tops) stand for the rest, and hits are cheap.
    fn is_known_whole(&self, origin: &Origin) -> bool {
        origin.is_local() && !self.store.is_verifying()
    }

    fn has_tops(&self, result: &ActionResult) -> bool {
        result.entries().filter_map(|entry| entry.digest()).all(|top| self.store.has(top))
    }
}
