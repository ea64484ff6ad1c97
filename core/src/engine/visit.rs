//! Evaluates one node.
//!
//! A result from a remote cache is at first only a digest. Its files are fetched when an action
//! that must run, or an export, needs them; and if they cannot be had, its own action runs after all.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hbuild_exec::events::{Event, Listener, Step, StepEvent};
use hbuild_exec::threads::{joined, on_disk, on_disk_for_long};
use hbuild_store::completeness::Extent;
use hbuild_store::tree::path;
use hbuild_store::{Entry, Error, ErrorKind, Result, Store, TreeEditor, import, suggest};
use tokio::task::JoinSet;

use super::nodes::{ActionInfo, Nodes, Value};
use super::{Engine, command, test};
use crate::cache::Need;
use crate::graph::{NodeId, Op};
use crate::lifecycle::Policy;
use crate::task::{self, Task};

/// One evaluation of a node, whose inputs have been evaluated.
pub struct Visit {
    pub nodes: Arc<Nodes>,
    pub id: NodeId,
    /// Whether the node has a value already, and is to yield that value's files.
    pub is_revisit: bool,
}

impl Visit {
    pub fn engine(&self) -> &Arc<Engine> {
        &self.nodes.engine
    }

    pub fn label(&self) -> &str {
        self.nodes.graph.label(self.id)
    }

    pub fn need(&self) -> Need {
        if self.is_revisit { Need::Files } else { Need::Digests }
    }

    pub fn step(&self, kind: &str, subject: &str) -> Step {
        self.nodes.step(self.id, kind, subject)
    }

    /// Does `work`, which may read the inputs' folders but not their files. Of an input that is only a
    /// digest, the folders are downloaded if `work` misses any. If that fails, the input is made here.
    pub async fn read_inputs<T>(&self, work: impl Fn(&Store, &[Entry]) -> Result<T>) -> Result<T> {
        let cache = &self.engine().life.cache;
        let entries = self.entries();
        let absent = self.nodes.absent_inputs(self.id);
        let attempt = || on_disk(|| work(cache.store(), &entries));
        let lacks_folders = |done: &Result<T>| {
            !absent.is_empty() && done.as_ref().is_err_and(|error| error.kind == ErrorKind::Damaged)
        };
        let mut done = attempt().await;
        if lacks_folders(&done) {
            self.fetch_input_folders().await?;
            done = attempt().await;
        }
        if lacks_folders(&done) {
            self.complete_inputs().await?;
            done = attempt().await;
        }
        done
    }

    /// Downloads the folders of the inputs that are only digests, and says whether all are here.
    pub async fn fetch_input_folders(&self) -> Result<bool> {
        let absent = self.nodes.absent_inputs(self.id).into_iter();
        let trees = absent.filter_map(|input| Some(self.nodes.value(input)?.entry.clone()));
        self.engine().life.cache.fetch_all(trees.collect(), Extent::Folders).await
    }

    /// Brings the inputs' files into the store, and gives the critical path behind the node.
    pub async fn get_ready(&self) -> Result<Duration> {
        self.complete_inputs().await?;
        on_disk(|| self.nodes.critical_paths.behind(self.engine().life.store(), self.id)).await
    }

    /// What the inputs have yielded, in the order of [`Op::inputs`].
    fn entries(&self) -> Vec<Entry> {
        let inputs = self.nodes.graph.op(self.id).each_input();
        inputs.filter_map(|input| Some(self.nodes.value(input)?.entry.clone())).collect()
    }

    async fn complete_inputs(&self) -> Result<()> {
        // Tasks of their own, or a long chain of lost results would be as deep a stack.
        let mut tasks: JoinSet<_> = self
            .nodes
            .absent_inputs(self.id)
            .into_iter()
            .map(|id| self.nodes.clone().complete(id))
            .collect();
        while let Some(done) = tasks.join_next().await {
            joined(done)?;
        }
        Ok(())
    }

    /// Gets the files of `value`, which the node has yielded.
    pub async fn bring(self, value: &Value) -> Result<()> {
        let Some(info) = &value.action else {
            // Even for a path in a tree: only whole results are checked against their pins.
            return self.complete_inputs().await;
        };
        if let Op::Run(_) = self.nodes.graph.op(self.id) {
            let logs = [info.printed, info.device_calls, info.warnings].into_iter().flatten();
            let files = logs.map(|log| Entry::file(log, false)).chain([value.entry.clone()]);
            if self.engine().life.cache.fetch_all(files.collect(), Extent::Everything).await? {
                return Ok(());
            }
        }
        let message =
            format!("{} has given another result than the remote cache named", self.label());
        // Later keys hold the old digest, so with another the engine has to start over.
        let is_same = self.evaluate().await?.entry == value.entry;
        if is_same { Ok(()) } else { Err(Error::new(ErrorKind::Damaged, message)) }
    }

