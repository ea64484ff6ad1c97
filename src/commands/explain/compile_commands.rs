//! `hbuild compile-commands`: the compiler calls of some targets, with paths of the host.
//!
//! The targets' actions run once more, so that their calls are seen; the calls themselves are hits.

use std::path::PathBuf;
use std::sync::Arc;

use hbuild_core::{Error, Event, Listener, Op, Options, Result};
use hbuild_explain::compile_commands::{CallRecorder, TargetCalls, translate};
use hbuild_starlark_rules::Analysis;

use crate::commands::project::goals;
use crate::commands::{Context, Outcome, Project};
use crate::events::Both;
use crate::settings::cache::Access;
use crate::{outputs, ui};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Where to write it [default: compile_commands.json in the workspace's root]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Targets
    #[arg(value_name = "LABEL", required = true)]
    labels: Vec<String>,
}

pub async fn run(cx: &Context, args: Args) -> Result<Outcome> {
    if !cx.settings.engine.offload {
        return Err(Error::input("with `--no-offload`, hbuild sees no compiler calls")
            .with_hint("leave the flag out"));
    }
    let project = cx.blocking(move |cx| Project::load(cx, &args.labels)).await?;
    let cache = cx.open_cache(cx.cache_settings(Access::ReadWrite).await?).await?;
    let Analysis { graph, targets, .. } = project.analysis;
    let graph = Arc::new(graph);
    let nodes = targets.iter().map(|(_, node)| *node);
    let recorder = Arc::new(CallRecorder::default());
    let listener = Arc::new(Both(cx.events.clone(), recorder.clone()));
    let repeat = targets.iter().map(|(label, _)| label.to_string()).collect();
    let options = Options { repeat, ..cx.settings.engine.clone() };
    let engine = cx.engine_with(&cache, options, listener);
    let built = engine.build(graph.clone(), &goals(nodes.clone())).await;
    let mut entries = built.entries();
    cx.events.on(Event::UploadsPending(0));

    // An editor is most needed while the build is broken, so the calls up to a failure are kept.
    let calls = recorder.take(&graph, nodes);
    for node in calls.iter().flat_map(TargetCalls::inputs) {
        if let Some(entry) = &entries[node.index()]
            && !matches!(graph.op(node), Op::Source(_))
            && !cache.fetch(entry).await?
        {
            entries[node.index()] = None;
        }
    }
    cx.blocking(move |cx| {
        let root = &cx.settings.workspace()?.root;
        let copies = outputs::own_file(root, "compile:inputs", &*cx.events)?;
        let commands = translate(cache.store(), &graph, &entries, &calls, &copies)?;
        let mut outcome = Outcome::from(built.errors);
        if commands.is_empty() && outcome.errors.is_empty() {
            cx.warn("these targets called no GCC, Clang or nvcc on a source");
        }
        if !commands.is_empty() || outcome.errors.is_empty() {
            let file =
                args.output.map_or(Ok(root.join("compile_commands.json")), std::path::absolute)?;
            let json = serde_json::to_string_pretty(&commands).map_err(std::io::Error::from)?;
            fs_err::write(&file, json + "\n").map_err(|cause| Error::input(cause.to_string()))?;
            cx.say(&format!("Wrote {}", ui::count(commands.len(), "command")));
            outcome.folders.push(file);
        }
        Ok(outcome)
    })
    .await
}
