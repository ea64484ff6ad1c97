//! A store and an engine to run tasks in, and readable views of what they yield.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use hbuild_core::{
    ActionCache, Digest, DigestFunction, Engine, EngineParts, Entry, Error, ErrorKind, Event, Goal,
    Graph, Listener, Op, Options, Result, Status, StepEvent, Store, Task, TaskContext, TreeEditor,
    Trust,
};
use hbuild_toolchains::{
    AptRequest, Fetcher, Lock, LockOptions, Request, Settings, apt_packages, update_lock,
};
use tempfile::TempDir;

pub struct Bench {
    pub store: Arc<Store>,
    pub events: Arc<Events>,
    pub folder: TempDir,
}

#[derive(Default)]
pub struct Events {
    /// The kind and subject of each step that ran.
    pub ran: Mutex<Vec<String>>,
    pub warnings: Mutex<Vec<String>>,
    pub bytes: AtomicU64,
}

impl Listener for Events {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Step(step, StepEvent::Finished(Status::Ran, _)) if step.kind != "given" => {
                self.ran.lock().unwrap().push(format!("{} {}", step.kind, step.subject));
            }
            Event::Downloaded(bytes) => _ = self.bytes.fetch_add(bytes, Ordering::Relaxed),
            Event::Warning(message) | Event::RuleWarning(message) => {
                self.warnings.lock().unwrap().push(message.to_owned());
            }
            _ => {}
        }
    }
}

/// Yields an entry that is stored already.
struct Given(Entry);

impl Task for Given {
    fn kind(&self) -> &'static str {
        "given"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec![format!("{:?}", self.0)])
    }

    fn run(&self, _: &TaskContext, _: &[Entry]) -> Result<Entry> {
        Ok(self.0.clone())
    }
}

