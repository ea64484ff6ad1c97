//! Work by hand in a target's [build folder](BuildFolder).
//!
//! Its sandbox has the paths, variables and writable folders of the target's real actions. So compiler
//! calls have the same keys in both, and each finds what the other has compiled.

mod inputs;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hbuild_exec::events::Step;
use hbuild_exec::gpu::{Gpu, Vendor};
use hbuild_exec::threads::{blocking, on_disk};
use hbuild_exec::{BuildFolder, ByHand, Console, Layout, LocalExecutor, Unconfigured, shell_in};
use hbuild_sandbox::{Grants, Mechanism};
use hbuild_store::{Digest, Error, ErrorKind, Result, lock, text};
use tokio::runtime::Handle;

use self::inputs::Inputs;
use crate::analysis_cache::CachedAnalysis;
use crate::cache::while_uploading;
use crate::edits::Edits;
use crate::engine::prepare::Prepared;
use crate::engine::{Engine, EngineParts};
use crate::graph::{Develop, Graph, Offload, Run, SourceMap};
use crate::nested::{Extras, Outer};

/// Checking every file of a toolchain takes longer than a small compile, so one check lasts this long.
const CHECK_TOOLCHAINS_EVERY: Duration = Duration::from_secs(5 * 60);
/// gdb reads this, since `/tmp` is the sandbox's home.
const GDB_SETTINGS: &str = "/tmp/.gdbinit";

/// The front end, which knows what a target is made of.
pub trait BuildFiles: Send + Sync {
    /// Reads the target's build files as they are now. This blocks.
    fn analyze(&self) -> Result<(Graph, Develop)>;

    /// Tells the user that an edit has not reached the folder, and why.
    fn out_of_step(&self, cause: &Error);
}

/// A build folder that is open.
pub struct DevelopSession {
    parts: EngineParts,
    engine: Arc<Engine>,
    local: Arc<LocalExecutor>,
    edits: Arc<Edits>,
    inputs: Arc<Inputs>,
    folder: Arc<BuildFolder>,
    unconfigured: Mutex<Option<Unconfigured>>,
}

impl DevelopSession {
    /// Builds `analysis`, and brings the folder `top` up to date. If that `is_cleaned`, it starts over. Also tells
    /// whether `analysis` is then worth saving. Its goal must be what [`Graph::add_runtime`] gave for the command.
    pub async fn open(
        parts: EngineParts,
        edits: Arc<Edits>,
        analysis: &mut CachedAnalysis,
        develop: Develop,
        top: PathBuf,
        is_cleaned: bool,
    ) -> Result<(Self, bool), Vec<Error>> {
        let (engine, local) =
            Engine::watching(parts.clone(), edits.clone(), CHECK_TOOLCHAINS_EVERY);
        let (built, is_worth_saving) = analysis.build(engine.clone()).await;
        let graph = analysis.graph().clone();
        let label = graph.label(analysis.goals()[0].node).clone();
        let inputs = Arc::new(Inputs::new(&engine, label, develop, graph, built)?);
        let own_engine = engine.clone();
        let own_inputs = inputs.clone();
        let open = blocking(move || {
            let life = &own_engine.life;
            let layout = own_inputs.layout(&own_engine)?;
            BuildFolder::open(life.store().clone(), top, layout, is_cleaned, &*life.listener)
        });
        let (folder, unconfigured) =
            open.await.map_err(|error| vec![error.with_label(&inputs.label)])?;
        let folder = Arc::new(folder);
        let unconfigured = Mutex::new(unconfigured);
        Ok((Self { parts, engine, local, edits, inputs, folder, unconfigured }, is_worth_saving))
    }

    /// Sends results to the remote cache while `work` runs, and then waits for the rest.
    pub async fn uploading<T>(&self, work: impl Future<Output = T>) -> T {
        while_uploading(&self.parts.cache, &self.parts.listener, work).await
    }

    /// Configures the folder, unless that has been done. Each command for that gets a `console`.
    pub async fn configure(&self, mut console: impl FnMut() -> Result<Console>) -> Result<()> {
        let Some(unconfigured) = lock(&self.unconfigured).take() else { return Ok(()) };
        for step in &self.inputs.develop.setup {
            let prepared = on_disk(|| self.inputs.prepare(&self.engine, step)).await?;
            let hand = self.by_hand(step, prepared, Extras::default(), console()?);
            match self.local.run_by_hand(&self.folder, hand, &self.parts.listener).await? {
                0 => {}
                130 => return Err(Error::new(ErrorKind::Stopped, "interrupted")),
                status => {
                    let message = format!("{} failed with exit status {status}", step.kind);
                    return Err(
                        Error::new(ErrorKind::Failed, message).with_label(&self.inputs.label)
                    );
                }
            }
        }
        on_disk(|| self.folder.configured(unconfigured)).await
    }

