//! The life of a sandboxed action: its key, its lookup, its run and its result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use hbuild_sandbox::{Confinement, EPOCH, Ending, Grants, Outcome, Streams};

use super::confine::{BUILD, TMP, host_fingerprint, sandboxed};
use super::nodes::{Inputs, Value, Visit};
use super::{Capture, Engine, Isolation, Site, Slot, blocking, failure};
use crate::action::{ActionResult, Command};
use crate::gpu::Gpu;
use crate::nested::{Calls, Outer, View};
use crate::sharing::{Filing, Lineage, Query};
use crate::store::lock;
use crate::tree::path;
use crate::{
    Digest, Entry, Error, ErrorKind, Result, Run, Sharing, Status, Step, Store, TreeEditor, Usage,
    Verdict, text,
};

/// An outer build starts this many jobs for each core, since its compiler calls only wait. The
/// scheduler then has a choice, and cache hits pass slow compiles.
const CALLS_PER_CORE: usize = 8;

/// An action whose inputs are known.
pub struct Prepared {
    pub command: Command,
    pub root: Digest,
    pub toolchain: Option<Digest>,
    pub writable: Vec<String>,
    pub key: Digest,
    pub sharing: Sharing,
    pub grants: Grants,
}

impl Prepared {
    /// Gives it `gpu`. Its key is then out of date.
    pub fn add_gpu(&mut self, store: &Store, gpu: &Gpu) -> Result<()> {
        self.command.env.extend(gpu.env.clone());
        gpu.grant(store, self.root, &mut self.grants)
    }
}

pub async fn run(engine: &Arc<Engine>, visit: Visit, run: &Run, inputs: Inputs) -> Result<Value> {
    let step = Step::new(visit.label.clone(), &run.kind, &run.subject);
    let run = &Run {
        offload: run.offload.clone().filter(|_| engine.interceptor.is_some()),
        ..run.clone()
    };
    let (spec, isolation) = (run.clone(), engine.options.isolation);
    let prepare = move |store: &Store, inputs: &[Entry]| prepare(store, &spec, inputs, isolation);
    let action = Arc::new(inputs.read(engine, prepare).await?);
    let output = path::normalize(&run.output);

    let _alone = engine.exclusive(action.key).await;
    let (wanted, folder, need) = (action.clone(), output.clone(), visit.need);
    let look_up = move |store: &Store| {
        let Prepared { key, sharing, ref command, .. } = *wanted;
        let judge = &mut |result: &ActionResult, _| {
            Ok(Verdict::plausible_if(matches!(result.outputs.get(&folder), Some(Entry::Dir(_)))))
        };
        store.find(&mut Query { key, cwd: &command.cwd, sharing, need, judge })
    };
    let hit = if engine.must_rerun(action.key) { None } else { engine.on_disk(look_up).await? };
    engine.looked_up(&step, &visit, hit.as_ref().map(|hit| hit.status));
    if let Some(hit) = hit {
        engine.yielded(&step, action.key, hit.status, &hit.result.outputs);
        return Ok(Value { entry: hit.result.outputs[&output].clone(), is_here: hit.is_here });
    }

    inputs.complete().await?;
    let slot = engine.admit(&step, false).await?;
    let running = engine.start(step.clone());
    let (outcome, log, site, calls, _slot) = match execute(engine, &step, run, &action, slot).await
    {
        Err(error) if matches!(error.kind, ErrorKind::Stopped | ErrorKind::Damaged) => {
            return Err(error);
        }
        Err(error) => {
            running.finish(Status::Failed, Usage::default());
            return Err(error);
        }
        Ok(ended) => ended,
    };
    let engine = engine.clone();
    blocking(move || {
        let store = &engine.store;
        let entry = if outcome.ending == Ending::Exited(0) {
            record(store, &action, &site, output.clone(), log, &calls.lineage).inspect(|entry| {
                engine.yielded(&step, action.key, Status::Ran, &[(output, entry.clone())].into())
            })
        } else {
            let path = store.log_path(action.key)?;
            let error = failure::explain(
                &step.kind,
                outcome.ending,
                action.command.timeout,
                log.keep(&path)?,
                &calls.failed,
            )?;
            Err(error.with_log(path))
        };
        let usage = Usage::of(&outcome);
        running.finish(if entry.is_ok() { Status::Ran } else { Status::Failed }, usage);
        entry.map(Value::here)
    })
    .await
}

