//! A temporary workspace, and a way to run hbuild in it.
//!
//! A workspace starts with an empty store of its own and the shell toolchain `//tools:sh`, so most
//! tests use no network and see no other test. [`Workspace::with_rocm`] moves it to a shared store.

mod hosts;
mod processes;
mod run;
mod server;
mod toolchains;

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

pub use hosts::{Host, with_failing_calls};
pub use processes::{processes_named, wait_until};
pub use run::{Run, Running};
pub use server::Server;
use tempfile::TempDir;

const NOBODY: u32 = 65534;
/// What hbuild may need of the caller's environment to reach the machine's package mirror.
const INHERITED: [&str; 6] =
    ["HBUILD_MIRRORS_ONLY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "PATH", "SSL_CERT_FILE"];

/// Who runs hbuild. Root plays the ordinary user as uid 65534. An ordinary user cannot be the real
/// root, and plays the root of a user namespace, as in a rootless container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    Ordinary,
}

impl User {
    fn current() -> Self {
        if rustix::process::geteuid().is_root() { Self::Root } else { Self::Ordinary }
    }
}

pub struct Workspace {
    /// Holds the workspace, and beside it the home folder, the store and the reports.
    folder: TempDir,
    pub root: PathBuf,
    pub store: PathBuf,
    /// Digits that no other workspace has, in this test run or any other. In a shared store, put
    /// them into each source whose step must really run.
    pub token: String,
    user: User,
    pub host: Host,
    binary: PathBuf,
    runs: AtomicU32,
}

impl Workspace {
    pub fn new() -> Self {
        let workspace = Self::bare();
        toolchains::add_shell(&workspace);
        workspace
    }