    /// Runs `args`, or else a shell, with the host's GPUs and the variables `env`. Gives its exit status.
    /// Before each program that starts in it, the folder gets the edits that have been made.
    pub async fn run(
        &self,
        args: Vec<String>,
        mut env: BTreeMap<String, String>,
        console: Console,
        files: Arc<dyn BuildFiles>,
    ) -> Result<u8> {
        let store = self.engine.life.store();
        let mechanism = self.local.mechanism(store, &self.parts.listener).await?;
        let run = &self.inputs.develop.command;
        let (prepared, extras) = on_disk(|| -> Result<_> {
            let mut prepared = self.inputs.prepare(&self.engine, run)?;
            let Prepared { command, declared } = &mut prepared;
            let args = if args.is_empty() { shell_in(store, declared.root)? } else { args };
            command.args = [run.args.clone(), args].concat();
            for gpu in [Vendor::Amd, Vendor::Nvidia].into_iter().flat_map(Gpu::find) {
                gpu.grant(store, declared.root, &mut declared.grants)?;
                env.extend(gpu.env);
            }
            env.retain(|name, _| !command.env.contains_key(name));
            // Where paths are translated, a folder can have only one.
            let aliases = match mechanism {
                Mechanism::Translation => Vec::new(),
                _ => self.lead_gdb_to_sources(&mut declared.grants)?,
            };
            Ok((prepared, Extras { env, aliases }))
        })
        .await?;
        let hand =
            ByHand { refresh: self.refresh(files), ..self.by_hand(run, prepared, extras, console) };
        self.local.run_by_hand(&self.folder, hand, &self.parts.listener).await
    }

    fn by_hand(&self, run: &Run, prepared: Prepared, extras: Extras, console: Console) -> ByHand {
        let Prepared { mut command, declared } = prepared;
        let life = &self.engine.life;
        let remote_jobs = life.remote.as_ref().map_or(0, |remote| remote.settings.jobs);
        let env = command.env.clone();
        command
            .env
            .insert("HBUILD_JOBS".to_owned(), life.options.jobs.max(remote_jobs).to_string());
        command.env.extend(extras.env.clone());
        command.timeout = None;
        let in_place = !life.options.offload || run.offload.is_none();
        let calls = Arc::new(Outer {
            life: life.clone(),
            interceptor: self.parts.interceptor.clone(),
            step: Step::new(self.inputs.label.clone(), &run.kind, &run.subject),
            toolchain: declared.toolchain.unwrap_or(life.store().empty_tree()),
            offload: Offload { in_place, ..run.offload.clone().unwrap_or_default() },
            env,
            sources: Arc::new(self.inputs.sources()),
            behind: OnceLock::new(),
            is_generator: false,
            by_hand: Some(extras),
            calls: Default::default(),
        });
        let refresh = Box::new(|| None);
        ByHand {
            command,
            writable: declared.writable,
            grants: declared.grants,
            console,
            calls,
            refresh,
        }
    }

    /// Shows the sources at the user's own paths too, and has gdb name those, so that an editor which drives
    /// it opens the user's files. Gives those paths.
    fn lead_gdb_to_sources(&self, grants: &mut Grants) -> Result<Vec<String>> {
        let sources = self.inputs.sources();
        let mut folders = sources.folders();
        for (copy, input) in self.folder.copies() {
            if let Some(host) = sources.host(&input).filter(|host| host.is_dir()) {
                folders.remove(&input);
                folders.insert(copy, host);
            }
        }
        let mut shown = BTreeMap::<String, PathBuf>::new();
        for (at, host) in folders {
            let is_apart =
                shown.values().all(|other| !host.starts_with(other) && !other.starts_with(&host));
            if is_apart && let Some(bind) = self.folder.alias(&at, &host)? {
                grants.readable.push(bind);
                shown.insert(at, host);
            }
        }
        let settings = text::decode(&SourceMap::for_gdb(&shown));
        self.folder.write(GDB_SETTINGS, settings.as_encoded_bytes())?;
        Ok(shown.values().map(text::encode).collect())
    }

    /// What brings the folder up to date if there have been edits, and then gives its input tree.
    fn refresh(&self, files: Arc<dyn BuildFiles>) -> Box<dyn FnMut() -> Option<Digest> + Send> {
        // An engine of its own is silent, and does not wait for a core behind the compiler calls.
        let parts =
            EngineParts { listener: Arc::new(()), remote_executor: None, ..self.parts.clone() };
        let edits = self.edits.clone();
        let first = self.inputs.clone();
        let folder = self.folder.clone();
        let runtime = Handle::current();
        Box::new(move || {
            edits.take().then_some(())?;
            let (engine, _) =
                Engine::watching(parts.clone(), edits.clone(), CHECK_TOOLCHAINS_EVERY);
            let layout = files.analyze().and_then(|analysed| {
                runtime.block_on(first.with_sources_of(&engine, analysed))?.layout(&engine)
            });
            let update = |layout: Layout| match folder.update(&layout)? {
                true => Ok(layout.root),
                false => Err(Error::input(
                    "it has to start over; leave it, and run `hbuild develop` again",
                )),
            };
            layout.and_then(update).inspect_err(|cause| files.out_of_step(cause)).ok()
        })
    }
}
