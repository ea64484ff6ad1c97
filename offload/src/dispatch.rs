//! Handles one call of GCC or Clang: settles its GPU targets, and then runs it split, whole or in place.

use hbuild_core::Result;
use hbuild_core::nested::{Aliases, Caller, Finished, Handled, Job, Uncacheable};
use hbuild_core::tree::path;

use crate::call::{Call, is_job_count};
use crate::drivers::Driver;
use crate::steps::refuse;
use crate::whole::Whole;
use crate::{
    clang, effective_options, environment, force_gpus, link_overflow, lto_link, native,
    random_names, response_file, targets, unit_ids,
};

/// One call, as the caller made it.
struct Request<'a> {
    caller: &'a Caller,
    driver: Driver,
    /// Its arguments after the program's name, with response files expanded.
    expanded: Vec<String>,
    aliases: Aliases,
}

/// Does what the call asks.
pub async fn handle(caller: &Caller, driver: Driver) -> Result<Handled> {
    let expanded = response_file::expand(caller).await?;
    if let Some(link) = caller.is_by_hand().then(|| Call::read(&expanded))
        && link.only_links_host_code()
        && !caller.is_trial(&link.title())
        && !expanded.iter().any(|arg| is_job_count(arg))
    {
        caller.give_up(Uncacheable::ByHand);
        return Ok(Handled::InPlace { title: link.uncached_title(), args: caller.args.clone() });
    }
    let aliases = random_names::aliases(caller, &expanded).await?;
    let mut args: Vec<_> = expanded.iter().filter(|arg| !is_job_count(arg)).cloned().collect();
    let request = Request { caller, driver, expanded, aliases };
    let mut call = request.read(&args);
    if driver == Driver::Clang && force_gpus::clang(caller, &call, &mut args) {
        call = request.read(&args);
    }

    let language = call.gpu_language().filter(|_| driver == Driver::Clang);
    let is_open = language.is_some() && targets::are_left_open(&args);
    let has_asked = is_open || effective_options::are_named(caller, &args);
    let mut all_options = args.clone();
    if has_asked {
        all_options.extend(request.options_in_effect(&call).await?);
    }
    if has_asked
        && driver == Driver::Clang
        && force_gpus::hidden_targets(caller, &call, &all_options, &mut args)
    {
        call = request.read(&args);
        all_options.retain(|option| !targets::is_option(option));
        all_options.extend(args.iter().filter(|arg| targets::is_option(arg)).cloned());
    }
    if let Some(message) = native::refusal(&all_options) {
        return refuse(caller, message).await;
    }
    if let Some(language) = language {
        let title = call.title();
        let mut chosen = targets::named(&all_options);
        let is_open = targets::are_left_open(&all_options);
        if is_open {
            chosen = targets::defaults(caller, language, &title);
            args.extend(chosen.iter().map(|target| format!("--offload-arch={target}")));
            call = request.read(&args);
        }
        if call.makes_device_code() && (is_open || !chosen.is_empty()) {
            if let Some(message) = targets::refusal(caller, language, &title, &chosen) {
                return refuse(caller, message).await;
            }
            caller.note_targets(&title, &chosen);
        }
    }

    if let Some(handled) = request.run_cached(&call, has_asked).await? {
        return Ok(handled);
    }
    if !has_asked && let Some(message) = native::refusal(&request.options_in_effect(&call).await?) {
        return refuse(caller, message).await;
    }
    if let [seeded] = &request.with_seeds(&call).await?[..] {
        args = seeded.iter().map(|arg| request.aliases.restore(arg)).collect();
    }
    tracing::debug!(subject = call.title().subject, "the call cannot be cached, and runs in place");
    let name = caller.args.first().unwrap_or(&caller.program);
    Ok(Handled::InPlace { title: call.uncached_title(), args: request.command(name, &args) })
}

