//! Keeps the outputs of a build's steps, and compares two runs of one step.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use hbuild_core::tree::Mode;
use hbuild_core::{
    Digest, Entry, Event, Listener, Result, Status, Step, StepEvent, Store, TreeEditor, lock,
    materialize,
};

use super::{Show, show_comparison};
use crate::diff;

/// What one step made, or found in a cache.
#[derive(Clone)]
pub struct StepOutputs {
    /// Whose they are.
    pub step: Step,
    /// The outputs, by path.
    pub outputs: BTreeMap<String, Entry>,
    pub(super) key: Digest,
    pub(super) status: Status,
    pub(super) is_nested: bool,
}

impl StepOutputs {
    /// Whether another run must give the same. What a trial compile writes is thrown away, a driver
    /// that is asked for its plan gives its files random names, and cmake logs those of its trials.
    pub(super) fn must_repeat(&self) -> bool {
        let Step { kind, subject, .. } = &self.step;
        let is_configure = kind == "generate" && subject.split(' ').next() == Some("cmake");
        !is_configure && !matches!(kind.as_str(), "probe" | "scan")
    }
}

/// The reader of events that keeps the outputs of each step.
#[derive(Default)]
pub struct OutputRecorder(Mutex<Vec<StepOutputs>>);

impl OutputRecorder {
    /// In the order in which they came.
    pub fn take(&self) -> Vec<StepOutputs> {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Listener for OutputRecorder {
    fn on(&self, event: Event<'_>) {
        if let Event::Step(step, StepEvent::Outputs { key, status, is_nested, outputs }) = event {
            let step = step.clone();
            let outputs = outputs.clone();
            lock(&self.0).push(StepOutputs { step, outputs, key, status, is_nested });
        }
    }
}

/// The steps that have one key in both builds, but other outputs.
///
/// Keys hold the content of inputs. So such a step is itself at fault, while those after it get other
/// keys and only pass the difference on.
pub fn not_reproducible<'a>(
    first: &'a [StepOutputs],
    second: &'a [StepOutputs],
) -> Vec<[&'a StepOutputs; 2]> {
    let second: HashMap<_, _> = second.iter().map(|run| (run.key, run)).collect();
    let pairs = first.iter().filter_map(|run| Some([run, *second.get(&run.key)?]));
    pairs.filter(|[a, b]| a.outputs != b.outputs && a.must_repeat()).collect()
}

/// Shows how the outputs of two runs of one step differ. The files of each must be in its store.
pub fn show_difference(stores: [&Store; 2], runs: [&StepOutputs; 2], show: Show) -> Result<()> {
    let scratch = stores[0].scratch()?;
    let folders = ["first", "second"].map(|name| scratch.path().join(name));
    let mut modes = Vec::new();
    for ((store, run), folder) in stores.into_iter().zip(runs).zip(&folders) {
        let tree = tree_of(store, run)?;
        materialize::export(store, tree, folder)?;
        modes.push(modes_in(store, tree)?);
    }
    let comparison = diff::compare(&folders[0], &folders[1])?;
    // `diff` compares only the executable bits of files in folders, so other modes are compared here.
    let mut pairs = modes[0].iter().filter_map(|(at, first)| Some((at, first, modes[1].get(at)?)));
    match pairs.find(|(_, first, second)| first != second).filter(|_| comparison.is_same()) {
        Some((at, first, second)) => show(&format!("  {at}: mode {first:o}, then {second:o}")),
        None => show_comparison(&comparison, show),
    }
    Ok(())
}

/// The mode of each file and folder in `tree`, by its path.
fn modes_in(store: &Store, tree: Digest) -> Result<BTreeMap<String, u32>> {
    let mut modes = BTreeMap::new();
    store.walk(tree, &mut |at, entry| {
        let bits = match *entry {
            Entry::File { mode, executable, .. } => Mode::file_bits(mode, executable),
            Entry::Dir(folder) => Mode::folder_bits(store.directory(folder)?.mode),
            Entry::Symlink(_) => return Ok(()),
        };
        modes.insert(at.to_owned(), bits);
        Ok(())
    })?;
    Ok(modes)
}

fn tree_of(store: &Store, run: &StepOutputs) -> Result<Digest> {
    if let [Entry::Dir(tree)] = run.outputs.values().collect::<Vec<_>>()[..] {
        return Ok(*tree);
    }
    let mut tree = TreeEditor::new(store);
    run.outputs.iter().try_for_each(|(at, entry)| tree.insert(at, entry.clone()))?;
    tree.finish()
}
