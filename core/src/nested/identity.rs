//! What a job can tell about its files besides their content: which are one file, and their times.
//!
//! Inode numbers and clock times must not enter a key, or no key would ever come up twice. So the key
//! holds only how files relate. With `#pragma once`, for example, GCC takes two equal headers for one
//! if they were written in the same second, and it does not matter which second that was.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use hbuild_sandbox::EPOCH;

use super::inputs::{Found, Inputs};
use super::paths::{Paths, Question};
use super::{Interceptor, TimeUse, Uncacheable};
use crate::store::Tier;
use crate::{Digest, Entry, Result};

/// The file in a job's input tree that says how its other files relate. The job does not see it.
pub const RELATIONS: &str = "/.hbuild/relations";

/// A file's place on the disk and its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its device and inode, if it has more than one name.
    pub inode: Option<(u64, u64)>,
    pub time: Time,
}

/// When a file was last written, in seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Time {
    /// One of the times that hbuild gives to inputs, which are the same in every run.
    Fixed(i64),
    /// Any other, so the outer action has made or touched the file.
    Made(i64),
}

impl Identity {
    pub fn of(file: &Metadata) -> Self {
        let is_fixed = file.mtime_nsec() == 0 && (EPOCH..Tier::END).contains(&file.mtime());
        Self {
            inode: (file.nlink() > 1).then(|| (file.dev(), file.ino())),
            time: if is_fixed { Time::Fixed(file.mtime()) } else { Time::Made(file.mtime()) },
        }
    }

    /// That of an input in `tier` that the action has not touched.
    pub fn of_input(tier: Tier, entry: &Entry) -> Self {
        Self { inode: None, time: Time::Fixed(tier.seconds(entry)) }
    }
}

/// Chooses the times of a job's own copies of the caller's files.
#[derive(Default)]
pub struct Clock(HashMap<Digest, Vec<i64>>);

impl Clock {
    /// The time for a copy. Two files of equal content get equal times just if theirs are equal.
    pub fn time_for(&mut self, content: Digest, time: Time) -> i64 {
        let second = match time {
            Time::Fixed(second) => return second,
            Time::Made(second) => second,
        };
        let seen = self.0.entry(content).or_default();
        let position = seen.iter().position(|other| *other == second).unwrap_or_else(|| {
            seen.push(second);
            seen.len() - 1
        });
        Tier::END + position as i64
    }
}

/// The text of [`RELATIONS`] for a job that asked about `paths`. It is empty for nearly all jobs.
pub fn relations(inputs: &mut Inputs, paths: &Paths, found: &Found) -> Result<String> {
    let mut text = String::new();
    let mut relate = |word: &str, at: &str, other: &dyn std::fmt::Display| {
        let _ = writeln!(text, "{word} {at} {other}");
    };
    let live = found.iter().filter(|(at, _)| inputs.is_live(at));
    let mut names = HashMap::new();
    for at in twins(live).into_values().flatten() {
        if let Some(inode) = inputs.identity(&at)?.and_then(|it| it.inode) {
            relate("link", &at, names.entry(inode).or_insert_with(|| at.clone()));
        }
    }
    let mut names = HashMap::new();
    let about_times = paths.0.range((Question::SameTime, String::new())..);
    for (question, at) in about_times {
        let content = inputs.find(at)?.found.as_ref().and_then(|(_, entry)| entry.digest());
        match (question, inputs.identity(at)?.map(|it| it.time)) {
            (Question::SameTime, time) => {
                relate("same-time", at, names.entry((content, time)).or_insert(at));
            }
            (_, Some(Time::Fixed(second))) => relate("time", at, &second),
            (_, Some(Time::Made(_))) => inputs.give_up(Uncacheable::FileTime),
            (_, None) => {}
        }
    }
    Ok(text)
}

/// The questions about times that a job has asked by running `args` on the files that `paths` found,
/// and making `outputs`. They cannot be observed: a compiler looks up the time of every file that it
/// opens, and seldom uses it. So the interceptor judges by the content of those files.
pub fn questions_about_times(
    inputs: &mut Inputs,
    interceptor: &dyn Interceptor,
    args: &[String],
    paths: &Paths,
    outputs: &BTreeMap<String, Entry>,
) -> Result<Vec<(Question, String)>> {
    let mut files = Found::new();
    for (_, target) in &paths.0 {
        let found = inputs.find(target)?.found.clone();
        files.extend(
            found.filter(|(at, it)| matches!(it, Entry::File { .. }) && !inputs.is_private(at)),
        );
    }
    if !files.keys().any(|at| inputs.is_live(at)) {
        return Ok(Vec::new());
    }
    let view = inputs.view.clone();
    let use_of = |entry: &Entry| match entry {
        Entry::File { digest, .. } => interceptor.time_use(args, &mut view.store.reader(*digest)?),
        _ => Ok(TimeUse::None),
    };
    let mut uses = BTreeMap::new();
    for (at, entry) in &files {
        if !view.is_toolchain(at, entry)? {
            uses.insert(at, use_of(entry)?);
        }
    }
    let mut writes_times = false;
    for entry in outputs.values() {
        writes_times |= use_of(entry)? == TimeUse::Holds;
    }
    let on_command_line = interceptor.time_use(args, &mut args.join(" ").as_bytes())?;
    let mut all_uses = uses.values().chain([&on_command_line]);

    let mut questions = Vec::new();
    if writes_times || all_uses.any(|it| matches!(it, TimeUse::Asks | TimeUse::Holds)) {
        // The time of a precompiled header itself goes only into another one.
        let timed = uses.iter().filter(|(_, it)| writes_times || **it != TimeUse::Holds);
        let live = timed.map(|(at, _)| *at).filter(|at| inputs.is_live(at));
        questions.extend(live.map(|at| (Question::Time, at.clone())));
    }
    for equal in twins(files.iter()).into_values() {
        let is_compared =
            |at: &String| inputs.is_live(at) && uses.get(at) == Some(&TimeUse::Compared);
        if equal.iter().any(is_compared) {
            questions.extend(equal.into_iter().map(|at| (Question::SameTime, at)));
        }
    }
    Ok(questions)
}

/// The paths of the files whose content another one has too, by that content.
fn twins<'a>(
    files: impl Iterator<Item = (&'a String, &'a Entry)>,
) -> BTreeMap<Digest, Vec<String>> {
    let mut by_content = BTreeMap::<_, Vec<_>>::new();
    for (at, entry) in files {
        if let Entry::File { digest, .. } = entry {
            by_content.entry(*digest).or_default().push(at.clone());
        }
    }
    by_content.retain(|_, paths| paths.len() > 1);
    by_content
}
