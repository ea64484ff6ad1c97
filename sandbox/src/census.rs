//! Measures a running sandbox from outside, through `/proc`. It needs no cgroup and no root.

use std::fs;

use crate::Group;

/// What a sandbox holds at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    /// The bytes that the kernel cannot drop and read again, over all its processes.
    pub memory: u64,
    /// How many processes it has.
    pub processes: usize,
}

impl Group {
    /// Counts up to `most` processes. Pages that forked processes share count once for each,
    /// unless the census is `exact`, which walks their page tables and is far slower.
    pub fn census(self, most: usize, exact: bool) -> Census {
        let (file, fields) = match exact {
            true => ("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]),
            false => ("status", ["RssAnon:", "RssShmem:"]),
        };
        let (mut census, mut pending) = (Census::default(), vec![self.0.as_raw_pid()]);
        while let Some(process) = pending.pop() {
            census.processes += 1;
            if census.processes + pending.len() > most {
                census.processes += pending.len();
                break;
            }
            // Any process may have ended by now.
            let figures = fs::read(format!("/proc/{process}/{file}")).unwrap_or_default();
            let figures = String::from_utf8_lossy(&figures);
            let number = |field: &str| {
                let value = figures.lines().find_map(|line| line.strip_prefix(field))?;
                value.split_whitespace().next()?.parse::<u64>().ok()
            };
            census.memory += fields.into_iter().filter_map(number).sum::<u64>() * 1024;
            let threads = match number("Threads:") {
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
        census
    }
}
