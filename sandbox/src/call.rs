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
const MAX_BYTES: u64 = 16 << 20;
/// The shim sends at once, so only something else on its socket can be this slow.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// One run of an intercepted program. Answer it by writing a [`Reply`] to the connection that it
/// came from.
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
    /// The shim's id on the host. Whoever made the connection may be the supervisor, acting for it.
    pub process: Option<u32>,
}

impl Call {
    /// Reads a call from a fresh, blocking connection.
    pub fn receive(mut connection: &UnixStream) -> io::Result<Self> {
        let malformed =
            || io::Error::new(io::ErrorKind::InvalidData, "a malformed call from the sandbox");
        connection.set_read_timeout(Some(READ_TIMEOUT))?;
        let mut words = [[0; 8]; 2];
        let mut space =
            [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1), ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let data = &mut [IoSliceMut::new(words.as_flattened_mut())];
        let header = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(connection, data, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut streams = Vec::new();
        let mut process = None;
        for message in control.drain() {
            match message {
                RecvAncillaryMessage::ScmRights(fds) => streams.extend(fds),
                RecvAncillaryMessage::ScmCredentials(sender) => {
                    process = Some(sender.pid.as_raw_pid().unsigned_abs());
                }
                _ => {}
            }
        }
        let streams = streams.try_into().map_err(|_| malformed())?;

        let [count, size]: CallHeader = words.map(u64::from_ne_bytes);
        if header.bytes != size_of::<CallHeader>() || size > MAX_BYTES {
            return Err(malformed());
        }
        let mut text = vec![0; size as usize];
        connection.read_exact(&mut text)?;
        text.pop_if(|last| *last == 0).ok_or_else(malformed)?;
        let owned = |bytes: &[u8]| OsString::from_vec(bytes.to_vec());
        let mut strings = text.split(|&byte| byte == 0);
        let program = strings.next().map(owned).ok_or_else(malformed)?.into();
        let cwd = strings.next().map(owned).ok_or_else(malformed)?.into();
        let args = (0..count)
            .map(|_| strings.next().map(owned))
            .collect::<Option<_>>()
            .ok_or_else(malformed)?;
        let variable = |text: &[u8]| {
            let equals = text.iter().position(|&byte| byte == b'=')?;
            Some((owned(&text[..equals]), owned(&text[equals + 1..])))
        };
        let env = strings.filter_map(variable).collect();
        Ok(Self { program, cwd, args, env, streams, process })
    }
}

/// What the shim is to do about a [`Call`].
#[derive(Debug)]
pub enum Reply {
    /// Exit with this status.
    Exit(u8),
    /// Run a program, not intercepted, with all that the shim has inherited. The shim then sends
    /// the exit status, one byte, and exits with it once the connection is closed.
    Run {
        /// Its path.
        program: OsString,
        /// Its arguments, starting with its name.
        args: Vec<OsString>,
    },
}

impl Reply {
    /// What to write.
    pub fn encode(&self) -> Vec<u8> {
        let (status, count, strings) = match self {
            Self::Exit(status) => (*status, 0, Vec::new()),
            Self::Run { program, args } => {
                let terminated = |text: &OsString| [text.as_encoded_bytes(), b"\0"].concat();
                (0, args.len(), [program].into_iter().chain(args).flat_map(terminated).collect())
            }
        };
        let header: CallHeader = [count as u64, strings.len() as u64];
        [&[status], header.map(u64::to_ne_bytes).as_flattened(), &strings].concat()
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{DefaultHasher, Hasher};
    use std::io::{IoSlice, Write};
    use std::net::Shutdown;
    use std::os::fd::AsFd;

    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

    use super::*;

    const TEXT: &[u8] = b"/usr/bin/cc\0/build\0cc\0\0-DA=\xff\0PATH=/bin\0EMPTY=\0";

    /// Sends `header` with that many streams, then `text`, and hangs up.
    fn deliver(header: &[u8], streams: usize, text: &[u8]) -> io::Result<Call> {
        let (mut shim, library) = UnixStream::pair().unwrap();
        let stream = io::stderr();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(9))];
        let fds = vec![stream.as_fd(); streams];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(control.push(SendAncillaryMessage::ScmRights(&fds)));
        rustix::net::sendmsg(&shim, &[IoSlice::new(header)], &mut control, SendFlags::empty())
            .unwrap();
        shim.write_all(text).unwrap();
        shim.shutdown(Shutdown::Write).unwrap();
        Call::receive(&library)
    }

    /// `HBUILD_FUZZ_RUNS` sets the number of inputs, and `HBUILD_FUZZ_SEED` the first one's seed.
    #[test]
    fn a_damaged_call_is_refused_or_read_as_it_was_sent() {
        let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
        let (first, runs): (u64, u64) =
            (number("HBUILD_FUZZ_SEED", 0), number("HBUILD_FUZZ_RUNS", 3000));
        let mut accepted = 0;
        for seed in first..first + runs {
            let mut random = DefaultHasher::new();
            let mut below = |bound: usize| {
                random.write_u64(seed);
                random.finish() as usize % bound
            };
            let mut header = [3, TEXT.len() as u64];
            let mut text = TEXT.to_vec();
            let mut streams = 3;
            let mut cut = size_of::<CallHeader>();
            for _ in 0..below(4) {
                let at = below(text.len());
                match below(8) {
                    0 => streams = below(10),
                    1 => cut = 1 + below(cut),
                    2 => header[below(2)] = below(TEXT.len()) as u64,
                    3 => header[below(2)] = u64::MAX >> below(64),
                    4 => text.truncate(at + 1),
                    5 => text.insert(at, 0),
                    _ => text[at] = [0, b'=', below(256) as u8][below(3)],
                }
            }
            let words = header.map(u64::to_ne_bytes);
            let is_intact = (header, &*text, streams, cut) == ([3, TEXT.len() as u64], TEXT, 3, 16);
            let Ok(call) = deliver(&words.as_flattened()[..cut], streams, &text) else {
                assert!(!is_intact, "seed {seed}");
                continue;
            };
            accepted += 1;
            assert_eq!((streams, cut, call.args.len() as u64), (3, 16, header[0]), "seed {seed}");

            // Each string was sent whole. Only those that are no variables may be left out.
            let mut sent = text[..header[1] as usize].split_inclusive(|&byte| byte == 0);
            for string in [call.program.into(), call.cwd.into()].into_iter().chain(call.args) {
                let string = [string.into_vec(), vec![0]].concat();
                assert_eq!(sent.next(), Some(&*string), "seed {seed}");
            }
            let variable = |(name, value): (OsString, OsString)| {
                [name.into_vec(), vec![b'='], value.into_vec(), vec![0]].concat()
            };
            let variables = call.env.into_iter().map(variable);
            assert!(variables.eq(sent.filter(|string| string.contains(&b'='))), "seed {seed}");
        }
        assert!(runs < 100 || (runs / 10..runs).contains(&accepted), "{accepted}");
    }
}
