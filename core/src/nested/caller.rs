//! One intercepted call, and all that an interceptor can do on its behalf.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use hbuild_sandbox::Call;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::inputs::Inputs;
use super::outer::PROBE;
use super::{Aliases, Finished, Job, Outer, Title, Uncacheable, View, process, step};
use crate::engine::{TMP, blocking, excerpt};
use crate::tree::{Mode, path};
use crate::{Digest, Entry, Offload, Result, Store, text};

/// Aliases are restored in text up to this size. Trial compiles print far less.
const LONGEST_TEXT: u64 = 4 << 20;

/// A process in an outer action that waits for an intercepted program.
pub struct Caller {
    /// The absolute path that the program was started by. It may hold symlinks.
    pub program: String,
    /// The arguments, starting with the program's name.
    pub args: Vec<String>,
    /// The environment.
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub cwd: String,
    /// Its id on the host.
    pub(super) process: Option<u32>,
    umask: u32,
    /// Why the first of its jobs was given up. Any other way to run the call would meet the same.
    uncacheable: OnceLock<Uncacheable>,
    streams: Arc<[OwnedFd; 3]>,
    outer: Arc<Outer>,
}

impl Caller {
    pub(super) fn new(outer: Arc<Outer>, call: Call, process: Option<u32>) -> Self {
        let cwd = text::encode(&call.cwd);
        Self {
            program: path::join(&cwd, &text::encode(&call.program)),
            args: call.args.iter().map(text::encode).collect(),
            env: call
                .env
                .iter()
                .map(|(name, value)| (text::encode(name), text::encode(value)))
                .collect(),
            cwd,
            process,
            umask: process.and_then(process::umask).unwrap_or(0o022),
            uncacheable: match outer.offload.in_place {
                true => OnceLock::from(Uncacheable::NoOffload),
                false => OnceLock::new(),
            },
            streams: Arc::new(call.streams),
            outer,
        }
    }

    /// The outer action's settings.
    pub fn offload(&self) -> &Offload {
        &self.outer.offload
    }

    /// A variable that the outer action started with, whatever the build has made of it since.
    pub fn action_variable(&self, name: &str) -> Option<&str> {
        self.outer.env.get(name).map(String::as_str)
    }

