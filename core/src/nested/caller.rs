//! One caught call, and all that an interceptor can do on its behalf.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use hbuild_exec::events::{Event, Step};
use hbuild_exec::observed::{ObservedInputs, Overlay, View};
use hbuild_exec::threads::{blocking, on_disk};
use hbuild_exec::{Call, StartOrder, Work};
use hbuild_sandbox::Ending;
use hbuild_store::action::{ActionResult, Command, UploadPolicy};
use hbuild_store::tree::{Mode, path};
use hbuild_store::{Digest, Entry, Result, Store};

use super::outer::PROBE;
use super::{Aliases, Finished, Job, Outer, Title, Uncacheable};
use crate::cache::Need;
use crate::excerpt::excerpt;
use crate::graph::Offload;
use crate::lifecycle::{Action, Done, Policy};

/// Aliases are restored in text up to this size. Trial compiles print far less.
const LONGEST_TEXT: u64 = 4 << 20;
const POLICY: Policy =
    Policy { upload: UploadPolicy::Whole, need: Need::Files, may_reuse: true, is_revisit: false };

/// A process in an outer action that waits for a caught program. It has the fields of its [`Call`].
pub struct Caller {
    call: Call,
    view: Arc<View>,
    outer: Arc<Outer>,
    /// Why the first of its jobs was given up. Any other way to run the call would meet the same.
    uncacheable: OnceLock<Uncacheable>,
}

impl Deref for Caller {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

impl Caller {
    pub(super) fn new(outer: Arc<Outer>, call: Call, view: Arc<View>) -> Self {
        let uncacheable = match outer.offload.in_place {
            true => OnceLock::from(Uncacheable::NoOffload),
            false => OnceLock::new(),
        };
        Self { call, view, outer, uncacheable }
    }

    /// The outer action's settings.
    pub fn offload(&self) -> &Offload {
        &self.outer.offload
    }

    /// A variable that the outer action started with, whatever the build has made of it since.
    pub fn action_variable(&self, name: &str) -> Option<&str> {
        self.outer.env.get(name).map(String::as_str)
    }

    /// Does a short piece of work on the store.
    pub async fn with_store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        on_disk(|| work(&self.view.store)).await
    }

    /// What the caller would find at `target`, with its absolute path without symlinks.
    pub async fn find(&self, target: &str) -> Result<Option<(String, Entry)>> {
        Ok(self.find_all(vec![target.to_owned()]).await?.pop().flatten())
    }

    /// Does as [`Self::find`] for each of `targets`.
    pub async fn find_all(&self, targets: Vec<String>) -> Result<Vec<Option<(String, Entry)>>> {
        on_disk(|| {
            let mut inputs = ObservedInputs::new(self.view.clone(), Arc::default(), "/")?;
            let find =
                |target: &String| Ok(inputs.find(&path::join(&self.cwd, target))?.found.clone());
            targets.iter().map(find).collect()
        })
        .await
    }

    /// Whether the file at `real_path` lies in a folder whose name may differ from run to run.
    pub fn is_temporary(&self, real_path: &str) -> bool {
        self.view.is_temporary(real_path)
    }

    /// Looks up or runs `job`. The caller sees nothing of it until [`Caller::deliver`]. Gives
    /// nothing if this job or an earlier one did [what no key could describe](Uncacheable).
    pub async fn run(&self, job: Job) -> Result<Option<Finished>> {
        if self.uncacheable.get().is_some() {
            return Ok(None);
        }
        let aliases = job.aliases.clone();
        let is_shared =
            |at: &String| self.view.would_show_replacing(&aliases.restore(at), self.umask);
        match self.perform(job).await? {
            Ok(finished) if !finished.outputs.keys().any(is_shared) => return Ok(Some(finished)),
            Ok(_) => self.give_up(Uncacheable::SharedFile),
            Err(reason) => self.give_up(reason),
        }
        Ok(None)
    }

    /// Looks up or runs a job that only asks a question, whether or not the call can be cached.
    pub async fn ask(&self, job: Job) -> Result<Option<Finished>> {
        Ok(self.perform(job).await?.ok())
    }

    async fn perform(&self, job: Job) -> Result<Result<Finished, Uncacheable>> {
        let Job { title, args, env, outputs, files, aliases } = job;
        let Self { outer, view, .. } = self;
        let step = self.step(&title);
        let cwd = aliases.fix(&self.cwd);
        let is_probe = step.kind == PROBE;
        // Trial compiles are quick, and each waits for the one before.
        let can_run_remotely =
            outer.interceptor.is_heavy(&title) && !is_probe && aliases.is_empty();
        let action =
            JobAction { behind: outer.behind(), process: self.process, is_probe, can_run_remotely };

        let overlay = Arc::new(Overlay { outputs, files, aliases });
        let inputs = on_disk(|| ObservedInputs::new(view.clone(), overlay.clone(), &cwd)).await?;
        if let Some(reason) = inputs.uncacheable {
            return Ok(Err(reason));
        }
        let properties =
            BTreeMap::from([("hbuild.traced".to_owned(), view.exec_root.writable.join("\n"))]);
        let command =
            Command { args, env, cwd, outputs: inputs.outputs, properties, ..Command::default() };
        let request =
            outer.life.request(step, command, Work::Observed { view: view.clone(), overlay });

        outer.life.listener.on(Event::Expected(1));
        let (status, has_run, result, trace) =
            match outer.life.perform(&request, POLICY, &action).await? {
                Done::Succeeded(made) => {
                    outer.note_result(&made);
                    (0, made.has_run(), made.result, made.trace)
                }
                Done::Failed(execution) => {
                    (execution.status(), true, execution.result, execution.trace)
                }
                Done::Uncacheable(reason) => return Ok(Err(reason)),
            };
        let ActionResult { outputs, stdout, stderr } = result;
        if let Some(trace) = trace.as_ref().filter(|_| has_run) {
            outer.note_run(&request.step, &trace.read, &outputs);
        }
        let paths = trace.map(|trace| trace.paths).unwrap_or_default();
        Ok(Ok(Finished { status, outputs, stdout, stderr, paths }))
    }

