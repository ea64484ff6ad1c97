//! One intercepted call, and all that an interceptor can do on its behalf.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use hbuild_sandbox::{Call, Streams};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::RenameFlags;
use rustix::io::Errno;

use super::inputs::Inputs;
use super::outer::PROBE;
use super::{Aliases, Finished, Job, Outer, Title, View, step};
use crate::action::Command;
use crate::engine::{blocking, excerpt, sandboxed};
use crate::tree::path;
use crate::{Digest, Entry, Offload, Result, Store, Usage, text};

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
    process: Option<u32>,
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
            streams: Arc::new(call.streams),
            outer,
        }
    }

    /// The outer action's settings.
    pub fn offload(&self) -> &Offload {
        &self.outer.offload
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
        let (view, target) = (self.outer.view.clone(), path::join(&self.cwd, target));
        self.with_store(move |_| {
            Ok(Inputs::new(view, Arc::default(), "/")?.find(&target)?.found.clone())
        })
        .await
    }

    /// Looks up or runs `job`. The caller sees nothing of it until [`Caller::deliver`]. Gives
    /// nothing if the job did what no key could describe, such as reading a FIFO.
    pub async fn run(&self, job: Job) -> Result<Option<Finished>> {
        let job = Job { title: self.titled(&job.title), ..job };
        step::run(&self.outer, self.process, job.aliases.fix(&self.cwd), job).await
    }

    /// An action that both configures and builds tells its trial compiles by `HBUILD_PROBES`, or by
    /// autoconf's name for them.
    fn titled(&self, title: &Title) -> Title {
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
                if let Entry::File { digest, .. } = &mut entry {
                    *digest = restore(store, *digest, &aliases)?;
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

    /// Runs the real program with `args` on the caller's own files and streams, uncached.
    ///
    /// A call that `reads_input` takes no core, as what feeds it may need that core.
    pub async fn run_whole(
        &self,
        title: &Title,
        args: Vec<String>,
        reads_input: bool,
    ) -> Result<u8> {
        let Outer { engine, view, .. } = &*self.outer;
        let title = &self.titled(title);
        let step = self.outer.step(title);
        engine.listener.expect(1);
        let demand = engine.demand(&step, self.outer.behind, self.process).await?;
        let _slot = if reads_input { None } else { Some(engine.admit(demand).await) };
        let running = engine.start(step);

        let [input, output, errors] = self.streams.each_ref().map(OwnedFd::try_clone);
        let command =
            Command { args, env: self.env.clone(), cwd: self.cwd.clone(), ..Command::default() };
        let mut spec = view.site.spec(
            &command,
            &view.site.host("/"),
            Streams::Given([input?, output?, errors?]),
        );
        spec.program = text::decode(&self.program);
        let grants = self.outer.engine.grants(Default::default());
        let (outcome, _) = sandboxed(spec, grants, Vec::new()).await?;
        let status = step::exit_status(outcome.ending);
        running.finish(step::status_of(status, self.outer.is_trial(title)), Usage::of(&outcome));
        Ok(status)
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
