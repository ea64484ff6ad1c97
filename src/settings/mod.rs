//! Settles each setting: a flag wins, then the environment, the workspace's file and the user's.

mod file;
mod foreign;
mod gpu;
pub mod keys;
pub mod sharing;

use std::collections::BTreeMap;
use std::path::PathBuf;

use hbuild_core::{DigestFunction, Error, Isolation, Options, Result, Store};
use hbuild_starlark_rules::{BuildOptions, Label};
use hbuild_toolchains::{Stock, Vendor};

use self::file::{File, Scope};
use crate::args::{Architecture, Flags, Sandbox};
use crate::host;
use crate::workspace::{MARKER, Workspace};

/// The settings that depend on a workspace.
pub struct Settings {
    pub build: BuildOptions,
    pub fetch: hbuild_toolchains::Settings,
    pub remote: sharing::Defaults,
}

impl Settings {
    pub fn gather(flags: &Flags, workspace: &Workspace) -> Result<Self> {
        let File { mut gfx, mut sm, extra_gfx, mut defines, mirrors, remote } =
            File::read(&workspace.root.join(MARKER), Scope::Workspace)?;
        if !flags.gfx.is_empty() {
            gfx = from_flag("--gfx", gpu::gfx_list(&flags.gfx, &extra_gfx))?;
        }
        if !flags.sm.is_empty() {
            sm = from_flag("--sm", gpu::sm_list(&flags.sm))?;
        }
        defines.extend(flags.defines.iter().cloned());
        let architecture = match flags.arch {
            Some(Architecture::X86_64) => "x86_64",
            Some(Architecture::Aarch64) => "aarch64",
            None => std::env::consts::ARCH,
        };
        let overrides = overrides(flags, workspace)?;
        Ok(Self {
            build: BuildOptions { gfx, sm, defines, architecture: architecture.into(), overrides },
            fetch: with_mirrors(flags, mirrors)?,
            remote,
        })
    }
}

/// Where downloads come from, with or without a workspace.
pub fn fetching(
    flags: &Flags,
    workspace: Option<&Workspace>,
) -> Result<hbuild_toolchains::Settings> {
    let file =
        workspace.map(|it| File::read(&it.root.join(MARKER), Scope::Workspace)).transpose()?;
    with_mirrors(flags, file.map(|file| file.mirrors).unwrap_or_default())
}

fn with_mirrors(
    flags: &Flags,
    mut mirrors: BTreeMap<String, Vec<String>>,
) -> Result<hbuild_toolchains::Settings> {
    let user_folder = host::xdg_folder("XDG_CONFIG_HOME", ".config");
    if let Some(path) =
        user_folder.map(|folder| folder.join("config.toml")).filter(|it| it.exists())
    {
        for (name, urls) in File::read(&path, Scope::User)?.mirrors {
            mirrors.entry(name).or_default().extend(urls);
        }
    }
    Ok(hbuild_toolchains::Settings {
        offline: flags.offline,
        mirrors_only: flags.mirrors_only,
        mirrors,
        apt_config: Some("/etc/apt".into()),
        conda_config: foreign::conda_files(),
        conda_alias: foreign::conda_alias(),
        docker_config: foreign::docker_file(),
    })
}

pub fn stock(flags: &Flags) -> Result<Stock> {
    let folders = flags.vendor.iter().map(|folder| Vendor::open(folder)).collect::<Result<_>>()?;
    Ok(Stock { folders, ..Stock::default() })
}

pub fn engine_options(flags: &Flags) -> Options {
    Options {
        jobs: flags.jobs.unwrap_or_else(host::cores),
        memory: flags.memory.unwrap_or_else(host::memory),
        keep_going: flags.keep_going,
        isolation: match flags.sandbox {
            Sandbox::Namespaces => Isolation::Namespaces,
            Sandbox::Landlock => Isolation::Landlock,
        },
    }
}

pub fn open_store(flags: &Flags) -> Result<Store> {
    let named = flags.store.clone().or_else(|| path_variable("HBUILD_STORE"));
    let folder =
        named.or_else(|| host::xdg_folder("XDG_CACHE_HOME", ".cache")).ok_or_else(|| {
            Error::host("there is no home folder to keep the store in")
                .with_hint("name a folder with `--store DIR` or HBUILD_STORE")
        })?;
    Store::open(&folder, DigestFunction::Blake3)
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// An empty list is most often an unset shell variable, which must not pass for a choice.
fn from_flag(flag: &str, targets: Result<Vec<String>>) -> Result<Vec<String>> {
    match targets.map_err(|error| error.context(flag))? {
        targets if targets.is_empty() => Err(Error::input(format!("{flag} names no target"))
            .with_hint(format!("name one, or leave the flag out to take those of {MARKER}"))),
        targets => Ok(targets),
    }
}

fn overrides(flags: &Flags, workspace: &Workspace) -> Result<BTreeMap<Label, PathBuf>> {
    let resolve = |(label, typed): &(String, String)| {
        // A shell does not expand the tilde in `//a:b=~/src`.
        let folder = match (typed.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => typed.into(),
        };
        let folder =
            folder.canonicalize().ok().filter(|folder| folder.is_dir()).ok_or_else(|| {
                Error::input(format!("`{typed}` is not a folder"))
                    .with_hint(format!("name the checkout that stands in for {label}"))
            })?;
        Ok((workspace.label(label)?, folder))
    };
    let overrides: Result<_> = flags.override_source.iter().map(resolve).collect();
    overrides.map_err(|error| error.context("--override-source"))
}
