//! The sandbox's filesystem: read-only layers that are merged as by overlayfs, and mounts above them.
//!
//! Symlinks and `..` are followed here, never by the kernel. It is only asked for names below a mount,
//! with `RESOLVE_BENEATH` and `RESOLVE_NO_SYMLINKS`, so a command that swaps a folder for a symlink
//! meanwhile gets an error, and no file of the host.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::processes::Asker;
use super::procfs::{self, Shown};
use crate::proc_file::{descriptor_link, own_link};

/// The kernel follows this many symlinks in one path.
const MOST_LINKS: usize = 40;

/// What a mount lets a command do. Devices and FIFOs can be written on any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Read,
    Write,
    /// Read what [`procfs`] shows of it.
    Proc,
}

/// A file or folder of the host, at a place in the sandbox.
pub struct Mount {
    source: PathBuf,
    target: PathBuf,
    handle: OwnedFd,
    kind: FileType,
    rights: Rights,
}

/// What is at a place.
#[derive(Clone, PartialEq, Eq)]
pub enum Kind {
    Missing,
    Symlink(OsString),
    /// A link in `/proc` to an open file of this thread.
    Descriptor(u32, i32),
    /// A file in `/proc` whose text the supervisor writes.
    Text(Arc<[u8]>),
    Other(FileType),
}

const FOLDER: Kind = Kind::Other(FileType::Directory);

/// Where a path has led.
#[derive(Clone)]
pub struct Place {
    /// Its path in the sandbox, without symlinks. For what has none, the kernel's name, as `pipe:[7]`.
    pub path: PathBuf,
    pub kind: Kind,
    /// A pipe, or a stream that the command was given, is on none.
    mount: Option<Arc<Mount>>,
    /// One bit for each layer that has a part in it.
    layers: u64,
    /// An `O_PATH` descriptor, if it was found by opening one.
    handle: Option<Arc<OwnedFd>>,
}

pub struct View {
    /// Earlier ones hide later ones.
    layers: Vec<Arc<Mount>>,
    /// By their paths in the sandbox.
    mounts: HashMap<OsString, Arc<Mount>>,
    /// The layers and the mounts. Where the source of one lies in another's, it comes first.
    by_source: Vec<Arc<Mount>>,
    /// What has been looked up in the layers, which never change.
    known: RefCell<HashMap<OsString, Place>>,
}

impl Mount {
    fn new(source: &Path, target: &Path, rights: Rights) -> io::Result<Arc<Self>> {
        let handle =
            fs::open(source, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map_err(|cause| {
                let message = format!("cannot show {} in the sandbox: {cause}", source.display());
                io::Error::new(cause.kind(), message)
            })?;
        let source = std::fs::read_link(own_link(&handle))?;
        let kind = FileType::from_raw_mode(fs::fstat(&handle)?.st_mode);
        Ok(Arc::new(Self { source, target: target.to_owned(), handle, kind, rights }))
    }

    /// The sandbox's `path`, relative to the mount.
    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        below(&self.target, path).unwrap_or(path)
    }

    fn open(&self, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match self.relative(path) {
            rest if rest.as_os_str().is_empty() => reopen(&self.handle, flags, mode),
            rest => fs::openat2(&self.handle, rest, flags | OFlags::CLOEXEC, mode, resolve),
        }
    }

    /// What is at `path` right now.
    fn look(self: &Arc<Self>, path: PathBuf) -> Result<Place, Errno> {
        match self.open(&path, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT) => Ok(self.place(path, Kind::Missing)),
            handle => Place::of(handle?, path, Some(self.clone())),
        }
    }

    fn place(self: &Arc<Self>, path: PathBuf, kind: Kind) -> Place {
        Place { path, kind, mount: Some(self.clone()), layers: 0, handle: None }
    }
}

