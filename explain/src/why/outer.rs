//! The causes of the graph's own actions.
//!
//! An input is identified by its content: it is a source if the build read one with that digest, and it
//! is explained by the step that made it if some step did.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use hbuild_core::action::StoredAction;
use hbuild_core::tree::path;
use hbuild_core::{Digest, DigestFunction, Entry};

use super::inputs::{self, Change};
use super::reads::Reads;
use super::{Baseline, Cause, Causes, Messages, Rank, cause, command};
use crate::build_log::{BuildLog, LoggedStep, StepStatus, StoredLog};

/// How many earlier builds are searched for a step.
const SEARCHED: usize = 64;

/// Why an action's key is not its counterpart's.
#[derive(Clone, Default)]
pub(super) struct Finding<'a> {
    pub causes: Rc<Causes>,
    /// The causes that are files of the workspace, by their paths in the sandbox.
    pub sources: Rc<BTreeMap<String, Cause>>,
    /// The files of the toolchain and of dependencies that it read, and that those causes changed.
    pub installed: Rc<BTreeMap<String, Cause>>,
    pub counterpart: Option<&'a LoggedStep>,
}

/// How the input trees of two actions differ.
#[derive(Default)]
struct Differences {
    /// The files of the workspace, by their paths in the sandbox.
    sources: Vec<(String, Cause)>,
    /// Whether the output of another step is among them.
    has_outputs: bool,
    /// The changes that no source or step accounts for.
    others: Vec<Change>,
}

impl<'a> Finding<'a> {
    /// One with a single cause, which is none of the user's edits.
    fn only(text: impl Into<String>, counterpart: Option<&'a LoggedStep>) -> Self {
        Self { causes: Rc::new([cause(Rank::Other, text)].into()), counterpart, ..Self::default() }
    }
}

pub(super) struct Comparison<'a> {
    now: Index<'a>,
    logs: &'a [StoredLog],
    is_elsewhere: bool,
    messages: &'a Messages<'a>,
    indexes: HashMap<usize, Rc<Index<'a>>>,
    /// By the position of the log compared with, and the step's id.
    findings: HashMap<(usize, u64), Finding<'a>>,
}

/// One log's outer steps by label and kind, and its sources by content.
struct Index<'a> {
    log: &'a BuildLog,
    steps: HashMap<(&'a str, &'a str), Vec<&'a LoggedStep>>,
    sources: HashMap<Digest, Vec<&'a str>>,
}

impl<'a> Comparison<'a> {
    pub fn new(log: &'a BuildLog, baseline: Baseline<'a>, messages: &'a Messages<'a>) -> Self {
        let (logs, is_elsewhere) = match baseline {
            Baseline::Earlier(logs) => (logs, false),
            Baseline::Elsewhere(log) => (std::slice::from_ref(log), true),
        };
        let now = Index::new(log);
        Self {
            now,
            logs,
            is_elsewhere,
            messages,
            indexes: HashMap::new(),
            findings: HashMap::new(),
        }
    }

    /// Gives nothing for a step that needs no explanation.
    pub fn explain(&mut self, step: &'a LoggedStep) -> Option<Finding<'a>> {
        if !self.is_elsewhere && !step.status.is_miss() {
            return None;
        }
        let found = (0..self.logs.len().min(SEARCHED)).find(|at| {
            self.index(*at).is_some_and(|then| then.counterpart(&self.now, step).is_some())
        });
        let Some(at) = found else {
            let text = match self.is_elsewhere {
                true => "the other build has no such step",
                false => "nothing like it was built in this workspace before",
            };
            return Some(Finding::only(text, None));
        };
        let finding = self.finding(at, step);
        if !finding.causes.is_empty() {
            return Some(finding);
        }
        let text = match finding.counterpart?.status {
            _ if self.is_elsewhere => return None,
            StepStatus::Failed => "it failed last time, and failures are not cached",
            StepStatus::Stopped => "the build before was stopped",
            _ if self.uses_host(step) => "a file of the host changed, or the result was evicted",
            _ => "nothing changed, but the result was evicted, not trusted or asked for again",
        };
        Some(Finding::only(text, finding.counterpart))
    }

    /// Whether `step` ran the host's own tools, whose files are in no key.
    fn uses_host(&self, step: &LoggedStep) -> bool {
        let action = self.messages.action(step);
        action.is_some_and(|it| it.command.properties.contains_key("hbuild.host"))
    }

    fn index(&mut self, at: usize) -> Option<Rc<Index<'a>>> {
        let log = self.logs[at].get()?;
        Some(self.indexes.entry(at).or_insert_with(|| Rc::new(Index::new(log))).clone())
    }

