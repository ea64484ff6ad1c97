//! Builds through a real execution engine on loopback, which `scripts/farm` starts.

mod faults;
mod results;
mod settings;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Host, Run, Workspace};

const AWAY: &str = "remote-ran";

/// A running farm. It is stopped when the test ends.
struct RemoteExecutor {
    script: Child,
    folder: PathBuf,
    url: String,
}

impl RemoteExecutor {
    fn casd(ws: &Workspace) -> Self {
        Self::start(ws, "--casd --jobs 2")
    }

    fn start(ws: &Workspace, flags: &str) -> Self {
        let folder = ws.outside("farm");
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/farm"));
        command.args(flags.split(' ')).arg(&folder).stdin(Stdio::null()).stdout(Stdio::piped());
        // BuildGrid's database needs a user namespace.
        let host = if flags.contains("--casd") { ws.host } else { Host::Ordinary };
        let mut farm = Self { script: host.spawn(&mut command), folder, url: String::new() };
        let printed = BufReader::new(farm.script.stdout.take().unwrap());
        farm.url = printed.lines().next().expect("the farm did not start").unwrap();
        farm
    }

    fn port(&self) -> u16 {
        self.url.rsplit(':').next().unwrap().parse().unwrap()
    }

    fn worker_store(&self) -> PathBuf {
        self.folder.join("store")
    }

    /// `args`, for a build on this farm. A later `--executor` takes the place of this one.
    fn on(&self, args: &str) -> String {
        format!("--executor {} --worker-store {} {args}", self.url, self.worker_store().display())
    }

    /// How often hbuild has started on a worker. Each process leaves a trace in the store.
    fn runs(&self) -> usize {
        let traces = self.worker_store().join("v1/uses.1").read_dir().unwrap().flatten();
        traces.filter(|trace| trace.file_name().to_string_lossy().contains("-run-")).count()
    }

    fn process(&self, part: &str) -> Pid {
        let id = fs_err::read_to_string(self.folder.join(format!("{part}.pid"))).unwrap();
        Pid::from_raw(id.trim().parse().unwrap()).unwrap()
    }
}

impl Drop for RemoteExecutor {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.script), Signal::TERM);
        let _ = self.script.wait();
    }
}

/// Builds again, and takes no result that an executor made.
fn build_here(ws: &Workspace, args: &str) -> Run {
    if !ws.outside("own.pem").exists() {
        ws.write(ws.outside("own.pub"), ws.build("key generate ../own.pem").stdout);
    }
    ws.build(&format!("{args} --trusted-key ../own.pub"))
}
