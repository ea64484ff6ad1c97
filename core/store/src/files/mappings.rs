//! Makes a write through `mmap` move a file's stamp.
//!
//! The kernel dates a file when a write to a shared mapping faults, which is only the first write to
//! each page. Writing the page to disk protects it again, so the next write faults too. A filesystem
//! in memory never protects a page, so there no stamp can stand for content.

use std::fs::File;
use std::path::Path;

use rustix::fs::StatFs;
use rustix::io::Errno;

/// The `f_type` of tmpfs, ramfs and hugetlbfs.
const IN_MEMORY: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x9584_58f6];
/// That of ext4, XFS and Btrfs, which hold a file's pages themselves.
const ON_DISK: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];

/// Sees to it that any later write to `file` moves its stamp. Returns false if that cannot be done.
pub fn protect_pages(file: &File) -> bool {
    match rustix::fs::fstatfs(file).map(kind) {
        Ok(kind) if IN_MEMORY.contains(&kind) => false,
        // A new mapping starts out protected, so only a present writer calls for a wait on the disk.
        Ok(kind) if ON_DISK.contains(&kind) => {
            hbuild_sandbox::has_no_writer(file) || hbuild_sandbox::write_back(file).is_ok()
        }
        // A filesystem that cannot be written, such as squashfs, has no such call.
        _ => matches!(rustix::fs::fdatasync(file), Ok(()) | Err(Errno::INVAL | Errno::ROFS)),
    }
}

/// Whether a write through a new mapping of a file in `folder` can leave its stamp as it was.
pub fn hides_writes(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|found| IN_MEMORY.contains(&kind(found)))
}

fn kind(filesystem: StatFs) -> u32 {
    filesystem.f_type as u32
}
