//! The members of an `ar` archive, which is a static library or a Debian package.

use hbuild_core::{Error, Result};
use object::read::archive::ArchiveFile;

use super::{Quota, Region};

/// A file in an archive.
pub struct Member {
    /// Its name, which others may have too.
    pub name: Vec<u8>,
    /// When it was changed, in seconds since 1970.
    pub time: u64,
    pub user: u64,
    pub group: u64,
    pub mode: u64,
    pub content: Region,
}

/// The members in their order, without the tables of symbols and names.
pub fn members(file: &Region) -> Result<Vec<Member>> {
    let malformed = |cause| Error::input(format!("truncated or malformed archive: {cause}"));
    let tables = file.tables();
    let archive = ArchiveFile::parse(&tables).map_err(malformed)?;
    let mut members = Vec::new();
    let mut quota = Quota::new("members");
    for member in archive.members() {
        let member = member.map_err(malformed)?;
        quota.take(member.name().len())?;
        let (offset, size) = member.file_range();
        members.push(Member {
            name: member.name().to_vec(),
            time: member.date().unwrap_or(0),
            user: member.uid().unwrap_or(0),
            group: member.gid().unwrap_or(0),
            mode: member.mode().unwrap_or(0),
            content: file.slice(offset, size, "a member of the archive")?,
        });
    }
    // Nothing else notices a cut within the table of symbols, or just after it.
    if members.is_empty() && archive.symbols().map_err(malformed)?.is_some_and(|s| s.count() > 0) {
        return Err(Error::input("truncated archive: it has symbols and no members"));
    }
    Ok(members)
}
