//! Sees one order through: again after a lost worker, never again after an answer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prost::Message;

use super::freight::{Load, Parcel};
use super::order::{Verdict, file};
use super::runner::Runner;
use super::{Answer, Farm, Operation, Order, Settings, WORKER_FLAG};
use crate::engine::Running;
use crate::store::lock;
use crate::{Digest, DigestFunction, Engine, Error, ErrorKind, Note, Result, Step, reapi};

/// The pauses before the attempts that follow a lost one.
const PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(500), Duration::from_millis(2500)];
/// How often a step that was killed is tried again, each time with twice the memory.
const KILLS: usize = 2;
/// What a step is said to need at least, as when it has never run.
const LEAST_MEMORY: u64 = 1 << 30;
/// After this many steps in a row have had to fall back, the farm gets no more.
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

impl Farm {
    /// Has a worker run `step`, which last needed `memory`. Gives nothing if it must run here.
    pub(crate) async fn run(
        &self,
        engine: &Engine,
        step: &Step,
        order: Order,
        memory: u64,
    ) -> Result<Option<(Running, Answer)>> {
        let name = self.freight.executor.name();
        if self.settings.falls_back && self.health.failures.load(Relaxed) >= MOST_FAILURES {
            engine.listener.noted(step, Note::FellBack("the executor has failed too often"));
            return Ok(None);
        }
        match self.persist(engine, step, Arc::new(order), memory).await {
            Ok(ran) => {
                self.health.failures.store(0, Relaxed);
                if ran.is_none() {
                    engine.listener.noted(step, Note::FellBack("it cannot run apart"));
                }
                Ok(ran)
            }
            Err(error) if error.kind != ErrorKind::Host => Err(error),
            Err(error) if self.settings.falls_back => {
                self.health.failures.fetch_add(1, Relaxed);
                engine.listener.warn(&format!("{error}; building here instead"));
                engine.listener.noted(step, Note::FellBack(&error.message));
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
        engine: &Engine,
        step: &Step,
        order: Arc<Order>,
        memory: u64,
    ) -> Result<Option<(Running, Answer)>> {
        let (mut pauses, mut kills, mut load) = (PAUSES.into_iter(), 0, Load::Light);
        let (name, mut memory) = (self.freight.executor.name(), memory.max(LEAST_MEMORY));
        loop {
            let (sent, settings) = (self.freight.sent(), self.settings.clone());
            let ours = engine.store.function();
            let describe = move |parcel: &mut Parcel, root, runner: &Runner| {
                describe(parcel, root, runner, &settings, (ours, memory))
            };
            let cargo = (order.clone(), load);
            let action = self.freight.send(&engine.store, &sent, cargo, describe).await?;
            let attempt = self.attempt(engine, step, action).await;
            let again = match attempt {
                Ok(Ok((running, Verdict::Ran(answer))))
                    if !answer.was_killed() || kills == KILLS =>
                {
                    return Ok(Some((running, *answer)));
                }
                other => other.map(|attempt| attempt.map(|(_, verdict)| verdict)),
            };
            engine.listener.noted(step, Note::Worker(None));
            let cause = match again? {
                Ok(Verdict::Unfit) => return Ok(None),
                Ok(Verdict::Ran(killed)) => {
                    engine.listener.warn(
                        "a step was killed on a worker, most likely for lack of memory; \
                         it is sent again, and asks for more",
                    );
                    memory = memory.max(killed.usage.peak_rss).saturating_mul(2);
                    kills += 1;
                    continue;
                }
                Ok(Verdict::LacksAPack) if load == Load::Light => {
                    load = Load::Full;
                    continue;
                }
                Ok(Verdict::LacksAPack) => "a worker was given empty inputs".to_owned(),
                Err(cause) => cause,
            };
            let message = format!("the executor {name} could not run a step: {cause}");
            let pause = pauses.next().ok_or_else(|| Error::host(&message))?;
            // Inputs that the farm has dropped are the usual cause of a first loss, and no news.
            if !pause.is_zero() {
                engine.listener.warn(&format!("{message}; trying again"));
            }
            self.freight.doubt(&sent);
            tokio::time::sleep(pause).await;
        }
    }

    /// The inner error says how the attempt was lost.
    async fn attempt(
        &self,
        engine: &Engine,
        step: &Step,
        action: Digest,
    ) -> Result<Result<(Running, Verdict), String>> {
        let (executor, taken) = (&self.freight.executor, Mutex::new(None));
        let take = || {
            self.health.running.fetch_add(1, Relaxed);
            (engine.start(step.clone()), Taken(&self.health))
        };
        let started = |worker: &str| {
            let place = if worker.is_empty() { executor.name() } else { worker };
            engine.listener.noted(step, Note::Worker(Some(place)));
            lock(&taken).get_or_insert_with(take);
        };
        let operation = tokio::select! {
            operation = executor.execute(action, &started) => operation?,
            Err(error) = self.watch_queue(engine) => return Err(error),
        };
        let (worker, output) = match operation {
            Operation::Done { worker, output } => (worker, output),
            Operation::Lost(cause) => return Ok(Err(cause)),
        };
        let Some(reply) = self.freight.fetch(&engine.store, output).await? else {
            return Ok(Err("its outputs are missing or damaged".to_owned()));
        };
        let host = reply.host.chars().filter(char::is_ascii_graphic).take(64).collect();
        started(&if worker.is_empty() { host } else { worker });
        let (running, _) = lock(&taken).take().unwrap_or_else(take);
        Ok(Ok((running, reply.verdict)))
    }

    /// A farm without a fitting worker queues steps for ever, and says nothing.
    async fn watch_queue(&self, engine: &Engine) -> Result<Infallible> {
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
                self.freight.executor.name(),
                wanted.join(" ")
            );
            if *falls_back {
                return Err(Error::host(message));
            }
            engine.listener.warn(&message);
        }
    }
}

/// Adds the action that starts a worker on `root`. `ours` is the store's digest function.
fn describe(
    parcel: &mut Parcel,
    root: Digest,
    runner: &Runner,
    settings: &Settings,
    (ours, memory): (DigestFunction, u64),
) -> Digest {
    let words = [WORKER_FLAG, ours.name(), parcel.function().name()].map(str::to_owned);
    let pair = |(name, value)| reapi::Pair { name, value };
    let properties = with_memory(&settings.properties, memory).into_iter().map(pair).collect();
    let platform = Some(reapi::Properties { properties });
    let command = reapi::Command {
        arguments: (runner.args().into_iter().chain(words).chain(settings.worker_store.clone()))
            .collect(),
        environment_variables: runner.env().into_iter().map(pair).collect(),
        // Where engines looked before version 2.2 of the API.
        platform: platform.clone(),
        working_directory: String::new(),
        output_paths: vec![file::ANSWER.to_owned(), file::OUTPUTS.to_owned()],
    };
    let action = reapi::Action {
        command_digest: Some(parcel.add(command.encode_to_vec()).into()),
        input_root_digest: Some(root.into()),
        // A worker succeeds even where its step fails, and failures are not cached.
        do_not_cache: true,
        platform,
        ..Default::default()
    };
    parcel.add(action.encode_to_vec())
}

/// Needs are rounded up to a power of two, since some farms match values exactly.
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
