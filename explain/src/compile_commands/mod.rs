//! The compiler calls of a build as `compile_commands.json` has them, with paths of the host.
//!
//! A source of the workspace is named where it is. Other inputs are copied to a folder.

mod gpu;
mod nvcc;
mod places;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use hbuild_core::tree::path;
use hbuild_core::{Entry, Event, Graph, Listener, NodeId, Op, Result, Run, StepEvent, Store, lock};
use serde::Serialize;

use self::places::Places;

const SOURCES: [&str; 11] = ["C", "S", "c", "c++", "cc", "cpp", "cu", "cxx", "hip", "ii", "s"];
/// Options that name a folder of headers, in the same word or the next.
const HEADER_FOLDERS: [&str; 4] = ["-I", "-idirafter", "-iquote", "-isystem"];
/// Other options whose path can follow in the same word.
const JOINED: [&str; 2] = ["-include", "-L"];

/// One entry of `compile_commands.json`.
#[derive(Clone, Serialize)]
pub struct CompileCommand {
    directory: String,
    file: String,
    arguments: Vec<String>,
}

/// The reader of events that keeps compiler calls, by label.
#[derive(Default)]
pub struct CallRecorder(Mutex<BTreeMap<Arc<str>, TargetCalls>>);

/// A call as its sandbox saw it.
struct Call {
    args: Vec<String>,
    cwd: String,
}

/// The compiler calls of one target.
#[derive(Default)]
pub struct TargetCalls {
    calls: Vec<Call>,
    /// The files that the calls have read in writable folders, by path.
    read: BTreeMap<String, Entry>,
    /// The target's actions.
    runs: Vec<Run>,
}

impl Listener for CallRecorder {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Step(step, StepEvent::Call { args, cwd }) => {
                let call = Call { args: args.to_vec(), cwd: cwd.to_owned() };
                lock(&self.0).entry(step.label.clone()).or_default().calls.push(call);
            }
            Event::Step(step, StepEvent::CallRead { at, file }) => {
                lock(&self.0)
                    .entry(step.label.clone())
                    .or_default()
                    .read
                    .insert(at.to_owned(), file.clone());
            }
            _ => {}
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
            TargetCalls { runs: nodes.iter().filter_map(run).collect(), ..calls }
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
    graph: &Arc<Graph>,
    entries: &[Option<Entry>],
    targets: &[TargetCalls],
    copies: &Path,
) -> Result<Vec<CompileCommand>> {
    let mut commands = BTreeMap::new();
    for (number, target) in targets.iter().enumerate() {
        let places = Places::new(store, graph, entries, target, copies.join(number.to_string()))?;
        for command in target.calls.iter().flat_map(|call| commands_of(call, &places)) {
            commands.insert((command.file.clone(), command.arguments.clone()), command);
        }
    }
    Ok(commands.into_values().collect())
}

/// One entry for each source that the call compiles.
fn commands_of(Call { args, cwd }: &Call, places: &Places) -> Vec<CompileCommand> {
    let args = with_options_files(args, |file| places.read(&path::join(cwd, file)));
    let sources = Vec::from_iter(args.iter().skip(1).filter(|word| is_source(word)));
    let mut args = match path::split(&args[0]).1 {
        "nvcc" => nvcc::as_clang(&args),
        _ => args.clone(),
    };
    args.extend(gpu::options(&args, |at| places.has(at)));

    let mut arguments = with_host_paths(&args, cwd, places);
    // A header that configure has written beside a source is not beside the user's file.
    let beside =
        sources.iter().filter_map(|file| places.copy(path::split(&path::join(cwd, file)).0));
    arguments.extend(beside.map(|folder| format!("-iquote{folder}")));
    arguments.extend(places.system_options());
    let directory = places.folders(cwd).into_iter().next().unwrap_or_else(|| places.host("/"));
    let command = CompileCommand { directory, file: String::new(), arguments };
    let files = sources.into_iter().map(|file| places.host(&path::join(cwd, file)));
    files.map(|file| CompileCommand { file, ..command.clone() }).collect()
}

fn is_source(word: &str) -> bool {
    !word.starts_with('-') && word.rsplit_once('.').is_some_and(|(_, end)| SOURCES.contains(&end))
}

/// `args`, with the words of each response file in its place, since those hold paths too.
fn with_options_files(args: &[String], read: impl Fn(&str) -> Option<String>) -> Vec<String> {
    let mut all = Vec::<String>::new();
    for word in args {
        let is_nvccs = all.last().is_some_and(|last| last == "--options-file" || last == "-optf");
        let file = if is_nvccs { Some(word.as_str()) } else { word.strip_prefix('@') };
        match file.and_then(&read) {
            Some(text) => {
                all.truncate(all.len() - usize::from(is_nvccs));
                all.extend(hbuild_offload::response_file_words(&text));
            }
            None => all.push(word.clone()),
        }
    }
    all
}

fn with_host_paths(args: &[String], cwd: &str, places: &Places) -> Vec<String> {
    let takes_path = |option: &str| {
        option.is_empty()
            || JOINED.contains(&option)
            || option.starts_with("--") && option.ends_with('=')
    };
    let mut arguments = Vec::new();
    let mut rest = args.iter();
    while let Some(word) = rest.next() {
        let for_headers =
            HEADER_FOLDERS.iter().find_map(|option| Some((option, word.strip_prefix(option)?)));
        if let Some((option, joined)) = for_headers {
            let folder =
                if joined.is_empty() { rest.next().map_or("", String::as_str) } else { joined };
            let folders = places.folders(&path::join(cwd, folder));
            arguments.extend(folders.iter().map(|folder| format!("{option}{folder}")));
            continue;
        }
        let is_file = is_source(word) || arguments.last().is_some_and(|last| last == "-include");
        arguments.push(match word.find('/').map(|slash| word.split_at(slash)) {
            _ if is_file => places.file(cwd, word),
            Some((option, at)) if takes_path(option) => format!("{option}{}", places.host(at)),
            _ => word.clone(),
        });
    }
    arguments
}
