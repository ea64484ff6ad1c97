//! Makes an action of one job, and looks it up or runs it.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hbuild_exec::events::{Event, StepEvent};
use hbuild_exec::observed::{INPUT_READ, NOTES, ObservedInputs, Overlay};
use hbuild_exec::threads::on_disk;
use hbuild_exec::{Execution, StartOrder, Work};
use hbuild_sandbox::Ending;
use hbuild_store::action::{ActionResult, Command, UploadPolicy};
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Result, Store, text};

use super::outer::PROBE;
use super::{Caller, Finished, Job, Outer, Uncacheable};
use crate::cache::{Lineage, Need, Verdict};
use crate::lifecycle::{Action, Done, Policy, STATUS};

const POLICY: Policy =
    Policy { upload: UploadPolicy::Whole, need: Need::Files, may_reuse: true, is_revisit: false };
/// The kind of step that asks a driver what it would do.
const SCAN: &str = "scan";
/// A probe that prints more is not cached when it fails.
const LONGEST_REFUSAL: u64 = 1 << 20;

impl Caller {
    /// The inner error is what the job did that no key could describe.
    pub(super) async fn perform(&self, job: Job) -> Result<Result<Finished, Uncacheable>> {
        let Job { title, args, env, outputs, files, aliases, input } = job;
        let Self { outer, view, .. } = self;
        let step = self.step(&title);
        // If a driver will not give its plan, the call itself says why.
        let is_probe = step.kind == PROBE || step.kind == SCAN;
        let generator = self.generator.as_ref().map(|_| outer.for_generator());
        // Trial compiles are quick, and each waits for the one before.
        let can_run_remotely = outer.interceptor.is_heavy(&title)
            && !is_probe
            && aliases.is_empty()
            && input.is_none();

        let cwd = aliases.fix(&self.cwd);
        let mut command =
            Command { args, env, cwd, properties: self.properties(input), ..Command::default() };
        let is_generator = generator.is_some();
        let overlay = Arc::new(Overlay {
            outputs,
            files,
            aliases,
            input,
            is_generator,
            ..Overlay::default()
        });
        let blame = |reason| {
            if let Some(culprit) = overlay.culprit.get().filter(|(cause, _)| *cause == reason) {
                self.culprit.get_or_init(|| culprit.clone());
            }
            reason
        };
        let (inputs, main_input) = on_disk(|| -> Result<_> {
            let mut inputs = ObservedInputs::new(view.clone(), overlay.clone(), &command)?;
            let named = command.args.iter().rfind(|arg| path::split(arg).1 == title.subject);
            let found = named.map(|arg| inputs.find(&path::join(&command.cwd, arg))).transpose()?;
            let live = found.and_then(|it| it.found).filter(|(at, _)| view.is_writable(at));
            Ok((inputs, live.and_then(|(_, entry)| entry.digest())))
        })
        .await?;
        if let Some(reason) = inputs.uncacheable {
            return Ok(Err(blame(reason)));
        }
        command.outputs = inputs.outputs;
        let calls = generator.clone().map(|calls| calls as _);
        let request = outer.life.request(
            step,
            command,
            Work::Observed { view: view.clone(), overlay: overlay.clone(), calls },
        );
        let action = JobAction {
            caller: self,
            generator,
            main_input,
            outputs: &request.command.outputs,
            is_probe,
            can_run_remotely,
        };

        outer.life.listener.on(Event::Expected(1));
        let (failure, has_run, result, trace) =
            match outer.life.perform(&request, POLICY, &action).await? {
                Done::Succeeded(made) => {
                    outer.note_result(&made);
                    if is_generator {
                        on_disk(|| outer.note_generator(&made)).await?;
                    }
                    (None, made.has_run(), made.result, made.trace)
                }
                Done::Failed(execution) => {
                    (Some(execution.status()), true, execution.result, execution.trace)
                }
                Done::Uncacheable(reason) => return Ok(Err(blame(reason))),
            };
        let ActionResult { mut outputs, stdout, stderr } = result;
        let mut finished = Finished { stdout, stderr, ..Finished::default() };
        finished.status = failure.map_or_else(|| number(&view.store, &outputs, STATUS), Ok)?;
        finished.input_read = number(&view.store, &outputs, INPUT_READ)?;
        outputs.retain(|at, _| path::split(at).0 != NOTES);
        if let Some(trace) = trace {
            view.note(&trace.paths);
            if has_run {
                outer.note_run(&request.step, &trace.read, &outputs);
            }
            if outer.tells_of(self) && !is_probe && !request.step.kind.ends_with("link") {
                let present = Vec::from_iter(trace.present.iter().cloned());
                for (at, file) in self.find_all(present).await?.iter().flatten() {
                    if matches!(file, Entry::File { .. }) {
                        outer.life.listener.step(&outer.step, StepEvent::CallRead { at, file });
                    }
                }
            }
            finished.paths = trace.paths;
            finished.present = trace.present;
        }
        Ok(Ok(Finished { outputs, ..finished }))
    }

