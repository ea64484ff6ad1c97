//! Arch's keyring: which keys may sign its packages.
//!
//! It comes from Debian's `archlinux-keyring`, which Debian's own keys vouch for. As on Arch, a newer
//! keyring is a package of the repository, and must be signed by a key of the one before.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{ActionCache, Error, Listener, Result};

use crate::archive::{damaged, decompress};
use crate::download::Download;
use crate::net::Monitor;
use crate::openpgp::Keyring;
use crate::{AptRequest, AptSource, Fetcher, apt};

/// The name of the package, in Debian and in Arch.
pub const PACKAGE: &str = "archlinux-keyring";
/// How many of the main keys must have certified a packager's.
const CERTIFICATIONS: usize = 3;
/// Some thirty times the keyring's size.
const MAX_SIZE: u64 = 64 << 20;

/// Public only for the test against a real mirror.
pub struct ArchKeys {
    /// Every key, trusted or not.
    pub keyring: Keyring,
    /// The fingerprints of the main keys.
    pub main: BTreeSet<String>,
    /// Those of the keys that Arch has withdrawn.
    pub revoked: BTreeSet<String>,
}

impl ArchKeys {
    /// The keyring of Debian sid, which follows Arch's most closely.
    pub fn of_debian(
        fetcher: &Arc<Fetcher>,
        cache: &ActionCache,
        listener: &dyn Listener,
    ) -> Result<Self> {
        let monitor = Monitor::outside_build(listener);
        let sid = AptSource { suite: "sid".into(), check_valid_until: false, ..Default::default() };
        let request = AptRequest {
            architecture: "x86_64".to_owned(),
            sources: vec![sid.clone()],
            packages: vec![PACKAGE.to_owned()],
            exclude: vec!["*".to_owned()],
            ..AptRequest::default()
        };
        let locked = apt::Resolver::new(fetcher, listener).resolve(&request, [].into())?;
        let pin = &locked[0].packages[0];
        let download = Download::of_deb(fetcher, &sid.repository()?, pin, locked[0].date);
        let file = download.obtain(cache, monitor)?;
        let mut archive = ar::Archive::new(cache.store().reader(file)?);
        while let Some(member) = archive.next_entry() {
            let member = member.map_err(damaged)?;
            if member.header().identifier().starts_with(b"data.tar") {
                return Self::read(member);
            }
        }
        Err(damaged("it has no data.tar"))
    }

    /// Reads the files of a package.
    pub fn read(archive: impl Read) -> Result<Self> {
        let [keys, main, revoked] = files(archive).map_err(damaged)?;
        let fingerprints = |list: &[u8]| {
            let list = String::from_utf8_lossy(list);
            list.lines().filter_map(|line| line.split(':').next()).map(str::to_owned).collect()
        };
        let keyring = Keyring::parse(&keys, false)?;
        Ok(Self { keyring, main: fingerprints(&main), revoked: fingerprints(&revoked) })
    }

    /// `newer`, with the revocations of this keyring kept.
    pub fn replace_by(self, mut newer: Self) -> Self {
        newer.revoked.extend(self.revoked);
        newer
    }

    /// Checks that the key with this fingerprint is one of a packager.
    pub fn check_trust(&self, signer: &str) -> Result<()> {
        if self.revoked.contains(signer) {
            return Err(Error::host(format!("it is signed by {signer}, which Arch has revoked")));
        }
        let main = self.main.difference(&self.revoked);
        let count = main.filter(|main| self.keyring.has_certified(main, signer)).count();
        if count < CERTIFICATIONS && !self.main.contains(signer) {
            return Err(Error::host(format!(
                "it is signed by {signer}, which {count} of Arch's main keys certify, and not {CERTIFICATIONS}"
            )));
        }
        Ok(())
    }
}

fn files(archive: impl Read) -> io::Result<[Vec<u8>; 3]> {
    const NAMES: [&str; 3] = ["archlinux.gpg", "archlinux-trusted", "archlinux-revoked"];
    let mut files = <[Vec<u8>; 3]>::default();
    for member in tar::Archive::new(decompress(archive)?.take(MAX_SIZE)).entries()? {
        let mut member = member?;
        let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        if let Some(position) = NAMES.iter().position(|it| *it == path::split(&name).1) {
            member.read_to_end(&mut files[position])?;
        }
    }
    Ok(files)
}
