//! Keeps builds off a store that other machines can reach.
//!
//! The index needs memory that all its users share, and running builds guard their folders with locks
//! that a network filesystem keeps to one machine. So a second machine could damage the index, or
//! remove a running action's files.

use std::path::Path;

use crate::{Error, Result};

/// By `f_type`.
const NETWORK: [(u32, &str); 9] = [
    (0x6969, "NFS"),
    (0x00c3_6400, "CephFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
];

/// Fails if the store in `folder` is on a network filesystem.
pub fn refuse_network_disk(folder: &Path) -> Result<()> {
    refuse(folder, rustix::fs::statfs(folder)?.f_type as u32)
}

fn refuse(folder: &Path, kind: u32) -> Result<()> {
    let Some((_, name)) = NETWORK.iter().find(|(it, _)| *it == kind) else { return Ok(()) };
    let message = format!("the store {} is on {name}, where builds cannot run", folder.display());
    Err(Error::host(message).with_hint(
        "set HBUILD_STORE or `--store` to a folder on a local disk, and move this store there to \
        keep its downloads. To share results through the network disk, add `--remote file://DIR`",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_on_nfs_is_refused_with_the_fix() {
        let error =
            refuse("/home/a/store".as_ref(), rustix::fs::NFS_SUPER_MAGIC as u32).unwrap_err();
        assert!(error.message.contains("/home/a/store is on NFS"), "{error}");
        assert!(error.hint.as_ref().unwrap().contains("--remote file://"));
        refuse_network_disk(&std::env::temp_dir()).unwrap();
    }
}
