//! `hbuild init`: writes a workspace for a project that has a build system of its own.
//!
//! It drafts a `BUILD` file from the project's text, and then asks the build system what that lacks. It never
//! replaces a file of the user's, and the project's own code runs only in the sandbox.

mod build_file;
mod configure;
mod gpu_options;
mod includes;
mod makefile;
mod presets;
mod python;
mod survey;
mod systems;
mod text;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hbuild_core::{Error, Result};

use self::build_file::{BuildFile, Toolchain};
use self::configure::Configurer;
use self::survey::Survey;
use self::systems::System;
use super::starlark::list;
use crate::commands::Context;
use crate::workspace::{MARKER, Workspace};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Build with this version of ROCm: 5.7, 7.2, or one of AMD's such as 7.1.1 [default: 7.2, if the project has HIP]
    #[arg(long, value_name = "VERSION", value_parser = rocm_version, conflicts_with = "cuda")]
    rocm: Option<String>,
    /// Build with this version of CUDA [default: 13.0, if the project has CUDA and no HIP]
    #[arg(long, value_name = "VERSION", value_parser = cuda_version)]
    cuda: Option<String>,
    /// Build with this one, if the project has several [default: the likeliest]
    #[arg(long, value_name = "NAME")]
    build_system: Option<System>,
    /// Build only the project in this folder of the sources
    #[arg(long, value_name = "FOLDER")]
    subdir: Option<PathBuf>,
    /// Take the cache variables of this CMake preset [default: one that is named for the GPU's vendor]
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// Only read the project: fetch no toolchain, and look for no packages or options
    #[arg(long)]
    no_configure: bool,
    /// The project's top folder
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

fn rocm_version(text: &str) -> Result<String, &'static str> {
    let numbers = text.split('.').map(str::parse::<u8>).collect::<Result<Vec<_>, _>>();
    match numbers.as_deref() {
        Ok([5, 7] | [7, 2] | [6, (2..), _] | [(7..), _, _]) => Ok(text.to_owned()),
        _ => Err(
            "expected Debian's 5.7 or 7.2, or one of AMD's releases from 6.2.0 on, such as 7.1.1",
        ),
    }
}

fn cuda_version(text: &str) -> Result<String, &'static str> {
    match text.split_once('.').map(|(major, minor)| (major.parse::<u8>(), minor.parse::<u8>())) {
        Some((Ok(major @ 12..), Ok(minor))) => Ok(format!("{major}.{minor}")),
        _ => Err("expected 12.0 or later, such as 13.0"),
    }
}

/// A workspace that has just been written.
struct Drafted {
    configurer: Configurer,
    /// The command that builds it.
    build: String,
}

pub async fn run(cx: &Context, args: Args) -> Result<()> {
    let own_args = args.clone();
    let Drafted { mut configurer, build } = cx.blocking(move |cx| draft(cx, &own_args)).await?;
    let is_locked = !args.no_configure && configurer.run().await?;
    let Configurer { survey, draft, .. } = configurer;
    draft.notes.iter().for_each(|note| cx.say(&format!("note: {note}")));
    let place = if args.folder == Path::new(".") { "" } else { ", in that folder" };
    // A bare `lock` would read every BUILD file.
    let only = if survey.has_packages { format!(" :{}", draft.name) } else { String::new() };
    let lock = if is_locked { String::new() } else { format!("`hbuild lock{only}`, then ") };
    cx.say(&format!("Next{place}: {lock}`{build}`"));
    Ok(())
}

