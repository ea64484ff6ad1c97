//! Turns an action's input tree into a place on disk that the sandbox can show.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use hbuild_sandbox::{Bind, Confinement, Grants, Namespaces, Observer, Outcome, Spec, Streams};

use super::blocking;
use super::host::{HostReads, READABLE};
use crate::action::Command;
use crate::store::{Tier, close_folder, make_folder, make_private_folder};
use crate::tree::path;
use crate::{Digest, Entry, Error, ErrorKind, Result, Scratch, Store, text};

/// Where actions do their work. Inputs outside it count as part of the system.
pub const BUILD: &str = "/build";
pub const TMP: &str = "/tmp";
const ROOT: &str = "root";
/// Names the action whose failure left a folder.
const KEY_FILE: &str = "key";

/// The files of one action. They are removed when this is dropped.
pub struct Site {
    pub(super) top: PathBuf,
    /// Where its own inputs and its writable folders are. That is in `top`, unless they are shared.
    root: PathBuf,
    /// Owns `top`, unless that is a failure's.
    _scratch: Option<Scratch>,
    /// The toolchain's shared layout. Without one, the action runs over the host's files.
    toolchain: Option<PathBuf>,
    /// The folders that the action can write, as it sees them. None lies in another.
    pub writable: Vec<String>,
}

impl Site {
    /// Writes out what `root` adds to `toolchain`, which is given with its shared layout.
    pub fn new(
        store: &Store,
        root: Digest,
        toolchain: Option<(Digest, PathBuf)>,
        writable: Vec<String>,
    ) -> Result<Self> {
        let (scratch, (base, toolchain)) = (store.scratch()?, toolchain.unzip());
        let top = scratch.path().to_owned();
        let site = Self { root: top.join(ROOT), top, _scratch: Some(scratch), toolchain, writable };
        site.lay_out(store, "/", (root, base), Tier::System)?;
        hbuild_sandbox::wait_for_spawns();
        Ok(site)
    }

    /// Does the same once for all processes, for jobs that have writable folders of their own.
    pub fn shared(
        store: &Store,
        root: Digest,
        (base, toolchain): (Digest, PathBuf),
        writable: Vec<String>,
    ) -> Result<Self> {
        let (scratch, toolchain) = (store.scratch()?, Some(toolchain));
        let name = store.function().hash(format!("{:?}", (root, base, &writable)).as_bytes());
        let top = scratch.path().to_owned();
        let mut site =
            Self { root: top.clone(), top, _scratch: Some(scratch), toolchain, writable };
        site.root = store.shared(name, |new| {
            site.root = new.to_owned();
            site.lay_out(store, "/", (root, Some(base)), Tier::System)
        })?;
        Ok(site)
    }

    /// Stores the folder `output`, once the action has ended.
    pub fn import(&self, store: &Store, output: &str) -> Result<Entry> {
        // The action could have replaced a part of the way with a link to the host.
        let folder = self.host(output);
        if folder.canonicalize().ok().as_ref() != Some(&folder) || !folder.is_dir() {
            return Err(Error::new(
                ErrorKind::Failed,
                format!("the action removed or replaced its output folder {output}"),
            ));
        }
        store.import_output(&folder)
    }

    /// Writes the part of `tree` that `base` lacks or has otherwise, and writable folders whole.
    fn lay_out(
        &self,
        store: &Store,
        at: &str,
        (tree, base): (Digest, Option<Digest>),
        tier: Tier,
    ) -> Result<()> {
        let (host, base) = (self.host(at), base.map(|base| store.directory(base)).transpose()?);
        make_folder(&host)?;
        let folder = store.directory(tree)?;
        for (name, entry) in &folder.entries {
            let old = base.as_ref().and_then(|base| base.entries.get(name));
            let at = path::join(at, name);
            let tier = if at == BUILD { Tier::Source } else { tier };
            let way = self.writable.iter().find_map(|folder| path::below(&at, folder));
            let whole = |tier| store.lay_out(entry, &host.join(text::decode(name)), Some(tier));
            match (way, entry, old) {
                (Some(""), ..) => whole(Tier::Work)?,
                (None, ..) if old == Some(entry) => {}
                (_, Entry::Dir(new), Some(Entry::Dir(old))) => {
                    self.lay_out(store, &at, (*new, Some(*old)), tier)?
                }
                (Some(_), Entry::Dir(new), _) => self.lay_out(store, &at, (*new, None), tier)?,
                _ => whole(tier)?,
            }
        }
        folder.mode.filter(|_| at != "/").map_or(Ok(()), |mode| close_folder(&host, mode))?;
        tier.date(&host, &Entry::Dir(tree))
    }

    /// Moves the files of the failed action `key` to `folder`, in place of an earlier failure's.
    /// Returns false if they cannot be kept.
    pub fn keep(&self, store: &Store, key: Digest, folder: &Path) -> bool {
        let keep = || -> io::Result<()> {
            discard_kept(store, folder);
            std::fs::write(self.top.join(KEY_FILE), key.to_string())?;
            std::fs::create_dir_all(folder.parent().unwrap_or(folder))?;
            make_private_folder(&self.top)?;
            std::fs::rename(&self.top, folder)
        };
        // Without a toolchain, the files name the place where they were made.
        self.toolchain.is_some() && keep().is_ok()
    }

