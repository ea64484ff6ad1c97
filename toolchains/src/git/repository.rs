//! A temporary bare repository, and the host's `git` run on it with none of the user's settings.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use hbuild_core::{Error, Result, Scratch, Store};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::net::{Busy, FetchError, Monitor, Place, is_busy};

/// The starts of those variables of git's that only say how to reach a server, or git's own parts.
const KEPT: [&str; 4] = ["GIT_SSL_", "GIT_SSH", "GIT_PROXY_SSL_", "GIT_EXEC_PATH"];
const POLL: Duration = Duration::from_millis(100);

/// What a file in the format of `.gitmodules` holds, by keys such as `submodule.NAME.url`.
pub type Settings = BTreeMap<String, String>;

pub struct Repository<'a> {
    monitor: Monitor<'a>,
    folder: Scratch,
}

/// A running git. Dropping it ends git and all that git started.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

impl<'a> Repository<'a> {
    /// An empty one that can hold `commit`.
    pub fn create(store: &Store, monitor: Monitor<'a>, commit: &str) -> Result<Self> {
        let repository = Self { monitor, folder: store.scratch()? };
        let mut arguments = vec!["init", "--quiet", "--bare", "--template="];
        arguments.extend((commit.len() == 64).then_some("--object-format=sha256"));
        let output = repository.command(&arguments).output().map_err(not_started)?;
        match output.status.success() {
            true => Ok(repository),
            false => Err(Error::host("`git init` failed")
                .with_output(String::from_utf8_lossy(&output.stderr))),
        }
    }

    /// Asks for each of `attempts` in turn, until it has the commits `wanted`.
    pub fn fetch(
        &self,
        place: &Place,
        attempts: &[&[&str]],
        wanted: &[&str],
        idle: Duration,
    ) -> Result<Result<(), FetchError>> {
        let url = place.url.with_credentials();
        let mut outcome = Ok(());
        for attempt in attempts {
            let mut settings = vec!["gc.auto=0", "maintenance.auto=false", "fetch.unpackLimit=1"];
            settings.extend(place.stay_local.then_some("http.followRedirects=false"));
            settings.extend(place.url.is_loopback().then_some("http.proxy="));
            let mut arguments = Vec::from_iter(settings.into_iter().flat_map(|it| ["-c", it]));
            arguments.extend(["fetch", "--progress", "--no-tags", "--no-recurse-submodules"]);
            let (flags, refs): (Vec<&str>, Vec<&str>) =
                attempt.iter().partition(|it| it.starts_with("--"));
            arguments.extend(flags.into_iter().chain(["--", &url]).chain(refs));
            let mut command = self.command(&arguments);
            if place.url.scheme == "https" {
                // This also keeps git from following a redirect to plain HTTP.
                command.env("GIT_ALLOW_PROTOCOL", "https");
            }
            // A server may think for long before it sends its first object.
            outcome = match self.run_until_idle(command, idle * 4)? {
                // Even a 500 leads to the next attempt: some servers refuse a commit's hash so.
                Err(FetchError::Refused(message)) => Err(failure_of(place.url.scrub(&message))),
                Err(silence) => return Ok(Err(silence)),
                Ok(()) if self.has_commits(wanted)? => return Ok(Ok(())),
                Ok(()) => Err(FetchError::Absent("the repository has no such commit".to_owned())),
            };
        }
        Ok(outcome)
    }

    fn has_commits(&self, commits: &[&str]) -> Result<bool> {
        commits.iter().try_fold(true, |all, commit| {
            Ok(all && self.output(&["cat-file", "-e", &format!("{commit}^{{commit}}")])?.is_some())
        })
    }

    /// A pack of `commit` and its files, without its history.
    pub fn pack(&self, commit: &str) -> Result<File> {
        self.pack_objects(&self.objects_of(commit)?.unwrap_or_default(), &[])
    }

