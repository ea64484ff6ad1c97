//! Turns the system calls of a running step into its list of paths.
//!
//! A path is followed through the files as they are at that moment, the step's own folders and symlinks
//! included. What goes on the list has no symlinks, so it can be looked up in the files that the step
//! started with.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use hbuild_sandbox::Access;
use hbuild_store::tree::{self, MAX_DEPTH, Resolution, path};
use hbuild_store::{Digest, Entry, Result, text};

use super::Tools;
use super::input_tree::{Cursor, Files};
use super::loader_cache::{self, LIBRARY_INDEX, LOADER_CACHE};
use super::paths::{PathAccess, PathList};
use super::variables::VariableWatch;
use crate::Uncacheable;
use crate::interpreter::{MOST_INTERPRETERS, interpreter};
use crate::live_folder::LiveFolder;
use crate::process;
use crate::root::ExecRoot;

/// Stands for the content of what the step has made itself.
const OWN: Digest = Digest { hash: [1; 32], size: 0 };
/// A step that uses more paths than this is not followed further.
const MOST_PATHS: usize = 400_000;
/// A larger file is no script.
const LARGEST_SCRIPT: u64 = 16 << 20;

/// What one step has asked about so far, of the `files` that it started with.
pub struct AccessLog<F> {
    pub files: F,
    pub paths: PathList,
    /// The first thing that the step did and the list cannot describe.
    pub gap: Option<Uncacheable>,
    pub variables: VariableWatch,
    tools: Arc<dyn Tools>,
    exec_root: Arc<ExecRoot>,
    /// The step's writable folders.
    live: LiveFolder,
    /// Where the step may have made or removed something. All else is as it was at the start.
    changed: HashSet<String>,
    /// Those of them at which a folder need not be the one that was there at the start.
    replaced: HashSet<String>,
    /// The changed places that were last seen to be folders, which spares a look at each on every path.
    folders: BTreeSet<String>,
    /// The file on which each thread last called `stat`.
    last_stats: HashMap<u32, String>,
    /// The programs whose interpreters are on the list, by content.
    programs: HashSet<Digest>,
    /// The scripts that do not use `stat`, by content. Nothing once one does.
    plain_scripts: Option<HashSet<Digest>>,
}

impl<F: Files> AccessLog<F> {
    pub fn new(
        files: F,
        tools: Arc<dyn Tools>,
        exec_root: Arc<ExecRoot>,
        live: LiveFolder,
        variables: VariableWatch,
    ) -> Self {
        Self {
            files,
            paths: PathList::default(),
            gap: None,
            variables,
            tools,
            exec_root,
            live,
            changed: HashSet::new(),
            replaced: HashSet::new(),
            folders: BTreeSet::new(),
            last_stats: HashMap::new(),
            programs: HashSet::new(),
            plain_scripts: Some(HashSet::new()),
        }
    }

    pub fn give_up(&mut self, reason: Uncacheable) {
        self.gap.get_or_insert(reason);
    }

    /// Hears that `thread` is about to use `target`, and says where that leads. A path into `/proc`
    /// or `/dev` is on no list, and comes back as missing.
    pub fn access(&mut self, thread: u32, target: &str, access: Access) -> Result<Resolution> {
        let resolution = match access {
            Access::Remove | Access::MakeFolder | Access::Symlink => self.name(target, access)?,
            Access::Create | Access::Update => {
                // `rename` replaces a symlink, where `open` follows it.
                let mut resolution = self.name(target, access)?;
                if matches!(resolution.found, Some((_, Entry::Symlink(_)))) {
                    resolution = self.follow(target)?;
                }
                self.changed.extend(place_of(&resolution).map(str::to_owned));
                resolution
            }
            _ => self.follow(target)?,
        };
        if resolution.missing.as_deref().is_some_and(is_the_kernels) {
            resolution.passed.iter().for_each(|(at, _)| self.paths.add(PathAccess::Exists, at));
            return Ok(resolution);
        }
        let file = match &resolution.found {
            Some((at, Entry::File { digest, .. })) => Some((at.as_str(), *digest)),
            _ => None,
        };
        let learnt = match (access, file) {
            (Access::Stat, Some((at, _))) => self.stat_use(thread, at),
            (Access::Read, Some((LOADER_CACHE, _))) if self.has_library_index(thread)? => {
                PathAccess::Exists
            }
            (Access::Change, Some(_)) | (Access::Read | Access::Update | Access::Execute, _) => {
                PathAccess::Content
            }
            (Access::Remove | Access::Create, _) => PathAccess::Whole,
            (Access::List, _) => PathAccess::List,
            _ => PathAccess::Exists,
        };
        self.paths.add_resolved(learnt, &resolution);
        if let (Access::Read | Access::Update | Access::Execute, Some((at, digest))) =
            (access, file)
        {
            self.opens(thread, at, digest, access)?;
        }
        let is_too_deep = |at: &str| path::components(at).count() >= MAX_DEPTH;
        if self.paths.0.len() > MOST_PATHS || place_of(&resolution).is_some_and(is_too_deep) {
            self.give_up(Uncacheable::Other);
        }
        Ok(resolution)
    }

