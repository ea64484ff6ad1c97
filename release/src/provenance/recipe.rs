//! All that a rebuild needs, besides hbuild and the pinned downloads.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};
use hbuild_starlark_rules::Revisions;
use serde::{Deserialize, Serialize};

use super::Files;

/// The files in which hbuild itself reads URLs. Other sources often quote made-up logins.
const BUILD_FILES: [&str; 4] = ["BUILD", "PKGBUILD", "hbuild.lock", "hbuild.toml"];

/// The parameters of a build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    /// The label of the release.
    pub target: String,
    /// The CPU: `x86_64` or `aarch64`.
    pub architecture: String,
    /// AMD GPU targets.
    pub gfx: Vec<String>,
    /// NVIDIA GPU targets.
    pub sm: Vec<String>,
    /// The options of `-D` that a build file read.
    pub defines: BTreeMap<String, String>,
    /// Whether compiler calls were actions of their own, which can change bytes.
    pub offload: bool,
    /// What the build used of its workspace, with the pins that it needed as `hbuild.lock`.
    pub files: Files,
    /// The paths in `files`, and the folders above them, that git ignored. The build used them by
    /// name or in a toolchain, so its source folders and globs did not have them.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ignored: BTreeSet<String>,
    /// The checkouts that stood in for fetched sources, by label.
    pub overrides: BTreeMap<String, Files>,
    /// What `git describe` could tell the build of its checkouts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub revisions: Revisions,
}

impl Recipe {
    /// How it departs from `trusted`, which is for the same target and GPUs. Their commits may differ, as
    /// most builds never ask for one.
    pub fn differences(&self, trusted: &Self) -> Vec<String> {
        let mut found = self.files.differences(&trusted.files);
        let names: BTreeSet<_> = self.defines.keys().chain(trusted.defines.keys()).collect();
        let names =
            names.into_iter().filter(|it| self.defines.get(*it) != trusted.defines.get(*it));
        found.extend(names.map(|name| format!("the option -D {name} differs")));
        let labels: BTreeSet<_> = self.overrides.keys().chain(trusted.overrides.keys()).collect();
        let differs = |label: &&String| self.overrides.get(*label) != trusted.overrides.get(*label);
        let labels = labels.into_iter().filter(differs);
        found.extend(labels.map(|label| format!("the --override-source of {label} differs")));
        found
    }

    /// Fails if one of its build files or options holds a URL with a password, since provenance is as
    /// public as its package.
    pub fn refuse_passwords(&self) -> Result<()> {
        let is_build_file =
            |at: &str| at.ends_with(".star") || BUILD_FILES.contains(&path::split(at).1);
        let files = self.files.texts().filter(|(at, _)| is_build_file(at));
        let files = files.map(|(at, text)| (at.to_owned(), text));
        let options =
            self.defines.iter().map(|(name, value)| (format!("-D {name}"), value.as_str()));
        match files.chain(options).find(|(_, text)| has_password(text)) {
            None => Ok(()),
            Some((place, _)) => Err(Error::input(format!(
                "`{place}` holds a URL with a password, which the provenance would publish"
            ))
            .with_hint(
                "use a `mirror://` URL, and put the login under [mirrors] in your own config.toml",
            )),
        }
    }
}

fn has_password(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next();
        let password = authority.and_then(|it| it.rsplit_once('@')?.0.split_once(':'));
        // `$TOKEN` and `{token}` are filled in from elsewhere.
        password
            .is_some_and(|(_, password)| !password.is_empty() && !password.starts_with(['$', '{']))
    })
}

#[cfg(test)]
mod tests {
    use super::has_password;

    #[test]
    fn tells_a_password_from_what_looks_like_one() {
        assert!(has_password("urls = ['https://a.example', 'https://me:secret@b.example:8443/x']"));
        for text in [
            "'https://a.example:8443/x@y'",
            "'ssh://git@a.example:22/x'",
            "'https://a.example:8443', 'me@b.example'",
            "https://me:$TOKEN@a.example",
        ] {
            assert!(!has_password(text), "{text}");
        }
    }
}
