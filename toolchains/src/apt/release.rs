//! A suite's signed `Release` file, which vouches for its package indexes.

use std::collections::BTreeMap;
use std::io::Read;

use hbuild_core::{Error, Result};

use super::AptSource;
use crate::Fetcher;
use crate::archive::head;
use crate::date::Date;
use crate::lock::fingerprint::sorted;
use crate::lock::parse_sha256;
use crate::net::{FetchError, Monitor, SCHEMES, Url};
use crate::openpgp::Keyring;

/// Debian's public archive keys. The file says where they are from.
const DEBIAN_KEYS: &[u8] = include_bytes!("debian-archive-keys.asc");
const MAX_SIZE: u64 = 16 << 20;
/// The forms of an index, in the order of preference. Debian's xz is a quarter smaller than its
/// gzip, but takes a second longer to decompress.
const EXTENSIONS: [&str; 5] = [".zst", ".gz", ".xz", ".bz2", ""];

/// A verified `Release` file.
pub struct Release {
    /// The folder that holds it.
    folder: Url,
    pub date: Option<Date>,
    /// Its suite and its code name.
    pub names: Vec<String>,
    by_hash: bool,
    /// Whether the packages for all architectures are in an index of their own, and only there.
    separate_all: bool,
    files: BTreeMap<String, (u64, [u8; 32])>,
}

/// One form of a package index.
pub struct IndexFile {
    pub urls: Vec<Url>,
    pub size: u64,
    pub sha256: [u8; 32],
}

impl Release {
    /// From the first mirror whose copy is good.
    pub fn fetch(fetcher: &Fetcher, source: &AptSource, monitor: Monitor<'_>) -> Result<Self> {
        let suites = source.repository()?.join(if source.is_flat() { "" } else { "dists" });
        let folder = suites.join_file(&source.suite);
        let parse = |text: &str| Self::parse(text, source, &folder);
        let places = |name| fetcher.places(&[folder.join(name)], None);
        // What lies beyond the limit is left unread, and the signature then fails.
        let read = |body: &mut dyn Read| head(body, MAX_SIZE);
        if source.is_unsigned {
            let release = fetcher.fetch(places("Release")?, monitor, |url, body| {
                if url.scheme == "http" && !url.is_loopback() {
                    let error = Error::input("it is neither signed nor sent by HTTPS");
                    return Ok(Err(FetchError::Rejected(error.with_hint("use an https URL"))));
                }
                Ok(parse(&String::from_utf8_lossy(&read(body)?)).map_err(FetchError::Rejected))
            })?;
            return release.map_err(|failures| failures.into_error("found no good Release file"));
        }
        let keyring = keyring(fetcher, source, monitor)?;
        let inline = fetcher.fetch(places("InRelease")?, monitor, |_, body| {
            let text = keyring.verify_inline(&read(body)?);
            Ok(text.and_then(|text| parse(&text)).map_err(FetchError::Rejected))
        })?;
        let absent = match inline {
            Ok(release) => return Ok(release),
            Err(failures) if failures.is_gone() => failures,
            Err(failures) => return Err(failures.into_error("found no good InRelease file")),
        };
        // Mirrors may be at different states, so each `Release` is tried with each signature.
        let mut signatures = Vec::new();
        let _ = fetcher.fetch(places("Release.gpg")?, monitor, |_, body| {
            signatures.push(read(body)?);
            Ok(Err::<(), _>(FetchError::Refused(String::new())))
        })?;
        if signatures.is_empty() {
            return Err(absent.into_error("found neither InRelease nor Release.gpg").with_hint(
                "check the URL and the suite's name; for a repository without signatures, set `unsigned = True`",
            ));
        }
        let detached = fetcher.fetch(places("Release")?, monitor, |_, body| {
            let content = read(body)?;
            let verified = signatures
                .iter()
                .map(|signature| keyring.verify_detached(&content, signature))
                .reduce(Result::or);
            let verified = verified.unwrap_or_else(|| Err(Error::host("it is not signed")));
            Ok(verified
                .and_then(|()| parse(&String::from_utf8_lossy(&content)))
                .map_err(FetchError::Rejected))
        })?;
        detached.map_err(|failures| failures.into_error("found no good Release file"))
    }

