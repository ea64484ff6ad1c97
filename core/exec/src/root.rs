//! Execution roots: an action's input tree as files on disk, for the sandbox to mount.

use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hbuild_sandbox::{Bind, Confinement, Mechanism, Root, Spec, Streams};

use hbuild_store::action::Command;
use hbuild_store::files::{make_folder, make_private_folder};
use hbuild_store::materialize::{self, MtimeClass, close_folder};
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Error, ErrorKind, Result, Scratch, Store, TreeEditor, text};

use crate::host::{HostReads, READABLE};
use crate::live_folder::LiveFolder;

/// Where actions do their work. Inputs outside it count as part of the system.
pub const BUILD: &str = "/build";
/// Every action can write here.
pub const TMP: &str = "/tmp";
const ROOT: &str = "root";
/// Names the action whose failure left a folder.
const KEY_FILE: &str = "key";

/// A toolchain, and the folder that holds it as files for all processes.
#[derive(Clone)]
pub struct Toolchain {
    /// Its tree.
    pub tree: Digest,
    folder: PathBuf,
}

impl Toolchain {
    /// Writes the files of `tree`, or checks them if that was not done within `check_every`.
    pub fn materialize(store: &Store, tree: Digest, check_every: Duration) -> Result<Self> {
        Ok(Self { tree, folder: materialize::toolchain(store, tree, check_every)? })
    }
}

/// The files of one action. They are removed when this is dropped.
pub struct ExecRoot {
    pub(crate) top: PathBuf,
    /// Where its own inputs and its writable folders are. That is in `top`, unless they are shared.
    root: PathBuf,
    /// Owns `top`, unless that is a failure's.
    _scratch: Option<Scratch>,
    /// The toolchain's folder. Without one, the action runs over the host's files.
    toolchain: Option<PathBuf>,
    /// The folders that the action can write, as it sees them. None lies in another.
    pub writable: Vec<String>,
    /// Read-only folders that are kept with the writable ones and not in `root`, since edits change them
    /// while a [build folder](crate::BuildFolder) is in use.
    pub(crate) mirrored: Vec<String>,
}

impl ExecRoot {
    /// Writes out what `root` adds to `toolchain`.
    pub fn new(
        store: &Store,
        root: Digest,
        toolchain: Option<Toolchain>,
        writable: Vec<String>,
    ) -> Result<Self> {
        let base = toolchain.as_ref().map(|toolchain| toolchain.tree);
        let this = Self::empty(store, toolchain, writable)?;
        this.materialize(store, "/", root, base, MtimeClass::System)?;
        hbuild_sandbox::wait_for_spawns();
        Ok(this)
    }

    /// Does the same once for all processes, for jobs that have writable folders of their own.
    pub fn shared(
        store: &Store,
        root: Digest,
        toolchain: Toolchain,
        writable: Vec<String>,
        check_every: Duration,
    ) -> Result<Self> {
        let base = toolchain.tree;
        let name = store.function().hash(format!("{:?}", (root, base, &writable)).as_bytes());
        let mut this = Self::empty(store, Some(toolchain), writable)?;
        this.root = materialize::shared(store, name, check_every, |new| {
            this.root = new.to_owned();
            this.materialize(store, "/", root, Some(base), MtimeClass::System)
        })?;
        Ok(this)
    }

    fn empty(store: &Store, toolchain: Option<Toolchain>, writable: Vec<String>) -> Result<Self> {
        let scratch = store.scratch()?;
        let top = scratch.path().to_owned();
        let toolchain = toolchain.map(|toolchain| toolchain.folder);
        Ok(Self {
            root: top.join(ROOT),
            top,
            _scratch: Some(scratch),
            toolchain,
            writable,
            mirrored: Vec::new(),
        })
    }

    /// Stores the folder `output`, once the action has ended.
    pub fn import(&self, store: &Store, output: &str) -> Result<Entry> {
        if output == BUILD {
            let mut tree = TreeEditor::new(store);
            for (inner, folder) in output_parts(output, &self.writable) {
                tree.insert(inner, self.import(store, folder)?)?;
            }
            return tree.finish().map(Entry::Dir);
        }
        // The action could have replaced a part of the way with a link to the host.
        let folder = self.host(output);
        if folder.canonicalize().ok().as_ref() != Some(&folder) || !folder.is_dir() {
            return Err(Error::new(
                ErrorKind::Failed,
                format!("the action removed or replaced its output folder {output}"),
            ));
        }
        hbuild_store::import::output(store, &folder)
    }