    /// Compares `step` and, before it, all that it needs. A chain can be too long to recurse on.
    fn finding(&mut self, at: usize, step: &'a LoggedStep) -> Finding<'a> {
        let Some(then) = self.index(at) else { return Finding::default() };
        let mut unknown = BTreeMap::new();
        let mut pending = vec![step];
        while let Some(step) = pending.pop() {
            if !self.findings.contains_key(&(at, step.id))
                && unknown.insert(step.id, step).is_none()
            {
                pending.extend(self.now.log.needs(step));
            }
        }
        for (id, step) in unknown {
            let finding = self.compare(at, &then, step);
            self.findings.insert((at, id), finding);
        }
        self.findings[&(at, step.id)].clone()
    }

    fn compare(&self, at: usize, then: &Index<'a>, step: &'a LoggedStep) -> Finding<'a> {
        let Some(old) = then.counterpart(&self.now, step) else {
            return Finding::only(format!("{} is a new input", step.title()), None);
        };
        let counterpart = Some(old);
        if then.log.is_sha256 != self.now.log.is_sha256 {
            return Finding::only("the remote cache asks for another digest function", counterpart);
        }
        if old.key == step.key {
            return match (&old.outputs[..], &step.outputs[..]) {
                ([old], [new]) if old != new && self.uses_host(step) => {
                    let title = step.title();
                    let why = "a file of the host changed, or it is not reproducible";
                    Finding::only(format!("{title} gave another output: {why}"), counterpart)
                }
                ([old], [new]) if old != new && (self.is_elsewhere || !step.status.is_miss()) => {
                    Finding::only(not_reproducible(step), counterpart)
                }
                _ => Finding { counterpart, ..Finding::default() },
            };
        }

        let reads = step.read.and_then(|list| Reads::decode(&(self.messages.read)(list.0)?));
        // If nothing that it read has changed, its result was lost, and all changes are given.
        let by_reads = reads.map(|reads| self.differences(at, then, [old, step], Some(&reads)));
        let finding = by_reads.filter(|finding| !finding.causes.is_empty());
        let finding = finding.unwrap_or_else(|| self.differences(at, then, [old, step], None));
        let mut causes = Causes::clone(&finding.causes);
        if causes.is_empty() {
            let gone =
                then.log.needs(old).filter(|need| self.now.counterpart(then, need).is_none());
            let gone = gone.map(|need| format!("{} is no longer an input", need.title()));
            causes.extend(gone.map(|text| cause(Rank::Other, text)));
        }
        if causes.is_empty() {
            let text =
                format!("the key of {} changed, and what it was made of is not here", step.title());
            causes.insert(cause(Rank::Other, text));
        }
        Finding { causes: Rc::new(causes), ..finding }
    }

