//! A build folder: the files of a target's sandbox, which last from one `hbuild develop` to the next.
//!
//! It holds the writable folders, and a *mirror* of the read-only ones in `/build`. The user's checkout is
//! not mounted: what a build sees of it lacks ignored files, and may be patched or merged with others.
//! Instead the stored input tree is written out once, and after that its changes, with the present time.
//! So make and ninja see what was edited, and no command can write to the checkout.
//!
//! The toolchain and `deps` have fixed times, so ninja would miss a change to them. The folder then starts over.

mod mirror;

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_sandbox::Bind;
use hbuild_store::files::{make_private_folder, remove};
use hbuild_store::materialize::{self, MtimeClass};
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Error, Result, Store, TreeEditor, text};
use serde::{Deserialize, Serialize};

use self::mirror::Mirror;
use crate::events::Listener;
use crate::launch::has_room_for;
use crate::live_folder::{Existing, LiveFolder};
use crate::root::{BUILD, under};

/// Stands for the sandbox's `/`.
const FILES: &str = "files";
/// Holds the [`State`]. Without it, the folder has not been configured.
const STATE: &str = "state-1";
/// Locked by the one process that is changing either. Each process that is inside locks the folder itself.
const CHANGING: &str = "changing";

/// What a build folder is to hold.
#[derive(Clone)]
pub struct Layout {
    /// The input tree.
    pub root: Digest,
    /// The toolchain in it.
    pub toolchain: Digest,
    /// The folders that commands can write.
    pub writable: Vec<String>,
    /// Patterns for the copies of inputs that configuring makes, each with its input's path.
    pub copies: Vec<(String, String)>,
    /// Stands for all else that decides how it is configured.
    pub settings: Digest,
}

/// What a build folder holds.
#[derive(Deserialize, Serialize)]
struct State {
    /// Of all in its layout that cannot be changed in place. There is none once it has to start over.
    fingerprint: Option<Digest>,
    /// The input tree that its files are from.
    root: Digest,
    /// The one that they were being changed to, if that was cut short.
    pending: Option<Digest>,
    /// The copies that configuring has made, each with its input's path.
    copies: Vec<(String, String)>,
}

/// A build folder that this process is using.
pub struct BuildFolder {
    pub(crate) store: Arc<Store>,
    top: PathBuf,
    pub(crate) layout: Layout,
    pub(crate) fixed: Fixed,
    in_use: File,
}

/// The part of a layout that edits do not reach.
#[derive(PartialEq, Eq)]
pub(crate) struct Fixed {
    /// The input tree, with nothing in its writable and mirrored folders.
    pub system: Digest,
    pub mirrored: Vec<String>,
    fingerprint: Digest,
}

/// Keeps other processes out of a new folder, until that is [configured](BuildFolder::configured).
pub struct Unconfigured {
    _changing: File,
}

impl Fixed {
    fn of(store: &Store, layout: &Layout) -> Result<Self> {
        let Layout { root, toolchain, writable, copies, settings } = layout;
        let mut mirrored = Vec::new();
        if let Some(Entry::Dir(build)) = store.entry_at(*root, BUILD)? {
            for (name, entry) in &store.directory(build)?.entries {
                let at = path::join(BUILD, name);
                let meets =
                    |other: &String| path::below(other, &at).or(path::below(&at, other)).is_some();
                if matches!(entry, Entry::Dir(_)) && !writable.iter().any(meets) {
                    mirrored.push(at);
                }
            }
        }
        let mut system = TreeEditor::open(store, *root);
        for folder in writable.iter().chain(&mirrored) {
            system.insert(folder, Entry::Dir(store.empty_tree()))?;
        }
        let system = system.finish()?;
        let all = format!("{:?}", (system, toolchain, writable, copies, settings));
        Ok(Self { system, mirrored, fingerprint: store.function().hash(all.as_bytes()) })
    }
}

impl BuildFolder {
    /// Enters the folder `top`, and brings it up to date. If that cannot be done in place, or it `is_cleaned`,
    /// it starts over and must then be configured. This blocks.
    pub fn open(
        store: Arc<Store>,
        top: PathBuf,
        layout: Layout,
        is_cleaned: bool,
        listener: &dyn Listener,
    ) -> Result<(Self, Option<Unconfigured>)> {
        let (changing, in_use) = enter(&top, listener)?;
        let this = Self { fixed: Fixed::of(&store, &layout)?, store, top, layout, in_use };
        if !is_cleaned && this.follow(this.layout.root)? {
            return Ok((this, None));
        }
        this.start_over()?;
        Ok((this, Some(Unconfigured { _changing: changing })))
    }

    /// Notes that the commands which configure it have succeeded. This blocks.
    pub fn configured(&self, _: Unconfigured) -> Result<()> {
        let Layout { root, copies: patterns, .. } = &self.layout;
        let mirror = Mirror::new(&self.store, &self.files())?;
        let mut copies = Vec::new();
        for (pattern, input) in patterns {
            let found = mirror.find_copies(*root, pattern, input)?;
            copies.extend(found.into_iter().map(|copy| (copy, input.clone())));
        }
        let fingerprint = Some(self.fixed.fingerprint);
        self.save(&State { fingerprint, root: *root, pending: None, copies })
    }

