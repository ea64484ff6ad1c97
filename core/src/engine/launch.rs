//! A built program, set up to run for the user: in its pinned runtime, but on their streams, in
//! their folder and with their GPUs. Nothing about such a run is cached.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_sandbox::{Bind, Confinement, Ending, Grants, Group, Observer, Spec, Streams};

use super::confine::stage_apart;
use super::execute::layout;
use super::prepare::prepare;
use super::{Engine, Site, blocking};
use crate::gpu::{Gpu, Vendor};
use crate::tree::path;
use crate::{Digest, Entry, Error, Graph, NodeId, Op, Result, Run, Store, text};

/// Where the user's folder appears if at its own path it would hide a part of the runtime.
const ELSEWHERE: &str = "/build/cwd";

/// A program that is ready to start.
pub struct Launch {
    pub(super) spec: Spec,
    pub(super) grants: Grants,
    /// Its files, the store that they are in, and the lock on them if they are a failure's.
    pub(super) _held: (Site, Arc<Store>, Option<File>),
}

impl Graph {
    /// Adds a node that yields all that `run` needs, as one tree for [`Engine::launch`].
    pub fn add_runtime(&mut self, label: Arc<str>, run: &Run) -> NodeId {
        let parts = run.needs().enumerate().map(|(position, node)| (position.to_string(), node));
        self.add(label, Op::Merge(parts.collect()))
    }
}

impl Engine {
    /// Sets `run` up in the host's `folder`, with `more` arguments. `runtime` is the tree that
    /// [`Graph::add_runtime`] gave.
    pub async fn launch(
        &self,
        run: Run,
        runtime: Digest,
        more: Vec<OsString>,
        folder: PathBuf,
    ) -> Result<Launch> {
        let isolation = self.options.isolation;
        let action = self.on_disk(move |store| {
            let parts = store.directory(runtime)?;
            let part = |position: usize| parts.entries.get(&position.to_string()).cloned();
            let inputs: Vec<_> = (0..).map_while(part).collect();
            let mut action = prepare(store, &Run { timeout: None, ..run }, &inputs, isolation)?;
            if action.toolchain.is_some() {
                let mut gpus = [Vendor::Amd, Vendor::Nvidia].into_iter().flat_map(Gpu::find);
                gpus.try_for_each(|gpu| action.add_gpu(store, &gpu))?;
            }
            Ok(action)
        });
        let action = action.await?;
        let toolchain = match action.toolchain {
            Some(tree) => Some((tree, layout(self, tree).await?)),
            None => None,
        };
        let store = self.store.clone();
        blocking(move || {
            let site = Site::new(&store, action.root, toolchain, action.writable)?;
            let mut spec = site.spec(&action.command, &site.host("/"), own_streams()?);
            spec.args.extend(more);
            let mut grants = Grants { streams: true, ..action.grants };
            if let Confinement::Landlock { writable, .. } = &mut spec.confinement {
                writable.push(folder.clone());
                spec.cwd = folder;
            } else {
                let place = place_of(&store, action.root, &folder)?;
                fs_err::create_dir_all(site.host(&place))?;
                stage_apart(&mut spec, &grants);
                spec.cwd = text::decode(&place).into();
                grants.writable.push(Bind { source: folder, target: spec.cwd.clone() });
            }
            Ok(Launch { spec, grants, _held: (site, store, None) })
        })
        .await
    }
}

/// The standard streams of this process.
pub fn own_streams() -> Result<Streams> {
    let [input, output, errors] = [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|fd| fd.try_clone_to_owned());
    Ok(Streams::Given([input?, output?, errors?]))
}

/// Where the host's `folder` can appear in `root`.
fn place_of(store: &Store, root: Digest, folder: &Path) -> Result<String> {
    let own = text::encode(folder);
    let mut is_free = !["/dev", "/proc", "/sys"].iter().any(|top| path::below(top, &own).is_some());
    for above in folder.ancestors() {
        is_free &= match store.entry_at(root, &text::encode(above))? {
            Some(Entry::Dir(tree)) => above != folder || tree == store.empty_tree(),
            other => other.is_none(),
        };
    }
    Ok(if is_free { own } else { ELSEWHERE.to_owned() })
}

impl Launch {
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
                Ending::TimedOut | Ending::Stopped => Err(super::stopped()),
            },
        }
    }
}
