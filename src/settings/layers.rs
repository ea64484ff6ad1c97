//! The places where a setting can be made, and which of them wins.

use std::cmp::Reverse;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hbuild_core::gc::Limits;
use hbuild_core::{Error, Result};

use super::file::{Layer, Scope};
use super::{Flags, allowed, gpu, path_variable, values, variable};
use crate::host;
use crate::workspace::MARKER;

/// The plain settings that the environment can make, each as `HBUILD_` and its name in capitals.
const VARIABLES: [&str; 7] =
    ["jobs", "memory", "keep-going", "offline", "mirrors-only", "max-size", "max-age"];
const USUAL_SIZE: u64 = 50 << 30;
const USUAL_AGE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Where a setting was made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SettingOrigin {
    /// By the setting's name.
    Flag(&'static str),
    Variable(&'static str),
    Workspace,
    User,
    #[default]
    Default,
}

impl SettingOrigin {
    /// Pairs what the flag, the environment, the workspace and the user say of the setting `name`
    /// with those origins.
    pub fn label<T>(name: &'static str, values: [T; 4]) -> [(T, Self); 4] {
        let [flag, variable, workspace, user] = values;
        [
            (flag, Self::Flag(name)),
            (variable, Self::Variable(name)),
            (workspace, Self::Workspace),
            (user, Self::User),
        ]
    }
}

impl fmt::Display for SettingOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag("define") => f.write_str("-D"),
            Self::Flag(name) => write!(f, "--{name}"),
            Self::Variable(name) => write!(f, "HBUILD_{}", name.to_uppercase().replace('-', "_")),
            Self::Workspace => f.write_str(MARKER),
            Self::User => write!(f, "{}", user_file().unwrap_or_default().display()),
            Self::Default => f.write_str("default"),
        }
    }
}

/// The value in force.
#[derive(Clone, Debug, Default)]
pub struct Chosen<T> {
    pub value: T,
    pub origin: SettingOrigin,
}

impl<T> Chosen<T> {
    /// The first value that is given.
    pub fn first(values: impl IntoIterator<Item = (Option<T>, SettingOrigin)>) -> Option<Self> {
        values.into_iter().find_map(|(value, origin)| Some(Self { value: value?, origin }))
    }

    /// The flag's value or else the variable's. Failing those, the lower of the workspace's and the
    /// user's, as a workspace may tighten the user's limit but not loosen it.
    pub fn limit(values: [(Option<T>, SettingOrigin); 4]) -> Option<Self>
    where
        T: Ord,
    {
        let [flag, variable, workspace, user] = values;
        let of_files = [user, workspace].into_iter().filter_map(|value| Self::first([value]));
        Self::first([flag, variable]).or_else(|| of_files.min_by(|a, b| a.value.cmp(&b.value)))
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Chosen<U> {
        Chosen { value: change(self.value), origin: self.origin }
    }

    pub fn by_default(value: T) -> Self {
        Self { value, origin: SettingOrigin::Default }
    }
}

impl Chosen<bool> {
    /// As [`Self::limit`], for a switch that forbids something when it is on.
    pub fn ban(values: [(Option<bool>, SettingOrigin); 4]) -> Self {
        let limit = Chosen::limit(values.map(|(is_on, origin)| (is_on.map(Reverse), origin)));
        limit.map_or(Chosen::by_default(false), |limit| limit.map(|Reverse(is_on)| is_on))
    }
}

/// The strongest comes first.
#[derive(Clone, Default)]
pub struct Layers {
    pub flags: Layer,
    pub environment: Layer,
    pub workspace: Layer,
    pub user: Layer,
    /// The root of the workspace, if there is one.
    pub root: Option<PathBuf>,
    /// Whether `hbuild trust` has allowed the workspace's `[remote]` as it stands.
    pub is_remote_allowed: bool,
}

impl Layers {
    /// All but the workspace's layer.
    pub fn read(flags: &Flags) -> Result<Self> {
        let flags = Layer {
            defines: flags.defines.iter().cloned().collect(),
            jobs: flags.jobs,
            memory: flags.memory,
            keep_going: flags.keep_going.then_some(true),
            offline: flags.offline.then_some(true),
            mirrors_only: flags.mirrors_only.then_some(true),
            store: flags.store.clone(),
            ..Layer::default()
        };
        let mut layers = Self { flags, ..Self::default() };
        if let Some(path) = user_file().filter(|path| path.exists()) {
            layers.user = Layer::read(&path, Scope::User, &[])?;
        }
        layers.environment.store = path_variable("HBUILD_STORE");
        for name in VARIABLES {
            let origin = SettingOrigin::Variable(name);
            let Some(mut text) = given(&origin)? else { continue };
            // HBUILD_MIRRORS_ONLY takes any word, and is on unless the word means no.
            if name == "mirrors-only" && values::truth(&text).is_err() {
                text = (!["n", "f"].contains(&&*text.to_lowercase())).to_string();
            }
            let set = layers.environment.set_plain(name, &text);
            set.map_err(|why| Error::input(why).context(origin))?;
        }
        Ok(layers)
    }

    pub fn with_workspace(mut self, root: &Path) -> Result<Self> {
        self.workspace = Layer::read(&root.join(MARKER), Scope::Workspace, &self.user.extra_gfx)?;
        self.is_remote_allowed = allowed::is_allowed(&self.workspace.remote, root);
        self.root = Some(root.to_owned());
        Ok(self)
    }

