//! Work that hbuild does itself, such as downloading or unpacking, cached like any other action.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hbuild_sandbox::Ending;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::sync::watch;

use hbuild_exec::events::{Event, Listener, Running, Step, StepEvent, Usage};
use hbuild_exec::threads::{blocking, on_disk};
use hbuild_exec::{Declared, Execution, Executor, Outcome, Permit, Request, Resources, Work};
use hbuild_store::action::{ActionResult, Command, ResultId, UploadPolicy};
use hbuild_store::{Directory, Entry, Error, Material, Result, Store, lock};

use crate::cache::{ActionCache, CachedResult, Lineage, Need, Verdict};
use crate::lifecycle::{Action, Done, Lifecycle, Policy};

pub const OUTPUT: &str = "/out";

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
    /// Whether its result is its first input with some changes, so that each file there stems from the
    /// one at the same path.
    fn edits_first_input(&self) -> bool {
        false
    }
    /// What it occupies while it runs.
    fn cost(&self) -> TaskCost {
        TaskCost::Core
    }
    /// How much of its result goes to a remote cache.
    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Whole
    }
    /// Checks a result from a remote cache, whose files are in `store`, against what pins it.
    fn check(&self, _store: &Store, _output: &Entry) -> Result<Verdict> {
        Ok(Verdict::Plausible)
    }
    /// What it takes from outside the workspace, each with a task that fetches only that.
    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        Ok(Vec::new())
    }
    /// All of the task as text, if the analysis cache may keep it.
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
    life: Arc<Lifecycle>,
    step: Step,
    runtime: Handle,
    is_abandoned: watch::Sender<bool>,
    lineage: Mutex<Lineage>,
}

impl TaskContext {
    /// The store.
    pub fn store(&self) -> &Store {
        self.life.store()
    }

    /// The build's listener, for warnings and counts of downloaded bytes.
    pub fn listener(&self) -> &dyn Listener {
        &*self.life.listener
    }

    /// Fails once nobody waits for this task any more. Long loops should ask often.
    pub fn check_stopped(&self) -> Result<()> {
        if *self.is_abandoned.borrow() { Err(Error::stopped()) } else { Ok(()) }
    }

    /// Looks up or runs another task, as a step of its own, and blocks until it ends.
    pub fn run(&self, task: Arc<dyn Task>, inputs: Vec<Entry>) -> Result<Entry> {
        self.check_stopped()?;
        self.listener().on(Event::Expected(1));
        let step = Step::new(self.step.label.clone(), task.kind(), task.subject());
        let step = Step { parent: Some(self.step.id), ..step };
        self.listener().step(&step, StepEvent::Needs(&[]));
        let policy = Policy {
            upload: task.upload_policy(),
            need: Need::Files,
            may_reuse: true,
            is_revisit: false,
        };
        let get_ready = || -> BoxFuture<_> { Box::pin(async { Ok(Duration::ZERO) }) };
        let mut is_abandoned = self.is_abandoned.subscribe();
        let made = self.runtime.block_on(async {
            tokio::select! {
                biased;
                _ = is_abandoned.wait_for(|is_so| *is_so) => Err(Error::stopped()),
                made = perform(&self.life, step, task, inputs, policy, &get_ready) => made,
            }
        })?;
        lock(&self.lineage).add(made.id, &made.origin);
        Ok(made.result.outputs[OUTPUT].clone())
    }
}

/// Does [`Action::get_ready`] for a task.
pub type GetReady<'a> = dyn Fn() -> BoxFuture<'a, Result<Duration>> + Sync + 'a;

/// Looks up or runs `task`. Its result has the output [`OUTPUT`].
pub async fn perform<'a>(
    life: &Arc<Lifecycle>,
    step: Step,
    task: Arc<dyn Task>,
    inputs: Vec<Entry>,
    policy: Policy,
    get_ready: &'a GetReady<'a>,
) -> Result<Box<CachedResult>> {
    let command = command(&*task)?;
    let names = (0..).map(|position: u32| position.to_string());
    let root = Directory::new(names.zip(inputs.clone()).collect());
    let root = on_disk(|| life.store().put_directory(&root)).await?;
    let work = Work::Declared(Declared::new(root, Some(OUTPUT.to_owned())));
    let request = life.request(step.clone(), command, work);
    let context = Arc::new(TaskContext {
        life: life.clone(),
        step,
        runtime: Handle::current(),
        is_abandoned: watch::Sender::new(false),
        lineage: Mutex::default(),
    });
    match life.perform(&request, policy, &TaskAction { task, inputs, context, get_ready }).await? {
        Done::Succeeded(made) => Ok(made),
        _ => Err(Error::host("a bug in hbuild: a task ended with neither a result nor an error")),
    }
}