fn draft(cx: &Context, args: &Args) -> Result<Drafted> {
    let folder = existing(&args.folder)?;
    let typed = |name: &str| args.folder.strip_prefix(".").unwrap_or(&args.folder).join(name);
    if folder.join("BUILD").symlink_metadata().is_ok() {
        let message = format!("{} exists, and is left as it is", typed("BUILD").display());
        return Err(Error::input(message).with_hint("edit it, or move it away and try again"));
    }
    let project = existing(&args.folder.join(args.subdir.as_deref().unwrap_or(Path::new(""))))?;
    if !project.starts_with(&folder) {
        return Err(Error::input(format!(
            "`--subdir` must be a folder inside {}",
            folder.display()
        )));
    }
    let survey = Survey::of(&folder, project, args.build_system)?;
    let flags = &cx.settings.flags;
    let toolchain = match (&args.rocm, &args.cuda) {
        (Some(version), _) => Toolchain::Rocm(version.clone()),
        (_, Some(version)) => Toolchain::Cuda(version.clone()),
        _ if survey.has_hip && (!survey.has_cuda || flags.sm.is_empty()) => {
            Toolchain::Rocm("7.2".into())
        }
        _ if survey.has_cuda => Toolchain::Cuda("13.0".into()),
        _ => Toolchain::Host,
    };
    let workspace = Workspace::at(&folder);
    let has_workspace = workspace.is_ok();
    let options = cx.settings.in_workspace(workspace).build_options()?;
    let mut settings = (*cx.settings).clone();
    let gpus = match toolchain {
        Toolchain::Rocm(_) => Some(("gfx", options.gfx, &mut settings.flags.gfx, "gfx90a")),
        Toolchain::Cuda(_) => Some(("sm", options.sm, &mut settings.flags.sm, "80")),
        Toolchain::Host => None,
    };
    let mut draft = BuildFile::new(&folder, &survey, toolchain);
    take_preset(&mut draft, &folder, &survey, args.preset.as_deref())?;
    draft.options.extend(flags.defines.clone());
    draft.overridable.extend(flags.defines.iter().map(|(name, _)| name.clone()));

    let mut build = format!("hbuild :{}", draft.name);
    let mut marker = String::new();
    if let Some((key, mut targets, given, usual)) = gpus {
        let is_set_already = given.is_empty() && !targets.is_empty();
        targets.extend(targets.is_empty().then(|| usual.to_owned()));
        marker = format!("# The GPU targets, unless --{key} names others.\n");
        marker += &format!("{key} = {}\n", list(&targets, ""));
        if has_workspace && !is_set_already {
            build += &format!(" --{key} {}", targets.join(","));
        }
        *given = targets;
    }

    cx.say(&format!("Found {}", draft.summary()));
    let marker = (!has_workspace).then_some((MARKER, marker));
    for (name, text) in [("BUILD", draft.render())].into_iter().chain(marker) {
        create(&folder.join(name), &text)?;
        cx.print(&format!("Wrote {}", typed(name).display()));
    }
    let configurer = Configurer {
        cx: Context {
            settings: Arc::new(settings.in_workspace(Workspace::at(&folder))),
            ..cx.clone()
        },
        survey: Arc::new(survey),
        path: folder.join("BUILD"),
        draft,
        keeps_version: args.cuda.is_some(),
    };
    Ok(Drafted { configurer, build })
}

fn existing(folder: &Path) -> Result<PathBuf> {
    folder.canonicalize().ok().filter(|it| it.is_dir()).ok_or_else(|| {
        Error::input(format!("there is no folder {}", folder.components().as_path().display()))
            .with_hint("name the top folder of a project's sources")
    })
}

fn take_preset(
    draft: &mut BuildFile,
    folder: &Path,
    survey: &Survey,
    asked: Option<&str>,
) -> Result<()> {
    if draft.system != System::Cmake {
        return match asked {
            Some(_) => {
                Err(Error::input("only CMake has presets").with_hint("leave `--preset` out"))
            }
            None => Ok(()),
        };
    }
    let seen_at =
        Path::new("/build/source").join(survey.project.strip_prefix(folder).unwrap_or(folder));
    let seen_at = hbuild_core::text::encode(seen_at.components().as_path());
    if let Some(preset) =
        presets::choose(&survey.project, &seen_at, asked, draft.toolchain.words())?
    {
        draft.options.extend(preset.variables);
        draft
            .notes
            .push(format!("`defines` in BUILD has the variables of the preset {}", preset.name));
    }
    Ok(())
}

/// Writes a new file, or leaves none.
pub fn create(path: &Path, text: &str) -> Result<()> {
    let mut file = fs_err::File::create_new(path).map_err(|it| Error::input(it.to_string()))?;
    file.write_all(text.as_bytes()).map_err(|cause| {
        let _ = std::fs::remove_file(path);
        cause.into()
    })
}
