//! The warnings of an action's compiler calls. They are kept with its result, so that a hit shows them too.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hbuild_exec::events::{Event, Listener};
use hbuild_store::tree::path;
use hbuild_store::{Digest, Result, Store, text};
use regex::Regex;

use crate::excerpt::shorten;
use crate::graph::SourceMap;

/// The output in which a result keeps them.
pub const WARNINGS: &str = "/.hbuild/warnings";
/// An action keeps no more. All are in its log.
const MOST: usize = 10_000;
/// Ends each one in the stored list.
const END: char = '\0';

/// A warning's file, the rest of its first line, and the two lines that show the place in the source.
static WARNING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?m)^([^:\n]+?)((?::[0-9]+){1,2}: warning.*|\([0-9]+\): warning.*)((?:\n .*){0,2})",
    )
    .expect("the pattern is sound")
});
static COLOURS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[A-Za-z]|\x00").expect("the pattern is sound"));

/// By first line, so that a header's warning counts once, however many files and GPU targets give it.
/// Each starts with an absolute path in the sandbox.
#[derive(Default)]
pub struct Warnings(BTreeMap<String, String>);

impl Warnings {
    /// Those among the `diagnostics` of a compiler that ran in `cwd`.
    pub fn find(diagnostics: &str, cwd: &str) -> Self {
        let plain = COLOURS.replace_all(diagnostics, "");
        let texts = WARNING.captures_iter(&plain).map(|found| {
            let file = path::normalize(&path::join(cwd, &found[1]));
            shorten(format!("{file}{}{}", &found[2], &found[3]).lines())
        });
        Self::of(texts)
    }

    /// Those that [`Self::save`] has stored as `list`.
    pub fn load(store: &Store, list: Digest) -> Result<Self> {
        Ok(Self::of(text::from_bytes(&store.read(list)?).split_terminator(END).map(str::to_owned)))
    }

    fn of(texts: impl Iterator<Item = String>) -> Self {
        let first_line = |text: &str| text.lines().next().unwrap_or_default().to_owned();
        Self(texts.take(MOST).map(|text| (first_line(&text), text)).collect())
    }

    /// Adds `more`, and gives those of them that are new.
    pub fn add(&mut self, mut more: Self) -> Self {
        more.0.retain(|line, _| self.0.len() < MOST && !self.0.contains_key(line));
        self.0.extend(more.0.clone());
        more
    }

    pub fn save(&self, store: &Store) -> Result<Option<Digest>> {
        let list =
            text::decode(&self.0.values().map(|it| format!("{it}{END}")).collect::<String>());
        (!list.is_empty()).then(|| store.put_bytes(list.as_encoded_bytes())).transpose()
    }

    /// Tells `listener` of those about the user's own files, and gives the number of the rest.
    pub fn show(&self, sources: &SourceMap, listener: &dyn Listener) -> usize {
        let mut elsewhere = 0;
        for warning in self.0.values() {
            match sources.rewrite(warning, "/") {
                same if same == *warning => elsewhere += 1,
                own => listener.on(Event::CompilerWarning(own.trim_end())),
            }
        }
        elsewhere
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_warnings_are_found_once() {
        let diagnostics = "In file included from a.c:1:
\x1b[1m../a.h:2:5: \x1b[35mwarning: \x1b[0munused [-Wunused]
    2 | int x;
      |     ^
../a.h:2:5: note: declared here
/build/a.h:2:5: warning: unused [-Wunused]
    2 | int x;
      |     ^
k.cu(7): warning #177-D: never referenced

clang: warning: argument unused during compilation
";
        let found = Warnings::find(diagnostics, "/build/work");
        let expected = [
            "/build/a.h:2:5: warning: unused [-Wunused]\n    2 | int x;\n      |     ^\n",
            "/build/work/k.cu(7): warning #177-D: never referenced\n",
        ];
        assert_eq!(Vec::from_iter(found.0.values()), expected);
    }
}