pub fn prepare(
    store: &Store,
    run: &Run,
    inputs: &[Entry],
    isolation: Isolation,
) -> Result<Prepared> {
    let mut inputs = inputs.iter().cloned();
    let toolchain = match (run.toolchain.and_then(|_| inputs.next()), isolation) {
        (Some(Entry::Dir(tree)), Isolation::Namespaces) => Some(tree),
        (None, Isolation::Landlock) => None,
        (Some(other), Isolation::Namespaces) => {
            return Err(Error::input(format!(
                "a toolchain must be a folder, not a {}",
                other.noun()
            )));
        }
        (None, Isolation::Namespaces) => {
            return Err(Error::input(
                "this rule has no toolchain, so its sandbox holds no programs",
            )
            .with_hint(
                "give it a `toolchain`, or use the host's own tools with `--sandbox=landlock`",
            ));
        }
        (Some(_), Isolation::Landlock) => {
            return Err(Error::host("this rule has a pinned toolchain, which `--sandbox=landlock` cannot mount")
                .with_hint("`hbuild doctor` says how to allow the full sandbox; a rule with no `toolchain` uses the host's tools"));
        }
    };

    let writable = writable_folders(run)?;
    let mut tree = TreeEditor::open(store, toolchain.unwrap_or(store.empty_tree()));
    for ((at, _), entry) in run.inputs.iter().zip(inputs) {
        tree.merge(at, &entry)?;
    }
    let (cwd, output) = (path::normalize(&run.cwd), path::normalize(&run.output));
    writable.iter().chain([&output]).try_for_each(|folder| tree.make_folder(folder))?;
    tree.merge(&cwd, &Entry::Dir(store.empty_tree()))?;
    let root = tree.finish()?;

    let mut properties = BTreeMap::from([("hbuild.writable".to_owned(), writable.join("\n"))]);
    match (&run.offload, toolchain) {
        (_, None) => properties.insert("hbuild.host".to_owned(), host_fingerprint()),
        (Some(offload), _) => {
            properties.insert("hbuild.offload".to_owned(), offload.namespace.clone())
        }
        (None, _) => None,
    };
    let mut env = fixed_environment();
    env.extend(run.env.clone());
    check_strings(&run.args, &env)?;
    let command = Command {
        args: run.args.clone(),
        env,
        cwd,
        outputs: [output].into(),
        properties,
        timeout: run.timeout,
    };
    // A key says too little of the host's own tools to mean the same on another machine.
    let sharing = if toolchain.is_some() { Sharing::Whole } else { Sharing::Never };
    let (key, grants) = (command.key(store, root), Grants::default());
    Ok(Prepared { key, command, root, toolchain, writable, sharing, grants })
}

fn fixed_environment() -> BTreeMap<String, String> {
    let fixed = [
        ("HOME", TMP),
        ("LC_ALL", "C.UTF-8"),
        ("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"),
        ("PERL_HASH_SEED", "0"),
        ("PYTHONHASHSEED", "0"),
        ("SOURCE_DATE_EPOCH", &EPOCH.to_string()),
        ("TMPDIR", TMP),
        ("TZ", "UTC"),
        ("USER", "builder"),
    ];
    fixed.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Refuses what the kernel could not pass to a program.
fn check_strings(args: &[String], env: &BTreeMap<String, String>) -> Result<()> {
    const LONGEST: usize = 128 * 1024 - 2;
    if args.is_empty() {
        return Err(Error::input("an action needs a program to run"));
    }
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        return Err(Error::input(format!(
            "{name:?} cannot be the name of an environment variable"
        )));
    }
    for (name, value) in args
        .iter()
        .map(|arg| ("an argument", arg))
        .chain(env.iter().map(|(name, value)| (name.as_str(), value)))
    {
        if value.contains('\0') {
            return Err(Error::input(format!("{name} holds a NUL byte")));
        }
        if name.len() + value.len() > LONGEST {
            return Err(Error::input(format!(
                "{name} is longer than the 128 KiB that Linux allows"
            ))
            .with_hint("pass a folder or a file in place of the long text"));
        }
    }
    Ok(())
}

