//! Chooses a wheel's platform tag by what its binaries load.

use std::collections::BTreeSet;

use hbuild_core::Result;
use hbuild_core::tree::path;

use super::Wheel;
use crate::package::archive::Member;
use crate::package::linking::{Binary, loads};
use crate::package::systems::System;

impl Wheel {
    /// The tag of the toolchain's `glibc`, or else of the oldest manylinux policy that `binaries`
    /// meet. If they meet none, it is plain `linux`, and a warning says why.
    pub(super) fn platform(
        &self,
        files: &[Member],
        binaries: &[Binary],
        warnings: &mut Vec<String>,
    ) -> Result<String> {
        // A library of the wheel counts only if a search path leads the loader there.
        let folders: BTreeSet<_> = binaries.iter().flat_map(Binary::own_folders).collect();
        let places = files.iter().map(|file| path::split(&file.path));
        let own = places.filter(|(folder, _)| folders.contains(*folder)).map(|(_, name)| name);
        let own: BTreeSet<_> = own.collect();
        let is_own = |library: &str| own.contains(library);
        let external = self.libraries.external_names().map_err(|invalid| invalid.error)?;
        let foreign = |policy: System| -> BTreeSet<&str> {
            let libraries = loads(binaries).map(|load| load.library);
            libraries
                .filter(|it| !policy.has_library(it) && !is_own(it) && !external.is_match(it))
                .collect()
        };

        let mut policies = Vec::from_iter(System::policies());
        if let Some(glibc) = self.libraries.glibc {
            policies = vec![System::policy_for(glibc)];
            policies[0].require(binaries, &is_own)?;
        }
        let architecture = &self.architecture;
        let is_met =
            |it: &&System| foreign(**it).is_empty() && it.lacks(binaries, &is_own).is_empty();
        if let Some(policy) = policies.iter().find(is_met) {
            return Ok(format!("manylinux_2_{}_{architecture}", policy.glibc));
        }
        let newest = policies[policies.len() - 1];
        let tagged = format!("the wheel is tagged linux_{architecture}, which PyPI refuses");
        let foreign = Vec::from_iter(foreign(newest));
        if !foreign.is_empty() {
            warnings.push(format!(
                "{tagged}, as it loads {}: link statically, install each in the wheel with an \
                 RPATH from $ORIGIN, or, if users have them, write `external_libraries = {foreign:?}`",
                foreign.join(", ")
            ));
        }
        if let Some(need) = newest.lacks(binaries, &is_own).first() {
            warnings.push(format!(
                "{tagged}, as {need}, which no manylinux has: give the toolchain `glibc = \"2.28\"`"
            ));
        }
        Ok(format!("linux_{architecture}"))
    }
}
