//! What a command sees of the host's `/proc`: its own processes, and what describes the machine.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::processes::Asker;
use crate::proc_file::program_of;
use crate::spec::{DOMAIN_NAME, HOST_NAME};

/// What a `/proc` of the sandbox's own would show too.
const ABOUT_MACHINE: [&str; 13] = [
    "cpuinfo",
    "crypto",
    "devices",
    "driver",
    "filesystems",
    "loadavg",
    "meminfo",
    "modules",
    "stat",
    "sys",
    "uptime",
    "version",
    "vmstat",
];
/// The files of a process that tell nothing of the host. `syscall` would tell the sandbox's secret.
const ABOUT_PROCESS: [&str; 15] = [
    "auxv",
    "children",
    "cmdline",
    "comm",
    "environ",
    "fdinfo",
    "io",
    "limits",
    "mem",
    "oom_score_adj",
    "pagemap",
    "smaps_rollup",
    "stat",
    "statm",
    "status",
];
const MOUNTS: &str =
    "overlay / overlay ro 0 0\nproc /proc proc ro 0 0\ntmpfs /dev/shm tmpfs rw 0 0\n";
const MOUNT_INFO: &str = "1 1 0:1 / / ro - overlay overlay ro\n2 1 0:2 / /proc ro - proc proc ro\n\
    3 1 0:3 / /dev/shm rw - tmpfs tmpfs rw\n";

/// How something in `/proc` appears.
pub enum Shown {
    Hidden,
    AsItIs,
    /// The same, where no look is needed to tell what it is.
    Folder,
    Symlink(PathBuf),
    /// As a link to this open file of this thread.
    Descriptor(u32, i32),
    Text(Vec<u8>),
}

/// How `path`, relative to `/proc`, appears. The folder that holds it is one that is shown. `inside`
/// tells what the sandbox calls a path of the host.
pub fn show(asker: Asker<'_>, path: &Path, inside: impl Fn(&Path) -> Option<PathBuf>) -> Shown {
    let names: Vec<_> = path.to_str().unwrap_or_default().split('/').collect();
    let line = |text: &str| Shown::Text(format!("{text}\n").into());
    match names[..] {
        ["self"] => Shown::Symlink(asker.process().to_string().into()),
        ["thread-self"] => {
            Shown::Symlink(format!("{}/task/{}", asker.process(), asker.thread).into())
        }
        ["mounts"] => Shown::Symlink("self/mounts".into()),
        ["sys", "kernel", "hostname"] => line(HOST_NAME),
        ["sys", "kernel", "domainname"] => line(DOMAIN_NAME),
        ["sys", "net"] => Shown::Hidden,
        [first, ..] if ABOUT_MACHINE.contains(&first) => Shown::AsItIs,
        [id] if id.parse().is_ok_and(|id| asker.can_reach(id)) => Shown::Folder,
        [_] | [] => Shown::Hidden,
        [_, "task"] | [_, "task", _] => Shown::AsItIs,
        [_, "task", id, ref rest @ ..] | [id, ref rest @ ..] => {
            id.parse().ok().and_then(|id| of_process(id, rest, inside)).unwrap_or(Shown::Hidden)
        }
    }
}

fn of_process(id: u32, names: &[&str], inside: impl Fn(&Path) -> Option<PathBuf>) -> Option<Shown> {
    Some(match *names {
        ["exe"] => Shown::Symlink(program_of(id)?),
        ["root"] => Shown::Symlink("/".into()),
        ["cwd"] => Shown::Descriptor(id, libc::AT_FDCWD),
        ["fd"] => Shown::Folder,
        ["fd", fd] => Shown::Descriptor(id, fd.parse().ok().filter(|fd| *fd >= 0)?),
        [name @ ("maps" | "smaps")] => {
            let text = std::fs::read(format!("/proc/{id}/{name}")).ok()?;
            let lines = text.split_inclusive(|byte| *byte == b'\n');
            Shown::Text(lines.flat_map(|line| translate_mapping(line, &inside)).collect())
        }
        ["mounts"] => Shown::Text(MOUNTS.into()),
        ["mountinfo"] => Shown::Text(MOUNT_INFO.into()),
        ["cgroup"] => Shown::Text("0::/\n".into()),
        [first, ..] if ABOUT_PROCESS.contains(&first) => Shown::AsItIs,
        _ => return None,
    })
}

/// A line of `maps` ends with the path of its file. Sanitizers and profilers open that.
fn translate_mapping(line: &[u8], inside: impl Fn(&Path) -> Option<PathBuf>) -> Vec<u8> {
    let (start, path) = line.split_at(line.iter().position(|byte| *byte == b'/').unwrap_or(0));
    let path = std::ffi::OsStr::from_bytes(path.strip_suffix(b"\n").unwrap_or(path));
    match inside(path.as_ref()) {
        Some(path) => [start, path.as_os_str().as_bytes(), b"\n"].concat(),
        None => line.to_vec(),
    }
}
