//! Answers `execve` and `chdir`, which only the calling process can carry out.
//!
//! Whatever program it names, the process is made to start the loader of `guest/loader.rs`. That maps
//! the files which are opened for it here, or goes on to a script's interpreter or to the shim.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, Access, FileType, Mode, OFlags};
use rustix::io::Errno;

use super::image::{Image, MOST_INTERPRETERS};
use super::inject::Stopped;
use super::open::stand_in_for_handle;
use super::view::Place;
use super::{Answer, Fault, Request, Served};
use crate::proc_file::own_link;
use crate::protocol::{Load, NO_FILE};
use crate::spec::SHIM;
use crate::{embedded, memory};

pub const FOREIGN: &str = "run a 32-bit program";
const WORD: usize = size_of::<usize>();

/// What the loader is to do.
enum Plan {
    /// Map a program and its dynamic loader, which the process has open.
    Map { real_path: PathBuf, started_by: OsString, files: Vec<i32> },
    /// Run another program. `words` go before the arguments, and with `replaces_name` in place of the first.
    Run { program: OsString, words: Vec<OsString>, replaces_name: bool },
}

pub fn enter(request: &Request<'_>) -> Served {
    let folder = request.file(0)?;
    if !folder.is(FileType::Directory) {
        return Err(Errno::NOTDIR.into());
    }
    let folder = match folder.rights() {
        Some(super::view::Rights::Proc) => stand_in_for_handle(&folder)?,
        _ => request.proxy.ask(move || stand_in_for_handle(&folder))?,
    };
    let fd = request.paused.give(folder, true)? as u64;
    let mut thread = Stopped::new(request.paused, request.family.init)?;
    let result = thread.call(libc::SYS_fchdir, [fd, 0, 0, 0, 0, 0])?;
    let _ = thread.call(libc::SYS_close, [fd, 0, 0, 0, 0, 0])?;
    thread.finish(result)?;
    Ok(Answer::Elsewhere)
}

/// The path is the argument at `position`, and the arguments and the environment follow it.
pub fn execute(
    request: &Request<'_>,
    position: usize,
    flags: i32,
    is_caught: bool,
    secret: u64,
) -> Served {
    let paused = request.paused;
    let [path, args, env] = [0, 1, 2].map(|offset| paused.word(position + offset));
    let program = request.file(flags)?;
    let written = memory::read_string(paused.thread(), path)??;
    let started_by = match paused.int(0) {
        fd if position == 0 || fd == libc::AT_FDCWD || written.as_bytes().starts_with(b"/") => {
            written.clone()
        }
        fd => Path::new(&format!("/dev/fd/{fd}")).join(&written).components().as_path().into(),
    };
    let plan = plan(request, program, started_by, is_caught)?;
    let loader = paused.give(embedded::loader()?, false)?;

    let mut thread = Stopped::new(paused, request.family.init)?;
    // The byte that ends the caller's path serves as an empty one.
    let empty = path + written.len();
    let call = [loader as usize, empty, args, env, libc::AT_EMPTY_PATH as usize, secret as usize];
    match thread.call(libc::SYS_execveat, call.map(|word| word as u64))? {
        Ok(()) => thread.start(|thread, stack| plan.write(thread, stack, loader))?,
        Err(cause) => {
            for fd in plan.files().iter().chain([&loader]) {
                let _ = thread.call(libc::SYS_close, [*fd as u64, 0, 0, 0, 0, 0])?;
            }
            // Any other error could be about a path of the host, which another thread has put there.
            let is_plain =
                [Errno::TOOBIG, Errno::FAULT, Errno::NOMEM, Errno::AGAIN].contains(&cause);
            thread.finish(Err(if is_plain { cause } else { Errno::ACCESS }))?;
        }
    }
    Ok(Answer::Elsewhere)
}

