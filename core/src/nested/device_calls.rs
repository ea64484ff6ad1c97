//! Which GPU targets an action's compiler calls built for, so that an error about a missing target
//! can name the call that chose otherwise.

use std::collections::BTreeMap;

use hbuild_store::{Digest, Result, Store};

/// The output in which a result keeps them. Like a log, they can differ between equal runs.
pub const DEVICE_CALLS: &str = "/.hbuild/device-calls";
/// The most characters that are kept of a command line.
const LONGEST: usize = 2000;

/// For each list of targets, one call that built for it.
#[derive(Default)]
pub struct DeviceCalls(BTreeMap<String, String>);

impl DeviceCalls {
    /// Calls arrive in any order, so the one that sorts first is kept.
    pub fn add(&mut self, targets: &[String], args: &[String]) {
        let line = args.join(" ");
        let line = line.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c });
        self.keep(targets.join(","), line.collect());
    }

    /// Adds those that [`Self::save`] has stored as `text`.
    pub fn add_saved(&mut self, text: &str) {
        for (targets, call) in text.lines().filter_map(|line| line.split_once('\t')) {
            self.keep(targets.to_owned(), call.to_owned());
        }
    }

    fn keep(&mut self, targets: String, line: String) {
        let kept = self.0.entry(targets).or_insert_with(|| line.clone());
        if line < *kept {
            *kept = line;
        }
    }

    /// Stores a line for each: the targets with commas between them, a tab, and the call.
    pub fn save(&self, store: &Store) -> Result<Option<Digest>> {
        let lines = self.0.iter().map(|(targets, call)| format!("{targets}\t{call}\n"));
        let text: String = lines.collect();
        (!text.is_empty()).then(|| store.put_bytes(text.as_bytes())).transpose()
    }
}
