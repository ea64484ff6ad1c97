//! The variables of a job.
//!
//! A job sees every variable of its caller, and they are all in its key, but for those that are known
//! to be harmless: they change between builds, and no compiler's result depends on them.

use std::collections::BTreeMap;

use hbuild_core::nested::{Aliases, Caller, KeyedEnv};
use hbuild_core::tree::path;

use crate::call::is_job_count;
use crate::nvcc_call::NvccCall;
use crate::{target_variables, targets};

const JOB_COUNTS: [&str; 6] = [
    "CARGO_BUILD_JOBS",
    "CARGO_MAKEFLAGS",
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "CTEST_PARALLEL_LEVEL",
    "HBUILD_JOBS",
    "MAX_JOBS",
];
/// What make, the shell and fakeroot note for themselves.
const BOOKKEEPING: [&str; 13] = [
    "FAKEROOTKEY",
    "GNUMAKEFLAGS",
    "MAKEFILES",
    "MAKEFLAGS",
    "MAKELEVEL",
    "MAKEOVERRIDES",
    "MAKE_RESTARTS",
    "MAKE_TERMERR",
    "MAKE_TERMOUT",
    "MFLAGS",
    "OLDPWD",
    "SHLVL",
    "_",
];
/// The lists of targets that the rules set. They reach a compiler as arguments, if at all.
const TARGET_LISTS: [&str; 4] =
    ["AMDGPU_TARGETS", "GPU_TARGETS", "HCC_AMDGPU_TARGET", "NVCC_GENCODE"];
/// Where to put temporary files. A job has a `/tmp` of its own.
const TEMPORARY_FOLDERS: [&str; 4] = ["TEMP", "TEMPDIR", "TMP", "TMPDIR"];

/// The environment of the caller's jobs. `runs_other_code` is true for a call with a plugin or
/// a wrapper, which may read variables that no compiler does.
pub fn variables(
    caller: &Caller,
    aliases: &Aliases,
    runs_other_code: bool,
) -> BTreeMap<String, String> {
    let kept = |(name, value): (&String, &String)| {
        let value = for_job(name, value, &caller.cwd, runs_other_code)?;
        Some((name.clone(), aliases.fix(&value)))
    };
    caller.env.iter().filter_map(kept).collect()
}

/// The value that a job in `cwd` gets for a variable.
fn for_job(name: &str, value: &str, cwd: &str, runs_other_code: bool) -> Option<String> {
    let is_harmless =
        [&JOB_COUNTS[..], &BOOKKEEPING, &TARGET_LISTS].iter().any(|it| it.contains(&name));
    match name {
        _ if is_harmless || name.starts_with("HBUILD_") => None,
        // It matters only if it leads to `cwd` through a symlink: debug information then records it.
        // `make -C` leaves it at a folder above, which compilers ignore.
        "PWD" if path::below(value, cwd).is_some() => None,
        // A genrule's list of sources. Adding one must not change the keys of the other compiles.
        "SRCS" if !runs_other_code => None,
        _ if TEMPORARY_FOLDERS.contains(&name) => Some("/tmp".to_owned()),
        // make exports `CXXFLAGS` and its kin with all that a Makefile has added to them.
        _ if name.contains("FLAGS") => Some(without_targets_and_job_counts(value)),
        _ => Some(value.to_owned()),
    }
}

fn without_targets_and_job_counts(flags: &str) -> String {
    let words: Vec<_> = flags.split(' ').map(str::to_owned).collect();
    let mut kept = NvccCall::new(words.clone()).without_targets().0;
    kept.retain(|word| !targets::is_option(word) && !is_job_count(word));
    if kept.len() < words.len() {
        kept.retain(|word| !word.is_empty());
    }
    kept.join(" ")
}

/// The environment of a generator's job, which may read any variable. It has no way to make's jobserver.
pub fn for_generator(env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut env = env.clone();
    // These tell only which shells the build was started through.
    env.retain(|name, _| !matches!(name.as_str(), "_" | "SHLVL"));
    for name in ["MAKEFLAGS", "MFLAGS"] {
        if let Some(flags) = env.get_mut(name) {
            let is_about_jobs =
                |word: &&str| word.starts_with("-j") || word.starts_with("--jobserver-");
            *flags =
                flags.split(' ').filter(|word| !is_about_jobs(word)).collect::<Vec<_>>().join(" ");
        }
    }
    env
}

/// How the variables of an action or a generator count.
pub fn keyed(env: &BTreeMap<String, String>) -> KeyedEnv {
    let mut sorted = KeyedEnv::default();
    // hbuild adds its own count to an action once that has its key. Any count that is here without it
    // is the user's own setting.
    let is_running = env.contains_key("HBUILD_JOBS");
    for (name, value) in
        env.iter().filter(|(name, _)| !(is_running && JOB_COUNTS.contains(&name.as_str())))
    {
        let is_watched = target_variables::WATCHED.contains(&name.as_str());
        if is_watched {
            sorted.watched += &format!("{name}={value}\n");
        }
        sorted.keyed.insert(name.clone(), if is_watched { String::new() } else { value.clone() });
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::for_job;

    #[test]
    fn only_what_is_known_to_be_harmless_is_dropped() {
        for (name, value, expected) in [
            ("ELF_PACKAGE_METADATA", "{}", Some("{}")),
            ("NEVER_HEARD_OF", "a  b", Some("a  b")),
            ("MAKEFLAGS", "-j4", None),
            ("HBUILD_GFX", "gfx90a", None),
            ("PWD", "/build", None),
            ("PWD", "/", None),
            ("PWD", "/link", Some("/link")),
            ("TMPDIR", "/tmp/tmp.a1b2", Some("/tmp")),
            ("CFLAGS", " -O2  -g", Some(" -O2  -g")),
            ("CXXFLAGS", "-O2 --offload-arch=gfx90a  -parallel-jobs=4 -g", Some("-O2 -g")),
            ("NVCCFLAGS", "-gencode arch=compute_80,code=sm_80 -O3 -t 8", Some("-O3")),
        ] {
            assert_eq!(for_job(name, value, "/build", false).as_deref(), expected, "{name}");
        }
    }
}
