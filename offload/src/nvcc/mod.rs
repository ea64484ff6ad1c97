//! Runs a call of nvcc as the commands of its plan, each a job of its own.
//!
//! nvcc names the whole list of targets to every run of the preprocessor, so those run again for a
//! new target. The compiler proper is keyed on the preprocessed text, which seldom changes with it.

mod call;
#[cfg(test)]
mod fuzz;
mod plan;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use hbuild_core::nested::{Caller, Job};
use hbuild_core::tree::path;
use hbuild_core::{Entry, Result};

use self::call::Call;
use self::plan::{Line, Plan};
use crate::steps::{self, Files, Outcome, Pending, TEMPORARY};
use crate::{dispatch, environment};

/// What nvcc itself reads from the environment, besides what all compilers do.
const VARIABLES: [&str; 5] =
    ["CUDAFE_FLAGS", "INCLUDES", "LIBRARIES", "PTXAS_FLAGS", "SYSTEM_INCLUDES"];
const FLAG_VARIABLES: [&str; 2] = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
/// The arguments for a call that names no GPU target, which the rules set from `--sm`.
const DEFAULT_TARGETS: &str = "HBUILD_NVCC_TARGETS";

/// Does what the call asks, and gives its exit status.
pub async fn handle(caller: &Caller) -> Result<u8> {
    let given = caller.args.get(1..).unwrap_or_default();
    let aliases = environment::aliases(&caller.cwd, given);
    let mut call = Call::new(given.iter().map(|arg| aliases.fix(arg)).collect());
    let added = FLAG_VARIABLES
        .iter()
        .filter_map(|name| caller.env.get(*name))
        .flat_map(|flags| flags.split_whitespace());
    let all = Call(call.0.iter().cloned().chain(added.map(str::to_owned)).collect());
    if let Some(flag) = all.native() {
        return dispatch::refuse_native(caller, &flag).await;
    }

    let targets = caller
        .env
        .get(DEFAULT_TARGETS)
        .filter(|_| !all.names_targets() && all.takes_many_targets());
    let targets: Vec<_> =
        targets.iter().flat_map(|flags| flags.split_whitespace()).map(str::to_owned).collect();
    call.0.extend(targets.clone());

    if !call.reads_input() {
        let mut driver = Job {
            title: call.title("whole"),
            args: [caller.program.clone()].into_iter().chain(call.0.clone()).collect(),
            env: environment::variables(caller, &aliases, false),
            outputs: call.outputs(),
            aliases: aliases.clone(),
            ..Job::default()
        };
        let is_own = |name: &str| name.starts_with("NVCC_") || VARIABLES.contains(&name);
        driver.env.extend(caller.env.clone().into_iter().filter(|(name, _)| is_own(name)));
        // nvcc lists its temporary folder, which would put all that is there into a key.
        steps::give_own_folder(caller, &mut driver).await?;
        if all.should_split() {
            let split = Split { caller, call: &call, driver: &driver };
            let seed = (!all.has_own_seed()).then(|| split.seed());
            let (plan, seed) = match split.plan(seed.as_deref()).await? {
                // Before CUDA 12.9 nvcc has no such option.
                None if seed.is_some() => (split.plan(None).await?, None),
                plan => (plan, seed),
            };
            if let Some(plan) = plan
                && let Some(status) = split.run(&plan).await?
            {
                return Ok(status);
            }
            driver.args.extend(seed);
        }
        if let Some(status) = dispatch::run_as_one(caller, driver).await? {
            return Ok(status);
        }
    }
    caller
        .run_whole(
            &call.title("uncached"),
            [caller.args.clone(), targets].concat(),
            call.reads_input(),
        )
        .await
}

/// One call being split. `driver` is that call as a single job.
struct Split<'a> {
    caller: &'a Caller,
    call: &'a Call,
    driver: &'a Job,
}

