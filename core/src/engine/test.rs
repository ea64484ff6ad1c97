//! Tests: actions whose only result is that they passed.
//!
//! A pass is cached like any result. A failure or a skip never is, and once a test has failed here,
//! no earlier pass of the same action counts until it passes again.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hbuild_sandbox::Ending;

use super::confine::discard_kept;
use super::execute::{Executed, execute};
use super::host;
use super::nodes::{Inputs, Value, Visit};
use super::prepare::{Prepared, prepare};
use super::{Engine, Goal, Isolation, blocking};
use crate::action::ActionResult;
use crate::gpu::Gpu;
use crate::sharing::{Filing, Hit, Need, Query};
use crate::store::Draft;
use crate::tree::path;
use crate::{
    Digest, Entry, Error, ErrorKind, Graph, NodeId, Result, Status, Store, Test, Usage, Verdict,
};

/// How many bytes of each end of a test's output a [`TestResult`] holds.
const KEPT: u64 = 32 * 1024;

/// What came of a test.
#[derive(Clone, Debug)]
pub struct TestResult {
    /// How it ended.
    pub ending: TestEnding,
    /// How long it ran in this build.
    pub wall: Duration,
    /// What it printed. Of more than 64 KiB, the middle is left out.
    pub output: Vec<u8>,
    /// The GPUs and the driver that it had.
    pub device: Option<String>,
}

/// How a test ended.
#[derive(Clone, Debug)]
pub enum TestEnding {
    /// It passed, now or in a cache.
    Passed(Status),
    /// It failed. The error is also among those that the build returns.
    Failed(Error),
    /// It could not be tried, for this reason.
    Skipped(String),
}

impl Engine {
    /// Runs the [`Op::Test`](crate::Op::Test) nodes `tests`, and returns what went wrong. The listener
    /// hears of each whose inputs could be built. With `again`, cached passes do not count.
    pub async fn test(
        self: Arc<Self>,
        graph: Arc<Graph>,
        tests: &[NodeId],
        again: bool,
    ) -> Vec<Error> {
        self.tests_again.store(again, Ordering::Relaxed);
        let goals: Vec<_> = tests.iter().map(|&node| Goal { node, export: None }).collect();
        self.build(graph, &goals).await.errors
    }
}

pub async fn run(engine: &Arc<Engine>, visit: Visit, test: &Test, inputs: Inputs) -> Result<Value> {
    let gpu = match (test.gpu, engine.options.isolation) {
        (None, _) => Ok(None),
        (Some(_), Isolation::Landlock) => Err("`--sandbox=landlock` passes on no GPU".to_owned()),
        (Some(vendor), _) => blocking(move || Ok(Gpu::find(vendor))).await?.map(Some),
    };
    let result = match gpu {
        Ok(gpu) => {
            let device = gpu.as_ref().map(|gpu| gpu.description.clone());
            TestResult { device, ..attempt(engine, &visit, test, gpu, inputs).await? }
        }
        Err(reason) => TestResult::at_once(TestEnding::Skipped(reason), Vec::new()),
    };
    engine.listener.tested(&visit.label, &result);
    match result.ending {
        TestEnding::Failed(error) => Err(error),
        _ => Ok(Value::here(Entry::Dir(engine.store.empty_tree()))),
    }
}

