//! Watches a running step: records each path that it asks about, and puts the file there before it looks.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use hbuild_sandbox::{Access, Ending, Group, Inherited, Observer};
use rustix::fs::RenameFlags;

use hbuild_store::action::{ActionResult, Command};
use hbuild_store::files::hides_writes;
use hbuild_store::materialize::MtimeClass;
use hbuild_store::stamps::Stamp;
use hbuild_store::tree::{MAX_DEPTH, path};
use hbuild_store::{Entry, Result, Scratch, import, text};

use super::Trace;
use super::identity::{self, CopyTimes};
use super::inputs::{Found, ObservedInputs};
use super::paths::{PathAccess, PathList};
use crate::Uncacheable;
use crate::capture::Capture;
use crate::live_folder::LiveFolder;
use crate::root::{TMP, under};

/// The [`Observer`] of a recorder sandbox.
pub struct Recorder {
    inputs: ObservedInputs,
    paths: PathList,
    found: Found,
    pub(crate) stdout: Capture,
    stderr: Capture,
    /// Holds the step's own copies of the writable folders, which start empty.
    scratch: Scratch,
    private: LiveFolder,
    placed: BTreeMap<String, Stamp>,
    times: CopyTimes,
    /// The names under which each of the caller's hard-linked files has been placed.
    links: HashMap<(u64, u64), Vec<String>>,
    /// The files that the step has opened to write, and whether it began by making or emptying each.
    written: HashMap<String, bool>,
}

impl Recorder {
    /// Prepares the folders that a step in `cwd` needs before it starts.
    pub fn new(inputs: ObservedInputs, cwd: &str) -> Result<Self> {
        let exec_root = inputs.view.exec_root.clone();
        let scratch = inputs.view.store.scratch()?;
        for folder in &exec_root.writable {
            fs_err::create_dir_all(under(scratch.path(), folder))?;
        }
        let folders: Vec<_> =
            inputs.outputs.iter().map(|output| path::split(output).0.to_owned()).collect();
        let mut recorder = Self {
            private: LiveFolder::new(scratch.path())?,
            scratch,
            inputs,
            paths: PathList::default(),
            found: Found::new(),
            placed: BTreeMap::new(),
            times: CopyTimes::default(),
            links: HashMap::new(),
            written: HashMap::new(),
            stdout: Capture::new(&exec_root.top),
            stderr: Capture::new(&exec_root.top),
        };
        for folder in folders.iter().map(String::as_str).chain([cwd]) {
            recorder.observe(PathAccess::Find, folder)?;
        }
        Ok(recorder)
    }

    /// The host folder that holds the step's writable folders.
    pub fn private(&self) -> &Path {
        self.scratch.path()
    }

    /// Once `command` has ended, stores all that came of it, unless it did what a key cannot describe.
    pub fn finish(
        mut self,
        ending: Ending,
        command: &Command,
    ) -> Result<Result<(ActionResult, Trace), Uncacheable>> {
        let store = self.inputs.view.store.clone();
        let outputs = self.outputs()?;
        let about_times =
            identity::time_accesses(&mut self.inputs, &command.args, &self.paths, &outputs)?;
        self.paths.0.extend(about_times);
        let paths = std::mem::take(&mut self.paths);
        let list = paths.save(&store)?;
        let trace = self.inputs.trace(paths, list, &self.found)?;
        if let Some(reason) = self.inputs.uncacheable {
            return Ok(Err(reason));
        }
        if let Ending::Killed(signal) = ending {
            let program = &command.args[0];
            self.errors(format!("hbuild: {program} was killed by signal {signal}\n").as_bytes())?;
        }
        let stdout = self.stdout.save(&store)?;
        let stderr = self.stderr.save(&store)?;
        Ok(Ok((ActionResult { outputs, stdout, stderr }, trace)))
    }

    /// Stores every file that the step made or changed.
    fn outputs(&mut self) -> Result<BTreeMap<String, Entry>> {
        let view = self.inputs.view.clone();
        let mut outputs = BTreeMap::new();
        // There, a write through `mmap` can leave a stamp as it was.
        let is_in_memory = hides_writes(self.private());
        let mut pending: Vec<(String, PathBuf)> = view
            .exec_root
            .writable
            .iter()
            .map(|at| (at.clone(), under(self.private(), at)))
            .collect();
        while let Some((at, host)) = pending.pop() {
            let metadata = fs_err::symlink_metadata(&host)?;
            if metadata.is_dir() && path::components(&at).count() < MAX_DEPTH {
                let before = pending.len();
                for child in fs_err::read_dir(&host)? {
                    let name = child?.file_name();
                    pending.push((path::join(&at, &text::encode(&name)), host.join(name)));
                }
                // A result holds no empty folder. Those that drivers leave in /tmp are not missed.
                let is_new =
                    !self.found.contains_key(&at) && !view.exec_root.writable.contains(&at);
                if pending.len() == before
                    && is_new
                    && path::split(&at).0 != TMP
                    && self.inputs.is_live(&at)
                {
                    self.inputs.give_up(Uncacheable::Other);
                }
            } else if !metadata.is_file() && !metadata.is_symlink() {
                self.inputs.give_up(Uncacheable::SpecialFile);
            } else if self.placed.remove(&at) != Some(Stamp::of(&metadata)) {
                outputs.insert(at, import::output(&view.store, &host)?);
            } else if let Some(input) = self.found.get(&at).filter(|_| is_in_memory) {
                let entry = import::output(&view.store, &host)?;
                if entry.digest() != input.digest() {
                    outputs.insert(at, entry);
                }
            }
        }
        // What a step appends joins what others append meanwhile, and a result could only replace it.
        if outputs.keys().any(|at| self.written.get(at) == Some(&false) && self.inputs.is_live(at))
        {
            self.inputs.give_up(Uncacheable::SharedFile);
        }
        // A result cannot say that a file was removed.
        if !self.placed.is_empty() {
            self.inputs.give_up(Uncacheable::Other);
        }
        Ok(outputs)
    }

