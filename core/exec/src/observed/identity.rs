//! What a step can tell about its files besides their content: which are one file, and their times.
//!
//! Inode numbers and clock times must not enter a key, or no key would ever come up twice. So the key
//! holds only how files relate. With `#pragma once`, for example, GCC takes two equal headers for one
//! if they were written in the same second, and it does not matter which second that was.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use hbuild_sandbox::EPOCH;
use rustix::fs::Timespec;

use hbuild_store::materialize::MtimeClass;
use hbuild_store::{Digest, Entry, Result};

use super::TimeUse;
use super::input_tree::{self, Found};
use super::inputs::ObservedInputs;
use super::paths::{PathAccess, PathList};
use crate::Uncacheable;

/// The file in a step's input tree that says how its other files relate. The step does not see it.
pub const RELATIONS: &str = "/.hbuild/relations";

/// A file's place on the disk and its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// Its device and inode, if it has more than one name.
    pub inode: Option<(u64, u64)>,
    pub time: Time,
    /// That time in full.
    pub written: Timespec,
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
        let is_fixed = file.mtime_nsec() == 0 && (EPOCH..MtimeClass::END).contains(&file.mtime());
        Self {
            inode: (file.nlink() > 1).then(|| (file.dev(), file.ino())),
            time: if is_fixed { Time::Fixed(file.mtime()) } else { Time::Made(file.mtime()) },
            written: Timespec { tv_sec: file.mtime(), tv_nsec: file.mtime_nsec() as _ },
        }
    }

    /// That of an input in `class` that the action has not touched.
    pub fn of_input(class: MtimeClass, entry: &Entry) -> Self {
        let tv_sec = class.seconds(entry);
        Self { inode: None, time: Time::Fixed(tv_sec), written: Timespec { tv_sec, tv_nsec: 0 } }
    }
}

/// Chooses the times of a step's own copies of the caller's files.
#[derive(Default)]
pub struct CopyTimes(HashMap<Digest, Vec<i64>>);

impl CopyTimes {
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
        MtimeClass::END + position as i64
    }
}

/// The text of [`RELATIONS`] for a step that asked about `paths`. It is empty for nearly all steps.
pub fn relations(inputs: &mut ObservedInputs, paths: &PathList, found: &Found) -> Result<String> {
    let mut text = String::new();
    let mut relate = |word: &str, at: &str, other: &dyn std::fmt::Display| {
        let _ = writeln!(text, "{word} {at} {other}");
    };
    let live = found.iter().filter(|(at, _)| inputs.is_live(at));
    let live: Vec<_> = live.map(|(at, (_, entry))| (at, entry)).collect();
    let mut names = HashMap::new();
    for at in twins(live.iter().copied()).into_values().flatten() {
        if let Some(inode) = inputs.identity(&at)?.and_then(|it| it.inode) {
            relate("link", &at, names.entry(inode).or_insert_with(|| at.clone()));
        }
    }
    let mut names = HashMap::new();
    let about_times = paths.0.range((PathAccess::SameTime, String::new())..);
    for (access, at) in about_times {
        if *access == PathAccess::Order {
            let own = inputs.identity(at)?.map(|it| it.written);
            let mut newer = 0;
            for (other, _) in &live {
                newer += usize::from(inputs.identity(other)?.map(|it| it.written) > own);
            }
            relate("older-than", at, &newer);
            continue;
        }
        let content = inputs.entry(at)?.and_then(|entry| entry.digest());
        match (access, inputs.identity(at)?.map(|it| it.time)) {
            (PathAccess::SameTime, time) => {
                relate("same-time", at, names.entry((content, time)).or_insert(at));
            }
            (_, Some(Time::Fixed(second))) => relate("time", at, &second),
            (_, Some(Time::Made(_))) => inputs.give_up_for(Uncacheable::FileTime, at),
            (_, None) => {}
        }
    }
    Ok(text)
}

/// The uses of file times that a step has made by running `args` on the files that `paths` found,
/// and making `outputs`. They cannot be observed: a compiler looks up the time of every file that it
/// opens, and seldom uses it. So [`Tools`](super::Tools) judges by the content of those files.
pub fn time_accesses(
    inputs: &mut ObservedInputs,
    args: &[String],
    paths: &PathList,
    outputs: &BTreeMap<String, Entry>,
) -> Result<Vec<(PathAccess, String)>> {
    let found = input_tree::look_at(inputs, paths)?;
    let is_read = |(access, entry): &(PathAccess, Entry)| {
        *access >= PathAccess::Content && matches!(entry, Entry::File { .. })
    };
    let files = found.into_iter().filter(|(at, seen)| is_read(seen) && !inputs.is_private(at));
    let files: BTreeMap<_, _> = files.map(|(at, (_, entry))| (at, entry)).collect();
    if !files.keys().any(|at| inputs.is_live(at)) {
        return Ok(Vec::new());
    }
    let view = inputs.view.clone();
    let use_of = |entry: &Entry| match entry {
        Entry::File { digest, .. } => view.tools.time_use(args, &mut view.store.reader(*digest)?),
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
    let on_command_line = view.tools.time_use(args, &mut args.join(" ").as_bytes())?;
    let mut all_uses = uses.values().chain([&on_command_line]);

    let mut accesses = Vec::new();
    if writes_times || all_uses.any(|it| matches!(it, TimeUse::Asks | TimeUse::Holds)) {
        // The time of a precompiled header itself goes only into another one.
        let timed = uses.iter().filter(|(_, it)| writes_times || **it != TimeUse::Holds);
        let live = timed.map(|(at, _)| *at).filter(|at| inputs.is_live(at));
        accesses.extend(live.map(|at| (PathAccess::Time, at.clone())));
    }
    for equal in twins(files.iter()).into_values() {
        let is_compared =
            |at: &String| inputs.is_live(at) && uses.get(at) == Some(&TimeUse::Compared);
        if equal.iter().any(is_compared) {
            accesses.extend(equal.into_iter().map(|at| (PathAccess::SameTime, at)));
        }
    }
    Ok(accesses)
}

/// The uses of file times that a generator has made of `paths`. One that leaves an output as it is,
/// because that is newer than its input, has looked at the output without opening it.
pub fn order_accesses(
    inputs: &mut ObservedInputs,
    paths: &PathList,
) -> Result<Vec<(PathAccess, String)>> {
    let found = input_tree::look_at(inputs, paths)?.into_iter();
    let unopened = found.filter(|(at, (access, entry))| {
        let has_time = matches!(access, PathAccess::Age | PathAccess::Size);
        has_time && matches!(entry, Entry::File { .. }) && inputs.is_live(at)
    });
    Ok(unopened.map(|(at, _)| (PathAccess::Order, at)).collect())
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
