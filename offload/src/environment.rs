//! What a job keeps of its caller's surroundings.
//!
//! A job sees only the variables that compilers and linkers read. The rest, such as `MAKEFLAGS` or
//! a recipe's release number, would spoil its key and could not change its result.

use std::collections::BTreeMap;

use hbuild_core::nested::{Aliases, Caller};

const NAMES: [&str; 17] = [
    "COMPILER_PATH",
    "COMPRESSED_BUNDLE_FORMAT_VERSION",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "C_INCLUDE_PATH",
    "DEPENDENCIES_OUTPUT",
    "GNUTARGET",
    "LANG",
    "LANGUAGE",
    "LDEMULATION",
    "LIBRARY_PATH",
    "OBJCPLUS_INCLUDE_PATH",
    "OBJC_INCLUDE_PATH",
    "PATH",
    "SOURCE_DATE_EPOCH",
    "SUNPRO_DEPENDENCIES",
    "TZ",
];
const PREFIXES: [&str; 14] = [
    "AMD_",
    "CCC_",
    "CLANG_",
    "COLLECT_",
    "CUDA_",
    "DEB_BUILD_",
    "GCC_",
    "HIP_",
    "LC_",
    "LD_",
    "LLD_",
    "LLVM_",
    "OFFLOAD_",
    "ROCM_",
];

/// The environment of the caller's jobs. With `everything`, only what names a place or a job
/// count is left out.
pub fn variables(caller: &Caller, aliases: &Aliases, everything: bool) -> BTreeMap<String, String> {
    let keep = |name: &str, value: &str| match name {
        // Debug information names the directory by this, if it is another way to the same one.
        "PWD" => value != caller.cwd,
        "HBUILD_JOBS" | "MAKEFLAGS" | "MFLAGS" | "TMPDIR" => false,
        _ => {
            everything
                || NAMES.contains(&name)
                || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        }
    };
    let kept = caller.env.iter().filter(|(name, value)| keep(name, value));
    kept.map(|(name, value)| (name.clone(), aliases.fix(value))).collect()
}

/// Fixed names for the random folder and program of a CMake trial compile.
pub fn aliases(cwd: &str, args: &[String]) -> Aliases {
    let mut aliases = Aliases::default();
    if !cwd.contains("/CMakeFiles/CMakeScratch/") && !cwd.contains("/CMakeFiles/CMakeTmp") {
        return aliases;
    }
    for (prefix, fixed) in [("TryCompile-", "TryCompile-hbuild"), ("cmTC_", "cmTC_trial")] {
        let found = [cwd].into_iter().chain(args.iter().map(String::as_str)).find_map(|text| {
            let name = text[text.find(prefix)?..].get(..fixed.len())?;
            name[prefix.len()..].chars().all(|c| c.is_ascii_alphanumeric()).then_some(name)
        });
        if let Some(random) = found {
            aliases.add(random, fixed);
        }
    }
    aliases
}
