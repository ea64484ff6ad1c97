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
use crate::{Namespaces, SHIM, USER_ID};

/// The devices that every sandbox has.
pub const DEVICES: [&str; 5] =
    ["/dev/full", "/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];
const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

/// The steps from a fresh `clone` to standing in the new root.
pub fn steps(spec: &Namespaces) -> io::Result<Vec<Op>> {
    let mut ops = vec![
        Op::Write(c"/proc/self/setgroups", b"deny".to_vec()),
        Op::Write(c"/proc/self/uid_map", format!("{USER_ID} {} 1", geteuid().as_raw()).into()),
        Op::Write(c"/proc/self/gid_map", format!("{USER_ID} {} 1", getegid().as_raw()).into()),
        Op::NameHost,
        mount("none", "/", c"", MS_REC | MS_PRIVATE, "")?,
        Op::RaiseLoopback,
        mount("tmpfs", &spec.staging, c"tmpfs", MS_NOSUID, "mode=755")?,
        Op::Enter(c_string(&spec.staging)?),
        Op::MakeFolder(c"root".into()),
    ];
    mount_points(spec, &mut ops)?;

    let mut layers = String::from("lowerdir=points");
    for (index, layer) in spec.layers.iter().enumerate() {
        ops.push(Op::Symlink { target: c_string(layer)?, path: c_string(index.to_string())? });
        layers += &format!(":{index}");
    }
    ops.push(mount("overlay", "root", c"overlay", MS_RDONLY | MS_NOSUID | MS_NODEV, &layers)?);
    ops.push(mount(
        "proc",
        "root/proc",
        c"proc",
        MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC,
        "",
    )?);
    ops.push(mount("tmpfs", "root/dev/shm", c"tmpfs", MS_NOSUID | MS_NODEV, "")?);
    for bind in &spec.writable {
        ops.push(mount(&bind.source, under("root", &bind.target), c"", MS_BIND, "")?);
    }

    // A device on a read-only mount still takes writes, but its mode is safe even from root.
    let mut read_only: Vec<_> = DEVICES.iter().map(|device| (*device, Path::new(device))).collect();
    if !spec.intercepted.is_empty() {
        ops.extend([Op::MakeFile(c"shim".into(), SHIM), Op::FixTime(c"shim".into()), Op::Listen]);
        read_only.extend(spec.intercepted.iter().map(|path| ("shim", path.as_path())));
    }
    for (source, target) in read_only {
        let target = under("root", target);
        ops.extend([
            mount(source, &target, c"", MS_BIND, "")?,
            Op::MakeReadOnly(c_string(&target)?),
        ]);
    }
    ops.extend([Op::Enter(c"root".into()), Op::PivotRoot]);
    Ok(ops)
}

/// Makes the top layer, which holds a place for each mount.
fn mount_points(spec: &Namespaces, ops: &mut Vec<Op>) -> io::Result<()> {
    let targets = spec.writable.iter().map(|bind| bind.target.as_path());
    let targets = targets.chain(["/proc", "/dev/shm"].map(Path::new));
    let folders: BTreeSet<&Path> = targets.flat_map(Path::ancestors).collect();
    let point = |path: &Path| c_string(under("points", path));
    for folder in &folders {
        ops.push(Op::MakeFolder(point(folder)?));
    }
    for device in DEVICES {
        ops.push(Op::MakeFile(point(device.as_ref())?, b""));
    }
    for (path, target) in LINKS {
        ops.push(Op::Symlink { target: c_string(target)?, path: point(path.as_ref())? });
    }
    for folder in &folders {
        ops.push(Op::FixTime(point(folder)?));
    }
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
    Ok(Op::Mount {
        source: c_string(source)?,
        target: c_string(target)?,
        kind,
        flags,
        options: c_string(options)?,
    })
}
