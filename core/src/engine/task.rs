//! Work that hbuild does itself, such as downloading or unpacking, cached like any other action.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;

use super::nodes::{Inputs, Value, Visit};
use super::{Claim, Engine, blocking, stopped};
use crate::action::{ActionResult, BEHAVIOUR_VERSION, Command, PINNED_SALT};
use crate::memo::Facts;
use crate::sharing::{Filing, Lineage, Need, Origin, Query};
use crate::store::Draft;
use crate::store::lock;
use crate::{
    Directory, Entry, ErrorKind, Listener, Material, Note, Result, Sharing, Status, Step, Store,
    Usage, Verdict,
};

const OUTPUT: &str = "/out";

/// A built-in action. Its result must follow from its kind, its key and its inputs alone.
pub trait Task: Send + Sync {
    /// The kind of step, such as `fetch`.
    fn kind(&self) -> &'static str;
    /// What it works on, for progress.
    fn subject(&self) -> String;
    /// All else that decides the result. An error here fails the step.
    fn key(&self) -> Result<Vec<String>>;
    /// Whether it only fetches what its key names by hash. Every release of hbuild then finds its
    /// result under one key, so neither the key nor the result may ever change.
    fn is_pinned(&self) -> bool {
        false
    }
    /// What it occupies while it runs.
    fn cost(&self) -> TaskCost {
        TaskCost::Core
    }
    /// How much of its result goes to a remote cache.
    fn sharing(&self) -> Sharing {
        Sharing::Whole
    }
    /// Checks a result from a remote cache, whose files are in `store`, against what pins it.
    fn check(&self, _store: &Store, _output: &Entry) -> Result<Verdict> {
        Ok(Verdict::Plausible)
    }
    /// What it takes from outside the workspace, each with a task that fetches only that.
    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        Ok(Vec::new())
    }
    /// All of the task as text, if a memo may keep it. See [`Memo::review`](crate::Memo::review).
    fn saved(&self) -> Option<String> {
        None
    }
    /// Does the work, on a thread that may block.
    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry>;
}

/// What a running task occupies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskCost {
    /// One core of the budget.
    Core,
    /// One of a few network connections.
    Network,
    /// Nothing. Only such a task may wait for others, through [`TaskContext::run`].
    Waiting,
}

/// What a running task can use. It can be shared among the task's threads.
pub struct TaskContext {
    engine: Arc<Engine>,
    step: Step,
    runtime: Handle,
    abandoned: Arc<AtomicBool>,
    lineage: Mutex<Lineage>,
}

impl TaskContext {
    /// The store.
    pub fn store(&self) -> &Store {
        &self.engine.store
    }

    /// The build's listener, for warnings and counts of downloaded bytes.
    pub fn listener(&self) -> &dyn Listener {
        &*self.engine.listener
    }

    /// Fails once nobody waits for this task any more. Long loops should ask often.
    pub fn check_stopped(&self) -> Result<()> {
        let stop =
            self.abandoned.load(Ordering::Relaxed) || self.engine.stopped.load(Ordering::Relaxed);
        if stop { Err(stopped()) } else { Ok(()) }
    }

    /// Looks up or runs another task, as a step of its own, and blocks until it ends.
    pub fn run(&self, task: Arc<dyn Task>, inputs: Vec<Entry>) -> Result<Entry> {
        self.check_stopped()?;
        self.listener().expect(1);
        let visit = Visit {
            id: Step::reserve(1),
            parent: Some(self.step.id),
            label: self.step.label.clone(),
            needs: Vec::new(),
            place: None,
            need: Need::Files,
            is_first: true,
        };
        let (value, filing, origin) =
            self.runtime.block_on(run(&self.engine, visit, task, Inputs::here(inputs)))?;
        lock(&self.lineage).add(filing, &origin);
        Ok(value.entry)
    }
}