    /// The files that [`Self::keep`] put in `folder`, if they are still those of `key`, and a lock
    /// that keeps them there.
    pub fn reopen(
        folder: PathBuf,
        key: Digest,
        layout: PathBuf,
        writable: Vec<String>,
    ) -> Option<(Self, File)> {
        let lock = File::open(&folder).ok().filter(|lock| lock.try_lock_shared().is_ok())?;
        let is_same = std::fs::read_to_string(folder.join(KEY_FILE)).ok()? == key.to_string();
        let (root, toolchain) = (folder.join(ROOT), Some(layout));
        is_same.then(|| (Self { top: folder, root, _scratch: None, toolchain, writable }, lock))
    }

    /// What records the action's reads of the host, if it runs over the host's files.
    pub fn host_reads(&self) -> Option<HostReads> {
        self.toolchain.is_none().then(|| HostReads::new(&self.top))
    }

    /// Where a path of the action's own inputs or writable folders is on the host.
    pub fn host(&self, inside: &str) -> PathBuf {
        under(&self.root, inside)
    }

    /// The sandbox for `command`. Its writable folders are those below the host folder `private`.
    pub fn spec(&self, command: &Command, private: &Path, streams: Streams) -> Spec {
        let confinement = match &self.toolchain {
            Some(toolchain) => {
                let bind = |folder: &String| Bind {
                    source: under(private, folder),
                    target: text::decode(folder).into(),
                };
                let root = Namespaces {
                    // Any folder that no mount comes from will do, and every host has this one.
                    staging: "/sys".into(),
                    layers: vec![self.host("/"), toolchain.clone()],
                    writable: self.writable.iter().map(bind).collect(),
                    intercepted: Vec::new(),
                };
                Confinement::Namespaces(root)
            }
            None => {
                let readable = READABLE.iter().map(PathBuf::from).chain([self.host("/")]).collect();
                let writable = self.writable.iter().map(|folder| self.host(folder)).collect();
                Confinement::Landlock { readable, writable }
            }
        };
        let translate = |word: &str| self.translate(word);
        let args: Vec<_> = command.args.iter().map(|arg| translate(arg)).collect();
        Spec {
            program: args.first().cloned().unwrap_or_default(),
            args,
            env: command
                .env
                .iter()
                .map(|(name, value)| (text::decode(name), translate(value)))
                .collect(),
            cwd: translate(&command.cwd).into(),
            confinement,
            streams,
            timeout: command.timeout,
            trace: false,
        }
    }

    /// A word of a command, as the sandbox gets it. Without namespaces, `/build` and `/tmp` cannot
    /// be mounted, so words that start with them are pointed at the real folders.
    pub fn translate(&self, words: &str) -> std::ffi::OsString {
        if self.toolchain.is_some() {
            return text::decode(words);
        }
        let in_path = |c: char| c.is_alphanumeric() || "/._-+~$})*".contains(c);
        let root = text::encode(&self.root);
        let mut moved = String::new();
        for (at, c) in words.char_indices() {
            let names = |folder: &str| {
                words[at..]
                    .strip_prefix(folder)
                    .is_some_and(|rest| rest.starts_with('/') || !rest.starts_with(in_path))
            };
            if !words[..at].ends_with(in_path) && [BUILD, TMP].into_iter().any(names) {
                moved += &root;
            }
            moved.push(c);
        }
        text::decode(&moved)
    }
}

/// Removes the kept files of a failure, unless a shell is in them. What stays is left for `gc`.
pub fn discard_kept(store: &Store, folder: &Path) {
    if let Ok(lock) = File::open(folder)
        && lock.try_lock().is_ok()
        && let Ok(bin) = store.scratch()
    {
        let _ = std::fs::rename(folder, bin.path().join("old"));
    }
}

/// The place of the absolute path `inside` below the host folder `root`.
pub fn under(root: &Path, inside: &str) -> PathBuf {
    path::components(inside).fold(root.to_owned(), |host, name| host.join(text::decode(name)))
}

/// Runs a sandbox on a thread of its own. Dropping the future kills it.
pub async fn sandboxed<O: Observer + Send + 'static>(
    mut spec: Spec,
    grants: Grants,
    mut observer: O,
) -> Result<(Outcome, O)> {
    let (stop, _keep_running) = io::pipe()?;
    stage_apart(&mut spec, &grants);
    blocking(move || {
        Ok((hbuild_sandbox::run_with(&spec, &grants, stop.as_fd(), &mut observer)?, observer))
    })
    .await
}

/// Runs a sandbox to its end on this thread.
pub fn sandboxed_here<O: Observer>(spec: &Spec, mut observer: O) -> Result<(Outcome, O)> {
    let (stop, _keep_running) = io::pipe()?;
    Ok((hbuild_sandbox::run(spec, stop.as_fd(), &mut observer)?, observer))
}

/// Moves the staging folder off `/sys`, if `grants` show parts of that.
pub fn stage_apart(spec: &mut Spec, grants: &Grants) {
    if let Confinement::Namespaces(root) = &mut spec.confinement
        && grants.readable.iter().any(|bind| bind.source.starts_with(&root.staging))
    {
        root.staging = "/sys/fs".into();
    }
}
