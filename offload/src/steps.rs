//! What all split calls share: asking the driver, passing temporary files on, and delivering results.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared, try_join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hbuild_core::nested::{Aliases, Caller, Finished, Handled, Job, Title};
use hbuild_core::{Digest, Entry, Result, text};

use crate::link_overflow;
use crate::temporary::TEMPORARY;
use crate::whole::Whole;

/// How long a call that has failed waits for the steps that its driver would have run before.
const GRACE: Duration = Duration::from_secs(1);

/// What became of one step.
#[derive(Clone)]
pub enum Outcome {
    /// It ended. Its temporary files are apart from the rest, under the plan's names for them.
    Ended(Title, Box<Finished>, Files),
    /// It was split further, into these steps. None of them is `Several` itself.
    Several(Vec<Outcome>),
    /// A step that it needs did not succeed.
    Skipped,
    /// It cannot be a cached job, so the whole call must run in another way.
    Unsplittable(Whole),
}

pub type Files = BTreeMap<String, Entry>;
pub type Pending<'a> = Shared<BoxFuture<'a, Result<Outcome>>>;

/// Runs `job`, in which the driver only prints its plan. Returns its standard error if it succeeds.
pub async fn ask(caller: &Caller, mut job: Job) -> Result<Option<(String, Finished)>> {
    give_own_temp_folder(caller, &mut job).await?;
    let Some(finished @ Finished { status: 0, .. }) = caller.run(job).await? else {
        return Ok(None);
    };
    Ok(Some((messages(caller, &finished).await?, finished)))
}

/// What a job printed to its standard error.
async fn messages(caller: &Caller, finished: &Finished) -> Result<String> {
    match finished.stderr {
        Some(printed) => read_text(caller, printed).await,
        None => Ok(String::new()),
    }
}

/// Runs `job` as a step. `take` moves the step's temporary files out of its result.
pub async fn run(
    caller: &Caller,
    job: Job,
    take: impl FnOnce(&mut Finished) -> Files,
) -> Result<Outcome> {
    let title = job.title.clone();
    let Some(mut finished) = caller.run(job).await? else {
        return Ok(Outcome::Unsplittable(Whole::Uncacheable));
    };
    let files = take(&mut finished);
    Ok(Outcome::Ended(title, Box::new(finished), files))
}

/// A stored file or message, as text.
pub async fn read_text(caller: &Caller, digest: Digest) -> Result<String> {
    caller.with_store(|store| Ok(text::from_bytes(&store.read(digest)?))).await
}

/// Stores `content` as a file for a job.
pub async fn text_file(caller: &Caller, content: &str) -> Result<Entry> {
    let bytes = text::decode(content).into_encoded_bytes();
    caller.with_store(|store| Ok(Entry::file(store.put_bytes(&bytes)?, false))).await
}

/// Fails a call with `message`.
pub async fn refuse(caller: &Caller, message: String) -> Result<Handled> {
    caller.say(message).await.map(|()| Handled::Exited(1))
}

/// Gives `job` a temporary folder that holds nothing of the caller's.
pub async fn give_own_temp_folder(caller: &Caller, job: &mut Job) -> Result<()> {
    let empty = caller.with_store(|store| Ok(Entry::Dir(store.empty_tree()))).await?;
    job.env.insert("TMPDIR".to_owned(), TEMPORARY.to_owned());
    job.files.insert(TEMPORARY.to_owned(), empty);
    Ok(())
}

/// The temporary files of `producers`, or else the outcome of the step that needs them.
pub async fn files_of(producers: Vec<Pending<'_>>) -> Result<Result<Files, Outcome>> {
    Ok(gather(&try_join_all(producers).await?))
}

/// As [`files_of`], for producers that have ended.
pub fn gather(producers: &[Outcome]) -> Result<Files, Outcome> {
    let mut made = Files::new();
    for producer in producers.iter().flat_map(Outcome::parts) {
        let files = match producer {
            Outcome::Ended(_, finished, files) if finished.status == 0 => files,
            _ => return Err(Outcome::Skipped),
        };
        for (file, entry) in files {
            // Two steps wrote different content to one file. Run in order, the second would have seen
            // the first one's, so they are not independent.
            if made.insert(file.clone(), entry.clone()).is_some_and(|other| other != *entry) {
                return Err(Outcome::Unsplittable(Whole::argument(file)));
            }
        }
    }
    Ok(made)
}

