//! An action whose compiler calls are caught, and what it learns from them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use hbuild_exec::events::{Event, Step, StepEvent};
use hbuild_exec::observed::{Tools, View};
use hbuild_exec::threads::blocking;
use hbuild_exec::{Call, CallHandler, InPlaceCall, Reply, StartOrder};
use hbuild_store::action::ActionResult;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Result, lock};

use super::device_calls::{DEVICE_CALLS, DeviceCalls};
use super::failures::{FailedCall, Failures};
use super::warnings::{WARNINGS, Warnings};
use super::{Caller, Handled, Interceptor, Uncacheable};
use crate::cache::{CachedResult, Lineage};
use crate::graph::{Offload, SourceMap};
use crate::lifecycle::Lifecycle;

/// The kind of step that only asks a question, to which failing is an answer.
pub const PROBE: &str = "probe";

pub struct Outer {
    pub life: Arc<Lifecycle>,
    pub interceptor: Arc<dyn Interceptor>,
    pub step: Step,
    pub toolchain: Digest,
    pub offload: Offload,
    /// The variables that the action starts with.
    pub env: BTreeMap<String, String>,
    pub sources: Arc<SourceMap>,
    /// The critical path behind the action, once that is about to run.
    pub behind: OnceLock<Duration>,
    /// Whether these are the calls of one of the action's generators. Their steps count as the action's.
    pub is_generator: bool,
    /// Set if this is no action, but a command in a build folder.
    pub by_hand: Option<Extras>,
    pub calls: Mutex<Calls>,
}

/// What a command in a build folder has, and an action would not.
#[derive(Default)]
pub struct Extras {
    /// Variables for the user's terminal and GPUs.
    pub env: BTreeMap<String, String>,
    /// The host's paths at which it sees its sources a second time.
    pub aliases: Vec<String>,
}

/// What came of an action's calls.
#[derive(Default)]
pub struct Calls {
    failures: Failures,
    warnings: Warnings,
    lineage: Lineage,
    device: DeviceCalls,
    /// The ids of the steps that ran, by the files that they made.
    makers: HashMap<Digest, u64>,
}

#[async_trait]
impl CallHandler for Outer {
    async fn catches_any(&self) -> Result<bool> {
        let interceptor = self.interceptor.clone();
        let store = self.life.store().clone();
        let toolchain = self.toolchain;
        Ok(!self.offload.cache_programs.is_empty()
            || blocking(move || interceptor.has_compilers(&store, toolchain)).await?)
    }

    fn is_compiler(&self, real_path: &str) -> Result<bool> {
        self.interceptor.is_compiler(self.life.store(), self.toolchain, real_path)
    }

    fn generator(&self, path: &str, real_path: &str, args: &[String]) -> Option<String> {
        // What a generator starts is a part of it.
        if self.is_generator || self.offload.in_place {
            return None;
        }
        let is_installed =
            |at: &str| matches!(self.life.store().entry_at(self.toolchain, at), Ok(Some(_)));
        self.interceptor.generator(
            &self.offload.cache_programs,
            [path, real_path],
            args,
            &is_installed,
        )
    }

    fn tools(&self) -> Arc<dyn Tools> {
        self.interceptor.clone()
    }

    fn reset(&self) {
        *lock(&self.calls) = Calls::default();
    }

    async fn handle(self: Arc<Self>, mut call: Call, view: Arc<View>) -> Result<Reply> {
        let listener = &self.life.listener;
        if self.tells_of(&call) {
            let args =
                [std::slice::from_ref(&call.program), call.args.get(1..).unwrap_or_default()];
            listener.step(&self.step, StepEvent::Call { args: &args.concat(), cwd: &call.cwd });
        }
        let mut uses_an_alias = false;
        if let Some(Extras { env, aliases }) = &self.by_hand {
            // Without them, the call has the key that it has in a real build.
            call.env.retain(|name, value| env.get(name) != Some(value));
            let is_aliased = |word: &String| {
                let named = &word[word.find('/').unwrap_or(0)..];
                aliases.iter().any(|alias| path::below(alias, named).is_some())
            };
            uses_an_alias = call.args.iter().chain([&call.cwd]).any(is_aliased);
        }
        let caller = Caller::new(self.clone(), call, view);
        if uses_an_alias {
            caller.give_up(Uncacheable::Other);
        }
        let (title, args) = match self.interceptor.handle(&caller).await? {
            Handled::Exited(status) => return Ok(Reply::Exit(status)),
            Handled::Runs { program, args } => return Ok(Reply::Run { program, args }),
            Handled::InPlace { title, args } => (title, args),
        };
        let step = caller.step(&title);
        let reason = caller.uncacheable();
        // The generator's key would not hold the times that this call depends on.
        if self.is_generator && reason == Uncacheable::FileTime {
            caller.view.lose_track();
        }
        listener.on(Event::Expected(1));
        let culprit = caller.culprit.get().filter(|(cause, _)| *cause == reason);
        listener.step(&step, StepEvent::Uncached(reason, culprit.map(|(_, file)| file.as_str())));
        let start_order = Some(StartOrder::of(caller.process));
        let resources = self.life.resources(&step, self.behind(), start_order).await?;
        let resources = (!reason.may_wait()).then_some(resources);
        Ok(Reply::InPlace(Box::new(InPlaceCall {
            is_probe: step.kind == PROBE,
            step,
            args,
            resources,
        })))
    }

