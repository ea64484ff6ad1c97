//! What stands in for each of Arch's packages: Debian's or conda's, a GPU toolkit, or another recipe.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::{Error, Result};
use hbuild_starlark_rules::Pkgbuild;
use hbuild_toolchains::AptOffers;

use super::debian::derive;
use crate::host;
use crate::workspace::Workspace;

/// The table's file, in the user's settings and at a workspace's root.
pub const FILE: &str = "arch-packages.toml";
const STANDARD: &str = include_str!("arch-packages.toml");
/// The entry that every recipe on Debian gets.
const BASE: &str = "base-devel";

type Entries = BTreeMap<String, Vec<String>>;

/// The users' entries win over the workspace's recipes, and those over the standard entries.
pub struct Table {
    standard: Entries,
    recipes: Entries,
    own: Entries,
}

/// What provides a PKGBUILD's build dependencies.
#[derive(Default)]
pub struct Needs {
    /// Of the distribution.
    pub packages: BTreeSet<String>,
    pub conda_packages: BTreeSet<String>,
    pub recipes: BTreeSet<String>,
    pub has_rocm: bool,
    pub has_cuda: bool,
    /// Arch's names: of what is provided, of what the user does without, and of the rest.
    pub mapped: BTreeSet<String>,
    pub waived: BTreeSet<String>,
    pub unmapped: BTreeSet<String>,
    /// The packages for those of `mapped` that only Debian's index knew.
    pub derived: Entries,
}

/// A Debian system.
pub struct Debian<'a> {
    pub offers: &'a AptOffers,
    /// What ends the names of its LLVM packages, such as `-22`.
    pub llvm: &'a str,
}

impl Table {
    pub fn load(workspace: Option<&Workspace>) -> Result<Self> {
        let mut table =
            Self { standard: parse(STANDARD)?, recipes: Entries::new(), own: Entries::new() };
        let folders =
            [host::xdg_folder("XDG_CONFIG_HOME", ".config"), workspace.map(|it| it.root.clone())];
        for path in folders.into_iter().flatten().map(|it| it.join(FILE)).filter(|it| it.is_file())
        {
            let text =
                fs_err::read_to_string(&path).map_err(|cause| Error::input(cause.to_string()))?;
            table.own.extend(parse(&text).map_err(|error| error.context(path.display()))?);
        }
        Ok(table)
    }

    pub fn add_recipes(&mut self, recipes: &[Pkgbuild]) {
        for Pkgbuild { label, provides, .. } in recipes {
            for name in provides.iter().map(String::as_str).chain([label.name()]) {
                self.recipes.insert(name.to_owned(), vec![label.to_string()]);
            }
        }
    }

    /// Whether one of `names` brings the toolkit `word`.
    pub fn brings(&self, names: &BTreeSet<&str>, word: &str) -> bool {
        names.iter().flat_map(|name| self.words(name)).flatten().any(|(it, _)| it == word)
    }

    /// Maps `names` to Arch's own packages, which are `offered`.
    pub fn on_arch(&self, names: &BTreeSet<&str>, offered: &BTreeSet<String>) -> Needs {
        let mut needs = Needs::default();
        for &name in names {
            // The other words of the user's entries are Debian's names.
            let words = self.own.get(name).or(self.recipes.get(name));
            let labels = Vec::from_iter(words.into_iter().flatten().filter(|it| is_label(it)));
            let group = if words.is_some_and(Vec::is_empty) {
                &mut needs.waived
            } else if !labels.is_empty() {
                needs.recipes.extend(labels.into_iter().cloned());
                &mut needs.mapped
            } else if offered.contains(name) {
                needs.packages.insert(name.to_owned());
                &mut needs.mapped
            } else {
                &mut needs.unmapped
            };
            group.insert(name.to_owned());
        }
        needs
    }

    /// Maps `names` to what `debian` has.
    pub fn on_debian(&self, names: &BTreeSet<&str>, debian: &Debian) -> Needs {
        let mut needs = Needs::default();
        self.add(BASE, debian, &mut needs);
        for &name in names {
            let group = if self.own.get(name).is_some_and(Vec::is_empty) {
                &mut needs.waived
            } else if self.add(name, debian, &mut needs) {
                &mut needs.mapped
            } else {
                &mut needs.unmapped
            };
            group.insert(name.to_owned());
        }
        needs
    }

    /// Adds all that stands in for `name`, or else nothing. Tells which.
    fn add(&self, name: &str, debian: &Debian, needs: &mut Needs) -> bool {
        let Some(words) = self.words(name) else {
            let packages = derive(name, debian.offers);
            needs.packages.extend(packages.clone());
            needs.derived.extend((!packages.is_empty()).then(|| (name.to_owned(), packages)));
            return needs.derived.contains_key(name);
        };
        let mut taken = Vec::new();
        for (word, is_own) in words {
            let plain = word.trim_end_matches('?').replace("$llvm", debian.llvm);
            let is_package = !plain.starts_with(['@', '/']) && !plain.starts_with("conda:");
            // What the user names is left to `hbuild lock`, which also knows versions and virtual names.
            if !is_package || debian.offers.has(&plain) || is_own && !word.ends_with('?') {
                taken.push(plain);
            } else if !word.ends_with('?') {
                return false;
            }
        }
        for word in taken {
            match (word.as_str(), word.strip_prefix("conda:")) {
                ("@rocm", _) => needs.has_rocm = true,
                ("@cuda", _) => needs.has_cuda = true,
                (_, Some(package)) => _ = needs.conda_packages.insert(package.to_owned()),
                _ if is_label(&word) => _ = needs.recipes.insert(word),
                _ => _ = needs.packages.insert(word),
            }
        }
        true
    }

    /// The words of the entry for `name` and of the entries that it includes, each with whether the
    /// user wrote it.
    fn words(&self, name: &str) -> Option<Vec<(&str, bool)>> {
        let entry = |name: &str| {
            let others = || Some((self.recipes.get(name).or(self.standard.get(name))?, false));
            self.own.get(name).map(|words| (words, true)).or_else(others)
        };
        let mut pending = vec![entry(name)?];
        let mut seen = BTreeSet::new();
        let mut all = Vec::new();
        while let Some((words, is_own)) = pending.pop() {
            for word in words.iter().filter(|word| seen.insert(word.as_str())) {
                match word.strip_prefix("arch:").and_then(entry) {
                    Some(included) => pending.push(included),
                    None => all.push((word.as_str(), is_own)),
                }
            }
        }
        Some(all)
    }
}

fn is_label(word: &str) -> bool {
    word.starts_with("//")
}

fn parse(text: &str) -> Result<Entries> {
    let text = hbuild_core::text::from_file(text.as_bytes()).unwrap_or(text);
    toml::from_str(text).map_err(|cause: toml::de::Error| {
        let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        Error::input(format!("line {line}: {}", cause.message())).with_hint(
            "each line is like `boost = [\"libboost-dev\"]`; quote a name that has a dot or a plus",
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_standard_table_includes_only_its_own_entries() {
        let entries = super::parse(super::STANDARD).unwrap();
        let included = entries.values().flatten().filter_map(|word| word.strip_prefix("arch:"));
        assert_eq!(Vec::from_iter(included.filter(|it| !entries.contains_key(*it))), [""; 0]);
    }
}
