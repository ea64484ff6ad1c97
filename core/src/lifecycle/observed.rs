//! Looks actions up, and records them, by what they read.
//!
//! A nested step has no other key. An action of the graph has two: one of all its declared inputs, which
//! costs nothing to compute and names it in logs, and one of its observed inputs, which outlasts an edit
//! to any other file. A result is recorded under both.

use hbuild_exec::observed::{
    self, DeclaredInputs, NOTES, ObservedInputs, Replay, Trace, Untouched,
};
use hbuild_exec::threads::on_disk;
use hbuild_exec::{Declared, Request, Work};
use hbuild_store::action::{ActionResult, ResultId};
use hbuild_store::completeness::Extent;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, ErrorKind, Result};

use super::{Action, Lifecycle};
use crate::cache::{CachedResult, Lineage, Need, Observed, Source, Verdict};

/// The output in which a probe's refusal keeps its exit status, in decimal.
pub const STATUS: &str = "/.hbuild/status";

/// The keyed command and the manifest of `request`, unless its inputs are not observed.
pub fn of(request: &Request, action: &dyn Action) -> Option<Observed> {
    let command = match &request.work {
        Work::Declared(declared) => observed::keyed(&request.command, &**declared.tools.as_ref()?),
        Work::Observed { view, .. } => observed::keyed(&request.command, view.tools()),
    };
    let store = &request.store;
    let manifest = command.key(store.function(), action.main_input().unwrap_or(store.empty_tree()));
    Some(Observed { command, manifest })
}

impl Lifecycle {
    /// Looks in one place for a result that holds for the files of `request` as they are now.
    pub(super) async fn find_observed(
        &self,
        request: &Request,
        observed: &Observed,
        need: Need,
        action: &dyn Action,
        source: Source,
    ) -> Result<Option<CachedResult>> {
        let Request { store, command, work, .. } = request;
        let lists = self.cache.manifest(observed.manifest, source).await?;
        let files: Box<dyn Replay> = match work {
            _ if lists.is_empty() => return Ok(None),
            Work::Observed { view, overlay, .. } => Box::new(
                on_disk(|| ObservedInputs::new(view.clone(), overlay.clone(), command)).await?,
            ),
            Work::Declared(Declared { tools: Some(tools), root, .. })
                if action.fetch_input_folders().await? =>
            {
                Box::new(DeclaredInputs::new(store.clone(), &**tools, command, *root))
            }
            Work::Declared(_) => return Ok(None),
        };
        let fits = |result: &ActionResult, trace: &Trace| {
            let is_possible = |(at, entry): (&String, &Entry)| match work {
                Work::Observed { view, .. } => {
                    path::split(at).0 == NOTES || view.can_hold(at, entry)
                }
                Work::Declared(_) => true,
            };
            Ok(result.outputs.iter().all(is_possible)
                && !(result.outputs.contains_key(STATUS) && trace.hid_a_file)
                && action.check(result, false)? != Verdict::Wrong)
        };
        self.cache.find_observed(observed, lists, files, need, &fits, source).await
    }

    /// Makes `hit`, which was found by what a declared action read, its result under the key `id` too.
    pub(super) async fn adopt(
        &self,
        request: &Request,
        declared: &Declared,
        id: ResultId,
        mut hit: CachedResult,
        action: &dyn Action,
    ) -> Result<Option<CachedResult>> {
        let store = self.store();
        let Some((trace, (output, made))) =
            hit.trace.as_ref().zip(output_of(declared, &hit.result))
        else {
            return Ok(None);
        };
        let untouched = on_disk(|| {
            trace.tree.save(store)?;
            Untouched::find(store, declared.root, &declared.writable, trace.tree.root, output)
        });
        let untouched = untouched.await?;
        let entries = untouched.entries();
        if !entries.is_empty() {
            if !self.cache.fetch_all(vec![Entry::Dir(made)], Extent::Folders).await? {
                return Ok(None);
            }
            if hit.is_here && !self.cache.fetch_all(entries, Extent::Everything).await? {
                action.get_ready().await?;
            }
        }
        on_disk(|| {
            let whole = match untouched.add_to(store, made) {
                // A result from elsewhere has put a file where this action's folder must be.
                Err(error) if error.kind == ErrorKind::Input => return Ok(None),
                whole => whole?,
            };
            hit.result.outputs.insert(output.to_owned(), Entry::Dir(whole));
            let mut parts = store.index().parts(store.function(), hit.id.key)?;
            parts.extend(hit.origin.is_local().then_some(hit.id));
            let lineage = Lineage { origin: hit.origin.clone(), parts };
            self.cache.record(id, &request.command.cwd, &hit.result, &lineage)?;
            Ok(Some(CachedResult { id, ..hit }))
        })
        .await
    }

    /// Records `result` under the key of what its action has read, and gives that name. This blocks.
    pub(super) fn record_observed(
        &self,
        request: &Request,
        observed: &Observed,
        trace: &Trace,
        result: &ActionResult,
        lineage: &Lineage,
    ) -> Result<ResultId> {
        let store = self.store();
        let mut result = result.clone();
        if let Work::Declared(declared) = &request.work
            && let Some((output, made)) = output_of(declared, &result)
        {
            let untouched =
                Untouched::find(store, declared.root, &declared.writable, trace.tree.root, output)?;
            result.outputs.insert(output.to_owned(), Entry::Dir(untouched.take_from(store, made)?));
        }
        self.cache.record_observed(observed, trace, &result, lineage)
    }
}

/// The path of an action's output folder, and its tree in `result`.
fn output_of<'a>(declared: &'a Declared, result: &ActionResult) -> Option<(&'a str, Digest)> {
    let output = declared.output.as_deref()?;
    Some((output, result.outputs.get(output)?.digest()?))
}
