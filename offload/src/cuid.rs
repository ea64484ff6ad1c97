//! Compilation unit ids, which keep the device symbols of two HIP sources apart.
//!
//! Clang's own id hashes the whole command line, so a new GPU target would change every other
//! target's code. Ours depends only on the recipe, the source's path and the output's path. The
//! driver takes one id for a call, so it is given a placeholder that each source's id replaces.

use md5::{Digest, Md5};

/// The argument that the driver is given.
pub const PLACEHOLDER: &str = "-cuid=hbuild";

/// The argument for one source. Both paths are absolute.
pub fn argument(namespace: &str, source: &str, output: &str) -> String {
    format!(
        "-cuid={}",
        &blake3::hash([namespace, source, output].join("\0").as_bytes()).to_hex()[..16]
    )
}

/// Newer drivers name a device link's symbols after each source's id, in the assembly that embeds
/// the fat binary. Gives that assembly with the symbols of `arguments` for the placeholder's.
pub fn rename_symbols(script: &str, arguments: &[String]) -> String {
    let Some((first, others)) = arguments.split_first() else { return script.to_owned() };
    let mut script = script.to_owned();
    for prefix in ["__hip_fatbin_", "__hip_gpubin_handle_"] {
        let symbol = |argument: &str| format!("{prefix}{:x}", hash(argument));
        if script.contains(&symbol(PLACEHOLDER)) {
            script = script.replace(&symbol(PLACEHOLDER), &symbol(first));
            for other in others {
                script += &format!("  .globl {0}\n  .set {0},{1}\n", symbol(other), symbol(first));
            }
        }
    }
    script
}

/// The form that an id takes in a symbol: the low half of its MD5.
fn hash(argument: &str) -> u64 {
    u128::from_le_bytes(Md5::digest(argument.trim_start_matches("-cuid=")).into()) as u64
}