async fn attempt(
    engine: &Arc<Engine>,
    visit: &Visit,
    test: &Test,
    gpu: Option<Gpu>,
    inputs: Inputs,
) -> Result<TestResult> {
    let step = visit.step("test", &test.run.subject);
    let run = &engine.with_interception(&test.run);
    let (spec, isolation, uses_gpu) = (run.clone(), engine.options.isolation, gpu.is_some());
    let prepare = move |store: &Store, inputs: &[Entry]| {
        let mut action = prepare(store, &spec, inputs, isolation)?;
        let device = gpu.as_ref().map(|gpu| gpu.description.clone());
        action.command.properties.insert("hbuild.test".to_owned(), device.unwrap_or_default());
        gpu.iter().try_for_each(|gpu| action.add_gpu(store, gpu))?;
        action.key = action.command.key(store, action.root);
        Ok(action)
    };
    let action = Arc::new(inputs.read(engine, prepare).await?);
    engine.keyed(&step, visit, action.key, action.toolchain);

    let _alone = engine.exclusive(action.key).await;
    if !engine.tests_again.load(Ordering::Relaxed) {
        let wanted = action.clone();
        if let Some((hit, output)) = engine.on_disk(move |store| look_up(store, &wanted)).await? {
            engine.hit(&step, hit.status);
            engine.printed(&step, &hit.result);
            return Ok(TestResult::at_once(TestEnding::Passed(hit.status), output));
        }
    }

    engine.allow_run(&step)?;
    inputs.complete().await?;
    let _turn = if uses_gpu { Some(gpu_turn(&engine.store).await?) } else { None };
    let demand = engine.demand(&step, Duration::ZERO, None).await?;
    let (slot, start) = (engine.admit(demand).await, Instant::now());
    let attempt = |slot, gauge| execute(engine, &step, run, &action, (slot, gauge), Duration::ZERO);
    let (running, executed) = match engine.supervise(&step, (demand, slot), attempt).await {
        (running, Err(error)) if error.kind == ErrorKind::Failed => {
            running.finish(Status::Failed, Usage::default());
            let key = action.key;
            engine.on_disk(move |store| outdate_passes(store, key)).await?;
            return Ok(TestResult::at_once(TestEnding::Failed(error), Vec::new()));
        }
        (running, executed) => (running, executed?),
    };
    let (engine, wall, skip) = (engine.clone(), start.elapsed(), test.skip_status);
    blocking(move || {
        let (Executed { outcome, mut log, site, calls, slot: _slot }, store) =
            (executed, &engine.store);
        let (failure_log, usage) = (store.log_path(action.key)?, Usage::of(&outcome));
        let (ending, output) = match outcome.ending {
            Ending::Exited(0) => {
                let empty = Entry::Dir(store.put_directory(&Default::default())?);
                let outputs =
                    action.command.outputs.iter().map(|at| (path::normalize(at), empty.clone()));
                let reads = log.host_reads.take();
                let mut result = ActionResult {
                    outputs: outputs.collect(),
                    stdout: log.save(store)?,
                    stderr: None,
                };
                reads.map_or(Ok(()), |reads| reads.attach(store, &mut result))?;
                let key = action.command.save(store, action.root)?;
                let filing = Filing { key, sharing: action.sharing, hint: None };
                store.put_result(filing, &action.command.cwd, &result, &calls.lineage)?;
                // Most often there is none. One that stays only makes the test run again.
                let _ = std::fs::remove_file(store.failed_test_mark(key));
                let _ = std::fs::remove_file(&failure_log);
                discard_kept(store, &store.failure_folder(&step.history_name()));
                engine.printed(&step, &result);
                running.finish(Status::Ran, usage);
                (TestEnding::Passed(Status::Ran), printed(store, &result)?)
            }
            ending => {
                outdate_passes(store, action.key)?;
                let file = log.keep(&failure_log)?;
                let output = ends(&file, file.metadata()?.len())?;
                if Some(ending) == skip.map(Ending::Exited) {
                    running.finish(Status::Ran, usage);
                    let text = String::from_utf8_lossy(&output);
                    (
                        TestEnding::Skipped(text.lines().last().unwrap_or_default().to_owned()),
                        output,
                    )
                } else {
                    let error =
                        engine.failure(&step, &action, Some(&site), ending, file, &calls)?;
                    running.finish(Status::Failed, usage);
                    (TestEnding::Failed(error), output)
                }
            }
        };
        Ok(TestResult { ending, wall, output, device: None })
    })
    .await
}

impl TestResult {
    fn at_once(ending: TestEnding, output: Vec<u8>) -> Self {
        Self { ending, wall: Duration::ZERO, output, device: None }
    }
}

fn outdate_passes(store: &Store, key: Digest) -> Result<()> {
    let mark = store.failed_test_mark(key);
    mark.parent().map(fs_err::create_dir_all).transpose()?;
    Ok(fs_err::write(mark, "")?)
}

/// A pass of `action`, and what it printed.
fn look_up(store: &Store, action: &Prepared) -> Result<Option<(Hit, Vec<u8>)>> {
    let Prepared { key, sharing, ref command, .. } = *action;
    if store.failed_test_mark(key).try_exists()? {
        return Ok(None);
    }
    let judge = &mut |result: &ActionResult, _| {
        let has_outputs = host::declared_outputs(result).keys().eq(&command.outputs);
        Ok(Verdict::plausible_if(
            has_outputs && host::is_unchanged(store, action.toolchain, result),
        ))
    };
    let (cwd, need, draft) = (&command.cwd, Need::Files, &Draft::NONE);
    let hit = store.find(&mut Query { key, cwd, sharing, need, judge, draft })?;
    hit.map(|hit| printed(store, &hit.result).map(|output| (hit, output))).transpose()
}

fn printed(store: &Store, result: &ActionResult) -> Result<Vec<u8>> {
    result.stdout.map_or(Ok(Vec::new()), |log| ends(store.reader(log)?, log.size))
}

/// The start and the end of the `size` bytes of `log`.
fn ends(mut log: impl Read, size: u64) -> Result<Vec<u8>> {
    let mut kept = Vec::new();
    if let Some(middle @ 1..) = size.checked_sub(2 * KEPT) {
        log.by_ref().take(KEPT).read_to_end(&mut kept)?;
        io::copy(&mut log.by_ref().take(middle), &mut io::sink())?;
        kept.extend(format!("\n[{middle} bytes left out]\n").bytes());
    }
    log.read_to_end(&mut kept)?;
    Ok(kept)
}

/// Waits until no other test that uses this store has a GPU, and holds others off. It polls, since
/// a thread that waits for a lock cannot be interrupted.
async fn gpu_turn(store: &Store) -> Result<File> {
    let lock =
        fs_err::OpenOptions::new().create(true).append(true).open(store.gpu_lock())?.into_file();
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
            Err(TryLockError::Error(cause)) => return Err(cause.into()),
        }
    }
}
