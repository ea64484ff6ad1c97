//! Uploads the inputs of a worker's request to the execution service, and downloads its outputs.
//!
//! Only here do the store's digests meet the service's. A tree is uploaded once for all the steps that
//! need it, and not at all if the service has its packs from an earlier build. Some services copy every
//! input for every action, so a large tree is at first only named, for workers that have it already.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufWriter, Cursor, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, TryStreamExt, stream};
use hbuild_exec::threads::{blocking, on_disk};
use hbuild_store::completeness::is_complete;
use hbuild_store::{Digest, DigestFunction, Directory, Entry, Result, Scratch, Store, lock};
use tokio::sync::{OnceCell, Semaphore};

use super::pack;
use super::program::Program;
use super::protocol::{LARGE, Tree, WorkerReply, WorkerRequest, file};
use crate::remote_api::ExecutionService;

/// How many steps transfer their own files at once.
const STEPS: usize = 16;
/// How many packs of one tree are made and uploaded at once.
const PACKS: usize = 4;
/// A tree of more bytes than this is sent only to a worker that asks.
const LARGE_TREE: u64 = 64 << 20;

/// What an action has of the packs of its trees.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Packs {
    NamedIfLarge,
    Whole,
}

pub struct Transfers {
    service: Arc<dyn ExecutionService>,
    steps: Semaphore,
    uploaded: Mutex<Arc<Uploaded>>,
}

/// The folders that the service is believed to have, with all that is in them.
#[derive(Default)]
pub struct Uploaded {
    program: OnceCell<(Digest, Program)>,
    trees: Mutex<HashMap<(Tree, Packs), Folder>>,
}

type Folder = Arc<OnceCell<Digest>>;

/// Messages to upload, by the service's digests.
pub struct Messages {
    function: DigestFunction,
    by_digest: BTreeMap<Digest, Vec<u8>>,
}

impl Messages {
    pub fn add(&mut self, message: Vec<u8>) -> Digest {
        let digest = self.function.hash(&message);
        self.by_digest.insert(digest, message);
        digest
    }

    pub fn function(&self) -> DigestFunction {
        self.function
    }

    fn add_folder(&mut self, entries: impl IntoIterator<Item = (String, Entry)>) -> Digest {
        self.add(Directory::new(entries.into_iter().collect()).encode())
    }
}

impl Transfers {
    pub fn new(service: Arc<dyn ExecutionService>) -> Self {
        Self { service, steps: Semaphore::new(STEPS), uploaded: Mutex::default() }
    }

    pub fn uploaded(&self) -> Arc<Uploaded> {
        lock(&self.uploaded).clone()
    }

    /// Makes later steps ask the service again what it has, unless `uploaded` is forgotten already.
    pub fn forget(&self, uploaded: &Arc<Uploaded>) {
        let mut current = lock(&self.uploaded);
        if Arc::ptr_eq(&current, uploaded) {
            *current = Arc::default();
        }
    }

    /// Uploads all that `request` needs. `describe` adds the action for an input root, and gives its
    /// digest, which is returned.
    pub async fn upload(
        &self,
        store: &Arc<Store>,
        uploaded: &Uploaded,
        request: &Arc<WorkerRequest>,
        packs: Packs,
        describe: impl FnOnce(&mut Messages, Digest, &Program) -> Digest,
    ) -> Result<Digest> {
        let (program_folder, program) =
            uploaded.program.get_or_try_init(|| self.upload_program()).await?;
        let mut trees = Vec::new();
        for tree in request.trees() {
            let once = lock(&uploaded.trees).entry((tree, packs)).or_default().clone();
            let folder = *once.get_or_try_init(|| self.upload_tree(store, tree, packs)).await?;
            trees.push((trees.len().to_string(), Entry::Dir(folder)));
        }

        let _permit = self.steps.acquire().await;
        let mut messages = self.messages().await?;
        let entries = request.entries().into_iter().map(|entry| (entry, None)).collect();
        let blobs = on_disk(|| pack::blobs_of(store, entries)).await?;
        let (large, small) = blobs.into_iter().partition(|blob| blob.size >= LARGE);
        let (packed, pack_file) = self.pack(store, request.clone(), small).await?;
        let inputs = self.upload_large(store, large).await?;
        let entries = [
            (file::PROGRAM, Entry::Dir(*program_folder)),
            (file::TREES, Entry::Dir(messages.add_folder(trees))),
            (file::INPUTS, Entry::Dir(messages.add_folder(inputs))),
            (file::REQUEST, Entry::file(packed, false)),
        ];
        let root = messages.add_folder(entries.map(|(name, entry)| (name.to_owned(), entry)));
        let action = describe(&mut messages, root, program);
        self.upload_messages(messages, [(packed, pack_file.path().to_owned())].into()).await?;
        Ok(action)
    }

