//! Recognizes a call of Clang whose `--target` is itself a GPU, so that it has no host side.
//!
//! Tensile assembles its kernels so, and the linker wrapper links so.

/// The GPU of such a call.
pub struct DirectTarget {
    /// Such as `gfx90a:xnack-`. A link need not name one.
    pub processor: Option<String>,
}

/// Whether a target triple is that of a GPU.
pub fn is_gpu(triple: &str) -> bool {
    ["amdgcn", "amdgpu", "nvptx", "spirv"].iter().any(|family| triple.starts_with(family))
}

/// The GPU that a call with `args` has as its target.
pub fn of(args: &[String]) -> Option<DirectTarget> {
    let last = |separate: &str, joined: &[&str]| {
        args.iter().enumerate().rev().find_map(|(at, arg)| match arg == separate {
            true => args.get(at + 1).map(String::as_str),
            false => joined.iter().find_map(|option| arg.strip_prefix(option)),
        })
    };
    let processor = last("-mcpu", &["-mcpu=", "-march="]).map(str::to_owned);
    is_gpu(last("-target", &["--target="])?).then_some(DirectTarget { processor })
}
