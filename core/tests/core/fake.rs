//! An executor that needs no sandbox, and the four toy programs that it can run.
//!
//! `configure` writes a header from the first line of `config` and the names in the folder `globbed`.
//! `make` puts that header in its writable folder, and calls `gen`, then `cc` on two sources. `gen`
//! writes another header from a module, a listing and a variable. `cc` expands these lines, and copies
//! all others:
//!
//! - `include NAME`: the first such file on the search path, or a failure if there is none.
//! - `defined NAME`: whether there is such a file, as `__has_include` asks.
//! - `size NAME`: its size, which it learns without opening the file.
//! - `listing`: the names in a folder.
//!
//! `cc` is a script, and what it writes also depends on its interpreter, which it never opens.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hbuild_core::action::{ActionResult, Command};
use hbuild_core::nested::{Caller, Handled, Interceptor, Job, Title, Tools};
use hbuild_core::{Digest, Entry, Result, Store};
use hbuild_exec::events::{Running, Usage};
use hbuild_exec::observed::{ObservedInputs, Recorder, Trace, Tracker, View, Watcher};
use hbuild_exec::root::{ExecRoot, Toolchain};
use hbuild_exec::{
    Call, CallHandler, Declared, Execution, Executor, Outcome, Permit, Reply, Request, Resources,
    Work,
};
use hbuild_sandbox::{Access, Ending};

pub const SOURCES: [&str; 2] = ["a.c", "b.c"];
pub const COMPILER: &str = "/usr/bin/cc";
pub const INTERPRETER: &str = "/usr/lib/loader";
const SEARCH_PATH: [&str; 5] =
    ["/build/src/first", "/build/work", "/build/src/second", "/usr/local/include", "/usr/include"];
const MODULE_PATH: [&str; 2] = ["/build/src", "/usr/lib"];

/// The files that a program sees.
pub trait Files {
    /// The content of a file, of which the program learns as much as `access` shows.
    fn get(&mut self, path: &str, access: Access) -> Option<String>;
    /// The same, where it makes no system call.
    fn peek(&mut self, path: &str) -> Option<String>;
    fn list(&mut self, folder: &str) -> Vec<String>;
}

pub fn configure(files: &mut dyn Files) -> String {
    let config = files.get("/build/src/config", Access::Read).unwrap_or_default();
    let sources =
        SOURCES.map(|it| files.get(&format!("/build/src/{it}"), Access::Exists).is_some());
    let globbed = files.list("/build/src/globbed").join(",");
    format!("{}\n{globbed} {sources:?}", config.lines().next().unwrap_or_default())
}

pub fn generate(files: &mut dyn Files, variable: &str) -> String {
    let module = MODULE_PATH.iter().find_map(|it| files.get(&format!("{it}/module"), Access::Read));
    format!("{module:?}/{}/{variable}", files.list("/build/src/first").join(","))
}

pub fn compile(files: &mut dyn Files, flag: &str, source: &str) -> Option<String> {
    files.get(COMPILER, Access::Execute)?;
    let interpreter = files.peek(INTERPRETER)?;
    let text = files.get(source, Access::Read)?;
    Some(format!("{flag} {interpreter}: {}", expand(files, &text, 3)?))
}

fn expand(files: &mut dyn Files, text: &str, depth: usize) -> Option<String> {
    let mut output = String::new();
    for line in text.lines() {
        let mut find = |name, access| {
            SEARCH_PATH.iter().find_map(|folder| files.get(&format!("{folder}/{name}"), access))
        };
        output += &match line.split_once(' ') {
            Some(("include", name)) if depth > 0 => {
                find(name, Access::Read).and_then(|text| expand(files, &text, depth - 1))?
            }
            Some(("defined", name)) => find(name, Access::Exists).is_some().to_string(),
            Some(("size", name)) => format!("{:?}", find(name, Access::Stat).map(|it| it.len())),
            None if line == "listing" => files.list("/build/src/second").join(","),
            _ => line.to_owned(),
        };
    }
    Some(output)
}

/// Makes one cached step of each call.
pub struct Compilers;

impl Tools for Compilers {}

impl Interceptor for Compilers {
    fn has_compilers(&self, _: &Store, _: Digest) -> Result<bool> {
        Ok(true)
    }

    fn is_compiler(&self, _: &Store, _: Digest, real_path: &str) -> Result<bool> {
        Ok(real_path == COMPILER)
    }

    fn handle<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Handled>> {
        Box::pin(async move {
            let [kind, subject] = [0, 1].map(|at| caller.args[at].clone());
            let title = Title { kind, gpu: None, subject };
            let job = Job {
                title: title.clone(),
                args: caller.args.clone(),
                env: caller.env.clone(),
                ..Job::default()
            };
            let finished = caller.run(job).await?.expect("every call can be cached");
            caller.deliver(&title, finished, &Default::default()).await.map(Handled::Exited)
        })
    }
}

pub struct Fake;

#[async_trait]
impl Executor for Fake {
    async fn admit(&self, _: Resources) -> Permit {
        Permit::default()
    }