    /// Hears that hbuild writes the real path `at` for the step, and makes the folders above it.
    pub fn written(&mut self, at: &str) -> Result<()> {
        for (end, _) in at.match_indices('/').skip(1) {
            if self.follow(&at[..end])?.found.is_none() {
                self.access(0, &at[..end], Access::MakeFolder)?;
            }
        }
        let resolution = self.name(at, Access::Update)?;
        self.paths.add_resolved(PathAccess::Content, &resolution);
        Ok(())
    }

    /// Takes the list, without the paths below one that was missing at the start. Those are in folders
    /// that the step has made, and often have random names.
    pub fn take_paths(&mut self) -> Result<PathList> {
        let mut paths = std::mem::take(&mut self.paths);
        if paths.has(PathAccess::Exists, LIBRARY_INDEX) {
            loader_cache::add_lookups(&mut paths);
        }
        let mut cursor = Cursor::default();
        let mut missing = HashSet::new();
        for (_, at) in paths.0.iter().filter(|(_, at)| self.changed.contains(at)) {
            if cursor.go(&mut self.files, at)?.is_none() {
                missing.insert(at.clone());
            }
        }
        paths
            .0
            .retain(|(_, at)| !at.match_indices('/').any(|(end, _)| missing.contains(&at[..end])));
        Ok(paths)
    }

    /// Follows `target` through the step's files as they are now.
    fn follow(&mut self, target: &str) -> Result<Resolution> {
        tree::resolve(self.files.root(), target, |folder, at, name| self.child(folder, at, name))
    }

    fn child(&mut self, folder: &Entry, at: &str, name: &str) -> Result<Option<Entry>> {
        if matches!(at, "/proc" | "/dev") {
            return Ok(None);
        }
        let is_in_own_folder = *folder == Entry::Dir(OWN);
        let first = if is_in_own_folder { None } else { self.files.child(folder, at, name)? };
        let may_be_changed = self.changed.contains(at) && self.exec_root.is_writable(at);
        if !is_in_own_folder && !may_be_changed {
            return Ok(first);
        }
        let now = match self.folders.contains(at) {
            true => Some(Entry::Dir(OWN)),
            false => self.live.kind(at, OWN).inspect(|now| {
                self.folders.extend(matches!(now, Entry::Dir(_)).then(|| at.to_owned()));
            }),
        };
        Ok(match (now, first) {
            (Some(Entry::Dir(_)), first @ Some(Entry::Dir(_))) if !self.replaced.contains(at) => {
                first
            }
            (now, _) => now,
        })
    }

    /// Hears that the step changes the last name of `target`, which is not followed if it is a symlink.
    fn name(&mut self, target: &str, access: Access) -> Result<Resolution> {
        let (folder, name) = path::split(target.trim_end_matches('/'));
        if !path::is_name(name) {
            return self.follow(target);
        }
        let mut resolution = self.follow(folder)?;
        let Some((folder, entry @ Entry::Dir(_))) = resolution.found.clone() else {
            if !resolution.missing.as_deref().is_some_and(is_the_kernels) {
                self.paths.add_resolved(PathAccess::Exists, &resolution);
            }
            resolution.missing.iter_mut().for_each(|at| *at = path::join(at, name));
            self.changed.extend(resolution.missing.clone());
            return Ok(Resolution { found: None, ..resolution });
        };
        self.paths.add_resolved(PathAccess::Exists, &resolution);
        let at = path::join(&folder, name);
        resolution.found = self.child(&entry, &at, name)?.map(|entry| (at.clone(), entry));
        resolution.missing = resolution.found.is_none().then(|| at.clone());
        if matches!(access, Access::Remove | Access::Create) {
            self.replaced.insert(at.clone());
        }
        if access != Access::MakeFolder {
            // `0` follows `/`, so this range is all that is below it.
            self.folders.extract_if(format!("{at}/")..format!("{at}0"), |_| true).for_each(drop);
            self.folders.remove(&at);
        }
        // Even where the step's files are no longer those of the start, the list must name the place.
        self.paths.add(PathAccess::Exists, &at);
        // `mkdir -p` tries each folder on its way, and changes none that is there.
        if access != Access::MakeFolder || resolution.found.is_none() {
            self.changed.insert(at);
        }
        Ok(resolution)
    }