    /// A pack of all that `tips` reach, and its index. It is packed anew on one thread, so that its
    /// bytes do not depend on the server.
    pub fn pack_history(&self, tips: &[&str]) -> Result<[File; 2]> {
        let flags = ["--revs", "--threads=1", "--no-reuse-object", "--delta-base-offset"];
        let mut pack = self.pack_objects((tips.join("\n") + "\n").as_bytes(), &flags)?;
        let path = |name| self.folder.path().join(name);
        io::copy(&mut pack, &mut fs_err::File::create(path("own.pack"))?)?;
        self.output(&["index-pack", "own.pack"])?.ok_or_else(cannot_pack)?;
        Ok([File::open(path("own.pack"))?, File::open(path("own.idx"))?])
    }

    fn pack_objects(&self, list: &[u8], flags: &[&str]) -> Result<File> {
        let mut objects = tempfile::tempfile_in(self.folder.path())?;
        objects.write_all(list)?;
        objects.rewind()?;
        let mut pack = tempfile::tempfile_in(self.folder.path())?;
        let mut git = self.command(&[&["pack-objects", "--quiet", "--stdout"], flags].concat());
        let output = git.stdin(objects).stdout(pack.try_clone()?).output().map_err(not_started)?;
        pack.rewind()?;
        if output.status.success() && !list.is_empty() { Ok(pack) } else { Err(cannot_pack()) }
    }

    /// Takes in a pack, whose objects git names by their hashes. A damaged one adds nothing.
    pub fn import_pack(&self, pack: File) -> Result<()> {
        self.command(&["index-pack", "--stdin"]).stdin(pack).output().map(drop).map_err(not_started)
    }

    /// Takes in a pack, and tells whether it had `commit` with all its files.
    pub fn unpack(&self, pack: File, commit: &str) -> Result<bool> {
        self.import_pack(pack)?;
        fs_err::write(self.folder.path().join("shallow"), format!("{commit}\n"))?;
        Ok(self.objects_of(commit)?.is_some())
    }

    /// Whether it has all that `tips` reach.
    pub fn has_history(&self, tips: &[&str]) -> Result<bool> {
        Ok(self.output(&[&["rev-list", "--objects", "--quiet"], tips].concat())?.is_some())
    }

    fn objects_of(&self, commit: &str) -> Result<Option<Vec<u8>>> {
        self.output(&["rev-list", "--objects", "--no-object-names", "--no-walk", commit])
    }

