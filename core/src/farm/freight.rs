//! Gets the files of an order to a farm, and those of its answer back.
//!
//! Only here do the store's digests meet the farm's. A tree is sent once for all the steps that need
//! it, and not at all if the farm has its packs from an earlier build. Some farms copy every input
//! for every action, so a large tree is at first only named, for workers that have it already.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Read, Seek};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::sync::{OnceCell, Semaphore};

use super::order::{LARGE, Reply, Tree, file};
use super::runner::Runner;
use super::{Order, RemoteExecutor, pack};
use crate::engine::blocking;
use crate::store::lock;
use crate::{Digest, DigestFunction, Directory, Entry, Result, Store, parallel};

/// How many steps send or fetch their own files at once. Each has a thread meanwhile.
const TRANSFERS: usize = 16;
/// A tree of more bytes than this is sent only to a worker that asks.
const LARGE_TREE: u64 = 64 << 20;

/// Whether an action has the packs of its large trees, or only their names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Load {
    Light,
    Full,
}

pub struct Freight {
    pub executor: Arc<dyn RemoteExecutor>,
    transfers: Semaphore,
    sent: Mutex<Arc<Sent>>,
}

/// The folders that the farm is believed to have, with all that is in them.
#[derive(Default)]
pub struct Sent {
    runner: OnceCell<(Digest, Arc<Runner>)>,
    trees: Mutex<HashMap<(Tree, Load), Folder>>,
}

type Folder = Arc<OnceCell<Digest>>;

/// What one action adds to those: a few messages and a pack, by the farm's digests.
pub struct Parcel {
    function: DigestFunction,
    messages: BTreeMap<Digest, Vec<u8>>,
}

impl Parcel {
    pub fn add(&mut self, message: Vec<u8>) -> Digest {
        let digest = self.function.hash(&message);
        self.messages.insert(digest, message);
        digest
    }

    pub fn function(&self) -> DigestFunction {
        self.function
    }

    fn add_folder(&mut self, entries: impl IntoIterator<Item = (String, Entry)>) -> Digest {
        self.add(Directory::new(entries.into_iter().collect()).encode())
    }
}

impl Freight {
    pub fn new(executor: Arc<dyn RemoteExecutor>) -> Self {
        Self { executor, transfers: Semaphore::new(TRANSFERS), sent: Mutex::default() }
    }

    pub fn sent(&self) -> Arc<Sent> {
        lock(&self.sent).clone()
    }

    /// Makes later steps ask the farm again what it has, unless `sent` is doubted already.
    pub fn doubt(&self, sent: &Arc<Sent>) {
        let mut current = lock(&self.sent);
        if Arc::ptr_eq(&current, sent) {
            *current = Arc::default();
        }
    }

    /// Sends all that `order` needs. `describe` adds the action for an input root, and gives its
    /// digest, which is returned.
    pub async fn send(
        self: &Arc<Self>,
        store: &Arc<Store>,
        sent: &Sent,
        (order, load): (Arc<Order>, Load),
        describe: impl FnOnce(&mut Parcel, Digest, &Runner) -> Digest + Send + 'static,
    ) -> Result<Digest> {
        let runner = || self.transfer(store, |this, _| this.send_runner());
        let (runner_folder, runner) = sent.runner.get_or_try_init(runner).await?.clone();
        let mut trees = Vec::new();
        for tree in order.trees() {
            let once = lock(&sent.trees).entry((tree, load)).or_default().clone();
            let send = || self.transfer(store, move |this, at| this.send_tree(at, tree, load));
            trees.push((trees.len().to_string(), Entry::Dir(*once.get_or_try_init(send).await?)));
        }
        self.transfer(store, move |this, store| {
            let mut parcel = this.parcel()?;
            let entries = order.entries().into_iter().map(|entry| (entry, None)).collect();
            let (large, small): (Vec<_>, Vec<_>) =
                pack::blobs_of(store, entries)?.into_iter().partition(|blob| blob.size >= LARGE);
            let (packed, file) = this.pack(store, &*order, &small)?;
            let inputs = this.send_large(store, &large)?;
            let entries = [
                (file::RUNNER, Entry::Dir(runner_folder)),
                (file::TREES, Entry::Dir(parcel.add_folder(trees))),
                (file::INPUTS, Entry::Dir(parcel.add_folder(inputs))),
                (file::ORDER, Entry::file(packed, false)),
            ];
            let root = parcel.add_folder(entries.map(|(name, entry)| (name.to_owned(), entry)));
            let action = describe(&mut parcel, root, &runner);
            this.post(&parcel, Some((packed, file.path()))).map(|()| action)
        })
        .await
    }

    /// Stores what the pack `output` holds and names. Gives nothing if the farm does not have it all.
    pub async fn fetch(
        self: &Arc<Self>,
        store: &Arc<Store>,
        output: Digest,
    ) -> Result<Option<Reply>> {
        self.transfer(store, move |this, store| {
            let folder = store.scratch()?;
            let mut file = tempfile::spooled_tempfile_in(LARGE as usize, folder.path());
            let mut hasher = this.executor.function()?.hasher();
            if !this.executor.download(output, &mut file)? {
                return Ok(None);
            }
            file.rewind().and_then(|()| io::copy(&mut file, &mut hasher))?;
            if hasher.finish() != output {
                return Ok(None);
            }
            file.rewind()?;
            let (reply, _): (Reply, _) = pack::read(store, file)?;
            for &(ours, theirs) in reply.large.iter().filter(|(ours, _)| !store.has(*ours)) {
                let mut blob = store.incoming(ours)?;
                if theirs.size != ours.size
                    || !(this.executor.download(theirs, &mut blob)? && blob.finish()?)
                {
                    return Ok(None);
                }
            }
            Ok(store.fetch_all(reply.verdict.entries())?.then_some(reply))
        })
        .await
    }