    /// Stores what the pack `output` holds and names. Gives nothing if the service does not have it all.
    pub async fn download(&self, store: &Store, output: Digest) -> Result<Option<WorkerReply>> {
        let _permit = self.steps.acquire().await;
        let folder = store.scratch()?;
        let function = self.service.function().await?;
        let mut file = tempfile::spooled_tempfile_in(LARGE as usize, folder.path());
        if !self.service.download(output, &mut file).await? {
            return Ok(None);
        }
        let read = on_disk(|| {
            file.rewind()?;
            let is_sound = function.hash_reader(&mut file)? == output;
            file.rewind()?;
            is_sound.then(|| pack::read::<WorkerReply>(store, file)).transpose()
        });
        let Some((reply, _)) = read.await? else { return Ok(None) };
        for &(ours, theirs) in reply.large.iter().filter(|(ours, _)| !store.has(*ours)) {
            let mut blob = store.incoming(ours)?;
            if theirs.size != ours.size
                || !(self.service.download(theirs, &mut blob).await? && blob.finish()?)
            {
                return Ok(None);
            }
        }
        Ok(on_disk(|| is_complete(store, reply.outcome.entries())).await?.then_some(reply))
    }

    async fn upload_program(&self) -> Result<(Digest, Program)> {
        let mut messages = self.messages().await?;
        let program = Program::of_this_process()?;
        let mut entries = Vec::new();
        let mut paths = BTreeMap::new();
        for (name, path) in &program.files {
            let digest =
                on_disk(|| messages.function.hash_reader(fs_err::File::open(path)?)).await?;
            entries.push((name.clone(), Entry::file(digest, true)));
            paths.insert(digest, path.clone());
        }
        let missing = self.service.missing(&Vec::from_iter(paths.keys().copied())).await?;
        paths.retain(|digest, _| missing.contains(digest));
        let folder = messages.add_folder(entries);
        self.upload_messages(messages, paths).await?;
        Ok((folder, program))
    }

    /// Gives the folder of the packs of what `tree` adds to its base. Each is named by its list.
    async fn upload_tree(&self, store: &Arc<Store>, tree: Tree, packs: Packs) -> Result<Digest> {
        let mut messages = self.messages().await?;
        let tops = vec![(Entry::Dir(tree.root), tree.base.map(Entry::Dir))];
        let blobs = on_disk(|| pack::blobs_of(store, tops)).await?;
        let cuts = pack::cut(&blobs);
        let lists: Vec<_> =
            cuts.iter().map(|blobs| store.function().hash(&pack::list(blobs))).collect();
        let is_large = blobs.iter().map(|blob| blob.size).sum::<u64>() > LARGE_TREE;
        let packed = match packs {
            Packs::NamedIfLarge if is_large => vec![messages.function.hash(&[]); lists.len()],
            _ => self.upload_packs(store, &cuts, &lists).await?,
        };
        let entry = |(list, packed): (Digest, _)| (file_name(list), Entry::file(packed, false));
        let folder = messages.add_folder(lists.into_iter().zip(packed).map(entry));
        self.upload_messages(messages, BTreeMap::new()).await?;
        Ok(folder)
    }

