//! Reads a repository's database: an archive with one `desc` file for each package.

use std::collections::BTreeMap;
use std::io::{self, Read};

use hbuild_core::Result;

use super::version::Relation;
use crate::Fetcher;
use crate::archive::decompress;
use crate::lock::{Pin, parse_sha256};
use crate::net::{FetchError, Monitor, Url};

/// Some ten times Arch's largest.
const MAX_SIZE: u64 = 512 << 20;

pub struct Package {
    pub pin: Pin,
    pub depends: Vec<String>,
    pub conflicts: Vec<String>,
    pub groups: Vec<String>,
    pub provides: Vec<String>,
}

impl Package {
    pub fn satisfies(&self, wanted: Relation) -> bool {
        let mut provided = self.provides.iter().map(|text| Relation::parse(text));
        wanted.accepts(&self.pin.name, &self.pin.version)
            || provided.any(|provided| wanted.accepts(provided.name, provided.version))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = BTreeMap::<_, Vec<_>>::new();
        let mut name = "";
        for line in text.lines().filter(|line| !line.is_empty()) {
            match line.strip_prefix('%').and_then(|rest| rest.strip_suffix('%')) {
                Some(next) => name = next,
                None => fields.entry(name).or_default().push(line.to_owned()),
            }
        }
        let mut list = |name| fields.remove(name).unwrap_or_default();
        let pin = Pin {
            name: list("NAME").pop()?,
            version: list("VERSION").pop()?,
            path: list("FILENAME").pop().filter(|file| hbuild_core::tree::path::is_name(file))?,
            size: list("CSIZE").pop()?.parse().ok().filter(|size| *size <= i64::MAX as u64)?,
            sha256: parse_sha256(&list("SHA256SUM").pop()?)?,
        };
        let [depends, conflicts, groups, provides] =
            ["DEPENDS", "CONFLICTS", "GROUPS", "PROVIDES"].map(list);
        Some(Self { pin, depends, conflicts, groups, provides })
    }
}

/// The packages of the repository `name` in `folder`, by name.
pub fn fetch(
    fetcher: &Fetcher,
    folder: &Url,
    name: &str,
    monitor: Monitor,
) -> Result<Vec<Package>> {
    let places = fetcher.places(&[folder.join_file(&format!("{name}.db"))], None)?;
    let found = fetcher.fetch(places, monitor, |url, body| {
        // Arch signs packages, not databases, so only the connection vouches for the choice of them.
        if url.scheme == "http" && !url.is_loopback() {
            return Ok(Err(FetchError::Refused(
                "a pacman database must not come over plain HTTP".into(),
            )));
        }
        Ok(read(body)
            .map_err(|cause| FetchError::Refused(format!("not a pacman database: {cause}"))))
    })?;
    found.map_err(|failures| {
        failures.into_error(format_args!("cannot read the repository `{name}`"))
    })
}

fn read(body: &mut dyn Read) -> io::Result<Vec<Package>> {
    let mut packages = Vec::new();
    for member in tar::Archive::new(decompress(body)?.take(MAX_SIZE)).entries()? {
        let mut member = member?;
        let mut text = Vec::new();
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        if name.ends_with("/desc") {
            member.read_to_end(&mut text)?;
            let lacking = || io::Error::other(format!("{name} lacks a file, a size or a SHA-256"));
            packages.push(Package::parse(&String::from_utf8_lossy(&text)).ok_or_else(lacking)?);
        }
    }
    packages.sort_by(|a, b| a.pin.name.cmp(&b.pin.name));
    Ok(packages)
}