    fn has_failed_call(&self) -> bool {
        !lock(&self.calls).failures.calls.is_empty()
    }
}

impl Outer {
    /// Whether the listener is to hear of `call`, as the build repeats this action to learn its calls.
    pub(super) fn tells_of(&self, call: &Call) -> bool {
        let is_repeat = self.life.options.repeat.contains(&*self.step.label);
        is_repeat && !self.offload.probes && !self.is_generator && call.generator.is_none()
    }

    /// Adds the GPU compiler calls and the warnings to the action's result, and gives the action's lineage.
    pub fn complete(&self, result: &mut ActionResult) -> Result<Lineage> {
        let store = self.life.store();
        let mut calls = lock(&self.calls);
        let notes =
            [(DEVICE_CALLS, calls.device.save(store)?), (WARNINGS, calls.warnings.save(store)?)];
        for (name, note) in notes {
            result.outputs.extend(note.map(|it| (name.to_owned(), Entry::file(it, false))));
        }
        Ok(std::mem::take(&mut calls.lineage))
    }

    /// What answers the compiler calls of one of the action's generators.
    pub(super) fn for_generator(&self) -> Arc<Self> {
        Arc::new(Self {
            life: self.life.clone(),
            interceptor: self.interceptor.clone(),
            step: self.step.clone(),
            toolchain: self.toolchain,
            offload: self.offload.clone(),
            env: self.env.clone(),
            sources: self.sources.clone(),
            behind: self.behind.clone(),
            is_generator: true,
            by_hand: None,
            calls: Mutex::default(),
        })
    }

    /// Notes the calls that were made inside a generator, which has given the action `step`. This blocks.
    pub(super) fn note_generator(&self, step: &CachedResult) -> Result<()> {
        let store = self.life.store();
        let parts = store.index().parts(store.function(), step.id.key)?;
        let saved = step.result.outputs.get(DEVICE_CALLS).and_then(Entry::digest);
        let saved = saved.map(|saved| store.read(saved)).transpose()?.unwrap_or_default();
        if let Some(list) = step.result.outputs.get(WARNINGS).and_then(Entry::digest) {
            self.note_warnings(Warnings::load(store, list)?);
        }
        let mut calls = lock(&self.calls);
        calls.lineage.parts.extend(parts);
        calls.device.add_saved(&String::from_utf8_lossy(&saved));
        Ok(())
    }

    pub fn take_failed_calls(&self) -> Vec<FailedCall> {
        std::mem::take(&mut lock(&self.calls).failures).calls
    }

    pub(super) fn behind(&self) -> Duration {
        self.behind.get().copied().unwrap_or_default()
    }

    /// Notes that the action has been given the result of a step.
    pub(super) fn note_result(&self, step: &CachedResult) {
        lock(&self.calls).lineage.add(step.id, &step.origin);
    }

    pub(super) fn note_targets(&self, targets: &[String], args: &[String]) {
        lock(&self.calls).device.add(targets, args);
    }

    /// Notes that `step` ran on the files `read`, and tells the listener which steps made those.
    pub(super) fn note_run(&self, step: &Step, read: &[Digest], made: &BTreeMap<String, Entry>) {
        let makers = &mut lock(&self.calls).makers;
        let needs: BTreeSet<_> = read.iter().filter_map(|file| makers.get(file).copied()).collect();
        self.life.listener.step(step, StepEvent::Needs(&Vec::from_iter(needs)));
        let files = made.values().filter_map(Entry::digest).filter(|file| file.size > 0);
        makers.extend(files.map(|file| (file, step.id)));
    }

    /// Notes a failure that may turn out to be why the action fails.
    pub(super) fn note_failure(&self, call: &FailedCall) {
        if lock(&self.calls).failures.add(call) {
            let FailedCall { name, output } = call;
            self.life.listener.step(&self.step, StepEvent::CallFailed { name, output });
        }
    }

    /// Keeps `warnings` for the action's result, and shows the new ones. This blocks.
    pub(super) fn note_warnings(&self, warnings: Warnings) {
        let new = lock(&self.calls).warnings.add(warnings);
        new.show(&self.sources, &*self.life.listener);
    }
}
