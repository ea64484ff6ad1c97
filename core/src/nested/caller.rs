//! One caught call, and all that an interceptor can do on its behalf.

use std::io::Read;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use hbuild_exec::Call;
use hbuild_exec::events::{Event, Step};
use hbuild_exec::observed::{ObservedInputs, PathAccess, PathList, View};
use hbuild_exec::root::BUILD;
use hbuild_exec::threads::{blocking, on_disk};
use hbuild_store::action::Command;
use hbuild_store::tree::path;
use hbuild_store::{Digest, Entry, Result, Store, text};

use super::outer::PROBE;
use super::{
    Aliases, FailedCall, Finished, Job, Outer, Title, Uncacheable, Warnings, delivery, input,
};
use crate::excerpt::excerpt;
use crate::graph::Offload;

/// No more bytes of a job's messages are searched for warnings and errors.
const MOST_DIAGNOSTICS: u64 = 4 << 20;

/// A process in an outer action that waits for a caught program. It has the fields of its [`Call`].
pub struct Caller {
    call: Call,
    pub(super) view: Arc<View>,
    pub(super) outer: Arc<Outer>,
    /// Why the first of its jobs was given up. Any other way to run the call would meet the same.
    uncacheable: OnceLock<Uncacheable>,
    /// The first file for which one of its jobs was given up, after the reason.
    pub(super) culprit: OnceLock<(Uncacheable, String)>,
}

impl Deref for Caller {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

impl Caller {
    pub(super) fn new(outer: Arc<Outer>, call: Call, view: Arc<View>) -> Self {
        let uncacheable = match outer.offload.in_place {
            true => OnceLock::from(Uncacheable::NoOffload),
            false => OnceLock::new(),
        };
        Self { call, view, outer, uncacheable, culprit: OnceLock::new() }
    }

    /// The outer action's settings.
    pub fn offload(&self) -> &Offload {
        &self.outer.offload
    }

    /// A variable that the outer action started with, whatever the build has made of it since.
    pub fn action_variable(&self, name: &str) -> Option<&str> {
        self.view.note(&PathList([(PathAccess::Variables, "/".to_owned())].into()));
        self.outer.env.get(name).map(String::as_str)
    }

    /// All that is left of the caller's standard input, unless that is too much or has no end in sight.
    /// Nothing is taken from it until a job that has read it is delivered.
    pub async fn input(&self) -> Result<Option<Digest>> {
        let streams = self.streams.clone();
        let store = self.view.store.clone();
        blocking(move || input::peek(&streams[0])?.map(|it| store.put_bytes(&it)).transpose()).await
    }

    /// Does a short piece of work on the store.
    pub async fn with_store<T>(&self, work: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        on_disk(|| work(&self.view.store)).await
    }

    /// What the caller would find at `target`, with its absolute path without symlinks.
    pub async fn find(&self, target: &str) -> Result<Option<(String, Entry)>> {
        Ok(self.find_all(vec![target.to_owned()]).await?.pop().flatten())
    }

    /// Does as [`Self::find`] for each of `targets`.
    pub async fn find_all(&self, targets: Vec<String>) -> Result<Vec<Option<(String, Entry)>>> {
        on_disk(|| {
            let mut inputs =
                ObservedInputs::new(self.view.clone(), Arc::default(), &Command::default())?;
            let mut paths = PathList::default();
            let mut found = Vec::new();
            for target in &targets {
                let resolution = inputs.find(&path::join(&self.cwd, target))?;
                paths.add_resolved(PathAccess::Content, &resolution);
                found.push(resolution.found);
            }
            self.view.note(&paths);
            Ok(found)
        })
        .await
    }

    /// The mode of the folder at `real_path`, if the caller could have made it.
    pub fn folder_mode(&self, real_path: &str) -> Result<Option<u32>> {
        let about = self.view.is_writable(real_path).then(|| self.view.metadata(real_path));
        Ok(about.transpose()?.flatten().filter(|it| it.is_dir()).map(|it| it.mode() & 0o777))
    }

    /// Whether the file at `real_path` lies in a folder whose name may differ from run to run.
    pub fn is_temporary(&self, real_path: &str) -> bool {
        self.view.is_temporary(real_path)
    }

    /// Looks up or runs `job`. The caller sees nothing of it until [`Caller::deliver`]. Gives
    /// nothing if this job or an earlier one did [what no key could describe](Uncacheable).
    pub async fn run(&self, job: Job) -> Result<Option<Finished>> {
        if self.uncacheable.get().is_some() {
            return Ok(None);
        }
        let aliases = job.aliases.clone();
        let is_shared = |(at, entry): (&String, &Entry)| {
            !matches!(entry, Entry::Dir(_))
                && self.view.would_show_replacing(&aliases.restore(at), self.umask)
        };
        match self.perform(job).await? {
            Ok(finished) => {
                let Some((at, _)) = finished.outputs.iter().find(|output| is_shared(*output))
                else {
                    return Ok(Some(finished));
                };
                self.culprit.get_or_init(|| (Uncacheable::SharedFile, aliases.restore(at)));
                self.give_up(Uncacheable::SharedFile);
            }
            Err(reason) => self.give_up(reason),
        }
        Ok(None)
    }

