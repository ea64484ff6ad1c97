//! Watches a running job: records its questions, and puts each answer in place before it looks.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use hbuild_sandbox::{Access, Ending, Group, Observer, Outcome};
use rustix::fs::RenameFlags;

use super::folder::LiveFolder;
use super::inputs::{Found, Inputs};
use super::paths::{Paths, Question};
use super::step::Ran;
use crate::action::{ActionResult, Command};
use crate::engine::{Capture, under};
use crate::store::{Stamp, Tier};
use crate::tree::{MAX_DEPTH, path};
use crate::{Entry, Result, Scratch, Usage, text};

pub struct Traced {
    inputs: Inputs,
    paths: Paths,
    found: Found,
    pub stdout: Capture,
    stderr: Capture,
    /// Holds the job's own copies of the writable folders, which start empty.
    scratch: Scratch,
    private: LiveFolder,
    placed: BTreeMap<String, Stamp>,
}

impl Traced {
    /// Prepares the folders that a job in `cwd` needs before it starts.
    pub fn new(inputs: Inputs, cwd: &str) -> Result<Self> {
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
            paths: Paths::default(),
            found: Found::new(),
            placed: BTreeMap::new(),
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

    /// Once `command` has ended, stores all that came of it. Gives nothing if it did what a key
    /// cannot describe.
    pub fn finish(mut self, outcome: &Outcome, command: &Command) -> Result<Option<Ran>> {
        let (outputs, store) = (self.outputs()?, self.inputs.view.store.clone());
        if self.inputs.untraceable {
            return Ok(None);
        }
        if let Ending::Killed(signal) = outcome.ending {
            let program = &command.args[0];
            self.errors(format!("hbuild: {program} was killed by signal {signal}\n").as_bytes())?;
        }
        let (stdout, stderr) = (self.stdout.save(&store)?, self.stderr.save(&store)?);
        Ok(Some(Ran {
            ending: outcome.ending,
            usage: Usage::of(outcome),
            result: ActionResult { outputs, stdout, stderr },
            paths: self.paths.save(&store)?,
            tree: self.inputs.tree_of(&self.found)?,
            read: self.found.values().filter_map(Entry::digest).collect(),
            hid_a_file: self.inputs.hides_a_file,
        }))
    }

    /// Stores every file that the job made or changed.
    fn outputs(&mut self) -> Result<BTreeMap<String, Entry>> {
        let view = self.inputs.view.clone();
        let mut outputs = BTreeMap::new();
        let mut pending: Vec<(String, PathBuf)> =
            view.site.writable.iter().map(|at| (at.clone(), under(self.private(), at))).collect();
        while let Some((at, host)) = pending.pop() {
            let metadata = fs_err::symlink_metadata(&host)?;
            if metadata.is_dir() && path::components(&at).count() < MAX_DEPTH {
                for child in fs_err::read_dir(&host)? {
                    let name = child?.file_name();
                    pending.push((path::join(&at, &text::encode(&name)), host.join(name)));
                }
            } else if !metadata.is_file() && !metadata.is_symlink() {
                self.inputs.untraceable = true;
            } else if self.placed.remove(&at) != Some(Stamp::of(&metadata)) {
                outputs.insert(at, view.store.import_output(&host)?);
            }
        }
        // A result cannot say that a file was removed.
        self.inputs.untraceable |= !self.placed.is_empty();
        Ok(outputs)
    }

    fn ask(&mut self, question: Question, target: &str) -> Result<()> {
        if !self.paths.0.insert((question, target.to_owned())) {
            return Ok(());
        }
        for (at, entry) in self.inputs.ask(question, target)? {
            if self.inputs.view.is_writable(&at) && !self.found.contains_key(&at) {
                self.inputs.untraceable |= !self.place(&at, &entry)?;
            }
            self.found.insert(at, entry);
        }
        self.inputs.untraceable |= self.leaves_own_folder(target)?;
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
        let placed = self.private.place(
            &self.inputs.view.store,
            at,
            entry,
            Some(Tier::Work),
            RenameFlags::NOREPLACE,
        )?;
        let Ok(file) = placed.and_then(|()| self.private.locate(at)) else { return Ok(false) };
        self.placed.insert(at.to_owned(), Stamp::of(&file.metadata()?));
        Ok(true)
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
            Access::Create => {
                self.ask(Question::Find, path::split(target.trim_end_matches('/')).0)?;
            }
            // A path through it would lead somewhere else for the job than for its caller.
            Access::Symlink => self.inputs.untraceable = true,
            // The kernel opens a program's interpreter unseen. For the toolchain's own programs
            // that is the toolchain's too, and so in the key.
            Access::Execute => {
                let answer = self.inputs.find(&target)?;
                self.inputs.untraceable |=
                    answer.found.as_ref().is_some_and(|program| answer.inputs.contains(program));
            }
        }
        Ok(self.ask(Question::Find, &target)?)
    }

    fn is_done(&self) -> bool {
        self.inputs.untraceable
    }
}
