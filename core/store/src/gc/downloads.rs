//! Tells downloads and git commits from the results that a build can make again.

use super::inventory::Hash;
use super::mark::{Marks, Thing};
use crate::action::StoredAction;
use crate::index::{Index, Record};
use crate::{Digest, Result};

/// How the commands of those actions begin. Their keys are the same in every release, so these words are.
const COMMANDS: [[&str; 2]; 2] = [["hbuild-builtin", "fetch"], ["hbuild-builtin", "git"]];

/// Keeps every download and git commit, whatever room they take.
pub fn spare(marks: &mut Marks, index: &Index) -> Result<()> {
    let mut downloads: Vec<Hash> = Vec::new();
    for record in marks.results.values() {
        if may_be_download(marks, index, record)? {
            downloads.push(record.action);
        }
    }
    downloads.into_iter().try_for_each(|it| marks.fit(Thing::Result(it), u64::MAX).map(drop))
}

fn may_be_download(marks: &Marks, index: &Index, record: &Record) -> Result<bool> {
    // This spares reading the messages of every compile.
    if !record.is_shaped_like_a_task {
        return Ok(false);
    }
    let key = Digest { hash: record.action, size: 0 };
    let inlined = index.inlined_messages(record.function, key)?;
    let read = |digest: Digest| {
        let is_it = |message: &&Vec<u8>| record.function.hash(message).hash == digest.hash;
        let stored = marks.blobs.read(&marks.root, &digest.hash).ok().flatten();
        stored.or_else(|| inlined.iter().find(is_it).cloned())
    };
    // A result whose messages are lost gets the benefit of the doubt.
    Ok(StoredAction::load(key, read).is_none_or(|action| {
        COMMANDS.iter().any(|words| action.command.args.iter().take(words.len()).eq(words))
    }))
}
