//! Decides which places may be asked for a file, and asks them in turn.
//!
//! Every download starts at a [`Place`] from `Fetcher::place`, so that function alone decides what
//! `offline` and `mirrors_only` forbid, and which files of the host a recipe must know by hash.

mod apt_settings;
mod attempt;
mod channel;
mod credentials;
mod failure;
mod health;
mod http;
mod lfs;
mod local_copies;
mod pacman_settings;
mod proxy;
mod registry;
mod retry;
mod timing;
mod url;

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use attempt::{Monitor, VerifyingReader};
pub use channel::Channel;
pub use failure::{Busy, FetchError, FetchErrors};
use hbuild_core::{Error, Result, suggest};
pub use http::is_busy;
pub use lfs::LfsRemote;
pub use local_copies::{LocalCopies, Vendor};
pub use proxy::proxy_url;
pub use registry::Repository;
pub use timing::{Clock, Timing};
pub use url::{SCHEMES, Url, without_secrets};

use crate::date::{DAY, Date};

/// The mirror that is known without configuration.
const DEBIAN: &str = "debian";
/// Debian's own mirror, for a machine that knows of none. It is far faster than the snapshot archive.
const PUBLIC_DEBIAN: &str = "https://ftp.debian.org/debian";
/// The mirror name under which configuration can replace [`SNAPSHOT_ARCHIVE`].
const SNAPSHOT: &str = "debian-snapshot";
const SNAPSHOT_ARCHIVE: &str = "https://snapshot.debian.org/archive/debian";
/// The mirror of Arch's repositories, and that of the archive which keeps all their packages.
pub const ARCH: &str = "arch";
pub const ARCH_ARCHIVE: &str = "arch-archive";
/// The mirrors that stand for their publisher's own address, unless they are configured.
const PUBLISHERS: [(&str, &str); 2] =
    [(ARCH_ARCHIVE, "https://archive.archlinux.org"), ("rocm", "https://repo.radeon.com/rocm")];
const FOREIGN: &str = "the rule that a package's recipe reads nothing of the host";
const UNPINNED: &str = "the rule that a recipe reads a file of the host only by its hash";
const WORKSPACE_MIRROR: &str = "--mirrors-only, which leaves out the mirrors of hbuild.toml";

/// Where files may come from. None of it is part of any key.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Contact nothing. Only `file:` URLs work.
    pub offline: bool,
    /// Contact only mirrors and this machine: no upstream, and no public fallback.
    pub mirrors_only: bool,
    /// Whether it is the user who asks for `mirrors_only`. A checkout can call any host a mirror, so
    /// its mirrors then count as upstreams.
    pub users_mirrors_only: bool,
    /// The user's base URLs behind each `mirror://NAME/`. Those of `debian-snapshot` replace Debian's
    /// snapshot archive.
    pub mirrors: BTreeMap<String, Vec<String>>,
    /// Those of the workspace, which are tried first.
    pub workspace_mirrors: BTreeMap<String, Vec<String>>,
    /// The workspace's root, without symlinks. A recipe may read its files without knowing a hash.
    pub workspace: Option<PathBuf>,
    /// The folder of the machine's apt settings, which is read only when a download needs it.
    pub apt_config: Option<PathBuf>,
    /// The machine's list of mirrors for pacman.
    pub pacman_mirrors: Option<PathBuf>,
    /// The files that may hold the machine's conda settings, the strongest first.
    pub conda_config: Vec<PathBuf>,
    /// A `channel_alias` that wins over those files.
    pub conda_alias: Option<String>,
    /// Docker's `config.json`, which is read only when a registry asks for a login.
    pub docker_config: Option<PathBuf>,
}

/// Makes all downloads, under one set of [`Settings`]. Making one does no I/O.
pub struct Fetcher {
    settings: Settings,
    pub(crate) local_copies: LocalCopies,
    client: http::Client,
    apt_mirrors: OnceLock<Vec<Url>>,
    condarcs: OnceLock<Result<Vec<channel::Condarc>>>,
    /// By the URL of a repository in a registry.
    logins: Mutex<BTreeMap<String, Arc<registry::Login>>>,
    /// By host and port.
    servers: Mutex<BTreeMap<String, health::Health>>,
    clock: Arc<dyn Clock>,
}