    /// Changes its files to those of `layout`. Returns false if it would have to start over. This blocks.
    pub fn update(&self, layout: &Layout) -> Result<bool> {
        let _changing = lock_for_changes(&self.top, &())?;
        Ok(Fixed::of(&self.store, layout)? == self.fixed && self.follow(layout.root)?)
    }

    /// The copies of inputs that configuring has made, each with its input's path.
    pub fn copies(&self) -> Vec<(String, String)> {
        self.state().map(|state| state.copies).unwrap_or_default()
    }

    /// Writes a file at `at`, in one of its writable folders.
    pub fn write(&self, at: &str, content: &[u8]) -> Result<()> {
        let file = Entry::file(self.store.put_bytes(content)?, false);
        Ok(LiveFolder::new(&self.files())?.place(
            &self.store,
            at,
            &file,
            None,
            Existing::Replace,
        )??)
    }

    /// What shows its folder `at` a second time, at the path `host`, if nothing is in the way.
    pub fn alias(&self, at: &str, host: &Path) -> Result<Option<Bind>> {
        let files = LiveFolder::new(&self.files())?;
        // An earlier command could have put a symlink to the host there.
        let is_folder = matches!(files.kind(at, self.layout.root), Some(Entry::Dir(_)));
        let target = text::encode(host);
        let is_in_writable =
            self.layout.writable.iter().any(|it| path::below(it, &target).is_some());
        let is_possible = is_folder
            && !host.starts_with(BUILD)
            && has_room_for(&self.store, self.layout.root, host)?
            && (!is_in_writable || files.make_folder(&target).is_ok());
        Ok(is_possible.then(|| Bind { source: under(&self.files(), at), target: host.to_owned() }))
    }

    /// The host folder that holds its writable and mirrored folders.
    pub(crate) fn files(&self) -> PathBuf {
        self.top.join(FILES)
    }

    /// Makes the changes that lead to the input tree `root`. Returns false if the folder has to start over.
    fn follow(&self, root: Digest) -> Result<bool> {
        let Some(mut state) = self.state() else { return Ok(false) };
        if state.fingerprint.is_some_and(|it| it != self.fixed.fingerprint) {
            return Ok(false);
        }
        let mirror = Mirror::new(&self.store, &self.files())?;
        for next in state.pending.into_iter().chain([root]) {
            if next == state.root {
                continue;
            }
            state.pending = Some(next);
            self.save(&state)?;
            if !mirror.update([state.root, next], &self.layout.copies, &state.copies)? {
                state.fingerprint = None;
            }
            state.root = next;
            state.pending = None;
            self.save(&state)?;
        }
        // This also tells `gc` that the folder has been used.
        self.in_use.set_modified(std::time::SystemTime::now())?;
        Ok(state.fingerprint.is_some())
    }

    fn start_over(&self) -> Result<()> {
        match self.in_use.try_lock() {
            Err(TryLockError::WouldBlock) => {
                let message =
                    "the build folder has to start over, but another `hbuild develop` is using it";
                return Err(Error::input(message).with_hint("leave that one first"));
            }
            locked => locked.map_err(io::Error::from)?,
        }
        remove(&self.top.join(STATE));
        self.in_use.lock_shared()?;
        remove(&self.files());
        let writable = self.layout.writable.iter().map(|folder| (folder, MtimeClass::Work));
        let mirrored = self.fixed.mirrored.iter().map(|folder| (folder, MtimeClass::Source));
        for (folder, class) in writable.chain(mirrored) {
            let Some(entry) = self.store.entry_at(self.layout.root, folder)? else { continue };
            fs_err::create_dir_all(under(&self.files(), path::split(folder).0))?;
            materialize::write(&self.store, &entry, &under(&self.files(), folder), Some(class))?;
        }
        hbuild_sandbox::wait_for_spawns();
        Ok(())
    }

    fn state(&self) -> Option<State> {
        postcard::from_bytes(&std::fs::read(self.top.join(STATE)).ok()?).ok()
    }

    fn save(&self, state: &State) -> Result<()> {
        let draft = self.top.join(STATE).with_extension("draft");
        fs_err::write(&draft, postcard::to_stdvec(state).map_err(io::Error::other)?)?;
        Ok(fs_err::rename(draft, self.top.join(STATE))?)
    }
}

/// Makes the folder `top`. Gives the lock for changing it, and the one that tells others and `gc` of its use.
fn enter(top: &Path, listener: &dyn Listener) -> Result<(File, File)> {
    loop {
        make_private_folder(top)?;
        // A default ACL from above the store would change the modes of what commands make. Most folders have none.
        let _ = rustix::fs::removexattr(top, "system.posix_acl_default");
        let in_use = fs_err::File::open(top)?.into_file();
        let changing = lock_for_changes(top, listener)?;
        in_use.lock_shared()?;
        // `gc` may have taken it meanwhile.
        let own = in_use.metadata()?.ino();
        if top.metadata().is_ok_and(|there| there.ino() == own) {
            return Ok((changing, in_use));
        }
    }
}

fn lock_for_changes(top: &Path, listener: &dyn Listener) -> Result<File> {
    let lock = fs_err::File::create(top.join(CHANGING))?.into_file();
    if lock.try_lock().is_err() {
        listener.warn("another `hbuild develop` is setting this folder up; waiting for it");
        lock.lock()?;
    }
    Ok(lock)
}
