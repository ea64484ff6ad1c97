//! Tells which file of the user's a command sees at a path, so that diagnostics can name it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use hbuild_store::text;
use hbuild_store::tree::path;
use regex::{Captures, Regex};

use super::{Graph, NodeId, Op, Run};

/// The start of a line that names a place in a file: what comes before the path, the path, and a little
/// of what follows. GCC, Clang, nvcc and CMake write these, perhaps with colours.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let colours = r"(?:\x1b\[[0-9;]*[A-Za-z])*";
    let lead = "(?:In file included from | +from |CMake [A-Za-z]+ at )?";
    let after = format!("[:(][0-9]|:{colours} (?:In|At) ");
    Regex::new(&format!(r"(?m)^({colours}{lead}{colours})([^:(\x1b\n]+)({after})"))
        .expect("the pattern is sound")
});

/// Where the user's files are in the sandbox of one command. They may have been patched on the way.
pub struct SourceMap {
    graph: Arc<Graph>,
    inputs: Vec<(String, NodeId)>,
    copies: Vec<(String, String)>,
    places: OnceLock<Places>,
}

/// Files and folders of the host, by their paths in the sandbox. Several can be merged at one path.
type Places = BTreeMap<String, Vec<PathBuf>>;

impl SourceMap {
    /// That of `run`, whose inputs are in `graph`.
    pub fn new(graph: Arc<Graph>, run: &Run) -> Self {
        let Run { inputs, copies, .. } = run;
        Self { graph, inputs: inputs.clone(), copies: copies.clone(), places: OnceLock::new() }
    }

    /// The user's file or folder that the command sees at the absolute path `at`.
    pub fn host(&self, at: &str) -> Option<PathBuf> {
        let at = path::normalize(at);
        let original = |(pattern, from): &(String, String)| {
            let mut names = path::components(&at);
            let fits = |part| names.next().is_some_and(|name| part == "*" || part == name);
            path::components(pattern)
                .all(fits)
                .then(|| join(from, &names.collect::<Vec<_>>().join("/")))
        };
        self.find(&at)
            .or_else(|| self.copies.iter().filter_map(original).find_map(|at| self.find(&at)))
    }

    /// The outermost folders of the user's that the command sees a part of, by their paths in its sandbox.
    pub fn folders(&self) -> BTreeMap<String, PathBuf> {
        let mut folders = BTreeMap::new();
        for (at, host) in
            self.places().iter().flat_map(|(at, all)| all.iter().map(move |it| (at, it)))
        {
            let mut at = at.as_str();
            let mut host = host.as_path();
            // If `lib/a.c` lies at `/build/source/lib/a.c`, then `/build/source` stands for what holds `lib`.
            while path::components(at).count() > 2
                && host.file_name() == Some(&text::decode(path::split(at).1))
                && let Some(parent) = host.parent()
            {
                at = path::split(at).0;
                host = parent;
            }
            if path::components(at).count() >= 2 && !folders.contains_key(at) && host.is_dir() {
                folders.insert(at.to_owned(), host.to_owned());
            }
        }
        folders
    }

    /// The commands that lead gdb from `folders` in a sandbox, which debug information names, to those of the host.
    pub fn for_gdb(folders: &BTreeMap<String, PathBuf>) -> String {
        let quoted = |at: &str| format!("\"{}\"", at.replace('\\', "\\\\").replace('"', "\\\""));
        let rule = |(at, host): (&String, &PathBuf)| {
            format!("set substitute-path {} {}", quoted(at), quoted(&text::encode(host)))
        };
        // gdb takes the first rule that fits, so inner folders come first.
        let rules = folders.iter().rev().map(rule).filter(|rule| !rule.contains(char::is_control));
        rules.map(|rule| rule + "\n").collect()
    }

    /// `diagnostics` from a program that ran in `cwd`, with the user's own paths.
    pub fn rewrite(&self, diagnostics: &str, cwd: &str) -> String {
        let rewrite = |found: &Captures<'_>| {
            let host = self.host(&path::join(cwd, &found[2])).filter(|host| host.is_file());
            format!("{}{}{}", &found[1], host.map_or(found[2].to_owned(), text::encode), &found[3])
        };
        PLACE.replace_all(diagnostics, rewrite).into_owned()
    }

    fn find(&self, at: &str) -> Option<PathBuf> {
        let above = at.rmatch_indices('/').map(|(end, _)| &at[..end.max(1)]);
        [at].into_iter().chain(above).find_map(|top| {
            let rest = text::decode(path::below(top, at)?);
            let mut hosts = self.places().get(top)?.iter().map(|host| host.join(&rest));
            hosts.find_map(|host| {
                Some(PathBuf::from_iter(host.components())).filter(|it| it.exists())
            })
        })
    }

    fn places(&self) -> &Places {
        self.places.get_or_init(|| {
            let mut places = Places::new();
            // Each is a node, a path in what it yields, and where the sandbox has that.
            let mut pending = parts_in(&self.inputs, "/", "/");
            while let Some((node, inside, at)) = pending.pop() {
                match self.graph.op(node) {
                    Op::Source(source) => {
                        let inside = text::decode(inside.trim_start_matches('/'));
                        let host = self.graph.host_path(source).map(|host| host.join(inside));
                        places
                            .entry(at)
                            .or_default()
                            .extend(host.map(|it| it.components().collect()));
                    }
                    Op::Merge(parts) => pending.extend(parts_in(parts, &inside, &at)),
                    Op::Select(tree, folder) => pending.push((*tree, join(folder, &inside), at)),
                    Op::CopyModes([tree, _]) => pending.push((*tree, inside, at)),
                    Op::Task(task, inputs) if task.edits_first_input() => {
                        pending.extend(inputs.first().map(|tree| (*tree, inside, at)));
                    }
                    // A configure step's output can hold the sources that it was given.
                    Op::Run(run) => {
                        let is_kept =
                            |(at, _): &&(String, _)| path::below(&run.output, at).is_some();
                        let kept = Vec::from_iter(run.inputs.iter().filter(is_kept).cloned());
                        pending.extend(parts_in(&kept, &join(&run.output, &inside), &at));
                    }
                    _ => {}
                }
            }
            places
        })
    }
}

/// Those `parts` of a tree that have a share in its path `inside`, which the sandbox has at `at`.
fn parts_in(parts: &[(String, NodeId)], inside: &str, at: &str) -> Vec<(NodeId, String, String)> {
    let share = |(place, node): &(String, NodeId)| {
        let place = path::normalize(place);
        match path::below(inside, &place) {
            Some(rest) => Some((*node, "/".to_owned(), join(at, rest))),
            None => Some((*node, join("/", path::below(&place, inside)?), at.to_owned())),
        }
    };
    parts.iter().filter_map(share).collect()
}

/// The absolute path of `rest` in `folder`, whether or not either starts with a slash.
fn join(folder: &str, rest: &str) -> String {
    path::normalize(&format!("{folder}/{rest}"))
}
