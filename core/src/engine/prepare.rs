//! Makes a sandboxed action of a node and its inputs: the command and the input tree, which decide its key.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_sandbox::EPOCH;

use hbuild_exec::Declared;
use hbuild_exec::gpu::Gpu;
use hbuild_exec::root::{BUILD, TMP};
use hbuild_store::action::Command;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Error, Result, Store, TreeEditor};

use super::Engine;
use crate::graph::Run;

const HOST_TOOLS_WARNING: &str = "the sandbox of a rule with no toolchain is weaker: it runs the host's \
    own tools, can tell which host files exist, and can change the modes and times of yours";

/// An action whose inputs are known.
pub struct Prepared {
    pub command: Command,
    pub declared: Declared,
}

impl Prepared {
    pub fn add_gpu(&mut self, store: &Store, gpu: &Gpu) -> Result<()> {
        self.command.env.extend(gpu.env.clone());
        gpu.grant(store, self.declared.root, &mut self.declared.grants)
    }
}

/// The toolchain and the inputs in the tree that [`Graph::add_runtime`](crate::Graph::add_runtime) gave.
pub fn parts_of(store: &Store, runtime: Digest) -> Result<Vec<Entry>> {
    let parts = store.directory(runtime)?;
    Ok((0..)
        .map_while(|position: usize| parts.entries.get(&position.to_string()).cloned())
        .collect())
}

/// This reads the folders of `inputs`, but none of their files.
pub fn prepare(engine: &Engine, run: &Run, inputs: &[Entry]) -> Result<Prepared> {
    let store = engine.life.store();
    let mut inputs = inputs.iter().cloned();
    let toolchain = match run.toolchain.and_then(|_| inputs.next()) {
        Some(Entry::Dir(tree)) => Some(tree),
        Some(other) => {
            return Err(Error::input(format!(
                "a toolchain must be a folder, not a {}",
                other.noun()
            )));
        }
        None if engine.life.options.host_tools => {
            engine.life.listener.warn(HOST_TOOLS_WARNING);
            None
        }
        None => {
            return Err(Error::input(
                "this rule has no toolchain, so its sandbox holds no programs",
            )
            .with_hint(
                "give it a `toolchain`, or use the host's own tools with `--sandbox=landlock`",
            ));
        }
    };

    let writable = writable_folders(run)?;
    let mut tree = TreeEditor::open(store, toolchain.unwrap_or(store.empty_tree()));
    let inputs = Vec::from_iter(run.inputs.iter().map(|(at, _)| at).zip(inputs));
    if let Some(toolchain) = toolchain.filter(|_| run.shadows_toolchain) {
        for (_, entry) in inputs.iter().filter(|(at, _)| *at == "/") {
            make_way(store, &mut tree, toolchain, entry)?;
        }
    }
    for (at, entry) in &inputs {
        tree.merge(at, entry)?;
    }
    let mut env = fixed_environment();
    env.extend(run.env.clone());
    if let Some(toolchain) = toolchain {
        run.env_if.iter().try_for_each(|more| more.apply(store, toolchain, &mut env))?;
    }
    super::wrap::wrap(store, &mut tree, &run.wrappers, &env["PATH"])?;
    let cwd = path::normalize(&run.cwd);
    let output = path::normalize(&run.output);
    writable.iter().chain([&output]).try_for_each(|folder| tree.make_folder(folder))?;
    tree.merge(&cwd, &Entry::Dir(store.empty_tree()))?;
    let root = tree.finish()?;

    let mut properties = BTreeMap::from([("hbuild.writable".to_owned(), writable.join("\n"))]);
    let mut set = |name: &str, value: &str| properties.insert(name.to_owned(), value.to_owned());
    match (&run.offload, toolchain) {
        (_, None) => _ = set("hbuild.host", "observed"),
        (Some(offload), _) => {
            set("hbuild.offload", &offload.namespace);
            if !offload.cache_programs.is_empty() {
                set("hbuild.cache-programs", &offload.cache_programs.join("\n"));
            }
            if offload.force_gpus {
                set("hbuild.force-gpus", if offload.in_place { "in place" } else { "cached" });
            }
        }
        (None, _) => {}
    }
    engine.interceptor.trim_env(&mut env, store, toolchain)?;
    check_strings(&run.args, &env)?;
    let command = Command {
        args: run.args.clone(),
        env,
        cwd,
        outputs: [output.clone()].into(),
        properties,
        timeout: run.timeout,
        is_pinned: false,
    };
    let has_jobserver = run.jobserver && toolchain.is_some();
    let declared =
        Declared { toolchain, writable, has_jobserver, ..Declared::new(root, Some(output)) };
    Ok(Prepared { command, declared })
}

/// Removes from `tree` the files and links of `toolchain` that `input` has too.
fn make_way(store: &Store, tree: &mut TreeEditor, toolchain: Digest, input: &Entry) -> Result<()> {
    let Entry::Dir(input) = input else { return Ok(()) };
    store.walk(*input, &mut |at, entry| {
        let (folder, name) = path::split(at);
        if !matches!(entry, Entry::Dir(_))
            && let Some((folder, theirs @ Entry::Dir(_))) = store.resolve(toolchain, folder)?.found
            && store.child(&theirs, name)?.is_some_and(|it| !matches!(it, Entry::Dir(_)))
        {
            tree.remove(&path::join(&folder, name))?;
        }
        Ok(())
    })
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
    let mut named: BTreeSet<_> = run.writable.iter().map(|it| path::normalize(it)).collect();
    let output = path::normalize(&run.output);
    let gathers = output == BUILD && !named.is_empty() && !named.contains(BUILD);
    named.extend((!gathers).then(|| output.clone()));
    let outside = named.iter().map(String::as_str).find(|it| path::below(BUILD, it).is_none());
    if let Some(outside) = outside.or((output == BUILD && !gathers).then_some(BUILD)) {
        return Err(Error::input(format!("`{outside}` cannot be written"))
            .with_hint("name a folder below /build"));
    }
    let is_inner = |folder: &String| {
        named.iter().any(|other| other != folder && path::below(other, folder).is_some())
    };
    Ok(named.iter().filter(|folder| !is_inner(folder)).cloned().chain([TMP.to_owned()]).collect())
}
