//! What this machine offers, and what this process has used of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// The cores that this process may use, going by its affinity and its cgroup.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The bytes of memory of the machine, or of this process's cgroup if that has less.
pub fn memory() -> u64 {
    let system = rustix::system::sysinfo();
    let machine = system.totalram.saturating_mul(system.mem_unit.into());
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&membership, Path::new("/sys/fs/cgroup"))
        .map_or(machine, |limit| limit.min(machine))
}

/// The lowest limit on the way up from each group in `membership`, in either cgroup version.
fn cgroup_limit(membership: &str, mount: &Path) -> Option<u64> {
    let groups = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let group = Path::new(group.trim_start_matches('/'));
        match controllers {
            "" => Some((mount.to_owned(), group, "memory.max")),
            "memory" => Some((mount.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        }
    });
    groups
        .flat_map(|(top, group, file)| {
            group.ancestors().map(move |group| top.join(group).join(file))
        })
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
}

/// The bytes of the disk that holds `folder`, or would hold it. Some network filesystems do not say.
pub fn disk_size(folder: &Path) -> Option<u64> {
    let disk = folder.ancestors().find_map(|folder| rustix::fs::statvfs(folder).ok())?;
    Some(disk.f_blocks.saturating_mul(disk.f_frsize)).filter(|size| *size > 0)
}

/// hbuild's folder under the XDG folder that `variable` names, or under `fallback` in the home.
pub fn xdg_folder(variable: &str, fallback: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().filter(|home| home.is_absolute());
    Some(named.or_else(|| Some(home()?.join(fallback)))?.join("hbuild"))
}

/// Each running sandbox and waiting compiler call holds descriptors, and the usual 1024 soon run out.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    // With the old limit, most builds still work, and the others say which limit they met.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

/// Whether the caller asked this process to outlive its terminal, as `nohup` does.
pub fn ignores_hangups() -> bool {
    let ignored = own_status("SigIgn").and_then(|mask| u64::from_str_radix(&mask, 16).ok());
    ignored.is_some_and(|mask| mask >> (Signal::HUP.as_raw() - 1) & 1 == 1)
}

/// The most memory that this process has held, without its children.
pub fn own_peak_rss() -> u64 {
    own_status("VmHWM").and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) * 1024
}

/// The CPU time of this process, without its children.
pub fn own_cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

fn own_status(field: &str) -> Option<String> {
    let status = fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_enclosing_cgroup_sets_the_limit() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("ci/memory.max", "4096\n"),
            ("ci/job/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "2048\n"),
        ] {
            fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
            fs::write(mount.path().join(file), limit).unwrap();
        }
        assert_eq!(cgroup_limit("0::/ci/job\n", mount.path()), Some(4096));
        assert_eq!(cgroup_limit("5:cpu:/ci\n4:memory:/docker/1\n", mount.path()), Some(2048));
        assert_eq!(cgroup_limit("0::/other\n", mount.path()), None);
    }
}
