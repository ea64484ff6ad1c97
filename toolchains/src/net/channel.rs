//! Where a conda channel is: by hbuild's configuration, the machine's conda settings, or conda's
//! own default.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use hbuild_core::{Error, Result};
use rattler_conda_types::ChannelConfig;
use serde::Deserialize;

use super::{Fetcher, Place, Role, SCHEMES, Url};

/// The mirror name for a server that holds every channel under its name.
const ALL_CHANNELS: &str = "conda";
/// Only this channel falls back to conda's default address. Any other name may be a private
/// channel, under which a stranger could publish there.
const PUBLIC: &str = "conda-forge";

/// It displays without secrets.
#[derive(Clone)]
pub enum Channel {
    Named(String),
    At(Url),
}

impl Channel {
    pub fn parse(text: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let is_name = |name: &str| !name.is_empty() && name != ".." && name.chars().all(is_plain);
        if text.contains(':') {
            Ok(Self::At(Url::parse(text, &SCHEMES)?.join("").hiding_token()))
        } else if text.split('/').all(is_name) {
            Ok(Self::Named(text.to_owned()))
        } else {
            Err(Error::input(format!("{text:?} is not a conda channel"))
                .with_hint("give a name, such as \"conda-forge\", or a URL"))
        }
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::At(url) => url.fmt(f),
        }
    }
}

/// What a `.condarc` or `.mambarc` says of addresses.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condarc {
    mirrored_channels: Option<BTreeMap<String, Vec<String>>>,
    custom_channels: Option<BTreeMap<String, String>>,
    channels: Option<Vec<String>>,
    channel_alias: Option<String>,
}

impl Condarc {
    /// An invalid file is an error: skipping it could send requests past a company's own mirror.
    fn read(path: &PathBuf) -> Result<Self> {
        let bytes = std::fs::read(path).unwrap_or_default();
        let text = hbuild_core::text::from_file(&bytes).unwrap_or_default();
        let settings = serde_yaml::from_str::<Option<Self>>(text);
        settings.map(Option::unwrap_or_default).map_err(|cause| {
            // The cause may quote a URL with its password.
            let line = cause.location().map_or(1, |location| location.line());
            Error::input(format!("{}:{line}: these are not valid conda settings", path.display()))
                .with_hint("mend the file, or remove it")
        })
    }

    /// The channel's own addresses.
    fn addresses(&self, name: &str) -> Vec<Url> {
        let parse = |text: &String| Url::parse(text, &["https", "http", "file"]).ok();
        let mirrored = self.mirrored_channels.iter().filter_map(|all| all.get(name)).flatten();
        let custom = self.custom_channels.iter().filter_map(|all| parse(all.get(name)?));
        let ends_with_name =
            |url: &Url| url.path.trim_end_matches('/').ends_with(&format!("/{name}"));
        let listed = self.channels.iter().flatten().filter_map(parse).filter(ends_with_name);
        mirrored.filter_map(parse).chain(custom.map(|url| url.join(name))).chain(listed).collect()
    }
}

impl Fetcher {
    /// The places of `files`, which are forms of one file of `channel`, best first.
    pub(crate) fn channel_places(&self, channel: &Channel, files: &[String]) -> Result<Vec<Place>> {
        let below = |base: &Url| files.iter().map(|file| base.join_file(file)).collect::<Vec<_>>();
        let name = match channel {
            Channel::Named(name) => name,
            Channel::At(url) => return self.places(&below(url), None),
        };
        let mut bases = self.configured(name)?;
        let servers = self.configured(ALL_CHANNELS)?;
        bases.extend(servers.iter().map(|(base, role)| (base.join(name), *role)));
        let read = || self.settings.conda_config.iter().map(Condarc::read).collect();
        let settings = self.condarcs.get_or_init(read).as_ref().map_err(Error::clone)?;
        let of_machine = settings.iter().flat_map(|file| file.addresses(name));
        bases.extend(of_machine.map(|base| (base, Role::Mirror)));
        let aliases = settings.iter().filter_map(|file| file.channel_alias.as_ref());
        if let Some(alias) = self.settings.conda_alias.iter().chain(aliases).next() {
            let alias = Url::parse(alias, &SCHEMES)
                .map_err(|error| error.context("conda's `channel_alias`"))?;
            bases.push((alias.join(name), Role::Mirror));
        }

        // On a machine with no settings, the default address is the one that its conda uses.
        let role = if bases.is_empty() { Role::Mirror } else { Role::Fallback };
        if role == Role::Mirror || name == PUBLIC {
            let default = ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias;
            bases.push((Url::parse(default.as_str(), &SCHEMES)?.join(name), role));
        }
        let mut places = Vec::<Place>::new();
        for (base, role) in bases {
            for url in below(&base.hiding_token()) {
                self.add_place(&mut places, url, role);
            }
        }
        Ok(places)
    }
}
