//! What differs between two commands, in words.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use hbuild_core::action::{Command, StoredAction};
use regex::Regex;

use super::{Cause, Causes, Rank, cause};
use crate::build_log::Pin;

/// How many characters of a flag or a value are shown.
const LONGEST: usize = 70;

pub(super) fn compare(old: &StoredAction, new: &StoredAction, pins: [&[Pin]; 2]) -> Causes {
    let mut causes = compare_pins(pins[0], pins[1]);
    let is_repinned = !causes.is_empty();
    if old.salt != new.salt {
        causes.insert(cause(Rank::Other, "this version of hbuild makes other keys"));
    }
    let old = &old.command;
    let new = &new.command;
    let had = gpus(old);
    let has = gpus(new);
    causes.extend(has.difference(&had).map(|gpu| new_gpu(gpu)));
    let dropped = had.difference(&has).map(|gpu| format!("the GPU target {gpu} was dropped"));
    causes.extend(dropped.map(|text| cause(Rank::Gpu, text)));

    // Words that list GPU targets say nothing more than the lines above.
    let counts = |word: &str| had == has || !names_gpus(word);
    // The key of a download is only its pins.
    if old.args != new.args && !is_repinned {
        causes.extend(words(&old.args.join(" "), &new.args.join(" "), "the command", counts));
    }
    for (name, old, new) in differences(&old.env, &new.env) {
        if counts(name) {
            causes.extend(words(old, new, &format!("${name}"), counts));
        }
    }
    for (name, ..) in differences(&old.properties, &new.properties) {
        let text = match name {
            "hbuild.host" => "`--sandbox` changed",
            "hbuild.force-gpus" => "the target's `force_gpus`, or `--no-offload`, changed",
            "hbuild.offload" => "the target's `namespace`, or `--no-offload`, changed",
            "hbuild.cache-programs" => "the target's `cache_programs` changed",
            "hbuild.generator" => "a variable of hbuild's changed",
            "hbuild.input" => "its standard input changed",
            "hbuild.test" => "the GPU or its driver changed",
            _ => "the folders that can be written changed",
        };
        causes.insert(cause(Rank::Command, text));
    }
    if old.timeout != new.timeout {
        causes.insert(cause(Rank::Command, "the `timeout` changed"));
    }
    if causes.is_empty() && old != new {
        causes.insert(cause(Rank::Command, "the command's folder, outputs or quoting changed"));
    }
    causes
}

pub(super) fn new_gpu(gpu: &str) -> Cause {
    cause(Rank::Gpu, format!("the GPU target {gpu} was added"))
}

fn compare_pins(old: &[Pin], new: &[Pin]) -> Causes {
    let only = |these: &[Pin], others: &[Pin]| -> BTreeMap<String, String> {
        let others: BTreeSet<_> = others.iter().map(|pin| &pin.hash).collect();
        let own = these.iter().filter(|pin| !others.contains(&pin.hash));
        own.map(|pin| (pin.name.clone(), pin.version.clone())).collect()
    };
    let removed = only(old, new);
    let added = only(new, old);
    let full = |name: &str, version: &str| match version {
        "" => format!("the download {name}"),
        _ => format!("the package {name} {version}"),
    };
    let describe = |name: &String| match (removed.get(name), added.get(name)) {
        (Some(old), Some(new)) if old != new => {
            format!("the package {name} went from {old} to {new}")
        }
        (Some(version), Some(_)) => format!("{} has another hash", full(name, version)),
        (Some(version), None) => format!("{} was removed", full(name, version)),
        (None, version) => format!("{} was added", full(name, version.map_or("", String::as_str))),
    };
    removed.keys().chain(added.keys()).map(|name| cause(Rank::Pin, describe(name))).collect()
}

/// The names whose values differ, with both. A missing value counts as empty.
fn differences<'a>(
    old: &'a BTreeMap<String, String>,
    new: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
    let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let value = |map: &'a BTreeMap<String, String>, name| map.get(name).map_or("", String::as_str);
    let differing = names.into_iter().filter(|name| old.get(*name) != new.get(*name));
    differing.map(move |name| (name.as_str(), value(old, name), value(new, name)))
}

/// What became of the words of `place`, among those that count.
fn words(old: &str, new: &str, place: &str, counts: impl Fn(&str) -> bool) -> Option<Cause> {
    let mut removed = surplus(old, new);
    let mut added = surplus(new, old);
    let is_reordered = removed.is_empty() && added.is_empty();
    removed.retain(|word| counts(word));
    added.retain(|word| counts(word));
    let text = match (&removed[..], &added[..]) {
        _ if is_reordered => format!("the order or spacing of {place} changed"),
        ([], []) => return None,
        ([], _) => format!("{} was added to {place}", quote(&added)),
        (_, []) => format!("{} was removed from {place}", quote(&removed)),
        _ => format!("{} is now {} in {place}", quote(&removed), quote(&added)),
    };
    Some(cause(Rank::Command, text))
}

/// The words that `text` has more often than `other`.
fn surplus<'a>(text: &'a str, other: &str) -> Vec<&'a str> {
    let mut left = BTreeMap::<_, isize>::new();
    other.split_whitespace().for_each(|word| *left.entry(word.to_owned()).or_default() += 1);
    let is_extra = |word: &&str| {
        left.get_mut(*word).is_none_or(|count| {
            *count -= 1;
            *count < 0
        })
    };
    text.split_whitespace().filter(is_extra).collect()
}

fn quote(words: &[&str]) -> String {
    let text = words.join(" ");
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}

fn gpus(command: &Command) -> BTreeSet<&str> {
    command.args.iter().chain(command.env.values()).flat_map(|text| gpus_in(text)).collect()
}

fn gpus_in(text: &str) -> impl Iterator<Item = &str> {
    static TARGET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\b(?:gfx[0-9-]+generic|(?:gfx|sm_)[0-9][0-9a-fA-F]+|amdgcnspirv)\b")
            .expect("the pattern is sound")
    });
    TARGET.find_iter(text).map(|found| found.as_str())
}

fn names_gpus(word: &str) -> bool {
    let signs = ["compute_", "CUDA_ARCH", "CUDAARCHS", "-gencode"];
    gpus_in(word).next().is_some() || signs.iter().any(|sign| word.contains(sign))
}
