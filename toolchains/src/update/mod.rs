//! Brings the lock in line with the requests of a workspace. A pin moves only when it must, or when
//! the user asks.

mod change;

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub use change::LockChange;
use hbuild_core::{ActionCache, Error, Event, Listener, Result, Status, Step, StepEvent, Usage};

use crate::lock::fingerprint::Fingerprint;
use crate::lock::{
    ANY_ARCHITECTURE, Entry, Kind, Lock, LockedInput, LockedRecipe, LockedSource, Pins, RequestId,
    format,
};
use crate::{
    AptRequest, CondaRequest, Fetcher, OciRequest, PacmanRequest, PkgbuildRequest, apt, conda, oci,
    pacman,
};

/// What a target needs pinned. It can have one of each kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Debian packages.
    Apt(AptRequest),
    /// conda packages.
    Conda(CondaRequest),
    /// An image in a registry.
    Oci(OciRequest),
    /// pacman packages.
    Pacman(PacmanRequest),
    /// The sources of a PKGBUILD.
    Pkgbuild(PkgbuildRequest),
    /// What a CMake project downloads, once that is known.
    Cmake(Option<Vec<LockedInput>>),
    /// The histories of commits, once they are known.
    Git(Option<Vec<LockedInput>>),
}

impl Request {
    /// Only a valid request has one.
    fn id(&self) -> Result<RequestId<'_>> {
        match self {
            Self::Apt(request) => request.id(),
            Self::Conda(request) => request.id(),
            Self::Oci(request) => request.id(),
            Self::Pacman(request) => request.id(),
            Self::Pkgbuild(request) => Ok(request.id()),
            Self::Cmake(inputs) => Ok(id_of(Kind::Cmake, inputs)),
            Self::Git(inputs) => Ok(id_of(Kind::Git, inputs)),
        }
    }

    /// Whether its pins are yet to be found, so that the lock keeps what it has.
    fn is_open(&self) -> bool {
        match self {
            Self::Pkgbuild(request) => request.locked.is_none(),
            Self::Cmake(inputs) | Self::Git(inputs) => inputs.is_none(),
            _ => false,
        }
    }
}

fn id_of(kind: Kind, inputs: &Option<Vec<LockedInput>>) -> RequestId<'static> {
    let mut fingerprint = Fingerprint::default();
    inputs.iter().flatten().for_each(|input| fingerprint.add_input(input));
    fingerprint.into_id(kind, ANY_ARCHITECTURE, 0)
}

impl Lock {
    /// The text of a lock that holds only the pins of `requests`.
    pub fn excerpt(&self, requests: &[(String, Request)]) -> String {
        let keys = requests.iter().filter_map(|(label, it)| Some(it.id().ok()?.entry_key(label)));
        let keys = Vec::from_iter(keys);
        let is_wanted = |entry: &&Entry| keys.contains(&entry.key());
        let entries = self.entries.iter().filter(is_wanted).cloned().collect();
        format::render(&Self { entries, unknown: Vec::new() })
    }
}

/// How far [`update_lock`] goes.
#[derive(Clone, Copy, Default)]
pub struct LockOptions<'a> {
    /// Resolve afresh even the requests that the lock has pins for.
    pub update: bool,
    /// Drop the entries that no request names. Only the architectures of the requests are touched,
    /// or all if there is no request.
    pub prune: bool,
    /// Where pacman packages are kept while their signatures are checked. No other request needs one.
    pub cache: Option<&'a ActionCache>,
}

