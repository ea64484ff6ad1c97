//! A private root without namespaces: the supervisor carries out, for the command, each system call
//! that names a path, a user, a socket or another process.
//!
//! Landlock denies the command all of the host, but cannot hide a file from `stat` or put a toolchain
//! at `/`. So a seccomp filter ([`rules`]) pauses those calls. The supervisor follows the path through
//! its own table of mounts ([`view`]), acts on what it has found, and hands the result back. The kernel
//! never reads such a path from the command's memory, where another thread could change it after the
//! check. Files are opened and changed by a thread that is under Landlock itself ([`proxy`]).

mod address;
mod entries;
mod files;
mod identity;
mod image;
mod inject;
mod ipc;
mod listing;
mod metadata;
mod open;
mod process_ids;
mod processes;
mod procfs;
mod programs;
mod proxy;
mod rules;
mod sockets;
mod view;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::io::Errno;
use rustix::process::Pid;

pub use self::files::Files;
pub use self::image::MOST_INTERPRETERS;
use self::ipc::Ipc;
use self::metadata::Times;
use self::open::Opener;
use self::process_ids::ProcessIds;
use self::processes::Family;
use self::proxy::Proxy;
use self::sockets::Sockets;
use self::view::{Place, View};
use crate::errno::errno;
use crate::file_ids::FileIds;
use crate::listener::Paused;
use crate::trace::{SYS_FCHMODAT2, Target};
use crate::{Access, Error, Grants, HostVariation, Spec};

/// What becomes of a paused call that has not failed.
enum Answer {
    /// It returns this.
    Value(usize),
    /// The kernel carries it out. Only a call that was judged by its registers alone is safe to resume.
    Resume,
    /// It has its answer already, or gets it from another thread.
    Elsewhere,
}

const DONE: Served = Ok(Answer::Value(0));

/// Why a call was not carried out.
enum Fault {
    /// It fails, as it would in a real root.
    Fails(Errno),
    /// It would have worked in a real root. See [`Error::NeedsNamespaces`].
    NeedsNamespaces(&'static str),
    /// The sandbox cannot go on.
    Fatal(Error),
}

type Served = Result<Answer, Fault>;

impl From<Errno> for Fault {
    fn from(cause: Errno) -> Self {
        Self::Fails(cause)
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Fails(errno(cause))
    }
}

/// Answers the paused calls of one sandbox.
pub struct Translator<'a> {
    files: &'a Files,
    family: Family,
    process_ids: ProcessIds,
    proxy: Proxy,
    opener: Opener<'a>,
    sockets: Sockets,
    ipc: Ipc,
    file_ids: Option<FileIds<'a>>,
    variation: Option<HostVariation>,
    /// Whether what the command makes may be cached.
    is_traced: bool,
}

/// A paused call, and what it needs to be carried out.
struct Request<'a> {
    paused: &'a Paused,
    targets: &'a [(Target, Access)],
    view: &'a View,
    family: &'a Family,
    proxy: &'a Proxy,
}

impl<'a> Translator<'a> {
    /// `ruleset` is the Landlock ruleset that `init` runs under.
    pub fn new(
        files: &'a Files,
        spec: &'a Spec,
        grants: &'a Grants,
        init: Pid,
        ruleset: &OwnedFd,
    ) -> io::Result<Self> {
        let family = Family { init: init.as_raw_pid() as u32 };
        Ok(Self {
            files,
            process_ids: ProcessIds::new(&family),
            family,
            proxy: Proxy::start(ruleset.try_clone()?)?,
            opener: Opener::new(grants),
            sockets: Sockets::new(files.secret, files.shim_socket()),
            ipc: Ipc::default(),
            file_ids: FileIds::of(spec),
            variation: grants.variation,
            is_traced: spec.trace,
        })
    }

    /// What the sandbox calls a path of the host, if it can see it.
    pub fn inside(&self, host: &Path) -> Option<PathBuf> {
        self.files.view.inside(host)
    }

    /// The absolute `path` without symlinks, as `thread` sees it.
    pub fn real_path(&self, thread: u32, path: &Path) -> Option<PathBuf> {
        let place = self.files.view.find(self.family.asker(thread), path, true).ok()?;
        Some(place.existing().ok()?.path)
    }

    /// Answers a call of another ABI.
    pub fn refuse_foreign(&self, paused: &Paused) -> Result<(), Error> {
        self.conclude(paused, Err(Fault::NeedsNamespaces(programs::FOREIGN)))
    }

