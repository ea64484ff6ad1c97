//! Where the paths of one target's sandboxes are on the host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::tree::path;
use hbuild_core::{
    Digest, Entry, Graph, NodeId, Op, Result, Run, SourceMap, Store, TreeEditor, materialize, text,
};

use super::TargetCalls;
use super::gpu::{STAND_IN_FOLDER, STAND_INS};

pub struct Places<'a> {
    store: &'a Store,
    sources: SourceMap,
    /// The user's folders, of which the sandbox may have only some files.
    folders: BTreeMap<String, PathBuf>,
    /// Holds all other inputs, and the generated files that compilers have read.
    copies: PathBuf,
    toolchain: Option<(Digest, PathBuf)>,
}

impl<'a> Places<'a> {
    /// Writes the folder `copies`. `entries` holds the output of each node whose files are in `store`.
    pub fn new(
        store: &'a Store,
        graph: &Arc<Graph>,
        entries: &[Option<Entry>],
        TargetCalls { runs, read, .. }: &TargetCalls,
        copies: PathBuf,
    ) -> Result<Self> {
        let all = Run {
            inputs: runs.iter().flat_map(|run| run.inputs.clone()).collect(),
            copies: runs.iter().flat_map(|run| run.copies.clone()).collect(),
            ..Run::default()
        };
        let sources = SourceMap::new(graph.clone(), &all);
        let mut tree = TreeEditor::new(store);
        for (at, node) in all.inputs.iter().filter(|(_, node)| !is_all_sources(graph, *node)) {
            // Where two actions have different files at one path, either will do.
            let _ = entries[node.index()].as_ref().map(|entry| tree.merge(at, entry));
        }
        for (at, file) in read.iter().filter(|(at, _)| sources.host(at).is_none()) {
            let _ = tree.insert(at, file.clone());
        }
        for name in STAND_INS {
            tree.insert(
                &path::join(STAND_IN_FOLDER, name),
                Entry::file(store.put_bytes(b"")?, false),
            )?;
        }
        runs.iter().try_for_each(|run| tree.make_folder(&run.cwd))?;
        materialize::export(store, tree.finish()?, &copies)?;

        let tree = runs.iter().find_map(|run| entries[run.toolchain?.index()].as_ref()?.digest());
        let folder =
            tree.map(|tree| materialize::toolchain(store, tree, Duration::ZERO)).transpose()?;
        Ok(Self { store, folders: sources.folders(), sources, copies, toolchain: tree.zip(folder) })
    }

    /// The best place of the absolute path `at`. It may not exist.
    pub fn host(&self, at: &str) -> String {
        let best = self.all(at).into_iter().next();
        shown(best.unwrap_or_else(|| below(&self.copies, &path::normalize(at))))
    }

    /// The same for a file that is named from `cwd`. One that is not there is left to the search path.
    pub fn file(&self, cwd: &str, name: &str) -> String {
        let at = path::join(cwd, name);
        if self.has(&at) { self.host(&at) } else { name.to_owned() }
    }

    pub fn has(&self, at: &str) -> bool {
        !self.all(at).is_empty()
    }

    /// The folders that together hold what the sandbox has in `at`, the user's first.
    pub fn folders(&self, at: &str) -> Vec<String> {
        self.all(at).into_iter().filter(|folder| folder.is_dir()).map(shown).collect()
    }

    /// The copy of `at`, if the user has a folder for it too.
    pub fn copy(&self, at: &str) -> Option<String> {
        let copy = below(&self.copies, &path::normalize(at));
        (copy.is_dir() && self.all(at).first() != Some(&copy)).then(|| shown(copy))
    }

    pub fn read(&self, at: &str) -> Option<String> {
        Some(text::from_bytes(&std::fs::read(self.all(at).first()?).ok()?))
    }

    /// The options that give a compiler on the host the headers of the toolchain, and of the `deps` that the
    /// sandbox merges into it.
    pub fn system_options(&self) -> Vec<String> {
        let sysroot =
            self.toolchain.iter().map(|(_, folder)| format!("--sysroot={}", folder.display()));
        let prefixes = self.copies.join("opt").read_dir().into_iter().flatten().flatten();
        let mut prefixes: Vec<_> = prefixes.map(|prefix| prefix.path()).collect();
        prefixes.sort();
        prefixes.extend(["usr/local", "usr"].map(|prefix| self.copies.join(prefix)));
        let folders = prefixes.iter().map(|prefix| prefix.join("include")).filter(|it| it.is_dir());
        sysroot.chain(folders.map(|folder| format!("-idirafter{}", folder.display()))).collect()
    }

    /// Each place of `at` that exists.
    fn all(&self, at: &str) -> Vec<PathBuf> {
        let at = path::normalize(at);
        let copy = Some(below(&self.copies, &at)).filter(|copy| copy.exists());
        // What is made from the user's files, or excluded from them, may lie in their folder too.
        let in_folder = || {
            let mut folders = self.folders.iter().rev();
            let own = folders.find_map(|(top, host)| Some(below(host, path::below(top, &at)?)))?;
            own.is_dir().then_some(own)
        };
        // The toolchain's absolute symlinks would lead to the host's own files.
        let in_toolchain = self.toolchain.as_ref().and_then(|(tree, folder)| {
            let (parent, name) = path::split(&at);
            let real = match self.store.resolve(*tree, &at).ok()?.found? {
                // A compiler takes its mode from its name.
                (_, Entry::File { executable: true, .. }) => {
                    path::join(&self.store.resolve(*tree, parent).ok()?.found?.0, name)
                }
                (real, _) => real,
            };
            Some(below(folder, &real))
        });
        [self.sources.host(&at).or_else(in_folder), copy, in_toolchain]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// Whether `node` yields only files of the user's, as they are.
fn is_all_sources(graph: &Graph, node: NodeId) -> bool {
    let op = graph.op(node);
    matches!(op, Op::Source(_) | Op::Merge(_) | Op::Select(..))
        && op.inputs().into_iter().all(|input| is_all_sources(graph, input))
}

fn below(top: &Path, rest: &str) -> PathBuf {
    top.join(text::decode(rest.trim_start_matches('/'))).components().collect()
}

fn shown(path: PathBuf) -> String {
    path.to_string_lossy().into_owned()
}
