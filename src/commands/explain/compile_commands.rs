//! `hbuild compile-commands`: the compiler calls of some targets, with paths of the host.
//!
//! The targets' actions run once more, so that their calls are seen; the calls themselves are hits.
//! A source of the workspace is named where it is. Other inputs are copied below `hbuild-out`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    Entry, Error, Event, Goal, Graph, Listener, Op, Result, Run, Store, TreeEditor, text,
};
use serde::Serialize;

use crate::args::Flags;
use crate::commands::{Outcome, Project, blocking, build};
use crate::release::Relay;
use crate::settings::sharing::Sharing;
use crate::ui::{self, Progress};
use crate::{outputs, settings};

const SOURCES: [&str; 11] = ["C", "S", "c", "c++", "cc", "cpp", "cu", "cxx", "hip", "ii", "s"];
/// Options whose path can follow in the same word.
const JOINED: [&str; 7] = ["-I", "-idirafter", "-include", "-iquote", "-isystem", "-L", "@"];

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Where to write it [default: compile_commands.json in the workspace's root]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Targets
    #[arg(value_name = "LABEL", required = true)]
    labels: Vec<String>,
}

#[derive(Serialize)]
struct Call {
    directory: String,
    file: String,
    arguments: Vec<String>,
}

pub async fn run(flags: Flags, args: Args, progress: Arc<Progress>) -> Result<Outcome> {
    if flags.no_offload {
        return Err(Error::input("with `--no-offload`, hbuild sees no compiler calls")
            .with_hint("leave the flag out"));
    }
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (analysis, store, root) = blocking(move || {
        let Project { workspace, analysis, remote, .. } =
            Project::load(&flags, &args.labels, &listener)?;
        let sharing = Sharing::gather(&flags, &remote, &workspace.root, &*listener)?;
        let store = sharing.apply(settings::open_store(&flags)?, listener)?;
        Ok((analysis, Arc::new(store), workspace.root))
    })
    .await?;

    let (relay, graph) = (Relay::new(&progress, false), Arc::new(analysis.graph));
    let engine = build::engine(&own_flags, store.clone(), relay.clone());
    engine.repeat(analysis.targets.iter().map(|(label, _)| label.to_string()));
    let goals: Vec<_> =
        analysis.targets.iter().map(|(_, node)| Goal { node: *node, export: None }).collect();
    let built = engine.build(graph.clone(), &goals).await;
    progress.on(Event::UploadsPending(0));

    // An editor is most needed while the build is broken, so the calls up to a failure are kept.
    blocking(move || {
        let (calls, mut entries) = (relay.take_calls(), BTreeMap::new());
        let copies = outputs::own_file(&root, "compile:inputs", &*progress)?;
        let nodes = graph.needed_by(goals.iter().map(|goal| goal.node));
        for (number, (label, calls)) in calls.into_iter().enumerate() {
            let runs = nodes.iter().filter(|node| **graph.label(**node) == *label);
            let runs = runs.filter_map(|node| {
                if let Op::Run(run) = graph.op(*node) { Some(&**run) } else { None }
            });
            let places =
                Places::new(&store, &graph, &built.entries, runs, copies.join(number.to_string()))?;
            for call in calls.iter().flat_map(|(args, cwd)| places.translate(args, cwd)) {
                entries.insert((call.file.clone(), call.arguments.clone()), call);
            }
        }
        let mut outcome = Outcome { errors: built.errors, ..Outcome::default() };
        if entries.is_empty() && outcome.errors.is_empty() {
            progress.warn("these targets called no GCC, Clang or nvcc on a source");
        }
        if !entries.is_empty() || outcome.errors.is_empty() {
            let file =
                args.output.map_or(Ok(root.join("compile_commands.json")), std::path::absolute)?;
            let json = serde_json::to_string_pretty(&Vec::from_iter(entries.values()));
            let json = json.map_err(|cause| Error::host(cause.to_string()))?;
            fs_err::write(&file, json + "\n").map_err(|cause| Error::input(cause.to_string()))?;
            progress.say(&format!("Wrote {}", ui::count(entries.len(), "command")));
            outcome.folders.push(file);
        }
        Ok(outcome)
    })
    .await
}

/// Where the sandbox's paths are on the host, for one target.
struct Places {
    /// The workspace's own files and folders, by their places in the sandbox.
    sources: BTreeMap<String, PathBuf>,
    copies: PathBuf,
    toolchain: Option<PathBuf>,
}

impl Places {
    fn new<'a>(
        store: &Store,
        graph: &Graph,
        entries: &[Option<Entry>],
        runs: impl Iterator<Item = &'a Run>,
        copies: PathBuf,
    ) -> Result<Self> {
        let (mut places, mut tree) =
            (Self { sources: BTreeMap::new(), copies, toolchain: None }, TreeEditor::new(store));
        for run in runs {
            for (at, node) in &run.inputs {
                match (graph.op(*node), &entries[node.index()]) {
                    (Op::Source(source), _) => places.add_source(at, &source.root, &source.path),
                    // Where two actions have different files at one path, either will do.
                    (_, Some(entry)) if store.fetch(entry)? => _ = tree.merge(at, entry),
                    _ => {}
                }
            }
            tree.make_folder(&run.cwd)?;
            if let Some(Some(Entry::Dir(toolchain))) =
                run.toolchain.map(|node| &entries[node.index()])
                && places.toolchain.is_none()
            {
                places.toolchain = Some(store.toolchain_folder(*toolchain)?);
            }
        }
        store.export(tree.finish()?, &places.copies)?;
        Ok(places)
    }

    /// A source that keeps its path below some folder makes that folder stand for the workspace.
    fn add_source(&mut self, at: &str, root: &Path, source: &Path) {
        let (own, host) = (format!("/{}", text::encode(source)), root.join(source));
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
    fn translate(&self, args: &[String], cwd: &str) -> Vec<Call> {
        let is_source = |word: &str| {
            !word.starts_with('-')
                && word.rsplit_once('.').is_some_and(|(_, end)| SOURCES.contains(&end))
        };
        let word = |word: &String| match word.split_at(word.find('/').unwrap_or(word.len())) {
            _ if is_source(word) => self.host(&path::join(cwd, word)),
            (option, at)
                if !at.is_empty()
                    && (option.is_empty()
                        || JOINED.contains(&option)
                        || (option.starts_with("--") && option.ends_with('='))) =>
            {
                format!("{option}{}", self.host(at))
            }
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
        let files = args.iter().skip(1).filter(|word| is_source(word)).map(word);
        files
            .map(|file| Call { directory: directory.clone(), file, arguments: arguments.clone() })
            .collect()
    }
}
