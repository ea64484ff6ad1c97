//! `hbuild shell`: a shell in the sandbox of a step of the last build.

use std::ffi::OsString;
use std::sync::Arc;

use hbuild_core::{Error, Result, Visited, text};

use super::past::{Past, is_called};
use crate::args::Flags;
use crate::commands::Outcome;
use crate::journal::{Action, Fate};
use crate::{host, ui};

/// How many steps a hint names.
const NAMED: usize = 8;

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

pub fn run(flags: &Flags, args: Args) -> Result<Outcome> {
    let past = Past::find(flags, std::slice::from_ref(&args.label))?;
    let (step, outer) = choose(&past, &args)?;
    let Some(action) = outer.key else { return Err(Error::host("that step has no key")) };
    let visited = Visited {
        action: action.0,
        nested: step.key.filter(|_| step.id != outer.id).map(|key| key.0),
        toolchain: outer.toolchain.map(|tree| tree.0),
        files: outer.files.as_deref().map(|folder| text::decode(folder).into()),
    };
    let mut env = vec![("HBUILD_JOBS".to_owned(), host::cores().to_string())];
    env.extend(hbuild_offload::uncaught_env());
    let is_interactive = args.command.is_empty();
    if is_interactive {
        env.extend(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
        env.push(("PS1".to_owned(), "hbuild:$PWD$ ".to_owned()));
    }
    let (title, fate) = (step.title(), step.fate.word());
    let (launch, is_kept) = visited.enter(Arc::new(past.store), args.command, &env)?;
    if is_interactive {
        let files = if is_kept { "as the failure left them" } else { "fresh copies of its inputs" };
        ui::note(&ui::heading(&format!("{title} ({fate})")));
        ui::note(&format!("Its files are {files}. `{}` runs its command.", Visited::SCRIPT));
    }
    Ok(Outcome { program: Some(launch), ..Outcome::default() })
}

/// The step, and the action that it is or is inside.
fn choose<'a>(past: &'a Past, args: &Args) -> Result<(&'a Action, &'a Action)> {
    let with_outer = |step: &'a Action| {
        let outer = step.parent.map_or(Some(step), |id| past.journal.step(id))?;
        // The key of a built-in task describes no sandbox.
        let key = outer.key.filter(|_| step.key.is_some())?;
        let saved = hbuild_core::action::Saved::load(key.0, |it| past.store.read(it).ok());
        saved
            .is_none_or(|it| it.command.properties.contains_key("hbuild.writable"))
            .then_some((step, outer))
    };
    let own: Vec<_> = past.own().collect();
    // An action that succeeded can have tried things that failed.
    let has_failed = |(_, outer): &(&Action, &Action)| outer.fate == Fate::Failed;
    let failed = || {
        let mut steps: Vec<_> =
            past.scope().into_iter().filter(|it| it.fate == Fate::Failed).collect();
        steps.sort_by_key(|step| (step.parent.is_none(), step.start_ms + step.wall_ms));
        steps.into_iter().filter_map(with_outer).filter(has_failed)
    };
    let found = match &args.step {
        Some(words) => {
            let named = own.iter().copied().filter(|step| is_called(step, words));
            failed()
                .find(|(step, _)| is_called(step, words))
                .or_else(|| named.filter_map(with_outer).next())
        }
        None => failed().next().or_else(|| {
            own.iter().rev().copied().filter(|step| step.parent.is_none()).find_map(with_outer)
        }),
    };
    found.ok_or_else(|| {
        let steps = own.iter().copied().filter_map(with_outer).take(NAMED);
        let names: Vec<_> = steps.map(|(step, _)| step.title()).collect();
        match &args.step {
            Some(words) if !names.is_empty() => Error::input(format!("no step is called `{words}`"))
                .with_hint(format!("the last build had steps such as:\n{}", names.join("\n"))),
            _ => Error::input(format!("{} had no step with a sandbox", args.label))
                .with_hint("hbuild downloads, unpacks and patches by itself; name a target that runs a command"),
        }
    })
}
