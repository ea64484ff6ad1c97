//! Serves the system calls that a sandbox's filter pauses. It reports them, and then leaves them to
//! the [`Translator`] if there is one. Otherwise it has the shim started in place of a compiler, or
//! answers them to vary the host or to fix inode numbers.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::Pid;

use crate::errno::errno;
use crate::file_ids::{self, FileIds};
use crate::filter::{self, Filter};
use crate::listener::{Listener, Paused};
use crate::proc_file::{descriptor_link, program_of};
use crate::trace::{self, DUPLICATIONS, Target};
use crate::translate::{Files, Translator};
use crate::{
    Access, Error, Grants, HostVariation, Inherited, Observer, Spec, Start, Streams, intercept,
    ptrace, restart, variation,
};

/// The filter that pauses all that must be served for `spec`, if anything must. `files` are those of
/// a sandbox whose paths are translated.
pub fn filter(
    spec: &Spec,
    grants: &Grants,
    files: Option<&Files>,
) -> Result<Option<Filter>, Error> {
    let is_varied = grants.variation.is_some();
    if (is_varied || files.is_some()) && !filter::outlasts_signals() {
        let cause = io::Error::other("that needs Linux 5.19");
        return Err(Error::seccomp("answer system calls in the kernel's place", cause));
    }
    let mut calls = Vec::new();
    if spec.trace || files.is_some() {
        calls.extend(trace::calls());
    }
    if spec.trace && matches!(spec.streams, Streams::Separate(_)) {
        calls.extend(DUPLICATIONS);
    }
    calls.extend(variation::CALLS.iter().filter(|_| is_varied));
    calls.extend(FileIds::of(spec).map_or(&[][..], |_| file_ids::CALLS));
    let starts = intercept::CALLS.into_iter().filter(|_| spec.intercepts());
    Ok(if calls.is_empty() {
        spec.intercepts().then(|| Filter::pausing_only_at(starts))
    } else {
        let rules = files.map(Files::rules).unwrap_or_default();
        Some(Filter::pausing_at(rules, calls.into_iter().chain(starts)))
    })
}

/// The listening end of that filter.
pub struct Tracer<'a> {
    listener: Listener,
    spec: &'a Spec,
    variation: Option<HostVariation>,
    file_ids: Option<FileIds<'a>>,
    init: Pid,
    translator: Option<Translator<'a>>,
    /// The threads whose last call was to start a program. Its arguments are read at their next.
    starting: RefCell<HashSet<u32>>,
}

impl<'a> Tracer<'a> {
    pub fn new(
        listener: OwnedFd,
        spec: &'a Spec,
        variation: Option<HostVariation>,
        init: Pid,
        translator: Option<Translator<'a>>,
    ) -> Self {
        Self {
            listener: Listener::new(listener),
            spec,
            variation,
            file_ids: FileIds::of(spec),
            init,
            translator,
            starting: RefCell::default(),
        }
    }

    /// Fails if not all calls have had their true answers.
    pub fn finish(self) -> io::Result<()> {
        drop(self.translator);
        self.listener.check_shortage()
    }

    /// Reports one waiting call, and lets it go on or answers it.
    pub fn serve(&self, observer: &mut dyn Observer) -> Result<(), Error> {
        let Some(paused) = self.listener.receive()? else { return Ok(()) };
        let call = &paused.call;
        if filter::is_foreign(call) {
            return match &self.translator {
                Some(translator) => translator.refuse_foreign(&paused),
                None => self.lose_track(&paused, observer),
            };
        } else if self.spec.trace && trace::is_opaque(call) && !observer.allows_untraced() {
            paused.answer(Err(Errno::NOSYS));
            return Ok(());
        }
        if intercept::CALLS.contains(&paused.number()) {
            observer.before_start();
        }
        if paused.number() == restart::CALL && paused.is_waiting() {
            restart::ask_for_restarts(call);
        }
        let targets = match &self.translator {
            Some(translator) => trace::targets_of(call, |host| translator.inside(&host)),
            None => trace::targets_of(call, Some),
        };
        let targets = match targets {
            Ok(targets) => targets,
            Err(_) if !paused.is_waiting() => return Ok(()),
            Err(cause) => return Err(Error::seccomp("read a path from a traced process", cause)),
        };
        if self.translator.is_none() && targets.iter().any(|(it, _)| matches!(it, Target::TooDeep))
        {
            return self.lose_track(&paused, observer);
        }
        // The loader starts a script's interpreter by a call of its own, where the kernel needs none.
        let is_loaders = self.translator.is_some()
            && intercept::CALLS.contains(&paused.number())
            && program_of(paused.thread()).is_none();
        if self.spec.trace && !is_loaders {
            self.report(&paused, &targets, observer)?;
        }
        let is_caught = match &targets[..] {
            [(Target::Path(path), Access::Execute)] => self.intercepts(&paused, path, observer),
            _ => false,
        };
        match &self.translator {
            Some(translator) => translator.serve(&paused, &targets, is_caught),
            None if is_caught => self.start_shim(&paused),
            None => self.answer(&paused, targets.first().and_then(|(it, _)| it.path())),
        }
    }