    /// A workspace that holds only an empty `hbuild.toml`.
    pub fn bare() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let folder = tempfile::Builder::new().prefix("hbuild-test-").tempdir().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let top = folder.path().canonicalize().unwrap();
        let seconds = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        let workspace = Self {
            folder,
            root: top.join("workspace"),
            store: top.join("store"),
            token: format!("{seconds}{:07}{count:05}", std::process::id()),
            user: User::current(),
            host: Host::of_test_run(),
            binary: env!("CARGO_BIN_EXE_hbuild").into(),
            runs: AtomicU32::new(0),
        };
        workspace.write("hbuild.toml", "");
        workspace
    }

    /// Adds `//rocm:VERSION` for each of `versions`, with a fresh lock, and moves to the shared
    /// store, where they are already unpacked.
    pub fn with_rocm(self, versions: &[&str]) -> Self {
        toolchains::add_rocm(&self, versions);
        self.with_shared_store()
    }

    /// Declares `//:cuda`, with a fresh lock, and moves to the shared store, where it is already
    /// unpacked.
    pub fn with_cuda(self) -> Self {
        toolchains::add_cuda(&self);
        self.with_shared_store()
    }

    /// Adds a real C compiler of a few megabytes to `//tools:sh`, as `cc`. It has no headers.
    pub fn with_c_compiler(self) -> Self {
        toolchains::add_c_compiler(&self);
        self
    }

    /// Moves to the store below Cargo's target folder, which outlasts the test run.
    pub fn with_shared_store(self) -> Self {
        Self { store: Path::new(env!("CARGO_TARGET_TMPDIR")).join("store"), ..self }
    }

    /// Moves to a new, empty store.
    pub fn with_empty_store(mut self) -> Self {
        self.store = self.outside(&format!("store-{}", self.runs.fetch_add(1, Ordering::Relaxed)));
        self
    }

    /// Runs hbuild as `user` from now on. The store must not be the shared one.
    pub fn run_by(mut self, user: User) -> Self {
        self.user = user;
        if self.drops_root() {
            // The checkout may be in root's home. A copy made by this process could still be open
            // in another test's child when it is run, so `cp` makes it.
            let reachable = self.outside("hbuild");
            if fs::hard_link(&self.binary, &reachable).is_err() {
                assert!(
                    Command::new("cp").args([&self.binary, &reachable]).status().unwrap().success()
                );
            }
            self.binary = reachable;
        }
        self
    }

    /// Runs hbuild on such a host from now on.
    pub fn on(self, host: Host) -> Self {
        Self { host, ..self }
    }

    /// A path in the workspace.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    /// A path beside the workspace, which is removed with it.
    pub fn outside(&self, path: &str) -> PathBuf {
        self.root.with_file_name(path)
    }

    /// Writes a file, and the folders above it. An absolute path stands for itself.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.with_parents(path), content).unwrap();
    }

    pub fn symlink(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.with_parents(path)).unwrap();
    }

    pub fn chmod(&self, path: impl AsRef<Path>, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs_err::read_to_string(self.path(path)).unwrap()
    }

    /// A file below `hbuild-out`.
    pub fn output(&self, path: &str) -> String {
        self.read(Path::new("hbuild-out").join(path))
    }

    /// Adds text to the root's `BUILD` file.
    pub fn declare(&self, rules: &str) {
        let file = fs::OpenOptions::new().create(true).append(true).open(self.path("BUILD"));
        writeln!(file.unwrap(), "{rules}").unwrap();
    }

    /// Adds a `genrule` over the shell toolchain to the root's `BUILD` file.
    pub fn genrule(&self, name: &str, srcs: &[&str], cmd: &str) {
        self.declare(&format!(
            r#"genrule(name = {name:?}, toolchain = "//tools:sh", srcs = {srcs:?}, cmd = {cmd:?})"#
        ));
    }

    /// Runs the host's shell in the workspace, to make fixtures. Returns what it printed.
    pub fn shell(&self, script: &str) -> String {
        let ended =
            Command::new("sh").args(["-ec", script]).current_dir(&self.root).output().unwrap();
        assert!(ended.status.success(), "{script}\n{}", String::from_utf8_lossy(&ended.stderr));
        String::from_utf8(ended.stdout).unwrap().trim_end().to_owned()
    }

    /// Runs hbuild with the words of `args`, and expects success.
    #[track_caller]
    pub fn build(&self, args: &str) -> Run {
        self.run(args).succeeds()
    }

    /// Runs hbuild with the words of `args`.
    pub fn run(&self, args: &str) -> Run {
        self.start(args).finish()
    }

    /// Runs `hbuild develop` with the words of `args`, and the shell `script` as its command.
    pub fn develop(&self, args: &str, script: &str) -> Run {
        let args = format!("develop {args} -- sh -ec");
        self.start_under(&[], &args, |command| command.arg(script)).finish()
    }

    /// Starts hbuild with the words of `args`.
    pub fn start(&self, args: &str) -> Running {
        self.start_under(&[], args, |command| command)
    }

    /// Starts hbuild as the last arguments of `wrapper`, in a command that `adjust` has changed.
    pub fn start_under(
        &self,
        wrapper: &[&str],
        args: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Running {
        let files = self.outside(&format!("run-{}", self.runs.fetch_add(1, Ordering::Relaxed)));
        let [report, stdout, stderr] = ["json", "out", "err"].map(|end| files.with_extension(end));
        let mut command = Command::new("env");
        let plays_root = (User::current(), self.user) == (User::Ordinary, User::Root);
        if self.host == Host::Container {
            command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/container"));
            if self.drops_root() {
                self.give_away(self.folder.path());
                command.args(["--user", &NOBODY.to_string()]);
            }
            command.arg("--share").arg(self.outside("")).arg("--share").arg(&self.binary).arg("--");
        } else if plays_root {
            command.args(["unshare", "--user", "--map-root-user"]);
        } else if self.drops_root() {
            self.give_away(self.folder.path());
            command.uid(NOBODY).gid(NOBODY);
        }
        command.args(wrapper).arg(&self.binary).arg("--report").arg(&report);
        let mut host = self.host;
        // A test that needs namespaces for itself can only ask hbuild to do without.
        if host == Host::NoNamespaces && (plays_root || wrapper.contains(&"unshare")) {
            command.arg("--sandbox=landlock");
            host = Host::Ordinary;
        }
        command.args(args.split_whitespace()).current_dir(&self.root);
        let inherited = |name: &str| INHERITED.contains(&name.to_uppercase().as_str());
        command.env_clear().env("HBUILD_MIRRORS_ONLY", "1");
        command.envs(std::env::vars_os().filter(|(name, _)| inherited(&name.to_string_lossy())));
        command.env("HOME", self.outside("home")).env("HBUILD_STORE", &self.store);
        let create = |path| fs::File::create(path).unwrap();
        command.stdin(Stdio::null()).stdout(create(&stdout)).stderr(create(&stderr));
        Running { child: host.spawn(adjust(&mut command)), report, stdout, stderr }
    }

    fn drops_root(&self) -> bool {
        (User::current(), self.user) == (User::Root, User::Ordinary)
    }

    /// Makes the ordinary user the owner of all that the test has written.
    fn give_away(&self, path: &Path) {
        let found = path.symlink_metadata().unwrap();
        if found.uid() != NOBODY && path != self.binary {
            std::os::unix::fs::lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        if found.is_dir() && path != self.store {
            path.read_dir().unwrap().for_each(|entry| self.give_away(&entry.unwrap().path()));
        }
    }

    fn with_parents(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}