    fn parse(text: &str, source: &AptSource, folder: &Url) -> Result<Self> {
        let text = text.replace('\r', "") + "\n";
        let paragraph =
            deb822_fast::borrowed::iter_paragraphs_borrowed(&text).next().and_then(Result::ok);
        let paragraph = paragraph.ok_or_else(|| Error::host("it is not a Release file"))?;
        let field = |name| paragraph.get_single(name).map(str::trim);

        let names: Vec<_> =
            ["Suite", "Codename"].into_iter().filter_map(field).map(str::to_owned).collect();
        // The suite `a/updates` may call itself `a`.
        let asked = |name: &String| {
            *name == source.suite || source.suite.split('/').any(|part| part == name)
        };
        if !source.is_flat() && !names.is_empty() && !names.iter().any(asked) {
            let message =
                format!("it is for the suite `{}`, not `{}`", names.join("` or `"), source.suite);
            return Err(Error::host(message));
        }
        if let Some(stated) = field("Valid-Until").filter(|_| source.check_valid_until)
            && Date::from_release(stated).is_none_or(|end| end < Date::now())
        {
            return Err(Error::host(format!("it has expired: its Valid-Until is {stated}"))
                .with_hint("use a mirror that is up to date; for a snapshot, set `check_valid_until = False` on this source"));
        }
        let lines = paragraph.get("SHA256").unwrap_or_default().iter();
        let lines = lines.filter(|line| line.contains("Packages") || line.contains("Contents-"));
        let files = lines.filter_map(|line| {
            let mut words = line.split_whitespace();
            let sha256 = parse_sha256(words.next()?)?;
            let size = words.next()?.parse().ok()?;
            Some((words.next()?.trim_start_matches("./").to_owned(), (size, sha256)))
        });
        Ok(Self {
            folder: folder.clone(),
            date: field("Date").and_then(Date::from_release),
            names,
            by_hash: field("Acquire-By-Hash") == Some("yes"),
            separate_all: field("No-Support-for-Architecture-all").is_none(),
            files: files.collect(),
        })
    }

    /// The indexes that `source` needs, each in all its forms.
    pub fn indexes(&self, source: &AptSource, architecture: &str) -> Result<Vec<Vec<IndexFile>>> {
        let mut indexes = Vec::new();
        let components = if source.is_flat() { vec![""] } else { sorted(&source.components) };
        for component in components {
            let path = |architecture| match component {
                "" => "Packages".to_owned(),
                _ => format!("{component}/binary-{architecture}/Packages"),
            };
            let mut found = vec![self.forms(&path(architecture))];
            found
                .extend((self.separate_all && !source.is_flat()).then(|| self.forms(&path("all"))));
            found.retain(|forms| !forms.is_empty());
            if found.is_empty() {
                return Err(self.missing(component, architecture, &path(architecture)));
            }
            indexes.extend(found);
        }
        Ok(indexes)
    }

    /// The error for an index at `path` that it does not list.
    fn missing(&self, component: &str, architecture: &str, path: &str) -> Error {
        let folders = self.files.keys().filter_map(|file| Some(file.split_once("/Packages")?.0));
        let is_near =
            |it: &&str| it.ends_with(architecture) || it.starts_with(&format!("{component}/b"));
        let mut offered: Vec<_> = folders.filter(is_near).collect();
        offered.retain(|folder| !folder.contains("debian-installer"));
        offered.dedup();
        let error = Error::input(format!("its Release file gives no SHA256 for {path}"));
        match offered.is_empty() {
            true => error,
            false => error.with_hint(format!("it has {}", offered.join(", "))),
        }
    }

    /// The forms of the index at `path` that it lists, in the order of preference.
    pub fn forms(&self, path: &str) -> Vec<IndexFile> {
        let form = |extension| {
            let name = format!("{path}{extension}");
            let &(size, sha256) = self.files.get(&name)?;
            // A mirror that was updated after it sent `Release` still has the old index under its
            // hash.
            let folder = path.trim_end_matches(|c| c != '/');
            let by_hash = format!("{folder}by-hash/SHA256/{}", const_hex::encode(sha256));
            let names = [Some(name), self.by_hash.then_some(by_hash)];
            let urls = names.iter().flatten().map(|name| self.folder.join_file(name)).collect();
            Some(IndexFile { urls, size, sha256 })
        };
        EXTENSIONS.into_iter().filter_map(form).collect()
    }
}

/// The keys that may sign `source`.
fn keyring(fetcher: &Fetcher, source: &AptSource, monitor: Monitor<'_>) -> Result<Keyring> {
    let parse = |keys: &[u8]| Keyring::parse(keys, source.check_valid_until);
    let Some(key) = &source.published_key else {
        return parse(source.keyring.as_deref().unwrap_or(DEBIAN_KEYS));
    };
    let fingerprint = key.digits()?;
    let places = fetcher.places(&[Url::parse(&key.url, &SCHEMES)?], None)?;
    let found = fetcher.fetch(places, monitor, |_, body| {
        let keys = parse(&head(body, MAX_SIZE)?);
        Ok(keys.and_then(|keys| keys.only(&fingerprint)).map_err(FetchError::Rejected))
    })?;
    found.map_err(|failures| failures.into_error("cannot get the repository's signing key"))
}
