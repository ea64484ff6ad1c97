//! `hbuild import`: writes a BUILD file for a PKGBUILD.

mod build_file;
mod debian;
mod mapping;
mod scratch;
mod system;

use std::path::{Path, PathBuf};

use hbuild_core::{Error, Result, Store};
use hbuild_toolchains::{Fetcher, Srcinfo, check_local_sources};

use self::mapping::Table;
use self::scratch::{Scratch, analyze_all};
use self::system::{Distro, System};
use super::authoring::init::create;
use super::{Context, Outcome, lock};
use crate::settings::cache::CacheSettings;
use crate::workspace::{MARKER, Workspace};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Whose packages make the toolchain [default: arch, if a mirror of it is configured]
    #[arg(long, value_name = "NAME")]
    distro: Option<Distro>,
    /// The PKGBUILD, or its folder
    #[arg(value_name = "PKGBUILD")]
    file: PathBuf,
}

pub async fn run(cx: &Context, args: Args) -> Result<Outcome> {
    let cache = cx.open_cache(CacheSettings::default()).await?;
    let store = cache.store().clone();
    let prepare = move |cx: &Context| {
        let import = Import::new(cx, &args, &store)?;
        let analysis = import.scratch.prepare(&import.file, &*cx.events)?;
        Ok((import, analysis))
    };
    let (import, analysis) = cx.blocking(prepare).await?;
    let described = match lock::describe(cx, &cache, analysis).await {
        Ok(described) => described,
        Err(errors) => return Ok(errors.into()),
    };
    let read = move || Srcinfo::read(cache.store(), &described[0].1, std::env::consts::ARCH);
    cx.blocking(move |cx| import.write(cx, &read()?)).await?;
    Ok(Outcome::default())
}

struct Import {
    file: PathBuf,
    has_workspace: bool,
    distro: Distro,
    table: Table,
    scratch: Scratch,
}

impl Import {
    fn new(cx: &Context, args: &Args, store: &Store) -> Result<Self> {
        let file = locate(&args.file)?;
        let settings = cx.settings.in_workspace(Workspace::at(file.parent().unwrap_or(&file)));
        let workspace = settings.workspace().ok();
        let fetcher = Fetcher::new(settings.layers()?.downloads());
        let distro = match (args.distro, fetcher.has_arch_mirror()?) {
            (Some(Distro::Arch), false) => {
                return Err(Error::input("no mirror of Arch is configured").with_hint(
                    "name one in ~/.config/hbuild/config.toml, as in \
                     `mirrors.arch = \"https://mirror.example/archlinux\"`",
                ));
            }
            (Some(distro), _) => distro,
            (None, true) => Distro::Arch,
            (None, false) => Distro::Debian,
        };
        let mut table = Table::load(workspace)?;
        if let Some(workspace) = workspace {
            let options = settings.build_options()?;
            match analyze_all(&workspace.root, &options, &fetcher) {
                Ok(analysis) => table.add_recipes(&analysis.pkgbuilds),
                Err(error) => cx.warn(&format!("cannot look for other recipes: {error}")),
            }
        }
        let scratch = Scratch { folder: store.scratch()?, fetcher };
        Ok(Self { file, has_workspace: workspace.is_some(), distro, table, scratch })
    }

    fn write(&self, cx: &Context, info: &Srcinfo) -> Result<()> {
        let names = info.build_dependencies(true);
        let system = System::choose(self.distro, &names, &self.table, &self.scratch, &*cx.events)?;
        let name = info.values("pkgbase").next().unwrap_or("package");
        let text = build_file::render(name, &self.file, info, &system)?;
        let marker = (!self.has_workspace).then_some((MARKER, ""));
        for (name, text) in marker.into_iter().chain([("BUILD", text.as_str())]) {
            let path = self.file.with_file_name(name);
            create(&path, text)?;
            cx.print(&format!("Wrote {}", path.display()));
        }
        self.report(cx, info, &system);
        cx.say(&format!("Next, in that folder: `hbuild lock`, then `hbuild :{name}`"));
        Ok(())
    }

    /// Tells what the user should check or mend.
    fn report(&self, cx: &Context, info: &Srcinfo, system: &System) {
        if system.distro == Distro::Debian {
            cx.say("The toolchain is Debian's. `--distro arch` gives Arch's own libraries");
        }
        for (name, packages) in &system.needs.derived {
            cx.say(&format!("Took {} for {name}, by its name", packages.join(", ")));
        }
        let unmapped = Vec::from_iter(system.needs.unmapped.iter().map(String::as_str));
        if !unmapped.is_empty() {
            cx.print(&format!("Could not map: {}", unmapped.join(", ")));
            cx.say(&format!(
                "The build stops until each is in `mapped` or `waived` of BUILD. For later imports, \
                 add it to {}",
                mapping::FILE
            ));
        }
        let folder = self.file.parent().unwrap_or(&self.file);
        if let Err(error) = check_local_sources(folder, info.local_files()) {
            cx.warn(&format!("{}: {}", error.message, error.hint.as_deref().unwrap_or("")));
        }
    }
}

/// The PKGBUILD's absolute path, if no BUILD file is beside it.
fn locate(typed: &Path) -> Result<PathBuf> {
    let file =
        std::path::absolute(if typed.is_dir() { typed.join("PKGBUILD") } else { typed.into() })?;
    if !file.is_file() {
        return Err(Error::input(format!("there is no file {}", file.display()))
            .with_hint("name a PKGBUILD"));
    }
    let build = file.with_file_name("BUILD");
    if build.symlink_metadata().is_ok() {
        return Err(Error::input(format!("{} exists, and is left as it is", build.display()))
            .with_hint("move it away, or add a `pkgbuild` rule to it yourself"));
    }
    Ok(file)
}
