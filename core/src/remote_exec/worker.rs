//! What hbuild does when an execution service starts it: runs one step in its own sandbox, and writes the reply.
//!
//! It keeps a store on the worker, so that a tree is unpacked there once. That store holds no
//! results, and whatever it has lost is sent again.

use std::fs::{DirBuilder, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hbuild_exec::events::Step;
use hbuild_exec::observed::{Overlay, Tools, View};
use hbuild_exec::root::{ExecRoot, Toolchain};
use hbuild_exec::{
    Declared, Execution, Executor, LocalExecutor, LocalLimits, Outcome, Permit, Priority, Request,
    Resources, SandboxChoice, Work,
};
use hbuild_sandbox::Mode as SandboxMode;
use hbuild_store::gc::{self, Limits, Mode};
use hbuild_store::{
    Digest, DigestFunction, Entry, Error, ErrorKind, Result, Store, TreeEditor, parallel,
};

use super::pack;
use super::protocol::{
    Guess, LARGE, WorkerOutcome, WorkerReply, WorkerRequest, WorkerResult, WorkerWork, file,
};

/// The first argument of a worker. The others are for [`serve`].
pub const WORKER_FLAG: &str = "--as-worker";
const LIMITS: Limits =
    Limits { size: Some(20 << 30), age: Some(Duration::from_secs(7 * 24 * 60 * 60)) };
/// A build checks a toolchain's files once for all its steps. Each step here is a process of its own.
const BETWEEN_CHECKS: Duration = Duration::from_secs(60);
const BETWEEN_TRIMS: Duration = Duration::from_secs(10 * 60);

/// Runs the request in the current folder. `args` name the digest functions of the build and of the
/// service, and perhaps the store.
pub fn serve(args: &[String], tools: Arc<dyn Tools>) -> Result<()> {
    let function = |at: usize| args.get(at).and_then(|name| DigestFunction::named(name));
    let (Some(ours), Some(theirs)) = (function(0), function(1)) else {
        return Err(Error::input(format!("`{WORKER_FLAG}` is for an executor to pass")));
    };
    let store = Arc::new(open_store(args.get(2), ours)?);
    let attempt = || {
        let outcome =
            if unpack(&store)? { run(&store, tools.clone())? } else { WorkerOutcome::LacksAPack };
        reply(&store, outcome, theirs)
    };
    match attempt() {
        Err(error) if error.kind == ErrorKind::Damaged && store.start_verifying() => attempt()?,
        done => done?,
    }
    // The reply is no worse if this fails.
    let _ = trim(store.folder());
    Ok(())
}

fn open_store(named: Option<&String>, function: DigestFunction) -> Result<Store> {
    let user = rustix::process::geteuid().as_raw();
    let folder =
        named.map_or_else(|| format!("/var/tmp/hbuild-worker-{user}").into(), PathBuf::from);
    let open = || {
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // Anyone can make a folder or a link in a place such as /var/tmp.
        if [folder.symlink_metadata()?, folder.metadata()?].iter().any(|it| it.uid() != user) {
            return Err(Error::host("it is another user's"));
        }
        Store::open(&folder, function)
    };
    open().map_err(|error| {
        (error.context(format!("cannot use {}", folder.display())))
            .with_hint("name a folder that workers can write with `--worker-store`")
    })
}

fn run(store: &Arc<Store>, tools: Arc<dyn Tools>) -> Result<WorkerOutcome> {
    let (sent, _): (WorkerRequest, _) = pack::read(store, fs_err::File::open(file::REQUEST)?)?;
    let WorkerRequest { command, toolchain, root, writable, work } = sent;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // The step's time, which the build remembers, must not include this.
    let files = Toolchain::materialize(store, toolchain, BETWEEN_CHECKS)?;
    let work = match work {
        WorkerWork::Declared(output) => Work::Declared(Declared {
            toolchain: Some(toolchain),
            writable,
            jobs: cores,
            tools: Some(tools),
            ..Declared::new(root, Some(output))
        }),
        WorkerWork::Observed(guess) => {
            let exec_root =
                Arc::new(ExecRoot::shared(store, root, files, writable, BETWEEN_CHECKS)?);
            let view = View::new(store.clone(), exec_root, root, toolchain, tools)?;
            let view = Arc::new(view.standing_in(corrected(store, &guess)?));
            let outputs = command.outputs.iter().cloned().collect();
            let overlay = Arc::new(Overlay { outputs, files: guess.files, ..Overlay::default() });
            Work::Observed { view, overlay, calls: None }
        }
    };
    let step = Step::new("".into(), "step", "");
    let request = Request { store: store.clone(), listener: Arc::new(()), step, command, work };
    let limits = LocalLimits {
        cores,
        memory: u64::MAX,
        remote_jobs: 0,
        variation: None,
        check_toolchains_every: BETWEEN_CHECKS,
    };
    let executor = LocalExecutor::new(limits, Arc::new(SandboxChoice::new(SandboxMode::Auto)));
    let resources = Resources { priority: Priority::Job, memory: 0 };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .thread_stack_size(8 << 20)
        .enable_all()
        .build()?;
    match runtime.block_on(executor.execute(&request, resources, Permit::default())) {
        Ok(Outcome::Ran(_, execution)) => {
            let Execution { ending, usage, result, trace, .. } = *execution;
            let inputs = trace.map(|trace| (trace.list, trace.tree.root));
            Ok(WorkerOutcome::Ran(Box::new(WorkerResult { ending, usage, result, inputs })))
        }
        Err(error) if error.kind != ErrorKind::Failed => Err(error),
        // The build runs it again, and then says why in full.
        _ => Ok(WorkerOutcome::Unfit),
    }
}

/// The snapshot, corrected by what is known.
fn corrected(store: &Store, guess: &Guess) -> Result<Digest> {
    let mut tree = TreeEditor::open(store, guess.snapshot);
    for (at, entry) in &guess.known {
        // An error means that the way there is no longer of folders, so the entry is out of date.
        let _ = match entry {
            None => tree.remove(at).map(drop),
            Some(Entry::Dir(_)) if tree.make_folder(at).is_ok() => Ok(()),
            Some(entry) => tree.insert(at, entry.clone()),
        };
    }
    tree.finish()
}

/// Stores what the store lacks of the action's packs and large files, unless one was left out.
fn unpack(store: &Store) -> Result<bool> {
    let lacking = |folder: &Path| -> Result<Vec<_>> {
        let named = |path: PathBuf| {
            let digest = Digest::parse(&path.file_name()?.to_str()?.replace('-', "/"))?;
            Some((path, digest))
        };
        let files = children(folder)?.into_iter().filter_map(named);
        Ok(files.filter(|(_, digest)| store.is_verifying() || !store.has(*digest)).collect())
    };
    for (path, _) in lacking(Path::new(file::INPUTS))? {
        store.put_reader(fs_err::File::open(path)?)?;
    }
    for tree in children(Path::new(file::TREES))? {
        let packs = lacking(&tree)?;
        if packs.is_empty() {
            continue;
        } else if packs[0].0.metadata()?.len() == 0 {
            return Ok(false);
        }
        // A new worker is given many steps at once, which all lack the same packs.
        let alone = File::create(store.folder().join("unpacking.lock"))?;
        alone.lock()?;
        let import = |(path, _): &(PathBuf, Digest)| {
            let ((), blobs) = pack::read(store, fs_err::File::open(path)?)?;
            store.put_bytes(&pack::list(&blobs)).map(drop)
        };
        parallel::map(1, &lacking(&tree)?, import).into_iter().collect::<Result<()>>()?;
    }
    Ok(true)
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    fs_err::read_dir(folder)?.map(|child| Ok(child?.path())).collect()
}

fn reply(store: &Store, outcome: WorkerOutcome, theirs: DigestFunction) -> Result<()> {
    let entries = outcome.entries().into_iter().map(|entry| (entry, None)).collect();
    let (own, small): (Vec<_>, Vec<_>) =
        pack::blobs_of(store, entries)?.into_iter().partition(|blob| blob.size >= LARGE);
    fs_err::create_dir_all(file::OUTPUTS)?;
    let mut large = Vec::new();
    for blob in own {
        let path = Path::new(file::OUTPUTS).join(blob.to_string());
        store.copy_to(blob, &mut fs_err::File::create(path)?)?;
        large.push((blob, store.hash_with(theirs, blob)?));
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let to = BufWriter::new(fs_err::File::create(file::REPLY)?);
    pack::write(store, &WorkerReply { outcome, large, host }, &small, to)
}

/// Holds the store to its limits, if that has not been done of late.
fn trim(folder: &Path) -> io::Result<()> {
    let mark = folder.join("trimmed");
    let last = mark.metadata().and_then(|mark| mark.modified());
    if last.is_ok_and(|last| last.elapsed().is_ok_and(|age| age < BETWEEN_TRIMS)) {
        return Ok(());
    }
    std::fs::write(&mark, b"\n")?;
    Ok(gc::collect(folder, LIMITS, Mode::Act).map(drop)?)
}