/// A task on its inputs. It is its own executor, since it runs on a thread of this process.
struct TaskAction<'a> {
    task: Arc<dyn Task>,
    inputs: Vec<Entry>,
    context: Arc<TaskContext>,
    get_ready: &'a GetReady<'a>,
}

#[async_trait]
impl Action for TaskAction<'_> {
    fn check(&self, result: &ActionResult, is_foreign: bool) -> Result<Verdict> {
        match result.outputs.get(OUTPUT) {
            Some(output) if is_foreign => self.task.check(self.context.store(), output),
            output => Ok(Verdict::plausible_if(output.is_some())),
        }
    }

    async fn get_ready(&self) -> Result<Duration> {
        (self.get_ready)().await
    }

    fn own_executor(&self) -> Option<&dyn Executor> {
        Some(self)
    }

    fn complete(&self, _: &mut ActionResult) -> Result<Lineage> {
        Ok(std::mem::take(&mut *lock(&self.context.lineage)))
    }
}

#[async_trait]
impl Executor for TaskAction<'_> {
    async fn admit(&self, resources: Resources) -> Permit {
        let life = &self.context.life;
        match self.task.cost() {
            TaskCost::Core => life.local.admit(resources).await,
            TaskCost::Network => life.downloads.acquire(resources.priority, 0).await,
            TaskCost::Waiting => Permit::default(),
        }
    }

    async fn execute(&self, request: &Request, _: Resources, permit: Permit) -> Result<Outcome> {
        let task = self.task.clone();
        let inputs = self.inputs.clone();
        let context = self.context.clone();
        let running = Running::start(&request.listener, &request.step);
        blocking(move || {
            let _permit = permit;
            let before = thread_cpu();
            let output = context.check_stopped().and_then(|()| task.run(&context, &inputs));
            let usage = Usage { cpu: thread_cpu().saturating_sub(before), ..Usage::default() };
            let result = match output {
                Ok(output) => result_with(output),
                Err(error) => return Err(running.fail(error, usage)),
            };
            let execution =
                Execution { ending: Ending::Exited(0), usage, result, trace: None, files: None };
            Ok(Outcome::Ran(running, Box::new(execution)))
        })
        .await
    }
}

/// The task's thread goes on when the future that waits for it is dropped, so it has to be told.
impl Drop for TaskAction<'_> {
    fn drop(&mut self) {
        self.context.is_abandoned.send_replace(true);
    }
}

fn result_with(output: Entry) -> ActionResult {
    ActionResult { outputs: [(OUTPUT.to_owned(), output)].into(), ..ActionResult::default() }
}

fn command(task: &dyn Task) -> Result<Command> {
    let args =
        ["hbuild-builtin", task.kind()].map(str::to_owned).into_iter().chain(task.key()?).collect();
    let outputs = [OUTPUT.to_owned()].into();
    Ok(Command {
        args,
        cwd: "/".to_owned(),
        outputs,
        is_pinned: task.is_pinned(),
        ..Command::default()
    })
}

impl ActionCache {
    /// What the store holds as the result of `task`, which takes no inputs.
    pub fn result_of(&self, task: &dyn Task) -> Result<Option<Entry>> {
        let key = command(task)?.key(self.store().function(), self.store().empty_tree());
        Ok(self.find_stored(key, "/")?.and_then(|mut result| result.outputs.remove(OUTPUT)))
    }

    /// Records `output`, which the caller has made sure of, as the result of such a task.
    pub fn put_result_of(&self, task: &dyn Task, output: Entry) -> Result<()> {
        let key = self.store().put_action(&command(task)?, self.store().empty_tree())?;
        let id = ResultId { key, upload: task.upload_policy(), manifest: None };
        self.record(id, "/", &result_with(output), &Lineage::default())
    }
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
