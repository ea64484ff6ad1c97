//! Which steps may have read the variables that hold `--gfx`. Only those run again for a new list.

use std::io::Read;

use hbuild_core::Result;
use hbuild_core::tree::path;
use memchr::memmem;

/// The variables in which the rules give the list. Only the `cmake` rule's own scripts name the last.
pub const WATCHED: [&str; 5] =
    ["AMDGPU_TARGETS", "GPU_TARGETS", "HBUILD_GFX", "HCC_AMDGPU_TARGET", "HBUILD_CMAKE_TARGETS"];
/// One of these is in each of their names but the last, and in each of CMake's definitions in that one.
const NAMES: [&str; 3] = ["GPU_TARGET", "HBUILD_GFX", "HIP_ARCHITECTURES"];
/// Every action has this variable, so it is in any list of them all, such as `env` prints.
const ANY_VARIABLE: &str = "PERL_HASH_SEED";
const PIECE: u64 = 1 << 16;

/// Whether a step that opens the file at `at` may read the variables because of it.
pub fn are_named(at: &str, content: &mut dyn Read) -> Result<bool> {
    // The `cmake` rule passes the list to every project, so CMake's cache, log and messages always have
    // the names. It takes them out of the cache unless the project has used them.
    let name = path::split(at).1;
    if name.starts_with("CMakeCache.txt")
        || name == "CMakeConfigureLog.yaml"
        || at == "/tmp/hbuild-said"
    {
        return Ok(false);
    }
    let mut start = Vec::new();
    content.take(4).read_to_end(&mut start)?;
    // CMake's own program has the names of all its definitions, whatever a project does with them.
    let names: &[_] = if start == b"\x7fELF" { &WATCHED } else { &NAMES };
    holds(&mut start.chain(content), names)
}

/// Whether `content`, which a step has written, has a target from the variables `watched`, or all variables.
pub fn are_shown(watched: &str, content: &mut dyn Read) -> Result<bool> {
    let values = watched.lines().filter_map(|line| Some(line.split_once('=')?.1));
    let mut words: Vec<_> =
        values.flat_map(|value| value.split([',', ';', ':', ' ', '='])).collect();
    words.retain(|word| word.starts_with(char::is_alphanumeric) && !word.ends_with(['+', '-']));
    words.push(ANY_VARIABLE);
    words.sort_unstable();
    words.dedup();
    holds(content, &words)
}

fn holds(content: &mut dyn Read, words: &[&str]) -> Result<bool> {
    let longest = words.iter().map(|word| word.len()).max().unwrap_or(0);
    let mut window = Vec::new();
    while content.take(PIECE).read_to_end(&mut window)? > 0 {
        if words.iter().any(|word| memmem::find(&window, word.as_bytes()).is_some()) {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(longest));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_anywhere_in_a_file_that_could_use_it() {
        let far = format!("{}$HCC_AMDGPU_TARGET", " ".repeat(PIECE as usize - 8));
        for (at, content, expected) in [
            ("/build/src/Makefile", "A = $(GPU_TARGETS)", true),
            ("/build/src/Makefile", "A = $(TARGETS)", false),
            ("/build/src/go.sh", &far, true),
            ("/build/work/tool", "\x7fELF HBUILD_GFX", true),
            ("/usr/bin/tool", "\x7fELF HCC_AMDGPU_TARGET", true),
            ("/usr/bin/cmake", "\x7fELF CMAKE_HIP_ARCHITECTURES", false),
        ] {
            assert_eq!(are_named(at, &mut content.as_bytes()).unwrap(), expected, "{at}");
        }
    }

    #[test]
    fn a_target_or_a_list_of_all_variables_shows_a_use() {
        let watched =
            "HBUILD_GFX=gfx90a:xnack+,gfx1030\nHBUILD_CMAKE_TARGETS=-DGPU_TARGETS=gfx90a\n";
        for (content, expected) in
            [("for gfx90a", true), ("PERL_HASH_SEED=0", true), ("-DGPU_TARGETS gfx900", false)]
        {
            assert_eq!(are_shown(watched, &mut content.as_bytes()).unwrap(), expected, "{content}");
        }
    }
}
