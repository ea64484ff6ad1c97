//! Runners that share a remote cache, with the real `hbuild-cache` and real third-party peers.

mod cache;
mod compilers;
mod costs;
mod crowd;
mod faults;
mod gateway;
mod keys;
mod link;
mod objects;
mod passes;
pub mod peers;
mod secrets;
mod settings;
mod sharing;
mod stranger;
mod trust;
#[path = "../../../cache-server/tests/real/weed.rs"]
mod weed;

use std::io::Read;

use rustix::process::{Signal, kill_process};

pub use self::cache::Cache;
pub use self::link::Link;
use crate::harness::{Run, Running, Workspace, processes_named};

const HIT: &str = "remote-cached";
/// A command whose output tells which run made it.
const UNIQUE: &str = "tr -dc a-z < /dev/urandom | head -c 32 > $OUT/x";

/// A workspace that several runners have checked out, and their cache. A runner is a named store.
struct Fleet {
    ws: Workspace,
    cache: Cache,
}

impl Fleet {
    fn new() -> Self {
        Self::of(Workspace::new(), "")
    }

    /// `flags` go to the server, which starts beside the workspace.
    fn of(ws: Workspace, flags: &str) -> Self {
        Self { cache: Cache::start(&ws, flags), ws }
    }

    /// Starts hbuild on `runner`, in a checkout without outputs. HBUILD_REMOTE names the cache.
    fn start(&self, runner: &str, args: &str, env: &[(&str, &str)]) -> Running {
        let _ = std::fs::remove_dir_all(self.ws.path("hbuild-out"));
        self.ws.start_under(&[], args, |command| {
            command.env("HBUILD_STORE", self.ws.outside(&format!("runner-{runner}")));
            command.env("HBUILD_REMOTE", self.cache.url()).envs(env.iter().copied())
        })
    }

    /// Expects success, and no warning.
    #[track_caller]
    fn build(&self, runner: &str, args: &str) -> Run {
        self.build_with(runner, args, &[], 0)
    }

    #[track_caller]
    fn build_with(&self, runner: &str, args: &str, env: &[(&str, &str)], warned: usize) -> Run {
        let run = self.start(runner, args, env).finish().succeeds();
        assert_eq!(warnings(&run), warned, "{}", run.stderr);
        run
    }

    /// Makes the secret key `../NAME.pem`, and returns its public key, which is in `../NAME.pub`.
    fn key(&self, name: &str) -> String {
        let public = self.ws.build(&format!("key generate ../{name}.pem")).stdout;
        self.ws.write(self.ws.outside(&format!("{name}.pub")), &public);
        public.trim().to_owned()
    }
}

/// The targets whose `genrule` has `status`, sorted.
fn genrules<'a>(run: &'a Run, status: &str) -> Vec<&'a str> {
    run.labels(status).into_iter().filter(|label| *label != "//tools:sh").collect()
}

fn warnings(run: &Run) -> usize {
    run.stderr.lines().filter(|line| line.starts_with("warning:")).count()
}

/// Declares a target whose output is always the same `size` bytes, which do not compress and which
/// no source holds.
fn declare_noise(ws: &Workspace, name: &str, size: u64) {
    let mut noise = Vec::new();
    fs_err::File::open("/dev/urandom").unwrap().take(size).read_to_end(&mut noise).unwrap();
    ws.write(format!("{name}.seed"), noise);
    ws.genrule(name, &[&format!("{name}.seed")], "tr a-z b-za < $SRCS > $OUT/noise");
}

/// Checks the exported output of `declare_noise` against the host's own tools.
fn check_noise(ws: &Workspace, name: &str) {
    ws.shell(&format!("LC_ALL=C tr a-z b-za < {name}.seed | cmp - hbuild-out/{name}/noise"));
}

/// A command that holds its action up until the test ends it.
pub struct Gate(pub String);

impl Gate {
    pub fn new(ws: &Workspace) -> Self {
        Self(format!("sleep 9999.{}", ws.token))
    }

    pub fn command(&self) -> String {
        format!("{} || true", self.0)
    }

    pub fn is_reached(&self) -> bool {
        !processes_named(&self.0).is_empty()
    }

    /// Runs `meanwhile` once the build waits here, and lets the build go on to its end.
    #[track_caller]
    pub fn pass(&self, mut running: Running, meanwhile: impl FnOnce()) -> Run {
        running.wait_for(|_| self.is_reached());
        meanwhile();
        kill_process(processes_named(&self.0)[0], Signal::TERM).unwrap();
        running.finish().succeeds()
    }
}
