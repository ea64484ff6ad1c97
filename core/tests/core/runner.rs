//! A remote cache that a test can reach into, and runners that build chains of tasks through it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
use hbuild_core::remote_api::RemoteCache;
use hbuild_core::{
    ActionCache, Digest, DigestFunction, Engine, EngineParts, Entry, Event, Goal, Graph, Listener,
    Op, Options, PublicKey, Result, SecretKey, Status, StepEvent, Store, Task, TaskContext,
    TreeEditor, Trust, UploadPolicy, Verdict,
};
use prost::Message;
use tempfile::TempDir;

/// It serves results whether or not it has their blobs.
#[derive(Default)]
pub struct Memory {
    pub results: Mutex<BTreeMap<Digest, ActionResult>>,
    pub blobs: Mutex<BTreeMap<Digest, Vec<u8>>>,
}

impl Memory {
    pub fn holds(&self, content: &str) -> bool {
        self.blobs.lock().unwrap().values().any(|blob| blob == content.as_bytes())
    }

    pub fn lose(&self, content: &str) {
        assert!(self.holds(content));
        self.blobs.lock().unwrap().retain(|_, blob| blob != content.as_bytes());
    }

    pub fn put(&self, data: Vec<u8>) -> Digest {
        let digest = DigestFunction::Blake3.hash(&data);
        self.blobs.lock().unwrap().insert(digest, data);
        digest
    }

    pub fn edit_results(&self, edit: impl FnMut(&mut ActionResult)) {
        self.results.lock().unwrap().values_mut().for_each(edit);
    }
}

#[async_trait]
impl RemoteCache for Memory {
    fn name(&self) -> &str {
        "memory"
    }

    fn function(&self) -> DigestFunction {
        DigestFunction::Blake3
    }

    fn is_writable(&self) -> bool {
        true
    }

    async fn is_reachable(&self) -> bool {
        true
    }

    async fn result(&self, key: Digest) -> Option<Vec<u8>> {
        self.results.lock().unwrap().get(&key).map(Message::encode_to_vec)
    }

    async fn put_results(&self, results: &[(Digest, Vec<u8>)]) -> Vec<bool> {
        let decoded =
            results.iter().map(|(key, data)| (*key, ActionResult::decode(&data[..]).unwrap()));
        self.results.lock().unwrap().extend(decoded);
        vec![true; results.len()]
    }

    async fn download(&self, store: &Arc<Store>, blobs: &[Digest]) -> Result<Vec<Digest>> {
        let held = self.blobs.lock().unwrap();
        let arrives = |blob: &Digest| {
            held.get(blob).is_some_and(|data| store.put_bytes(data).unwrap() == *blob)
        };
        Ok(blobs.iter().copied().filter(|blob| !arrives(blob)).collect())
    }

    async fn upload(&self, store: &Arc<Store>, blobs: &[Digest]) -> Vec<Digest> {
        self.blobs
            .lock()
            .unwrap()
            .extend(blobs.iter().map(|blob| (*blob, store.read(*blob).unwrap())));
        Vec::new()
    }
}

/// Yields a folder whose `inner/text` is its input's, followed by `adds`. Its key is its name.
#[derive(Clone)]
pub struct Append {
    pub name: &'static str,
    pub adds: &'static str,
    pub upload: UploadPolicy,
    /// A step to run inside it, whose text comes first.
    pub nested: Option<Box<Append>>,
}

pub fn append(name: &'static str) -> Append {
    Append { name, adds: name, upload: UploadPolicy::Whole, nested: None }
}

fn text(store: &Store, tree: &Entry) -> Result<String> {
    let Entry::Dir(tree) = tree else { panic!("not a folder") };
    let Some(Entry::File { digest, .. }) = store.entry_at(*tree, "inner/text")? else {
        panic!("no text")
    };
    Ok(String::from_utf8(store.read(digest)?).unwrap())
}

/// The name of a task whose result can be checked, as a download's can.
pub const PINNED: &str = "pinned";

impl Task for Append {
    fn kind(&self) -> &'static str {
        self.name
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn upload_policy(&self) -> UploadPolicy {
        self.upload
    }

    fn check(&self, store: &Store, output: &Entry) -> Result<Verdict> {
        Ok(match self.name {
            PINNED if text(store, output)? == PINNED => Verdict::Proven,
            PINNED => Verdict::Wrong,
            _ => Verdict::Plausible,
        })
    }

    fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let store = context.store();
        let nested =
            self.nested.clone().map(|task| context.run(Arc::new(*task), Vec::new())).transpose()?;
        let before: String =
            nested.iter().chain(inputs).map(|input| text(store, input)).collect::<Result<_>>()?;
        let mut tree = TreeEditor::new(store);
        tree.insert(
            "inner/text",
            Entry::file(store.put_bytes((before + self.adds).as_bytes())?, false),
        )?;
        tree.finish().map(Entry::Dir)
    }
}

/// Keeps the kind of each step that ran, and its subject if it has one.
#[derive(Default)]
pub struct Ran(Mutex<Vec<String>>);

impl Ran {
    pub fn steps(&self) -> String {
        self.0.lock().unwrap().join(" ")
    }
}

impl Listener for Ran {
    fn on(&self, event: Event) {
        if let Event::Step(step, StepEvent::Finished(Status::Ran, _)) = event {
            self.0
                .lock()
                .unwrap()
                .push(format!("{} {}", step.kind, step.subject).trim().to_owned());
        }
    }
}

/// The parts of an engine that catches no calls.
pub fn parts(cache: ActionCache, listener: Arc<dyn Listener>) -> EngineParts {
    let options = Options::new(2, 1 << 30);
    EngineParts {
        cache: Arc::new(cache),
        options,
        listener,
        interceptor: Arc::new(()),
        remote_executor: None,
    }
}

/// A machine with a store of its own.
pub struct Runner {
    pub folder: TempDir,
    pub cache: Option<Arc<Memory>>,
    /// A secret key in PEM.
    pub signer: Option<String>,
    pub trusted: Option<Vec<PublicKey>>,
}

impl Runner {
    pub fn new(cache: &Arc<Memory>) -> Self {
        let folder = TempDir::new().unwrap();
        let cache = Some(cache.clone());
        Self { folder, cache, signer: None, trusted: None }
    }

    pub fn signing(self, key: &SecretKey) -> Self {
        Self { signer: Some(key.to_pem()), ..self }
    }

    pub fn trusting(self, keys: &[&SecretKey]) -> Self {
        Self { trusted: Some(keys.iter().map(|key| key.public()).collect()), ..self }
    }

    pub fn store(&self) -> Store {
        Store::open(self.folder.path(), DigestFunction::Blake3).unwrap()
    }

    fn action_cache(&self, store: Arc<Store>) -> ActionCache {
        let keys = self.trusted.clone().map(FromIterator::from_iter);
        let cache = ActionCache::new(store, Trust { keys, ..Trust::default() });
        let signer = self.signer.as_deref().map(|pem| SecretKey::from_pem(pem).unwrap());
        match self.cache.clone() {
            Some(remote) => cache.with_remote(remote, signer).unwrap(),
            None => cache,
        }
    }

    /// Builds each task on the one before, with a merge between them that reads both its folders.
    /// Of a pinned task, only a path is taken.
    /// Gives the last one's text, and the steps that ran.
    pub fn build(&self, chain: &[Append]) -> (String, String) {
        let mut graph = Graph::default();
        let mut inputs = Vec::new();
        let mut add = |op| graph.add("//:test".into(), op);
        let link = add(Op::Symlink("text".to_owned()));
        for task in chain {
            let output = add(Op::Task(Arc::new(task.clone()), inputs));
            let part = match task.name {
                PINNED => ("inner".to_owned(), add(Op::Select(output, "inner".to_owned()))),
                _ => (String::new(), output),
            };
            inputs = vec![add(Op::Merge(vec![part, ("inner/link".to_owned(), link)]))];
        }
        let store = Arc::new(self.store());
        let ran = Arc::new(Ran::default());
        let goals = [Goal { node: inputs[0], export: Some(self.folder.path().join("out")) }];
        let build = Engine::new(parts(self.action_cache(store.clone()), ran.clone()))
            .build(Arc::new(graph), &goals);
        let built = tokio::runtime::Runtime::new().unwrap().block_on(build);
        assert!(built.errors.is_empty(), "{:?}", built.errors);
        (text(&store, &Entry::Dir(built.trees[0].unwrap())).unwrap(), ran.steps())
    }
}
