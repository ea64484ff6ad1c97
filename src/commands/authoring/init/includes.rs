//! Finds the headers that a project's sources cannot do without, and that the project does not have itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use hbuild_core::tree::path;

use super::text::start_of;

/// Sources are read up to this size.
const MAX_SOURCE: u64 = 32 << 10;
/// A header in quotes is the project's own or a generated one, unless its name starts like that of a GPU library.
const GPU_LIBRARIES: [&str; 6] = ["cu", "hip", "nccl", "nv", "rccl", "roc"];

/// The files of a project by their last names. A template such as `config.h.in` counts for what is made of it.
#[derive(Default)]
pub struct Files(BTreeMap<String, Vec<PathBuf>>);

impl Files {
    pub fn add(&mut self, name: &str, path: &Path) {
        let name = name.trim_end_matches(".in").trim_end_matches(".cmake");
        self.0.entry(name.to_owned()).or_default().push(path.to_owned());
    }

    /// The outside headers that `sources` include under no condition, themselves or through the project's headers.
    pub fn outside_headers<'a>(&self, sources: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        let mut pending =
            Vec::from_iter(sources.filter_map(|source| self.find(source, Path::new(""))));
        let mut seen = BTreeSet::new();
        let mut outside = BTreeSet::new();
        while let Some(file) = pending.pop() {
            if !seen.insert(file) {
                continue;
            }
            for (header, is_quoted) in unconditional(&start_of(file, MAX_SOURCE)) {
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

/// The headers that `source` includes outside any `#if` but its include guard, and whether each is in quotes.
fn unconditional(source: &str) -> Vec<(&str, bool)> {
    let directives = source.lines().filter_map(|line| Some(line.trim().strip_prefix('#')?.trim()));
    let directives = Vec::from_iter(directives);
    let has_guard = match directives[..] {
        [first, second, ..] => first.starts_with("ifndef") && second.starts_with("define"),
        _ => false,
    };
    let mut depth = 0;
    let mut headers = Vec::new();
    for directive in directives.into_iter().skip(has_guard.into()) {
        depth += i32::from(directive.starts_with("if")) - i32::from(directive.starts_with("endif"));
        if let Some(rest) = directive.strip_prefix("include").filter(|_| depth <= 0) {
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
        assert_eq!(unconditional(source), [("a.h", false), ("c.h", true)]);
    }
}
