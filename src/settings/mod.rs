//! Resolves each setting: a flag wins, then the environment, the workspace's file and the user's.
//!
//! A checkout may be a stranger's, so where a setting is a limit, the workspace's file can only
//! tighten the user's.

pub mod allowed;
mod aws;
pub mod cache;
pub mod credentials;
mod downloads;
mod executor;
mod file;
mod flags;
mod gpu;
pub mod keys;
mod layers;
pub mod remote;
pub mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use hbuild_core::{DigestFunction, Error, Options, Result, Store};
use hbuild_starlark_rules::{BuildOptions, Label};
use hbuild_toolchains::{LocalCopies, Vendor};

pub use self::executor::Executor;
pub use self::file::RemoteTable;
use self::flags::Architecture;
pub use self::flags::{Flags, Sandbox};
pub use self::layers::{Chosen, Layers, SettingOrigin, user_file};
use crate::workspace::Workspace;

/// The flags, variables and settings files of one invocation, each read once.
///
/// A mistake is kept until a command asks for the part that has it. So `hbuild why` works beside a
/// broken `hbuild.toml`, and `hbuild verify PACKAGE` outside any workspace.
#[derive(Clone)]
pub struct Settings {
    pub flags: Flags,
    /// How actions are run.
    pub engine: Options,
    workspace: Result<Workspace>,
    /// Without the workspace's file.
    user_layers: Result<Layers>,
    /// With the workspace's file, if there is a workspace.
    layers: Result<Layers>,
}

/// Takes each warning about the settings.
pub type Warn<'a> = &'a mut dyn FnMut(&str);

impl Settings {
    /// Reads the environment and the user's file, and no workspace.
    pub fn resolve(flags: Flags) -> Self {
        let layers = Layers::read(&flags);
        let engine = engine_options(&flags, layers.as_ref().unwrap_or(&Layers::default()));
        let workspace = Err(Error::input("this command uses no workspace"));
        Self { flags, engine, workspace, user_layers: layers.clone(), layers }
    }

    /// These settings with the file of `workspace`, in place of any other's.
    pub fn in_workspace(&self, workspace: Result<Workspace>) -> Self {
        let layers = self.user_layers.clone().and_then(|layers| match &workspace {
            Ok(workspace) => layers.with_workspace(&workspace.root),
            Err(_) => Ok(layers),
        });
        let engine =
            layers.as_ref().map_or(self.engine.clone(), |it| engine_options(&self.flags, it));
        Self { engine, workspace, layers, ..self.clone() }
    }

    pub fn workspace(&self) -> Result<&Workspace> {
        self.workspace.as_ref().map_err(Error::clone)
    }

    pub fn layers(&self) -> Result<&Layers> {
        self.layers.as_ref().map_err(Error::clone)
    }

    /// The layers that a checkout has no say in.
    pub fn user_layers(&self) -> Result<&Layers> {
        self.user_layers.as_ref().map_err(Error::clone)
    }

    /// What recipes can read: GPU targets, definitions and the architecture.
    pub fn build_options(&self) -> Result<BuildOptions> {
        let layers = self.layers()?.clone().with_targets(&self.flags)?;
        let mut defines = layers.workspace.defines.clone();
        defines.extend(layers.flags.defines.clone());
        Ok(BuildOptions {
            gfx: layers.gfx().value,
            sm: layers.sm().value,
            defines,
            architecture: self.architecture().into(),
            overrides: overrides(&self.flags, self.workspace.as_ref().ok())?,
            behaviour: None,
            revisions: None,
        })
    }

    pub fn architecture(&self) -> &'static str {
        match self.flags.arch {
            Some(Architecture::X86_64) => "x86_64",
            Some(Architecture::Aarch64) => "aarch64",
            None => std::env::consts::ARCH,
        }
    }

    /// The folders of `--vendor`.
    pub fn local_copies(&self) -> Result<LocalCopies> {
        let folders = self.flags.vendor.iter().map(|folder| Vendor::open(folder));
        Ok(LocalCopies { folders: folders.collect::<Result<_>>()?, ..LocalCopies::default() })
    }

    pub fn store_folder(&self) -> Result<PathBuf> {
        Ok(self.user_layers()?.store()?.value)
    }

    /// The local store, with no remote cache and no trust.
    pub fn open_store(&self) -> Result<Store> {
        Store::open(&self.store_folder()?, DigestFunction::Blake3)
    }
}

fn engine_options(flags: &Flags, layers: &Layers) -> Options {
    Options {
        keep_going: layers.keep_going().value,
        sandbox: match flags.sandbox {
            Sandbox::Auto => hbuild_sandbox::Mode::Auto,
            Sandbox::Namespaces => hbuild_sandbox::Mode::Namespaces,
            Sandbox::Landlock => hbuild_sandbox::Mode::Landlock,
        },
        host_tools: flags.sandbox == Sandbox::Landlock,
        offload: !flags.no_offload,
        ..Options::new(layers.jobs().value, layers.memory().value)
    }
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// `std::env::var` would quote a value that is not text in its error, and the value may be a secret.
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

/// What the variable of the setting `name` says, such as HBUILD_REMOTE_JOBS for `remote-jobs`.
fn variable_of<T>(name: &'static str, parse: values::Parser<T>) -> Result<Option<T>> {
    parsed(&SettingOrigin::Variable(name).to_string(), |text| parse(text).map_err(Error::input))
}

/// Expands a `~/` that no shell has seen, as in a file or in `//a:b=~/src`.
fn in_home(typed: &str) -> PathBuf {
    match (typed.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => typed.into(),
    }
}

fn overrides(flags: &Flags, workspace: Option<&Workspace>) -> Result<BTreeMap<Label, PathBuf>> {
    let resolve = |(label, typed): &(String, String)| {
        let Some(folder) = in_home(typed).canonicalize().ok().filter(|it| it.is_dir()) else {
            return Err(Error::input(format!("`{typed}` is not a folder"))
                .with_hint(format!("name the checkout that stands in for {label}")));
        };
        let label = workspace.map_or_else(|| Label::parse(label, ""), |it| it.label(label))?;
        Ok((label, folder))
    };
    let overrides: Result<_> = flags.override_source.iter().map(resolve).collect();
    overrides.map_err(|error| error.context("--override-source"))
}