    /// Adds the GPU targets of the flags and the environment, which the files' `extra_gfx` bears on.
    pub fn with_targets(mut self, flags: &Flags) -> Result<Self> {
        let extra = [&self.workspace.extra_gfx[..], &self.user.extra_gfx].concat();
        let gfx = |lists: &[String]| gpu::gfx_list(lists, &extra);
        self.flags.gfx = targets(SettingOrigin::Flag("gfx"), &flags.gfx, gfx)?;
        self.flags.sm = targets(SettingOrigin::Flag("sm"), &flags.sm, gpu::sm_list)?;
        let [amd, nvidia] = ["gfx", "sm"].map(SettingOrigin::Variable);
        self.environment.gfx = targets(amd.clone(), given(&amd)?.as_slice(), gfx)?;
        self.environment.sm = targets(nvidia.clone(), given(&nvidia)?.as_slice(), gpu::sm_list)?;
        Ok(self)
    }

    /// Each layer, with what it would be called as the origin of the setting `name`.
    pub fn each(&self, name: &'static str) -> [(&Layer, SettingOrigin); 4] {
        SettingOrigin::label(name, [&self.flags, &self.environment, &self.workspace, &self.user])
    }

    fn values<T>(&self, name: &'static str, get: fn(&Layer) -> T) -> [(T, SettingOrigin); 4] {
        self.each(name).map(|(layer, origin)| (get(layer), origin))
    }

    fn pick<T>(&self, name: &'static str, get: fn(&Layer) -> Option<T>) -> Option<Chosen<T>> {
        Chosen::first(self.values(name, get))
    }

    pub fn gfx(&self) -> Chosen<Vec<String>> {
        self.pick("gfx", |layer| layer.gfx.clone()).unwrap_or_default()
    }

    pub fn sm(&self) -> Chosen<Vec<String>> {
        self.pick("sm", |layer| layer.sm.clone()).unwrap_or_default()
    }

    pub fn jobs(&self) -> Chosen<usize> {
        Chosen::limit(self.values("jobs", |layer| layer.jobs))
            .unwrap_or_else(|| Chosen::by_default(host::cores()))
    }

    pub fn memory(&self) -> Chosen<u64> {
        Chosen::limit(self.values("memory", |layer| layer.memory))
            .unwrap_or_else(|| Chosen::by_default(host::memory()))
    }

    pub fn keep_going(&self) -> Chosen<bool> {
        self.pick("keep-going", |layer| layer.keep_going).unwrap_or_default()
    }

    pub fn offline(&self) -> Chosen<bool> {
        Chosen::ban(self.values("offline", |layer| layer.offline))
    }

    pub fn mirrors_only(&self) -> Chosen<bool> {
        Chosen::ban(self.values("mirrors-only", |layer| layer.mirrors_only))
    }

    pub fn store(&self) -> Result<Chosen<PathBuf>> {
        let usual = || host::xdg_folder("XDG_CACHE_HOME", ".cache").map(Chosen::by_default);
        self.pick("store", |layer| layer.store.clone()).or_else(usual).ok_or_else(|| {
            Error::host("there is no home folder to keep the store in")
                .with_hint("name a folder with `--store DIR` or HBUILD_STORE")
        })
    }

    /// The size that is set, if one is. Its value is `None` for `off`.
    pub fn max_size(&self) -> Option<Chosen<Option<u64>>> {
        self.pick("max-size", |layer| layer.max_size)
    }

    /// The age for `hbuild gc`. The default counts only if no limit of either kind is set.
    pub fn max_age(&self) -> Option<Chosen<Duration>> {
        let has_size = self.max_size().is_some_and(|size| size.value.is_some());
        let usual = || (!has_size).then(|| Chosen::by_default(USUAL_AGE));
        self.pick("max-age", |layer| layer.max_age).or_else(usual)
    }

    /// The size that is set, or else the one that builds hold the store to.
    pub fn max_size_or_default(&self) -> Result<Chosen<Option<u64>>> {
        if let Some(size) = self.max_size() {
            return Ok(size);
        }
        let disk = host::disk_size(&std::path::absolute(self.store()?.value)?);
        Ok(Chosen::by_default(Some(disk.map_or(USUAL_SIZE, |disk| USUAL_SIZE.min(disk / 2)))))
    }

    /// What builds hold the store to. A zero tells `hbuild gc` to keep nothing, but tells ccache to keep
    /// everything, so here it is no limit.
    pub fn limits_after_builds(&self) -> Result<Limits> {
        let age = self.pick("max-age", |layer| layer.max_age);
        Ok(Limits {
            size: self.max_size_or_default()?.value.filter(|size| *size > 0),
            age: age.map(|age| age.value).filter(|age| !age.is_zero()),
        })
    }
}

pub fn user_file() -> Option<PathBuf> {
    Some(host::xdg_folder("XDG_CONFIG_HOME", ".config")?.join("config.toml"))
}

/// A blank value counts as none: that is how CI systems pass one that is not set.
fn given(origin: &SettingOrigin) -> Result<Option<String>> {
    Ok(variable(&origin.to_string())?.filter(|text| !text.trim().is_empty()))
}

/// An empty list is most often an unset shell variable, which must not pass for a choice.
fn targets(
    origin: SettingOrigin,
    lists: &[String],
    parse: impl Fn(&[String]) -> Result<Vec<String>>,
) -> Result<Option<Vec<String>>> {
    match parse(lists).map_err(|error| error.context(&origin))? {
        _ if lists.is_empty() => Ok(None),
        targets if targets.is_empty() => Err(Error::input(format!("{origin} names no target"))
            .with_hint(format!("name one, or leave it out to take those of {MARKER}"))),
        targets => Ok(Some(targets)),
    }
}
