//! `hbuild import`: writes a BUILD file for a PKGBUILD.
//!
//! The PKGBUILD runs in the sandbox of a throwaway workspace, on a toolchain that has only makepkg.

mod mapping;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::{Error, Listener, Result, Store};
use hbuild_starlark_rules::{Analysis, BuildOptions, Pattern, analyze};
use hbuild_toolchains::{Fetcher, Lock, LockOptions, Srcinfo, update_lock};

use self::mapping::{Needs, Table};
use super::{Outcome, blocking, lock};
use crate::args::Flags;
use crate::settings::{self, Settings};
use crate::ui::Progress;
use crate::workspace::{LOCK_FILE, MARKER, Workspace};

const DESCRIBING: &str = r#"
apt_packages(name = "packages", packages = ["makepkg", "bash", "coreutils", "dash", "grep", "libc-bin", "mawk", "sed"])
toolchain(name = "makepkg", layers = [":packages"])
pkgbuild(name = "import", src = "recipe/PKGBUILD", toolchain = ":makepkg")
"#;
/// The largest file beside a PKGBUILD that its top level can read.
const MAX_COPIED: u64 = 1 << 20;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The PKGBUILD, or its folder
    #[arg(value_name = "PKGBUILD")]
    file: PathBuf,
}

pub async fn run(flags: Flags, args: Args, progress: Arc<Progress>) -> Result<Outcome> {
    let (listener, own_flags) = (progress.clone(), flags.clone());
    let (file, workspace, table, store, analysis, _scratch) = blocking(move || {
        let file = locate(&args.file)?;
        let workspace = Workspace::at(file.parent().unwrap_or(&file)).ok();
        let fetcher = Fetcher::new(settings::fetching(&own_flags, workspace.as_ref())?);
        let mut table = Table::load(workspace.as_ref())?;
        if let Some(workspace) = &workspace {
            let options = Settings::gather(&own_flags, workspace)?.build;
            match analyze_all(&workspace.root, &options, &fetcher) {
                Ok(analysis) => table.add_recipes(&analysis.pkgbuilds),
                Err(error) => listener.warn(&format!("cannot look for other recipes: {error}")),
            }
        }
        let store = Arc::new(settings::open_store(&own_flags)?);
        let scratch = store.scratch()?;
        let analysis = prepare(scratch.path(), &file, &fetcher, &listener)?;
        Ok((file, workspace, table, store, analysis, scratch))
    })
    .await?;
    let described = match lock::describe(&flags, &store, analysis, &progress).await {
        Ok(described) => described,
        Err(outcome) => return Ok(outcome),
    };
    blocking(move || write(&file, workspace.is_some(), &table, &store, &described[0].1, &progress))
        .await?;
    Ok(Outcome::default())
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

fn analyze_all(root: &Path, options: &BuildOptions, fetcher: &Arc<Fetcher>) -> Result<Analysis> {
    let lock = Arc::new(Lock::load(&root.join(LOCK_FILE))?);
    analyze(root, &[Pattern::parse("//...", "")?], options, fetcher, &lock)
}

/// Makes `root` a locked workspace with a copy of `file` and of its small neighbours.
fn prepare(
    root: &Path,
    file: &Path,
    fetcher: &Arc<Fetcher>,
    progress: &Progress,
) -> Result<Analysis> {
    let recipe = root.join("recipe");
    fs_err::create_dir(&recipe)?;
    for neighbour in fs_err::read_dir(file.parent().unwrap_or(file))? {
        let (neighbour, is_wanted) =
            (neighbour?, |it: std::fs::Metadata| it.is_file() && it.len() <= MAX_COPIED);
        if neighbour.metadata().is_ok_and(is_wanted) && neighbour.file_name() != MARKER {
            // One that cannot be read is missed only if the PKGBUILD asks for it.
            _ = fs_err::read(neighbour.path())
                .map(|it| fs_err::write(recipe.join(neighbour.file_name()), it));
        }
    }
    fs_err::write(recipe.join("PKGBUILD"), fs_err::read(file)?)?;
    fs_err::write(root.join("BUILD"), DESCRIBING)?;
    let options =
        BuildOptions { architecture: std::env::consts::ARCH.into(), ..Default::default() };
    let requests = analyze_all(root, &options, fetcher)?.requests;
    update_lock(&root.join(LOCK_FILE), fetcher, &requests, LockOptions::default(), progress)?;
    analyze_all(root, &options, fetcher)
}

fn write(
    file: &Path,
    has_workspace: bool,
    table: &Table,
    store: &Store,
    described: &hbuild_core::Entry,
    progress: &Progress,
) -> Result<()> {
    let info = Srcinfo::read(store, described, std::env::consts::ARCH)?;
    let (needs, name) = (table.needs(&info), info.values("pkgbase").next().unwrap_or("package"));
    let text = render(name, &file.file_name().unwrap_or_default().to_string_lossy(), &info, &needs);
    let marker = (!has_workspace).then_some((MARKER, ""));
    for (name, text) in marker.into_iter().chain([("BUILD", text.as_str())]) {
        let path = file.with_file_name(name);
        let mut new =
            fs_err::File::create_new(&path).map_err(|cause| Error::input(cause.to_string()))?;
        new.write_all(text.as_bytes())?;
        progress.print(&format!("Wrote {}", path.display()));
    }
    if !needs.unknown.is_empty() {
        progress.print(&format!("Could not map: {}", Vec::from_iter(needs.unknown).join(", ")));
        progress.say(&format!(
            "If the build needs those, add them to the toolchain, or to {}",
            mapping::FILE
        ));
    }
    progress.say(&format!("Next, in that folder: `hbuild lock`, then `hbuild :{name}`"));
    Ok(())
}

fn render(name: &str, file: &str, info: &Srcinfo, needs: &Needs) -> String {
    let text = |word: &str| serde_json::Value::from(word).to_string();
    let line = |attribute: &str, value: &str| match value {
        "" => String::new(),
        _ => format!("    {attribute} = {},\n", text(value)),
    };
    let list = |attribute: &str, words: Vec<&String>| match &words[..] {
        [] => String::new(),
        [word] => format!("    {attribute} = [{}],\n", text(word)),
        _ => {
            let items: String =
                words.iter().map(|word| format!("        {},\n", text(word))).collect();
            format!("    {attribute} = [\n{items}    ],\n")
        }
    };
    let (tools, provides) = (format!("{name}-tools"), mapping::provided(info));
    let unknown = Vec::from_iter(needs.unknown.iter().map(String::as_str)).join(", ");
    [
        if unknown.is_empty() {
            String::new()
        } else {
            format!("# Not mapped to a package: {unknown}\n")
        },
        format!("makepkg_toolchain(\n{}", line("name", &tools)),
        line("cuda", if needs.cuda { "13.0" } else { "" }),
        list("packages", needs.packages.iter().collect()),
        line("rocm", needs.rocm_version()),
        format!(")\n\npkgbuild(\n{}", line("name", name)),
        line("src", if file == "PKGBUILD" { "" } else { file }),
        list("provides", provides.iter().filter(|other| *other != name).collect()),
        line("toolchain", &format!(":{tools}")),
        list("deps", needs.recipes.iter().collect()),
        ")\n".to_owned(),
    ]
    .concat()
}