    async fn transfer<T: Send + 'static>(
        self: &Arc<Self>,
        store: &Arc<Store>,
        work: impl FnOnce(&Self, &Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (_turn, this, store) = (self.transfers.acquire().await, self.clone(), store.clone());
        blocking(move || work(&this, &store)).await
    }

    fn send_runner(&self) -> Result<(Digest, Arc<Runner>)> {
        let (mut parcel, runner) = (self.parcel()?, Runner::of_this_process()?);
        let (mut entries, mut paths) = (Vec::new(), BTreeMap::new());
        for (name, path) in &runner.files {
            let digest = hash(parcel.function, fs_err::File::open(path)?)?;
            entries.push((name.clone(), Entry::file(digest, true)));
            paths.insert(digest, path.clone());
        }
        let missing = self.executor.missing(&Vec::from_iter(paths.keys().copied()))?;
        self.executor.upload(&missing, &|blob| Ok(Box::new(fs_err::File::open(&paths[&blob])?)))?;
        let folder = parcel.add_folder(entries);
        self.post(&parcel, None).map(|()| (folder, Arc::new(runner)))
    }

    /// Gives the folder of the packs of what `tree` adds to `base`. Each is named by its list.
    fn send_tree(&self, store: &Store, (tree, base): Tree, load: Load) -> Result<Digest> {
        let mut parcel = self.parcel()?;
        let blobs = pack::blobs_of(store, vec![(Entry::Dir(tree), base.map(Entry::Dir))])?;
        let list = |blobs| store.function().hash(&pack::list(blobs));
        let name = |list: Digest| format!("{list}-{}", list.size);
        if load == Load::Light && blobs.iter().map(|blob| blob.size).sum::<u64>() > LARGE_TREE {
            let empty = Entry::file(parcel.function.hash(&[]), false);
            let names = pack::cut(&blobs).into_iter().map(|blobs| name(list(blobs)));
            let folder = parcel.add_folder(names.map(|name| (name, empty.clone())));
            return self.post(&parcel, None).map(|()| folder);
        }
        let mut packs = Vec::new();
        for (blobs, list) in pack::cut(&blobs).into_iter().map(|blobs| (blobs, list(blobs))) {
            packs.push((blobs, list, store.packed(parcel.function, list)?));
        }
        let known: Vec<_> = packs.iter().filter_map(|(.., packed)| *packed).collect();
        let missing = self.executor.missing(&known)?;
        let send = |&(blobs, list, packed): &(&[Digest], Digest, Option<Digest>)| {
            let packed = match packed.filter(|packed| !missing.contains(packed)) {
                Some(packed) => packed,
                None => {
                    let (packed, file) = self.pack(store, &(), blobs)?;
                    let missing = self.executor.missing(&[packed])?;
                    let open = |_| Ok(Box::new(fs_err::File::open(file.path())?) as Box<dyn Read>);
                    self.executor.upload(&missing, &open)?;
                    store.put_packed(parcel.function, list, packed).map(|()| packed)?
                }
            };
            Ok((name(list), Entry::file(packed, false)))
        };
        let entries = parallel::map_by(1, &packs, send).into_iter().collect::<Result<Vec<_>>>()?;
        let folder = parcel.add_folder(entries);
        self.post(&parcel, None).map(|()| folder)
    }

    /// Gives the entries of the folder of `blobs`.
    fn send_large(&self, store: &Store, blobs: &[Digest]) -> Result<Vec<(String, Entry)>> {
        let function = self.executor.function()?;
        let pair = |&blob| Ok((store.hash_with(function, blob)?, blob));
        let ours = blobs.iter().map(pair).collect::<Result<BTreeMap<_, _>>>()?;
        let missing = self.executor.missing(&Vec::from_iter(ours.keys().copied()))?;
        self.executor.upload(&missing, &|blob| Ok(Box::new(store.reader(ours[&blob])?)))?;
        let entry = |(theirs, ours): (_, Digest)| {
            (format!("{ours}-{}", ours.size), Entry::file(theirs, false))
        };
        Ok(ours.into_iter().map(entry).collect())
    }

    fn pack(
        &self,
        store: &Store,
        heading: &impl serde::Serialize,
        blobs: &[Digest],
    ) -> Result<(Digest, crate::Scratch)> {
        let file = store.scratch_name();
        pack::write(store, heading, blobs, BufWriter::new(fs_err::File::create_new(file.path())?))?;
        Ok((hash(self.executor.function()?, fs_err::File::open(file.path())?)?, file))
    }

    fn parcel(&self) -> Result<Parcel> {
        Ok(Parcel { function: self.executor.function()?, messages: BTreeMap::new() })
    }

    /// Sends `parcel` and `file`. They are new or small, so asking first would not pay.
    fn post(&self, parcel: &Parcel, file: Option<(Digest, &Path)>) -> Result<()> {
        let messages = parcel.messages.keys().copied();
        let blobs: Vec<_> = messages.chain(file.map(|(digest, _)| digest)).collect();
        self.executor.upload(&blobs, &|blob| match file.filter(|(digest, _)| *digest == blob) {
            Some((_, path)) => Ok(Box::new(fs_err::File::open(path)?)),
            None => Ok(Box::new(&parcel.messages[&blob][..])),
        })
    }
}

fn hash(function: DigestFunction, mut content: impl Read) -> Result<Digest> {
    let mut hasher = function.hasher();
    io::copy(&mut content, &mut hasher)?;
    Ok(hasher.finish())
}