impl Place {
    fn of(handle: OwnedFd, path: PathBuf, mount: Option<Arc<Mount>>) -> Result<Self, Errno> {
        let kind = match FileType::from_raw_mode(fs::fstat(&handle)?.st_mode) {
            FileType::Symlink => symlink(&handle, "".as_ref())?,
            other => Kind::Other(other),
        };
        Ok(Self { path, kind, mount, layers: 0, handle: Some(Arc::new(handle)) })
    }

    pub fn existing(self) -> Result<Self, Errno> {
        if self.kind == Kind::Missing { Err(Errno::NOENT) } else { Ok(self) }
    }

    pub fn is(&self, kind: FileType) -> bool {
        self.kind == Kind::Other(kind)
    }

    /// The rights of its mount, if it is on one.
    pub fn rights(&self) -> Option<Rights> {
        self.mount.as_ref().map(|mount| mount.rights)
    }

    /// Fails unless its mount can be changed.
    pub fn writable(self) -> Result<Self, Errno> {
        if self.rights() == Some(Rights::Write) { Ok(self) } else { Err(Errno::ROFS) }
    }

    /// Whether a file can be renamed or linked from one to the other.
    pub fn shares_mount(&self, other: &Self) -> bool {
        let target = |it: &Self| it.mount.as_ref().map(|mount| mount.target.clone());
        target(self) == target(other)
    }

    /// Whether it is a folder that several layers have.
    pub fn is_merged(&self) -> bool {
        self.layers.count_ones() > 1
    }

    pub fn open(&self, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
        match (&self.handle, &self.mount) {
            (Some(handle), _) => reopen(handle, flags, mode),
            (None, Some(mount)) => mount.open(&self.path, flags, mode),
            (None, None) => Err(Errno::NOENT),
        }
    }

    /// An `O_PATH` descriptor of it.
    pub fn handle(&self) -> Result<Arc<OwnedFd>, Errno> {
        let open = || self.open(OFlags::PATH | OFlags::NOFOLLOW, Mode::empty()).map(Arc::new);
        self.handle.clone().map_or_else(open, Ok)
    }

    pub fn host_path(&self) -> PathBuf {
        let on_mount = |mount: &Arc<Mount>| mount.source.join(mount.relative(&self.path));
        self.mount.as_ref().map_or_else(|| self.path.clone(), on_mount)
    }
}

