//! The order in which an outer build started its jobs, which is upstream's own guess at what should
//! go first. Their calls arrive in another, since they race through wrappers such as `hipcc`.

use std::cmp::Reverse;

use super::process::ancestry;

/// The programs whose children are jobs.
const BUILDERS: [&str; 3] = ["gmake", "make", "ninja"];
/// How far below its job a call is looked for.
const GENERATIONS: usize = 8;

/// Greater for a job that started earlier: its start in clock ticks, and then its process id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority(Option<Reverse<(u64, u32)>>);

impl Seniority {
    /// That of the job which the process `id` belongs to, or else the process's own.
    pub fn of(id: u32) -> Self {
        let line: Vec<_> = ancestry(id).take(GENERATIONS).collect();
        let job = line.windows(2).find(|pair| BUILDERS.contains(&pair[1].name.as_str()));
        Self(job.unwrap_or(&line).first().map(|job| Reverse((job.start, job.id))))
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
        let mut next_call = || Seniority::of(lines.next().unwrap().unwrap().parse().unwrap());
        let [of_second_job, of_first_job] = [next_call(), next_call()];
        assert!(builder.wait().unwrap().success());
        assert!(of_first_job > of_second_job && of_second_job > Seniority::default());
    }
}
