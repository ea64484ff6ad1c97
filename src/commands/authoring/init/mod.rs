//! `hbuild init`: writes a workspace for a project that has a build system of its own.
//!
//! It only reads the project, and never replaces a file.

mod build_file;
mod makefile;
mod needs;
mod survey;

use std::io::Write;
use std::path::{Path, PathBuf};

use hbuild_core::{Error, Result};

use self::build_file::{BuildFile, Toolchain};
use self::survey::{Survey, System};
use super::starlark::list;
use crate::commands::Context;
use crate::workspace::{MARKER, Workspace};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Build with this version of ROCm [default: 7.2, if the project has HIP]
    #[arg(long, value_name = "VERSION", value_parser = ["5.7", "7.2"], conflicts_with = "cuda")]
    rocm: Option<String>,
    /// Build with this version of CUDA [default: 13.0, if the project has CUDA and no HIP]
    #[arg(long, value_name = "VERSION", value_parser = cuda_version)]
    cuda: Option<String>,
    /// Build with this one, if the project has several [default: the first that it has]
    #[arg(long, value_name = "NAME")]
    build_system: Option<System>,
    /// The project's top folder
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

fn cuda_version(text: &str) -> Result<String, &'static str> {
    match text.split_once('.').map(|(major, minor)| (major.parse::<u8>(), minor.parse::<u8>())) {
        Some((Ok(major @ 12..), Ok(minor))) => Ok(format!("{major}.{minor}")),
        _ => Err("expected 12.0 or later, such as 13.0"),
    }
}

pub fn run(cx: &Context, args: &Args) -> Result<()> {
    let flags = &cx.settings.flags;
    let folder = args.folder.canonicalize().ok().filter(|it| it.is_dir()).ok_or_else(|| {
        Error::input(format!("there is no folder {}", args.folder.display()))
            .with_hint("name the top folder of a project's sources")
    })?;
    let typed = |name: &str| args.folder.strip_prefix(".").unwrap_or(&args.folder).join(name);
    if folder.join("BUILD").symlink_metadata().is_ok() {
        let message = format!("{} exists, and is left as it is", typed("BUILD").display());
        return Err(Error::input(message).with_hint("edit it, or move it away and try again"));
    }
    let survey = Survey::of(&folder, args.build_system)?;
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
    let gpus = match toolchain {
        Toolchain::Rocm(_) => Some(("gfx", options.gfx, &flags.gfx, "gfx90a")),
        Toolchain::Cuda(_) => Some(("sm", options.sm, &flags.sm, "80")),
        Toolchain::Host => None,
    };
    let build_file = BuildFile::new(&folder, &survey, toolchain);

    let mut files = vec![("BUILD", build_file.render())];
    let mut build = format!("hbuild :{}", build_file.name);
    let mut settings = String::new();
    if let Some((key, mut targets, given, usual)) = gpus {
        let is_set_already = given.is_empty() && !targets.is_empty();
        targets.extend(targets.is_empty().then(|| usual.to_owned()));
        settings = format!("# The GPU targets, unless --{key} names others.\n");
        settings += &format!("{key} = {}\n", list(&targets, ""));
        if has_workspace && !is_set_already {
            build += &format!(" --{key} {}", targets.join(","));
        }
    }
    files.extend((!has_workspace).then_some((MARKER, settings)));

    cx.say(&format!("Found {}", build_file.summary()));
    for (name, text) in &files {
        create(&folder.join(name), text)?;
        cx.print(&format!("Wrote {}", typed(name).display()));
    }
    build_file.notes.iter().for_each(|note| cx.say(&format!("note: {note}")));
    let place = if args.folder == Path::new(".") { "" } else { ", in that folder" };
    // A bare `lock` would read every BUILD file.
    let only = if survey.has_packages { format!(" :{}", build_file.name) } else { String::new() };
    cx.say(&format!("Next{place}: `hbuild lock{only}`, then `{build}`"));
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
