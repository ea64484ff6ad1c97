//! `hbuild shell`: a shell in the sandbox of a step of the last build.

use std::ffi::OsString;

use hbuild_core::{PastStep, Result};

use super::past_build;
use crate::commands::{Context, Outcome};
use crate::{host, ui};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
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

pub fn run(cx: &Context, args: Args) -> Result<Outcome> {
    let past = past_build(cx, std::slice::from_ref(&args.label))?;
    let (step, visited) = past.sandbox(&args.label, args.step.as_deref())?;
    let mut env = vec![("HBUILD_JOBS".to_owned(), host::cores().to_string())];
    env.extend(hbuild_offload::uncaught_env());
    let is_interactive = args.command.is_empty();
    if is_interactive {
        env.extend(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
        env.push(("PS1".to_owned(), "hbuild:$PWD$ ".to_owned()));
    }
    let (launch, is_kept) = visited.enter(past.store.clone(), args.command, &env)?;
    if is_interactive {
        let files = if is_kept { "as the failure left them" } else { "fresh copies of its inputs" };
        ui::note(&ui::heading(&format!("{} ({})", step.title(), step.status.word())));
        ui::note(&format!("Its files are {files}. `{}` runs its command.", PastStep::SCRIPT));
    }
    Ok(Outcome { program: Some(launch), ..Outcome::default() })
}
