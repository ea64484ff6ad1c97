//! Shares what the steps of each target cost, so that a fresh runner admits and orders them well.
//!
//! They change no result, so they need no signature: a wrong one costs time.

use std::collections::BTreeMap;
use std::time::Duration;

use prost::Message;

use super::note_on;
use crate::action::Command;
use crate::store::History;
use crate::{DigestFunction, Result, Store, reapi};

/// A record is the start of a hash of the step's name, its milliseconds and its peak bytes, each as
/// eight bytes with the lowest first.
const RECORD: usize = 24;
const MOST_STEPS: usize = 100_000;

/// The costs of one target's steps.
#[derive(Default)]
pub struct Costs(BTreeMap<u64, History>);

impl Costs {
    pub fn get(&self, name: &str) -> Option<History> {
        self.0.get(&hash(name)).copied()
    }

    pub fn insert(&mut self, name: &str, cost: History) {
        self.0.insert(hash(name), cost);
    }
}

impl Store {
    /// What the remote cache knows of the steps of `label`.
    pub(crate) fn remote_costs(&self, label: &str) -> Result<Costs> {
        let Some(remote) = &self.remote else { return Ok(Costs::default()) };
        let message = remote.cache.result(self.costs_note(label).key(self, self.empty_tree()));
        let result = reapi::ActionResult::decode(&message.unwrap_or_default()[..]);
        let blob = reapi::digest(result.unwrap_or_default().stdout_digest);
        let blob = blob.filter(|blob| blob.size <= (MOST_STEPS * RECORD) as u64);
        self.fetch_messages(blob.as_slice())?;
        let data = blob.and_then(|blob| self.read(blob).ok()).unwrap_or_default();
        let record = |words: &[[u8; 8]; 3]| {
            let [name, ms, peak_rss] = words.map(u64::from_le_bytes);
            // No sum of such figures overflows.
            let wall = Duration::from_millis(ms.min(u32::MAX.into()));
            (name, History { wall, peak_rss: peak_rss.min(1 << 48) })
        };
        Ok(Costs(data.as_chunks().0.as_chunks().0.iter().map(record).collect()))
    }

    /// Adds `new` to what the remote cache knows of the steps of `label`.
    pub(crate) fn share_costs(&self, label: &str, new: Costs) -> Result<()> {
        let Some(remote) = self.remote.as_ref().filter(|it| it.cache.is_writable()) else {
            return Ok(());
        };
        let mut costs = self.remote_costs(label)?.0;
        if costs.len() + new.0.len() > MOST_STEPS {
            costs.clear();
        }
        costs.extend(new.0);
        let words =
            costs.iter().flat_map(|(name, it)| [*name, it.wall.as_millis() as u64, it.peak_rss]);
        let blob = self.put_bytes(&Vec::from_iter(words.flat_map(u64::to_le_bytes)))?;
        let action = self.costs_note(label).save(self, self.empty_tree())?;
        let command =
            reapi::Action::decode(&self.read(action)?[..]).unwrap_or_default().command_digest;
        let blobs = Vec::from_iter([blob, action].into_iter().chain(reapi::digest(command)));
        if remote.cache.upload(self, &blobs).is_empty() {
            let result =
                reapi::ActionResult { stdout_digest: Some(blob.into()), ..Default::default() };
            remote.cache.put_results(&[(action, result.encode_to_vec())]);
        }
        Ok(())
    }

    fn costs_note(&self, label: &str) -> Command {
        note_on(self.function().hash(label.as_bytes()), &["costs-1"])
    }
}

fn hash(name: &str) -> u64 {
    let hash = DigestFunction::Blake3.hash(name.as_bytes()).hash;
    u64::from_le_bytes(std::array::from_fn(|at| hash[at]))
}