    /// Does a bounded piece of work on the store, off the scheduler's threads.
    pub async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.outer.engine.on_disk(work).await
    }

    /// What the caller would find at `target`, with its absolute path without symlinks.
    pub async fn find(&self, target: &str) -> Result<Option<(String, Entry)>> {
        Ok(self.find_all(vec![target.to_owned()]).await?.pop().flatten())
    }

    /// Does as [`Self::find`] for each of `targets`.
    pub async fn find_all(&self, targets: Vec<String>) -> Result<Vec<Option<(String, Entry)>>> {
        let (view, cwd) = (self.outer.view.clone(), self.cwd.clone());
        self.with_store(move |_| {
            let mut inputs = Inputs::new(view, Arc::default(), "/")?;
            let find = |target: &String| Ok(inputs.find(&path::join(&cwd, target))?.found.clone());
            targets.iter().map(find).collect()
        })
        .await
    }

    /// Whether the file at `real_path` lies in a folder whose name may differ from run to run: one
    /// below `/tmp`, or one that is closed to other users, as `mkdtemp` makes them.
    pub fn is_temporary(&self, real_path: &str) -> bool {
        let view = &self.outer.view;
        let is_closed = |folder: &str| matches!(view.live.locate(folder).map(|it| it.metadata()), Ok(Ok(it)) if it.mode() & 0o077 == 0);
        let folders = real_path.match_indices('/').map(|(end, _)| &real_path[..end]);
        let mut writable = folders.filter(|folder| view.is_writable(folder));
        writable.any(|folder| path::split(folder).0 == TMP || is_closed(folder))
    }

    /// Looks up or runs `job`. The caller sees nothing of it until [`Caller::deliver`]. Gives
    /// nothing if this job or an earlier one did [what no key could describe](Uncacheable).
    pub async fn run(&self, job: Job) -> Result<Option<Finished>> {
        if self.uncacheable.get().is_some() {
            return Ok(None);
        }
        let aliases = job.aliases.clone();
        let reason = match self.step(job).await? {
            Ok(finished) => {
                let live = &self.outer.view.live;
                let is_shared =
                    |at: &String| live.would_show_replacing(&aliases.restore(at), self.umask);
                if !finished.outputs.keys().any(is_shared) {
                    return Ok(Some(finished));
                }
                Uncacheable::SharedFile
            }
            Err(reason) => reason,
        };
        self.give_up(reason);
        Ok(None)
    }

    /// Looks up or runs a job that only asks a question, whether or not the call can be cached.
    pub async fn ask(&self, job: Job) -> Result<Option<Finished>> {
        Ok(self.step(job).await?.ok())
    }

    async fn step(&self, job: Job) -> Result<Result<Finished, Uncacheable>> {
        let job = Job { title: self.titled(&job.title), ..job };
        step::run(&self.outer, self.process, job.aliases.fix(&self.cwd), job).await
    }

    /// Notes why the call cannot be cached. No more of its jobs run.
    pub fn give_up(&self, reason: Uncacheable) {
        self.uncacheable.get_or_init(|| reason);
    }

    pub(super) fn uncacheable(&self) -> Uncacheable {
        self.uncacheable.get().copied().unwrap_or(Uncacheable::Other)
    }

    /// Notes that the call, which has this title, builds code for these GPU targets.
    pub fn note_targets(&self, title: &Title, targets: &[String]) {
        if !targets.is_empty() && !self.is_trial(title) {
            self.outer.note_targets(targets, &self.args);
        }
    }

    /// Whether the call, which has this title, is known to only ask a question, as configure's do.
    pub fn is_trial(&self, title: &Title) -> bool {
        self.outer.is_trial(&self.titled(title))
    }

    /// An action that both configures and builds tells its trial compiles by `HBUILD_PROBES`, or by
    /// autoconf's name for them.
    pub(super) fn titled(&self, title: &Title) -> Title {
        let is_trial =
            self.env.contains_key("HBUILD_PROBES") || title.subject.starts_with("conftest");
        Title { kind: if is_trial { PROBE.into() } else { title.kind.clone() }, ..title.clone() }
    }

    /// Gives the caller a job's files and messages, and returns the status that it should see.
    pub async fn deliver(
        &self,
        title: &Title,
        finished: Finished,
        aliases: &Aliases,
    ) -> Result<u8> {
        let (outer, streams, title, aliases) =
            (self.outer.clone(), self.streams.clone(), self.titled(title), aliases.clone());
        let umask = self.umask;
        blocking(move || {
            let View { store, live, .. } = &*outer.view;
            for (stream, printed) in
                [(&streams[1], finished.stdout), (&streams[2], finished.stderr)]
            {
                printed.map_or(Ok(()), |printed| {
                    store.copy_to(restore(store, printed, &aliases)?, &mut Stream(stream))
                })?;
            }
            for (at, mut entry) in finished.outputs {
                if let Entry::File { digest, executable, mode, .. } = entry {
                    // The job's own umask is the usual one.
                    let asked = mode.map_or(if executable { 0o777 } else { 0o666 }, Mode::bits);
                    entry =
                        Entry::file_with_mode(restore(store, digest, &aliases)?, asked & !umask);
                }
                let at = aliases.restore(&at);
                if let Err(cause) = live.place(store, &at, &entry, None, RenameFlags::empty())? {
                    writeln!(Stream(&streams[2]), "hbuild: cannot write {at}: {cause}")?;
                    return Ok(1);
                }
                if matches!(entry, Entry::File { executable: true, .. }) {
                    hbuild_sandbox::wait_for_spawns();
                }
            }
            if let Some(diagnostics) = finished.stderr.filter(|_| finished.status != 0) {
                outer.note_failure(&title, excerpt(store.reader(diagnostics)?)?);
            }
            Ok(finished.status)
        })
        .await
    }

    /// Prints `message` on the caller's error stream.
    pub async fn say(&self, message: String) -> Result<()> {
        let streams = self.streams.clone();
        blocking(move || {
            Ok(Stream(&streams[2]).write_all(text::decode(&message).as_encoded_bytes())?)
        })
        .await
    }
}

/// Puts the caller's own names back into a blob, if it is text.
fn restore(store: &Store, blob: Digest, aliases: &Aliases) -> Result<Digest> {
    if aliases.is_empty() || blob.size > LONGEST_TEXT {
        return Ok(blob);
    }
    match String::from_utf8(store.read(blob)?) {
        Ok(text) if !text.contains('\0') => store.put_bytes(aliases.restore(&text).as_bytes()),
        _ => Ok(blob),
    }
}

/// One of the caller's streams. What it will not take is dropped, as that is the caller's affair.
struct Stream<'a>(&'a OwnedFd);

impl Write for Stream<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, data) {
                Err(Errno::AGAIN) => {
                    _ = rustix::event::poll(&mut [PollFd::new(self.0, PollFlags::OUT)], None)
                }
                Err(Errno::PIPE | Errno::BADF | Errno::CONNRESET) => return Ok(data.len()),
                written => return Ok(written?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
