//! The collection that follows a build, so that a store keeps to its limits with nobody running `gc`.

use std::time::Duration;

use super::collect::{Downloads, collect_at, measure};
use super::{Account, Limits, Mode};
use crate::growth::Measurement;
use crate::leases::{self, Time, maintenance_lock};
use crate::{Result, Store};

/// How long the estimate of the store's size is trusted.
const BETWEEN_MEASUREMENTS: Duration = Duration::from_secs(24 * 60 * 60);
/// A trim frees a tenth of the limit more than it must, or every later build would need one too.
const SLACK: u64 = 10;

/// Holds `store` to `limits` if this process has added to it, and gives the account if it had to
/// collect. Downloads and git commits stay, and so does all that this or another running build uses.
///
/// It lists the store only when the estimate of its size passes the limit, or is old.
pub fn trim(store: &Store, limits: Limits) -> Result<Option<Account>> {
    let root = &store.root;
    let has_limits = limits.size.is_some() || limits.age.is_some();
    if !store.growth.flush() || !has_limits || !store.leases.are_complete() {
        return Ok(None);
    }
    let now = leases::now();
    if Measurement::read(root).is_some_and(|(last, added)| !is_due(&last, added, limits, now)) {
        return Ok(None);
    }
    // If `gc`, `fsck` or another build's trim is at work, a later build will find this still due.
    let alone = maintenance_lock(root)?;
    if alone.try_lock().is_err() {
        return Ok(None);
    }
    let bytes = measure(root)?;
    let size = limits.size.filter(|limit| bytes > *limit).map(|limit| limit - limit / SLACK);
    let mut account = None;
    if size.is_some() || limits.age.is_some() {
        store.index.flush_stamps()?;
        let limits = Limits { size, ..limits };
        account = Some(collect_at(root.clone(), limits, Mode::Act, Downloads::Keep)?);
    }
    let bytes = account.as_ref().map_or(bytes, Account::left);
    let measurement = Measurement { bytes, time: now, limit: limits.size.unwrap_or(u64::MAX) };
    measurement.write(root, store.process.path())?;
    Ok(account)
}

fn is_due(last: &Measurement, added: u64, limits: Limits, now: Time) -> bool {
    let period = limits.age.map_or(BETWEEN_MEASUREMENTS, |age| age.min(BETWEEN_MEASUREMENTS));
    let is_old = now.checked_sub(last.time).is_none_or(|age| Duration::from_nanos(age) > period);
    let is_full =
        limits.size.is_some_and(|limit| match last.limit == limit && last.bytes > limit {
            // The last trim could not meet the limit, so another is worth it only after some growth.
            true => added > limit / SLACK,
            false => last.bytes.saturating_add(added) > limit,
        });
    is_old || is_full
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Time = 60 * 60 * 1_000_000_000;

    #[test]
    fn the_store_is_listed_when_it_may_be_too_large_or_the_estimate_is_old() {
        let size = |size| Limits { size: Some(size), age: None };
        let measured = |bytes| Measurement { bytes, time: HOUR, limit: 100 };
        assert!(!is_due(&measured(90), 10, size(100), HOUR));
        assert!(is_due(&measured(90), 11, size(100), HOUR));
        // It could not be brought down to 100.
        assert!(!is_due(&measured(150), 10, size(100), HOUR));
        assert!(is_due(&measured(150), 11, size(100), HOUR));
        assert!(is_due(&measured(150), 1, size(120), HOUR));

        let due_at = |limits| [0, 2, 4, 26].map(|it| is_due(&measured(0), 1, limits, it * HOUR));
        assert_eq!(due_at(size(100)), [true, false, false, true]);
        let two_hours = Limits { size: None, age: Some(Duration::from_nanos(2 * HOUR)) };
        assert_eq!(due_at(two_hours), [true, false, true, true]);
    }
}