    /// Notes why the call cannot be cached. No more of its jobs run.
    pub fn give_up(&self, reason: Uncacheable) {
        self.uncacheable.get_or_init(|| reason);
    }

    pub(super) fn uncacheable(&self) -> Uncacheable {
        self.uncacheable.get().copied().unwrap_or(Uncacheable::Other)
    }

    /// Notes that the call, which has this title, builds code for these GPU targets.
    pub fn note_targets(&self, title: &Title, targets: &[String]) {
        if !targets.is_empty() && !self.is_trial(title) {
            self.outer.note_targets(targets, &self.args);
        }
    }

    /// Whether the call, which has this title, is known to only ask a question, as configure's do.
    pub fn is_trial(&self, title: &Title) -> bool {
        let outer = &self.outer;
        outer.offload.probes || title.kind == PROBE || outer.interceptor.is_probe(&self.env, title)
    }

    /// A new step of this call.
    pub(super) fn step(&self, title: &Title) -> Step {
        let outer = &self.outer.step;
        let kind = if self.is_trial(title) { PROBE } else { &title.kind };
        let step = Step::new(outer.label.clone(), kind, &title.subject);
        Step { gpu: title.gpu.clone(), parent: Some(outer.id), ..step }
    }

    /// Gives the caller a job's files and messages, and returns the status that it should see.
    pub async fn deliver(
        &self,
        title: &Title,
        finished: Finished,
        aliases: &Aliases,
    ) -> Result<u8> {
        let failed = finished.stderr.filter(|_| finished.status != 0 && !self.is_trial(title));
        let call = self.call.clone();
        let view = self.view.clone();
        let aliases = aliases.clone();
        // The caller's streams may be pipes that nobody reads for a while.
        let status = blocking(move || deliver(&call, &view, finished, &aliases)).await?;
        if let Some(diagnostics) = failed {
            self.outer.note_failure(
                title,
                self.with_store(|store| excerpt(store.reader(diagnostics)?)).await?,
            );
        }
        Ok(status)
    }
}

struct JobAction {
    behind: Duration,
    process: Option<u32>,
    is_probe: bool,
    can_run_remotely: bool,
}

#[async_trait]
impl Action for JobAction {
    async fn get_ready(&self) -> Result<Duration> {
        Ok(self.behind)
    }

    fn start_order(&self) -> Option<StartOrder> {
        Some(StartOrder::of(self.process))
    }

    async fn can_run_remotely(&self) -> Result<bool> {
        Ok(self.can_run_remotely)
    }

    fn is_answer(&self, _: Ending) -> bool {
        self.is_probe
    }
}

fn deliver(call: &Call, view: &View, finished: Finished, aliases: &Aliases) -> Result<u8> {
    let store = &view.store;
    if let Some(printed) = finished.stdout {
        store.copy_to(restore(store, printed, aliases)?, &mut call.stdout())?;
    }
    if let Some(printed) = finished.stderr {
        store.copy_to(restore(store, printed, aliases)?, &mut call.stderr())?;
    }
    for (at, mut entry) in finished.outputs {
        if let Entry::File { digest, executable, mode, .. } = entry {
            // The job's own umask is the usual one.
            let asked = mode.map_or(if executable { 0o777 } else { 0o666 }, Mode::bits);
            entry = Entry::file_with_mode(restore(store, digest, aliases)?, asked & !call.umask);
        }
        let at = aliases.restore(&at);
        if let Err(cause) = view.place(&at, &entry)? {
            writeln!(call.stderr(), "hbuild: cannot write {at}: {cause}")?;
            return Ok(1);
        }
        if matches!(entry, Entry::File { executable: true, .. }) {
            hbuild_sandbox::wait_for_spawns();
        }
    }
    Ok(finished.status)
}

/// Puts the caller's own names back into a blob, if it is text.
fn restore(store: &Store, blob: Digest, aliases: &Aliases) -> Result<Digest> {
    if aliases.is_empty() || blob.size > LONGEST_TEXT {
        return Ok(blob);
    }
    match String::from_utf8(store.read(blob)?) {
        Ok(text) if !text.contains('\0') => store.put_bytes(aliases.restore(&text).as_bytes()),
        _ => Ok(blob),
    }
}