    /// Gives the digest of each pack. The index remembers those as it does a file's, so that a pack
    /// which the service still has need not be made again.
    async fn upload_packs(
        &self,
        store: &Arc<Store>,
        cuts: &[&[Digest]],
        lists: &[Digest],
    ) -> Result<Vec<Digest>> {
        let function = self.service.function().await?;
        let index = store.index();
        let names: Vec<_> =
            lists.iter().map(|list| PathBuf::from(format!("pack:{list}"))).collect();
        let recall = |name: &PathBuf| index.stamped(function, name, b"");
        let known = on_disk(|| names.iter().map(recall).collect::<Result<Vec<_>>>()).await?;
        let missing =
            self.service.missing(&Vec::from_iter(known.iter().flatten().copied())).await?;
        let upload = async |at: usize| {
            if let Some(packed) = known[at].filter(|packed| !missing.contains(packed)) {
                return Ok(packed);
            }
            let (packed, file) = self.pack(store, (), cuts[at].to_vec()).await?;
            let missing = self.service.missing(&[packed]).await?;
            let path = file.path().to_owned();
            self.service.upload(&missing, Arc::new(move |_| open(&path))).await?;
            index.put_stamp(function, &names[at], b"", packed).map(|()| packed)
        };
        let uploads: Vec<_> = (0..cuts.len()).map(&upload).collect();
        stream::iter(uploads).buffered(PACKS).try_collect().await
    }

    /// Gives the entries of the folder of `blobs`.
    async fn upload_large(
        &self,
        store: &Arc<Store>,
        blobs: Vec<Digest>,
    ) -> Result<Vec<(String, Entry)>> {
        let function = self.service.function().await?;
        let pair = |blob| Ok((store.hash_with(function, blob)?, blob));
        let ours =
            on_disk(|| blobs.into_iter().map(pair).collect::<Result<BTreeMap<_, _>>>()).await?;
        let entries = ours
            .iter()
            .map(|(theirs, ours)| (file_name(*ours), Entry::file(*theirs, false)))
            .collect();
        let missing = self.service.missing(&Vec::from_iter(ours.keys().copied())).await?;
        let store = store.clone();
        self.service
            .upload(&missing, Arc::new(move |blob| Ok(Box::new(store.reader(ours[&blob])?))))
            .await?;
        Ok(entries)
    }

    async fn pack(
        &self,
        store: &Arc<Store>,
        heading: impl serde::Serialize + Send + 'static,
        blobs: Vec<Digest>,
    ) -> Result<(Digest, Scratch)> {
        let store = store.clone();
        let function = self.service.function().await?;
        blocking(move || {
            let file = store.scratch_name();
            pack::write(
                &store,
                &heading,
                &blobs,
                BufWriter::new(fs_err::File::create_new(file.path())?),
            )?;
            Ok((function.hash_reader(fs_err::File::open(file.path())?)?, file))
        })
        .await
    }

    async fn messages(&self) -> Result<Messages> {
        Ok(Messages { function: self.service.function().await?, by_digest: BTreeMap::new() })
    }

    /// Uploads `messages` and `files` without asking first, which for new or small blobs would not pay.
    async fn upload_messages(
        &self,
        messages: Messages,
        files: BTreeMap<Digest, PathBuf>,
    ) -> Result<()> {
        let blobs: Vec<_> = messages.by_digest.keys().chain(files.keys()).copied().collect();
        let open = move |blob| match files.get(&blob) {
            Some(path) => open(path),
            None => Ok(Box::new(Cursor::new(messages.by_digest[&blob].clone())) as _),
        };
        self.service.upload(&blobs, Arc::new(open)).await
    }
}

/// What a worker calls the blob `ours`.
fn file_name(ours: Digest) -> String {
    format!("{ours}-{}", ours.size)
}

fn open(path: &Path) -> Result<Box<dyn std::io::Read + Send>> {
    Ok(Box::new(fs_err::File::open(path)?))
}