    /// Lets a call go on whose paths cannot be told, if the observer can do without them.
    fn lose_track(&self, paused: &Paused, observer: &mut dyn Observer) -> Result<(), Error> {
        match self.spec.trace && !observer.allows_untraced() {
            true => paused.answer(Err(Errno::NOSYS)),
            false => paused.resume(),
        }
        Ok(())
    }

    /// A debugger in the sandbox is there to see the real program, so its child is left alone.
    fn start_shim(&self, paused: &Paused) -> Result<(), Error> {
        let init = self.init.as_raw_pid() as u32;
        let is_attached = paused.is_waiting()
            && match ptrace::attach(paused.thread(), init, libc::PTRACE_O_TRACEEXEC) {
                Err(_) if !paused.is_waiting() => false,
                attached => attached.map_err(|cause| Error::seccomp("catch a compiler", cause))?,
            };
        paused.resume();
        let started = if is_attached { intercept::start_shim(paused.thread()) } else { Ok(()) };
        started.map_err(|cause| Error::seccomp("catch a compiler", cause))
    }

    /// Answers a call about `path` if it is to see other numbers or another host.
    fn answer(&self, paused: &Paused, path: Option<&Path>) -> Result<(), Error> {
        let is_waiting = || paused.is_waiting();
        let fixed = self.file_ids.as_ref().map(|it| it.answer(&paused.call, path, is_waiting));
        let is_answered = match fixed {
            Some(Err(cause)) if is_waiting() => return Err(Error::seccomp("answer `stat`", cause)),
            answer => matches!(answer, Some(Ok(true))),
        };
        match self.variation.and_then(|variation| variation.answer(&paused.call, is_waiting)) {
            Some(Err(cause)) if cause.raw_os_error() == Some(libc::EPERM) => {
                return Err(Error::seccomp("answer a system call of the sandbox", cause));
            }
            Some(result) => paused.answer(result.map_err(errno)),
            None if is_answered => paused.answer(Ok(0)),
            None => paused.resume(),
        }
        Ok(())
    }

    fn intercepts(&self, paused: &Paused, path: &Path, observer: &dyn Observer) -> bool {
        let real_path = self.spec.intercepts().then(|| match &self.translator {
            Some(translator) => translator.real_path(paused.thread(), path),
            None => intercept::real_path(paused.thread(), path),
        });
        real_path.flatten().is_some_and(|real_path| {
            // If the arguments cannot be read, the call is about to fail.
            let args = trace::arguments_of(&paused.call).unwrap_or_default();
            observer.intercepts(Start { path, real_path: &real_path, args: &args })
                && intercept::applies_to(paused.thread())
        })
    }

    fn report(
        &self,
        paused: &Paused,
        targets: &[(Target, Access)],
        observer: &mut dyn Observer,
    ) -> io::Result<()> {
        let thread = paused.thread();
        if self.starting.borrow_mut().remove(&thread)
            && let Ok(line) = std::fs::read(format!("/proc/{thread}/cmdline"))
        {
            let args = line.split(|byte| *byte == 0).map(|arg| OsString::from_vec(arg.to_vec()));
            observer.command(&args.collect::<Vec<_>>());
        }
        if intercept::CALLS.contains(&paused.number()) {
            self.starting.borrow_mut().insert(thread);
        }
        if DUPLICATIONS.contains(&paused.number())
            && std::fs::read_link(descriptor_link(thread, paused.int(0))).is_err()
        {
            observer.inherited(Inherited::Descriptor);
        }
        // Fixed inode numbers follow from a file's content, so to ask for them is to read it.
        let learnt = |access| match access {
            Access::Stat if self.file_ids.is_some() => Access::Read,
            other => other,
        };
        let mut paths = targets.iter().filter_map(|(it, access)| Some((it.path()?, *access)));
        paths.try_for_each(|(path, access)| observer.access(thread, path, learnt(access)))
    }
}

impl AsFd for Tracer<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}