    /// Whether the library index says all that `thread` learns from the loader's cache.
    fn has_library_index(&mut self, thread: u32) -> Result<bool> {
        let index = self.follow(LIBRARY_INDEX)?.found;
        let is_there = matches!(index, Some((at, Entry::Dir(_))) if at == LIBRARY_INDEX);
        if is_there {
            self.paths.add(PathAccess::Exists, LIBRARY_INDEX);
        }
        Ok(is_there && !loader_cache::is_read_whole_by(thread))
    }

    /// How much `thread` learns of the file at `at` from `stat`.
    fn stat_use(&mut self, thread: u32, at: &str) -> PathAccess {
        // To see whether a copy is up to date, a program compares two namesakes, as `file(COPY)` does.
        let before = self.last_stats.insert(thread, at.to_owned());
        if let Some(other) = before.filter(|it| it != at && path::split(it).1 == path::split(at).1)
        {
            self.paths.add(PathAccess::Size, &other);
            return PathAccess::Size;
        } else if self.paths.has(PathAccess::Content, at) {
            return PathAccess::Content;
        }
        let program = process::program_name(thread).unwrap_or_default();
        if self.plain_scripts.is_none() && self.tools.runs_scripts(&program) {
            return PathAccess::Size;
        }
        self.tools.stat_use(&program, &|| process::arguments(thread))
    }

    /// Hears that `thread` reads or runs the file at `at`.
    fn opens(&mut self, thread: u32, at: &str, content: Digest, access: Access) -> Result<()> {
        let exec_root = self.exec_root.clone();
        let known = Some(content).filter(|content| *content != OWN);
        self.variables.opens(at, known, || exec_root.open(&self.live, at))?;
        if access == Access::Execute {
            return self.runs(at, known);
        }
        let is_known = |scripts: &HashSet<Digest>| known.is_some_and(|it| scripts.contains(&it));
        if !self.plain_scripts.as_ref().is_none_or(is_known)
            && self.tools.runs_scripts(&process::program_name(thread).unwrap_or_default())
            && let Some(file) = self.open(at)
        {
            let mut script = Vec::new();
            file.take(LARGEST_SCRIPT).read_to_end(&mut script)?;
            match self.tools.script_uses_stat(&script) {
                true => self.plain_scripts = None,
                false => self.plain_scripts.iter_mut().for_each(|scripts| scripts.extend(known)),
            }
        }
        Ok(())
    }

    /// Adds what the kernel opens unseen to run the file at `at`: a script's interpreter, and a
    /// program's loader.
    fn runs(&mut self, at: &str, content: Option<Digest>) -> Result<()> {
        if content.is_some_and(|content| !self.programs.insert(content)) {
            return Ok(());
        }
        let mut program = at.to_owned();
        for _ in 0..MOST_INTERPRETERS {
            let Some(next) = self.open(&program).and_then(interpreter) else { break };
            if next.is_relative() {
                self.give_up(Uncacheable::Other);
            }
            let resolution = self.follow(&text::encode(next))?;
            self.paths.add_resolved(PathAccess::Content, &resolution);
            let Some((next, Entry::File { .. })) = resolution.found else { break };
            program = next;
        }
        Ok(())
    }

    fn open(&self, at: &str) -> Option<File> {
        self.exec_root.open(&self.live, at)
    }
}

/// The path that a resolution has led to, whether or not something is there.
pub fn place_of(resolution: &Resolution) -> Option<&str> {
    resolution.found.as_ref().map(|(at, _)| at.as_str()).or(resolution.missing.as_deref())
}

/// Whether `at` is in `/proc` or `/dev`.
pub fn is_the_kernels(at: &str) -> bool {
    matches!(path::components(at).next(), Some("proc" | "dev"))
}

/// Whether such a path leads back to the step's files, as `/proc/self/cwd/x` does.
pub fn leads_back(at: &str) -> bool {
    let names: Vec<_> = path::components(at).collect();
    let goes_on_from =
        |name: &str| names.iter().position(|it| *it == name).map(|at| names.len() - at - 1);
    names.contains(&"..")
        || ["cwd", "root"].into_iter().any(|link| goes_on_from(link) > Some(0))
        || goes_on_from("fd") > Some(1)
}
