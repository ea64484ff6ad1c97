//! Sees one request through: it is sent again if its worker is lost, but never once it has a reply.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prost::Message;

use hbuild_exec::events::{Running, StepEvent};
use hbuild_exec::{Outcome, Request};
use hbuild_store::{Digest, DigestFunction, Error, ErrorKind, Result, lock, reapi};

use super::program::Program;
use super::protocol::{WorkerOutcome, WorkerRequest, WorkerResult, file};
use super::transfer::{Messages, Packs};
use super::{RemoteExecutor, Settings, WORKER_FLAG};
use crate::remote_api::Operation;

/// The pauses before the attempts that follow a lost one.
const PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_millis(2500)];
/// How often a step that was killed is tried again, each time with twice the memory.
const KILLS: usize = 2;
/// What a step is said to need at least, as when it has never run.
const LEAST_MEMORY: u64 = 1 << 30;
/// After this many steps in a row have had to fall back, the service gets no more.
const MOST_FAILURES: usize = 8;

#[derive(Default)]
pub struct Health {
    /// How many steps are on workers.
    running: AtomicUsize,
    /// When one last left its worker.
    last_end: Mutex<Option<Instant>>,
    failures: AtomicUsize,
}

/// A step that a worker has taken, until dropped.
struct Taken<'a>(&'a Health);

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        *lock(&self.0.last_end) = Some(Instant::now());
        self.0.running.fetch_sub(1, Relaxed);
    }
}

impl RemoteExecutor {
    /// Has a worker run a step, which last needed `memory`. Gives nothing if it must run here.
    pub(super) async fn dispatch(
        &self,
        request: &Request,
        sent: WorkerRequest,
        memory: u64,
    ) -> Result<Option<(Running, WorkerResult)>> {
        let Request { step, listener, .. } = request;
        let name = self.service.name();
        if self.settings.falls_back && self.health.failures.load(Relaxed) >= MOST_FAILURES {
            listener.step(step, StepEvent::FellBack("the executor has failed too often"));
            return Ok(None);
        }
        match self.persist(request, &Arc::new(sent), memory).await {
            Ok(ran) => {
                self.health.failures.store(0, Relaxed);
                if ran.is_none() {
                    listener.step(step, StepEvent::FellBack("it cannot run apart"));
                }
                Ok(ran)
            }
            Err(error) if error.kind != ErrorKind::Host => Err(error),
            Err(error) if self.settings.falls_back => {
                self.health.failures.fetch_add(1, Relaxed);
                listener.warn(&format!("{error}; building here instead"));
                listener.step(step, StepEvent::FellBack(&error.message));
                Ok(None)
            }
            Err(error) if error.hint.is_some() => Err(error),
            Err(error) => Err(error.with_hint(format!(
                "check {name} and its workers, or pass `--local-fallback` to build here meanwhile"
            ))),
        }
    }

    async fn persist(
        &self,
        request: &Request,
        sent: &Arc<WorkerRequest>,
        memory: u64,
    ) -> Result<Option<(Running, WorkerResult)>> {
        let Request { step, listener, store, .. } = request;
        let mut pauses = PAUSES.into_iter();
        let mut kills = 0;
        let mut packs = Packs::NamedIfLarge;
        let name = self.service.name();
        let mut memory = memory.max(LEAST_MEMORY);
        loop {
            let uploaded = self.transfers.uploaded();
            let describe = |messages: &mut Messages, root, program: &Program| {
                describe(messages, root, program, &self.settings, store.function(), memory)
            };
            let action = self.transfers.upload(store, &uploaded, sent, packs, describe).await?;
            let attempt = self.attempt(request, action).await;
            let again = match attempt {
                Ok(Ok((running, WorkerOutcome::Ran(ran))))
                    if !ran.was_killed() || kills == KILLS =>
                {
                    return Ok(Some((running, *ran)));
                }
                other => other.map(|attempt| attempt.map(|(_, outcome)| outcome)),
            };
            listener.step(step, StepEvent::Worker(None));
            let cause = match again? {
                Ok(WorkerOutcome::Unfit) => return Ok(None),
                Ok(WorkerOutcome::Ran(killed)) => {
                    listener.warn(
                        "a step was killed on a worker, most likely for lack of memory; \
                         it is sent again, and asks for more",
                    );
                    memory = memory.max(killed.usage.peak_rss).saturating_mul(2);
                    kills += 1;
                    continue;
                }
                Ok(WorkerOutcome::LacksAPack) if packs == Packs::NamedIfLarge => {
                    packs = Packs::Whole;
                    continue;
                }
                Ok(WorkerOutcome::LacksAPack) => "a worker was given empty inputs".to_owned(),
                Err(cause) => cause,
            };
            let message = format!("the executor {name} could not run a step: {cause}");
            let pause = pauses.next().ok_or_else(|| Error::host(&message))?;
            // Inputs that the service has dropped are the usual cause of a first loss, and no news.
            if !pause.is_zero() {
                listener.warn(&format!("{message}; trying again"));
            }
            self.transfers.forget(&uploaded);
            tokio::time::sleep(pause).await;
        }
    }

