//! Runs a call of nvcc as the commands of its plan, each a job of its own.
//!
//! nvcc names the whole list of targets to every run of the preprocessor, so those run again for a
//! new target. The compiler proper is keyed on the preprocessed text, which seldom changes with it.

#[cfg(test)]
mod fuzz;
mod plan;

use std::collections::BTreeMap;

use futures_util::FutureExt;
use hbuild_core::nested::{Caller, Handled, Job, Uncacheable};
use hbuild_core::tree::path;
use hbuild_core::{Entry, Result};

use self::plan::{Line, NvccPlan};
use crate::nvcc_call::NvccCall;
use crate::steps::{self, Files, Outcome, Pending};
use crate::temporary::TEMPORARY;
use crate::whole::Whole;
use crate::{
    environment, force_gpus, link_overflow, native, random_names, response_file, targets, unit_ids,
};

const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
/// Options files can name each other. Beyond this many, they are left to nvcc.
const MOST_OPTIONS_FILES: usize = 256;

/// Does what the call asks.
pub async fn handle(caller: &Caller) -> Result<Handled> {
    let mut given = caller.args.get(1..).unwrap_or_default().to_vec();
    let aliases = random_names::aliases(caller, &given).await?;
    let mut variables = caller.env.clone();
    variables.retain(|name, _| FLAG_VARIABLES.contains(&name.as_str()));
    let mut all = with_other_options(caller, &given, &variables).await?;
    if force_gpus::applies_to_nvcc(caller, &all) {
        given = without_targets(caller, given).await?;
        for flags in variables.values_mut() {
            *flags = NvccCall(words(flags).collect()).without_targets().0.join(" ");
        }
        all = all.without_targets();
    }
    let mut call = NvccCall::new(given.iter().map(|arg| aliases.fix(arg)).collect());
    all.0.iter_mut().for_each(|arg| *arg = aliases.fix(arg));
    if let Some(flag) = all.native() {
        return steps::refuse(caller, native::message(&flag)).await;
    }

    let takes_defaults = !all.names_targets() && all.takes_many_targets();
    let targets = if takes_defaults { targets::nvcc_flags(caller) } else { Vec::new() };
    call.0.extend(targets.clone());
    all.0.extend(targets.clone());
    if all.makes_device_code() {
        caller.note_targets(&call.title("whole"), &all.targets());
    }
    if call.reads_input() {
        caller.give_up(Uncacheable::Input);
    }

    let mut driver = Job {
        title: call.title("whole"),
        args: [caller.program.clone()].into_iter().chain(call.0.clone()).collect(),
        env: environment::variables(caller, &aliases, all.names_host_compiler()),
        outputs: call.outputs(),
        aliases: aliases.clone(),
        ..Job::default()
    };
    // nvcc itself needs these with the targets in them.
    driver.env.extend(variables);
    // nvcc lists its temporary folder, which would put all that is there into a key.
    steps::give_own_temp_folder(caller, &mut driver).await?;
    let mut cause = all.obstacle().filter(|_| all.has_work()).map(Whole::argument);
    if all.has_work() && cause.is_none() {
        let split = Split { caller, call: &call, driver: &driver, is_verbose: all.is_verbose() };
        let mut seed = None;
        if !all.has_own_seed() {
            let args = all.clone().without_targets().0;
            seed =
                Some(unit_ids::nvcc_seed(caller, &aliases, call.possible_sources(), &args).await?);
        }
        let (plan, seed) = match split.plan(seed.as_deref()).await? {
            // Before CUDA 12.9 nvcc has no such option.
            Err(Whole::NoPlan) if seed.is_some() => (split.plan(None).await?, None),
            // There, the `-forward-unknown-to-host-compiler` that CMake adds hands it to GCC.
            Ok(plan) if seed.as_ref().is_some_and(|seed| plan.gives_host_compiler(seed)) => {
                (split.plan(None).await?, None)
            }
            plan => (plan, seed),
        };
        let status = match plan {
            Ok(plan) => split.run(&plan).await?,
            Err(cause) => Err(cause),
        };
        match status {
            Ok(status) => return Ok(Handled::Exited(status)),
            Err(found) => cause = Some(found),
        }
        driver.args.extend(seed);
    }
    let title = driver.title.clone();
    if let Some(mut finished) = caller.run(driver).await? {
        if let Some(cause) = cause {
            cause.note(caller, &title);
        }
        link_overflow::explain(caller, &mut finished, Vec::new()).await?;
        return caller.deliver(&title, finished, &aliases).await.map(Handled::Exited);
    }
    let args = caller.args.iter().take(1).cloned().chain(given).chain(targets).collect();
    Ok(Handled::InPlace { title: call.title("uncached"), args })
}

fn words(flags: &str) -> impl Iterator<Item = String> {
    flags.split_whitespace().map(str::to_owned)
}

/// `given` without its targets. Options files that name some are replaced by their other options.
async fn without_targets(caller: &Caller, given: Vec<String>) -> Result<Vec<String>> {
    let call = NvccCall(given).without_targets();
    let expanded = with_other_options(caller, &call.0, &BTreeMap::new()).await?;
    match expanded.names_targets() {
        true => Ok(expanded.without_options_files().without_targets().0),
        false => Ok(call.0),
    }
}