/// One URL that a file may come from, with the rules for contacting it.
#[derive(Clone)]
pub struct Place {
    pub url: Url,
    /// Why it may not be contacted, if that is so.
    pub forbidden: Option<&'static str>,
    /// Whether its redirects must stay on loopback.
    pub stay_local: bool,
    /// Whether it is a path on the host that the user has not offered as a mirror.
    is_private: bool,
    role: Role,
    /// Set if it is in a registry.
    login: Option<Arc<registry::Login>>,
    /// Set if it is the batch API of Git LFS, which must be asked where this object is.
    lfs: Option<hbuild_core::lfs::Pointer>,
    /// How many bytes at the start of the file are not wanted.
    pub offset: u64,
}

impl Place {
    /// The same place, for a reader that takes whatever is there. If that could be a private file,
    /// `hbuild lock` would pin it for a stranger's recipe, and the next build would upload it.
    pub fn without_pin(self) -> Self {
        Self { forbidden: self.forbidden.or(self.is_private.then_some(UNPINNED)), ..self }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Upstream,
    /// One that the user or the machine names.
    Mirror,
    WorkspaceMirror,
    Fallback,
}

impl Fetcher {
    /// A fetcher that gives up on a connection after 30 silent seconds.
    pub fn new(settings: Settings) -> Arc<Self> {
        Self::with_local_copies(settings, LocalCopies::default())
    }

    /// A fetcher that looks at `local_copies` first.
    pub fn with_local_copies(settings: Settings, local_copies: LocalCopies) -> Arc<Self> {
        Self::with_timing(settings, local_copies, Timing::default())
    }

    /// A fetcher with another time-out or clock.
    pub fn with_timing(settings: Settings, local_copies: LocalCopies, timing: Timing) -> Arc<Self> {
        Arc::new(Self {
            settings,
            local_copies,
            client: http::Client { idle: timing.idle },
            apt_mirrors: OnceLock::new(),
            condarcs: OnceLock::new(),
            logins: Mutex::default(),
            servers: Mutex::default(),
            clock: timing.clock,
        })
    }

    /// Whether hbuild's settings or the machine's name a mirror of Arch.
    pub fn has_arch_mirror(&self) -> Result<bool> {
        Ok(!self.configured(ARCH)?.is_empty())
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.client.idle
    }

    /// The places that `urls` stand for, best first. `published` is when Debian's archive was seen
    /// to hold the file.
    pub(crate) fn places(&self, urls: &[Url], published: Option<Date>) -> Result<Vec<Place>> {
        let mut places = Vec::new();
        let mut unknown = None;
        for url in urls {
            if url.scheme != "mirror" {
                places.push(self.place(url.clone(), Role::Upstream));
                continue;
            }
            let name = url.authority.as_str();
            let mut bases = self.configured(&url.authority)?;
            if name == DEBIAN {
                let from_apt =
                    || self.settings.apt_config.as_deref().map(apt_settings::debian_mirrors);
                let of_machine = self.apt_mirrors.get_or_init(|| from_apt().unwrap_or_default());
                bases.extend(of_machine.iter().map(|base| (base.clone(), Role::Mirror)));
                if bases.is_empty() {
                    bases.push((Url::parse(PUBLIC_DEBIAN, &SCHEMES)?, Role::Fallback));
                }
                let snapshots = self.snapshots(published)?.into_iter();
                bases.extend(snapshots.map(|base| (base, Role::Fallback)));
            } else if bases.is_empty() {
                match PUBLISHERS.iter().find(|(known, _)| *known == name) {
                    Some((_, base)) => bases.push((Url::parse(base, &SCHEMES)?, Role::Fallback)),
                    None => unknown = Some(name),
                }
            }
            for (base, role) in bases {
                self.add_place(&mut places, base.join(&url.path), role);
            }
        }
        if let Some(name) = unknown.filter(|_| places.is_empty()) {
            let names = self.settings.workspace_mirrors.keys().chain(self.settings.mirrors.keys());
            let hint = match suggest(name, names.map(String::as_str).chain([DEBIAN])) {
                Some(meant) => format!("did you mean `mirror://{meant}/`?"),
                None => format!(
                    "list its base URLs as `{name}` under [mirrors] in hbuild's configuration"
                ),
            };
            return Err(Error::input(format!("no mirror is named `{name}`")).with_hint(hint));
        }
        places.sort_by_key(|place| place.role == Role::Fallback);
        Ok(places)
    }

    /// Adds `url` unless it is there. If both the user and the workspace name it, it counts as the
    /// user's mirror.
    fn add_place(&self, places: &mut Vec<Place>, url: Url, role: Role) {
        match places.iter_mut().find(|place| place.url == url) {
            Some(place) if role == Role::Mirror => *place = self.place(url, role),
            Some(_) => {}
            None => places.push(self.place(url, role)),
        }
    }

