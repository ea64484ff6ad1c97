//! What hbuild does when a farm starts it: runs one order in its own sandbox, and writes the answer.
//!
//! It keeps a store on the worker, so that a tree is unpacked there once. That store holds no
//! results, and whatever it has lost is sent again.

use std::fs::{DirBuilder, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hbuild_sandbox::{Ending, Streams};

use super::order::{LARGE, Reply, Verdict, file, function_named};
use super::{Answer, Order, Work, pack};
use crate::action::ActionResult;
use crate::engine::{Capture, Site, sandboxed_here};
use crate::nested::Interceptor;
use crate::upkeep::{self, Limits, Mode};
use crate::{Digest, DigestFunction, Error, ErrorKind, Result, Store, nested, parallel};

/// The first argument of a worker. The others are for [`serve`].
pub const WORKER_FLAG: &str = "--as-worker";
const LIMITS: Limits =
    Limits { size: Some(20 << 30), age: Some(Duration::from_secs(7 * 24 * 60 * 60)) };
/// A build checks a layout once for all its steps. Each step here is a process of its own.
const BETWEEN_CHECKS: Duration = Duration::from_secs(60);
const BETWEEN_TRIMS: Duration = Duration::from_secs(10 * 60);

/// Runs the order in the current folder. `args` name the digest functions of the build and of the
/// farm, and perhaps the store.
pub fn serve(args: &[String], interceptor: Arc<dyn Interceptor>) -> Result<()> {
    let function = |at: usize| args.get(at).and_then(|name| function_named(name));
    let (Some(ours), Some(theirs)) = (function(0), function(1)) else {
        return Err(Error::input(format!("`{WORKER_FLAG}` is for an executor to pass")));
    };
    let store = Arc::new(open_store(args.get(2), ours)?);
    let attempt = || {
        if !unpack(&store)? {
            return reply(&store, Verdict::LacksAPack, theirs);
        }
        let verdict = match carry_out(&store, interceptor.clone()) {
            // The build runs it again, and then says why in full.
            Err(error) if error.kind == ErrorKind::Failed => Verdict::Unfit,
            answer => answer?.map_or(Verdict::Unfit, |answer| Verdict::Ran(answer.into())),
        };
        reply(&store, verdict, theirs)
    };
    match attempt() {
        Err(error) if error.kind == ErrorKind::Damaged && store.become_careful() => attempt()?,
        done => done?,
    }
    // The answer is no worse if this fails.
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
        Ok(Store::open(&folder, function)?.checking_layouts_every(BETWEEN_CHECKS))
    };
    open().map_err(|error| {
        (error.context(format!("cannot use {}", folder.display())))
            .with_hint("name a folder that workers can write with `--worker-store`")
    })
}

fn carry_out(store: &Arc<Store>, interceptor: Arc<dyn Interceptor>) -> Result<Option<Answer>> {
    let (order, _): (Order, _) = pack::read(store, fs_err::File::open(file::ORDER)?)?;
    let toolchain = (order.toolchain, store.shared_layout(order.toolchain)?);
    let output = match &order.work {
        Work::Whole(output) => output,
        Work::Traced(guess) => {
            return nested::run_on_worker(store, interceptor, &order, guess, toolchain);
        }
    };
    let site = Site::new(store, order.root, Some(toolchain), order.writable.clone())?;
    let mut spec = site.spec(&order.command, &site.host("/"), Streams::Merged);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    spec.env.push(("HBUILD_JOBS".into(), cores.to_string().into()));
    let start = Instant::now();
    let (outcome, log) = sandboxed_here(&spec, Capture::new(&site))?;
    let wall = start.elapsed();
    let mut result = ActionResult { stdout: log.save(store)?, ..ActionResult::default() };
    if outcome.ending == Ending::Exited(0) {
        result.outputs.insert(output.clone(), site.import(store, output)?);
    }
    Ok(Some(Answer::new(&outcome, wall, result)))
}

/// Stores what the store lacks of the action's packs and large files, unless one was left out.
fn unpack(store: &Store) -> Result<bool> {
    let lacking = |folder: &Path| -> Result<Vec<_>> {
        let named = |path: PathBuf| {
            let digest = Digest::parse(&path.file_name()?.to_str()?.replace('-', "/"))?;
            Some((path, digest))
        };
        let files = children(folder)?.into_iter().filter_map(named);
        Ok(files.filter(|(_, digest)| store.is_careful() || !store.has(*digest)).collect())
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
        parallel::map_by(1, &lacking(&tree)?, import).into_iter().collect::<Result<()>>()?;
    }
    Ok(true)
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    fs_err::read_dir(folder)?.map(|child| Ok(child?.path())).collect()
}

fn reply(store: &Store, verdict: Verdict, theirs: DigestFunction) -> Result<()> {
    let entries = verdict.entries().into_iter().map(|entry| (entry, None)).collect();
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
    let to = BufWriter::new(fs_err::File::create(file::ANSWER)?);
    pack::write(store, &Reply { verdict, large, host }, &small, to)
}

/// Holds the store to its limits, if that has not been done of late.
fn trim(folder: &Path) -> io::Result<()> {
    let mark = folder.join("trimmed");
    let last = mark.metadata().and_then(|mark| mark.modified());
    if last.is_ok_and(|last| last.elapsed().is_ok_and(|age| age < BETWEEN_TRIMS)) {
        return Ok(());
    }
    std::fs::write(&mark, b"\n")?;
    Ok(upkeep::collect(folder, LIMITS, Mode::Act).map(drop)?)
}
