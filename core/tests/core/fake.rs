//! An executor that needs no sandbox, and the three toy programs that it can run.
//!
//! `configure` copies the first line of `config` into a header. `make` puts that header in its writable
//! folder and calls `cc` on two sources. `cc` expands these lines, and copies all others:
//!
//! - `include NAME`: the first such file on the search path, or a failure if there is none.
//! - `defined NAME`: whether there is such a file, as `__has_include` asks.
//! - `listing`: the names in a folder.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hbuild_core::action::ActionResult;
use hbuild_core::nested::{Caller, Handled, Interceptor, Job, Title, Tools};
use hbuild_core::{Digest, Directory, Entry, Result, Store};
use hbuild_exec::events::{Running, Usage};
use hbuild_exec::observed::{ObservedInputs, Recorder, View};
use hbuild_exec::root::{ExecRoot, Toolchain};
use hbuild_exec::{
    Call, Declared, Execution, Executor, Outcome, Permit, Reply, Request, Resources, Work,
};
use hbuild_sandbox::{Access, Ending, Observer};

pub const SOURCES: [&str; 2] = ["a.c", "b.c"];
const SEARCH_PATH: [&str; 4] =
    ["/build/src/first", "/build/work", "/build/src/second", "/usr/include"];

/// The files that `cc` sees.
pub trait Files {
    fn read(&mut self, path: &str) -> Option<String>;
    fn list(&mut self, folder: &str) -> Vec<String>;
}

pub fn configure(config: Option<String>) -> String {
    config.unwrap_or_default().lines().next().unwrap_or_default().to_owned()
}

pub fn compile(files: &mut dyn Files, flag: &str, source: &str) -> Option<String> {
    let text = files.read(source)?;
    Some(format!("{flag}: {}", expand(files, &text, 3)?))
}

fn expand(files: &mut dyn Files, text: &str, depth: usize) -> Option<String> {
    let mut output = String::new();
    for line in text.lines() {
        let mut find =
            |name| SEARCH_PATH.iter().find_map(|folder| files.read(&format!("{folder}/{name}")));
        output += &match line.split_once(' ') {
            Some(("include", name)) if depth > 0 => {
                find(name).and_then(|text| expand(files, &text, depth - 1))?
            }
            Some(("defined", name)) => find(name).is_some().to_string(),
            None if line == "listing" => files.list("/build/src/second").join(","),
            _ => line.to_owned(),
        };
    }
    Some(output)
}

/// Makes one cached step of each call of `cc`.
pub struct Compilers;

impl Tools for Compilers {}

impl Interceptor for Compilers {
    fn programs(&self, _: &Store, _: Digest) -> Result<Vec<String>> {
        Ok(vec!["/usr/bin/cc".to_owned()])
    }

    fn handle<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Handled>> {
        Box::pin(async move {
            let title = Title { kind: "cc".to_owned(), gpu: None, subject: caller.args[1].clone() };
            let job = Job {
                title: title.clone(),
                args: caller.args.clone(),
                env: caller.env.clone(),
                outputs: vec![object(&caller.args[1])],
                ..Job::default()
            };
            let finished = caller.run(job).await?.expect("every call can be cached");
            caller.deliver(&title, finished, &Default::default()).await.map(Handled::Exited)
        })
    }
}

fn object(source: &str) -> String {
    format!("/build/out/{source}.o")
}

pub struct Fake;

#[async_trait]
impl Executor for Fake {
    async fn admit(&self, _: Resources) -> Permit {
        Permit::default()
    }

