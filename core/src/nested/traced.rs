//! Watches a running job: records its questions, and puts each answer in place before it looks.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_sandbox::{Access, Ending, Group, Inherited, Observer, Outcome};
use rustix::fs::RenameFlags;

use super::folder::LiveFolder;
use super::identity::{self, Clock};
use super::inputs::{Found, Inputs};
use super::paths::{Paths, Question};
use super::step::Ran;
use super::{Interceptor, Uncacheable};
use crate::action::{ActionResult, Command};
use crate::engine::{Capture, TMP, under};
use crate::store::{Stamp, Tier, hides_writes};
use crate::tree::{MAX_DEPTH, path};
use crate::{Entry, Result, Scratch, Usage, text};

pub struct Traced {
    inputs: Inputs,
    interceptor: Arc<dyn Interceptor>,
    paths: Paths,
    found: Found,
    pub stdout: Capture,
    stderr: Capture,
    /// Holds the job's own copies of the writable folders, which start empty.
    scratch: Scratch,
    private: LiveFolder,
    placed: BTreeMap<String, Stamp>,
    clock: Clock,
    /// The names under which each of the caller's hard-linked files has been placed.
    links: HashMap<(u64, u64), Vec<String>>,
    /// The files that the job has opened to write, and whether it began by making or emptying each.
    written: HashMap<String, bool>,
}

impl Traced {
    /// Prepares the folders that a job in `cwd` needs before it starts.
    pub fn new(inputs: Inputs, interceptor: Arc<dyn Interceptor>, cwd: &str) -> Result<Self> {
        let (site, scratch) = (inputs.view.site.clone(), inputs.view.store.scratch()?);
        for folder in &site.writable {
            fs_err::create_dir_all(under(scratch.path(), folder))?;
        }
        let folders: Vec<_> =
            inputs.outputs.iter().map(|output| path::split(output).0.to_owned()).collect();
        let mut traced = Self {
            private: LiveFolder::new(scratch.path())?,
            scratch,
            inputs,
            interceptor,
            paths: Paths::default(),
            found: Found::new(),
            placed: BTreeMap::new(),
            clock: Clock::default(),
            links: HashMap::new(),
            written: HashMap::new(),
            stdout: Capture::new(&site),
            stderr: Capture::new(&site),
        };
        for folder in folders.iter().map(String::as_str).chain([cwd]) {
            traced.ask(Question::Find, folder)?;
        }
        Ok(traced)
    }

    /// The host folder that holds the job's writable folders.
    pub fn private(&self) -> &Path {
        self.scratch.path()
    }

    /// Once `command` has ended, stores all that came of it, unless it did what a key cannot describe.
    pub fn finish(
        mut self,
        outcome: &Outcome,
        command: &Command,
    ) -> Result<Result<Ran, Uncacheable>> {
        let store = self.inputs.view.store.clone();
        let outputs = self.outputs()?;
        let about_times = identity::questions_about_times(
            &mut self.inputs,
            &*self.interceptor,
            &command.args,
            &self.paths,
            &outputs,
        )?;
        self.paths.0.extend(about_times);
        let tree = self.inputs.tree_of(&self.paths, &self.found)?;
        if let Some(reason) = self.inputs.uncacheable {
            return Ok(Err(reason));
        }
        if let Ending::Killed(signal) = outcome.ending {
            let program = &command.args[0];
            self.errors(format!("hbuild: {program} was killed by signal {signal}\n").as_bytes())?;
        }
        let (stdout, stderr) = (self.stdout.save(&store)?, self.stderr.save(&store)?);
        Ok(Ok(Ran {
            ending: outcome.ending,
            usage: Usage::of(outcome),
            result: ActionResult { outputs, stdout, stderr },
            list: self.paths.save(&store)?,
            paths: Arc::new(self.paths),
            tree,
            read: self.found.values().filter_map(Entry::digest).collect(),
            hid_a_file: self.inputs.hides_a_file,
        }))
    }

    /// Stores every file that the job made or changed.
    fn outputs(&mut self) -> Result<BTreeMap<String, Entry>> {
        let view = self.inputs.view.clone();
        let mut outputs = BTreeMap::new();
        // There, a write through `mmap` can leave a stamp as it was.
        let is_in_memory = hides_writes(self.private());
        let mut pending: Vec<(String, PathBuf)> =
            view.site.writable.iter().map(|at| (at.clone(), under(self.private(), at))).collect();
        while let Some((at, host)) = pending.pop() {
            let metadata = fs_err::symlink_metadata(&host)?;
            if metadata.is_dir() && path::components(&at).count() < MAX_DEPTH {
                let before = pending.len();
                for child in fs_err::read_dir(&host)? {
                    let name = child?.file_name();
                    pending.push((path::join(&at, &text::encode(&name)), host.join(name)));
                }
                // A result holds no empty folder. Those that drivers leave in /tmp are not missed.
                let is_new = !self.found.contains_key(&at) && !view.site.writable.contains(&at);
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
                outputs.insert(at, view.store.import_output(&host)?);
            } else if let Some(input) = self.found.get(&at).filter(|_| is_in_memory) {
                let entry = view.store.import_output(&host)?;
                if entry.digest() != input.digest() {
                    outputs.insert(at, entry);
                }
            }
        }
        // What a job appends joins what others append meanwhile, and a result could only replace it.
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

    fn ask(&mut self, question: Question, target: &str) -> Result<()> {
        if !self.paths.0.insert((question, target.to_owned())) {
            return Ok(());
        }
        for (at, entry) in self.inputs.ask(question, target)? {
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

    /// Whether `target` goes up out of a folder that the job made. The caller has no such folder,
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

    /// Returns false if the job has put something in the way.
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
                    Some((content, identity)) => self.clock.time_for(content, identity.time),
                    None => Tier::Work.seconds(entry),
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

    /// Hears that the job opens `target` to write it.
    fn writes(&mut self, target: &str, starts_anew: bool) -> Result<()> {
        let (folder, name) = path::split(target.trim_end_matches('/'));
        self.ask(Question::Find, folder)?;
        let at = match (&self.inputs.find(target)?.found, &self.inputs.find(folder)?.found) {
            (Some((file, _)), _) => file.clone(),
            (None, Some((folder, _))) => path::join(folder, name),
            // The job has made the folder itself.
            (None, None) => path::normalize(target),
        };
        self.written.entry(at).or_insert(starts_anew);
        Ok(())
    }
}

impl Observer for Traced {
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
            Access::List => self.ask(Question::List, &target)?,
            // LLVM asks this for the real path of a file that it has opened itself.
            Access::ReadLink if is_own_descriptor(&target) => return Ok(()),
            Access::ReadLink => {}
            Access::Create | Access::Update => self.writes(&target, access == Access::Create)?,
            // A path through it would lead somewhere else for the job than for its caller.
            Access::Symlink => self.inputs.give_up(Uncacheable::Other),
            // The kernel opens a program's interpreter unseen. For the toolchain's own programs
            // that is the toolchain's too, and so in the key.
            Access::Execute => {
                let answer = self.inputs.find(&target)?;
                if answer.found.as_ref().is_some_and(|program| answer.inputs.contains(program)) {
                    self.inputs.give_up(Uncacheable::OwnProgram);
                }
            }
        }
        Ok(self.ask(Question::Find, &target)?)
    }

    /// The command is caught and refused once the call runs in place.
    fn command(&mut self, args: &[OsString]) {
        let args: Vec<_> = args.iter().map(text::encode).collect();
        if self.interceptor.refusal(&args).is_some() {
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
