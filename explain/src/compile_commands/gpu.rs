//! What clangd needs besides a compiler's own options to read GPU code. It is seldom of the toolchain's
//! version of Clang, and looks for ROCm and CUDA on the host.

/// The folder of [`STAND_INS`], as if the sandbox had it.
pub const STAND_IN_FOLDER: &str = "/build/hbuild/for-clangd";
/// Headers that Clang includes in each CUDA file. A toolkit without cuRAND lacks the first, and CUDA 13 the
/// second. Empty files are searched last in their place.
pub const STAND_INS: [&str; 2] = ["curand_mtgp32_kernel.h", "texture_fetch_functions.h"];

/// The options to add to `args`, with paths of the sandbox. `has` says whether that has a path.
pub fn options(args: &[String], has: impl Fn(&str) -> bool) -> Vec<String> {
    let is_in = |language: &str, ending: &str| {
        let named = args.windows(2).rfind(|pair| pair[0] == "-x").map(|pair| pair[1].as_str());
        let named = named.or_else(|| args.iter().rev().find_map(|word| word.strip_prefix("-x")));
        named.map_or_else(|| args.iter().any(|word| word.ends_with(ending)), |it| it == language)
    };
    let lacks = |option: &str| !args.iter().any(|word| word.starts_with(option));
    let mut options = Vec::new();
    if is_in("hip", ".hip") {
        let prefixes = ["/usr", "/opt/rocm"].into_iter();
        let mut prefixes = prefixes.filter(|it| has(&format!("{it}/include/hip/hip_runtime.h")));
        options.extend(
            prefixes.next().filter(|_| lacks("--rocm-path")).map(|it| format!("--rocm-path={it}")),
        );
    } else if is_in("cuda", ".cu") {
        options.extend(lacks("--cuda-path").then(|| "--cuda-path=/usr/local/cuda".to_owned()));
        options.extend(["--no-cuda-version-check", "-Wno-unknown-cuda-version"].map(str::to_owned));
        options.extend(["-Xclang", "-fcuda-allow-variadic-functions"].map(str::to_owned));
        options.push(format!("-idirafter{STAND_IN_FOLDER}"));
    } else {
        return options;
    }
    // This is the default of every GPU compiler since 2023, but not of an older clangd.
    options.extend(lacks("-std=").then(|| "-std=gnu++17".to_owned()));
    // clangd reads a file once, where the compiler has a pass for each target. The host's sees all code.
    options.extend(["--cuda-host-only", "-nogpulib"].map(str::to_owned));
    options
}
