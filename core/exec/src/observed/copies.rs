//! A nested step's own copies of its caller's writable folders. They start empty, and each file is put
//! in place when the step first asks about it.
//!
//! The mirrored folders of a build folder are filled in the same way, from the stored tree. So the step has
//! the content and the fixed times of a real build, whatever is edited meanwhile.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hbuild_store::files::hides_writes;
use hbuild_store::materialize::MtimeClass;
use hbuild_store::stamps::Stamp;
use hbuild_store::tree::{MAX_DEPTH, Mode, path};
use hbuild_store::{Digest, Entry, Result, Scratch, Store, import, text};
use rustix::fs::Timespec;

use super::identity::CopyTimes;
use super::input_tree::Files;
use super::inputs::ObservedInputs;
use crate::Uncacheable;
use crate::live_folder::{Existing, LiveFolder};
use crate::root::{TMP, under};

pub struct Copies {
    pub inputs: ObservedInputs,
    scratch: Scratch,
    private: LiveFolder,
    /// What has been put in place, by path.
    files: BTreeMap<String, (Entry, Stamp)>,
    folders: BTreeSet<String>,
    /// What has been put in place in the mirrored folders.
    mirrored: BTreeSet<String>,
    times: CopyTimes,
    /// The names under which each of the caller's hard-linked files has been placed.
    links: HashMap<(u64, u64), Vec<String>>,
}

impl Copies {
    pub fn new(inputs: ObservedInputs) -> Result<Self> {
        let scratch = inputs.view.store.scratch()?;
        let private = LiveFolder::new(scratch.path())?;
        let folders = BTreeSet::from_iter(inputs.view.exec_root.writable.iter().cloned());
        let mirrored = BTreeSet::from_iter(inputs.view.exec_root.mirrored.iter().cloned());
        folders
            .iter()
            .chain(&mirrored)
            .try_for_each(|folder| private.make_folder(folder).map(drop))?;
        Ok(Self {
            inputs,
            scratch,
            private,
            files: BTreeMap::new(),
            folders,
            mirrored,
            times: CopyTimes::default(),
            links: HashMap::new(),
        })
    }

    /// The host folder that holds them.
    pub fn host_folder(&self) -> &Path {
        self.scratch.path()
    }

    /// Whether `at` is a folder that the caller has too.
    pub fn is_callers_folder(&self, at: &str) -> bool {
        self.folders.contains(at)
    }

    /// Whether `at` is a file or symlink that the caller has too.
    pub fn is_callers_file(&self, at: &str) -> bool {
        self.files.contains_key(at)
    }

    /// Puts all that is directly in `at` in place, if that is a folder of the caller's.
    pub fn fill(&mut self, at: &str) -> Result<()> {
        let folder = match self.mirrored.contains(at).then(|| self.inputs.entry(at)).transpose()? {
            Some(Some(Entry::Dir(tree))) => tree,
            _ if self.is_callers_folder(at) => self.store().empty_tree(),
            _ => return Ok(()),
        };
        for name in self.names(folder, at)? {
            self.child(&Entry::Dir(folder), &path::join(at, &name), &name)?;
        }
        Ok(())
    }

    /// Stores every file that the step has made or changed, and each new folder that is empty.
    pub fn outputs(&mut self) -> Result<BTreeMap<String, Entry>> {
        let view = self.inputs.view.clone();
        let is_generator = self.inputs.overlay.is_generator;
        let mut outputs = BTreeMap::new();
        // There, a write through `mmap` can leave a stamp as it was.
        let is_in_memory = hides_writes(self.host_folder());
        let mut kept = 0;
        let tops = view.exec_root.writable.iter();
        let mut pending: Vec<(String, PathBuf)> =
            tops.map(|at| (at.clone(), under(self.host_folder(), at))).collect();
        while let Some((at, host)) = pending.pop() {
            let metadata = fs_err::symlink_metadata(&host)?;
            if metadata.is_dir() && path::components(&at).count() < MAX_DEPTH {
                let before = pending.len();
                for child in fs_err::read_dir(&host)? {
                    let name = child?.file_name();
                    pending.push((path::join(&at, &text::encode(&name)), host.join(name)));
                }
                let is_empty = pending.len() == before && !self.folders.contains(&at);
                // The empty folders that drivers leave in /tmp are not missed.
                if !self.inputs.is_live(&at)
                    || is_empty && path::split(&at).0 == TMP && !is_generator
                {
                    continue;
                }
                // A result holds no folder's mode.
                if is_generator && Mode::of_folder(metadata.mode()).is_some() {
                    self.inputs.give_up(Uncacheable::Other);
                }
                outputs.extend(is_empty.then(|| (at, Entry::Dir(view.store.empty_tree()))));
            } else if !metadata.is_file() && !metadata.is_symlink() {
                self.inputs.give_up_for(Uncacheable::SpecialFile, &at);
            } else {
                let placed = self.files.get(&at);
                kept += usize::from(placed.is_some());
                let intact = placed.filter(|(_, stamp)| *stamp == Stamp::of(&metadata));
                if intact.is_none() || is_in_memory {
                    let entry = import::output(&view.store, &host)?;
                    if intact.is_none_or(|(input, _)| input.digest() != entry.digest()) {
                        // Each output becomes a file of its own.
                        if metadata.nlink() > 1 && is_generator {
                            self.inputs.give_up_for(Uncacheable::SharedFile, &at);
                        }
                        outputs.insert(at, entry);
                    }
                }
            }
        }
        // A result cannot say that a file was removed.
        if kept < self.files.len() {
            self.inputs.give_up(Uncacheable::Other);
        }
        Ok(outputs)
    }

