//! The compiler calls of a build as `compile_commands.json` has them, with paths of the host.
//!
//! A source of the workspace is named where it is. Other inputs are copied to a folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hbuild_core::tree::path;
use hbuild_core::{
    Entry, Event, Graph, Listener, NodeId, Op, Result, Run, StepEvent, Store, TreeEditor, lock,
    materialize, text,
};
use serde::Serialize;

const SOURCES: [&str; 11] = ["C", "S", "c", "c++", "cc", "cpp", "cu", "cxx", "hip", "ii", "s"];
/// Options whose path can follow in the same word.
const JOINED: [&str; 7] = ["-I", "-idirafter", "-include", "-iquote", "-isystem", "-L", "@"];

/// One entry of `compile_commands.json`.
#[derive(Clone, Serialize)]
pub struct CompileCommand {
    directory: String,
    file: String,
    arguments: Vec<String>,
}

/// The reader of events that keeps compiler calls, by label.
#[derive(Default)]
pub struct CallRecorder(Mutex<BTreeMap<Arc<str>, Vec<Call>>>);

/// A call as its sandbox saw it.
struct Call {
    args: Vec<String>,
    cwd: String,
}

/// The compiler calls of one target.
pub struct TargetCalls {
    calls: Vec<Call>,
    /// The target's actions.
    runs: Vec<Run>,
}

impl Listener for CallRecorder {
    fn on(&self, event: Event<'_>) {
        if let Event::Step(step, StepEvent::Call { args, cwd }) = event {
            let call = Call { args: args.to_vec(), cwd: cwd.to_owned() };
            lock(&self.0).entry(step.label.clone()).or_default().push(call);
        }
    }
}

impl CallRecorder {
    /// The calls of the build of `goals`.
    pub fn take(&self, graph: &Graph, goals: impl IntoIterator<Item = NodeId>) -> Vec<TargetCalls> {
        let nodes = graph.needed_by(goals);
        let target = |(label, calls): (Arc<str>, _)| {
            let run = |node: &NodeId| match graph.op(*node) {
                Op::Run(run) if *graph.label(*node) == label => Some(Run::clone(run)),
                _ => None,
            };
            TargetCalls { calls, runs: nodes.iter().filter_map(run).collect() }
        };
        std::mem::take(&mut *lock(&self.0)).into_iter().map(target).collect()
    }
}

impl TargetCalls {
    /// The nodes whose files [`translate`] takes from the store.
    pub fn inputs(&self) -> impl Iterator<Item = NodeId> {
        self.runs.iter().flat_map(|run| &run.inputs).map(|(_, node)| *node)
    }
}

/// The entries for `targets`, sorted by file. `entries` holds the output of each node whose files
/// are in `store`, and those that the calls read are copied below `copies`.
pub fn translate(
    store: &Store,
    graph: &Graph,
    entries: &[Option<Entry>],
    targets: &[TargetCalls],
    copies: &Path,
) -> Result<Vec<CompileCommand>> {
    let mut commands = BTreeMap::new();
    for (number, TargetCalls { calls, runs }) in targets.iter().enumerate() {
        let places = Places::new(store, graph, entries, runs, copies.join(number.to_string()))?;
        for command in calls.iter().flat_map(|call| places.translate(&call.args, &call.cwd)) {
            commands.insert((command.file.clone(), command.arguments.clone()), command);
        }
    }
    Ok(commands.into_values().collect())
}

/// Where the sandbox's paths are on the host, for one target.
struct Places {
    /// The workspace's own files and folders, by their places in the sandbox.
    sources: BTreeMap<String, PathBuf>,
    copies: PathBuf,
    toolchain: Option<PathBuf>,
}

