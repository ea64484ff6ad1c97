//! A built program, set up to run for the user: in its pinned runtime, but on their streams, in
//! their folder and with their GPUs. Nothing about such a run is cached.

mod shell;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hbuild_sandbox::{
    Bind, Confinement, Ending, Grants, Group, Mechanism, Observer, Spec, Streams,
};

use hbuild_store::action::Command;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Error, Result, Store, text};
pub use shell::PastStep;

use crate::Declared;
use crate::root::{ExecRoot, Toolchain};

/// Where the user's folder appears if at its own path it would hide a part of the runtime.
const ELSEWHERE: &str = "/build/cwd";

/// A program that is ready to start.
pub struct Launch {
    spec: Spec,
    grants: Grants,
    /// Its files, the store that they are in, and the lock on them if they are a failure's.
    _held: (ExecRoot, Arc<Store>, Option<File>),
}

/// The standard streams of this process.
pub fn own_streams() -> Result<[OwnedFd; 3]> {
    let [input, output, errors] = [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|fd| fd.try_clone_to_owned());
    Ok([input?, output?, errors?])
}

/// Whether the host's `folder` can appear in `root` at its own path, and hide nothing.
pub(crate) fn has_room_for(store: &Store, root: Digest, folder: &Path) -> Result<bool> {
    let own = text::encode(folder);
    let mut is_free = !["/dev", "/proc", "/sys"].iter().any(|top| path::below(top, &own).is_some());
    for above in folder.ancestors() {
        is_free &= match store.entry_at(root, &text::encode(above))? {
            Some(Entry::Dir(tree)) => above != folder || tree == store.empty_tree(),
            other => other.is_none(),
        };
    }
    Ok(is_free)
}

/// The shell that a user gets in `root`, with its arguments.
pub fn shell_in(store: &Store, root: Digest) -> Result<Vec<String>> {
    let has_bash = store.resolve(root, "/bin/bash")?.found.is_some();
    let shell = if has_bash { ["/bin/bash", "--norc"].as_slice() } else { &["/bin/sh"] };
    Ok(shell.iter().map(|word| (*word).to_owned()).collect())
}

impl Launch {
    /// Sets `command` up in the host's `folder`, with `more` arguments.
    pub fn new(
        store: Arc<Store>,
        mechanism: Mechanism,
        command: &Command,
        declared: Declared,
        more: Vec<OsString>,
        folder: PathBuf,
    ) -> Result<Self> {
        let toolchain =
            declared.toolchain.map(|tree| Toolchain::materialize(&store, tree, Duration::ZERO));
        let root = ExecRoot::new(&store, declared.root, toolchain.transpose()?, declared.writable)?;
        let mut spec =
            root.spec(mechanism, command, &root.host("/"), Streams::Given(own_streams()?));
        spec.args.extend(more);
        let mut grants = Grants { streams: true, ..declared.grants };
        if let Confinement::Host { writable, .. } = &mut spec.confinement {
            writable.push(folder.clone());
            spec.cwd = folder;
        } else {
            let has_room = has_room_for(&store, declared.root, &folder)?;
            let place = if has_room { text::encode(&folder) } else { ELSEWHERE.to_owned() };
            fs_err::create_dir_all(root.host(&place))?;
            spec.cwd = text::decode(&place).into();
            grants.writable.push(Bind { source: folder, target: spec.cwd.clone() });
        }
        Ok(Self { spec, grants, _held: (root, store, None) })
    }

    /// Runs the program to its end, and returns its exit status as a shell would. `started` is
    /// given the means to signal it.
    pub fn run(self, started: impl FnMut(Group)) -> Result<u8> {
        struct Start<F>(F);
        impl<F: FnMut(Group)> Observer for Start<F> {
            fn output(&mut self, _: &[u8]) -> io::Result<()> {
                Ok(())
            }

            fn started(&mut self, group: Group) {
                self.0(group);
            }
        }
        let (stop, _keep_running) = io::pipe()?;
        let outcome =
            hbuild_sandbox::run_with(&self.spec, &self.grants, stop.as_fd(), &mut Start(started));
        match outcome {
            Err(error @ hbuild_sandbox::Error::Exec { .. }) => Err(Error::input(error.to_string())
                .with_hint("the program, and the interpreter or loader that it names, must be in the target, its `deps` or its toolchain")),
            outcome => match outcome?.ending {
                Ending::Exited(status) => Ok(status),
                Ending::Killed(signal) => Ok(128 + signal as u8),
                Ending::TimedOut | Ending::Stopped => Err(Error::stopped()),
            },
        }
    }
}