    /// What differs between two steps with other keys. With `reads`, only what the new one could see.
    fn differences(
        &self,
        at: usize,
        then: &Index<'a>,
        [old, step]: [&'a LoggedStep; 2],
        reads: Option<&Reads>,
    ) -> Finding<'a> {
        let mut inherited = Causes::new();
        for need in self.now.log.needs(step) {
            let Some(finding) = self.findings.get(&(at, need.id)) else { continue };
            if finding.counterpart.is_none_or(|old| old.outputs != need.outputs) {
                inherited.extend(finding.causes.iter().cloned());
                let fault = || cause(Rank::Other, not_reproducible(need));
                inherited.extend(finding.causes.is_empty().then(fault));
            }
        }
        let mut finding = Finding { counterpart: Some(old), ..Finding::default() };
        let (Some(before), Some(after)) = (self.messages.action(old), self.messages.action(step))
        else {
            return Finding { causes: Rc::new(inherited), ..finding };
        };
        let Differences { sources, has_outputs, others } =
            self.compare_inputs(then, [old, step], [&before, &after], reads);
        let mut causes = command::compare(&before, &after, [&old.pins, &step.pins]);
        causes.extend(sources.iter().map(|(_, cause)| cause.clone()));
        // Outside /build, the outputs of other steps are merged into shared folders such as /usr, so a
        // change there most likely comes of an inherited cause.
        let has_others = !others.is_empty();
        let (installed, own): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|it| !inherited.is_empty() && !it.path.starts_with("/build/"));
        causes.extend(own.iter().map(|it| cause(Rank::Other, it.describe(&input_name(&it.path)))));
        if reads.is_none() || has_outputs || has_others {
            causes.extend(inherited);
        }
        if reads.is_some() {
            let named = |it: Change| (it.path.clone(), cause(Rank::Source, it.describe(&it.path)));
            finding.installed = Rc::new(installed.into_iter().map(named).collect());
        }
        Finding {
            causes: Rc::new(causes),
            sources: Rc::new(sources.into_iter().collect()),
            ..finding
        }
    }

    fn compare_inputs(
        &self,
        then: &Index,
        [old, new]: [&LoggedStep; 2],
        [before, after]: [&StoredAction; 2],
        reads: Option<&Reads>,
    ) -> Differences {
        let needs = then.log.needs(old).chain(self.now.log.needs(new));
        let needs = Vec::from_iter(needs);
        let made: BTreeSet<_> =
            needs.iter().flat_map(|need| &need.outputs).map(|it| it.0).collect();
        let gathered: BTreeSet<_> = needs.iter().flat_map(|need| self.gathered(need)).collect();
        let is_task = after.command.args.first().is_some_and(|name| name == "hbuild-builtin");
        let tops = is_task.then(|| self.by_content(then, before.root, after.root)).flatten();
        let mut differences = Differences::default();
        for top in tops.unwrap_or_else(|| vec![inputs::roots(before.root, after.root)]) {
            let mut mounts = BTreeMap::<String, &str>::new();
            let changes = inputs::compare(self.messages, top, |change| {
                let [was, is] = change.digests();
                if reads.is_some_and(|reads| !reads.shows(change)) {
                    return false;
                } else if mounted(&mounts, &change.path).is_some() {
                    return true;
                }
                // A patch that changes nothing has its source's digest, so the step comes first.
                if is.or(was).is_some_and(|digest| made.contains(&digest)) {
                    differences.has_outputs = true;
                    return false;
                }
                let [was_alone, is_alone] =
                    [was, is].map(|it| it.map(|it| self.without_git(change, it)));
                let source = self.now.source(is_alone, &change.path);
                let source = source.or_else(|| then.source(was_alone, &change.path));
                if source.is_none() && is.or(was).is_some_and(|it| gathered.contains(&it)) {
                    differences.has_outputs = true;
                    return false;
                }
                mounts.extend(source.map(|source| (change.path.clone(), source)));
                true
            });
            for change in changes {
                match mounted(&mounts, &change.path) {
                    Some(name) => {
                        let cause = cause(Rank::Source, change.describe(&name));
                        differences.sources.push((change.path, cause));
                    }
                    None => differences.others.push(change),
                }
            }
        }
        differences
    }

    /// The folders in the output of `step`, if that is all of `/build`. Others get them one by one.
    fn gathered(&self, step: &LoggedStep) -> Vec<Digest> {
        let gathers =
            self.messages.action(step).is_some_and(|it| it.command.outputs.contains("/build"));
        let output =
            step.outputs.first().filter(|_| gathers).and_then(|it| self.messages.folder(it.0));
        output.iter().flat_map(|it| it.entries.values()).filter_map(Entry::digest).collect()
    }

    /// `digest`, one side of `change`, without the `.git` that rules add to a checkout's folder.
    fn without_git(&self, change: &Change, digest: Digest) -> Digest {
        let is_folder =
            matches!((&change.old, &change.new), (Some(Entry::Dir(_)), Some(Entry::Dir(_))));
        let folder = is_folder.then(|| self.messages.folder(digest)).flatten();
        let Some(folder) = folder.filter(|it| it.entries.contains_key(".git")) else {
            return digest;
        };
        let mut folder = (*folder).clone();
        folder.entries.remove(".git");
        let function =
            if self.now.log.is_sha256 { DigestFunction::Sha256 } else { DigestFunction::Blake3 };
        function.hash(&folder.encode())
    }

    /// The inputs of a built-in task are numbered, so one new patch would shift all after it. This
    /// pairs them by their sources' names instead.
    fn by_content(&self, then: &Index, old: Digest, new: Digest) -> Option<Vec<Change>> {
        let old = self.messages.folder(old)?;
        let new = self.messages.folder(new)?;
        let mut pairs = BTreeMap::new();
        for (index, folder, is_new) in [(then, &old, false), (&self.now, &new, true)] {
            for (position, entry) in &folder.entries {
                let name = index.source(entry.digest(), "").ok_or(position);
                let blank = || Change { path: format!("/{position}"), old: None, new: None };
                let pair = pairs.entry(name).or_insert_with(blank);
                *if is_new { &mut pair.new } else { &mut pair.old } = Some(entry.clone());
            }
        }
        let changes: Vec<_> = pairs.into_values().filter(|it| it.old != it.new).collect();
        // If only their order changed, their numbers tell best.
        (!changes.is_empty()).then_some(changes)
    }
}

