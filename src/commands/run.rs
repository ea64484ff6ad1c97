//! `hbuild run`: builds a target, then hands the terminal over to its program.

use std::sync::Arc;

use hbuild_core::{Digest, Entry, Error, Event, Goal, Launch, Listener, Result, Store};
use hbuild_sandbox::Group;
use hbuild_starlark_rules::{Label, Program};
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::{Outcome, Project, blocking, build};
use crate::args::{Flags, RunArgs};
use crate::settings::sharing::Sharing;
use crate::ui::Progress;
use crate::workspace::Workspace;
use crate::{host, outputs, report, settings};

/// What a terminal or a supervisor sends to hbuild, and means for the program.
const FORWARDED: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::TSTP,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];
/// How many of a target's programs a hint names.
const NAMED: usize = 12;

/// Builds the program, and returns it ready to start.
pub async fn run(flags: Flags, args: RunArgs, progress: Arc<Progress>) -> Result<Outcome> {
    if flags.report.as_deref().is_some_and(report::is_stdout) {
        return Err(Error::input("standard output is the program's, and cannot take the report")
            .with_hint("give `--report` a file"));
    }
    let (listener, own_flags, typed) = (progress.clone(), flags.clone(), args.label.clone());
    let (label, mut analysis, store, folder, farm) = blocking(move || {
        let label = Workspace::find()?.label(&typed)?;
        let project = Project::load(&flags, &[typed], &listener)?;
        let Project { workspace, analysis, remote, .. } = &project;
        if !analysis.programs.contains_key(&label) {
            return Err(Error::input(format!("`{label}` is not a program")).with_hint(
                "name one `*_binary`, `cc_test`, `cmake`, `make`, `autotools` or `genrule` target",
            ));
        }
        let sharing = Sharing::gather(&flags, remote, &workspace.root, &*listener)?;
        let store = settings::open_store(&flags)?;
        let folder =
            outputs::prepare(&workspace.root, &[&label], store.folder(), &*listener)?.pop();
        let farm = sharing.farm(&flags, listener.clone())?;
        let store = sharing.apply(store, listener.clone())?;
        project.announce(&flags, &store, &listener);
        Ok((label, project.analysis, Arc::new(store), folder, farm))
    })
    .await?;

    let Program { mut run, is_guess } = analysis.programs[&label].clone();
    let runtime = analysis.graph.add_runtime(label.to_string().into(), &run);
    let goals = [
        Goal { node: analysis.targets[0].1, export: folder },
        Goal { node: runtime, export: None },
    ];
    let engine =
        build::with_farm(build::engine(&own_flags, store.clone(), progress.clone()), &farm);
    let built = engine.clone().build(Arc::new(analysis.graph), &goals).await;
    progress.on(Event::UploadsPending(0));
    let [Some(output), Some(runtime)] = built.trees[..] else {
        return Ok(Outcome { errors: built.errors, ..Outcome::default() });
    };

    let guess = (is_guess && args.program.is_none()).then(|| run.args[0].clone());
    blocking(move || {
        progress.built(label.to_string(), format!("blake3:{}", store.blake3_of_tree(output)?));
        guess.map_or(Ok(()), |name| check_guess(&store, output, &label, &name))
    })
    .await?;
    run.args = args.program.map_or(run.args, |program| vec![program]);
    run.env.extend(std::env::var("TERM").map(|term| ("TERM".to_owned(), term)));
    run.env.extend(args.env);
    let launch = engine.launch(run, runtime, args.args, std::env::current_dir()?).await?;
    Ok(Outcome { program: Some(launch), ..Outcome::default() })
}

/// Without this, a target named `sort` that has no such program would run the toolchain's.
fn check_guess(store: &Store, output: Digest, label: &Label, name: &str) -> Result<()> {
    let (mut programs, mut is_there) = (Vec::new(), false);
    store.walk(output, &mut |path, entry| {
        let own = hbuild_core::tree::path::split(path).1;
        let is_program = matches!(entry, Entry::File { executable: true, .. });
        is_there |= own == name && (is_program || matches!(entry, Entry::Symlink(_)));
        if is_program && !own.contains(".so") && programs.len() < NAMED {
            programs.push(own.to_owned());
        }
        Ok(())
    })?;
    if is_there {
        return Ok(());
    }
    let known = if programs.is_empty() {
        String::new()
    } else {
        format!(", such as {}", programs.join(", "))
    };
    Err(Error::input(format!("`{label}` has no program named `{name}`"))
        .with_hint(format!("name one with `--program NAME`{known}")))
}

/// Runs the program to its end, and returns its exit status. It is in a session of its own, where
/// it cannot type into the caller's terminal, so the terminal's signals are passed on.
pub fn attend(launch: Launch) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (started, group) = watch::channel(None::<Group>);
        for kind in
            FORWARDED.into_iter().filter(|kind| *kind != Signal::HUP || !host::ignores_hangups())
        {
            let (mut heard, mut group) =
                (signal(SignalKind::from_raw(kind.as_raw()))?, group.clone());
            tokio::spawn(async move {
                let Ok(Some(group)) = group.wait_for(Option::is_some).await.map(|group| *group)
                else {
                    return;
                };
                while heard.recv().await.is_some() {
                    forward(kind, group);
                }
            });
        }
        blocking(move || launch.run(|group| _ = started.send(Some(group)))).await
    })
}

fn forward(signal: Signal, group: Group) {
    if signal == Signal::TSTP {
        // The kernel drops this signal for a group that no shell controls.
        group.signal(Signal::STOP);
        let _ = kill_process(getpid(), Signal::STOP);
        group.signal(Signal::CONT);
    } else {
        group.signal(signal);
    }
}
