//! Lets GCC's link-time optimisation be a cached step.
//!
//! With `-flto=auto`, given to the link or only to a compile, GCC writes a makefile and runs its own
//! `make` to generate the code. That one must have nothing to do with the `make` of the outer build.

use hbuild_core::Result;
use hbuild_core::nested::{Caller, Job};

use crate::steps;

/// Keeps the `make` inside the link `job` from looking at its caller's folders.
///
/// It lists the temporary folder, where the outer `make` keeps its jobserver's FIFO, and makes a FIFO
/// of its own there. With built-in rules it would also list the working directory.
pub async fn keep_make_apart(caller: &Caller, job: &mut Job) -> Result<()> {
    job.env.insert("GNUMAKEFLAGS".to_owned(), "--no-builtin-rules".to_owned());
    steps::give_own_temp_folder(caller, job).await
}

/// A job has no jobserver. Where the caller has one, this spares it GCC's warning about that.
pub fn without_jobserver(caller: &Caller, args: &mut [String]) {
    if caller.env.get("MAKEFLAGS").is_some_and(|flags| flags.contains("--jobserver-auth=")) {
        for arg in args.iter_mut().filter(|arg| *arg == "-flto=jobserver") {
            "-flto=auto".clone_into(arg);
        }
    }
}