/// Pins `requests`, each with its label, in the lock at `path`. The file is replaced in one step,
/// and only if all went well and something changed. Indexes are not kept in the store.
pub fn update_lock(
    path: &Path,
    fetcher: &Arc<Fetcher>,
    requests: &[(String, Request)],
    options: LockOptions,
    listener: &dyn Listener,
) -> Result<Vec<LockChange>> {
    // A lock that is a symlink stays one.
    let path = &path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Two updates at once would lose one's entries. Not every filesystem can lock.
    let guard = fs_err::File::open(folder)?;
    let _ = guard.file().lock();
    let old = Lock::load(path)?;

    let mut apt = apt::Resolver::new(fetcher, listener);
    let mut conda = conda::Resolver::new(fetcher, listener);
    let mut entries = Vec::<Entry>::new();
    let mut emptied = Vec::new();
    for (label, request) in requests {
        let id = request.id().map_err(|error| error.with_label(label))?;
        let is_for_request = |entry: &&Entry| entry.is_for(&id);
        if entries.iter().filter(is_for_request).any(|entry| entry.label == *label) {
            continue;
        }
        let earlier = || old.entries.iter().filter(|entry| entry.key() == id.entry_key(label));
        if request.is_open() {
            entries.extend(earlier().next().cloned());
            continue;
        }
        if matches!(request, Request::Cmake(Some(inputs)) if inputs.is_empty()) {
            emptied.push(id.entry_key(label));
            continue;
        }
        // The pins of an equal request are reused, so that a renamed target keeps its versions.
        let reusable = earlier()
            .chain(&old.entries)
            .filter(|_| !options.update)
            .chain(&entries)
            .find(is_for_request);
        let mut pins = match reusable {
            Some(entry) => entry.pins.clone(),
            None => {
                let kept = earlier().filter(|_| !options.update).flat_map(Entry::packages);
                let kept = kept.map(|pin| pin.sha256).collect();
                as_step(listener, label, id.kind.name(), || match request {
                    Request::Apt(request) => apt.resolve(request, kept).map(Pins::Packages),
                    Request::Conda(request) => conda.resolve(request, &kept).map(Pins::Packages),
                    Request::Oci(request) => {
                        oci::resolve(fetcher, request, listener).map(Pins::Image)
                    }
                    Request::Pacman(request) => {
                        let cache = options.cache.ok_or_else(|| Error::host("no store is open"))?;
                        pacman::resolve(fetcher, cache, request, listener).map(Pins::Packages)
                    }
                    Request::Cmake(inputs) | Request::Git(inputs) => {
                        let inputs = inputs.clone().unwrap_or_default();
                        Ok(Pins::Recipe(LockedRecipe { inputs, local: Vec::new() }))
                    }
                    Request::Pkgbuild(request) => {
                        Ok(Pins::Recipe(request.locked.clone().unwrap_or_default()))
                    }
                })?
            }
        };
        if let (Pins::Packages(sources), Some(same)) = (&mut pins, earlier().find(is_for_request)) {
            keep_dates(sources, same.pins.sources());
        }
        entries.push(Entry {
            kind: id.kind,
            label: label.clone(),
            architecture: id.architecture.to_owned(),
            request: id.fingerprint,
            pins,
        });
    }

    let mut changes = Vec::new();
    for entry in entries.iter().filter(|entry| !old.entries.contains(entry)) {
        let earlier = old.entries.iter().find(|earlier| earlier.key() == entry.key());
        changes.push(LockChange::between(earlier, entry));
    }
    let mut new = Lock { entries: entries.clone(), unknown: Vec::new() };
    for earlier in old.entries.iter().filter(|earlier| !entries.contains(earlier)) {
        let in_scope = entries.is_empty()
            || earlier.architecture == ANY_ARCHITECTURE
            || entries.iter().any(|entry| entry.architecture == earlier.architecture);
        let named = emptied.contains(&earlier.key())
            || entries.iter().any(|entry| entry.key() == earlier.key());
        if !(named || options.prune && in_scope) {
            new.entries.push(earlier.clone());
        } else if !changes.iter().any(|change| change.key() == earlier.key()) {
            changes.push(LockChange::removal(earlier));
        }
    }
    if changes.is_empty() {
        return Ok(changes);
    }
    if let Some(kind) = old.unknown.first() {
        let message =
            format!("{} has `{kind}` entries, which this hbuild would lose", path.display());
        return Err(Error::input(message).with_hint("upgrade hbuild"));
    }
    new.entries.sort_by(|a, b| (a.kind, a.key(), &a.request).cmp(&(b.kind, b.key(), &b.request)));
    changes.sort_by(|a, b| a.key().cmp(&b.key()));
    write(path, folder, &format::render(&new))
        .map_err(|error| error.context(format_args!("cannot write {}", path.display())))?;
    Ok(changes)
}

fn as_step<T>(
    listener: &dyn Listener,
    label: &str,
    subject: &str,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let step = Step::new(label.into(), "lock", subject);
    let start = Instant::now();
    listener.on(Event::Expected(1));
    listener.step(&step, StepEvent::Started);
    let outcome = work();
    let status = if outcome.is_ok() { Status::Ran } else { Status::Failed };
    let usage = Usage { wall: start.elapsed(), ..Usage::default() };
    listener.step(&step, StepEvent::Finished(status, usage));
    outcome.map_err(|error| error.with_label(label))
}

/// Keeps the old date of a source whose packages are the same, so that the lock does not change.
fn keep_dates(sources: &mut [LockedSource], earlier: &[LockedSource]) {
    for (now, then) in sources.iter_mut().zip(earlier) {
        if now.packages == then.packages {
            now.date = then.date;
        }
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
