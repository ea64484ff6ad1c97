//! Opens files for a command, and hands it the descriptors.

use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::fs::{self, FileType, MemfdFlags, Mode, OFlags};
use rustix::io::Errno;

use super::entries::{Entry, NewMode};
use super::view::{Kind, Place, Rights};
use super::{Answer, Request, Served};
use crate::Grants;
use crate::listener::Paused;
use crate::proc_file::own_link;

/// The flags that are passed on. `open` ignores unknown ones, where `openat2` fails.
const PASSED: i32 = libc::O_ACCMODE
    | libc::O_APPEND
    | libc::O_CREAT
    | libc::O_DIRECT
    | libc::O_EXCL
    | libc::O_NOATIME
    | libc::O_NONBLOCK
    | libc::O_SYNC
    | libc::O_TMPFILE
    | libc::O_TRUNC;

pub struct Opener<'a> {
    grants: &'a Grants,
    /// The FIFOs whose other ends are being waited for, and the threads that wait.
    waiting: RefCell<Vec<(Arc<OwnedFd>, JoinHandle<()>)>>,
}

impl<'a> Opener<'a> {
    pub fn new(grants: &'a Grants) -> Self {
        Self { grants, waiting: RefCell::default() }
    }

    pub fn open(&self, request: &Request<'_>, given: i32, mode: i32) -> Served {
        let path = request.path(0)?;
        let is_handle = given & libc::O_PATH != 0;
        let closes = given & libc::O_CLOEXEC != 0;
        let passed = given & if is_handle { libc::O_DIRECTORY } else { PASSED };
        let flags = OFlags::from_bits_retain(passed as u32) | OFlags::NOCTTY;
        let is_exclusive = flags.contains(OFlags::CREATE | OFlags::EXCL);
        if flags.contains(OFlags::CREATE) && path.as_os_str().as_bytes().ends_with(b"/") {
            let is_dots = Entry::at(request, path)?.is_dots();
            return Err(if is_dots && is_exclusive { Errno::EXIST } else { Errno::ISDIR }.into());
        }
        let place = request.find(path, given & libc::O_NOFOLLOW == 0 && !is_exclusive)?;
        let makes_file = flags.contains(OFlags::TMPFILE)
            || flags.contains(OFlags::CREATE) && place.kind == Kind::Missing;
        let writes = flags.intersects(OFlags::ACCMODE | OFlags::TRUNC);
        let is_read_only = matches!(place.rights(), Some(Rights::Read | Rights::Proc))
            && !(self.grants.process_files
                && place.rights() == Some(Rights::Proc)
                && place.path.ends_with("comm"));
        let refusal = match &place.kind {
            Kind::Missing if !makes_file => Some(Errno::NOENT),
            _ if makes_file => is_read_only.then_some(Errno::ROFS),
            _ if is_exclusive => Some(Errno::EXIST),
            _ if flags.contains(OFlags::DIRECTORY) && !place.is(FileType::Directory) => {
                Some(Errno::NOTDIR)
            }
            // glibc asks for such a handle only to find that a symlink has no mode to change.
            Kind::Symlink(_) | Kind::Descriptor(..) if is_handle => Some(Errno::OPNOTSUPP),
            Kind::Symlink(_) | Kind::Descriptor(..) => Some(Errno::LOOP),
            Kind::Text(_) | Kind::Other(FileType::RegularFile) => {
                (writes && is_read_only).then_some(Errno::ROFS)
            }
            _ => None,
        };
        refusal.map_or(Ok(()), Err)?;

        let paused = request.paused.clone();
        if let Kind::Text(text) = &place.kind {
            let file = fs::memfd_create(c"proc", MemfdFlags::CLOEXEC)?;
            rustix::io::pwrite(&file, text, 0)?;
            paused.answer_with(file, closes);
        } else if place.rights() == Some(Rights::Proc) {
            // Landlock would keep the proxy from the files of the command's processes.
            paused.answer_with(place.open(flags, Mode::empty())?, closes);
        } else if is_handle {
            request.proxy.run(move || hand_over(&paused, stand_in_for_handle(&place), closes));
        } else if self.is_own_device(request) {
            return Ok(Answer::Resume);
        } else if place.is(FileType::Fifo) && place.path.is_absolute() {
            let fifo = place.handle()?;
            let wait = move || hand_over(&paused, place.open(flags, Mode::empty()), closes);
            let mut waiting = self.waiting.borrow_mut();
            waiting.retain(|(_, thread)| !thread.is_finished());
            waiting.push((fifo, request.proxy.start_apart(wait)?));
        } else {
            let mode = makes_file.then(|| NewMode::of(&paused, mode));
            request.proxy.run(move || hand_over(&paused, open_file(&place, flags, mode), closes));
        }
        Ok(Answer::Elsewhere)
    }

    /// Whether the call names a granted device by its path on the host. A GPU's driver ties what is
    /// opened to the process that opens it, so there the command must do that itself.
    fn is_own_device(&self, request: &Request<'_>) -> bool {
        request.path(0).is_ok_and(|path| self.grants.devices.iter().any(|device| device == path))
    }
}

impl Drop for Opener<'_> {
    fn drop(&mut self) {
        for (fifo, thread) in self.waiting.take().into_iter().filter(|(_, it)| !it.is_finished()) {
            // This is both ends at once, and so ends any wait.
            let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let _ = fs::open(own_link(&*fifo), flags, Mode::empty()).map(|_ends| thread.join());
        }
    }
}

fn hand_over(paused: &Paused, file: Result<OwnedFd, Errno>, closes_on_exec: bool) {
    match file {
        Ok(file) => paused.answer_with(file, closes_on_exec),
        Err(cause) => paused.answer(Err(cause)),
    }
}

/// `mode` is that of the file, if this makes one.
fn open_file(place: &Place, flags: OFlags, mode: Option<NewMode>) -> Result<OwnedFd, Errno> {
    let Some(mode) = mode else { return place.open(flags, Mode::empty()) };
    // A FIFO that has just been put there must not hold the proxy up.
    let file = place.open(flags | OFlags::NONBLOCK, mode.bits())?;
    fs::fcntl_setfl(&file, flags)?;
    mode.correct(|bits| fs::fchmod(&file, bits))?;
    Ok(file)
}

/// seccomp hands over no `O_PATH` descriptor. One that is open for reading does all that it could.
pub fn stand_in_for_handle(place: &Place) -> Result<OwnedFd, Errno> {
    let open = || place.open(OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, Mode::empty());
    match open() {
        // A handle needs no permission. This is how glibc changes the mode of a file that has none.
        Err(Errno::ACCESS) if place.rights() == Some(Rights::Write) => {
            let handle = place.handle()?;
            let mode = Mode::from_raw_mode(fs::fstat(&handle)?.st_mode);
            fs::chmod(own_link(&*handle), mode | Mode::RUSR).map_err(|_| Errno::ACCESS)?;
            let file = open();
            fs::chmod(own_link(&*handle), mode)?;
            file
        }
        opened => opened,
    }
}
