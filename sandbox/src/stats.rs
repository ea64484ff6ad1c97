//! Measures a running sandbox from outside, through `/proc`. It needs no cgroup and no root.

use std::fs;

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
        let mut pending = vec![self.0.as_raw_pid()];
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
            let threads = match figures.number::<u64>("Threads") {
                Some(1) => vec![format!("/proc/{process}/task/{process}").into()],
                _ => (fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten())
                    .filter_map(|thread| Some(thread.ok()?.path()))
                    .collect(),
            };
            for thread in threads {
                let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
                pending.extend(children.split_whitespace().filter_map(|id| id.parse::<i32>().ok()));
            }
        }
        stats
    }
}
