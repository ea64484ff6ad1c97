//! Finds out what a PKGBUILD's sources are today.
//!
//! What had to be fetched for that stays in the store, since a moving URL may not give it again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use hbuild_core::{ActionCache, Error, Result};

use super::needs::{check_local_sources, remedy, with_remedy};
use super::sources::SHA256;
use super::srcinfo::{Remote, is_git};
use super::{PkgbuildRequest, Srcinfo};
use crate::download::pin_file;
use crate::git::{History, Mirror};
use crate::lock::{LockedInput, LockedRecipe};
use crate::net::{Monitor, SCHEMES, Url};
use crate::{Fetcher, PinContext};

/// `request` with a pin for each source in `info`. Earlier pins stay if they can. `folder` is
/// the PKGBUILD's.
pub fn pin_sources(
    PinContext { cache, fetcher, listener, lock }: PinContext,
    label: &str,
    request: &PkgbuildRequest,
    info: &Srcinfo,
    folder: &Path,
) -> Result<PkgbuildRequest> {
    let local = request.local_files(info);
    check_local_sources(folder, local.iter().copied())?;
    let remotes = request.remotes(info)?;
    let old = lock.all_inputs(label, &request.architecture);
    let kept = |remote: &Remote| old.iter().copied().find(|input| remote.is_pinned_by(input));
    let pinner = Pinner { cache, fetcher, request, monitor: Monitor::outside_build(listener) };
    let repositories: Vec<_> = remotes.iter().filter(|remote| is_git(&remote.url)).collect();
    let mut found = match repositories.iter().all(|remote| kept(remote).is_some()) {
        true => Vec::new(),
        false => pinner.repositories(&repositories, &info.commits())?,
    };
    let mut pin = |remote: &Remote| match found.iter().position(|it| it.name == remote.name) {
        Some(at) => Ok(found.swap_remove(at)),
        None => kept(remote).cloned().map_or_else(|| pinner.file(remote), Ok),
    };
    let inputs = remotes.iter().map(&mut pin).collect::<Result<_>>()?;
    let local = local.into_iter().map(str::to_owned).collect();
    Ok(PkgbuildRequest { locked: Some(LockedRecipe { inputs, local }), ..request.clone() })
}

struct Pinner<'a> {
    cache: &'a ActionCache,
    fetcher: &'a Arc<Fetcher>,
    request: &'a PkgbuildRequest,
    monitor: Monitor<'a>,
}

impl Pinner<'_> {
    fn file(&self, remote: &Remote) -> Result<LockedInput> {
        let input =
            |sha256| locked(remote, [(SHA256.to_owned(), const_hex::encode(sha256))].into());
        let urls = self.request.urls(&remote.name, &remote.url);
        let parsed = urls.iter().map(|url| Url::parse(url, &SCHEMES));
        let places = self.fetcher.places(&parsed.collect::<Result<Vec<_>>>()?, None);
        if let Some(input) = remote.sha256.map(input) {
            let is_barred = places.is_ok_and(|all| all.iter().all(|it| it.forbidden.is_some()));
            let task = self.request.task(self.fetcher, &input)?;
            if is_barred && self.cache.result_of(&*task)?.is_none() {
                let name = &remote.name;
                let warning = format!("the source {name} is on no mirror: {}", remedy(name));
                self.monitor.listener.warn(&warning);
            }
            return Ok(input);
        }
        let pinned = pin_file(self.cache, self.fetcher, self.monitor, urls, &remote.name);
        pinned.map(input).map_err(|error| with_remedy(error, &remote.name))
    }

    /// Pins what each source names, and also the commits that `prepare` may reach for: those in
    /// `words`, and those that any of the repositories has as submodules.
    fn repositories(
        &self,
        remotes: &[&Remote],
        words: &BTreeSet<&str>,
    ) -> Result<Vec<LockedInput>> {
        let mut pinned = Vec::new();
        let mut wanted = Vec::from_iter(words.iter().map(|it| it.to_string()));
        for remote in remotes {
            let urls = self.request.urls(&remote.name, &remote.url);
            let pin = || {
                let asked = fragment(&remote.url).strip_prefix("commit=");
                let mirror =
                    Mirror::fetch(self.cache.store(), self.fetcher, &urls, asked, self.monitor)?;
                let (commit, refs) = named(&mirror, &remote.url)?;
                Ok::<_, Error>((mirror.submodules(&commit)?, mirror, refs))
            };
            let (submodules, mirror, refs) = pin().map_err(|error| {
                with_remedy(error, &remote.name).context(format_args!("the source {}", remote.name))
            })?;
            wanted.extend(submodules);
            pinned.push((remote, urls, mirror, refs));
        }
        let mut seen = BTreeSet::new();
        while let Some(word) = wanted.pop() {
            if !seen.insert(word.clone()) {
                continue;
            }
            for (_, _, mirror, refs) in &mut pinned {
                let Some(commit) = mirror.resolve(&format!("{word}^{{commit}}"))? else { continue };
                wanted.extend(mirror.submodules(&commit)?);
                if !mirror.reaches(refs.values(), &commit)? {
                    refs.insert(format!("refs/heads/pinned-{commit}"), commit);
                }
            }
        }
        let keep = |(remote, urls, mirror, refs): (&&Remote, Vec<_>, Mirror, BTreeMap<_, _>)| {
            let task = History::new(self.fetcher, &urls, refs.clone())?;
            self.cache.put_result_of(&task, task.take_from(self.cache.store(), &mirror)?)?;
            Ok(locked(remote, refs))
        };
        pinned.into_iter().map(keep).collect()
    }
}

/// What follows `#` in a git source, such as `tag=v1`.
fn fragment(url: &str) -> &str {
    url.split_once('#').and_then(|(_, rest)| rest.split('?').next()).unwrap_or_default()
}

/// The commit that `url` names, and the refs that makepkg and `git describe` need for it.
fn named(mirror: &Mirror, url: &str) -> Result<(String, BTreeMap<String, String>)> {
    let fragment = fragment(url);
    let (theirs, ours) = match fragment.split_once('=') {
        None if fragment.is_empty() => (Mirror::HEAD.to_owned(), History::HEAD.to_owned()),
        Some(("commit", commit)) => (format!("{commit}^{{commit}}"), History::HEAD.to_owned()),
        Some(("tag", tag)) => (format!("refs/tags/{tag}"), format!("refs/tags/{tag}")),
        Some(("branch", branch)) => {
            (format!("refs/heads/{branch}"), format!("refs/heads/{branch}"))
        }
        _ => return Err(Error::input(format!("`#{fragment}` is not a tag, a branch or a commit"))),
    };
    let asked = if fragment.is_empty() { "HEAD" } else { fragment };
    let absent = || Error::input(format!("the repository has no {asked}"));
    let object = mirror.resolve(&theirs)?.ok_or_else(absent)?;
    let commit = mirror.resolve(&format!("{object}^{{commit}}"))?.ok_or_else(absent)?;
    let mut refs = mirror.nearest_tags(&commit)?;
    refs.insert(History::HEAD.to_owned(), commit.clone());
    refs.insert(ours, object);
    Ok((commit, refs))
}

fn locked(Remote { name, url, asked, .. }: &Remote, pins: BTreeMap<String, String>) -> LockedInput {
    LockedInput { name: name.clone(), url: url.clone(), asked: asked.clone(), pins }
}
