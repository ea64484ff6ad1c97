//! What steps cost when they last ran: here, or else on a machine that shares the remote cache. A fresh
//! runner can then admit and order them well.
//!
//! Costs change no result, so they need no signature: a wrong one costs time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hbuild_exec::events::Step;
use hbuild_exec::threads::on_disk;
use hbuild_store::action::Command;
use hbuild_store::index::Cost;
use hbuild_store::{DigestFunction, Result, Store, lock, reapi};
use prost::Message;
use tokio::sync::OnceCell;

use super::upload::Upload;
use super::{ActionCache, Remote, note_on};

/// A record is the start of a hash of the step's name, its milliseconds and its peak bytes, each as
/// eight bytes with the lowest first.
const RECORD: usize = 24;
const MOST_STEPS: usize = 100_000;
/// A step below both of these is not worth telling other machines of.
const LONG: Duration = Duration::from_secs(5);
const LARGE: u64 = 128 << 20;

/// The costs of one target's steps, by the [`hash`] of their names.
type Table = BTreeMap<u64, Cost>;

/// The costs that one build reads and records.
#[derive(Default)]
pub struct Costs {
    /// By label. Each is downloaded when the first step without a cost of its own asks.
    theirs: Mutex<BTreeMap<Arc<str>, Arc<OnceCell<Table>>>>,
    unshared: Mutex<BTreeMap<Arc<str>, Table>>,
}

impl Costs {
    /// A step that has never run costs nothing.
    pub async fn of(&self, cache: &ActionCache, step: &Step) -> Result<Cost> {
        let name = step.lasting_name();
        let own = on_disk(|| cache.store.index().cost(&name)).await?;
        let (None, Some(remote)) = (own, &cache.remote) else { return Ok(own.unwrap_or_default()) };
        let theirs = lock(&self.theirs).entry(step.label.clone()).or_default().clone();
        let theirs = theirs.get_or_init(|| download(remote, &step.label)).await;
        Ok(theirs.get(&hash(&name)).copied().unwrap_or_default())
    }

    /// Costs only order later builds, so losing one is no reason to fail this build.
    pub fn record(&self, cache: &ActionCache, step: &Step, cost: Cost) {
        let name = step.lasting_name();
        let _ = cache.store.index().put_cost(&name, cost);
        if cost.wall >= LONG || cost.peak_rss >= LARGE {
            lock(&self.unshared).entry(step.label.clone()).or_default().insert(hash(&name), cost);
        }
    }

    /// Adds what has been recorded to the remote cache's tables.
    pub async fn upload(&self, cache: &ActionCache) {
        let Some(remote) = cache.remote.as_ref().filter(|it| it.client.is_writable()) else {
            return;
        };
        let unshared = std::mem::take(&mut *lock(&self.unshared));
        for (label, new) in unshared {
            let mut table = download(remote, &label).await;
            if table.len() + new.len() > MOST_STEPS {
                table.clear();
            }
            table.extend(new);
            if let Ok(upload) = on_disk(|| encode(&cache.store, &label, &table)).await {
                remote.send(vec![upload]).await;
            }
        }
    }
}

async fn download(remote: &Remote, label: &str) -> Table {
    let message = remote.note(&note(&remote.store, label)).await.unwrap_or_default();
    let blob =
        reapi::digest(reapi::ActionResult::decode(&message[..]).unwrap_or_default().stdout_digest);
    let Some(blob) = blob.filter(|blob| blob.size <= (MOST_STEPS * RECORD) as u64) else {
        return Table::new();
    };
    let _ = remote.fetch_messages(&[blob]).await;
    let data = on_disk(|| remote.store.read(blob)).await.unwrap_or_default();
    let record = |words: &[[u8; 8]; 3]| {
        let [name, ms, peak_rss] = words.map(u64::from_le_bytes);
        // No sum of such figures overflows.
        let wall = Duration::from_millis(ms.min(u32::MAX.into()));
        (name, Cost { wall, peak_rss: peak_rss.min(1 << 48) })
    };
    data.as_chunks().0.as_chunks().0.iter().map(record).collect()
}

fn encode(store: &Store, label: &str, table: &Table) -> Result<Upload> {
    let words =
        table.iter().flat_map(|(name, it)| [*name, it.wall.as_millis() as u64, it.peak_rss]);
    let blob = store.put_bytes(&Vec::from_iter(words.flat_map(u64::to_le_bytes)))?;
    let result = reapi::ActionResult { stdout_digest: Some(blob.into()), ..Default::default() };
    Upload::of_note(store, &note(store, label), result.encode_to_vec(), vec![blob])
}

fn note(store: &Store, label: &str) -> Command {
    note_on(store.function().hash(label.as_bytes()), &["costs-1"])
}

fn hash(name: &str) -> u64 {
    let hash = DigestFunction::Blake3.hash(name.as_bytes()).hash;
    u64::from_le_bytes(std::array::from_fn(|at| hash[at]))
}