    /// Looks up or runs a job that only asks a question, whether or not the call can be cached.
    pub async fn ask(&self, job: Job) -> Result<Option<Finished>> {
        Ok(self.perform(job).await?.ok())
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

    /// Notes that the call, which has this title, was not split by GPU target because of `cause`.
    pub fn note_whole(&self, title: &Title, cause: &str) {
        if !self.is_trial(title) {
            self.outer.life.listener.on(Event::StayedWhole(cause));
        }
    }

    /// Whether the call, which has this title, is known to only ask a question, as configure's do.
    pub fn is_trial(&self, title: &Title) -> bool {
        let outer = &self.outer;
        let is_configuring = outer.offload.probes || outer.interceptor.is_probe(&self.env, title);
        self.generator.is_none() && (title.kind == PROBE || is_configuring)
    }

    /// A new step of this call.
    pub(super) fn step(&self, title: &Title) -> Step {
        let outer = &self.outer.step;
        let kind = if self.is_trial(title) { PROBE } else { &title.kind };
        let step = Step::new(outer.label.clone(), kind, &title.subject);
        let folder = self.folder_of(&title.subject).filter(|_| kind != PROBE).unwrap_or_default();
        Step { gpu: title.gpu.clone(), parent: Some(outer.id), folder, ..step }
    }

    /// The folder of the file that a step's `subject` names, from the top of its sources or its build.
    fn folder_of(&self, subject: &str) -> Option<String> {
        let name = subject.split(" (").next()?;
        let named =
            self.args.iter().rfind(|arg| path::split(arg).1 == name && !arg.starts_with('-'))?;
        let file = path::normalize(&path::join(&self.cwd, named));
        let in_sources = self.outer.env.get("SRC").and_then(|top| path::below(top, &file));
        let inside = in_sources.or_else(|| Some(path::below(BUILD, &file)?.split_once('/')?.1))?;
        Some(path::split(inside).0.to_owned())
    }

    /// Whether the call is made in a build folder, where nothing becomes a target's result.
    pub fn is_by_hand(&self) -> bool {
        self.outer.by_hand.is_some()
    }

    /// Whether the build goes on after a failure.
    pub fn keeps_going(&self) -> bool {
        self.outer.life.options.keep_going
    }

    /// Tells the user what a job with this title has warned of, or why it has failed.
    pub async fn report(&self, title: &Title, finished: &Finished) -> Result<()> {
        // A Makefile that tries a flag sends the answer to /dev/null.
        let is_heard =
            !self.is_trial(title) && !self.is_by_hand() && !input::is_null(&self.streams[2]);
        let Some(messages) = finished.stderr.filter(|_| is_heard) else { return Ok(()) };
        on_disk(|| {
            let mut diagnostics = Vec::new();
            self.view
                .store
                .reader(messages)?
                .take(MOST_DIAGNOSTICS)
                .read_to_end(&mut diagnostics)?;
            let diagnostics = text::from_bytes(&diagnostics);
            if finished.status == 0 {
                self.outer.note_warnings(Warnings::find(&diagnostics, &self.cwd));
            } else {
                let output = self.outer.sources.rewrite(&excerpt(&diagnostics), &self.cwd);
                self.outer.note_failure(&FailedCall { name: self.step(title).title(), output });
            }
            Ok(())
        })
        .await
    }

    /// Gives the caller a job's files and messages, and returns the status that it should see.
    pub async fn deliver(
        &self,
        title: &Title,
        mut finished: Finished,
        aliases: &Aliases,
    ) -> Result<u8> {
        self.report(title, &finished).await?;
        // There, the user reads what the caller prints.
        let is_read = self.is_by_hand() && !self.is_trial(title);
        if let Some(messages) = finished.stderr.filter(|it| is_read && it.size <= MOST_DIAGNOSTICS)
        {
            let rewrite = |store: &Store| {
                let own = self
                    .outer
                    .sources
                    .rewrite(&text::from_bytes(&store.read(messages)?), &self.cwd);
                store.put_bytes(text::decode(&own).as_encoded_bytes())
            };
            finished.stderr = Some(self.with_store(rewrite).await?);
        }
        let call = self.call.clone();
        let view = self.view.clone();
        let aliases = aliases.clone();
        // The caller's streams may be pipes that nobody reads for a while.
        blocking(move || delivery::deliver(&call, &view, finished, &aliases)).await
    }

    /// Does the same for a generator that has succeeded. Returns false, with nothing delivered, if
    /// another job has meanwhile made one of the files that the generator took for new.
    pub async fn deliver_generated(&self, finished: Finished) -> Result<bool> {
        let call = self.call.clone();
        let view = self.view.clone();
        blocking(move || delivery::deliver_generated(&call, &view, finished)).await
    }
}
