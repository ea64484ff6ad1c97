//! What steps cost when they last ran: here, or else on a machine that shares the remote cache.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use crate::sharing::Costs;
use crate::store::{History, lock};
use crate::{Result, Step, Store};

/// A step below both of these is not worth telling other machines of.
const LONG: Duration = Duration::from_secs(5);
const LARGE: u64 = 128 << 20;

#[derive(Default)]
pub struct Histories {
    /// By label. Each is fetched when the first step without a history of its own asks.
    theirs: Mutex<BTreeMap<Arc<str>, Arc<OnceLock<Costs>>>>,
    unshared: Mutex<BTreeMap<Arc<str>, Costs>>,
}

impl Histories {
    /// A step that has never run costs nothing.
    pub fn of(&self, store: &Store, step: &Step) -> Result<History> {
        let name = step.history_name();
        let own = store.index().history(&name)?;
        if own.is_some() || store.remote.is_none() {
            return Ok(own.unwrap_or_default());
        }
        let theirs = lock(&self.theirs).entry(step.label.clone()).or_default().clone();
        let theirs = theirs.get_or_init(|| store.remote_costs(&step.label).unwrap_or_default());
        Ok(theirs.get(&name).unwrap_or_default())
    }

    /// History only orders later builds, so losing it is no reason to fail this one.
    pub fn record(&self, store: &Store, step: &Step, cost: History) {
        let name = step.history_name();
        let _ = store.index().put_history(&name, cost);
        if store.remote.is_some() && (cost.wall >= LONG || cost.peak_rss >= LARGE) {
            lock(&self.unshared).entry(step.label.clone()).or_default().insert(&name, cost);
        }
    }

    /// Sends what has been recorded to the remote cache.
    pub fn share(&self, store: &Store) {
        for (label, costs) in std::mem::take(&mut *lock(&self.unshared)) {
            let _ = store.share_costs(&label, costs);
        }
    }
}