    /// What decides a job's result besides its command and its files.
    fn properties(&self, input: Option<Digest>) -> BTreeMap<String, String> {
        let mut properties = BTreeMap::new();
        let mut set =
            |name: &str, value: String| properties.insert(format!("hbuild.{name}"), value);
        set("traced", self.view.exec_root.writable.join("\n"));
        input.map(|input| set("input", input.to_string()));
        if self.generator.is_some() {
            // These decide what becomes of the compiler calls inside it.
            let Outer { offload, env, .. } = &*self.outer;
            set("offload", offload.namespace.clone());
            offload.force_gpus.then(|| set("force-gpus", "cached".to_owned()));
            let own = env.iter().filter(|(name, _)| name.starts_with("HBUILD_"));
            let changed = own.filter(|(name, value)| self.env.get(*name) != Some(value));
            set("generator", changed.map(|(name, value)| format!("{name}={value}\n")).collect());
        }
        properties
    }
}

/// The number that the output `name` holds, or zero if there is none.
fn number<T: Default + std::str::FromStr>(
    store: &Store,
    outputs: &BTreeMap<String, Entry>,
    name: &str,
) -> Result<T> {
    let Some(blob) = outputs.get(name).and_then(Entry::digest) else { return Ok(T::default()) };
    let mut text = String::new();
    store.reader(blob)?.take(20).read_to_string(&mut text)?;
    Ok(text.parse().unwrap_or_default())
}

struct JobAction<'a> {
    caller: &'a Caller,
    /// For a generator, what answers its compiler calls.
    generator: Option<Arc<Outer>>,
    main_input: Option<Digest>,
    outputs: &'a BTreeSet<String>,
    is_probe: bool,
    can_run_remotely: bool,
}

#[async_trait]
impl Action for JobAction<'_> {
    fn check(&self, result: &ActionResult, _: bool) -> Result<Verdict> {
        Ok(Verdict::plausible_if(self.is_probe || !result.outputs.contains_key(STATUS)))
    }

    fn main_input(&self) -> Option<Digest> {
        self.main_input
    }

    async fn get_ready(&self) -> Result<Duration> {
        Ok(self.caller.outer.behind())
    }

    fn start_order(&self) -> Option<StartOrder> {
        Some(StartOrder::of(self.caller.process))
    }

    async fn can_run_remotely(&self) -> Result<bool> {
        Ok(self.can_run_remotely)
    }

    /// A generator that fails runs again in place, and is reported then.
    fn is_answer(&self, _: Ending) -> bool {
        self.is_probe || self.generator.is_some()
    }

    fn is_refusal(&self, execution: &Execution) -> Result<bool> {
        let messages =
            execution.result.stderr.filter(|it| self.is_probe && it.size <= LONGEST_REFUSAL);
        let Some(messages) = messages else { return Ok(false) };
        let messages = self.caller.view.store.read(messages)?;
        let interceptor = &self.caller.outer.interceptor;
        Ok(interceptor.is_refusal(execution.status(), &String::from_utf8_lossy(&messages)))
    }

    /// In a build folder most compiles have an old object, which a compiler looks for to remove it. To run
    /// each that fails once more would double the wait for its errors. One that lacks a file names it.
    fn may_lack_an_output(&self, execution: &Execution) -> Result<bool> {
        let messages = execution.result.stderr.filter(|it| it.size <= LONGEST_REFUSAL);
        let Some(messages) = messages.filter(|_| self.caller.is_by_hand()) else { return Ok(true) };
        let messages = text::from_bytes(&self.caller.view.store.read(messages)?);
        Ok(self.outputs.iter().any(|output| messages.contains(path::split(output).1)))
    }

    fn complete(&self, result: &mut ActionResult) -> Result<Lineage> {
        self.generator
            .as_ref()
            .map_or_else(|| Ok(Lineage::default()), |calls| calls.complete(result))
    }
}