impl Places {
    fn new(
        store: &Store,
        graph: &Graph,
        entries: &[Option<Entry>],
        runs: &[Run],
        copies: PathBuf,
    ) -> Result<Self> {
        let mut places = Self { sources: BTreeMap::new(), copies, toolchain: None };
        let mut tree = TreeEditor::new(store);
        for run in runs {
            for (at, node) in &run.inputs {
                match (graph.op(*node), &entries[node.index()]) {
                    (Op::Source(source), _) => places.add_source(at, &source.root, &source.path),
                    // Where two actions have different files at one path, either will do.
                    (_, Some(entry)) => _ = tree.merge(at, entry),
                    _ => {}
                }
            }
            tree.make_folder(&run.cwd)?;
            if let Some(Some(Entry::Dir(toolchain))) =
                run.toolchain.map(|node| &entries[node.index()])
                && places.toolchain.is_none()
            {
                places.toolchain = Some(materialize::toolchain(store, *toolchain, Duration::ZERO)?);
            }
        }
        materialize::export(store, tree.finish()?, &places.copies)?;
        Ok(places)
    }

    /// If `lib/a.c` lies at `/build/workspace/lib/a.c`, then `/build/workspace` stands for the root.
    fn add_source(&mut self, at: &str, root: &Path, source: &Path) {
        let own = format!("/{}", text::encode(source));
        let host = root.join(source);
        self.sources.insert(at.to_owned(), host.components().collect());
        if let Some(top) = at.strip_suffix(&own).filter(|top| top.len() > "/build".len()) {
            self.sources.entry(top.to_owned()).or_insert_with(|| root.to_owned());
        }
    }

    fn host(&self, at: &str) -> String {
        let at = path::normalize(at);
        let below = |top: &Path, rest: &str| top.join(text::decode(rest.trim_start_matches('/')));
        let source =
            self.sources.iter().rev().find_map(|(top, host)| match path::below(top, &at)? {
                "" => Some(host.clone()),
                rest => Some(below(host, rest)),
            });
        let tops = [&self.copies].into_iter().chain(&self.toolchain);
        let mut all: Vec<_> = source.into_iter().chain(tops.map(|top| below(top, &at))).collect();
        let found = all.iter().position(|it| it.exists()).unwrap_or(0);
        all.swap_remove(found).to_string_lossy().into_owned()
    }

    /// One entry for each source that the call compiles.
    fn translate(&self, args: &[String], cwd: &str) -> Vec<CompileCommand> {
        let is_source = |word: &str| {
            !word.starts_with('-')
                && word.rsplit_once('.').is_some_and(|(_, end)| SOURCES.contains(&end))
        };
        let takes_path = |option: &str| {
            option.is_empty()
                || JOINED.contains(&option)
                || (option.starts_with("--") && option.ends_with('='))
        };
        let word = |word: &String| match word.find('/').map(|slash| word.split_at(slash)) {
            _ if is_source(word) => self.host(&path::join(cwd, word)),
            Some((option, at)) if takes_path(option) => format!("{option}{}", self.host(at)),
            _ => word.clone(),
        };
        let mut arguments: Vec<_> = args.iter().map(word).collect();
        if let Some(toolchain) = &self.toolchain {
            arguments.push(format!("--sysroot={}", toolchain.display()));
        }
        // The headers of `deps`, which the sandbox merges into the toolchain's.
        let prefixes = self.copies.join("opt").read_dir().into_iter().flatten().flatten();
        let mut prefixes: Vec<_> = prefixes.map(|prefix| prefix.path()).collect();
        prefixes.sort();
        prefixes.extend(["usr/local", "usr"].map(|prefix| self.copies.join(prefix)));
        let folders = prefixes.iter().map(|prefix| prefix.join("include")).filter(|it| it.is_dir());
        arguments.extend(folders.map(|folder| format!("-idirafter{}", folder.display())));

        let directory = self.host(cwd);
        let directory = if Path::new(&directory).is_dir() { directory } else { self.host("/") };
        let command = CompileCommand { directory, file: String::new(), arguments };
        let files = args.iter().skip(1).filter(|word| is_source(word)).map(word);
        files.map(|file| CompileCommand { file, ..command.clone() }).collect()
    }
}