/// Checks all that the kernel would check while the caller can still be told.
fn plan(
    request: &Request<'_>,
    mut program: Place,
    started_by: OsString,
    is_caught: bool,
) -> Result<Plan, Fault> {
    // For each script, its interpreter and that one's argument. The last script's come first.
    let mut interpreters = Vec::new();
    for _ in 0..MOST_INTERPRETERS {
        let file = open_program(request, &program)?;
        let loader = match Image::of(&file)? {
            Image::Script(line) => {
                program = find_interpreter(request, &line[0])?;
                interpreters.insert(0, line);
                continue;
            }
            Image::Foreign => return Err(Fault::NeedsNamespaces(FOREIGN)),
            Image::Elf(None) => None,
            Image::Elf(Some(path)) => {
                Some(open_program(request, &find_interpreter(request, &path)?)?)
            }
        };
        let mut words = interpreters.concat();
        let replaces_name = !words.is_empty();
        words.extend(replaces_name.then(|| started_by.clone()));
        return Ok(if is_caught {
            words.insert(0, started_by);
            Plan::Run { program: SHIM.into(), words, replaces_name }
        } else if replaces_name {
            Plan::Run { program: words[0].clone(), words, replaces_name }
        } else {
            let give = |file| request.paused.give(file, false);
            let files = [file].into_iter().chain(loader).map(give).collect::<Result<_, _>>()?;
            Plan::Map { real_path: program.path, started_by, files }
        });
    }
    Err(Errno::LOOP.into())
}

fn find_interpreter(request: &Request<'_>, path: &OsStr) -> Result<Place, Errno> {
    let path = match Path::new(path) {
        path if path.is_absolute() => path.to_owned(),
        path => request.descriptor(libc::AT_FDCWD)?.path.join(path),
    };
    request.find(&path, true)?.existing()
}

fn open_program(request: &Request<'_>, program: &Place) -> Result<OwnedFd, Errno> {
    if !program.is(FileType::RegularFile) {
        return Err(Errno::ACCESS);
    }
    let program = program.clone();
    request.proxy.ask(move || {
        let file = program.open(OFlags::RDONLY, Mode::empty())?;
        fs::access(own_link(&file), Access::EXEC_OK).map(|()| file)
    })
}

impl Plan {
    fn files(&self) -> &[i32] {
        if let Self::Map { files, .. } = self { files } else { &[] }
    }

    /// Writes a [`Load`] below the loader's `stack`, and gives its address.
    ///
    /// The stack holds the number of arguments, the arguments, a null pointer and the environment. New
    /// arguments are put just before those that stay, over what is no longer needed.
    fn write(&self, thread: u32, stack: usize, loader: i32) -> io::Result<usize> {
        let (strings, new_args, end): (Vec<&OsStr>, _, _) = match self {
            Self::Map { real_path, started_by, .. } => {
                (vec![real_path.as_ref(), started_by], 0, stack)
            }
            Self::Run { program, words, replaces_name } => {
                let strings = [program].into_iter().chain(words).map(AsRef::as_ref).collect();
                (strings, words.len(), stack + WORD * (1 + usize::from(*replaces_name)))
            }
        };
        let text: Vec<_> = strings.iter().flat_map(|it| [it.as_bytes(), b"\0"].concat()).collect();
        let args = end - WORD * new_args;
        let start = (args.min(stack) - text.len() - size_of::<Load>()) & !15;
        let names = start + size_of::<Load>();

        let mut load = Load { stack, loader: loader as usize, names, ..Load::default() };
        if let Self::Map { real_path, started_by, files } = self {
            let last_name = started_by.as_bytes().iter().rposition(|byte| *byte == b'/');
            load.names_size = text.len();
            load.started_by = real_path.as_os_str().len() + 1;
            load.short_name = load.started_by + last_name.map_or(0, |slash| slash + 1);
            load.program = files[0] as usize;
            load.interpreter = files.get(1).map_or(NO_FILE, |fd| *fd as usize);
        } else {
            let mut count = [0; WORD];
            memory::read(thread, stack, &mut count)?;
            load.args = args;
            load.env = stack + WORD * (usize::from_ne_bytes(count) + 2);
        }

        // SAFETY: a `Load` has only words, and so no padding.
        let mut block = [unsafe { memory::bytes_of(&load) }, &text].concat();
        block.resize(args - start, 0);
        let mut address = names;
        for string in &strings[..new_args] {
            address += string.len() + 1;
            block.extend(address.to_ne_bytes());
        }
        memory::write(thread, start, &block).map(|_| start)
    }
}
