//! Which files make a compiler use file times.

use std::io::Read;

use hbuild_core::Result;
use hbuild_core::nested::TimeUse;
use hbuild_core::tree::path;

/// How Clang's precompiled headers and modules start.
const PRECOMPILED: &[u8] = b"CPCH";
const TIMESTAMP: &str = "__TIMESTAMP__";
/// A file with a NUL among this many first bytes is no source, and is not read further.
const HEAD: u64 = 4096;

/// What the command `args` does with file times because it reads or writes `content`.
pub fn time_use(args: &[String], content: &mut dyn Read) -> Result<TimeUse> {
    let mut text = Vec::new();
    content.take(HEAD).read_to_end(&mut text)?;
    if text.contains(&0) {
        return Ok(if text.starts_with(PRECOMPILED) { TimeUse::Holds } else { TimeUse::None });
    }
    content.read_to_end(&mut text)?;
    let text = String::from_utf8_lossy(&text);
    // `-D__TIMESTAMP__=...` is how a build does away with the macro.
    let is_use = |after: &str| !after.starts_with('=');
    // Clang tells headers apart by their inodes alone.
    let is_clang = args.first().is_some_and(|program| path::split(program).1.contains("clang"));
    Ok(if text.split(TIMESTAMP).skip(1).any(is_use) {
        TimeUse::Asks
    } else if !is_clang
        && text.contains("once")
        && ["pragma", "_Pragma"].iter().any(|it| text.contains(it))
    {
        TimeUse::Compared
    } else {
        TimeUse::None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_what_depends_on_times() {
        for (program, content, expected) in [
            ("gcc", "int a;", TimeUse::None),
            ("gcc", "#  pragma once", TimeUse::Compared),
            ("clang-17", "#pragma once", TimeUse::None),
            ("gcc", "#pragma once\nchar *built = __TIMESTAMP__;", TimeUse::Asks),
            ("gcc", "gcc -D__TIMESTAMP__=\"never\"", TimeUse::None),
            ("gcc", "\x7fELF\0__TIMESTAMP__", TimeUse::None),
            ("clang", "CPCH\0", TimeUse::Holds),
        ] {
            let found = time_use(&[program.to_owned()], &mut content.as_bytes()).unwrap();
            assert_eq!(found, expected, "{content}");
        }
    }
}