/// Runs `steps`, gives the caller the driver's `messages` and what the steps made, and returns the call's
/// exit status. If a step was unsplittable, it delivers nothing and returns why.
pub async fn deliver_all(
    caller: &Caller,
    aliases: &Aliases,
    messages: &str,
    steps: Vec<Pending<'_>>,
) -> Result<Result<u8, Whole>> {
    let outcomes = until_failure(caller, steps).await?;
    let outcomes: Vec<_> = outcomes.iter().flat_map(Outcome::parts).cloned().collect();
    for outcome in &outcomes {
        if let Outcome::Unsplittable(cause) = outcome {
            return Ok(Err(cause.clone()));
        }
    }
    if !messages.is_empty() {
        caller.say(aliases.restore(messages)).await?;
    }
    let sizes: Vec<_> = outcomes.iter().filter_map(Outcome::device_code).collect();
    // In the driver's order, so that the last pass's dependency file stands, as it would have.
    for outcome in outcomes {
        let Outcome::Ended(title, mut finished, _) = outcome else { continue };
        link_overflow::explain(caller, &mut finished, sizes.clone()).await?;
        if let status @ 1.. = caller.deliver(&title, *finished, aliases).await? {
            return Ok(Ok(status));
        }
    }
    Ok(Ok(0))
}

/// The outcomes of `steps`, in their order. Once one has failed the rest are stopped and left out, since
/// the call's answer is known, and their compiles can take many minutes more.
///
/// Steps before the failed one get a little time, or under `-k` all that they need. The caller then has
/// just the messages that the driver would have given.
async fn until_failure(caller: &Caller, steps: Vec<Pending<'_>>) -> Result<Vec<Outcome>> {
    let numbered = steps.into_iter().enumerate().map(|(at, step)| step.map(move |it| (at, it)));
    let mut running: FuturesUnordered<_> = numbered.collect();
    let mut ended = BTreeMap::new();
    let mut first_failed = None;
    let mut deadline = None;
    while first_failed.is_none_or(|at| ended.range(..at).count() < at) {
        let next = match deadline {
            Some(deadline) => {
                tokio::time::timeout_at(deadline, running.next()).await.ok().flatten()
            }
            None => running.next().await,
        };
        let Some((at, outcome)) = next else { break };
        let outcome = outcome?;
        if let Some((title, finished)) = outcome.failure() {
            first_failed = Some(first_failed.unwrap_or(at).min(at));
            // A probe's messages are its answer, and must not depend on timing.
            if !caller.keeps_going() && !caller.is_trial(title) {
                deadline.get_or_insert(tokio::time::Instant::now() + GRACE);
            } else if ended.range(..at).count() < at {
                caller.report(title, finished).await?;
            }
        }
        ended.insert(at, outcome);
    }
    Ok(ended.into_values().collect())
}

impl Outcome {
    /// The first of its steps that has failed.
    fn failure(&self) -> Option<(&Title, &Finished)> {
        self.parts().iter().find_map(|part| match part {
            Self::Ended(title, finished, _) if finished.status != 0 => Some((title, &**finished)),
            _ => None,
        })
    }

    /// Puts `text` before its messages, as a driver does with each command under `-v`.
    pub async fn announce(&mut self, caller: &Caller, text: &str) -> Result<()> {
        let first = match self {
            Self::Several(parts) => parts.first_mut(),
            only => Some(only),
        };
        if let Some(Self::Ended(_, finished, _)) = first {
            let all = text.to_owned() + &messages(caller, finished).await?;
            finished.stderr = text_file(caller, &all).await?.digest();
        }
        Ok(())
    }

    /// Whether it wrote the temporary `file`.
    pub fn has_made(&self, file: &str) -> bool {
        matches!(self, Self::Ended(_, _, files) if files.contains_key(file))
    }

    fn parts(&self) -> &[Self] {
        match self {
            Self::Several(parts) => parts,
            only => std::slice::from_ref(only),
        }
    }

    /// For a device link, its target and the size of the code that it made.
    fn device_code(&self) -> Option<(String, u64)> {
        let Self::Ended(title, _, files) = self else { return None };
        let gpu = title.gpu.clone().filter(|_| title.kind == "device-link")?;
        let blobs = files.values().filter(|it| matches!(it, Entry::File { .. }));
        Some((gpu, blobs.filter_map(Entry::digest).map(|digest| digest.size).max()?))
    }
}
