//! What `makepkg --printsrcinfo` says of a PKGBUILD.

use std::collections::BTreeSet;

use hbuild_core::tree::path;
use hbuild_core::{Entry, Error, Result, Store};

use crate::lock::fingerprint::Fingerprint;
use crate::lock::{LockedInput, parse_sha256};

const SUMS: [&str; 8] = [
    "cksums",
    "md5sums",
    "sha1sums",
    "sha224sums",
    "sha256sums",
    "sha384sums",
    "sha512sums",
    "b2sums",
];
const MAX_SIZE: u64 = 4 << 20;

/// The fields of a PKGBUILD, for one architecture.
pub struct Srcinfo {
    architecture: String,
    fields: Vec<(String, String)>,
}

/// A source that must be fetched.
pub(super) struct Remote {
    /// Of its file or folder.
    pub name: String,
    pub url: String,
    pub sha256: Option<[u8; 32]>,
    /// Changes with all that its pin depends on.
    pub asked: String,
}

impl Remote {
    pub fn is_pinned_by(&self, input: &LockedInput) -> bool {
        input.name == self.name && input.asked == self.asked
    }
}

pub(super) fn is_git(url: &str) -> bool {
    url.starts_with("git+") || url.starts_with("git://")
}

fn package_names<'a>(relations: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let names = relations.filter_map(|relation| relation.split(['<', '=', '>']).next());
    names.filter(|name| !name.is_empty() && !name.ends_with(".so")).collect()
}

impl Srcinfo {
    /// Reads `SRCINFO` in `folder`. Besides makepkg's fields it can have a `word` for each thing in
    /// the PKGBUILD that looks like a commit.
    pub fn read(store: &Store, folder: &Entry, architecture: &str) -> Result<Self> {
        let text = match store.child(folder, "SRCINFO")? {
            Some(Entry::File { digest, .. }) if digest.size <= MAX_SIZE => store.read(digest)?,
            _ => return Err(Error::input("the PKGBUILD has no description, or one of over 4 MiB")),
        };
        let text = String::from_utf8_lossy(&text);
        let fields = text.lines().filter_map(|line| line.trim_start().split_once(" = "));
        let fields = fields.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Ok(Self { architecture: architecture.to_owned(), fields })
    }

    /// The values of a field, with those for the architecture, in all packages.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let own = self.exactly(format!("{name}_{}", self.architecture));
        self.exactly(name.to_owned()).chain(own)
    }

    /// The names by which others can depend on it, without sonames.
    pub fn provided(&self) -> BTreeSet<&str> {
        package_names(self.values("pkgname").chain(self.values("provides")))
    }

    /// The packages that makepkg would install for its build. Those that only a `package()` function
    /// names are not among them, and a library by its soname comes with a package that is listed too.
    pub fn build_dependencies(&self, with_check: bool) -> BTreeSet<&str> {
        let kinds = ["depends", "makedepends"].into_iter();
        let kinds = Vec::from_iter(kinds.chain(with_check.then_some("checkdepends")));
        let suffix = format!("_{}", self.architecture);
        let base = self.fields.iter().take_while(|(field, _)| field != "pkgname");
        let wanted = base.filter(|(field, _)| kinds.contains(&field.trim_end_matches(&suffix)));
        &package_names(wanted.map(|(_, value)| value.as_str())) - &self.provided()
    }

    /// The names of the files that it needs beside itself.
    pub fn local_files(&self) -> BTreeSet<&str> {
        let sources = self.values("source").filter(|source| !source.contains("://"));
        let sources = sources.map(|it| it.split_once("::").map_or(path::split(it).1, |it| it.0));
        let all = sources.chain(self.values("install")).chain(self.values("changelog"));
        all.filter(|name| !name.is_empty()).collect()
    }

    fn exactly(&self, name: String) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |(field, _)| *field == name).map(|(_, value)| value.as_str())
    }

    /// The words that may name commits, which `prepare` may pick from any branch.
    pub(super) fn commits(&self) -> BTreeSet<&str> {
        let is_sum = |word: &&str| {
            self.fields.iter().any(|(it, value)| it.contains("sums") && value == word)
        };
        self.values("word").filter(|word| !is_sum(word)).collect()
    }

    pub(super) fn remotes(&self) -> Result<Vec<Remote>> {
        // One repository can hold the submodules of another, so they are pinned together.
        let repositories =
            self.values("source").filter(|it| is_git(it.split_once("::").map_or(it, |it| it.1)));
        let together: Vec<_> = repositories.chain(self.commits()).collect();
        let mut remotes = Vec::<Remote>::new();
        for suffix in [String::new(), format!("_{}", self.architecture)] {
            for (at, source) in self.exactly(format!("source{suffix}")).enumerate() {
                let (name, url) = source.split_once("::").unwrap_or(("", source));
                let Some((scheme, _)) = url.split_once("://") else { continue };
                if !is_git(url) && !["http", "https", "file"].contains(&scheme) {
                    return Err(Error::input(format!("hbuild cannot fetch {source}")).with_hint(
                        "it knows http, https and git; give another in `replace_sources`",
                    ));
                }
                let name = match name {
                    "" if is_git(url) => {
                        let path =
                            url.split(['#', '?']).next().unwrap_or_default().trim_end_matches('/');
                        path::split(path).1.split(".git").next().unwrap_or_default()
                    }
                    "" => path::split(url).1,
                    name => name,
                };
                if !path::is_name(name) || remotes.iter().any(|other| other.name == name) {
                    let message = format!("the source {source} has no file name of its own");
                    return Err(Error::input(message).with_hint("write it as NAME::URL"));
                }
                let sum =
                    |kind: &str| self.exactly(format!("{kind}{suffix}")).nth(at).unwrap_or("SKIP");
                let mut asked = Fingerprint::default();
                asked.add(if is_git(url) { together.clone() } else { vec![url] });
                asked.add(SUMS.map(sum).into());
                let name = name.to_owned();
                let url = url.to_owned();
                let asked = asked.finish();
                remotes.push(Remote { name, url, sha256: parse_sha256(sum("sha256sums")), asked });
            }
        }
        Ok(remotes)
    }
}
