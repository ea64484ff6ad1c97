//! Runs a HIP call as the steps of its driver's plan, each a job of its own.

pub mod plan;
pub mod tool;

use std::collections::BTreeMap;

use futures_util::FutureExt;
use hbuild_core::nested::{Caller, Finished, Job};
use hbuild_core::{Entry, Result};

use self::plan::ClangPlan;
use self::tool::{Tool, temporary};
use crate::call::Call;
use crate::steps::{self, Outcome, Pending};
use crate::{response_file, unit_ids};

/// One call being split. `driver` is that call as a single job.
struct Split<'a> {
    caller: &'a Caller,
    call: &'a Call,
    driver: &'a Job,
}

/// The driver's plan, if it is understood, and the job that gave it.
pub async fn plan(
    caller: &Caller,
    call: &Call,
    driver: &Job,
) -> Result<Option<(ClangPlan, Finished)>> {
    let asked = Split { caller, call, driver }.ask_driver(&["-###"]).await?;
    Ok(asked.and_then(|(printed, scan)| Some((ClangPlan::parse(&printed)?, scan))))
}

/// Returns the call's exit status, or `None` if it cannot be split. Nothing has then been written
/// or printed for the caller.
pub async fn run(
    caller: &Caller,
    call: &Call,
    driver: &Job,
    mut plan: ClangPlan,
) -> Result<Option<u8>> {
    let split = Split { caller, call, driver };
    let ids = split.assign_ids(&mut plan).await?;

    let mut steps: Vec<Pending<'_>> = Vec::new();
    for (index, tool) in plan.tools.iter().enumerate() {
        let producers =
            plan.producers(index).into_iter().map(|producer| steps[producer].clone()).collect();
        steps.push(split.step(tool, producers, &ids).boxed().shared());
    }
    steps::deliver_all(caller, &driver.aliases, &plan.warnings, steps).await
}

impl Split<'_> {
    /// What the driver prints with `flags`, which must keep it from running anything.
    async fn ask_driver(&self, flags: &[&str]) -> Result<Option<(String, Finished)>> {
        let mut job = Job { title: self.call.titled("scan".to_owned()), ..self.driver.clone() };
        let id =
            (self.call.compiles_hip && !self.call.has_own_cuid).then_some(unit_ids::PLACEHOLDER);
        // At the end, since `--driver-mode` and its kin must stay first.
        job.args.extend(flags.iter().copied().chain(id).map(str::to_owned));
        steps::ask(self.caller, job).await
    }

    /// Gives each source its id, and returns the ids.
    async fn assign_ids(&self, plan: &mut ClangPlan) -> Result<Vec<String>> {
        let mut by_source = BTreeMap::new();
        for tool in &mut plan.tools {
            let Some(position) = tool.args.iter().position(|arg| arg == unit_ids::PLACEHOLDER)
            else {
                continue;
            };
            let source = tool.source().unwrap_or_default().to_owned();
            if !by_source.contains_key(&source) {
                let aliases = &self.driver.aliases;
                let id =
                    unit_ids::cuid(self.caller, aliases, self.call, &source, plan.version).await?;
                by_source.insert(source.clone(), id);
            }
            tool.args[position].clone_from(&by_source[&source]);
        }
        Ok(by_source.into_values().collect())
    }

    async fn step(
        &self,
        tool: &Tool,
        producers: Vec<Pending<'_>>,
        ids: &[String],
    ) -> Result<Outcome> {
        let made = match steps::files_of(producers).await? {
            Ok(made) => made,
            Err(outcome) => return Ok(outcome),
        };
        let mut files = made.keys().map(String::as_str);
        let embedded = files.find(|file| file.ends_with(".hipfb") && tool.script().is_some());
        let names = tool.fixed_names(embedded.into_iter());
        let fix = |arg: &String| {
            temporary(arg).map_or(arg.clone(), |file| arg.replace(file, &names[file]))
        };
        let mut job = Job {
            title: tool.title(&self.driver.title.subject),
            args: tool.args.iter().map(fix).collect(),
            outputs: tool.outputs.iter().map(fix).collect(),
            files: names
                .iter()
                .filter_map(|(file, name)| Some((name.clone(), made.get(*file)?.clone())))
                .collect(),
            env: self.driver.env.clone(),
            aliases: self.driver.aliases.clone(),
            input: None,
        };
        if let Some(file) = tool.script() {
            let Some(script) = self.script(embedded.map(|file| names[file].as_str()), ids).await?
            else {
                return Ok(Outcome::Unsplittable);
            };
            job.files.insert(names[file].clone(), script);
        }
        response_file::shorten(self.caller, &mut job).await?;

        steps::run(self.caller, job, |finished| {
            let take = |(file, name): (&&str, &String)| {
                Some(((*file).to_owned(), finished.outputs.remove(name)?))
            };
            names.iter().filter_map(take).collect()
        })
        .await
    }

    /// The assembly file that embeds the fat binary at `embedded`. No command of the plan makes it:
    /// the driver does, from the objects' symbols. So the driver is asked to print it.
    async fn script(&self, embedded: Option<&str>, ids: &[String]) -> Result<Option<Entry>> {
        let asked = self.ask_driver(&["-fdriver-only", "-fhip-dump-offload-linker-script"]).await?;
        let Some((printed, _)) = asked else { return Ok(None) };
        // Directives are indented and labels end in a colon. The rest is comments and warnings.
        let is_assembly = |line: &&str| {
            line.starts_with("  .") || line.starts_with("__hip_") && line.ends_with(':')
        };
        let mut lines: Vec<_> = printed.lines().filter(is_assembly).collect();
        let embeds =
            Vec::from_iter((0..lines.len()).filter(|at| lines[*at].starts_with("  .incbin ")));
        let (&[position], Some(embedded)) = (&embeds[..], embedded) else { return Ok(None) };
        let embed = format!("  .incbin {}", response_file::quoted(embedded));
        lines[position] = &embed;
        let script = unit_ids::rename_symbols(&(lines.join("\n") + "\n"), ids);
        steps::text_file(self.caller, &script).await.map(Some)
    }
}