/// Tells a task's thread when the future that waits for it is dropped.
struct Waiter(Arc<AtomicBool>);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub async fn run(
    engine: &Arc<Engine>,
    visit: Visit,
    task: Arc<dyn Task>,
    inputs: Inputs,
) -> Result<(Value, Filing, Origin)> {
    let step = visit.step(task.kind(), task.subject());
    let command = command(&*task)?;
    let root = Directory::new(
        (0..).map(|position: u32| position.to_string()).zip(inputs.entries.clone()).collect(),
    );
    let salt = salt(&*task);
    let save =
        move |store: &Store| command.save_with_salt(store, store.put_directory(&root)?, salt);
    let key = engine.on_disk(save).await?;
    engine.keyed(&step, &visit, key, None);
    let mut facts = Facts::new(&step, OUTPUT, key);
    if step.parent.is_none() {
        // A task that cannot name its pins says so when it runs.
        facts.pins = task.materials().into_iter().flatten().map(|(material, _)| material).collect();
        engine.listener.noted(&step, Note::Pins(&facts.pins));
    }

    let _alone = engine.exclusive(key).await;
    let (filing, is_repeat) =
        (Filing { key, sharing: task.sharing(), hint: None }, engine.must_rerun(key));
    let look_up = async || {
        let (task, need) = (task.clone(), visit.need);
        let look_up = move |store: &Store| {
            let judge = &mut |result: &ActionResult, is_checkable| match result.outputs.get(OUTPUT)
            {
                Some(output) if is_checkable => task.check(store, output),
                output => Ok(Verdict::plausible_if(output.is_some())),
            };
            let (sharing, draft) = (filing.sharing, &Draft::NONE);
            store.find(&mut Query { key, cwd: "/", sharing, need, judge, draft })
        };
        if is_repeat { Ok(None) } else { engine.on_disk(look_up).await }
    };
    let (mut hit, mut turn) = (look_up().await?, None);
    if hit.is_none() {
        engine.allow_run(&step)?;
        inputs.complete().await?;
        turn = engine.try_turn(key);
        if turn.is_none() {
            turn = Some(engine.turn(&step, key).await);
            hit = look_up().await?;
        }
    }
    engine.looked_up(&step, &visit, hit.as_ref().map(|hit| hit.status));
    if let Some(hit) = hit {
        engine.yielded(&step, key, hit.status, &hit.result.outputs);
        let entry = hit.result.outputs[OUTPUT].clone();
        let value = Value { entry, is_here: hit.is_here, action: Some(facts) };
        return Ok((value, filing, hit.origin));
    }

    let claim = Claim::New(visit.behind(engine).await?);
    let held = match task.cost() {
        TaskCost::Core => (Some(engine.budget.acquire(claim, 0).await), None),
        TaskCost::Network => (None, engine.network.clone().acquire_owned().await.ok()),
        TaskCost::Waiting => (None, None),
    };

    let waiter = Waiter(Arc::default());
    let context = TaskContext {
        engine: engine.clone(),
        step: step.clone(),
        runtime: Handle::current(),
        abandoned: waiter.0.clone(),
        lineage: Mutex::default(),
    };
    blocking(move || {
        // This thread frees them, so that the next task need not wait for the scheduler to wake.
        let _held = (turn, held);
        context.check_stopped()?;
        let (running, before) = (context.engine.start(step.clone()), thread_cpu());
        let entry = task.run(&context, &inputs.entries).and_then(|entry| {
            let result = ActionResult {
                outputs: [(OUTPUT.to_owned(), entry.clone())].into(),
                ..ActionResult::default()
            };
            let lineage = std::mem::take(&mut *lock(&context.lineage));
            context.store().put_result(filing, "/", &result, &lineage)?;
            context.engine.yielded(&step, key, Status::Ran, &result.outputs);
            Ok((Value { action: Some(facts), ..Value::here(entry) }, filing, lineage.origin))
        });
        let usage = Usage { cpu: thread_cpu().saturating_sub(before), ..Usage::default() };
        match &entry {
            Ok(_) => running.finish(Status::Ran, usage),
            Err(error) if matches!(error.kind, ErrorKind::Stopped | ErrorKind::Damaged) => {}
            Err(_) => running.finish(Status::Failed, usage),
        }
        entry
    })
    .await
}

fn command(task: &dyn Task) -> Result<Command> {
    let args =
        ["hbuild-builtin", task.kind()].map(str::to_owned).into_iter().chain(task.key()?).collect();
    let outputs = [OUTPUT.to_owned()].into();
    Ok(Command { args, cwd: "/".to_owned(), outputs, ..Command::default() })
}

fn salt(task: &dyn Task) -> u32 {
    if task.is_pinned() { PINNED_SALT } else { BEHAVIOUR_VERSION }
}

impl Store {
    /// What this store holds as the result of `task`, which takes no inputs.
    pub fn result_of(&self, task: &dyn Task) -> Result<Option<Entry>> {
        let key = command(task)?.key_with_salt(self, self.empty_tree(), salt(task));
        let result = self.result(key, "/")?;
        Ok(result.and_then(|mut result| result.outputs.remove(OUTPUT)))
    }

    /// Records `output`, which the caller has made sure of, as the result of such a task.
    pub fn put_result_of(&self, task: &dyn Task, output: Entry) -> Result<()> {
        let key = command(task)?.save_with_salt(self, self.empty_tree(), salt(task))?;
        let outputs = [(OUTPUT.to_owned(), output)].into();
        let result = ActionResult { outputs, ..ActionResult::default() };
        self.put_result(
            Filing { key, sharing: task.sharing(), hint: None },
            "/",
            &result,
            &Lineage::default(),
        )
    }
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