    /// Reads `content`, which is the file `name`, as git would.
    pub fn parse_settings(&self, name: &str, content: &[u8]) -> Result<Settings> {
        fs_err::write(self.folder.path().join("settings"), content)?;
        let listing =
            self.output(&["config", "--no-includes", "--file", "settings", "-z", "--list"])?;
        let listing = listing.ok_or_else(|| Error::input(format!("git cannot read {name}")))?;
        let listing = String::from_utf8_lossy(&listing);
        let pairs = listing.split('\0').filter_map(|setting| setting.split_once('\n'));
        Ok(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// Adds a pack that has its index already.
    pub fn add_pack(&self, mut pack: impl Read, mut index: impl Read) -> Result<()> {
        let create =
            |name| fs_err::File::create(self.folder.path().join("objects/pack").join(name));
        io::copy(&mut pack, &mut create("pack-added.pack")?)?;
        io::copy(&mut index, &mut create("pack-added.idx")?)?;
        Ok(())
    }

    /// The content of the file at `path` in `commit`, if there is one.
    pub fn file(&self, commit: &str, path: &str) -> Result<Option<Vec<u8>>> {
        self.output(&["cat-file", "blob", &format!("{commit}:{path}")])
    }

    /// What a local command prints, if it succeeds.
    pub fn output(&self, arguments: &[&str]) -> Result<Option<Vec<u8>>> {
        let output = self.command(arguments).output().map_err(not_started)?;
        Ok(output.status.success().then_some(output.stdout))
    }

    /// Starts a local command, with pipes to it and from it.
    pub fn spawn_piped(&self, arguments: &[&str]) -> Result<Process> {
        let mut command = self.command(arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.spawn().map(Process).map_err(not_started)
    }

    /// Runs a command for as long as it reports progress.
    fn run_until_idle(
        &self,
        mut command: Command,
        idle: Duration,
    ) -> Result<Result<(), FetchError>> {
        let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
        let mut git = Process(child.map_err(not_started)?);
        let (sender, pieces) = mpsc::channel();
        let pipe = git.0.stderr.take();
        std::thread::spawn(move || {
            let Some(mut pipe) = pipe else { return };
            let mut buffer = [0; 4096];
            while let Ok(size @ 1..) = pipe.read(&mut buffer)
                && sender.send(buffer[..size].to_vec()).is_ok()
            {}
        });
        let mut message = Vec::new();
        let mut last_output = Instant::now();
        loop {
            self.monitor.check_stopped()?;
            match pieces.recv_timeout(POLL) {
                Ok(piece) => {
                    message.drain(..message.len().saturating_sub(64 * 1024));
                    message.extend(piece);
                    last_output = Instant::now();
                }
                Err(RecvTimeoutError::Disconnected) => break,
                // A shared ssh connection may hold the pipe open after git has ended.
                Err(RecvTimeoutError::Timeout) if git.0.try_wait()?.is_some() => break,
                Err(RecvTimeoutError::Timeout) if last_output.elapsed() < idle => {}
                Err(RecvTimeoutError::Timeout) => {
                    return Ok(Err(FetchError::Transient(format!("no progress for {idle:?}"))));
                }
            }
        }
        let status = git.0.wait()?;
        let message = String::from_utf8_lossy(&message);
        let lines =
            message.lines().filter(|line| !line.contains('\r') && !line.trim().is_empty()).take(3);
        let reason =
            lines.map(|line| line.trim_start_matches("fatal: ")).collect::<Vec<_>>().join("; ");
        Ok(if status.success() {
            Ok(())
        } else {
            Err(FetchError::Refused(if reason.is_empty() { status.to_string() } else { reason }))
        })
    }

    fn command(&self, arguments: &[&str]) -> Command {
        git_in(self.folder.path(), arguments)
    }
}

/// A git for the repository in `folder`.
pub fn git_in(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_setting =
            name.starts_with("GIT_") && !KEPT.iter().any(|kept| name.starts_with(kept));
        // hbuild's own variables hold its token and its signing key.
        if is_setting || name.starts_with("HBUILD_") {
            command.env_remove(name);
        }
    }
    if ["GIT_SSH", "GIT_SSH_COMMAND"].iter().all(|name| std::env::var_os(name).is_none()) {
        // A recipe chooses the host, which must not get the use of the user's keys.
        command.env("GIT_SSH_COMMAND", "ssh -o BatchMode=yes -o ForwardAgent=no");
    }
    command.env("GIT_DIR", folder).env_remove("SSH_ASKPASS").envs([
        ("GIT_CONFIG_GLOBAL", "/dev/null"),
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_NO_REPLACE_OBJECTS", "1"),
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file"),
        ("LC_ALL", "C"),
    ]);
    command.args(arguments).current_dir(folder);
    command.stdin(Stdio::null()).process_group(0);
    command
}

/// Tells from git's message whether asking again may help. git does not pass `Retry-After` on.
fn failure_of(why: String) -> FetchError {
    let status = why.split_once("returned error: ").and_then(|(_, it)| it.get(..3)?.parse().ok());
    let says = |signs: &[&str]| signs.iter().any(|sign| why.contains(sign));
    if status.map_or_else(|| says(&["early EOF", "RPC failed; curl"]), is_busy) {
        FetchError::Busy(Busy { why, retry_after: None })
    } else if says(&["Could not resolve host", "Failed to connect", "Connection reset"]) {
        FetchError::Transient(why)
    } else if says(&["Protocol \"http\""]) {
        FetchError::Refused("it redirects to a URL that is not encrypted".to_owned())
    } else {
        FetchError::Refused(why)
    }
}

fn cannot_pack() -> Error {
    Error::host("git cannot pack the repository's objects")
        .with_hint("check that the store's disk has room")
}

pub fn not_started(cause: io::Error) -> Error {
    Error::host(format!("cannot run `git`: {cause}"))
        .with_hint("install git, or use `fetch` with an archive of the source")
}
