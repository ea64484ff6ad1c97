//! The steps that build a private root inside fresh namespaces.
//!
//! Everything is assembled on a tmpfs, under short relative names, so host paths need no quoting
//! in mount options and do not show in them.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::io;
use std::path::{Path, PathBuf};

use libc::{MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_PRIVATE, MS_RDONLY, MS_REC, c_ulong};
use rustix::process::{getegid, geteuid};

use crate::setup::{Op, c_string};
use crate::top_layer::{self, Node, devices};
use crate::{Grants, Root, USER_ID};

/// The steps from a fresh `clone` to standing in the new root, which is assembled on the empty host
/// folder `staging`.
pub fn steps(spec: &Root, grants: &Grants, staging: &Path) -> io::Result<Vec<Op>> {
    let mut ops = vec![
        Op::Write(c"/proc/self/setgroups", b"deny".to_vec()),
        Op::Write(c"/proc/self/uid_map", format!("{USER_ID} {} 1", geteuid().as_raw()).into()),
        Op::Write(c"/proc/self/gid_map", format!("{USER_ID} {} 1", getegid().as_raw()).into()),
        Op::NameHost,
        mount("none", "/", c"", MS_REC | MS_PRIVATE, "")?,
        Op::RaiseLoopback,
        mount("tmpfs", staging, c"tmpfs", MS_NOSUID, "mode=755")?,
        Op::Enter(c_string(staging)?),
        Op::MakeFolder(c"root".into()),
    ];
    make_top_layer(spec, grants, &mut ops)?;
    ops.extend(spec.intercepts.then_some(Op::Listen));

    let mut layers = String::from("lowerdir=points");
    for (index, layer) in spec.layers.iter().enumerate() {
        ops.push(Op::Symlink { target: c_string(layer)?, path: c_string(index.to_string())? });
        layers += &format!(":{index}");
    }
    ops.push(mount("overlay", "root", c"overlay", MS_RDONLY | MS_NOSUID | MS_NODEV, &layers)?);
    let access = if grants.process_files { 0 } else { MS_RDONLY };
    ops.push(mount("proc", "root/proc", c"proc", access | MS_NOSUID | MS_NODEV | MS_NOEXEC, "")?);
    if grants.process_files {
        protect_kernel_files(&mut ops)?;
    }
    ops.push(mount("tmpfs", "root/dev/shm", c"tmpfs", MS_NOSUID | MS_NODEV, "")?);
    for bind in &spec.writable {
        ops.push(mount(&bind.source, under("root", &bind.target), c"", MS_BIND, "")?);
    }
    for bind in &grants.writable {
        ops.push(mount(&bind.source, under("root", &bind.target), c"", MS_BIND | MS_REC, "")?);
    }

    // A device on a read-only mount still takes writes, but its mode is safe even from root.
    let mut read_only: Vec<_> = devices(grants).map(|device| (device, device)).collect();
    read_only.extend(grants.readable.iter().map(|bind| (&*bind.source, &*bind.target)));
    for (source, target) in read_only {
        ops.extend(show(source, &under("root", target))?);
    }
    ops.extend([Op::Enter(c"root".into()), Op::PivotRoot]);
    Ok(ops)
}

/// Mounts `source` read-only.
fn show(source: &Path, target: &Path) -> io::Result<[Op; 2]> {
    Ok([mount(source, target, c"", MS_BIND | MS_REC, "")?, Op::MakeReadOnly(c_string(target)?)])
}

/// Makes all of `/proc` read-only that is not a process's. A sandbox that root started would
/// otherwise own the kernel's settings.
fn protect_kernel_files(ops: &mut Vec<Op>) -> io::Result<()> {
    let mut names = BTreeSet::new();
    for entry in std::fs::read_dir("/proc")? {
        let entry = entry?;
        let is_process = entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit);
        if !is_process && !entry.file_type()?.is_symlink() {
            names.insert(under("root", &entry.path()));
        }
    }
    for path in names {
        ops.extend(show(&path, &path)?);
    }
    Ok(())
}

fn make_top_layer(spec: &Root, grants: &Grants, ops: &mut Vec<Op>) -> io::Result<()> {
    let mut times = Vec::new();
    for (path, node) in top_layer::nodes(spec, grants) {
        let path = c_string(under("points", path))?;
        times.push(Op::FixTime(path.clone()));
        ops.push(match node {
            Node::Folder => Op::MakeFolder(path),
            Node::File(content) => Op::MakeFile(path, content),
            Node::Symlink(target) => Op::Symlink { target: c_string(target)?, path },
        });
    }
    ops.extend(times);
    Ok(())
}

fn under(folder: &str, path: &Path) -> PathBuf {
    Path::new(folder).join(path.strip_prefix("/").unwrap_or(path))
}

fn mount(
    source: impl AsRef<OsStr>,
    target: impl AsRef<OsStr>,
    kind: &'static CStr,
    flags: c_ulong,
    options: &str,
) -> io::Result<Op> {
    let options = c_string(options)?;
    Ok(Op::Mount { source: c_string(source)?, target: c_string(target)?, kind, flags, options })
}
