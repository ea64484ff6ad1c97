//! `hbuild why`, `report` and `shell`, which look into the last build.

use std::ffi::OsString;
use std::path::PathBuf;

use hbuild_core::{Error, PastStep, Result, SandboxChoice};
use hbuild_explain::build_log::PortableLog;
use hbuild_explain::{PastBuild, why};

use crate::commands::{Context, Outcome};
use crate::{host, outputs, ui};

/// The last build that had any of `labels`, or with none, the very last.
pub fn find(cx: &Context, labels: &[String]) -> Result<PastBuild> {
    let workspace = cx.settings.workspace()?;
    let store = cx.settings.open_store()?;
    PastBuild::find(store, &workspace.root, labels, workspace.patterns(labels)?)
}

#[derive(Clone, Debug, clap::Args)]
pub struct WhyArgs {
    /// Say instead why its keys are not those in this report, from another machine
    #[arg(long, value_name = "REPORT")]
    against: Option<PathBuf>,
    /// Name every cause
    #[arg(long)]
    all: bool,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
    /// Targets [default: all of the last build]
    #[arg(value_name = "LABEL")]
    labels: Vec<String>,
}

pub fn why(cx: &Context, args: &WhyArgs) -> Result<Outcome> {
    let other = args.against.as_deref().map(PortableLog::import).transpose()?;
    let past = find(cx, &args.labels)?;
    let blocks = past.why(other.as_ref());
    if args.json {
        ui::data(&format!("{:#}", serde_json::json!({ "version": 1, "causes": blocks })));
    } else if !blocks.is_empty() {
        why::render(&blocks, args.all).iter().for_each(|line| ui::data(line));
    } else if other.is_some() {
        ui::data("Every key and output is the same as in that report");
    } else {
        let steps = ui::count(past.scope().len(), "step");
        let age = past.age();
        ui::data(&format!("Nothing ran in the last build, {age}: it found {steps} cached"));
    }
    Ok(Outcome::of_comparison(other.is_some() && !blocks.is_empty()))
}

#[derive(Clone, Debug, clap::Args)]
pub struct ReportArgs {
    /// Where to write it [default: hbuild-out/build:report.html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Targets [default: all of the last build]
    #[arg(value_name = "LABEL")]
    labels: Vec<String>,
}

pub fn report(cx: &Context, args: &ReportArgs) -> Result<Outcome> {
    let page = find(cx, &args.labels)?.page();
    let file = match &args.output {
        Some(file) => std::path::absolute(file)?,
        None => outputs::own_file(&cx.settings.workspace()?.root, "build:report.html", &())?,
    };
    fs_err::write(&file, page).map_err(|cause| {
        Error::input(cause.to_string())
            .with_hint("give `--output` a file in a folder that exists and can be written")
    })?;
    Ok(Outcome { folders: vec![file], ..Outcome::default() })
}

#[derive(Clone, Debug, clap::Args)]
pub struct ShellArgs {
    /// Take the step whose name holds these words, such as `gfx90a gemm.cpp` [default: the one
    /// that failed, or else the target's last action]
    #[arg(long, value_name = "WORDS")]
    step: Option<String>,
    /// The target
    label: String,
    /// Run this in place of a shell
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn shell(cx: &Context, args: ShellArgs) -> Result<Outcome> {
    let past = find(cx, std::slice::from_ref(&args.label))?;
    let (step, visited) = past.sandbox(&args.label, args.step.as_deref())?;
    let mut env = vec![("HBUILD_JOBS".to_owned(), host::cores().to_string())];
    env.extend(hbuild_offload::uncaught_env());
    let is_interactive = args.command.is_empty();
    if is_interactive {
        env.extend(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
        env.push(("PS1".to_owned(), "hbuild:$PWD$ ".to_owned()));
    }
    let sandbox = SandboxChoice::new(cx.settings.engine.sandbox);
    let mechanism = sandbox.mechanism(&past.store, &*cx.events)?;
    let (launch, is_kept) = visited.enter(past.store.clone(), mechanism, args.command, &env)?;
    if is_interactive {
        let files = if is_kept { "as it left them" } else { "fresh copies of its inputs" };
        ui::note(&ui::heading(&format!("{} ({})", step.title(), step.status.word())));
        ui::note(&format!("Its files are {files}. `{}` runs its command.", PastStep::SCRIPT));
    }
    Ok(Outcome { program: Some(launch), ..Outcome::default() })
}
