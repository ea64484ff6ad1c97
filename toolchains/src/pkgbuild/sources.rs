//! The task that gathers a PKGBUILD's pinned sources, as makepkg would have downloaded them.

use std::sync::Arc;

use hbuild_core::{
    Entry, Error, Material, Result, Task, TaskContext, TaskCost, TreeEditor, suggest,
};

use super::needs::with_remedy;
use super::srcinfo::{Remote, is_git};
use super::{PkgbuildRequest, Srcinfo};
use crate::git::{History, refuse_lfs};
use crate::lock::{LockedInput, LockedRecipe};
use crate::{Fetcher, Lock, download, workers};

/// The name under which a file's hash is pinned.
pub(super) const SHA256: &str = "sha256";

/// A task that yields a folder with each source of the PKGBUILD that its one input describes.
pub fn pkgbuild_sources(
    fetcher: &Arc<Fetcher>,
    lock: &Lock,
    label: &str,
    request: &PkgbuildRequest,
) -> Arc<dyn Task> {
    let locked = lock.recipe(label, &request.architecture).cloned().unwrap_or_default();
    Arc::new(Sources { fetcher: fetcher.clone(), request: request.clone(), locked })
}

struct Sources {
    fetcher: Arc<Fetcher>,
    request: PkgbuildRequest,
    locked: LockedRecipe,
}

impl PkgbuildRequest {
    /// The task that fetches `input`.
    pub(super) fn task(
        &self,
        fetcher: &Arc<Fetcher>,
        input: &LockedInput,
    ) -> Result<Arc<dyn Task>> {
        let urls = self.urls(&input.name, &input.url);
        match is_git(&input.url) {
            true => Ok(Arc::new(History::new(fetcher, &urls, input.pins.clone())?)),
            false => download(fetcher, urls, input.pins.get(SHA256).map_or("", String::as_str)),
        }
    }

    /// The sources that must be fetched. Each mirror must be for one of them.
    pub(super) fn remotes(&self, info: &Srcinfo) -> Result<Vec<Remote>> {
        let remotes = info.remotes()?;
        let names = || remotes.iter().map(|remote| remote.name.as_str());
        let Some(stray) = self.mirrors.keys().find(|name| !names().any(|it| it == *name)) else {
            return Ok(remotes);
        };
        let hint = match suggest(stray, names()) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None => format!("it downloads: {}", names().collect::<Vec<_>>().join(", ")),
        };
        let message = format!("`mirrors` names `{stray}`, which the PKGBUILD does not download");
        Err(Error::input(message).with_hint(hint))
    }
}

impl Task for Sources {
    fn kind(&self) -> &'static str {
        "sources"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        let request = PkgbuildRequest { locked: Some(self.locked.clone()), ..self.request.clone() };
        let rule = (Vec::from_iter(request.mirrors.keys()), &request.given, &request.mapped);
        let rule = serde_json::json!([rule, request.runs_check]).to_string();
        Ok(vec![request.architecture.clone(), request.id().fingerprint, rule])
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let mut all = Vec::new();
        for input in &self.locked.inputs {
            let materials = self.request.task(&self.fetcher, input)?.materials()?.into_iter();
            all.extend(
                materials.map(|(it, task)| (Material { name: input.name.clone(), ..it }, task)),
            );
        }
        Ok(all)
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let info = Srcinfo::read(context.store(), &inputs[0], &self.request.architecture)?;
        self.request.check_needs(&info, &self.locked.local)?;
        let pinned = |remote: &Remote| {
            self.locked.inputs.iter().find(|input| remote.is_pinned_by(input)).ok_or_else(|| {
                let name = &remote.name;
                Error::input(format!(
                    "hbuild.lock has no pin for {name}, as the PKGBUILD has it now"
                ))
                .with_hint("run `hbuild lock`")
            })
        };
        let inputs = self.request.remotes(&info)?.iter().map(pinned).collect::<Result<Vec<_>>>()?;
        let fetch = |input: &&LockedInput| {
            context.run(self.request.task(&self.fetcher, input)?, Vec::new()).map_err(|error| {
                let error = error.context(format_args!("the source {}", input.name));
                match error.message.contains("does not match its sha256") {
                    true => error.with_hint(
                        "find out why the file changed; then correct the PKGBUILD's sum and run \
                         `hbuild lock`, with --update if the sum is SKIP",
                    ),
                    false => with_remedy(error, &input.name),
                }
            })
        };
        let entries = workers::map(&inputs, |_| 0, fetch)?;
        let fetched = inputs.iter().copied().zip(&entries);
        refuse_lfs(context, &Vec::from_iter(fetched.filter(|(input, _)| is_git(&input.url))))?;
        let mut folder = TreeEditor::new(context.store());
        for (input, entry) in inputs.iter().zip(entries) {
            folder.insert(&input.name, entry)?;
        }
        folder.finish().map(Entry::Dir)
    }
}
