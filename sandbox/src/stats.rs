//! Measures a running sandbox from outside, through `/proc`. It needs no cgroup and no root.

use std::fs;
use std::path::PathBuf;

use crate::Group;
use crate::proc_file::ProcFile;

/// What a sandbox holds at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProcessStats {
    /// The bytes that the kernel cannot drop and read again, over all its processes.
    pub memory: u64,
    /// How many processes it has.
    pub processes: usize,
}

impl Group {
    /// Counts up to `most` processes. Pages that forked processes share count once for each,
    /// unless `exact` is set, which walks their page tables and is far slower.
    pub fn stats(self, most: usize, exact: bool) -> ProcessStats {
        let (file, fields) = match exact {
            true => ("smaps_rollup", ["Pss_Anon", "Pss_Shmem"]),
            false => ("status", ["RssAnon", "RssShmem"]),
        };
        let mut stats = ProcessStats::default();
        let mut pending = vec![self.0.as_raw_pid().unsigned_abs()];
        while let Some(process) = pending.pop() {
            stats.processes += 1;
            if stats.processes + pending.len() > most {
                stats.processes += pending.len();
                break;
            }
            // Any process may have ended by now.
            let figures = ProcFile::read(process, file);
            let kilobytes = fields.iter().filter_map(|field| figures.number::<u64>(field));
            stats.memory += kilobytes.sum::<u64>() * 1024;
            pending.extend(match figures.number::<u64>("Threads") {
                Some(1) => children_of_thread(format!("/proc/{process}/task/{process}").into()),
                _ => children(process),
            });
        }
        stats
    }
}

/// The children of all threads of `process`.
pub fn children(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    threads.flat_map(|thread| children_of_thread(thread.path())).collect()
}

fn children_of_thread(folder: PathBuf) -> Vec<u32> {
    let children = fs::read_to_string(folder.join("children")).unwrap_or_default();
    children.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}