    /// The inner error says how the attempt was lost.
    async fn attempt(
        &self,
        request: &Request,
        action: Digest,
    ) -> Result<Result<(Running, WorkerOutcome), String>> {
        let Request { step, listener, store, .. } = request;
        let service = &self.service;
        let taken = Mutex::new(None);
        let take = || {
            self.health.running.fetch_add(1, Relaxed);
            (Running::start(listener, step), Taken(&self.health))
        };
        let started = |worker: &str| {
            let place = if worker.is_empty() { service.name() } else { worker };
            listener.step(step, StepEvent::Worker(Some(place)));
            lock(&taken).get_or_insert_with(take);
        };
        let operation = tokio::select! {
            operation = service.execute(action, &started) => operation?,
            Err(error) = self.watch_queue(request) => return Err(error),
        };
        let (worker, output) = match operation {
            Operation::Done { worker, output } => (worker, output),
            Operation::Lost(cause) => return Ok(Err(cause)),
        };
        let Some(reply) = self.transfers.download(store, output).await? else {
            return Ok(Err("its outputs are missing or damaged".to_owned()));
        };
        let host = reply.host.chars().filter(char::is_ascii_graphic).take(64).collect();
        started(&if worker.is_empty() { host } else { worker });
        let (running, _) = lock(&taken).take().unwrap_or_else(take);
        Ok(Ok((running, reply.outcome)))
    }

    /// A service without a fitting worker queues steps for ever, and says nothing.
    async fn watch_queue(&self, request: &Request) -> Result<Infallible> {
        let Settings { patience, falls_back, properties, .. } = &self.settings;
        loop {
            tokio::time::sleep(*patience).await;
            let last_end = *lock(&self.health.last_end);
            if self.health.running.load(Relaxed) > 0
                || last_end.is_some_and(|end| end.elapsed() < *patience)
            {
                continue;
            }
            let wanted: Vec<_> =
                properties.iter().map(|(name, it)| format!("{name}={it}")).collect();
            let message = format!(
                "the executor {} has started no step for {patience:?}: it is busy, or has no \
                 worker with {}",
                self.service.name(),
                wanted.join(" ")
            );
            if *falls_back {
                return Err(Error::host(message));
            }
            request.listener.warn(&message);
        }
    }
}

/// Tells the listener why a step that a worker has had must run here after all.
pub fn fall_back(request: &Request, reason: &str) -> Outcome {
    request.listener.step(&request.step, StepEvent::Worker(None));
    request.listener.step(&request.step, StepEvent::FellBack(reason));
    Outcome::Declined
}

/// Adds the action that starts a worker on `root`. `ours` is the store's digest function.
fn describe(
    messages: &mut Messages,
    root: Digest,
    program: &Program,
    settings: &Settings,
    ours: DigestFunction,
    memory: u64,
) -> Digest {
    let words = [WORKER_FLAG, ours.name(), messages.function().name()].map(str::to_owned);
    let pair = |(name, value)| reapi::Pair { name, value };
    let properties = with_memory(&settings.properties, memory).into_iter().map(pair).collect();
    let platform = Some(reapi::Properties { properties });
    let command = reapi::Command {
        arguments: (program.args().into_iter().chain(words).chain(settings.worker_store.clone()))
            .collect(),
        environment_variables: program.env().into_iter().map(pair).collect(),
        // Where services looked before version 2.2 of the API.
        platform: platform.clone(),
        working_directory: String::new(),
        output_paths: vec![file::REPLY.to_owned(), file::OUTPUTS.to_owned()],
    };
    let action = reapi::Action {
        command_digest: Some(messages.add(command.encode_to_vec()).into()),
        input_root_digest: Some(root.into()),
        // A worker succeeds even where its step fails, and failures are not cached.
        do_not_cache: true,
        platform,
        ..Default::default()
    };
    messages.add(action.encode_to_vec())
}

/// Needs are rounded up to a power of two, since some services match values exactly.
fn with_memory(properties: &BTreeMap<String, String>, bytes: u64) -> BTreeMap<String, String> {
    let bytes = bytes.checked_next_power_of_two().unwrap_or(bytes);
    let fill = |value: &String| {
        let units = [("{memory_kb}", 10), ("{memory_mb}", 20), ("{memory_gb}", 30)];
        let put = |value: String, (name, shift)| {
            value.replace(name, &(bytes >> shift as u32).to_string())
        };
        units.into_iter().fold(value.clone(), put)
    };
    properties.iter().map(|(name, value)| (name.clone(), fill(value))).collect()
}
