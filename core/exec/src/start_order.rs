//! The order in which make or ninja started its jobs, which is upstream's own guess at what should
//! go first. Their calls arrive in another order, since they race through wrappers such as `hipcc`.

use std::cmp::Reverse;

use crate::process::{ancestry, name_and_start};

/// The programs whose children are jobs.
const BUILD_TOOLS: [&str; 3] = ["gmake", "make", "ninja"];
/// How many processes above a call its job is looked for.
const GENERATIONS: usize = 8;

/// Greater for a job that started earlier: its start in clock ticks, and then its process id.
/// The default is for an unknown job, and is the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StartOrder(Option<Reverse<(u64, u32)>>);

impl StartOrder {
    /// That of the job which `process` belongs to, or else the process's own.
    pub fn of(process: Option<u32>) -> Self {
        let line: Vec<_> = process.into_iter().flat_map(ancestry).take(GENERATIONS).collect();
        let is_build_tool =
            |id| name_and_start(id).is_some_and(|(name, _)| BUILD_TOOLS.contains(&name.as_str()));
        let job = line.windows(2).find(|pair| is_build_tool(pair[1])).map(|pair| pair[0]);
        Self(job.or(process).and_then(|id| Some(Reverse((name_and_start(id)?.1, id)))))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_late_call_of_an_early_job_comes_first() {
        // Each call prints its id, and lasts until the input closes. The first waits for the second.
        let script = r#"
            printf make >/proc/$$/comm; exec 3<&0; mkfifo turn
            export call='echo $$; echo >$0; exec cat'
            sh -c 'read go <turn; sh -c "$call" /dev/null; true' <&3 &
            sh -c 'sh -c "$call" turn; true' <&3 &
            wait"#;
        let folder = tempfile::tempdir().unwrap();
        let mut builder = Command::new("sh");
        builder.args(["-c", script]).current_dir(&folder);
        let mut builder = builder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(builder.stdout.take().unwrap()).lines();
        let mut next_call = || StartOrder::of(lines.next().unwrap().unwrap().parse().ok());
        let [of_second_job, of_first_job] = [next_call(), next_call()];
        assert!(builder.wait().unwrap().success());
        assert!(of_first_job > of_second_job && of_second_job > StartOrder::default());
    }
}
