//! Finds the headers that a project's sources cannot do without, and that the project does not have itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hbuild_core::tree::path;

use super::text::start_of;

/// Sources are read up to this size.
const MAX_SOURCE: u64 = 32 << 10;
/// A header in quotes is the project's own or a generated one, unless its name starts like that of a GPU library.
const GPU_LIBRARIES: [&str; 6] = ["cu", "hip", "nccl", "nv", "rccl", "roc"];
/// No compiler for AMD's GPUs defines these.
pub const NVIDIAS_MACROS: [&str; 3] = ["__CUDACC__", "__HIP_PLATFORM_NVIDIA__", "__NVCC__"];

/// The files of a project by their last names. A template such as `config.h.in` counts for what is made of it.
#[derive(Default)]
pub struct Files(BTreeMap<String, Vec<PathBuf>>);

impl Files {
    pub fn add(&mut self, name: &str, path: &Path) {
        let name = name.trim_end_matches(".in").trim_end_matches(".cmake");
        self.0.entry(name.to_owned()).or_default().push(path.to_owned());
    }

    /// The outside headers that `sources` include under no condition, themselves or through the project's headers.
    /// A test of a macro in `undefined` is no condition, since its outcome is known.
    pub fn outside_headers<'a>(
        &self,
        sources: impl Iterator<Item = &'a str>,
        undefined: &[&str],
    ) -> BTreeSet<String> {
        let mut pending =
            Vec::from_iter(sources.filter_map(|source| self.find(source, Path::new(""))));
        let mut seen = BTreeSet::new();
        let mut outside = BTreeSet::new();
        while let Some(file) = pending.pop() {
            if !seen.insert(file) {
                continue;
            }
            for (header, is_quoted) in unconditional(&start_of(file, MAX_SOURCE), undefined) {
                match self.0.contains_key(path::split(header).1).then(|| self.find(header, file)) {
                    Some(own) => pending.extend(own),
                    None if is_quoted && !GPU_LIBRARIES.iter().any(|it| header.starts_with(it)) => {
                    }
                    None => _ = outside.insert(header.to_owned()),
                }
            }
        }
        outside
    }

    /// The paths of the sources below `folder`.
    pub fn sources(&self, folder: &Path) -> impl Iterator<Item = &str> {
        let sources =
            self.0.iter().filter(|(name, _)| is_source(name)).flat_map(|(_, paths)| paths);
        sources.filter(move |path| path.starts_with(folder)).filter_map(|path| path.to_str())
    }

    /// The file whose path ends most like `name`, and of those the nearest to `user`, unless several are alike.
    fn find(&self, name: &str, user: &Path) -> Option<&PathBuf> {
        let likeness = |file: &PathBuf| {
            let end =
                file.iter().rev().zip(Path::new(name).iter().rev()).take_while(|(a, b)| a == b);
            (end.count(), file.iter().zip(user).take_while(|(a, b)| a == b).count())
        };
        let files = self.0.get(path::split(name).1)?;
        let best = files.iter().max_by_key(|file| likeness(file))?;
        (files.iter().filter(|file| likeness(file) == likeness(best)).count() == 1).then_some(best)
    }
}

pub fn is_source(name: &str) -> bool {
    [".c", ".cc", ".cpp", ".cu", ".cxx", ".hip"].iter().any(|end| name.ends_with(end))
}

/// Whether the `#if` of `directive` holds, if it only tests a macro that is known to be `undefined`.
fn truth(directive: &str, undefined: &[&str]) -> Option<bool> {
    let words = directive.split([' ', '\t', '(', ')']).filter(|word| !word.is_empty());
    let words = Vec::from_iter(words.take_while(|word| !word.starts_with('/')));
    match words[..] {
        ["ifdef", name] | ["if", "defined", name] if undefined.contains(&name) => Some(false),
        ["ifndef", name] | ["if", "!defined", name] if undefined.contains(&name) => Some(true),
        _ => None,
    }
}

/// The headers that `source` includes whatever its options are, and whether each is in quotes.
fn unconditional<'a>(source: &'a str, undefined: &[&str]) -> Vec<(&'a str, bool)> {
    let directives = source.lines().filter_map(|line| Some(line.trim().strip_prefix('#')?.trim()));
    let directives = Vec::from_iter(directives);
    let has_guard = match directives[..] {
        [first, second, ..] => first.starts_with("ifndef") && second.starts_with("define"),
        _ => false,
    };
    // For each open `#if`, whether its current branch is taken, if that is known.
    let mut branches = Vec::<Option<bool>>::new();
    let mut headers = Vec::new();
    for directive in directives.into_iter().skip(has_guard.into()) {
        if directive.starts_with("if") {
            branches.push(truth(directive, undefined));
        } else if directive.starts_with("endif") {
            branches.pop();
        } else if let Some(last) = branches.last_mut().filter(|_| directive.starts_with("el")) {
            *last = last.filter(|_| directive.starts_with("else")).map(|was_taken| !was_taken);
        } else if let Some(rest) = directive.strip_prefix("include")
            && branches.iter().all(|is_taken| *is_taken == Some(true))
        {
            headers.extend(
                rest.split(['<', '>', '"']).nth(1).map(|it| (it, rest.trim().starts_with('"'))),
            );
        }
    }
    headers
}

#[cfg(test)]
mod tests {
    use super::unconditional;

    #[test]
    fn only_a_guard_is_no_condition() {
        let source = "#ifndef A_H\n#define A_H\n# include <a.h>\n#ifdef MPI\n#include <mpi.h>\n#else\n\
            #include <b.h>\n#endif\n  #include \"c.h\" // <d.h>\n#include MACRO\n#endif\n";
        assert_eq!(unconditional(source, &[]), [("a.h", false), ("c.h", true)]);
    }

    #[test]
    fn a_branch_for_the_other_vendor_is_no_condition() {
        let source = "#if defined(NV) // Theirs\n#include <a.h>\n#else\n#include <b.h>\n#endif\n\
            #ifdef NV\n#elif X\n#include <c.h>\n#else\n#include <d.h>\n#endif\n#ifndef NV\n#include <e.h>\n#endif";
        assert_eq!(unconditional(source, &["NV"]), [("b.h", false), ("e.h", false)]);
        assert_eq!(unconditional(source, &[]), []);
    }
}
