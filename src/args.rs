//! The grammar of the command line. The environment, and values that need the workspace, are left
//! to `settings`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::commands;
pub use crate::settings::values::seconds;
use crate::settings::values::{jobs, size};

const EXAMPLES: &str = "\
Examples:
  hbuild //rocm:rccl --gfx gfx90a,gfx1030   Build one target for two GPUs
  hbuild //...                              Build every target of the workspace
  hbuild test //...                         Run every test of the workspace
  hbuild run //app:solver -- input.dat      Build a program, and run it
  hbuild why //rocm:rccl                    Say why the last build ran what it ran
  hbuild verify rccl-5.4.3-1.tar.zst        Rebuild a package from its provenance, and compare
  hbuild lock                               Pin the toolchains that the BUILD files ask for

Exit status: 0 success, 1 an action failed or a comparison found a difference, 2 bad input, 3 an
unfit host, an unobtainable input or a package that cannot be rebuilt, 130 interrupted.";

/// A hermetic, reproducible build tool for GPU software
#[derive(Debug, Parser)]
#[command(name = "hbuild", version, args_override_self = true, arg_required_else_help = true)]
#[command(
    override_usage = "hbuild [OPTIONS] [build] <LABEL>...\n       hbuild [OPTIONS] <COMMAND>"
)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Build targets into hbuild-out/ (the default command)
    Build {
        /// Targets, such as //pkg:name, :name or //pkg/...
        #[arg(value_name = "LABEL", required = true)]
        labels: Vec<String>,
    },
    /// Run tests in the sandbox, unless they have passed before
    Test {
        /// Run them though they have passed before
        #[arg(long)]
        rerun: bool,
        /// Write JUnit XML to FILE [default: hbuild-out/tests:junit.xml]
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
        /// Tests, or patterns such as //pkg/... to pick them from
        #[arg(value_name = "LABEL", required = true)]
        labels: Vec<String>,
    },
    /// Build a program, and run it in this folder with its pinned runtime
    Run(RunArgs),
    /// Rebuild a package and compare it, or build targets twice
    Verify(commands::verify::Args),
    /// Copy the downloads of a package or of targets into a folder
    Vendor(commands::vendor::Args),
    /// Say where two packages, folders or binaries differ
    Diff(commands::diff::Args),
    /// List the GPU targets in a file, with their code size
    Inspect(commands::inspect::Args),
    /// Write a BUILD file beside a PKGBUILD
    Import(commands::import::Args),
    /// Pin the packages of toolchains, and the sources of PKGBUILDs, in hbuild.lock
    Lock {
        /// Move existing pins to the newest packages too
        #[arg(long)]
        update: bool,
        /// Pin only what these targets need, and keep all other pins
        #[arg(value_name = "LABEL")]
        labels: Vec<String>,
    },
    #[command(flatten)]
    Explain(commands::explain::Command),
    #[command(flatten)]
    Authoring(commands::authoring::Command),
    #[command(flatten)]
    Upkeep(commands::upkeep::Command),
    /// Try the sandbox on this host, and name the fix if it is refused
    Doctor,
    /// Allow the cache that this workspace's hbuild.toml names, as its [remote] stands now
    Trust {
        /// Take that back
        #[arg(long)]
        revoke: bool,
    },
    /// Make or show a key that signs results for a remote cache
    #[command(subcommand)]
    Key(KeyCommand),
}

#[derive(Clone, Debug, clap::Args)]
pub struct RunArgs {
    /// Run this program of the target's PATH [default: the one with the target's name]
    #[arg(long, value_name = "NAME")]
    pub program: Option<String>,
    /// Set a variable for the program
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// The target
    pub label: String,
    /// The program's arguments
    #[arg(last = true)]
    pub args: Vec<OsString>,
}

#[derive(Clone, Debug, Subcommand)]
pub enum KeyCommand {
    /// Write a new secret key to FILE, and print its public key
    Generate { file: PathBuf },
    /// Print the public key of the secret key in FILE
    Show {
        #[arg(allow_hyphen_values = true)]
        file: PathBuf,
    },
}