    /// Answers a call about `targets`. If it `is_caught`, it starts the shim in place of its program.
    pub fn serve(
        &self,
        paused: &Paused,
        targets: &[(Target, Access)],
        is_caught: bool,
    ) -> Result<(), Error> {
        let is_too_deep = |target: &Target| match target {
            Target::Path(path) => path.as_os_str().len() >= libc::PATH_MAX as usize,
            other => matches!(other, Target::TooDeep),
        };
        if targets.iter().any(|(target, _)| is_too_deep(target)) {
            let fault = Fault::NeedsNamespaces("use a path of more than 4,095 bytes");
            return self.conclude(paused, Err(fault));
        }
        let Self { files, family, proxy, .. } = self;
        let request = Request { paused, targets, view: &files.view, family, proxy };
        self.conclude(paused, self.dispatch(&request, is_caught))
    }

    fn conclude(&self, paused: &Paused, served: Served) -> Result<(), Error> {
        match served {
            Ok(Answer::Value(value)) => paused.answer(Ok(value)),
            Ok(Answer::Resume) => paused.resume(),
            Ok(Answer::Elsewhere) => {}
            Err(Fault::Fails(cause)) => paused.answer(Err(cause)),
            Err(Fault::NeedsNamespaces(what)) if self.is_traced => {
                return Err(Error::NeedsNamespaces(what));
            }
            Err(Fault::NeedsNamespaces(_)) => paused.answer(Err(Errno::PERM)),
            Err(Fault::Fatal(error)) => return Err(error),
        }
        Ok(())
    }

    fn dispatch(&self, request: &Request<'_>, is_caught: bool) -> Served {
        let paused = request.paused;
        let int = |position| paused.int(position);
        let word = |position| paused.word(position);
        let file_ids = self.file_ids.as_ref();
        let secret = self.files.secret;
        match paused.number() {
            libc::SYS_openat => self.opener.open(request, int(2), int(3)),
            libc::SYS_getdents64 => listing::list(request, self.variation.is_some()),

            libc::SYS_newfstatat => {
                metadata::stat(request, request.file(int(3))?, word(2), file_ids)
            }
            libc::SYS_fstat => metadata::stat(request, request.opened()?, word(1), file_ids),
            libc::SYS_statx => metadata::statx(request, request.file(int(2))?, int(3), word(4)),
            libc::SYS_statfs => metadata::statfs(request, request.file(0)?, word(1)),
            libc::SYS_faccessat => metadata::access(request, request.file(0)?, int(2)),
            libc::SYS_faccessat2 => metadata::access(request, request.file(int(3))?, int(2)),
            libc::SYS_readlinkat => metadata::read_link(request, word(2), int(3)),
            libc::SYS_fchmod => metadata::chmod(request, request.opened()?, int(1)),
            libc::SYS_fchmodat => metadata::chmod(request, request.file(0)?, int(2)),
            SYS_FCHMODAT2 => metadata::chmod(request, request.file(int(3))?, int(2)),
            libc::SYS_fchown => metadata::chown(request, request.opened()?, [int(1), int(2)]),
            libc::SYS_fchownat => metadata::chown(request, request.file(int(4))?, [int(2), int(3)]),
            libc::SYS_utimensat => {
                let flags = int(3) | if word(1) == 0 { AT_EMPTY_PATH } else { 0 };
                metadata::set_times(request, request.file(flags)?, word(2), Times::Nanoseconds)
            }
            libc::SYS_truncate => metadata::truncate(request, request.file(0)?, word(1)),

            libc::SYS_mkdirat => entries::make_folder(request, int(2)),
            libc::SYS_mknodat => entries::make_node(request, int(2)),
            libc::SYS_symlinkat => entries::symlink(request),
            libc::SYS_linkat => entries::link(request, int(4)),
            libc::SYS_unlinkat => entries::remove(request, int(2)),
            libc::SYS_renameat => entries::rename(request, 0),
            libc::SYS_renameat2 => entries::rename(request, int(4)),

            libc::SYS_getcwd => metadata::working_directory(request),
            libc::SYS_chdir => programs::enter(request),
            libc::SYS_execve => programs::execute(request, 0, 0, is_caught, secret),
            libc::SYS_execveat => programs::execute(request, 1, int(4), is_caught, secret),

            libc::SYS_sched_getaffinity => match self.variation {
                Some(variation) => request.fill(word(2), &variation.mask(int(1) as u32)?),
                None => Ok(Answer::Resume),
            },
            number if identity::CALLS.contains(&number) => identity::serve(paused),
            number if Family::judges(number) => self.family.serve(paused),
            number if process_ids::CALLS.contains(&number) => {
                self.process_ids.serve(paused, &self.family)
            }
            number if sockets::CALLS.contains(&number) => self.sockets.serve(request),
            number if ipc::CALLS.contains(&number) => self.ipc.serve(paused),
            _ => self.dispatch_older(request),
        }
    }

