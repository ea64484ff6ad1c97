//! What all split calls share: asking the driver, passing temporary files on, and delivering results.

use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, Shared, try_join_all};
use hbuild_core::nested::{Aliases, Caller, Finished, Handled, Job, Title};
use hbuild_core::{Entry, Result, text};

use crate::link_overflow;

/// The driver's temporary folder while it plans. It marks the files that pass between steps.
pub const TEMPORARY: &str = "/tmp/hbuild-plan";

/// What became of one step.
#[derive(Clone)]
pub enum Outcome {
    /// It ended. Its temporary files are apart from the rest, under the plan's names for them.
    Ended(Title, Box<Finished>, Files),
    /// A step that it needs did not succeed.
    Skipped,
    /// It cannot be a cached job, so the whole call must run in another way.
    Unsplittable,
}

pub type Files = BTreeMap<String, Entry>;
pub type Pending<'a> = Shared<BoxFuture<'a, Result<Outcome>>>;

/// Runs `job`, in which the driver only prints its plan. Returns its standard error if it succeeds.
pub async fn ask(caller: &Caller, mut job: Job) -> Result<Option<(String, Finished)>> {
    give_own_temp_folder(caller, &mut job).await?;
    let Some(finished @ Finished { status: 0, stderr: Some(printed), .. }) =
        caller.run(job).await?
    else {
        return Ok(None);
    };
    let printed = caller.with_store(move |store| store.read(printed)).await?;
    Ok(Some((text::from_bytes(&printed), finished)))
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
    let mut made = Files::new();
    for producer in try_join_all(producers).await? {
        let files = match producer {
            Outcome::Ended(_, finished, files) if finished.status == 0 => files,
            _ => return Ok(Err(Outcome::Skipped)),
        };
        // Two steps wrote different content to one file. Run in order, the second would have seen
        // the first one's, so they are not independent.
        if files.iter().any(|(file, entry)| made.get(file).is_some_and(|other| other != entry)) {
            return Ok(Err(Outcome::Unsplittable));
        }
        made.extend(files);
    }
    Ok(Ok(made))
}

/// Gives the caller what the steps made, and returns the call's exit status. If a step was
/// unsplittable, it delivers nothing and returns `None`.
pub async fn deliver_all(
    caller: &Caller,
    aliases: &Aliases,
    warnings: &str,
    outcomes: Vec<Outcome>,
) -> Result<Option<u8>> {
    if outcomes.iter().any(|outcome| matches!(outcome, Outcome::Unsplittable)) {
        return Ok(None);
    }
    if !warnings.is_empty() {
        caller.say(aliases.restore(warnings)).await?;
    }
    let sizes: Vec<_> = outcomes.iter().filter_map(Outcome::device_code).collect();
    // In the driver's order, so that the last pass's dependency file stands, as it would have.
    for outcome in outcomes {
        let Outcome::Ended(title, mut finished, _) = outcome else { continue };
        link_overflow::explain(caller, &mut finished, sizes.clone()).await?;
        if let status @ 1.. = caller.deliver(&title, *finished, aliases).await? {
            return Ok(Some(status));
        }
    }
    Ok(Some(0))
}

impl Outcome {
    /// For a device link, its target and the size of the code that it made.
    fn device_code(&self) -> Option<(String, u64)> {
        let Self::Ended(title, _, files) = self else { return None };
        let size = |entry: &Entry| {
            if let Entry::File { digest, .. } = entry { Some(digest.size) } else { None }
        };
        title
            .gpu
            .clone()
            .filter(|_| title.kind == "device-link")
            .zip(files.values().filter_map(size).max())
    }
}