// What every command accepts.
#[derive(Clone, Debug, Parser)]
#[command(args_override_self = true, mut_args = |arg| arg.global(true))]
pub struct Flags {
    /// Run as if started in DIR
    #[arg(short = 'C', value_name = "DIR")]
    pub directory: Option<PathBuf>,
    /// Write a JSON report to FILE, or with `-` to standard output
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Write a trace for Perfetto to FILE
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// Say what would be done, and do nothing (build, test, run, fetch, gc and fsck)
    #[arg(short = 'n', long)]
    pub dry_run: bool,

    /// AMD GPU targets, such as gfx90a,gfx1030 [env: HBUILD_GFX]
    #[arg(long, value_name = "LIST", help_heading = "What to build")]
    pub gfx: Vec<String>,
    /// NVIDIA GPU targets, such as 80,90 [env: HBUILD_SM]
    #[arg(long, value_name = "LIST", help_heading = "What to build")]
    pub sm: Vec<String>,
    /// Set a build option that recipes read
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = pair)]
    #[arg(help_heading = "What to build")]
    pub defines: Vec<(String, String)>,
    /// The CPU architecture of toolchains [default: this machine's]
    #[arg(long, help_heading = "What to build")]
    pub arch: Option<Architecture>,
    /// Use a local checkout in place of a fetched source
    #[arg(long, value_name = "LABEL=DIR", value_parser = pair, help_heading = "What to build")]
    pub override_source: Vec<(String, String)>,

    /// How many actions run at once [env: HBUILD_JOBS] [default: the available cores]
    #[arg(short, long, value_name = "N", value_parser = jobs, help_heading = "How to build")]
    pub jobs: Option<usize>,
    /// The memory budget, such as 16G [env: HBUILD_MEMORY] [default: the machine's or its cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "How to build")]
    pub memory: Option<u64>,
    /// After a failure, build all that does not depend on it [env: HBUILD_KEEP_GOING]
    #[arg(short, long, help_heading = "How to build")]
    pub keep_going: bool,
    /// The local store [env: HBUILD_STORE] [default: hbuild in the XDG cache folder]
    #[arg(long, value_name = "DIR", help_heading = "How to build")]
    pub store: Option<PathBuf>,
    /// What confines actions; landlock is weaker, and runs the host's own tools
    #[arg(long, value_name = "KIND", default_value = "namespaces", help_heading = "How to build")]
    pub sandbox: Sandbox,
    /// Run compilers inside their outer action, neither split nor cached
    #[arg(long, help_heading = "How to build")]
    pub no_offload: bool,

    /// Use no network at all [env: HBUILD_OFFLINE]
    #[arg(long, help_heading = "Network")]
    pub offline: bool,
    /// Take downloads from this folder, which `hbuild vendor` wrote; repeatable
    #[arg(long, value_name = "DIR", help_heading = "Network")]
    pub vendor: Vec<PathBuf>,
    /// Never contact an upstream or an archive fallback [env: HBUILD_MIRRORS_ONLY]
    #[arg(long, help_heading = "Network")]
    pub mirrors_only: bool,

    // `settings` checks what could be a misplaced secret: clap would quote it in an error.
    /// The cache, as grpc[s]://HOST[:PORT][/INSTANCE]; its token is HBUILD_TOKEN [env: HBUILD_REMOTE]
    #[arg(long, value_name = "URL", help_heading = "Remote cache")]
    pub remote: Option<String>,
    /// Upload nothing [env: HBUILD_REMOTE_READ_ONLY]
    #[arg(long, help_heading = "Remote cache")]
    pub remote_read_only: bool,
    /// The authority that signed the cache's or executor's certificate, as PEM [env: HBUILD_REMOTE_CA]
    #[arg(long, value_name = "FILE", help_heading = "Remote cache")]
    pub remote_ca: Option<PathBuf>,
    /// Give up on a cache or executor that is silent for this long [env: HBUILD_REMOTE_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Remote cache")]
    pub remote_timeout: Option<Duration>,
    /// Sign uploaded results and provenance with this secret key [env: HBUILD_SIGNING_KEY]
    #[arg(long, value_name = "FILE", allow_hyphen_values = true, help_heading = "Remote cache")]
    pub signing_key: Option<PathBuf>,
    /// Take only results and packages that this key signed; repeatable [env: HBUILD_TRUSTED_KEYS]
    #[arg(long, value_name = "KEY_OR_FILE", allow_hyphen_values = true)]
    #[arg(help_heading = "Remote cache")]
    pub trusted_key: Vec<String>,

    /// Run compiles on this execution engine; its token is HBUILD_EXECUTOR_TOKEN [env: HBUILD_EXECUTOR]
    #[arg(long, value_name = "URL", help_heading = "Build farm")]
    pub executor: Option<String>,
    /// How many steps it is given at once [env: HBUILD_REMOTE_JOBS] [default: 64]
    #[arg(long, value_name = "N", value_parser = jobs, help_heading = "Build farm")]
    pub remote_jobs: Option<usize>,
    /// Ask for workers with this platform property; repeatable [env: HBUILD_EXECUTOR_PROPERTY]
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, help_heading = "Build farm")]
    pub executor_property: Vec<(String, String)>,
    /// Count its results as this machine's own, and sign them [env: HBUILD_EXECUTOR_TRUSTED]
    #[arg(long, help_heading = "Build farm")]
    pub executor_trusted: bool,
    /// Run a step here if the executor cannot [env: HBUILD_LOCAL_FALLBACK]
    #[arg(long, help_heading = "Build farm")]
    pub local_fallback: bool,
    /// Where workers keep toolchains [env: HBUILD_WORKER_STORE] [default: /var/tmp/hbuild-worker-UID]
    #[arg(long, value_name = "DIR", help_heading = "Build farm")]
    pub worker_store: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Sandbox {
    Namespaces,
    Landlock,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Architecture {
    #[value(name = "x86_64", alias = "amd64", alias = "x86-64")]
    X86_64,
    #[value(alias = "arm64")]
    Aarch64,
}

/// The words that name a command where a label could stand.
pub fn commands() -> Vec<String> {
    let grammar = Args::command();
    let names = grammar.get_subcommands().map(clap::Command::get_name);
    names.chain(["help"]).map(str::to_owned).collect()
}

/// Reads this process's arguments. On a mistake, or after showing help, it exits.
pub fn parse() -> Args {
    parse_from(std::env::args_os().collect()).unwrap_or_else(|error| error.exit())
}

/// Moves the command to the front, or puts `build` there. Left to itself, clap would drop a `-D`
/// before the command whenever another follows it.
fn parse_from(mut words: Vec<OsString>) -> Result<Args, clap::Error> {
    let is_any = |word: &OsString, names: &[&str]| names.iter().any(|name| word == name);
    let only_flags_precede = |at: usize| at == 1 || Flags::try_parse_from(&words[..at]).is_ok();
    let commands = commands();
    let is_command = |word: &OsString| commands.iter().any(|name| word == name.as_str());
    match (1..words.len()).find(|&at| is_command(&words[at]) && only_flags_precede(at)) {
        Some(at) if words[at] == "help" => _ = words.drain(1..at),
        Some(at) => words[1..=at].rotate_right(1),
        None if words
            .get(1)
            .is_none_or(|word| is_any(word, &["-h", "--help", "-V", "--version"])) => {}
        None => words.insert(1, "build".into()),
    }
    Args::from_arg_matches(&Args::command().try_get_matches_from(words)?)
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim().into(), value.into())),
        _ => Err("expected a name, `=` and a value"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Args {
        parse_from(line.split(' ').map(OsString::from).collect()).unwrap()
    }

    #[test]
    fn flags_on_both_sides_of_the_command_all_count() {
        let args = parsed("hbuild -D a=1 -j 2 build :x -D b=2=3 -j3 :y");
        assert_eq!(args.flags.defines, [("a".into(), "1".into()), ("b".into(), "2=3".into())]);
        assert_eq!(args.flags.jobs, Some(3));
        assert!(matches!(args.command, Command::Build { labels } if labels == [":x", ":y"]));
    }

    #[test]
    fn a_value_that_spells_a_command_is_not_one() {
        let args = parsed("hbuild -C build lock");
        assert_eq!(args.flags.directory, Some("build".into()));
        assert!(matches!(args.command, Command::Lock { .. }));
        assert!(matches!(parsed("hbuild --store lock :x doctor").command, Command::Build { .. }));
    }
}