impl Split<'_> {
    /// Without a seed, a source that defines no external symbol has a process id and a time in the
    /// names of its others. Like HIP's ids, it depends on neither content nor targets.
    fn seed(&self) -> String {
        let cwd = self.driver.aliases.fix(&self.caller.cwd);
        let output = path::normalize(&path::join(&cwd, self.call.output().unwrap_or_default()));
        let hash =
            blake3::hash([self.caller.offload().namespace.as_str(), &output].join("\0").as_bytes());
        format!("--frandom-seed=0x{}", &hash.to_hex()[..8])
    }

    async fn plan(&self, seed: Option<&str>) -> Result<Option<Plan>> {
        let mut job = Job { title: self.call.titled("scan".to_owned()), ..self.driver.clone() };
        job.args.extend(
            ["--dryrun", "--keep", "--keep-dir", TEMPORARY]
                .into_iter()
                .chain(seed)
                .map(str::to_owned),
        );
        Ok(steps::ask(self.caller, job).await?.as_deref().and_then(Plan::parse))
    }

    /// Gives the call's exit status, or nothing if it cannot be split. The caller then has seen nothing.
    async fn run(&self, plan: &Plan) -> Result<Option<u8>> {
        let mut steps: Vec<Pending<'_>> = Vec::new();
        for (index, line) in plan.lines.iter().enumerate() {
            let producers =
                plan.producers(index).into_iter().map(|producer| steps[producer].clone()).collect();
            steps.push(self.step(plan, line, producers).boxed().shared());
        }
        if let Some(file) = &plan.dependency_file {
            steps.push(self.dependencies(file).boxed().shared());
        }
        steps::conclude(
            self.caller,
            &self.driver.aliases,
            &plan.warnings,
            try_join_all(steps).await?,
        )
        .await
    }

    async fn step(&self, plan: &Plan, line: &Line, producers: Vec<Pending<'_>>) -> Result<Outcome> {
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

        // Variables for nvcc have had their effect, and often name all targets.
        let mut env = self.driver.env.clone();
        env.retain(|name, _| !name.starts_with("NVCC_") && !name.starts_with("CUDA_"));
        env.extend(self.caller.env.clone().into_iter().filter(|(name, _)| line.expands(name)));
        env.extend(plan.env.clone());
        let job = Job {
            title: line.title(&self.driver.title.subject),
            args: vec!["/bin/sh".to_owned(), "-c".to_owned(), text],
            env,
            outputs: line.product().map(str::to_owned).into_iter().collect(),
            files,
            aliases: self.driver.aliases.clone(),
        };

        let title = job.title.clone();
        let Some(mut finished) = self.caller.run(job).await? else { return Ok(Outcome::Unfit) };
        let in_plan = |(name, entry): (String, Entry)| {
            let file =
                names.iter().find(|(_, fixed)| **fixed == name).map(|(file, _)| (*file).to_owned());
            (file.unwrap_or(name), entry)
        };
        let temporaries =
            finished.outputs.extract_if(.., |name, _| path::below(TEMPORARY, name).is_some());
        let files = temporaries.map(in_plan).collect();
        Ok(Outcome::Ended(title, Box::new(finished), files))
    }

    /// nvcc gathers dependencies itself, in no command of the plan.
    async fn dependencies(&self, file: &str) -> Result<Outcome> {
        let Some(alone) = self.call.for_dependencies(file) else { return Ok(Outcome::Unfit) };
        let title = self.call.titled("preprocess".to_owned());
        let job = Job {
            title: title.clone(),
            args: [self.caller.program.clone()].into_iter().chain(alone.0).collect(),
            outputs: vec![file.to_owned()],
            ..self.driver.clone()
        };
        let Some(mut finished) = self.caller.run(job).await? else { return Ok(Outcome::Unfit) };
        if finished.status == 0 {
            // The compile's own steps give the same warnings.
            finished.stderr = None;
        }
        Ok(Outcome::Ended(title, Box::new(finished), Files::new()))
    }
}