impl Bench {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store =
            Arc::new(Store::open(&folder.path().join("store"), DigestFunction::Blake3).unwrap());
        Self { store, events: Arc::default(), folder }
    }

    pub fn run(&self, task: Arc<dyn Task>, inputs: &[Entry]) -> Result<Entry> {
        self.run_until(task, inputs, std::future::pending())
    }

    /// Cancels the build once `stop` is ready, and waits for the task to end.
    pub fn run_until(
        &self,
        task: Arc<dyn Task>,
        inputs: &[Entry],
        stop: impl Future<Output = ()>,
    ) -> Result<Entry> {
        let mut graph = Graph::default();
        let mut add = |op| graph.add("//:test".into(), op);
        let inputs = inputs
            .iter()
            .map(|entry| add(Op::Task(Arc::new(Given(entry.clone())), Vec::new())))
            .collect();
        let node = add(Op::Task(task, inputs));
        let goals = [Goal { node: add(Op::Merge(vec![("out".to_owned(), node)])), export: None }];
        let engine = Engine::new(EngineParts {
            cache: Arc::new(self.cache()),
            options: Options::new(2, 1 << 30),
            listener: self.events.clone(),
            interceptor: Arc::new(()),
            remote_executor: None,
        });
        let built = tokio::runtime::Runtime::new().unwrap().block_on(async {
            tokio::select! {
                built = engine.build(Arc::new(graph), &goals) => Ok(built),
                () = stop => Err(Error::stopped()),
            }
        })?;
        match built.errors.into_iter().next() {
            Some(error) => Err(error),
            None => Ok(self.store.entry_at(built.trees[0].unwrap(), "out")?.unwrap()),
        }
    }

    pub fn cache(&self) -> ActionCache {
        ActionCache::new(self.store.clone(), Trust::default())
    }

    /// The steps that ran since this was last asked, sorted.
    pub fn ran(&self) -> Vec<String> {
        let mut steps = std::mem::take(&mut *self.events.ran.lock().unwrap());
        steps.sort();
        steps
    }

    pub fn file(&self, content: impl AsRef<[u8]>) -> Entry {
        Entry::file(self.store.put_bytes(content.as_ref()).unwrap(), false)
    }

    /// A tree of `name=content`, `name*=content` (executable), `name -> target` and `name/` (empty).
    pub fn tree(&self, lines: &[&str]) -> Entry {
        let mut tree = TreeEditor::new(&self.store);
        for line in lines {
            match (line.split_once('='), line.split_once(" -> ")) {
                (Some((name, content)), _) => {
                    let file = Entry::file(
                        self.store.put_bytes(content.as_bytes()).unwrap(),
                        name.ends_with('*'),
                    );
                    tree.insert(name.trim_end_matches('*'), file).unwrap();
                }
                (_, Some((name, target))) => {
                    tree.insert(name, Entry::Symlink(target.to_owned())).unwrap()
                }
                _ => tree.make_folder(line).unwrap(),
            }
        }
        Entry::Dir(tree.finish().unwrap())
    }

    /// The reverse of [`Bench::tree`].
    pub fn list(&self, tree: &Entry) -> Vec<String> {
        let mut lines = Vec::new();
        let mut visit = |at: &str, entry: &Entry| {
            lines.extend(match entry {
                Entry::File { executable, .. } => {
                    Some(format!("{at}{}={}", if *executable { "*" } else { "" }, self.text(entry)))
                }
                Entry::Symlink(target) => Some(format!("{at} -> {target}")),
                Entry::Dir(tree) => (tree.size == 0).then(|| format!("{at}/")),
            });
            Ok(())
        };
        self.store.walk(digest(tree), &mut visit).unwrap();
        lines
    }

    pub fn text(&self, file: &Entry) -> String {
        String::from_utf8_lossy(&self.store.read(digest(file)).unwrap()).into_owned()
    }

    /// Where `at` leads in `tree`, through symlinks.
    pub fn resolve(&self, tree: &Entry, at: &str) -> Option<String> {
        self.store.resolve(digest(tree), at).unwrap().found.map(|(real, _)| real)
    }

    pub fn lock_path(&self) -> PathBuf {
        self.folder.path().join("hbuild.lock")
    }

    pub fn lock_text(&self) -> String {
        std::fs::read_to_string(self.lock_path()).unwrap()
    }

    pub fn lock(
        &self,
        fetcher: &Arc<Fetcher>,
        requests: &[(&str, &AptRequest)],
        options: LockOptions,
    ) -> Result<Vec<String>> {
        let requests: Vec<_> = requests
            .iter()
            .map(|&(label, request)| (label.to_owned(), Request::Apt(request.clone())))
            .collect();
        let changes = update_lock(&self.lock_path(), fetcher, &requests, options, &())?;
        Ok(changes.iter().map(ToString::to_string).collect())
    }

    /// Locks one request of any kind, for `//:a`.
    pub fn pin(
        &self,
        fetcher: &Arc<Fetcher>,
        request: Request,
        update: bool,
    ) -> Result<Vec<String>> {
        let requests = [("//:a".to_owned(), request)];
        let options = LockOptions { update, prune: true, cache: None };
        let changes = update_lock(&self.lock_path(), fetcher, &requests, options, &())?;
        Ok(changes.iter().map(ToString::to_string).collect())
    }

    /// The name and version of each pin in the lock.
    pub fn pins(&self) -> Vec<String> {
        let pin = |line: &str| {
            Some(line.strip_prefix("  [\"")?.split("\", \"").take(2).collect::<Vec<_>>().join(" "))
        };
        let mut pins: Vec<_> = self.lock_text().lines().filter_map(pin).collect();
        pins.sort();
        pins
    }

    pub fn install(
        &self,
        fetcher: &Arc<Fetcher>,
        label: &str,
        request: &AptRequest,
    ) -> Result<Entry> {
        self.run(apt_packages(fetcher, &Lock::load(&self.lock_path())?, label, request)?, &[])
    }
}

pub fn digest(entry: &Entry) -> Digest {
    match entry {
        Entry::File { digest, .. } | Entry::Dir(digest) => *digest,
        Entry::Symlink(_) => panic!("a symlink has no digest"),
    }
}

/// Settings that allow no upstream.
pub fn local() -> Settings {
    Settings { mirrors_only: true, ..Settings::default() }
}

pub fn strings(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.to_owned()).collect()
}

/// Asserts an error of this kind that says all of `parts`, and returns all that it says.
#[track_caller]
pub fn fails<T>(outcome: Result<T, Error>, kind: ErrorKind, parts: &[&str]) -> String {
    let Err(error) = outcome else { panic!("it succeeded, but should have said {parts:?}") };
    let said = format!(
        "{error}\n{}\n{}",
        error.output.as_deref().unwrap_or(""),
        error.hint.as_deref().unwrap_or("")
    );
    assert!(
        error.kind == kind && parts.iter().all(|part| said.contains(part)),
        "expected {kind:?} {parts:?}, got {:?}: {said}",
        error.kind
    );
    said
}