    fn place_mirrored(&self, at: &str, entry: &Entry) -> Result<()> {
        let time = Timespec { tv_sec: MtimeClass::Source.seconds(entry), tv_nsec: 0 };
        match entry {
            Entry::Dir(_) => drop(self.private.make_folder(at)?),
            _ => self.private.place(self.store(), at, entry, Some(time), Existing::Replace)??,
        }
        if matches!(entry, Entry::File { executable: true, .. }) {
            hbuild_sandbox::wait_for_spawns();
        }
        Ok(())
    }

    /// Returns false if the step has put something in the way.
    fn place(&mut self, at: &str, entry: &Entry) -> Result<bool> {
        if let Entry::Dir(_) = entry {
            self.folders.insert(at.to_owned());
            return Ok(self.private.make_folder(at).is_ok());
        }
        let identity = self.inputs.identity(at)?;
        let inode = identity.and_then(|it| it.inode);
        let mut names = inode.and_then(|it| self.links.remove(&it)).unwrap_or_default();
        let placed = match names.first() {
            Some(first) => self.private.link(first, at),
            None => {
                let at_second = |tv_sec| Timespec { tv_sec, tv_nsec: 0 };
                let time = match entry.digest().zip(identity) {
                    // A generator may compare times, as make does.
                    Some((_, identity)) if self.inputs.overlay.is_generator => identity.written,
                    Some((content, identity)) => {
                        at_second(self.times.time_for(content, identity.time))
                    }
                    None => at_second(MtimeClass::Work.seconds(entry)),
                };
                let store = &self.inputs.view.store;
                self.private.place(store, at, entry, Some(time), Existing::Keep)?
            }
        };
        // A new name changes the stamp under the others too.
        names.push(at.to_owned());
        for name in &names {
            let Ok(file) = placed.and_then(|()| self.private.locate(name)) else {
                return Ok(false);
            };
            self.files.insert(name.clone(), (entry.clone(), Stamp::of(&file.metadata()?)));
        }
        if matches!(entry, Entry::File { executable: true, .. }) {
            hbuild_sandbox::wait_for_spawns();
        }
        self.links.extend(inode.map(|inode| (inode, names)));
        Ok(true)
    }
}

impl Files for Copies {
    fn store(&self) -> &Store {
        self.inputs.store()
    }

    fn root(&self) -> Entry {
        self.inputs.root()
    }

    fn child(&mut self, folder: &Entry, at: &str, name: &str) -> Result<Option<Entry>> {
        let entry = self.inputs.child(folder, at, name)?;
        if let Some(entry) = &entry
            && self.inputs.view.is_writable(at)
            && !self.folders.contains(at)
            && !self.files.contains_key(at)
            && !self.place(at, entry)?
        {
            self.inputs.give_up(Uncacheable::Other);
        }
        if let Some(entry) = &entry
            && self.inputs.view.exec_root.is_mirrored(at)
            && self.mirrored.insert(at.to_owned())
        {
            self.place_mirrored(at, entry)?;
        }
        Ok(entry)
    }

    fn names(&mut self, folder: Digest, at: &str) -> Result<Vec<String>> {
        self.inputs.names(folder, at)
    }
}
