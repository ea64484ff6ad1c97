//! What a recipe asks of apt repositories.

use std::collections::BTreeMap;

use debversion::Version;
use hbuild_core::{Error, Result};

use super::relation::Relation;
use crate::lock::fingerprint::{Fingerprint, for_architecture, keyring_hash, sorted};
use crate::lock::{Kind, RequestId};
use crate::net::{SCHEMES, Url};

/// Packages to install, with all that they depend on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AptRequest {
    /// `x86_64` or `aarch64`.
    pub architecture: String,
    /// Where to look. Between equal offers, the earlier source wins.
    pub sources: Vec<AptSource>,
    /// Each is `name`, `name=version`, `name/suite` or `name (>= version)`. Their order does not matter.
    pub packages: Vec<String>,
    /// Names, with `*` wildcards, on which dependencies are ignored.
    pub exclude: Vec<String>,
    /// For some names, the series of versions that may be chosen: `7.2` allows `7.2.4-1`, and not
    /// `7.20` or `7.3`. It is not in the fingerprint, so it leaves existing pins alone.
    pub series: BTreeMap<String, String>,
    /// More packages, which most builds can do without. They are not in the fingerprint either.
    pub extras: Vec<String>,
}

/// One suite of one repository.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AptSource {
    /// `mirror://debian/`, or the URL of any repository.
    pub url: String,
    /// A suite or code name. For a flat repository, a folder that ends with `/`.
    pub suite: String,
    /// The components. A flat repository has none.
    pub components: Vec<String>,
    /// A higher priority wins over a higher version. Below zero, only `name/suite` takes from it.
    pub priority: i32,
    /// If not empty, only binaries of these source packages (with `*` wildcards) are taken.
    pub only_sources: Vec<String>,
    /// The keys that may sign it, armored or binary. `None` means Debian's archive keys.
    pub keyring: Option<Vec<u8>>,
    /// Whether an index past its `Valid-Until`, or signed by a key that has since expired, is refused.
    pub check_valid_until: bool,
    /// The key that may sign it, in place of a `keyring`.
    pub published_key: Option<PublishedKey>,
    /// Whether its `Release` file is taken without a signature.
    pub is_unsigned: bool,
}

/// A key that its owner publishes. The file changes whenever the key's life is extended, so it is the
/// fingerprint that is pinned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishedKey {
    /// Where the file is.
    pub url: String,
    /// That of the primary key, as `gpg` prints it.
    pub fingerprint: String,
}

impl PublishedKey {
    /// The fingerprint in capitals, without spaces.
    pub(crate) fn digits(&self) -> Result<String> {
        let digits = self.fingerprint.replace(' ', "").to_uppercase();
        if ![40, 64].contains(&digits.len()) || !digits.chars().all(|c| c.is_ascii_hexdigit()) {
            return Err(Error::input(format!(
                "{:?} is not the fingerprint of a key",
                self.fingerprint
            ))
            .with_hint("give all 40 hexadecimal digits that `gpg --show-keys` prints"));
        }
        Ok(digits)
    }
}

/// Debian's `main`, with no suite chosen.
impl Default for AptSource {
    fn default() -> Self {
        Self {
            url: "mirror://debian/".to_owned(),
            suite: String::new(),
            components: vec!["main".to_owned()],
            priority: 500,
            only_sources: Vec::new(),
            keyring: None,
            check_valid_until: true,
            published_key: None,
            is_unsigned: false,
        }
    }
}

impl AptSource {
    /// The repository's root, ending with a slash.
    pub(crate) fn repository(&self) -> Result<Url> {
        Ok(Url::parse(&self.url, &SCHEMES)?.join(""))
    }

    /// Whether `only_sources` allows the binaries of this source package.
    pub(crate) fn allows(&self, source_package: &str) -> bool {
        let only = &self.only_sources;
        only.is_empty() || only.iter().any(|pattern| fits(pattern, source_package))
    }

    pub(crate) fn is_flat(&self) -> bool {
        self.suite.ends_with('/')
    }
}

