//! Reads the repositories' databases. Each is an archive with one `desc` file for each package.

use std::collections::BTreeMap;
use std::io::{self, Read};

use hbuild_core::Result;

use super::PacmanRequest;
use super::version::Relation;
use crate::Fetcher;
use crate::archive::decompress;
use crate::lock::{Pin, parse_sha256};
use crate::net::{FetchError, Monitor};

/// Some ten times Arch's largest.
const MAX_SIZE: u64 = 512 << 20;

pub struct Package {
    /// The position of its repository.
    pub repository: usize,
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

    fn parse(text: &str, repository: usize) -> Option<Self> {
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
        Some(Self { repository, pin, depends, conflicts, groups, provides })
    }
}

/// The packages of all repositories of `request`, by repository and then by name.
pub fn fetch(fetcher: &Fetcher, request: &PacmanRequest, monitor: Monitor) -> Result<Vec<Package>> {
    let mut packages = Vec::new();
    for (position, folder) in request.folders()?.iter().enumerate() {
        let (name, _) = &request.repositories[position];
        let places = fetcher.places(&[folder.join_file(&format!("{name}.db"))], None)?;
        let found = fetcher.fetch(places, monitor, |url, body| {
            // Arch signs packages, not databases, so only the connection vouches for the choice of them.
            if url.scheme == "http" && !url.is_loopback() {
                let why = "a pacman database must not come over plain HTTP";
                return Ok(Err(FetchError::Refused(why.to_owned())));
            }
            let invalid = |cause| FetchError::Refused(format!("not a pacman database: {cause}"));
            Ok(read(body, position).map_err(invalid))
        })?;
        let headline = format!("cannot read the repository `{name}`");
        packages.extend(found.map_err(|failures| failures.into_error(headline))?);
    }
    Ok(packages)
}

fn read(body: &mut dyn Read, repository: usize) -> io::Result<Vec<Package>> {
    let mut packages = Vec::new();
    for member in tar::Archive::new(decompress(body)?.take(MAX_SIZE)).entries()? {
        let mut member = member?;
        let mut text = Vec::new();
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        if name.ends_with("/desc") {
            member.read_to_end(&mut text)?;
            let lacking = || io::Error::other(format!("{name} lacks a file, a size or a SHA-256"));
            let package = Package::parse(&String::from_utf8_lossy(&text), repository);
            packages.push(package.ok_or_else(lacking)?);
        }
    }
    packages.sort_by(|a, b| a.pin.name.cmp(&b.pin.name));
    Ok(packages)
}
