//! Checks the documents beside a package: its bill of materials, and the dependencies that its
//! provenance lists. No rebuild reads those, but scanners and auditors do.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use hbuild_core::{Error, Result};

use super::{Show, beside};
use crate::provenance::{self, Materials, Resource};
use crate::sbom;

/// No more of a bill of materials is read. That of a whole ROCm toolchain has under 1 MiB.
const MAX_SBOM_SIZE: u64 = 64 << 20;
const MOST_SHOWN: usize = 20;

/// The bill of materials beside `package`, and the one beside its provenance if that lies elsewhere.
pub fn read_sboms(package: &Path, provenance: &Path) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let stem = provenance.to_str().and_then(|path| path.strip_suffix(provenance::SUFFIX));
    let stems = [package].into_iter().chain(stem.map(Path::new));
    let paths: BTreeSet<_> = stems.map(|stem| beside(stem, sbom::SUFFIX)).collect();
    let read = |path: PathBuf| {
        if !path.is_file() {
            return Err(Error::input(format!("{} is not a file", path.display()))
                .with_hint("get the bill of materials that was released with the package"));
        }
        let file = fs_err::File::open(&path).map_err(|cause| Error::input(cause.to_string()))?;
        let mut content = Vec::new();
        file.take(MAX_SBOM_SIZE).read_to_end(&mut content)?;
        Ok((path, content))
    };
    paths.into_iter().filter(|path| path.symlink_metadata().is_ok()).map(read).collect()
}

/// Tells whether each of the `given` bills of materials is the `rebuilt` one.
pub fn check_sboms(given: &[(PathBuf, Vec<u8>)], rebuilt: &str, show: Show) -> bool {
    if given.is_empty() {
        show("Bill of materials: none came with the package");
    }
    let mut are_all_true = true;
    for (path, content) in given {
        if content == rebuilt.as_bytes() {
            show("Bill of materials: as the recipe gives it");
            continue;
        }
        are_all_true = false;
        let pairs = content.iter().zip(rebuilt.as_bytes());
        let common = pairs.take_while(|(theirs, ours)| theirs == ours);
        let line = common.filter(|(byte, _)| **byte == b'\n').count();
        let path = path.display();
        let expected = rebuilt.lines().nth(line).map_or("the end of the file", str::trim);
        show(&format!("The bill of materials {path} is not the recipe's."));
        show(&format!("  Line {} should be: {expected}", line + 1));
    }
    are_all_true
}

/// Tells whether the dependencies that provenance has `listed` are the recipe's `materials`.
pub fn check_pins(listed: &[Resource], materials: &Materials, show: Show) -> bool {
    let used: BTreeSet<_> = materials.all().map(Resource::from).collect();
    let listed: BTreeSet<_> = listed.iter().cloned().collect();
    if listed == used {
        return true;
    }
    show("The dependencies that the provenance lists are not the recipe's.");
    for (what, pins) in [
        ("Listed, but not used", listed.difference(&used)),
        ("Used, but not listed", used.difference(&listed)),
    ] {
        for Resource { name, uri, digest } in pins.take(MOST_SHOWN) {
            let hashes: String = digest.iter().map(|(by, hash)| format!(" {by}:{hash}")).collect();
            show(format!("  {what}: {name}{hashes} {uri}").trim_end());
        }
    }
    false
}
