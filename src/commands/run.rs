//! `hbuild run`: builds a target, then hands the terminal over to its program.

use std::ffi::OsString;
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Error, Event, Goal, Launch, Listener, Result, Store};
use hbuild_starlark_rules::{Label, Program};
use tokio::sync::watch;

use super::{Context, Outcome, Project, blocking};
use crate::settings::cache::Access;
use crate::settings::values::pair;
use crate::{outputs, report, signals};

/// How many of a target's programs a hint names.
const NAMED: usize = 12;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Run this program of the target's PATH [default: the one with the target's name, or its only one]
    #[arg(long, value_name = "NAME")]
    program: Option<String>,
    /// Set a variable for the program
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    env: Vec<(String, String)>,
    /// The target
    pub label: String,
    /// The program's arguments
    #[arg(last = true)]
    args: Vec<OsString>,
}

/// Builds the program, and returns it ready to start.
pub async fn run(cx: &Context, args: Args) -> Result<Outcome> {
    report::refuse_stdout(cx.settings.flags.report.as_deref(), "program")?;
    let workspace = cx.settings.workspace()?;
    let label = workspace.label(&args.label)?;
    let Project { request, mut analysis } =
        cx.blocking(|cx| Project::load(cx, &[args.label])).await?;
    let Some(Program { mut run, is_guess }) = analysis.programs.remove(&label) else {
        return Err(Error::input(format!("`{label}` is not a program")).with_hint(
            "name one `*_binary`, `cc_test`, `cmake`, `make`, `autotools` or `genrule` target",
        ));
    };
    let cache_settings = cx.cache_settings(Access::ReadWrite).await?;
    cx.use_executor(&cache_settings).await?;
    let cache = cx.open_cache(cache_settings).await?;
    let store = cache.store().clone();
    outputs::prepare(&workspace.root, &analysis.targets, store.folder(), &*cx.events)?;
    request.begin_log(cx, &store, &analysis.graph, &analysis.targets);

    let runtime = analysis.graph.add_runtime(label.to_string().into(), &run);
    let export = Some(outputs::folder(&workspace.root, &label));
    let goals =
        [Goal { node: analysis.targets[0].1, export }, Goal { node: runtime, export: None }];
    let engine = cx.engine(&cache);
    let built = engine.clone().build(Arc::new(analysis.graph), &goals).await;
    cx.events.on(Event::UploadsPending(0));
    let [Some(output), Some(runtime)] = built.trees[..] else { return Ok(built.errors.into()) };

    cx.record_output(&store, label.to_string(), output).await?;
    if is_guess && args.program.is_none() {
        let name = run.args[0].clone();
        run.args[0] = blocking(move || find_program(&store, output, &label, name)).await?;
    }
    run.args = args.program.map_or(run.args, |program| vec![program]);
    run.env.extend(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
    run.env.extend(args.env);
    let launch = engine.launch(run, runtime, args.args, std::env::current_dir()?).await?;
    Ok(Outcome { program: Some(launch), ..Outcome::default() })
}

/// The program of `output` that has the target's `name`, or else its only one. Without this, a target
/// named `sort` that has no such program would run the toolchain's.
fn find_program(store: &Store, output: Digest, label: &Label, name: String) -> Result<String> {
    let mut programs = Vec::new();
    let mut on_path = Vec::new();
    let mut is_there = false;
    store.walk(output, &mut |at, entry| {
        let (folder, own) = path::split(at);
        let is_program = matches!(entry, Entry::File { executable: true, .. });
        is_there |= own == name && (is_program || matches!(entry, Entry::Symlink(_)));
        if is_program && !own.contains(".so") {
            programs.extend((programs.len() < NAMED).then(|| own.to_owned()));
            on_path.extend(
                matches!(path::split(folder).1, "" | "bin" | "sbin").then(|| own.to_owned()),
            );
        }
        Ok(())
    })?;
    if is_there {
        return Ok(name);
    } else if let [only] = &on_path[..] {
        return Ok(only.clone());
    }
    let mut hint = "name one with `--program NAME`".to_owned();
    hint.extend((!programs.is_empty()).then(|| format!(", such as {}", programs.join(", "))));
    Err(Error::input(format!("`{label}` has no program named `{name}`")).with_hint(hint))
}

/// Runs the program to its end, and returns its exit status. It is in a session of its own, where
/// it cannot type into the caller's terminal, so the terminal's signals are passed on.
pub fn run_program(launch: Launch) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (started, group) = watch::channel(None);
        let _forwarding = signals::forward(group)?;
        blocking(move || launch.run(|group| _ = started.send(Some(group)))).await
    })
}
