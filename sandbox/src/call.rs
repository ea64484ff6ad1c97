//! The library's end of the shim's protocol.

use std::ffi::OsString;
use std::io::{self, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use crate::protocol::CallHeader;

/// More than the kernel lets a program be started with.
const MOST_BYTES: u64 = 16 << 20;
/// The shim sends at once, so only something else on its socket can be this slow.
const PATIENCE: Duration = Duration::from_secs(120);

/// One run of an intercepted program. Answer it by writing its exit status, one byte, to the
/// connection that it came from.
#[derive(Debug)]
pub struct Call {
    /// The path that the program was started by, which may be relative or a symlink.
    pub program: PathBuf,
    /// The caller's working directory.
    pub cwd: PathBuf,
    /// The arguments, starting with the program's name.
    pub args: Vec<OsString>,
    /// The caller's environment.
    pub env: Vec<(OsString, OsString)>,
    /// The caller's input, output and errors.
    pub streams: [OwnedFd; 3],
}

impl Call {
    /// Reads a call from a fresh, blocking connection.
    pub fn receive(mut connection: &UnixStream) -> io::Result<Self> {
        let malformed =
            || io::Error::new(io::ErrorKind::InvalidData, "a malformed call from the sandbox");
        connection.set_read_timeout(Some(PATIENCE))?;
        let (mut words, mut space) =
            ([[0; 8]; 2], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(words.as_flattened_mut())];
        rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(connection, data, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let Some(RecvAncillaryMessage::ScmRights(fds)) = control.drain().next() else {
            return Err(malformed());
        };
        let streams = fds.collect::<Vec<_>>().try_into().map_err(|_| malformed())?;

        let [count, size]: CallHeader = words.map(u64::from_ne_bytes);
        if !(1..=MOST_BYTES).contains(&size) {
            return Err(malformed());
        }
        let mut text = vec![0; size as usize];
        connection.read_exact(&mut text)?;
        text.pop();
        let owned = |bytes: &[u8]| OsString::from_vec(bytes.to_vec());
        let mut strings = text.split(|&byte| byte == 0);
        let program = strings.next().map(owned).ok_or_else(malformed)?.into();
        let cwd = strings.next().map(owned).ok_or_else(malformed)?.into();
        let args = strings.by_ref().take(count as usize).map(owned).collect();
        let variable = |text: &[u8]| {
            let equals = text.iter().position(|&byte| byte == b'=')?;
            Some((owned(&text[..equals]), owned(&text[equals + 1..])))
        };
        Ok(Self { program, cwd, args, env: strings.filter_map(variable).collect(), streams })
    }
}