/// One of the request's `packages`.
pub struct Wanted {
    pub relation: Relation,
    pub suite: Option<String>,
}

impl AptRequest {
    /// Debian's name for the architecture.
    pub(crate) fn debian_architecture(&self) -> Result<&'static str> {
        for_architecture(&self.architecture, ["amd64", "arm64"])
    }

    /// The packages, in an order that does not depend on how they were listed.
    pub(crate) fn wanted(&self) -> Result<Vec<Wanted>> {
        let architecture = self.debian_architecture()?;
        let parse = |text: &str| {
            let (relation, suite) = match (text.split_once('/'), text.split_once('=')) {
                (Some((name, suite)), _) if !suite.is_empty() => {
                    (name.to_owned(), Some(suite.to_owned()))
                }
                (_, Some((name, version))) if !name.contains('(') => {
                    (format!("{name} (= {version})"), None)
                }
                _ => (text.to_owned(), None),
            };
            let relation = Relation::parse(&relation, architecture).ok_or_else(|| {
                Error::input(format!("{text:?} does not name a package"))
                    .with_hint("write `name`, `name=version`, `name/suite` or `name (>= version)`")
            })?;
            Ok(Wanted { relation, suite })
        };
        sorted(&self.packages).into_iter().chain(sorted(&self.extras)).map(parse).collect()
    }

    /// The series that this version of the package `name` should be in, if it is not.
    pub(crate) fn missed_series(&self, name: &str, version: &Version) -> Option<&str> {
        let series = self.series.get(name)?;
        let rest = version.upstream_version.strip_prefix(series);
        rest.is_none_or(|rest| rest.starts_with(|c: char| c.is_ascii_digit())).then_some(series)
    }

    /// Finds the mistakes that need no index to be seen.
    fn check(&self) -> Result<()> {
        self.wanted()?;
        if self.sources.is_empty() {
            return Err(Error::input("apt packages need at least one source"));
        }
        for source in &self.sources {
            let url = source.repository()?;
            let ways =
                [source.keyring.is_some(), source.published_key.is_some(), source.is_unsigned];
            if ways.into_iter().filter(|is_given| *is_given).count() > 1 {
                return Err(Error::input(format!("it is not clear who may sign {url}"))
                    .with_hint("give only one of `keyring`, `key_url` and `unsigned`"));
            }
            let plain = |name: &String| {
                !name.is_empty() && !name.contains(char::is_whitespace) && !name.contains("..")
            };
            if let Some(name) =
                source.components.iter().chain([&source.suite]).find(|name| !plain(name))
            {
                let message = format!("{name:?} cannot be a suite or component of {url}");
                return Err(Error::input(message));
            }
            if source.components.is_empty() && !source.is_flat() {
                return Err(Error::input(format!("the suite `{}` of {url} has no components", source.suite))
                    .with_hint("add one, such as \"main\"; the suite of a flat repository ends with a slash, as in \"./\""));
            }
        }
        Ok(())
    }

    pub(crate) fn id(&self) -> Result<RequestId<'_>> {
        self.check()?;
        let mut fingerprint = Fingerprint::default();
        let mut add = |list: Vec<&str>| fingerprint.add(list);
        add(vec![&self.architecture]);
        add(sorted(&self.packages));
        add(sorted(&self.exclude));
        for source in &self.sources {
            let keys = match &source.published_key {
                Some(key) => key.digits()?,
                None if source.is_unsigned => "unsigned".to_owned(),
                None => keyring_hash(source.keyring.as_deref()),
            };
            let priority = source.priority.to_string();
            let check = source.check_valid_until.to_string();
            add(vec![&source.repository()?.to_string(), &source.suite, &priority, &keys, &check]);
            add(sorted(&source.components));
            add(sorted(&source.only_sources));
        }
        Ok(fingerprint.into_id(Kind::Apt, &self.architecture, self.sources.len()))
    }
}

/// Whether `name` fits `pattern`, in which `*` stands for any text.
pub fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |left, piece| Some(left.split_once(piece)?.1))
        })
        .is_some()
}
