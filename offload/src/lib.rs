//! Turns compiler calls into cached actions, one per GPU target.
//!
//! A call is handled by the first of three strategies that fits it:
//!
//! 1. A compile or link of GPU code is *split*. The driver is asked for its *plan*, the commands
//!    that it would run (`clang -###`, `nvcc --dryrun`), and each becomes a cached job.
//! 2. Any other call is one cached job.
//! 3. A call that no key could describe runs in place, uncached.
//!
//! The strategy decides only how much is reused. Each runs the real compiler, and a job's inputs are
//! observed, so misreading a command line cannot give a stale result.

mod call;
mod clang;
mod direct_target;
mod dispatch;
mod drivers;
mod effective_options;
mod environment;
mod file_times;
mod force_gpus;
#[cfg(test)]
mod fuzz;
mod generators;
mod hipcc;
mod link_overflow;
mod lto_link;
mod native;
mod nvcc;
mod nvcc_call;
mod probes;
mod random_names;
mod remote_execution;
mod response_file;
mod stat_use;
mod steps;
mod target_variables;
mod targets;
mod temporary;
mod unit_ids;
mod unused_targets;
mod whole;

use std::collections::BTreeMap;
use std::io::Read;

use futures_util::future::BoxFuture;
use hbuild_core::nested::{
    Caller, Handled, Interceptor, KeyedEnv, PathAccess, ReadFile, TimeUse, Title, Tools,
};
use hbuild_core::{Digest, Result, Store};

use crate::drivers::Driver;
pub use crate::response_file::words as response_file_words;

/// The [`Interceptor`] for GCC, Clang and nvcc.
#[derive(Clone, Copy, Debug)]
pub struct Compilers;

/// The variables that make Clang ignore AMD's `-parallel-jobs` where hbuild does not intercept it.
/// The driver applies this edit to its own command line, and then skips the empty argument.
pub fn uncaught_env() -> BTreeMap<String, String> {
    [("CCC_OVERRIDE_OPTIONS".to_owned(), "# s/^-parallel-jobs=.*//".to_owned())].into()
}

impl Interceptor for Compilers {
    fn uncaught_env(&self) -> BTreeMap<String, String> {
        uncaught_env()
    }

    fn has_compilers(&self, store: &Store, toolchain: Digest) -> Result<bool> {
        drivers::has_any(store, toolchain)
    }

    fn is_compiler(&self, store: &Store, toolchain: Digest, real_path: &str) -> Result<bool> {
        drivers::is_driver(store, toolchain, real_path)
    }

    fn handle<'a>(&'a self, caller: &'a Caller) -> BoxFuture<'a, Result<Handled>> {
        Box::pin(async {
            match caller.generator.as_deref() {
                Some(hipcc::NAME) => return hipcc::handle(caller).await,
                Some(name) => return generators::handle(caller, name).await,
                None if hipcc::is_expanded(caller) => return hipcc::print(caller).await,
                None => {}
            }
            match Driver::of(caller).await? {
                Driver::Nvcc => nvcc::handle(caller).await,
                driver => dispatch::handle(caller, driver).await,
            }
        })
    }

    fn generator(
        &self,
        named: &[String],
        paths: [&str; 2],
        args: &[String],
        is_installed: &dyn Fn(&str) -> bool,
    ) -> Option<String> {
        match hipcc::is_caught(paths[1], args, is_installed) {
            true => Some(hipcc::NAME.to_owned()),
            // Its compiles are cached anyway.
            false => generators::name(named, paths, args).filter(|name| name != hipcc::NAME),
        }
    }

    fn is_refusal(&self, status: u8, messages: &str) -> bool {
        probes::is_refusal(status, messages)
    }

    fn trim_env(
        &self,
        env: &mut BTreeMap<String, String>,
        store: &Store,
        toolchain: Option<Digest>,
    ) -> Result<()> {
        unused_targets::drop_unused_targets(env, store, toolchain)
    }

    fn is_probe(&self, env: &BTreeMap<String, String>, title: &Title) -> bool {
        probes::is_probe(env, title)
    }

    fn is_heavy(&self, title: &Title) -> bool {
        remote_execution::is_heavy(title)
    }
}

impl Tools for Compilers {
    fn named_paths(&self, args: &[String], read: &mut ReadFile<'_>) -> Result<Vec<String>> {
        remote_execution::named_paths(args, read)
    }

    fn refusal(&self, args: &[String]) -> Option<String> {
        native::refusal(args)
    }

    fn time_use(&self, args: &[String], content: &mut dyn Read) -> Result<TimeUse> {
        file_times::time_use(args, content)
    }

    fn stat_use(&self, program: &str, args: &dyn Fn() -> Vec<String>) -> PathAccess {
        stat_use::of(program, args)
    }

    fn runs_scripts(&self, program: &str) -> bool {
        stat_use::is_cmake(program)
    }

    fn script_uses_stat(&self, text: &[u8]) -> bool {
        stat_use::is_used_by(text)
    }

    fn keyed_env(&self, env: &BTreeMap<String, String>) -> KeyedEnv {
        environment::keyed(env)
    }

    fn names_watched(&self, path: &str, content: &mut dyn Read) -> Result<bool> {
        target_variables::are_named(path, content)
    }

    fn shows_watched(&self, watched: &str, content: &mut dyn Read) -> Result<bool> {
        target_variables::are_shown(watched, content)
    }

    fn is_seldom_read(&self, name: &str) -> bool {
        remote_execution::is_seldom_read(name)
    }
}
