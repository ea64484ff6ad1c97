//! The grammar of the command line. The environment, and values that need the workspace, are left
//! to `settings`.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use super::{
    authoring, develop, diff, explain, gc, import, inspect, key, lock, run, test, vendor, verify,
};
use crate::settings::Flags;

const EXAMPLES: &str = "\
Examples:
  hbuild //rocm:rccl --gfx gfx90a,gfx1030   Build one target for two GPUs
  hbuild //...                              Build every target of the workspace
  hbuild test //...                         Run every test of the workspace
  hbuild run //app:solver -- input.dat      Build a program, and run it
  hbuild develop //rocm:rccl -- ninja       Build only what your edits have reached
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

impl Args {
    /// Whether the command builds targets in the user's store.
    pub fn builds(&self) -> bool {
        !self.flags.dry_run
            && matches!(self.command, Command::Build { .. } | Command::Test(_) | Command::Run(_))
    }
}

#[derive(Clone, Debug, Subcommand)]
pub enum Command {
    /// Build targets into hbuild-out/ (the default command)
    Build {
        /// Targets, such as //pkg:name, :name or //pkg/...
        #[arg(value_name = "LABEL", required = true)]
        labels: Vec<String>,
    },
    /// Run tests in the sandbox, unless they have passed before
    Test(test::Args),
    /// Build a program, and run it in this folder with its pinned runtime
    Run(run::Args),
    /// Open a shell, or run a command, in a build folder that lasts and follows your edits
    Develop(develop::Args),
    /// Rebuild a package and compare it, or build targets twice
    Verify(verify::Args),
    /// Copy the downloads of a package or of targets into a folder
    Vendor(vendor::Args),
    /// Say where two packages, folders or binaries differ
    Diff(diff::Args),
    /// List the GPU targets in a file, with their code size
    Inspect(inspect::Args),
    /// Write a BUILD file beside a PKGBUILD
    Import(import::Args),
    /// Pin the packages of toolchains, and what recipes download, in hbuild.lock
    Lock(lock::Args),
    #[command(flatten)]
    Explain(explain::Command),
    #[command(flatten)]
    Authoring(authoring::Command),
    /// Download all that targets need, so that they build with --offline
    Fetch {
        /// Targets, such as //pkg:name, :name or //pkg/...
        #[arg(value_name = "LABEL", required = true)]
        labels: Vec<String>,
    },
    /// Hold the store to a size or an age, and keep current outputs; with --remote file://DIR, trim that cache
    Gc(gc::Args),
    /// Read the whole store, and repair what is damaged
    Fsck,
    /// Show the settings in force, and where each was made
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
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
    Key(key::Command),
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
        assert!(matches!(args.command, Command::Lock(_)));
        assert!(matches!(parsed("hbuild --store lock :x doctor").command, Command::Build { .. }));
    }
}
