//! Decides which places may be asked for a file, and asks them in turn.
//!
//! Every contact with the network starts at a [`Place`] from `Fetcher::place`, so `offline` and
//! `mirrors_only` are enforced there alone.

mod apt_settings;
mod attempt;
mod channel;
mod credentials;
mod http;
mod proxy;
mod registry;
mod stock;
mod url;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use attempt::{Miss, Misses, Verified, Watch};
pub use channel::Channel;
use hbuild_core::{Error, Result, suggest};
pub use registry::Repository;
pub use stock::{Stock, Vendor};
pub use url::{SCHEMES, Url, without_secrets};

use crate::date::{DAY, Date};

/// The mirror that is known without configuration.
const DEBIAN: &str = "debian";
/// The mirror name under which configuration can replace [`SNAPSHOT_ARCHIVE`].
const SNAPSHOT: &str = "debian-snapshot";
const SNAPSHOT_ARCHIVE: &str = "https://snapshot.debian.org/archive/debian";
const FOREIGN: &str = "the rule that a package's recipe reads nothing of the host";
const IDLE: Duration = Duration::from_secs(30);

/// Where files may come from. None of it is part of any key.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Contact nothing. Only `file:` URLs work.
    pub offline: bool,
    /// Contact only mirrors and this machine: no upstream, and no archive fallback.
    pub mirrors_only: bool,
    /// The base URLs behind each `mirror://NAME/`. Those of `debian-snapshot` replace Debian's
    /// snapshot archive.
    pub mirrors: BTreeMap<String, Vec<String>>,
    /// The folder of the machine's apt settings, which is read only when a download needs it.
    pub apt_config: Option<PathBuf>,
    /// The files that may hold the machine's conda settings, the strongest first.
    pub conda_config: Vec<PathBuf>,
    /// A `channel_alias` that wins over those files.
    pub conda_alias: Option<String>,
    /// Docker's `config.json`, which is read only when a registry asks for a login.
    pub docker_config: Option<PathBuf>,
}

/// The way to the network. Making one costs nothing.
pub struct Fetcher {
    settings: Settings,
    pub(crate) stock: Stock,
    client: http::Client,
    apt_mirrors: OnceLock<Vec<Url>>,
    condarcs: OnceLock<Result<Vec<channel::Condarc>>>,
    /// By the URL of a repository in a registry.
    logins: Mutex<BTreeMap<String, Arc<registry::Login>>>,
    /// Servers whose last answer was a passing failure. They are asked last, so that a dead mirror
    /// costs one time-out and not one per package.
    ailing: Mutex<BTreeSet<String>>,
}

/// Somewhere to ask.
#[derive(Clone)]
pub struct Place {
    pub url: Url,
    /// Why it may not be contacted, if that is so.
    pub forbidden: Option<&'static str>,
    /// Whether it may not send us on to another machine.
    pub stay_local: bool,
    role: Role,
    /// Set if it is in a registry.
    login: Option<Arc<registry::Login>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Upstream,
    Mirror,
    Fallback,
}

impl Fetcher {
    /// A fetcher that gives up on a connection after 30 silent seconds.
    pub fn new(settings: Settings) -> Arc<Self> {
        Self::with_idle_timeout(settings, IDLE)
    }

    /// A fetcher that gives up on a connection that stays silent for `idle`.
    pub fn with_idle_timeout(settings: Settings, idle: Duration) -> Arc<Self> {
        Self::with(settings, Stock::default(), idle)
    }

    /// A fetcher that looks at `stock` first.
    pub fn with_stock(settings: Settings, stock: Stock) -> Arc<Self> {
        Self::with(settings, stock, IDLE)
    }

    fn with(settings: Settings, stock: Stock, idle: Duration) -> Arc<Self> {
        Arc::new(Self {
            settings,
            stock,
            client: http::Client::new(idle),
            apt_mirrors: OnceLock::new(),
            condarcs: OnceLock::new(),
            logins: Mutex::default(),
            ailing: Mutex::default(),
        })
    }

    pub(crate) fn idle_timeout(&self) -> Duration {
        self.client.idle
    }

    /// The places that `urls` stand for, best first. `published` is when Debian's archive was seen
    /// to hold the file.
    pub(crate) fn places(&self, urls: &[Url], published: Option<Date>) -> Result<Vec<Place>> {
        let (mut places, mut unknown) = (Vec::new(), None);
        for url in urls {
            if url.scheme != "mirror" {
                places.push(self.place(url.clone(), Role::Upstream));
                continue;
            }
            let (name, mut bases) = (url.authority.as_str(), self.configured(&url.authority)?);
            if name == DEBIAN {
                let from_apt = || {
                    self.settings
                        .apt_config
                        .as_deref()
                        .map(apt_settings::debian_mirrors)
                        .unwrap_or_default()
                };
                bases.extend_from_slice(self.apt_mirrors.get_or_init(from_apt));
                places.extend(
                    self.snapshots(published)?
                        .iter()
                        .map(|base| self.place(base.join(&url.path), Role::Fallback)),
                );
            } else if bases.is_empty() {
                unknown = Some(name);
            }
            for url in bases.iter().map(|base| base.join(&url.path)) {
                if !places.iter().any(|place| place.url == url) {
                    places.push(self.place(url, Role::Mirror));
                }
            }
        }
        if let (Some(name), true) = (unknown, places.is_empty()) {
            let hint = match suggest(
                name,
                self.settings.mirrors.keys().map(String::as_str).chain([DEBIAN]),
            ) {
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

    fn place(&self, url: Url, role: Role) -> Place {
        let Settings { offline, mirrors_only, .. } = self.settings;
        let is_private = match role {
            Role::Upstream => ["file", "ssh"].contains(&url.scheme.as_str()),
            _ => url.to_file().components().any(|part| part == Component::ParentDir),
        };
        let forbidden = match role {
            _ if is_private && self.stock.is_foreign => Some(FOREIGN),
            Role::Fallback if mirrors_only => Some("--mirrors-only"),
            _ if url.scheme == "file" => None,
            _ if offline => Some("--offline"),
            Role::Upstream if mirrors_only && !url.is_loopback() => Some("--mirrors-only"),
            _ => None,
        };
        Place {
            url,
            forbidden,
            stay_local: mirrors_only && role != Role::Mirror,
            role,
            login: None,
        }
    }

    fn configured(&self, name: &str) -> Result<Vec<Url>> {
        let parse = |base: &String| Url::parse(base, &["https", "http", "file", "ssh", "git"]);
        let bases =
            self.settings.mirrors.get(name).into_iter().flatten().map(parse).collect::<Result<_>>();
        bases.map_err(|error| error.context(format_args!("the mirror `{name}`")))
    }

    /// The archive answers with its last copy before a moment, and takes each copy some hours after
    /// the index was signed. So a package that was new in that index is only in the next day's.
    fn snapshots(&self, published: Option<Date>) -> Result<Vec<Url>> {
        let archives = match self.settings.mirrors.contains_key(SNAPSHOT) {
            true => self.configured(SNAPSHOT)?,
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
