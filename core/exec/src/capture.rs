//! Keeps what a sandbox prints.

use std::io::{self, Seek, Write};
use std::os::unix::net::UnixListener;
use std::path::Path;

use hbuild_sandbox::{Access, Group, Observer};
use tokio::sync::oneshot;

use hbuild_store::{Digest, Error, ErrorKind, Result, Store, text};

use crate::host::HostReads;
use crate::monitor::Gauge;

/// An action that prints more bytes than this has run away.
const MOST_OUTPUT: u64 = 512 << 20;

/// Collects one output stream: in memory while it is short, then in a file.
pub struct Capture {
    data: tempfile::SpooledTempFile,
    size: u64,
    /// What is told where the sandbox's processes are.
    pub gauge: Option<Gauge>,
    /// Where the socket for intercepted calls goes.
    pub calls: Option<oneshot::Sender<UnixListener>>,
    /// What hears of each path that the sandbox uses, if it is traced.
    pub host_reads: Option<HostReads>,
}

impl Capture {
    /// `folder` is where long output goes.
    pub fn new(folder: &Path) -> Self {
        let data = tempfile::spooled_tempfile_in(64 * 1024, folder);
        Self { data, size: 0, gauge: None, calls: None, host_reads: None }
    }

    /// Stores what was collected, if anything was.
    pub fn save(mut self, store: &Store) -> Result<Option<Digest>> {
        self.data.rewind()?;
        Ok(Some(store.put_reader(self.data)?).filter(|digest| digest.size > 0))
    }
}

impl Observer for Capture {
    fn started(&mut self, group: Group) {
        self.gauge.iter().for_each(|gauge| gauge.attach(group));
    }

    fn output(&mut self, data: &[u8]) -> io::Result<()> {
        self.size += data.len() as u64;
        if self.size > MOST_OUTPUT {
            let message = format!("the action printed more than {}", text::bytes(MOST_OUTPUT));
            let hint = "look for a loop that never ends, or send the output to a file";
            return Err(Error::new(ErrorKind::Failed, message).with_hint(hint).into());
        }
        self.data
            .write_all(data)
            .map_err(|cause| Error::from(cause).context("cannot keep an action's output").into())
    }

    fn access(&mut self, target: &Path, access: Access) -> io::Result<()> {
        Ok(self.host_reads.as_mut().map_or(Ok(()), |reads| reads.access(target, access))?)
    }

    fn listen(&mut self, listener: UnixListener) {
        // If nobody waits any more, the sandbox is about to be killed.
        let _ = self.calls.take().map(|calls| calls.send(listener));
    }
}