    async fn execute(&self, request: &Request, _: Resources, _: Permit) -> Result<Outcome> {
        let command = &request.command;
        let running = Running::start(&request.listener, &request.step);
        let (has_passed, result, trace) = match &request.work {
            Work::Declared(declared) => run_declared(request, declared).await?,
            Work::Observed { view, overlay, .. } => {
                let inputs = ObservedInputs::new(view.clone(), overlay.clone(), command)?;
                let recorder = Recorder::new(inputs, command)?;
                let writable = recorder.private().to_owned();
                let mut files =
                    Traced { watcher: &*recorder, store: &view.store, root: view.root, writable };
                let name = &command.args[1];
                let made = match command.args[0].as_str() {
                    "gen" => Some((
                        format!("/build/work/{name}"),
                        generate(&mut files, &command.env["VARIABLE"]),
                    )),
                    _ => compile(&mut files, &command.env["FLAG"], &format!("/build/src/{name}"))
                        .map(|object| (format!("/build/out/{name}.o"), object)),
                };
                made.iter().for_each(|(path, text)| files.write(path, text));
                let (result, trace) =
                    recorder.finish(command, ActionResult::default())?.expect("it can be cached");
                (made.is_some(), result, trace)
            }
        };
        let ending = Ending::Exited((!has_passed).into());
        let execution =
            Execution { ending, usage: Usage::default(), result, trace: Some(trace), files: None };
        Ok(Outcome::Ran(running, Box::new(execution)))
    }
}

async fn run_declared(
    request: &Request,
    declared: &Declared,
) -> Result<(bool, ActionResult, Trace)> {
    let Request { store, command, .. } = request;
    let tree = declared.toolchain.unwrap();
    let toolchain = Toolchain::materialize(store, tree, Duration::MAX)?;
    let root =
        Arc::new(ExecRoot::new(store, declared.root, Some(toolchain), declared.writable.clone())?);
    let tools = declared.tools.clone().unwrap();
    let tracker = Tracker::new(store.clone(), tools.clone(), command, declared.root, root.clone())?;
    let mut files =
        Traced { watcher: &*tracker, store, root: declared.root, writable: root.host("/") };
    let mut has_passed = true;
    if let Some(calls) = &declared.calls {
        let header = files.get("/build/configured/config.h", Access::Read).unwrap();
        files.write("/build/work/config.h", &header);
        let view = View::new(store.clone(), root.clone(), declared.root, tree, tools)?;
        let view = Arc::new(view.watched_by(Some(tracker.clone())));
        for args in [["gen", "gen.h"], ["cc", SOURCES[0]], ["cc", SOURCES[1]]] {
            has_passed = has_passed && call(calls, &view, command, args).await?;
        }
    } else {
        let header = configure(&mut files);
        files.write("/build/out/config.h", &header);
    }
    let mut result = ActionResult::default();
    result.outputs.insert("/build/out".to_owned(), root.import(store, "/build/out")?);
    let trace = tracker.finish(&result)?;
    Ok((has_passed, result, trace))
}

async fn call(
    calls: &Arc<dyn CallHandler>,
    view: &Arc<View>,
    command: &Command,
    args: [&str; 2],
) -> Result<bool> {
    let variable = if args[0] == "gen" { "VARIABLE" } else { "FLAG" };
    let call = Call {
        process: None,
        program: format!("/usr/bin/{}", args[0]),
        args: args.map(str::to_owned).into(),
        generator: (args[0] == "gen").then(|| "gen".to_owned()),
        env: BTreeMap::from([(variable.to_owned(), command.env[variable].clone())]),
        cwd: command.cwd.clone(),
        umask: 0o022,
        streams: Arc::new([(); 3].map(|()| std::fs::File::create("/dev/null").unwrap().into())),
    };
    Ok(matches!(calls.clone().handle(call, view.clone()).await?, Reply::Exit(0)))
}

/// What a traced sandbox shows: each use of a path is reported first.
struct Traced<'a> {
    watcher: &'a dyn Watcher,
    store: &'a Store,
    root: Digest,
    /// The host folder that holds the writable ones.
    writable: PathBuf,
}

impl Traced<'_> {
    fn write(&mut self, path: &str, text: &str) {
        self.watcher.access(0, path, Access::Create).unwrap();
        std::fs::write(self.writable.join(&path[1..]), text).unwrap();
    }
}

impl Files for Traced<'_> {
    fn get(&mut self, path: &str, access: Access) -> Option<String> {
        self.watcher.access(0, path, access).unwrap();
        self.peek(path)
    }

    fn peek(&mut self, path: &str) -> Option<String> {
        if ["/build/work/", "/build/out/"].iter().any(|folder| path.starts_with(folder)) {
            return std::fs::read_to_string(self.writable.join(&path[1..])).ok();
        }
        let blob = self.store.entry_at(self.root, path).unwrap()?.digest()?;
        Some(String::from_utf8(self.store.read(blob).unwrap()).unwrap())
    }

    fn list(&mut self, folder: &str) -> Vec<String> {
        self.watcher.access(0, folder, Access::List).unwrap();
        let Some(Entry::Dir(tree)) = self.store.entry_at(self.root, folder).unwrap() else {
            return Vec::new();
        };
        self.store.directory(tree).unwrap().entries.keys().cloned().collect()
    }
}