/// The outermost of the folders that `run` may write.
fn writable_folders(run: &Run) -> Result<Vec<String>> {
    let named: BTreeSet<_> =
        run.writable.iter().chain([&run.output]).map(|folder| path::normalize(folder)).collect();
    if let Some(outside) =
        named.iter().find(|folder| path::below(BUILD, folder).is_none_or(str::is_empty))
    {
        return Err(Error::input(format!("`{outside}` cannot be written"))
            .with_hint("name a folder below /build"));
    }
    let is_inner = |folder: &String| {
        named.iter().any(|other| other != folder && path::below(other, folder).is_some())
    };
    Ok(named.iter().filter(|folder| !is_inner(folder)).cloned().chain([TMP.to_owned()]).collect())
}

/// Runs the action. Its core comes back too, for storing the outputs.
pub async fn execute(
    engine: &Arc<Engine>,
    step: &Step,
    run: &Run,
    action: &Arc<Prepared>,
    slot: Slot,
) -> Result<(Outcome, Capture, Arc<Site>, Calls, Option<Slot>)> {
    let toolchain = match action.toolchain {
        Some(tree) => Some((tree, layout(engine, tree).await?)),
        None => None,
    };
    let offload = run.offload.clone().zip(engine.interceptor.clone()).zip(action.toolchain);
    let (store, inputs) = (engine.store.clone(), action.clone());
    let site = Arc::new(
        blocking(move || Site::new(&store, inputs.root, toolchain, inputs.writable.clone()))
            .await?,
    );
    let (mut spec, mut log) =
        (site.spec(&action.command, &site.host("/"), Streams::Merged), Capture::new(&site));
    let per_core = if offload.is_some() && !engine.is_disguised() { CALLS_PER_CORE } else { 1 };
    let jobs = engine.options.jobs.saturating_mul(per_core);
    let grants = engine.grants(action.grants.clone());
    spec.env.push(("HBUILD_JOBS".into(), jobs.to_string().into()));

    let (Some(((offload, interceptor), toolchain)), Confinement::Namespaces(root)) =
        (offload, &mut spec.confinement)
    else {
        let (outcome, log) = sandboxed(spec, grants, log).await?;
        return Ok((outcome, log, site, Calls::default(), Some(slot)));
    };
    let finder = interceptor.clone();
    let programs = engine.on_disk(move |store| finder.programs(store, toolchain)).await?;
    root.intercepted = programs.iter().map(|program| text::decode(program).into()).collect();
    let (listener, calls) = tokio::sync::oneshot::channel();
    log.calls = Some(listener);
    let view = View::new(engine.store.clone(), site.clone(), action.root, toolchain)?;
    let outer = Outer::new(engine.clone(), step.label.clone(), offload, view, slot);
    let (outcome, log) = tokio::select! {
        ended = sandboxed(spec, grants, log) => ended?,
        error = outer.serve(interceptor, calls) => return Err(error),
    };
    let (calls, slot) = outer.close();
    Ok((outcome, log, site, calls, slot))
}

fn record(
    store: &Store,
    action: &Prepared,
    site: &Site,
    output: String,
    log: Capture,
    lineage: &Lineage,
) -> Result<Entry> {
    // The action could have replaced a part of the way with a link to the host.
    let folder = site.host(&output);
    if folder.canonicalize().ok().as_ref() != Some(&folder) || !folder.is_dir() {
        return Err(Error::new(
            ErrorKind::Failed,
            format!("the action removed or replaced its output folder {output}"),
        ));
    }
    let entry = store.import_output(&folder)?;
    let result = ActionResult {
        outputs: [(output, entry.clone())].into(),
        stdout: log.save(store)?,
        stderr: None,
    };
    let key = action.command.save(store, action.root)?;
    let filing = Filing { key, sharing: action.sharing, hint: None };
    store.put_result(filing, &action.command.cwd, &result, lineage)?;
    Ok(entry)
}

pub async fn layout(engine: &Engine, toolchain: Digest) -> Result<PathBuf> {
    let (once, store) =
        (lock(&engine.layouts).entry(toolchain).or_default().clone(), engine.store.clone());
    once.get_or_try_init(|| blocking(move || store.shared_layout(toolchain))).await.cloned()
}
