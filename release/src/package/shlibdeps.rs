//! Derives a deb's dependencies from the libraries that it loads, as `dpkg-shlibdeps` does.
//!
//! The files that it reads are described in deb-symbols(5) and deb-shlibs(5).

use std::collections::{BTreeMap, HashSet};

use debversion::Version;
use hbuild_core::{Digest, Entry, Result, Store};

use super::Metadata;
use super::linking::Load;
use super::owners::{PINNED, SHLIBS, SYMBOLS};
use super::systems::{glibc_of, is_of_glibc};

/// Stands for a minimum version in a dependency's template.
const MINVER: &str = "#MINVER#";

/// Templates of dependencies, each with the highest minimum version that was asked of it.
#[derive(Default)]
struct Depends(BTreeMap<String, Option<Version>>);

/// Adds to `depends` the packages of the libraries that are loaded. `owners` is the result of
/// `LibraryOwners`. Returns a warning for each library that no package owns.
pub fn derive<'a>(
    store: &Store,
    owners: Option<Digest>,
    loads: impl Iterator<Item = Load<'a>>,
    metadata: &mut Metadata,
) -> Result<Vec<String>> {
    let mut by_library: BTreeMap<_, Vec<_>> = BTreeMap::new();
    loads.for_each(|load| by_library.entry(load.library).or_default().push(load));
    let owners = store.directory(owners.unwrap_or(store.empty_tree()))?;
    let mut depends = Depends::default();
    let mut warnings = Vec::new();
    for (library, loads) in by_library {
        if is_of_glibc(library) {
            // These versions hold even if the binaries were linked to another glibc than Debian's.
            let versions = loads.iter().flat_map(|load| load.versions);
            let newest = versions.filter_map(|name| glibc_of(name)).max().unwrap_or_default();
            let newest: Vec<_> = newest.iter().map(u32::to_string).collect();
            depends.add(&format!("libc6 {MINVER}"), newest.join(".").parse().ok());
        } else if let Some(owner) = owners.entries.get(library) {
            let read = |name| match store.child(owner, name)? {
                Some(Entry::File { digest, .. }) => {
                    store.read(digest).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                }
                _ => Ok(String::new()),
            };
            if !depends.add_by_symbols(&read(SYMBOLS)?, library, &used_symbols(&loads)) {
                let pinned = read(PINNED)?;
                depends.add(by_shlibs(&read(SHLIBS)?, library).unwrap_or(&pinned), None);
            }
        } else {
            warnings.push(format!(
                "/{} loads {library}, which no Debian package of the toolchain has: name the \
                 package that brings it in `depends`, and {library:?} in `external_libraries`",
                loads[0].binary.path
            ));
        }
    }
    for relation in depends.relations() {
        let is_itself = relation.split(' ').next() == Some(&metadata.name);
        if !is_itself && !metadata.depends.contains(&relation) {
            metadata.depends.push(relation);
        }
    }
    Ok(warnings)
}

/// What `loads` take from their library, as a `symbols` file names it. That lists versions too.
fn used_symbols(loads: &[Load]) -> HashSet<String> {
    let imports = loads.iter().flat_map(|load| load.imports());
    let symbols =
        imports.map(|it| format!("{}@{}", it.name, it.version.as_deref().unwrap_or("Base")));
    let versions = loads.iter().flat_map(|load| load.versions).map(|it| format!("{it}@{it}"));
    symbols.chain(versions).collect()
}

/// The dependency that a `shlibs` file gives for `library`.
fn by_shlibs<'a>(shlibs: &'a str, library: &str) -> Option<&'a str> {
    shlibs.lines().find_map(|line| {
        let (name, rest) = line.trim().split_once(char::is_whitespace)?;
        let (version, relations) = rest.trim().split_once(char::is_whitespace)?;
        let spellings = [format!("{name}.so.{version}"), format!("{name}-{version}.so")];
        spellings.iter().any(|it| it == library).then_some(relations)
    })
}

impl Depends {
    fn add(&mut self, templates: &str, version: Option<Version>) {
        for template in templates.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let highest = self.0.entry(template.to_owned()).or_default();
            *highest = highest.take().max(version.clone());
        }
    }

    /// Adds what the file `symbols` asks of those who use the symbols `used` of `library`. False if
    /// it does not list that library.
    fn add_by_symbols(&mut self, symbols: &str, library: &str, used: &HashSet<String>) -> bool {
        let mut lines = symbols.lines();
        let Some(main) = lines.find_map(|line| line.strip_prefix(library)?.strip_prefix(' '))
        else {
            return false;
        };
        let mut templates = vec![main];
        let mut oldest: Option<Version> = None;
        for line in lines.take_while(|line| line.starts_with([' ', '|', '*', '#'])) {
            templates.extend(line.strip_prefix('|'));
            let mut words = line.strip_prefix(' ').unwrap_or_default().split_whitespace();
            let (Some(symbol), Some(Ok(version))) = (words.next(), words.next().map(str::parse))
            else {
                continue;
            };
            let choice = words.next().and_then(|number| number.parse().ok()).unwrap_or(0);
            if choice == 0 && oldest.as_ref().is_none_or(|oldest| version < *oldest) {
                oldest = Some(Version::clone(&version));
            }
            if let Some(template) = templates.get(choice).filter(|_| used.contains(symbol)) {
                self.add(template, Some(version));
            }
        }
        self.add(main, oldest);
        true
    }

    fn relations(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(template, version)| {
            let version = version.as_ref().map(Version::to_string).filter(|it| it != "0");
            let bound = version.map(|version| format!("(>= {version})")).unwrap_or_default();
            template.replace(MINVER, &bound).split_whitespace().collect::<Vec<_>>().join(" ")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_symbol_in_use_decides() {
        let symbols = "liba.so.10 other #MINVER#\n f@Base 9\n\
            liba.so.1 liba1 #MINVER#\n| liba1 (<< 3), extra\n* Build-Depends-Package: liba-dev\n \
            f@Base 1.9\n g@A_2 1.10\n h@Base 1:2~rc1\n old@Base 1.2\n private@Base 0 1\n\
            libb.so.1 libb1 #MINVER# | libb\n f@Base 0\n";
        for (library, used, expected) in [
            ("liba.so.1", "f@Base g@A_2", "liba1 (>= 1.10)"),
            ("liba.so.1", "h@Base f@Base", "liba1 (>= 1:2~rc1)"),
            ("liba.so.1", "", "liba1 (>= 1.2)"),
            ("liba.so.1", "private@Base", "extra, liba1 (>= 1.2), liba1 (<< 3)"),
            ("libb.so.1", "f@Base", "libb1 | libb"),
            ("libc.so.1", "f@Base", ""),
        ] {
            let mut depends = Depends::default();
            depends.add_by_symbols(symbols, library, &used.split(' ').map(Into::into).collect());
            assert_eq!(depends.relations().collect::<Vec<_>>().join(", "), expected);
        }
    }

    #[test]
    fn shlibs_name_libraries_in_two_ways() {
        let shlibs = "udeb: liba 1 liba1-udeb\nliba 1 liba1 (>= 2)\nlibb\t2.4 libb, data\n";
        assert_eq!(by_shlibs(shlibs, "liba.so.1"), Some("liba1 (>= 2)"));
        assert_eq!(by_shlibs(shlibs, "libb-2.4.so"), Some("libb, data"));
        assert_eq!(by_shlibs(shlibs, "liba.so.2"), None);
    }
}