impl Request<'_> {
    /// The call with `args`, in which fixed names stand for the caller's random ones.
    fn read(&self, args: &[String]) -> Call {
        Call::read(&args.iter().map(|arg| self.aliases.fix(arg)).collect::<Vec<_>>())
    }

    /// `program` with `args`. Response files are left to it, unless something in them had to change.
    fn command(&self, program: &str, args: &[String]) -> Vec<String> {
        let given = self.caller.args.get(1..).unwrap_or_default();
        let args = if args == self.expanded { given } else { args };
        [program.to_owned()].into_iter().chain(args.iter().cloned()).collect()
    }

    /// `call` as one job, with `args` in place of its own.
    async fn job(&self, call: &Call, args: &[String]) -> Result<Job> {
        let mut job = Job {
            title: call.title(),
            args: self.command(&self.caller.program, args),
            env: environment::variables(self.caller, &self.aliases, call.runs_other_code),
            outputs: call.outputs(),
            aliases: self.aliases.clone(),
            ..Job::default()
        };
        response_file::shorten(self.caller, &mut job).await?;
        Ok(job)
    }

    /// The job that does all the work of `call`, with `args` in place of its own.
    async fn single_job(&self, call: &Call, mut args: Vec<String>) -> Result<Job> {
        let may_link_lto = self.driver == Driver::Gcc && call.runs_linker();
        if may_link_lto {
            lto_link::without_jobserver(self.caller, &mut args);
        }
        let mut job = self.job(call, &args).await?;
        if may_link_lto {
            lto_link::keep_make_apart(self.caller, &mut job).await?;
        } else if self.driver == Driver::Clang && call.uses_file_ids() {
            unit_ids::fix_file_ids(self.caller, &mut job);
        }
        Ok(job)
    }

    async fn options_in_effect(&self, call: &Call) -> Result<Vec<String>> {
        effective_options::in_effect(self.caller, self.driver, call, &self.job(call, &[]).await?)
            .await
    }

    /// The arguments of the calls that together do what `call` does. Where GCC needs a seed, each
    /// source gets a call of its own, since a call has only one seed.
    async fn with_seeds(&self, call: &Call) -> Result<Vec<Vec<String>>> {
        let unchanged = || Ok(vec![call.args.clone()]);
        let Some(parts) =
            call.by_source().filter(|_| self.driver == Driver::Gcc && call.needs_seed)
        else {
            return unchanged();
        };
        let mut seeded = Vec::new();
        for (source, mut args) in parts {
            let Some(seed) = unit_ids::gcc_seed(self.caller, &self.aliases, source, &args).await?
            else {
                return unchanged();
            };
            args.push(seed);
            seeded.push(args);
        }
        Ok(seeded)
    }

    /// Runs the call as cached jobs. Returns `None` if it cannot be cached, before anything is written
    /// or printed for the caller.
    ///
    /// `was_asked` is true if the driver's effective options have been checked for `-march=native`.
    /// If not, they are checked once a job is seen to have read a configuration or specs file.
    async fn run_cached(&self, call: &Call, was_asked: bool) -> Result<Option<Handled>> {
        let caller = self.caller;
        let input = if call.reads_input { caller.input().await? } else { None };
        if call.reads_input && input.is_none() {
            caller.give_up(Uncacheable::Input);
        }
        // A driver takes its mode from its name, and a job's name is always its program's.
        let program = path::split(&caller.program).1;
        if caller.args.first().is_some_and(|name| path::split(name).1 != program) {
            caller.give_up(Uncacheable::Other);
        }
        let refusal = async |finished: &Finished| -> Result<Option<String>> {
            if was_asked || !effective_options::were_found(caller, finished).await? {
                return Ok(None);
            }
            Ok(native::refusal(&self.options_in_effect(call).await?))
        };

        let mut cause = None;
        if self.driver == Driver::Clang && call.may_have_device_work() {
            let whole = self.job(call, &call.args).await?;
            let planned = match call.obstacle() {
                Some(flag) => Err(Whole::argument(flag)),
                None => clang::plan(caller, call, &whole).await?,
            };
            match planned {
                Ok((plan, scan)) if call.has_device_work() || plan.has_linker_wrapper() => {
                    if let Some(message) = refusal(&scan).await? {
                        return refuse(caller, message).await.map(Some);
                    }
                    match clang::run(caller, call, &whole, plan).await? {
                        Ok(status) => return Ok(Some(Handled::Exited(status))),
                        Err(found) => cause = Some(found),
                    }
                }
                other => cause = other.err().filter(|_| call.has_device_work()),
            }
        }
        let mut results = Vec::new();
        for args in self.with_seeds(call).await? {
            let job = Job { input, ..self.single_job(call, args).await? };
            let Some(finished) = caller.run(job).await? else {
                return Ok(None);
            };
            if let Some(message) = refusal(&finished).await? {
                return refuse(caller, message).await.map(Some);
            }
            results.push(finished);
        }
        if let Some(cause) = cause {
            cause.note(caller, &call.title());
        }
        let mut status = 0;
        for mut finished in results {
            link_overflow::explain(caller, &mut finished, Vec::new()).await?;
            status = status.max(caller.deliver(&call.title(), finished, &self.aliases).await?);
        }
        Ok(Some(Handled::Exited(status)))
    }
}
