//! The flags that every command accepts.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use super::values::{jobs, pair, seconds, size};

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
    /// Show what actions print, as it comes
    #[arg(short, long)]
    pub verbose: bool,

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
    /// What confines actions; landlock also lets a rule with no toolchain run the host's own tools
    #[arg(long, value_name = "KIND", default_value = "auto", help_heading = "How to build")]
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

    // These are parsed later, since clap would quote a misplaced secret in its error.
    /// The cache: grpc[s]://HOST, http[s]://HOST, file:///FOLDER or s3://BUCKET; its token is HBUILD_TOKEN [env: HBUILD_REMOTE]
    #[arg(long, value_name = "URL", help_heading = "Remote cache")]
    pub remote: Option<String>,
    /// Upload nothing [env: HBUILD_REMOTE_READ_ONLY]
    #[arg(long, help_heading = "Remote cache")]
    pub remote_read_only: bool,
    /// The authority that signed the cache's or executor's certificate, as PEM [env: HBUILD_REMOTE_CA]
    #[arg(long, value_name = "FILE", help_heading = "Remote cache")]
    pub remote_ca: Option<PathBuf>,
    /// The client certificate to show the cache or executor, as PEM [env: HBUILD_REMOTE_CERT]
    #[arg(long, value_name = "FILE", allow_hyphen_values = true, help_heading = "Remote cache")]
    pub remote_cert: Option<PathBuf>,
    /// That certificate's key, unless its own file holds it [env: HBUILD_REMOTE_KEY]
    #[arg(long, value_name = "FILE", allow_hyphen_values = true, help_heading = "Remote cache")]
    pub remote_key: Option<PathBuf>,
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
    Auto,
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
