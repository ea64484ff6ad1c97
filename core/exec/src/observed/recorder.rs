//! Watches a nested step as it runs on its own copies of its caller's files, and says what came of it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hbuild_sandbox::{Access, Inherited};
use hbuild_store::action::{ActionResult, Command};
use hbuild_store::tree::{Resolution, path};
use hbuild_store::{Entry, Result, lock};

use super::access_log::{AccessLog, leads_back, place_of};
use super::copies::Copies;
use super::input_tree::Cursor;
use super::inputs::{ObservedInputs, kernel_path};
use super::paths::{PathAccess, PathList};
use super::variables::VariableWatch;
use super::{Trace, Watcher, identity};
use crate::Uncacheable;
use crate::live_folder::LiveFolder;

/// The [`Watcher`] of a nested step.
pub struct Recorder {
    state: Mutex<State>,
    private: PathBuf,
    is_generator: bool,
}

struct State {
    log: AccessLog<Copies>,
    /// The files that the step has opened to write, and whether it began by making or emptying each.
    written: HashMap<String, bool>,
}

impl Recorder {
    /// Prepares the folders that `command` needs before it starts.
    pub fn new(inputs: ObservedInputs, command: &Command) -> Result<Arc<Self>> {
        let view = inputs.view.clone();
        let is_generator = inputs.overlay.is_generator;
        let folders: Vec<_> =
            inputs.outputs.iter().map(|output| path::split(output).0.to_owned()).collect();
        let copies = Copies::new(inputs)?;
        let private = copies.host_folder().to_owned();
        let variables = VariableWatch::new(view.tools.clone(), command)?;
        let live = LiveFolder::new(&private)?;
        let mut log =
            AccessLog::new(copies, view.tools.clone(), view.exec_root.clone(), live, variables);
        for folder in folders.iter().chain([&command.cwd]) {
            log.access(0, folder, Access::Exists)?;
        }
        let state = Mutex::new(State { log, written: HashMap::new() });
        Ok(Arc::new(Self { state, private, is_generator }))
    }

    /// The host folder that holds the step's writable folders.
    pub fn private(&self) -> &Path {
        &self.private
    }

    /// Once `command` has ended, adds all that it made to `result`, which has what it printed. The inner
    /// error is what it did that no key can describe.
    pub fn finish(
        &self,
        command: &Command,
        mut result: ActionResult,
    ) -> Result<Result<(ActionResult, Trace), Uncacheable>> {
        let State { log, written } = &mut *lock(&self.state);
        if let Some(reason) = log.files.inputs.uncacheable.or(log.gap) {
            return Ok(Err(reason));
        }
        let store = log.files.inputs.view.store.clone();
        let outputs = log.files.outputs()?;
        // What a step appends joins what others append meanwhile, and a result could only replace it.
        // Generators write many new files so, and their caller checks that nobody else has made those.
        let is_shared = |at: &String| {
            written.get(at) == Some(&false)
                && log.files.inputs.is_live(at)
                && (!self.is_generator || log.files.is_callers_file(at))
        };
        if let Some(at) = outputs.keys().find(|at| is_shared(at)) {
            log.files.inputs.give_up_for(Uncacheable::SharedFile, at);
            return Ok(Err(Uncacheable::SharedFile));
        }
        let mut paths = log.take_paths()?;
        let inputs = &mut log.files.inputs;
        let about_times = match self.is_generator {
            true => identity::order_accesses(inputs, &paths)?,
            false => identity::time_accesses(inputs, &command.args, &paths, &outputs)?,
        };
        paths.0.extend(about_times);
        result.outputs.extend(outputs);
        if log.variables.conclude(&store, &result)? {
            paths.add(PathAccess::Variables, "/");
        }
        let list = paths.save(&store)?;
        let trace = inputs.trace(paths, list)?;
        Ok(inputs.uncacheable.map_or(Ok((result, trace)), Err))
    }

