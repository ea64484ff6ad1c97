//! The socket addresses that a command gives to `bind` and `connect`.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::net::AddressFamily;

use super::Request;
use crate::listener::Paused;

/// Where an Internet address has its port. Each kind starts with two bytes for its family.
const PORT: std::ops::Range<usize> = 2..4;

pub enum Address {
    /// A port of the sandbox's loopback device.
    Port(u16),
    /// An address on any other device.
    Foreign,
    /// An absolute path in the sandbox.
    Path(PathBuf),
    /// A name without a file.
    Abstract(Vec<u8>),
}

impl Address {
    /// What a `struct sockaddr` means to a socket of `family`.
    pub fn parse(
        request: &Request<'_>,
        family: AddressFamily,
        bytes: &[u8],
    ) -> Result<Self, Errno> {
        let rest = bytes.strip_prefix(&family.as_raw().to_ne_bytes()).ok_or(Errno::AFNOSUPPORT)?;
        let host = match (family, rest) {
            (AddressFamily::UNIX, [0, name @ ..]) => return Ok(Self::Abstract(name.to_vec())),
            (AddressFamily::UNIX, [_, ..]) => {
                let path = rest.split(|byte| *byte == 0).next().unwrap_or(rest);
                let folder = request.descriptor(libc::AT_FDCWD)?.path;
                return Ok(Self::Path(folder.join(OsStr::from_bytes(path))));
            }
            (AddressFamily::INET, [_, _, rest @ ..]) => {
                rest.first_chunk::<4>().map(|it| IpAddr::from(Ipv4Addr::from(*it)))
            }
            (AddressFamily::INET6, [_, _, _, _, _, _, rest @ ..]) => {
                rest.first_chunk::<16>().map(|it| Ipv6Addr::from(*it).to_canonical())
            }
            _ => None,
        };
        Ok(match host.ok_or(Errno::INVAL)? {
            host if host.is_loopback() || host.is_unspecified() => {
                Self::Port(u16::from_be_bytes([rest[0], rest[1]]))
            }
            _ => Self::Foreign,
        })
    }
}

/// The `struct sockaddr` that is a call's second argument.
pub fn read(paused: &Paused) -> Result<Vec<u8>, Errno> {
    let size = usize::try_from(paused.int(2)).ok();
    let size = size.filter(|size| *size <= size_of::<libc::sockaddr_storage>());
    let mut bytes = vec![0; size.ok_or(Errno::INVAL)?];
    paused.read(paused.word(1), &mut bytes).map(|()| bytes)
}

/// The Internet address of any device and any port.
pub fn any(family: AddressFamily) -> Vec<u8> {
    let mut bytes = family.as_raw().to_ne_bytes().to_vec();
    match family {
        AddressFamily::INET => bytes.resize(size_of::<libc::sockaddr_in>(), 0),
        _ => bytes.resize(size_of::<libc::sockaddr_in6>(), 0),
    }
    bytes
}

pub fn set_port(address: &mut [u8], port: u16) {
    address[PORT].copy_from_slice(&port.to_be_bytes());
}