    async fn execute(&self, request: &Request, _: Resources, _: Permit) -> Result<Outcome> {
        let Request { store, command, .. } = request;
        let running = Running::start(&request.listener, &request.step);
        let (ending, result, trace) = match &request.work {
            Work::Declared(declared) => {
                let output = match command.args[0].as_str() {
                    "configure" => {
                        let header = configure(read(store, declared.root, "/build/src/config"));
                        let header = Entry::file(store.put_bytes(header.as_bytes())?, false);
                        let folder = Directory::new([("config.h".to_owned(), header)].into());
                        Some(Entry::Dir(store.put_directory(&folder)?))
                    }
                    _ => make(request, declared).await?,
                };
                let ending = Ending::Exited(output.is_none().into());
                let outputs = declared.output.clone().zip(output).into_iter().collect();
                (ending, ActionResult { outputs, ..ActionResult::default() }, None)
            }
            Work::Observed { view, overlay } => {
                let inputs = ObservedInputs::new(view.clone(), overlay.clone(), &command.cwd)?;
                let mut files = Traced { recorder: Recorder::new(inputs, &command.cwd)?, view };
                let source = &command.args[1];
                let text =
                    compile(&mut files, &command.env["FLAG"], &format!("/build/src/{source}"));
                if let Some(text) = &text {
                    files.recorder.access(object(source).as_ref(), Access::Create)?;
                    std::fs::write(files.private(&object(source)), text)?;
                }
                let ending = Ending::Exited(text.is_none().into());
                let (result, trace) =
                    files.recorder.finish(ending, command)?.expect("it can be cached");
                (ending, result, Some(trace))
            }
        };
        let execution = Execution { ending, usage: Usage::default(), result, trace, files: None };
        Ok(Outcome::Ran(running, Box::new(execution)))
    }
}

async fn make(request: &Request, declared: &Declared) -> Result<Option<Entry>> {
    let store = &request.store;
    let tree = declared.toolchain.unwrap();
    let toolchain = Toolchain::materialize(store, tree, Duration::MAX)?;
    let root =
        Arc::new(ExecRoot::new(store, declared.root, Some(toolchain), declared.writable.clone())?);
    std::fs::copy(root.host("/build/configured/config.h"), root.host("/build/work/config.h"))?;
    let calls = declared.calls.clone().unwrap();
    let view =
        Arc::new(View::new(store.clone(), root.clone(), declared.root, tree, calls.tools())?);
    for source in SOURCES {
        let call = Call {
            process: None,
            program: "/usr/bin/cc".to_owned(),
            args: vec!["cc".to_owned(), source.to_owned()],
            env: request.command.env.clone(),
            cwd: request.command.cwd.clone(),
            umask: 0o022,
            streams: Arc::new([(); 3].map(|()| std::fs::File::create("/dev/null").unwrap().into())),
        };
        if !matches!(calls.clone().handle(call, view.clone()).await?, Reply::Exit(0)) {
            return Ok(None);
        }
    }
    root.import(store, "/build/out").map(Some)
}

fn read(store: &Store, tree: Digest, path: &str) -> Option<String> {
    let blob = store.entry_at(tree, path).unwrap()?.digest()?;
    Some(String::from_utf8(store.read(blob).unwrap()).unwrap())
}

/// What a traced sandbox shows: each use of a path is reported first, and writable folders are private.
struct Traced<'a> {
    recorder: Recorder,
    view: &'a View,
}

impl Traced<'_> {
    fn private(&self, path: &str) -> PathBuf {
        self.recorder.private().join(&path[1..])
    }
}

impl Files for Traced<'_> {
    fn read(&mut self, path: &str) -> Option<String> {
        self.recorder.access(Path::new(path), Access::Inspect).unwrap();
        match path.starts_with("/build/work/") {
            true => std::fs::read_to_string(self.private(path)).ok(),
            false => read(&self.view.store, self.view.root, path),
        }
    }

    fn list(&mut self, folder: &str) -> Vec<String> {
        self.recorder.access(Path::new(folder), Access::List).unwrap();
        let store = &self.view.store;
        let tree = store.entry_at(self.view.root, folder).unwrap().and_then(|it| it.digest());
        store.directory(tree.unwrap()).unwrap().entries.keys().cloned().collect()
    }
}