    fn observe(&mut self, kind: PathAccess, target: &str) -> Result<()> {
        if !self.paths.0.insert((kind, target.to_owned())) {
            return Ok(());
        }
        for (at, entry) in self.inputs.observe(kind, target)? {
            let is_new = self.inputs.view.is_writable(&at) && !self.found.contains_key(&at);
            if is_new && !self.place(&at, &entry)? {
                self.inputs.give_up(Uncacheable::Other);
            }
            self.found.insert(at, entry);
        }
        if self.leaves_own_folder(target)? {
            self.inputs.give_up(Uncacheable::Other);
        }
        Ok(())
    }

    /// Whether `target` goes up out of a folder that the step made. The caller has no such folder,
    /// so its view cannot say where the path leads.
    fn leaves_own_folder(&mut self, target: &str) -> Result<bool> {
        for (end, _) in target.match_indices("/..") {
            let folder = &target[..end];
            if self.inputs.find(folder)?.found.is_none() {
                return Ok(self.private.locate(&path::normalize(folder)).is_ok());
            }
        }
        Ok(false)
    }

    /// Returns false if the step has put something in the way.
    fn place(&mut self, at: &str, entry: &Entry) -> Result<bool> {
        if let Entry::Dir(_) = entry {
            return Ok(self.private.make_folder(at).is_ok());
        }
        let identity = self.inputs.identity(at)?;
        let inode = identity.and_then(|it| it.inode);
        let mut names = inode.and_then(|it| self.links.remove(&it)).unwrap_or_default();
        let placed = match names.first() {
            Some(first) => self.private.link(first, at),
            None => {
                let time = match entry.digest().zip(identity) {
                    Some((content, identity)) => self.times.time_for(content, identity.time),
                    None => MtimeClass::Work.seconds(entry),
                };
                let store = &self.inputs.view.store;
                self.private.place(store, at, entry, Some(time), RenameFlags::NOREPLACE)?
            }
        };
        // A new name changes the stamp under the others too.
        names.push(at.to_owned());
        for name in &names {
            let Ok(file) = placed.and_then(|()| self.private.locate(name)) else {
                return Ok(false);
            };
            self.placed.insert(name.clone(), Stamp::of(&file.metadata()?));
        }
        self.links.extend(inode.map(|inode| (inode, names)));
        Ok(true)
    }

    /// Hears that the step opens `target` to write it.
    fn writes(&mut self, target: &str, starts_anew: bool) -> Result<()> {
        let (folder, name) = path::split(target.trim_end_matches('/'));
        self.observe(PathAccess::Find, folder)?;
        let at = match (&self.inputs.find(target)?.found, &self.inputs.find(folder)?.found) {
            (Some((file, _)), _) => file.clone(),
            (None, Some((folder, _))) => path::join(folder, name),
            // The step has made the folder itself.
            (None, None) => path::normalize(target),
        };
        self.written.entry(at).or_insert(starts_anew);
        Ok(())
    }
}

impl Observer for Recorder {
    fn started(&mut self, group: Group) {
        self.stdout.started(group);
    }

    fn output(&mut self, data: &[u8]) -> io::Result<()> {
        self.stdout.output(data)
    }

    fn errors(&mut self, data: &[u8]) -> io::Result<()> {
        self.stderr.output(data)
    }

    fn access(&mut self, target: &Path, access: Access) -> io::Result<()> {
        let target = text::encode(target);
        match access {
            Access::Inspect => {}
            Access::List => self.observe(PathAccess::List, &target)?,
            // LLVM asks this for the real path of a file that it has opened itself.
            Access::ReadLink if is_own_descriptor(&target) => return Ok(()),
            Access::ReadLink => {}
            Access::Create | Access::Update => self.writes(&target, access == Access::Create)?,
            // A path through it would lead somewhere else for the step than for its caller.
            Access::Symlink => self.inputs.give_up(Uncacheable::Other),
            // The kernel opens a program's interpreter unseen. For the toolchain's own programs
            // that is the toolchain's too, and so in the key.
            Access::Execute => {
                let observation = self.inputs.find(&target)?;
                if observation
                    .found
                    .as_ref()
                    .is_some_and(|program| observation.inputs.contains(program))
                {
                    self.inputs.give_up(Uncacheable::OwnProgram);
                }
            }
        }
        Ok(self.observe(PathAccess::Find, &target)?)
    }

    /// The command is caught and refused once the call runs in place.
    fn command(&mut self, args: &[OsString]) {
        let args: Vec<_> = args.iter().map(text::encode).collect();
        if self.inputs.view.tools.refusal(&args).is_some() {
            self.inputs.give_up(Uncacheable::Other);
        }
    }

    fn inherited(&mut self, what: Inherited) {
        self.inputs.give_up(match what {
            Inherited::Input => Uncacheable::Input,
            Inherited::Descriptor => Uncacheable::Descriptor,
        });
    }

    fn is_done(&self) -> bool {
        self.inputs.uncacheable.is_some()
    }
}

fn is_own_descriptor(target: &str) -> bool {
    target.strip_prefix("/proc/self/fd/").is_some_and(|number| number.parse::<u32>().is_ok())
}