    fn place(&self, url: Url, role: Role) -> Place {
        let Settings { offline, mirrors_only, users_mirrors_only, .. } = self.settings;
        let is_file = url.scheme == "file";
        let climbs = url.to_file().components().any(|part| part == Component::ParentDir);
        let is_private = is_file && (climbs || !(role == Role::Mirror || self.is_offered(&url)));
        let uses_the_host = match role {
            Role::Upstream => is_file || url.scheme == "ssh",
            _ => climbs,
        };
        let stay_local = match role {
            Role::Mirror => false,
            Role::WorkspaceMirror => users_mirrors_only,
            Role::Upstream | Role::Fallback => mirrors_only,
        };
        let forbidden = match role {
            _ if uses_the_host && self.local_copies.is_foreign => Some(FOREIGN),
            Role::Fallback if mirrors_only => Some("--mirrors-only"),
            _ if is_file => None,
            _ if offline => Some("--offline"),
            _ if !stay_local || url.is_loopback() => None,
            Role::WorkspaceMirror => Some(WORKSPACE_MIRROR),
            _ => Some("--mirrors-only"),
        };
        Place { url, forbidden, stay_local, is_private, role, login: None, lfs: None, offset: 0 }
    }

    /// Whether the `file:` URL `url` lies in a folder that the user has named as a mirror.
    fn is_offered(&self, url: &Url) -> bool {
        let bases = self.settings.mirrors.values().flatten();
        let mut folders = bases.filter_map(|base| Url::parse(base, &["file"]).ok());
        folders.any(|folder| url.to_file().starts_with(folder.to_file()))
    }

    /// The base URLs of the mirror `name`, in the order in which they are tried.
    fn configured(&self, name: &str) -> Result<Vec<(Url, Role)>> {
        let mut bases = Vec::new();
        for (mirrors, role) in [
            (&self.settings.workspace_mirrors, Role::WorkspaceMirror),
            (&self.settings.mirrors, Role::Mirror),
        ] {
            for base in mirrors.get(name).into_iter().flatten() {
                let base = Url::parse(base, &["https", "http", "file", "ssh", "git"])
                    .map_err(|error| error.context(format_args!("the mirror `{name}`")))?;
                bases.push((base, role));
            }
        }
        if let Some(file) = self.settings.pacman_mirrors.as_deref().filter(|_| name == ARCH) {
            let of_machine = pacman_settings::arch_mirrors(file).into_iter();
            bases.extend(of_machine.map(|base| (base, Role::Mirror)));
        }
        Ok(bases)
    }

    /// The snapshots to look in. The archive serves its last snapshot before the time in the URL,
    /// and takes each some hours after the index was signed. So a package that was new in an index
    /// may be only in the next day's snapshot.
    fn snapshots(&self, published: Option<Date>) -> Result<Vec<Url>> {
        let Settings { mirrors, workspace_mirrors, .. } = &self.settings;
        let is_replaced =
            mirrors.contains_key(SNAPSHOT) || workspace_mirrors.contains_key(SNAPSHOT);
        let archives = match is_replaced {
            true => self.configured(SNAPSHOT)?.into_iter().map(|(base, _)| base).collect(),
            false => vec![Url::parse(SNAPSHOT_ARCHIVE, &SCHEMES)?],
        };
        let moments =
            published.map_or_else(|| vec![Date::now()], |date| vec![date, Date(date.0 + DAY)]);
        Ok(archives
            .iter()
            .flat_map(|archive| moments.iter().map(|moment| archive.join(&moment.compact())))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debian_s_own_mirror_stands_in_only_where_no_other_is_known() {
        let urls = |settings| {
            let file = Url::parse("mirror://debian/a", &SCHEMES).unwrap();
            let places = Fetcher::new(settings).places(&[file], Some(Date(0))).unwrap();
            let allowed = places.into_iter().filter(|place| place.forbidden.is_none());
            Vec::from_iter(allowed.map(|place| place.url.to_string()))
        };
        let [first, second] =
            [1, 2].map(|day| format!("{SNAPSHOT_ARCHIVE}/1970010{day}T000000Z/a"));
        assert_eq!(
            urls(Settings::default()),
            [&format!("{PUBLIC_DEBIAN}/a"), &first, &second].map(String::as_str)
        );
        assert!(urls(Settings { mirrors_only: true, ..Settings::default() }).is_empty());
        let mirrors = [(DEBIAN.to_owned(), vec!["https://own.test".to_owned()])].into();
        let own = Settings { mirrors, ..Settings::default() };
        assert_eq!(urls(own), ["https://own.test/a", &first, &second]);
    }
}
