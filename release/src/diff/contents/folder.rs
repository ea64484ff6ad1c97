//! Lists a folder of the host as hbuild's own trees see one: names, types, links, contents and
//! the executable bit. Times, owners and other permissions belong to a copy, and are left out.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hbuild_core::Result;

use super::{Content, Member, names, unreadable};

/// All that lies below `root`, depth first and by name. No link is followed.
pub fn entries(root: &Path) -> Result<impl Iterator<Item = Result<Member>>> {
    let mut waiting = children(root, Path::new(""))?;
    Ok(std::iter::from_fn(move || Some(member(root, &waiting.pop()?, &mut waiting))))
}

/// The paths in `folder`, from last to first.
fn children(root: &Path, folder: &Path) -> Result<Vec<PathBuf>> {
    let path = root.join(folder);
    let listed = fs::read_dir(&path).and_then(|entries| {
        entries.map(|entry| Ok(folder.join(entry?.file_name()))).collect::<Result<Vec<_>, _>>()
    });
    let mut children = listed.map_err(|cause| unreadable(&path, cause))?;
    children.sort_unstable_by(|a, b| b.as_os_str().cmp(a.as_os_str()));
    Ok(children)
}

fn member(root: &Path, name: &Path, waiting: &mut Vec<PathBuf>) -> Result<Member> {
    let path = root.join(name);
    let found = path.symlink_metadata().map_err(|cause| unreadable(&path, cause))?;
    let mut metadata = Vec::new();
    let mut content = None;
    let kind = if found.is_dir() {
        waiting.extend(children(root, name)?);
        "folder"
    } else if found.is_symlink() {
        let target = path.read_link().map_err(|cause| unreadable(&path, cause))?;
        metadata.push(("link", names::exact(target.as_os_str().as_bytes())));
        "link"
    } else if found.is_file() {
        let is_executable = found.permissions().mode() & 0o100 != 0;
        metadata.push(("executable bit", if is_executable { "set" } else { "clear" }.into()));
        content = Some(Content::File(path));
        "file"
    } else if found.file_type().is_fifo() {
        "pipe"
    } else if found.file_type().is_socket() {
        "socket"
    } else {
        "device"
    };
    metadata.push(("type", kind.into()));
    Ok(Member { name: name.as_os_str().as_bytes().into(), metadata, content })
}
