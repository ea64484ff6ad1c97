//! Settles each setting: a flag wins, then the environment, the workspace's file and the user's.
//!
//! A checkout may be a stranger's, so where a setting is a limit, the workspace's file can only
//! tighten the user's.

pub mod allowed;
pub mod farm;
mod file;
mod foreign;
mod gpu;
pub mod keys;
mod layers;
pub mod remote;
pub mod sharing;
pub mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use hbuild_core::{DigestFunction, Error, Isolation, Options, Result, Store};
use hbuild_starlark_rules::{BuildOptions, Label};
use hbuild_toolchains::{Stock, Vendor};

pub use self::layers::{Chosen, Layers, Origin, user_file};
use crate::args::{Architecture, Flags, Sandbox};
use crate::workspace::Workspace;

/// The settings that depend on a workspace.
#[derive(Clone)]
pub struct Settings {
    pub build: BuildOptions,
    pub fetch: hbuild_toolchains::Settings,
    pub remote: remote::Table,
}

impl Settings {
    pub fn gather(flags: &Flags, workspace: &Workspace) -> Result<Self> {
        let layers = Layers::read(flags, Some(workspace))?.with_targets(flags)?;
        let mut defines = layers.workspace.defines.clone();
        defines.extend(layers.flags.defines.clone());
        let build = BuildOptions {
            gfx: layers.gfx().value,
            sm: layers.sm().value,
            defines,
            architecture: architecture(flags).into(),
            overrides: overrides(flags, workspace)?,
            behaviour: None,
        };
        let fetch = downloading(&layers, Some(workspace));
        let remote = remote::Table::of_workspace(&layers, Some(&workspace.root));
        Ok(Self { build, fetch, remote })
    }
}

pub fn architecture(flags: &Flags) -> &'static str {
    match flags.arch {
        Some(Architecture::X86_64) => "x86_64",
        Some(Architecture::Aarch64) => "aarch64",
        None => std::env::consts::ARCH,
    }
}

/// Where downloads come from, with or without a workspace.
pub fn fetching(
    flags: &Flags,
    workspace: Option<&Workspace>,
) -> Result<hbuild_toolchains::Settings> {
    Ok(downloading(&Layers::read(flags, workspace)?, workspace))
}

fn downloading(layers: &Layers, workspace: Option<&Workspace>) -> hbuild_toolchains::Settings {
    let mirrors_only = layers.mirrors_only();
    hbuild_toolchains::Settings {
        offline: layers.offline().value,
        mirrors_only: mirrors_only.value,
        users_mirrors_only: mirrors_only.value && mirrors_only.origin != Origin::Workspace,
        mirrors: layers.user.mirrors.clone(),
        workspace_mirrors: layers.workspace.mirrors.clone(),
        workspace: workspace.map(|workspace| workspace.root.clone()),
        apt_config: Some("/etc/apt".into()),
        pacman_mirrors: Some("/etc/pacman.d/mirrorlist".into()),
        conda_config: foreign::conda_files(),
        conda_alias: foreign::conda_alias(),
        docker_config: foreign::docker_file(),
    }
}

pub fn stock(flags: &Flags) -> Result<Stock> {
    let folders = flags.vendor.iter().map(|folder| Vendor::open(folder)).collect::<Result<_>>()?;
    Ok(Stock { folders, ..Stock::default() })
}

/// A mistake in a layer is not reported here, but by `gather` or `open_store`. A command that
/// calls only the latter does not depend on the workspace that it happens to be run in.
pub fn engine_options(flags: &Flags) -> Options {
    let layers = Layers::read(flags, Workspace::find().ok().as_ref())
        .or_else(|_| Layers::read(flags, None))
        .unwrap_or_else(|_| Layers::of_flags(flags));
    Options {
        jobs: layers.jobs().value,
        memory: layers.memory().value,
        keep_going: layers.keep_going().value,
        isolation: isolation(flags),
    }
}

pub fn isolation(flags: &Flags) -> Isolation {
    match flags.sandbox {
        Sandbox::Namespaces => Isolation::Namespaces,
        Sandbox::Landlock => Isolation::Landlock,
    }
}

pub fn open_store(flags: &Flags) -> Result<Store> {
    Store::open(&Layers::read(flags, None)?.store()?.value, DigestFunction::Blake3)
}

/// The store, to copy downloads from. Each copy is checked against its pin, whoever gave it.
pub fn open_store_for_stock(flags: &Flags) -> Result<Store> {
    open_store(flags).map(Store::with_results_from_any_cache)
}

/// The store, unless it has yet to be made.
pub fn existing_store(flags: &Flags) -> Option<Store> {
    let folder = Layers::read(flags, None).ok()?.store().ok()?.value;
    folder.is_dir().then(|| Store::open(&folder, DigestFunction::Blake3).ok())?
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The standard error for a value that is not text would quote it.
fn variable(name: &str) -> Result<Option<String>> {
    let value = std::env::var_os(name).map(|value| value.into_string()).transpose();
    value.map_err(|_| Error::input(format!("{name} is not UTF-8 text")))
}

/// A blank value counts as none: CI systems pass a secret that they withhold as one.
fn parsed<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    let value = variable(name)?;
    let text = value.as_deref().map(str::trim).filter(|text| !text.is_empty());
    text.map(parse).transpose().map_err(|error| error.context(name))
}

/// Expands a `~/` that no shell has seen, as in a file or in `//a:b=~/src`.
fn in_home(typed: &str) -> PathBuf {
    match (typed.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => typed.into(),
    }
}

fn overrides(flags: &Flags, workspace: &Workspace) -> Result<BTreeMap<Label, PathBuf>> {
    let resolve = |(label, typed): &(String, String)| {
        let folder =
            in_home(typed).canonicalize().ok().filter(|folder| folder.is_dir()).ok_or_else(
                || {
                    Error::input(format!("`{typed}` is not a folder"))
                        .with_hint(format!("name the checkout that stands in for {label}"))
                },
            )?;
        Ok((workspace.label(label)?, folder))
    };
    let overrides: Result<_> = flags.override_source.iter().map(resolve).collect();
    overrides.map_err(|error| error.context("--override-source"))
}
