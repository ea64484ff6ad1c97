//! Recognizes the short text files that Git LFS puts in the place of large ones.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use globset::GlobBuilder;

use crate::{Error, Result, text};

/// The name of the files that say which others are in Git LFS.
pub const ATTRIBUTES: &str = ".gitattributes";
/// The present name of the format, and those of its prereleases.
const VERSIONS: [&str; 3] = [
    "https://git-lfs.github.com/spec/v1",
    "https://hawser.github.com/spec/v1",
    "http://git-media.io/v/2",
];

/// What a pointer file says of the real one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer {
    /// The hash of the object.
    pub sha256: [u8; 32],
    /// Its size.
    pub size: u64,
    /// Whether a program, such as a cipher, must still turn the object into the file.
    pub has_extension: bool,
}

impl Pointer {
    /// The sizes that a pointer file can have.
    pub const SIZES: Range<u64> = 100..1024;

    /// `None` if `content` is no pointer.
    pub fn parse(content: &[u8]) -> Option<Self> {
        let lines = str::from_utf8(content).ok()?.trim().lines();
        let fields: BTreeMap<_, _> =
            lines.map(|line| line.trim().split_once(' ')).collect::<Option<_>>()?;
        VERSIONS.contains(fields.get("version")?).then_some(())?;
        Some(Self {
            sha256: const_hex::decode_to_array(fields.get("oid")?.strip_prefix("sha256:")?).ok()?,
            size: fields.get("size")?.parse().ok()?,
            has_extension: fields.keys().any(|key| key.starts_with("ext-")),
        })
    }
}

/// Whether the file at `path` in a repository has the attribute `filter=lfs`. `read` gives the
/// content of another file there, if it exists.
pub fn is_tracked(
    path: &str,
    mut read: impl FnMut(&str) -> Result<Option<Vec<u8>>>,
) -> Result<bool> {
    let mut macros = BTreeMap::new();
    let mut is_lfs = false;
    // Later lines win over earlier ones, and deeper files over those above.
    for start in [0].into_iter().chain(path.match_indices('/').map(|(at, _)| at + 1)) {
        let (folder, below) = path.split_at(start);
        let content = read(&format!("{folder}{ATTRIBUTES}"))?.unwrap_or_default();
        let content = text::from_bytes(&content);
        for (pattern, attributes) in content.trim_start_matches('\u{feff}').lines().flat_map(rule) {
            let filter =
                attributes.split_whitespace().rev().find_map(|attribute| {
                    match attribute.trim_start_matches(['-', '!']).split('=').next() {
                        Some("filter") => Some(attribute == "filter=lfs"),
                        _ => macros.get(attribute).copied(),
                    }
                });
            match (filter, pattern.strip_prefix("[attr]")) {
                (Some(filter), Some(name)) => _ = macros.insert(name.to_owned(), filter),
                (Some(filter), None) if matches(pattern, below) => is_lfs = filter,
                _ => {}
            }
        }
    }
    Ok(is_lfs)
}

/// The pattern and the attributes on a line.
fn rule(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    match line.strip_prefix('"') {
        Some(quoted) => quoted.rsplit_once('"'),
        None => line.split_once([' ', '\t']).filter(|_| !line.starts_with('#')),
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    let anchor = if pattern.contains('/') { "" } else { "**/" };
    // `git lfs track` writes a space as that class. Braces are ordinary characters to git.
    let pattern = pattern.replace("[[:space:]]", " ").replace('{', "[{]").replace('}', "[}]");
    let pattern = format!("{anchor}{}", pattern.trim_start_matches('/'));
    let glob = GlobBuilder::new(&pattern).literal_separator(true).build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(path))
}

/// Fails if the user's file at the absolute `path`, of `size` bytes, stands for one that Git LFS
/// has not fetched.
pub(crate) fn refuse_pointer(path: &Path, size: u64) -> Result<()> {
    // If it cannot be read, whoever needs its content says so.
    let is_pointer = Pointer::SIZES.contains(&size)
        && std::fs::read(path).is_ok_and(|content| Pointer::parse(&content).is_some());
    if !is_pointer {
        return Ok(());
    }
    let top = path.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or("/".as_ref());
    let read = |file: &str| Ok(std::fs::read(top.join(text::decode(file))).ok());
    if !is_tracked(&text::encode(path.strip_prefix(top).unwrap_or(path)), read)? {
        return Ok(());
    }
    Err(Error::input(format!("{} is a Git LFS pointer, and not the file itself", path.display()))
        .with_hint("run `git lfs pull` in that checkout, or leave the file out of the sources"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_pointer_is_one() {
        let text = format!("version {}\noid sha256:{}\nsize 7\n", VERSIONS[0], "01".repeat(32));
        let pointer = Some(Pointer { sha256: [1; 32], size: 7, has_extension: false });
        assert_eq!(Pointer::parse(text.as_bytes()), pointer);
        assert_eq!(Pointer::parse(text.replace('\n', "\r\n").as_bytes()), pointer);
        for (old, new) in [("7", "-7"), ("0101", "01"), ("v1", "v9"), ("version", "# version")] {
            assert_eq!(Pointer::parse(text.replace(old, new).as_bytes()), None, "{new}");
        }
    }

    #[test]
    fn attributes_apply_as_in_git() {
        let top = "[attr]large filter=lfs -text\n*.co filter=lfs\n# *.c filter=lfs\n/top large\n\
            data/** filter=lfs\r\na[[:space:]]b filter=lfs\n\"c d\" filter=lfs\n{e,f} filter=lfs\n\
            plain.co -filter\n*.co text\nfolder filter=lfs\n";
        let read = |file: &str| {
            Ok(match file {
                ".gitattributes" => Some(top.into()),
                "sub/.gitattributes" => Some("*.co filter=other\n/own filter=lfs".into()),
                _ => None,
            })
        };
        for file in ["k.co", "x/y/k.co", "top", "data/x/y", "a b", "x/c d", "{e,f}", "sub/own"] {
            assert!(is_tracked(file, read).unwrap(), "{file}");
        }
        for file in ["k.c", "x/top", "x/data/y", "e", "plain.co", "sub/k.co", "own", "folder/x"] {
            assert!(!is_tracked(file, read).unwrap(), "{file}");
        }
    }
}
