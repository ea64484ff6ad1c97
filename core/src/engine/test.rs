//! Tests: actions whose only result is that they passed.
//!
//! A pass is cached like any result. A failure or a skip never is, and once a test has failed here,
//! no earlier pass of the same action counts until it passes again.

use std::io::{self, Read};
use std::time::Duration;

use hbuild_exec::events::{Event, TestEnding, TestResult};
use hbuild_exec::gpu::Gpu;
use hbuild_exec::threads::{blocking, on_disk};
use hbuild_store::{Digest, Entry, ErrorKind, Result, Store};

use super::command::CommandAction;
use super::failure::write_log;
use super::nodes::Value;
use super::visit::Visit;
use crate::cache::Need;
use crate::graph::Test;
use crate::lifecycle::Action;

/// How many bytes of each end of a test's output a [`TestResult`] holds.
const KEPT: u64 = 32 * 1024;

pub async fn run(visit: Visit, test: &Test) -> Result<Value> {
    let life = &visit.engine().life;
    let gpu = match (test.gpu, test.run.toolchain) {
        (None, _) => Ok(None),
        (Some(_), None) => Err("a rule with no toolchain gets no GPU".to_owned()),
        (Some(vendor), _) => blocking(move || Ok(Gpu::find(vendor))).await?.map(Some),
    };
    let result = match gpu {
        Ok(gpu) => {
            let result = attempt(&visit, test, gpu.as_ref()).await?;
            TestResult { device: gpu.map(|gpu| gpu.description), ..result }
        }
        Err(reason) => ended(TestEnding::Skipped(reason), Duration::ZERO, Vec::new()),
    };
    life.listener.on(Event::Tested { label: visit.label(), result: &result });
    match result.ending {
        TestEnding::Failed(error) => Err(error),
        _ => Ok(Value::here(Entry::Dir(life.store().empty_tree()))),
    }
}

async fn attempt(visit: &Visit, test: &Test, gpu: Option<&Gpu>) -> Result<TestResult> {
    let life = &visit.engine().life;
    let action = CommandAction::new(visit, &test.run, Some(test), gpu).await?;
    let store = life.store();
    let key = action.key;
    let execution = match action.perform(Need::Files, !life.options.rerun_tests).await {
        Ok(Ok(pass)) => {
            if pass.has_run() {
                // Most often there are none. A mark that stays only makes the test run again.
                let _ = std::fs::remove_file(store.failed_test_mark(key));
                let _ = std::fs::remove_file(store.log_path(key)?);
            }
            let output = on_disk(|| ends(store, pass.result.stdout)).await?;
            let passed = ended(TestEnding::Passed(pass.status), pass.usage.wall, output);
            return Ok(TestResult { log: pass.result.stdout, ..passed });
        }
        Ok(Err(execution)) => execution,
        // The test was stopped, as for taking too much memory. An error with a label is an input's.
        Err(error) if error.kind == ErrorKind::Failed && error.label.is_none() => {
            action.failed()?;
            return Ok(ended(TestEnding::Failed(error), Duration::ZERO, Vec::new()));
        }
        Err(error) => return Err(error),
    };
    let log = on_disk(|| write_log(&action.request, key, &execution)).await?;
    let output = on_disk(|| ends(store, execution.result.stdout)).await?;
    let wall = execution.usage.wall;
    let printed = execution.result.stdout;
    let ending = match action.is_answer(execution.ending) {
        true => TestEnding::Skipped(
            String::from_utf8_lossy(&output).lines().last().unwrap_or_default().to_owned(),
        ),
        false => TestEnding::Failed(action.failure(*execution, log).await?),
    };
    Ok(TestResult { log: printed, ..ended(ending, wall, output) })
}

fn ended(ending: TestEnding, wall: Duration, output: Vec<u8>) -> TestResult {
    TestResult { ending, wall, output, log: None, device: None }
}

/// The start and the end of what a test printed.
fn ends(store: &Store, log: Option<Digest>) -> Result<Vec<u8>> {
    let log = log.unwrap_or(store.empty_tree());
    let size = log.size;
    let mut log = store.reader(log)?;
    let mut kept = Vec::new();
    if let Some(middle @ 1..) = size.checked_sub(2 * KEPT) {
        log.by_ref().take(KEPT).read_to_end(&mut kept)?;
        io::copy(&mut log.by_ref().take(middle), &mut io::sink())?;
        kept.extend(format!("\n[{middle} bytes left out]\n").bytes());
    }
    log.read_to_end(&mut kept)?;
    Ok(kept)
}
