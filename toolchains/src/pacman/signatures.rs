//! Checks the signatures of packages before they are pinned. A build then needs only the pins.
//!
//! A signature covers a package's content, so each is downloaded, and stays in the store for the build.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use hbuild_core::{ActionCache, Digest, Error, Result};

use super::PacmanRequest;
use super::database::Package;
use super::keys::ArchKeys;
use super::packages::download;
use crate::archive::head;
use crate::lock::Pin;
use crate::net::{Monitor, Url};
use crate::openpgp::{Detached, Keyring};
use crate::{Fetcher, workers};

const MAX_SIGNATURE: u64 = 16 << 10;

pub struct Checker<'a> {
    pub fetcher: &'a Arc<Fetcher>,
    pub cache: &'a ActionCache,
    pub monitor: Monitor<'a>,
    /// Of each repository.
    pub folders: &'a [Url],
}

struct Signed<'a> {
    pin: &'a Pin,
    content: Digest,
    signature: Detached,
}

impl Checker<'_> {
    /// Checks `packages`. `newer_keys` is the repositories' own package of Arch's keyring.
    pub fn check(
        &self,
        request: &PacmanRequest,
        packages: &[&Package],
        newer_keys: Option<&Package>,
    ) -> Result<()> {
        let own = request.keyring.as_ref().map(|keys| Keyring::parse(keys, false)).transpose()?;
        let own = own.unwrap_or_default();
        let signed = workers::map(packages, |it| it.pin.size, |it| self.fetch(it))?.into_iter();
        let (ours, archs): (Vec<_>, Vec<_>) = signed.partition(|it| own.knows(&it.signature));
        ours.iter().try_for_each(|package| self.verify(&own, package).map(drop))?;
        if archs.is_empty() {
            return Ok(());
        }
        let keys = self.arch_keys(&own, newer_keys)?;
        let mut trusted = BTreeSet::new();
        for package in &archs {
            let signer = self.verify(&keys.keyring, package)?;
            if trusted.insert(signer.clone()) {
                keys.check_trust(&signer).map_err(|error| refused(error, package.pin))?;
            }
        }
        Ok(())
    }

    fn arch_keys(&self, own: &Keyring, newer: Option<&Package>) -> Result<ArchKeys> {
        let of_debian = || {
            ArchKeys::of_debian(self.fetcher, self.cache, self.monitor.listener)
                .map_err(|error| error.context("cannot get Arch's keyring from Debian"))
        };
        let Some(newer) = newer else { return of_debian() };
        let package @ Signed { pin, content, .. } = self.fetch(newer)?;
        let read =
            || ArchKeys::read(self.cache.store().reader(content)?).map_err(|it| it.context(pin));
        if own.knows(&package.signature) {
            return self.verify(own, &package).and_then(|_| read());
        }
        let older = of_debian()?;
        let signer = self.verify(&older.keyring, &package)?;
        older.check_trust(&signer).map_err(|error| refused(error, pin))?;
        Ok(older.replace_by(read()?))
    }

    fn fetch<'a>(&self, Package { repository, pin, .. }: &'a Package) -> Result<Signed<'a>> {
        let folder = &self.folders[*repository];
        let places =
            self.fetcher.places(&[folder.join_file(&format!("{}.sig", pin.path))], None)?;
        let read = |_: &Url, body: &mut dyn Read| Ok(Ok(head(body, MAX_SIGNATURE)?));
        let signature = self.fetcher.fetch(places, self.monitor, read)?;
        let signature = signature.map_err(|failures| match failures.is_gone() {
            true => Error::host(format!("the package {pin} has no signature"))
                .with_hint("if its repository signs no packages, name that in `unsigned`"),
            false => failures.into_error(format_args!("cannot download the signature of {pin}")),
        })?;
        let signature = Detached::parse(&signature).map_err(|error| refused(error, pin))?;
        let content = download(self.fetcher, folder, pin).obtain(self.cache, self.monitor)?;
        Ok(Signed { pin, content, signature })
    }

    /// The fingerprint of the key that signed `package`.
    fn verify(&self, keyring: &Keyring, package: &Signed) -> Result<String> {
        let open = || Ok(Box::new(self.cache.store().reader(package.content)?) as Box<dyn Read>);
        keyring.verify_stream(&package.signature, &open).map_err(|it| refused(it, package.pin))
    }
}

fn refused(error: Error, pin: &Pin) -> Error {
    error.context(format_args!("the package {pin}")).with_hint(
        "try another mirror; or, for a repository of your own, give its public key as `keyring`",
    )
}