impl View {
    pub fn new<'a>(layers: impl Iterator<Item = &'a PathBuf>) -> io::Result<Self> {
        let layer = |source: &PathBuf| Mount::new(source, "/".as_ref(), Rights::Read);
        let layers = layers.map(layer).collect::<io::Result<Vec<_>>>()?;
        if !(1..u64::BITS as usize).contains(&layers.len()) {
            return Err(io::Error::other("a root has too many layers"));
        }
        let by_source = layers.clone();
        Ok(Self { layers, mounts: HashMap::new(), by_source, known: RefCell::default() })
    }

    /// Shows `source` at `target`, where a layer or another mount must have something.
    pub fn mount(&mut self, source: &Path, target: &Path, rights: Rights) -> io::Result<()> {
        let target: PathBuf = target.components().collect();
        let mount = Mount::new(source, &target, rights)?;
        self.mounts.insert(target.into(), mount.clone());
        self.by_source.push(mount);
        self.by_source.sort_by_key(|it| std::cmp::Reverse(it.source.as_os_str().len()));
        Ok(())
    }

    pub fn is_mount_point(&self, path: &Path) -> bool {
        self.mounts.contains_key(path.as_os_str())
    }

    /// What the sandbox calls a path of the host, if it can see it.
    pub fn inside(&self, host: &Path) -> Option<PathBuf> {
        self.locate(host).map(|(_, path)| path)
    }

    /// The file that `thread` has open as `fd`.
    pub fn descriptor(&self, thread: u32, fd: i32) -> Result<Place, Errno> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let handle = match fs::open(descriptor_link(thread, fd), flags, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF),
            opened => opened,
        }?;
        let host = fs::readlink(own_link(&handle), Vec::new())?;
        let host = PathBuf::from(OsString::from_vec(host.into_bytes()));
        let Some((mount, path)) = self.locate(&host) else { return Place::of(handle, host, None) };
        let mut place = Place::of(handle, path, Some(mount.clone()))?;
        if place.kind == FOLDER && self.layers.iter().any(|layer| Arc::ptr_eq(layer, mount)) {
            place.layers = self.layered(&place.path)?.layers;
        }
        Ok(place)
    }

    /// The folders of the host that make up a merged one, from the top.
    pub fn parts(&self, folder: &Place) -> impl Iterator<Item = PathBuf> {
        self.layers_of(folder).map(|(_, layer)| layer.source.join(layer.relative(&folder.path)))
    }

    /// Follows the absolute `path`. Only its last name may be missing.
    pub fn find(&self, asker: Asker<'_>, path: &Path, follows_link: bool) -> Result<Place, Errno> {
        let mut above = Vec::new();
        let mut here = self.root();
        let mut pending = Vec::new();
        push_names(&mut pending, path.as_os_str());
        let mut links = 0;
        while let Some(name) = pending.pop() {
            match &here.kind {
                Kind::Missing => return Err(Errno::NOENT),
                kind if *kind != FOLDER => return Err(Errno::NOTDIR),
                _ if name.is_empty() || name == "." => continue,
                _ if name == ".." => {
                    here = above.pop().unwrap_or(here);
                    continue;
                }
                _ => {}
            }
            if let Some(place) = self.leap(&here, &name, &pending) {
                return Ok(place);
            }
            let next = self.child(asker, &here, &name)?;
            let is_followed = follows_link || !pending.is_empty();
            let target = match next.kind {
                Kind::Symlink(target) if is_followed => target,
                Kind::Descriptor(thread, fd) if is_followed => match self.descriptor(thread, fd) {
                    Err(cause) => {
                        return Err(if cause == Errno::BADF { Errno::NOENT } else { cause });
                    }
                    Ok(file) if pending.is_empty() && file.kind != FOLDER => return Ok(file),
                    Ok(Place { mount: None, .. }) => return Err(Errno::NOTDIR),
                    Ok(folder) => folder.path.into(),
                },
                _ => {
                    above.push(std::mem::replace(&mut here, next));
                    continue;
                }
            };
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::LOOP);
            } else if target.as_bytes().starts_with(b"/") {
                above.clear();
                here = self.root();
            }
            push_names(&mut pending, &target);
        }
        Ok(here)
    }

    /// What is called `name` in `folder`.
    pub fn child(&self, asker: Asker<'_>, folder: &Place, name: &OsStr) -> Result<Place, Errno> {
        let path = folder.path.join(name);
        if let Some(mount) = self.mounts.get(path.as_os_str()) {
            return Ok(mount.place(path, Kind::Other(mount.kind)));
        }
        match &folder.mount {
            _ if folder.layers != 0 => self.layered(&path),
            Some(mount) if mount.rights == Rights::Proc => {
                let inside = |host: &Path| self.inside(host);
                let kind = match procfs::show(asker, mount.relative(&path), inside) {
                    Shown::AsItIs => return mount.look(path),
                    Shown::Hidden => return Err(Errno::NOENT),
                    Shown::Folder => FOLDER,
                    Shown::Symlink(target) => Kind::Symlink(target.into()),
                    Shown::Descriptor(thread, fd) => Kind::Descriptor(thread, fd),
                    Shown::Text(text) => Kind::Text(text.into()),
                };
                Ok(mount.place(path, kind))
            }
            Some(mount) => mount.look(path),
            None => Err(Errno::NOENT),
        }
    }

    fn root(&self) -> Place {
        let layers = (1 << self.layers.len()) - 1;
        Place { layers, ..self.layers[0].place("/".into(), FOLDER) }
    }

    /// Goes from the top of a writable mount to the end of a path in one step, if that is plain.
    fn leap(&self, here: &Place, name: &OsStr, pending: &[OsString]) -> Option<Place> {
        let mount = here.mount.as_ref().filter(|it| it.rights == Rights::Write)?;
        if pending.is_empty() || here.path.as_os_str() != mount.target.as_os_str() {
            return None;
        }
        let mut path = here.path.join(name);
        for name in pending.iter().rev() {
            if self.is_mount_point(&path) || matches!(name.as_bytes(), b"" | b"." | b"..") {
                return None;
            }
            path.push(name);
        }
        let place = Some(path).filter(|path| !self.is_mount_point(path)).map(|it| mount.look(it));
        place?.ok().filter(|place| matches!(place.kind, Kind::Other(_)))
    }

    /// What the layers have at `path`, which has only folders on its way.
    fn layered(&self, path: &Path) -> Result<Place, Errno> {
        if let Some(place) = self.known.borrow().get(path.as_os_str()) {
            return Ok(place.clone());
        }
        let Some(folder) = path.parent() else { return Ok(self.root()) };
        let mut place = self.layers[0].place(path.to_owned(), Kind::Missing);
        for (bit, layer) in self.layers_of(&self.layered(folder)?) {
            let relative = layer.relative(path);
            let kind = match fs::statat(&layer.handle, relative, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => continue,
                found => FileType::from_raw_mode(found?.st_mode),
            };
            if place.kind == Kind::Missing {
                place.mount = Some(layer.clone());
                place.kind = match kind {
                    FileType::Symlink => symlink(&layer.handle, relative)?,
                    other => Kind::Other(other),
                };
            }
            if kind != FileType::Directory {
                break;
            }
            place.layers |= bit;
        }
        self.known.borrow_mut().insert(path.into(), place.clone());
        Ok(place)
    }

    fn layers_of(&self, folder: &Place) -> impl Iterator<Item = (u64, &Arc<Mount>)> + use<'_> {
        let bits = folder.layers;
        let layers = self.layers.iter().enumerate().map(|(index, layer)| (1 << index, layer));
        layers.filter(move |(bit, _)| bits & bit != 0)
    }

    fn locate(&self, host: &Path) -> Option<(&Arc<Mount>, PathBuf)> {
        self.by_source.iter().find_map(|mount| match below(&mount.source, host)? {
            rest if rest.as_os_str().is_empty() => Some((mount, mount.target.clone())),
            rest => Some((mount, mount.target.join(rest))),
        })
    }
}