    pub async fn evaluate(self) -> Result<Value> {
        let graph = self.nodes.graph.clone();
        let label = graph.label(self.id);
        let value = match graph.op(self.id) {
            // Boxed, because thousands of nodes can wait at once and these futures are large.
            Op::Run(run) => Box::pin(command::build(self, run)).await,
            Op::Test(test) => Box::pin(test::run(self, test)).await,
            Op::Task(task, _) => Box::pin(self.run_task(task)).await,
            op => self.compute(op).await,
        };
        value.map_err(|error| error.with_label(label))
    }

    async fn run_task(&self, task: &Arc<dyn Task>) -> Result<Value> {
        let life = &self.engine().life;
        // A task that has no key, as for lack of a lock, is no step.
        task.key()?;
        let step = self.step(task.kind(), &task.subject());
        // A task that cannot name its pins says so when it runs.
        let pins: Vec<_> =
            task.materials().into_iter().flatten().map(|(material, _)| material).collect();
        life.listener.step(&step, StepEvent::Pins(&pins));
        let policy = Policy {
            upload: task.upload_policy(),
            need: self.need(),
            may_reuse: true,
            is_revisit: self.is_revisit,
        };
        let get_ready = || -> BoxFuture<_> { Box::pin(self.get_ready()) };
        let made =
            task::perform(life, step.clone(), task.clone(), self.entries(), policy, &get_ready)
                .await?;
        Ok(Value::of_action(
            &made,
            ActionInfo { pins, ..ActionInfo::new(&step, task::OUTPUT.to_owned(), made.id.key) },
        ))
    }

    /// Evaluates a node that is no action.
    async fn compute(&self, op: &Op) -> Result<Value> {
        let life = &self.engine().life;
        let entry = match op {
            Op::Source(source) => {
                let engine = self.engine().clone();
                let own = source.clone();
                let read = move || {
                    let watch = |folder: &Path| engine.edits.iter().for_each(|it| it.watch(folder));
                    import::watched_source(engine.life.store(), &own, &engine.ignores, &watch)
                };
                let import::Imported { entry, stamps } = on_disk_for_long(read).await?;
                life.listener.on(Event::SourceRead { path: &source.path, entry: &entry });
                return Ok(Value { stamps, ..Value::here(entry) });
            }
            Op::Warn(_) => {
                let file = &self.entries()[0];
                if file.digest().is_some_and(|text| text.size > 0) {
                    self.complete_inputs().await?;
                }
                on_disk(|| warn(life.store(), &*life.listener, self.label(), file)).await?;
                return Ok(Value::here(Entry::Dir(life.store().empty_tree())));
            }
            Op::Symlink(target) => Entry::Symlink(target.clone()),
            Op::Text { content, executable } => Entry::file(
                on_disk(|| life.store().put_bytes(content.as_bytes())).await?,
                *executable,
            ),
            Op::Merge(parts) => {
                let merge = |store: &Store, entries: &[Entry]| {
                    let mut tree = TreeEditor::new(store);
                    parts
                        .iter()
                        .zip(entries)
                        .try_for_each(|((at, _), entry)| tree.merge(at, entry))?;
                    tree.finish().map(Entry::Dir)
                };
                self.read_inputs(merge).await?
            }
            Op::Select(_, at) => {
                self.read_inputs(|store, trees| select(store, &trees[0], at)).await?
            }
            Op::CopyModes(_) => {
                self.read_inputs(|store, trees| store.with_modes_of(&trees[0], &trees[1])).await?
            }
            Op::DeviceCalls(run) => {
                let calls =
                    self.nodes.value(*run).and_then(|run| run.action.as_ref()?.device_calls);
                Entry::file(calls.unwrap_or(life.store().empty_tree()), false)
            }
            Op::Run(_) | Op::Test(_) | Op::Task(..) => unreachable!("actions are not computed"),
        };
        Ok(Value { is_here: self.nodes.absent_inputs(self.id).is_empty(), ..Value::here(entry) })
    }
}

/// Shows each line of `file` as a warning of the target `label`.
pub fn warn(store: &Store, listener: &dyn Listener, label: &str, file: &Entry) -> Result<()> {
    let Entry::File { digest, .. } = file else {
        return Err(Error::input(format!("cannot take warnings from a {}", file.noun())));
    };
    for line in String::from_utf8_lossy(&store.read(*digest)?).lines() {
        listener.on(Event::RuleWarning(&format!("{label}: {line}")));
    }
    Ok(())
}

fn select(store: &Store, tree: &Entry, path: &str) -> Result<Entry> {
    let Entry::Dir(tree) = tree else {
        return Err(Error::input(format!("cannot take `{path}` from a {}", tree.noun())));
    };
    if let Some((_, entry)) = store.resolve(*tree, path)?.found {
        return Ok(entry);
    }
    let error = Error::input(format!("there is no `{path}` in the tree that it is taken from"));
    let (folder, name) = path::split(path);
    let Some((_, Entry::Dir(folder))) = store.resolve(*tree, folder)?.found else {
        return Err(error);
    };
    Err(match suggest(name, store.directory(folder)?.entries.keys().map(String::as_str)) {
        Some(similar) => error.with_hint(format!("did you mean `{similar}`?")),
        None => error,
    })
}
