//! Runs a call of Clang that has device code as the steps of its driver's plan, each a job of its own.

mod arch_list;
mod linker_wrapper;
pub mod plan;
pub mod tool;
mod wrapper_plan;

use std::collections::BTreeMap;

use futures_util::FutureExt;
use hbuild_core::nested::{Caller, Finished, Job};
use hbuild_core::{Entry, Result};

use self::plan::ClangPlan;
use self::tool::{FixedNames, Tool, with_fixed_name};
use crate::call::Call;
use crate::steps::{self, Files, Outcome, Pending};
use crate::whole::Whole;
use crate::{response_file, unit_ids};

/// One call being split. `driver` is that call as a single job.
struct Split<'a> {
    caller: &'a Caller,
    call: &'a Call,
    driver: &'a Job,
}

/// The driver's plan, and the job that gave it.
pub async fn plan(
    caller: &Caller,
    call: &Call,
    driver: &Job,
) -> Result<Result<(ClangPlan, Finished), Whole>> {
    let Some((printed, scan)) = Split { caller, call, driver }.ask_driver(&["-###"]).await? else {
        return Ok(Err(Whole::NoPlan));
    };
    Ok(ClangPlan::parse(&printed).map(|plan| (plan, scan)))
}

/// Returns the call's exit status, or why it cannot be split. Nothing has then been written or printed
/// for the caller.
pub async fn run(
    caller: &Caller,
    call: &Call,
    driver: &Job,
    mut plan: ClangPlan,
) -> Result<Result<u8, Whole>> {
    let split = Split { caller, call, driver };
    let ids = split.assign_ids(&mut plan).await?;

    let mut steps: Vec<Pending<'_>> = Vec::new();
    for (index, tool) in plan.tools.iter().enumerate() {
        let producers =
            plan.producers(index).into_iter().map(|producer| steps[producer].clone()).collect();
        steps.push(split.step(&plan, tool, producers, &ids).boxed().shared());
    }
    let messages = if call.is_verbose { &plan.verbose_messages } else { &plan.warnings };
    steps::deliver_all(caller, &driver.aliases, messages, steps).await
}

impl Split<'_> {
    /// What the driver prints with `flags`, which must keep it from running anything.
    async fn ask_driver(&self, flags: &[&str]) -> Result<Option<(String, Finished)>> {
        let mut job = Job { title: self.call.titled("scan".to_owned()), ..self.driver.clone() };
        let id = self.call.needs_cuid().then_some(unit_ids::PLACEHOLDER);
        // At the end, since `--driver-mode` and its kin must stay first.
        job.args.extend(flags.iter().copied().chain(id).map(str::to_owned));
        steps::ask(self.caller, job).await
    }

    /// Gives each source its id, and returns the ids.
    async fn assign_ids(&self, plan: &mut ClangPlan) -> Result<Vec<String>> {
        let mut by_source = BTreeMap::new();
        for index in 0..plan.tools.len() {
            let args = &plan.tools[index].args;
            let Some(position) = args.iter().position(|arg| arg == unit_ids::PLACEHOLDER) else {
                continue;
            };
            let source = plan.source(index).unwrap_or_default().to_owned();
            if !by_source.contains_key(&source) {
                let aliases = &self.driver.aliases;
                let id =
                    unit_ids::cuid(self.caller, aliases, self.call, &source, plan.version).await?;
                by_source.insert(source.clone(), id);
            }
            plan.tools[index].args[position].clone_from(&by_source[&source]);
        }
        Ok(by_source.into_values().collect())
    }

    async fn step(
        &self,
        plan: &ClangPlan,
        tool: &Tool,
        producers: Vec<Pending<'_>>,
        ids: &[String],
    ) -> Result<Outcome> {
        let mut made = match steps::files_of(producers).await? {
            Ok(made) => made,
            Err(outcome) => return Ok(outcome),
        };
        let mut files = made.keys();
        let embedded = files.find(|file| file.ends_with(".hipfb") && tool.script().is_some());
        let embedded = embedded.cloned();
        let names = tool.fixed_names(embedded.as_deref().into_iter());
        if let Some(file) = tool.script() {
            let embedded = embedded.as_deref().map(|file| names[file].as_str());
            let Some(script) = self.script(embedded, ids).await? else {
                return Ok(Outcome::Unsplittable(Whole::argument(file)));
            };
            made.insert(file.to_owned(), script);
        }

        let job = self.job(tool, &names, &made).await?;
        let mut outcome = match tool.is_linker_wrapper() {
            true => linker_wrapper::run(self, tool, &names, job, plan.version).await?,
            false => self.run(tool, &names, job).await?,
        };
        if self.call.is_verbose {
            let args = tool.args.iter().map(|arg| with_fixed_name(arg, &names));
            outcome.announce(self.caller, &plan::as_verbose(args)).await?;
        }
        Ok(outcome)
    }

    /// `tool` as a job, which is given those of the temporary files in `made` that it names.
    async fn job(&self, tool: &Tool, names: &FixedNames<'_>, made: &Files) -> Result<Job> {
        let fix = |arg: &String| with_fixed_name(arg, names);
        let given = |(file, name): (&&str, &String)| Some((name.clone(), made.get(*file)?.clone()));
        let mut job = Job {
            title: tool.title(&self.driver.title.subject),
            args: tool.args.iter().map(fix).collect(),
            outputs: tool.outputs.iter().map(fix).collect(),
            files: names.iter().filter_map(given).collect(),
            env: self.driver.env.clone(),
            aliases: self.driver.aliases.clone(),
            input: None,
        };
        if tool.uses_file_ids() {
            unit_ids::fix_file_ids(self.caller, &mut job);
        }
        arch_list::narrow(self.caller, &mut job).await?;
        response_file::shorten(self.caller, &mut job).await?;
        Ok(job)
    }

    /// Runs the `job` of `tool`, and keeps its temporary files from the caller.
    async fn run(&self, tool: &Tool, names: &FixedNames<'_>, job: Job) -> Result<Outcome> {
        let take = |finished: &mut Finished| {
            let take = |(file, name): (&&str, &String)| {
                Some(((*file).to_owned(), finished.outputs.remove(name)?))
            };
            let files = names.iter().filter_map(take).collect();
            // Side files are named after temporary ones, as `a.out_dwo/0.dwo` is after `a.out`.
            finished.outputs.retain(|at, _| !names.values().any(|name| at.starts_with(name)));
            files
        };
        let outcome = steps::run(self.caller, job, take).await?;
        // Later steps take a file from its producer, so they would miss a change made in place.
        let changed = tool.temporary_inputs().find(|input| outcome.has_made(input));
        Ok(changed.map_or(outcome, |file| Outcome::Unsplittable(Whole::argument(file))))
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
