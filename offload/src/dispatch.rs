//! Chooses the way for one call of GCC or Clang.

use hbuild_core::Result;
use hbuild_core::nested::{Caller, Job};
use hbuild_core::tree::path;

use crate::call::{Call, is_job_count};
use crate::{environment, overflow, response_file, split};

/// Does what the call asks, and gives its exit status.
pub async fn handle(caller: &Caller) -> Result<u8> {
    let expanded = response_file::expand(caller).await?;
    let aliases = environment::aliases(&caller.cwd, &expanded);
    let kept: Vec<_> = expanded.iter().filter(|arg| !is_job_count(arg)).cloned().collect();
    let mut fixed: Vec<_> = kept.iter().map(|arg| aliases.fix(arg)).collect();
    let call = Call::read(&fixed);
    if call.needs_seed && !caller.program.contains("clang") {
        fixed.push(format!(
            "-frandom-seed={}",
            path::join(&aliases.fix(&caller.cwd), call.output.as_deref().unwrap_or_default())
        ));
    }
    if let Some(flag) = &call.native {
        return refuse_native(caller, flag).await;
    }

    // Response files are left to the compiler, unless something in them had to change.
    let (name, given) = caller.args.split_first().unwrap_or((&caller.program, &[]));
    let args = |program: &String, changed: &[String]| {
        [program]
            .into_iter()
            .chain(if changed == expanded { given } else { changed })
            .cloned()
            .collect()
    };
    // A driver takes its mode from its name, and a job's name is always its program's.
    if !call.reads_input && path::split(name).1 == path::split(&caller.program).1 {
        let mut job = Job {
            title: call.title(),
            args: args(&caller.program, &fixed),
            env: environment::variables(caller, &aliases, call.is_extended),
            outputs: call
                .output
                .iter()
                .chain(&call.dependency_file)
                .filter(|file| *file != "-")
                .cloned()
                .collect(),
            aliases: aliases.clone(),
            ..Job::default()
        };
        response_file::shorten(caller, &mut job).await?;
        if call.should_split()
            && let Some(status) = split::run(caller, &call, &job).await?
        {
            return Ok(status);
        }
        if let Some(status) = run_as_one(caller, job).await? {
            return Ok(status);
        }
    }
    caller.run_whole(&call.uncached_title(), args(name, &kept), call.reads_input).await
}

/// Runs a whole call as `job`, and gives its exit status, or nothing if it cannot be a job.
pub async fn run_as_one(caller: &Caller, job: Job) -> Result<Option<u8>> {
    let (title, aliases) = (job.title.clone(), job.aliases.clone());
    let Some(mut finished) = caller.run(job).await? else { return Ok(None) };
    overflow::explain(caller, &mut finished, Vec::new()).await?;
    caller.deliver(&title, finished, &aliases).await.map(Some)
}

/// Fails a call because `flag` asks about the builder's own processor or GPU.
pub async fn refuse_native(caller: &Caller, flag: &str) -> Result<u8> {
    let fix = "name the processor, or pass GPU targets with `hbuild --gfx` or `--sm`";
    let message =
        format!("hbuild: error: `{flag}` would make the result depend on this machine: {fix}\n");
    caller.say(message).await.map(|()| 1)
}
