//! Finds an action's result, in the store or the remote cache, and files new ones.
//!
//! Every hit passes through [`Store::accept`], so trust applies to all of them alike.

use std::sync::atomic::Ordering::Relaxed;

use super::fetch::Reach;
use super::{Filing, Lineage, Origin, Sharing, Verdict, envelope};
use crate::action::ActionResult;
use crate::store::Draft;
use crate::{Digest, Result, Status, Store};

/// What a caller needs of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The digests of its outputs, which are enough for the keys of later actions.
    Digests,
    /// Its outputs, in the store.
    Files,
}

/// Says what it thinks of a result. It is told whether the result is another machine's, with its
/// files here to be checked.
pub type Judge<'a> = dyn FnMut(&ActionResult, bool) -> Result<Verdict> + 'a;

/// A result that is looked for.
pub struct Query<'a> {
    pub key: Digest,
    /// The action's working directory.
    pub cwd: &'a str,
    pub sharing: Sharing,
    pub need: Need,
    pub judge: &'a mut Judge<'a>,
    /// The action's messages, to keep with a result from another machine.
    pub draft: &'a Draft,
}

/// A result that was found.
pub struct Hit {
    pub result: ActionResult,
    pub origin: Origin,
    pub status: Status,
    /// Whether its files are known to be in the store.
    pub is_here: bool,
}

impl Store {
    /// The result of the action `key`, whose working directory is `cwd`, if its outputs are here.
    pub fn result(&self, key: Digest, cwd: &str) -> Result<Option<ActionResult>> {
        let judge = &mut |_: &ActionResult, _| Ok(Verdict::Plausible);
        let (sharing, draft) = (Sharing::Never, &Draft::NONE);
        let mut query = Query { key, cwd, sharing, need: Need::Files, judge, draft };
        Ok(self.find_here(&mut query)?.map(|hit| hit.result))
    }

    /// Whether any result that was used since the store was opened rests on an executor that is not
    /// trusted. What is made of those is not to be signed.
    pub fn rests_on_an_executor(&self) -> bool {
        self.met_executor.load(Relaxed)
    }

    /// Looks in the store, then in the remote cache.
    pub(crate) fn find(&self, query: &mut Query) -> Result<Option<Hit>> {
        let Some(hit) = self.find_here(query)? else { return self.find_remote(query) };
        let filing = Filing { key: query.key, sharing: query.sharing, hint: None };
        // An index of version 1 does not say which downloads an outline needs beside it. Running
        // the task again finds them, all cached.
        if query.sharing == Sharing::Outline
            && hit.origin.is_local()
            && self.writable_remote(filing).is_some()
            && self.index().parts(self.function(), query.key)?.is_none()
        {
            return Ok(None);
        }
        self.offer(filing, &hit.origin)?;
        Ok(Some(hit))
    }

    pub(crate) fn find_here(&self, query: &mut Query) -> Result<Option<Hit>> {
        self.use_result(query.key);
        let Some((result, origin)) = self.index().result(self.function(), query.key)? else {
            return Ok(None);
        };
        self.accept(query, &result, origin, Status::Cached)
    }

    pub(crate) fn find_remote(&self, query: &mut Query) -> Result<Option<Hit>> {
        let Some(remote) = self.remote_for(query.sharing) else { return Ok(None) };
        self.use_result(query.key);
        let subject = (query.key, query.sharing);
        let signers = self.trust.keys().map(Some);
        for signer in [None].into_iter().chain(signers) {
            let place = envelope::key_of_place(self, query.key, query.sharing, signer);
            let message = match remote.cache.result(place) {
                Some(message) => message,
                // Every writer fills the common place, so nobody has this result.
                None if signer.is_none() => break,
                None => continue,
            };
            let Some((result, origin)) = envelope::open(self, subject, &message)? else { continue };
            let origin = origin.through(remote.cache.name());
            if let Some(hit) = self.accept(query, &result, origin, Status::RemoteCached)? {
                return Ok(Some(hit));
            }
        }
        Ok(None)
    }

    /// Records the result of an action that ran here, and queues it for the remote cache.
    pub(crate) fn put_result(
        &self,
        filing: Filing,
        cwd: &str,
        result: &ActionResult,
        lineage: &Lineage,
    ) -> Result<()> {
        self.put_result_with(&Draft::NONE, filing, cwd, result, lineage)
    }

    /// Does the same for an action whose messages are still a `draft`.
    pub(crate) fn put_result_with(
        &self,
        draft: &Draft,
        filing: Filing,
        cwd: &str,
        result: &ActionResult,
        lineage: &Lineage,
    ) -> Result<()> {
        self.use_result(filing.key);
        if !lineage.parts.is_empty() || filing.sharing == Sharing::Outline {
            self.index().put_parts(self.function(), filing.key, &lineage.parts)?;
        }
        let row = draft.pack(self, &result.encode(cwd))?;
        self.index().put_result(self.function(), filing.key, row, lineage.origin.clone())?;
        self.met_executor.fetch_or(!lineage.origin.can_be_signed(), Relaxed);
        self.send(filing);
        Ok(())
    }

    /// Makes a hit of an encoded result, if it is trusted, sound and as complete as is needed.
    fn accept(
        &self,
        query: &mut Query,
        encoded: &[u8],
        mut origin: Origin,
        status: Status,
    ) -> Result<Option<Hit>> {
        let is_trusted = self.trust.admits(&origin);
        let Some(result) = ActionResult::decode(encoded, query.cwd).filter(|_| is_trusted) else {
            return Ok(None);
        };

        let is_here = origin.is_local() || query.need == Need::Files || self.is_careful();
        let is_complete = if origin.is_local() && !self.is_careful() {
            // The tops of its trees stand for the rest, which keeps hits cheap.
            result.entries().filter_map(|entry| entry.digest()).all(|top| self.has(top))
        } else {
            let reach = if query.sharing == Sharing::Whole { Reach::Remote } else { Reach::Store };
            !is_here || self.obtain(result.entries().collect(), reach)?
        };
        if !is_complete {
            return Ok(None);
        }

        let verdict = (query.judge)(&result, is_here && !origin.is_local())?;
        match verdict {
            Verdict::Wrong => return Ok(None),
            Verdict::Proven => origin = Origin::local(),
            Verdict::Plausible => {}
        }
        if status == Status::RemoteCached || verdict == Verdict::Proven {
            let row = query.draft.pack(self, encoded)?;
            self.index().put_result_later(self.function(), query.key, row, origin.clone())?;
        }
        self.met_executor.fetch_or(!origin.can_be_signed(), Relaxed);
        Ok(Some(Hit { result, origin, status, is_here }))
    }
}