impl<'a> Index<'a> {
    fn new(log: &'a BuildLog) -> Self {
        let mut index = Self { log, steps: HashMap::new(), sources: HashMap::new() };
        for step in log.steps.iter().filter(|step| step.parent.is_none()) {
            index.steps.entry((&step.label, &step.kind)).or_default().push(step);
        }
        for (path, name) in &log.sources {
            index.sources.entry(name.0).or_default().push(path);
        }
        index
    }

    /// The step here that stands for `step` of the log `other`.
    fn counterpart(&self, other: &Index, step: &LoggedStep) -> Option<&'a LoggedStep> {
        let name = (step.label.as_str(), step.kind.as_str());
        let here = self.steps.get(&name)?;
        let there = other.steps.get(&name)?;
        // A subject can hold a version, or the names of patches.
        if let ([only], [_]) = (&here[..], &there[..]) {
            return Some(only);
        }
        let is_alike = |it: &&&LoggedStep| it.subject == step.subject;
        let nth = there.iter().filter(is_alike).position(|it| it.id == step.id)?;
        here.iter().filter(is_alike).nth(nth).copied()
    }

    /// The source with this content. Of several, the one that `place` is named after.
    fn source(&self, digest: Option<Digest>, place: &str) -> Option<&'a str> {
        let paths = self.sources.get(&digest?)?;
        let named = paths.iter().filter(|path| place.ends_with(**path));
        // All empty files have one digest, so for those only the name can tell.
        let any = paths.first().filter(|_| digest.is_some_and(|digest| digest.size > 0));
        named.max_by_key(|path| path.len()).or(any).copied()
    }
}

/// The workspace's name for `place`, if that lies in one of `mounts`.
fn mounted(mounts: &BTreeMap<String, &str>, place: &str) -> Option<String> {
    let ends = place.match_indices('/').map(|(at, _)| at).chain([place.len()]);
    let (end, source) = ends.filter_map(|end| Some((end, mounts.get(&place[..end])?))).next()?;
    let name = format!("{source}{}", &place[end..]);
    Some(if name.is_empty() { ".".to_owned() } else { name.trim_start_matches('/').to_owned() })
}

/// A task's inputs have numbers for names.
fn input_name(place: &str) -> String {
    match path::components(place).next().and_then(|top| top.parse::<usize>().ok()) {
        Some(_) => format!("the input {}", &place[1..]),
        None if place == "/build/hbuild/revision" => "what git tells of the source".to_owned(),
        None => place.to_owned(),
    }
}

fn not_reproducible(step: &LoggedStep) -> String {
    let title = step.title();
    format!("{title} gave another output for the same key; try `hbuild verify {}`", step.label)
}