/// A call with `given`, and with the options that nvcc takes from `variables` and from options files.
async fn with_other_options(
    caller: &Caller,
    given: &[String],
    variables: &BTreeMap<String, String>,
) -> Result<NvccCall> {
    let added =
        FLAG_VARIABLES.iter().filter_map(|name| variables.get(*name)).flat_map(|it| words(it));
    let mut all = NvccCall::new(given.iter().cloned().chain(added).collect());
    for position in 0..MOST_OPTIONS_FILES {
        let Some(file) = all.options_files().nth(position).map(str::to_owned) else { break };
        if let Some((_, Entry::File { digest, .. })) = caller.find(&file).await?
            && digest.size <= response_file::MOST_BYTES
        {
            all.0.extend(response_file::words(&steps::read_text(caller, digest).await?));
        }
    }
    Ok(all)
}

/// One call being split. `driver` is that call as a single job.
struct Split<'a> {
    caller: &'a Caller,
    call: &'a NvccCall,
    driver: &'a Job,
    is_verbose: bool,
}

impl Split<'_> {
    async fn plan(&self, seed: Option<&str>) -> Result<Result<NvccPlan, Whole>> {
        let mut job = Job { title: self.call.titled("scan".to_owned()), ..self.driver.clone() };
        let flags = ["--dryrun", "--keep", "--keep-dir", TEMPORARY];
        job.args.extend(flags.into_iter().chain(seed).map(str::to_owned));
        let asked = steps::ask(self.caller, job).await?;
        Ok(asked.ok_or(Whole::NoPlan).and_then(|(printed, _)| NvccPlan::parse(&printed)))
    }

    /// Returns the call's exit status, or why it cannot be split. Nothing has then been written
    /// or printed for the caller.
    async fn run(&self, plan: &NvccPlan) -> Result<Result<u8, Whole>> {
        let mut steps: Vec<Pending<'_>> = Vec::new();
        for (index, line) in plan.lines.iter().enumerate() {
            let producers =
                plan.producers(index).into_iter().map(|producer| steps[producer].clone()).collect();
            steps.push(self.step(plan, line, producers).boxed().shared());
        }
        if let Some(file) = &plan.dependency_file {
            steps.push(self.dependencies(file).boxed().shared());
        }
        steps::deliver_all(self.caller, &self.driver.aliases, &plan.warnings, steps).await
    }

    async fn step(
        &self,
        plan: &NvccPlan,
        line: &Line,
        producers: Vec<Pending<'_>>,
    ) -> Result<Outcome> {
        let made = match steps::files_of(producers).await? {
            Ok(made) => made,
            Err(outcome) => return Ok(outcome),
        };
        let (text, names) = line.fixed();
        let (renamed, others): (Files, Files) =
            made.into_iter().partition(|(file, _)| names.contains_key(file.as_str()));
        let mut files = if names.is_empty() { others } else { Files::new() };
        files
            .extend(renamed.into_iter().map(|(file, entry)| (names[file.as_str()].clone(), entry)));
        files.extend(self.driver.files.clone());

        // The flags for nvcc have had their effect, and often name all targets.
        let mut env = self.driver.env.clone();
        env.retain(|name, _| !FLAG_VARIABLES.contains(&name.as_str()));
        env.extend(self.caller.env.clone().into_iter().filter(|(name, _)| line.expands(name)));
        env.extend(plan.env.clone());
        let job = Job {
            title: line.title(&self.driver.title.subject),
            args: vec!["/bin/sh".to_owned(), "-c".to_owned(), text],
            env,
            outputs: line.product().map(str::to_owned).into_iter().collect(),
            files,
            aliases: self.driver.aliases.clone(),
            input: None,
        };

        let in_plan = |(name, entry): (String, Entry)| {
            let file =
                names.iter().find(|(_, fixed)| **fixed == name).map(|(file, _)| (*file).to_owned());
            (file.unwrap_or(name), entry)
        };
        let is_temporary = |name: &String, _: &mut Entry| path::below(TEMPORARY, name).is_some();
        let mut outcome = steps::run(self.caller, job, |it| {
            it.outputs.extract_if(.., is_temporary).map(in_plan).collect()
        })
        .await?;
        if self.is_verbose {
            outcome.announce(self.caller, &line.announcement).await?;
        }
        Ok(outcome)
    }

    /// nvcc gathers dependencies itself, in no command of the plan.
    async fn dependencies(&self, file: &str) -> Result<Outcome> {
        let Some(alone) = self.call.for_dependencies(file) else {
            return Ok(Outcome::Unsplittable(Whole::argument(file)));
        };
        let mut title = self.call.titled("preprocess".to_owned());
        title.subject += " (dependencies)";
        let job = Job {
            title,
            args: [self.caller.program.clone()].into_iter().chain(alone.0).collect(),
            outputs: vec![file.to_owned()],
            ..self.driver.clone()
        };
        steps::run(self.caller, job, |finished| {
            // The compile's own steps give the same warnings.
            finished.stderr.take_if(|_| finished.status == 0);
            Files::new()
        })
        .await
    }
}