    /// Writes the part of `tree` that `base` lacks or has otherwise, and writable folders whole.
    fn materialize(
        &self,
        store: &Store,
        at: &str,
        tree: Digest,
        base: Option<Digest>,
        class: MtimeClass,
    ) -> Result<()> {
        let host = self.host(at);
        let base = base.map(|base| store.directory(base)).transpose()?;
        make_folder(&host)?;
        let folder = store.directory(tree)?;
        for (name, entry) in &folder.entries {
            let old = base.as_ref().and_then(|base| base.entries.get(name));
            let at = path::join(at, name);
            let class = if at == BUILD { MtimeClass::Source } else { class };
            let way = self.writable.iter().find_map(|folder| path::below(&at, folder));
            let whole = |class| {
                materialize::write(store, entry, &host.join(text::decode(name)), Some(class))
            };
            match (way, entry, old) {
                (Some(""), ..) => whole(MtimeClass::Work)?,
                (None, ..) if old == Some(entry) => {}
                (_, Entry::Dir(new), Some(Entry::Dir(old))) => {
                    self.materialize(store, &at, *new, Some(*old), class)?
                }
                (Some(_), Entry::Dir(new), _) => self.materialize(store, &at, *new, None, class)?,
                _ => whole(class)?,
            }
        }
        folder.mode.filter(|_| at != "/").map_or(Ok(()), |mode| close_folder(&host, mode))?;
        class.date(&host, &Entry::Dir(tree))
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
    pub(crate) fn reopen(
        folder: PathBuf,
        key: Digest,
        toolchain: Toolchain,
        writable: Vec<String>,
    ) -> Option<(Self, File)> {
        let lock = File::open(&folder).ok().filter(|lock| lock.try_lock_shared().is_ok())?;
        let is_same = std::fs::read_to_string(folder.join(KEY_FILE)).ok()? == key.to_string();
        let root = folder.join(ROOT);
        let toolchain = Some(toolchain.folder);
        is_same.then(|| {
            (
                Self {
                    top: folder,
                    root,
                    _scratch: None,
                    toolchain,
                    writable,
                    mirrored: Vec::new(),
                },
                lock,
            )
        })
    }

    /// What records the action's reads of the host, if it runs over the host's files.
    pub(crate) fn host_reads(&self) -> Option<HostReads> {
        self.toolchain.is_none().then(|| HostReads::new(&self.top))
    }

    /// Where a path of the action's own inputs or writable folders is on the host.
    pub fn host(&self, inside: &str) -> PathBuf {
        under(&self.root, inside)
    }

    /// Whether `at` is in a folder that the action can write.
    pub(crate) fn is_writable(&self, at: &str) -> bool {
        self.writable.iter().any(|folder| path::below(folder, at).is_some())
    }

    pub(crate) fn is_mirrored(&self, at: &str) -> bool {
        self.mirrored.iter().any(|folder| path::below(folder, at).is_some())
    }

    /// What shows the mirrored folders below the host folder `private` in a sandbox.
    pub(crate) fn mirror_binds(&self, private: &Path) -> Vec<Bind> {
        self.mirrored.iter().map(|folder| bind(private, folder)).collect()
    }

    /// Opens the regular file at `at`, which holds no symlink, for a step whose writable folders are `live`.
    pub(crate) fn open(&self, live: &LiveFolder, at: &str) -> Option<File> {
        if self.is_writable(at) || self.is_mirrored(at) {
            // Opening a FIFO would wake its writer.
            live.locate(at).ok()?.metadata().ok().filter(Metadata::is_file)?;
            return live.read(at).ok();
        }
        let mut layers = [Some(&self.root), self.toolchain.as_ref()].into_iter().flatten();
        layers.find_map(|layer| File::open(under(layer, at)).ok())
    }

    /// The sandbox for `command`. Its writable folders are those below the host folder `private`.
    pub(crate) fn spec(
        &self,
        mechanism: Mechanism,
        command: &Command,
        private: &Path,
        streams: Streams,
    ) -> Spec {
        let confinement = match &self.toolchain {
            Some(toolchain) => {
                let root = Root {
                    mechanism,
                    scratch: self.top.clone(),
                    layers: vec![self.host("/"), toolchain.clone()],
                    writable: self.writable.iter().map(|folder| bind(private, folder)).collect(),
                    intercepts: false,
                };
                Confinement::Root(root)
            }
            None => {
                let readable = READABLE.iter().map(PathBuf::from).chain([self.host("/")]).collect();
                let writable = self.writable.iter().map(|folder| self.host(folder)).collect();
                Confinement::Host { readable, writable }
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

    /// A word of a command, as the sandbox gets it. Over the host's files there is no `/build` or
    /// private `/tmp`, so words that start with them are pointed at the real folders.
    pub(crate) fn translate(&self, words: &str) -> std::ffi::OsString {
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

/// The folders that make up the output `output`, each after its path in that.
pub(crate) fn output_parts<'a>(output: &'a str, writable: &'a [String]) -> Vec<(&'a str, &'a str)> {
    match output {
        BUILD => writable.iter().filter_map(|it| Some((path::below(BUILD, it)?, &**it))).collect(),
        _ => vec![("", output)],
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

fn bind(private: &Path, folder: &str) -> Bind {
    Bind { source: under(private, folder), target: text::decode(folder).into() }
}

/// The place of the absolute path `inside` below the host folder `root`.
pub(crate) fn under(root: &Path, inside: &str) -> PathBuf {
    path::components(inside).fold(root.to_owned(), |host, name| host.join(text::decode(name)))
}