    /// Why a step cannot be cached if it uses a path so, which has led to `resolution`.
    fn objection(
        &self,
        copies: &Copies,
        access: Access,
        resolution: &Resolution,
    ) -> Result<Option<Uncacheable>> {
        let at = place_of(resolution).unwrap_or_default();
        Ok(match (access, &resolution.found) {
            // LLVM asks this for the real path of a file that it has opened itself.
            (Access::ReadLink, _) if at.starts_with("/proc/self/fd/") => None,
            _ if self.is_generator && is_own_shared_memory(at) => None,
            (_, None) => kernel_path(resolution),
            // The step's copy of such a folder may lack files.
            (Access::Remove | Access::Create, _) if copies.is_callers_folder(at) => {
                Some(Uncacheable::Other)
            }
            // Such a program may read the variables that a compiler's job does not get.
            (Access::Execute, Some((at, program))) if !self.is_generator => {
                let is_known =
                    copies.inputs.is_private(at) || copies.inputs.view.is_toolchain(at, program)?;
                (!is_known).then_some(Uncacheable::OwnProgram)
            }
            _ => None,
        })
    }

    fn give_up(&self, reason: Uncacheable) {
        lock(&self.state).log.files.inputs.give_up(reason);
    }
}

impl Watcher for Recorder {
    fn access(&self, thread: u32, target: &str, access: Access) -> Result<()> {
        let State { log, written } = &mut *lock(&self.state);
        let resolution = log.access(thread, target, access)?;
        if let Some(reason) = self.objection(&log.files, access, &resolution)? {
            log.files.inputs.give_up_for(reason, target);
        }
        match (access, place_of(&resolution)) {
            (Access::List, Some(at)) => log.files.fill(at)?,
            (Access::Create | Access::Update, Some(at)) => {
                written.entry(at.to_owned()).or_insert(access == Access::Create);
            }
            _ => {}
        }
        Ok(())
    }

    fn lose_track(&self) {
        self.give_up(Uncacheable::Other);
    }

    /// The command is caught and refused once the call runs in place. A generator's are caught at once.
    fn command(&self, args: &[String]) {
        let tools = lock(&self.state).log.files.inputs.view.tools.clone();
        if !self.is_generator && tools.refusal(args).is_some() {
            self.give_up(Uncacheable::Other);
        }
    }

    fn inherited(&self, what: Inherited) {
        self.give_up(match what {
            Inherited::Input => Uncacheable::Input,
            Inherited::Descriptor => Uncacheable::Descriptor,
        });
    }

    fn is_done(&self) -> bool {
        let log = &lock(&self.state).log;
        log.files.inputs.uncacheable.or(log.gap).is_some()
    }

    fn prepare(&self, access: PathAccess, at: &str) -> Result<()> {
        let copies = &mut lock(&self.state).log.files;
        let reached = Cursor::default().go(copies, at)?;
        match reached {
            Some((folder, Entry::Dir(_))) if access == PathAccess::List => copies.fill(folder),
            _ => Ok(()),
        }
    }

    fn add(&self, paths: &PathList) {
        let log = &mut lock(&self.state).log;
        for (access, at) in &paths.0 {
            match access {
                PathAccess::Variables => log.variables.note_use(),
                _ => log.paths.add(*access, at),
            }
        }
    }

    fn written(&self, at: &str) -> Result<()> {
        lock(&self.state).log.written(at)
    }
}

/// Whether `at` is `/dev/shm`, or something in it that one process makes for its own children under a
/// random name: a semaphore, or the shared memory of Python's `multiprocessing` and joblib.
fn is_own_shared_memory(at: &str) -> bool {
    const PREFIXES: [&str; 4] = ["sem.", "pym-", "psm_", "joblib_memmapping_folder_"];
    let name = path::below("/dev/shm", at).filter(|_| !leads_back(at));
    name.is_some_and(|name| name.is_empty() || PREFIXES.iter().any(|it| name.starts_with(it)))
}