/// Puts the names of `path` on a stack. A closing slash is kept as an empty name, since it demands a folder.
fn push_names(pending: &mut Vec<OsString>, path: &OsStr) {
    let path = path.as_bytes();
    pending.extend(path.ends_with(b"/").then(OsString::new));
    let names = path.rsplit(|byte| *byte == b'/').filter(|name| !name.is_empty());
    pending.extend(names.map(|name| OsStr::from_bytes(name).to_owned()));
}

/// `path` relative to `top`. Both are in normal form, so comparing bytes will do.
fn below<'a>(top: &Path, path: &'a Path) -> Option<&'a Path> {
    let top = top.as_os_str().as_bytes();
    let rest = path.as_os_str().as_bytes().strip_prefix(top.strip_suffix(b"/").unwrap_or(top))?;
    let rest = if rest.is_empty() { rest } else { rest.strip_prefix(b"/")? };
    Some(OsStr::from_bytes(rest).as_ref())
}

fn symlink(folder: &OwnedFd, path: &Path) -> Result<Kind, Errno> {
    Ok(Kind::Symlink(OsString::from_vec(fs::readlinkat(folder, path, Vec::new())?.into_bytes())))
}

fn reopen(handle: &OwnedFd, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    fs::open(own_link(handle), flags.difference(OFlags::NOFOLLOW) | OFlags::CLOEXEC, mode)
}
