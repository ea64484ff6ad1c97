//! Runs a call that cannot be cached where it was made: the shim starts the real program.
//!
//! That program has all that it would have had uncaught, from descriptors to `/dev/shm`. Its CPU
//! time and memory count as the outer action's.

use std::collections::HashSet;
use std::sync::Mutex;

use hbuild_sandbox::Reply;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use hbuild_store::{lock, text};

use crate::process::ancestry;

/// The shims that are running a real program, by their ids on the host.
#[derive(Default)]
pub struct InPlace(Mutex<HashSet<u32>>);

impl InPlace {
    /// Whether `process` works for a call that runs in place, as GCC does for nvcc.
    pub fn covers(&self, process: Option<u32>) -> bool {
        let shims = lock(&self.0).clone();
        let process = process.filter(|_| !shims.is_empty());
        process.is_some_and(|id| ancestry(id).any(|it| shims.contains(&it)))
    }

    /// Has the shim `process` run `program`, and gives the exit status, unless the shim is killed.
    pub async fn run(
        &self,
        process: Option<u32>,
        connection: &mut UnixStream,
        program: &str,
        args: &[String],
    ) -> Option<u8> {
        let args = args.iter().map(|arg| text::decode(arg)).collect();
        let reply = Reply::Run { program: text::decode(program), args };
        lock(&self.0).extend(process);
        let status = match connection.write_all(&reply.encode()).await {
            Ok(()) => connection.read_u8().await.ok(),
            Err(_) => None,
        };
        lock(&self.0).retain(|shim| Some(*shim) != process);
        status
    }
}