    /// The calls that newer architectures do without.
    #[cfg(target_arch = "x86_64")]
    fn dispatch_older(&self, request: &Request<'_>) -> Served {
        let paused = request.paused;
        let int = |position| paused.int(position);
        let word = |position| paused.word(position);
        let link_itself = || request.file(AT_SYMLINK_NOFOLLOW);
        let file_ids = self.file_ids.as_ref();
        let set_times = |at, times| metadata::set_times(request, request.file(0)?, word(at), times);
        match paused.number() {
            libc::SYS_open => self.opener.open(request, int(1), int(2)),
            libc::SYS_creat => {
                self.opener.open(request, libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, int(1))
            }
            libc::SYS_getdents => listing::list(request, false),
            libc::SYS_stat => metadata::stat(request, request.file(0)?, word(1), file_ids),
            libc::SYS_lstat => metadata::stat(request, link_itself()?, word(1), file_ids),
            libc::SYS_access => metadata::access(request, request.file(0)?, int(1)),
            libc::SYS_readlink => metadata::read_link(request, word(1), int(2)),
            libc::SYS_chmod => metadata::chmod(request, request.file(0)?, int(1)),
            libc::SYS_chown => metadata::chown(request, request.file(0)?, [int(1), int(2)]),
            libc::SYS_lchown => metadata::chown(request, link_itself()?, [int(1), int(2)]),
            libc::SYS_utime => set_times(1, Times::Seconds),
            libc::SYS_utimes => set_times(1, Times::Microseconds),
            libc::SYS_futimesat => set_times(2, Times::Microseconds),
            libc::SYS_mkdir => entries::make_folder(request, int(1)),
            libc::SYS_mknod => entries::make_node(request, int(1)),
            libc::SYS_symlink => entries::symlink(request),
            libc::SYS_link => entries::link(request, 0),
            libc::SYS_unlink => entries::remove(request, 0),
            libc::SYS_rmdir => entries::remove(request, libc::AT_REMOVEDIR),
            libc::SYS_rename => entries::rename(request, 0),
            _ => request.untranslated(),
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn dispatch_older(&self, request: &Request<'_>) -> Served {
        request.untranslated()
    }
}

impl Request<'_> {
    /// Follows the absolute `path`. Only its last name may be missing.
    fn find(&self, path: &Path, follows_link: bool) -> Result<Place, Errno> {
        self.view.find(self.family.asker(self.paused.thread()), path, follows_link)
    }

    /// The path of the operand at `index`.
    fn path(&self, index: usize) -> Result<&Path, Errno> {
        match self.targets.get(index) {
            Some((Target::Path(path), _)) => Ok(path),
            Some((Target::Invalid(cause), _)) => Err(*cause),
            _ => Err(Errno::NOENT),
        }
    }

    /// The file of the first operand. `flags` are those that the `*at` calls share.
    fn file(&self, flags: i32) -> Result<Place, Errno> {
        match self.targets.first() {
            Some((Target::Descriptor(fd), _)) if flags & AT_EMPTY_PATH != 0 => self.descriptor(*fd),
            _ => self.find(self.path(0)?, flags & AT_SYMLINK_NOFOLLOW == 0)?.existing(),
        }
    }

    /// The file whose descriptor is the first argument.
    fn opened(&self) -> Result<Place, Errno> {
        match self.paused.int(0) {
            AT_FDCWD => Err(Errno::BADF),
            fd => self.descriptor(fd),
        }
    }

    fn descriptor(&self, fd: i32) -> Result<Place, Errno> {
        self.view.descriptor(self.paused.thread(), fd)
    }

    /// Answers with `data` at `address`, and with its size.
    fn fill(&self, address: usize, data: &[u8]) -> Served {
        self.paused.write(address, data)?;
        Ok(Answer::Value(data.len()))
    }

    /// A call that was paused only to be reported, such as `dup`. None that has a path may go on.
    fn untranslated(&self) -> Served {
        if self.targets.is_empty() { Ok(Answer::Resume) } else { Err(Errno::NOSYS.into()) }
    }
}
