//! Brings the lock in line with the requests of a workspace. A pin moves only when it must, or when
//! the user asks.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use hbuild_core::{Error, Listener, Result, Status, Step, Usage};

use super::{AptEntry, Lock, LockedSource, format};
use crate::apt::Resolver;
use crate::{AptRequest, Fetcher};

/// How far [`update_lock`] goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct LockOptions {
    /// Resolve afresh even the requests that the lock answers.
    pub update: bool,
    /// Drop the entries that no request names. Only the architectures of the requests are touched,
    /// or all if there is no request.
    pub prune: bool,
}

/// What happened to one entry. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockChange {
    /// The target.
    pub label: String,
    /// The CPU architecture.
    pub architecture: String,
    what: String,
}

impl fmt::Display for LockChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): {}", self.label, self.architecture, self.what)
    }
}

/// Pins `requests`, each with its label, in the lock at `path`. The file is replaced in one step,
/// and only if all went well and something changed. Indexes are held in memory, not in the store.
pub fn update_lock(
    path: &Path,
    fetcher: &Arc<Fetcher>,
    requests: &[(String, AptRequest)],
    options: LockOptions,
    listener: &dyn Listener,
) -> Result<Vec<LockChange>> {
    // A lock that is a symlink stays one.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Two updates at once would lose one's entries. Not every filesystem can lock.
    let turn = fs_err::File::open(folder)?;
    let _ = turn.file().lock();
    let old = Lock::load(path)?;

    let (mut resolver, mut entries) = (Resolver::new(fetcher, listener), Vec::<AptEntry>::new());
    for (label, request) in requests {
        let fingerprint = request
            .check()
            .and_then(|()| request.fingerprint())
            .map_err(|error| error.with_label(label))?;
        let answers = |entry: &&AptEntry| entry.answers(request, &fingerprint);
        if entries.iter().filter(answers).any(|entry| entry.label == *label) {
            continue;
        }
        let earlier = || {
            old.apt
                .iter()
                .filter(|entry| entry.label == *label && entry.architecture == request.architecture)
        };
        // An equal request lends its pins, so renaming a target moves none.
        let reusable =
            earlier().chain(&old.apt).filter(|_| !options.update).chain(&entries).find(answers);
        let mut sources = match reusable {
            Some(entry) => entry.sources.clone(),
            None => {
                let kept = earlier()
                    .filter(|_| !options.update)
                    .flat_map(AptEntry::pins)
                    .map(|pin| pin.sha256)
                    .collect();
                as_step(listener, label, || resolver.resolve(request, kept))?
            }
        };
        if let Some(same) = earlier().find(answers) {
            keep_dates(&mut sources, &same.sources);
        }
        entries.push(AptEntry {
            label: label.clone(),
            architecture: request.architecture.clone(),
            request: fingerprint,
            sources,
        });
    }

    let same_slot =
        |a: &AptEntry, b: &AptEntry| (&a.label, &a.architecture) == (&b.label, &b.architecture);
    let change = |entry: &AptEntry, what| LockChange {
        label: entry.label.clone(),
        architecture: entry.architecture.clone(),
        what,
    };
    let mut changes = Vec::new();
    for entry in entries.iter().filter(|entry| !old.apt.contains(entry)) {
        changes.push(change(
            entry,
            describe(old.apt.iter().find(|earlier| same_slot(earlier, entry)), entry),
        ));
    }
    let mut new = Lock { apt: entries.clone(), unknown: Vec::new() };
    for earlier in old.apt.iter().filter(|earlier| !entries.contains(earlier)) {
        let in_scope = entries.is_empty()
            || entries.iter().any(|entry| entry.architecture == earlier.architecture);
        let named = entries.iter().any(|entry| same_slot(earlier, entry));
        if !(named || options.prune && in_scope) {
            new.apt.push(earlier.clone());
        } else if !changes.iter().any(|change| {
            (&change.label, &change.architecture) == (&earlier.label, &earlier.architecture)
        }) {
            changes.push(change(earlier, "removed pins that nothing uses".to_owned()));
        }
    }
    if changes.is_empty() {
        return Ok(changes);
    }
    if let Some(kind) = old.unknown.first() {
        return Err(Error::input(format!(
            "{} has `{kind}` entries, which this hbuild would lose",
            path.display()
        ))
        .with_hint("upgrade hbuild"));
    }
    new.apt.sort_by(|a, b| {
        (&a.label, &a.architecture, &a.request).cmp(&(&b.label, &b.architecture, &b.request))
    });
    changes.sort_by(|a, b| (&a.label, &a.architecture).cmp(&(&b.label, &b.architecture)));
    write(path, folder, &format::render(&new))
        .map_err(|error| error.context(format_args!("cannot write {}", path.display())))?;
    Ok(changes)
}

fn as_step<T>(listener: &dyn Listener, label: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (step, start) = (Step::new(label.into(), "lock", "apt"), Instant::now());
    listener.expect(1);
    listener.started(&step);
    let outcome = work();
    listener.finished(
        &step,
        if outcome.is_ok() { Status::Ran } else { Status::Failed },
        Usage { wall: start.elapsed(), ..Usage::default() },
    );
    outcome.map_err(|error| error.with_label(label))
}

/// A newer index with the same files is no change.
fn keep_dates(sources: &mut [LockedSource], earlier: &[LockedSource]) {
    sources
        .iter_mut()
        .zip(earlier)
        .filter(|(now, then)| now.packages == then.packages)
        .for_each(|(now, then)| now.date = then.date);
}

fn describe(earlier: Option<&AptEntry>, entry: &AptEntry) -> String {
    let (count, megabytes) =
        (entry.pins().count(), entry.pins().map(|pin| pin.size as f64).sum::<f64>() / 1e6);
    let total = format!("{count} package{}, {megabytes:.1} MB", if count == 1 { "" } else { "s" });
    let Some(earlier) = earlier else { return format!("pinned {total}") };
    let mut before: BTreeMap<_, _> = earlier.pins().map(|pin| (&pin.name, pin)).collect();
    let (mut added, mut updated) = (Vec::new(), Vec::new());
    for pin in entry.pins() {
        match before.remove(&pin.name) {
            None => added.push(pin.to_string()),
            Some(old) if old != pin => updated.push(format!("{old} -> {}", pin.version)),
            Some(_) => {}
        }
    }
    let removed = before.values().map(|pin| pin.to_string()).collect();
    let lists = [("updated", updated), ("added", added), ("removed", removed)]
        .into_iter()
        .filter(|(_, list)| !list.is_empty());
    let parts: Vec<_> = lists
        .map(|(verb, list)| match list.len() {
            ..=3 => format!("{verb} {}", list.join(", ")),
            length => format!("{verb} {} and {} more", list[..2].join(", "), length - 2),
        })
        .collect();
    if parts.is_empty() {
        format!("the same {total}, for a changed request")
    } else {
        format!("{}; now {total}", parts.join("; "))
    }
}

fn write(path: &Path, folder: &Path, text: &str) -> Result<()> {
    let mut file = tempfile::Builder::new()
        .prefix(".hbuild.lock")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    if let Ok(old) = path.metadata() {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}
