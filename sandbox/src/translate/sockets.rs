//! A private network of stream sockets: TCP on the loopback device, and Unix sockets.
//!
//! The supervisor makes each socket and keeps a copy, so that it can bind or connect it to an address
//! of its own choosing. TCP uses a random address in 127.0.0.0/8 and ports that the kernel picks, so a
//! command can call only what it has bound itself. Each message of a datagram socket can name an address,
//! which no filter sees, so the command gets a socket that sends nowhere in its place.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use libc::c_long;
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};

use super::address::{self, Address};
use super::entries::Entry;
use super::{Answer, DONE, Fault, Request, Served};
use crate::errno::{check, errno};
use crate::listener::Paused;
use crate::proc_file::{ProcFile, descriptor_link, own_link};
use crate::protocol::SHIM_SOCKET;

pub const CALLS: [c_long; 6] = [
    libc::SYS_socket,
    libc::SYS_socketpair,
    libc::SYS_bind,
    libc::SYS_listen,
    libc::SYS_connect,
    libc::SYS_getsockname,
];
/// Nothing tells when the command closes a socket, so only this many copies are kept.
const MOST_COPIES: usize = 32;
const FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;

#[derive(Clone)]
struct Socket {
    family: AddressFamily,
    kind: SocketType,
    /// The address that the command has bound it to, as it knows it.
    name: Option<Vec<u8>>,
    is_connected: Arc<AtomicBool>,
}

pub struct Sockets {
    /// Tells this sandbox's abstract names from all others.
    salt: blake3::Hash,
    loopback: Ipv4Addr,
    shim: PathBuf,
    /// By inode.
    known: RefCell<HashMap<u64, Socket>>,
    /// Copies of the latest ones that are neither bound nor connected. A copy of any other would keep
    /// its port or its connection open.
    copies: RefCell<VecDeque<(u64, OwnedFd)>>,
    /// The real port for each that the command has bound.
    ports: RefCell<HashMap<u16, u16>>,
}

impl Sockets {
    pub fn new(secret: u64, shim: PathBuf) -> Self {
        let salt = blake3::hash(&secret.to_ne_bytes());
        let [first, second, third, ..] = *salt.as_bytes();
        Self {
            salt,
            loopback: Ipv4Addr::new(127, first.clamp(1, 254), second, third),
            shim,
            known: RefCell::default(),
            copies: RefCell::default(),
            ports: RefCell::default(),
        }
    }

    pub fn serve(&self, request: &Request<'_>) -> Served {
        let paused = request.paused;
        match paused.number() {
            libc::SYS_socket => return self.create(paused),
            libc::SYS_socketpair => return create_pair(paused),
            _ => {}
        }
        let inode = inode_of(paused)?;
        let socket = self.known.borrow().get(&inode).cloned();
        let is_free = |it: &Socket| !it.is_connected.load(Ordering::Acquire);
        match (paused.number(), socket) {
            (libc::SYS_getsockname, Some(Socket { name: Some(name), .. })) => tell(paused, &name),
            (libc::SYS_getsockname, _) => Ok(Answer::Resume),
            (libc::SYS_connect, Some(socket)) if is_free(&socket) => {
                self.connect(request, inode, socket)
            }
            (libc::SYS_connect, _) => Err(Errno::ISCONN.into()),
            (libc::SYS_bind, Some(socket)) if is_free(&socket) && socket.name.is_none() => {
                let written = address::read(paused)?;
                self.bind(request, inode, socket, written).and(DONE)
            }
            (libc::SYS_listen, Some(socket)) if is_free(&socket) => {
                // The kernel would bind it to all of the host's addresses.
                if socket.name.is_none() && socket.family != AddressFamily::UNIX {
                    let any = address::any(socket.family);
                    self.bind(request, inode, socket, any)?;
                }
                Ok(Answer::Resume)
            }
            _ => Err(Errno::INVAL.into()),
        }
    }

    fn create(&self, paused: &Paused) -> Served {
        let family = AddressFamily::from_raw(paused.int(0) as u16);
        let kind = SocketType::from_raw((paused.int(1) & !FLAGS) as u32);
        let is_known = match family {
            AddressFamily::UNIX => kind != SocketType::RAW,
            AddressFamily::INET | AddressFamily::INET6 => {
                [SocketType::STREAM, SocketType::DGRAM].contains(&kind)
            }
            _ => return Err(Errno::AFNOSUPPORT.into()),
        };
        if !is_known {
            return Err(Errno::PERM.into());
        }
        let socket = Socket { family, kind, name: None, is_connected: Arc::default() };
        let (inode, file) = self.make(&socket, paused.int(1) & libc::SOCK_NONBLOCK != 0)?;
        let fd = paused.give(&file, paused.int(1) & libc::SOCK_CLOEXEC != 0)?;
        let mut copies = self.copies.borrow_mut();
        copies.truncate(MOST_COPIES - 1);
        copies.push_front((inode, file));
        Ok(Answer::Value(fd as usize))
    }

    fn make(&self, socket: &Socket, never_blocks: bool) -> Result<(u64, OwnedFd), Errno> {
        let mut flags = SocketFlags::CLOEXEC;
        flags.set(SocketFlags::NONBLOCK, never_blocks);
        let file = match socket.kind {
            SocketType::DGRAM => {
                net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)
            }
            kind => net::socket_with(socket.family, kind, flags, None),
        }?;
        if socket.kind == SocketType::STREAM && socket.family != AddressFamily::UNIX {
            keep_to_loopback(&file)?;
        }
        let inode = rustix::fs::fstat(&file)?.st_ino;
        self.known.borrow_mut().insert(inode, socket.clone());
        Ok((inode, file))
    }

    /// Our copy of the call's socket, ready for the sandbox's address, and its inode.
    fn take(&self, paused: &Paused, inode: u64, socket: &Socket) -> Result<(u64, OwnedFd), Errno> {
        let mut copies = self.copies.borrow_mut();
        let copy = copies.iter().position(|(it, _)| *it == inode).and_then(|at| copies.remove(at));
        let (inode, file) = copy.map_or_else(|| self.replace(paused, socket), Ok)?;
        if socket.family == AddressFamily::INET6 {
            sockopt::set_ipv6_v6only(&file, false)?;
        }
        Ok((inode, file))
    }

    /// Gives the command a new socket in place of one that we have no copy of.
    fn replace(&self, paused: &Paused, socket: &Socket) -> Result<(u64, OwnedFd), Errno> {
        let state = ProcFile::read(paused.thread(), &format!("fdinfo/{}", paused.int(0)));
        let flags = state.octal("flags").ok_or(Errno::BADF)? as i32;
        let (inode, file) = self.make(socket, flags & libc::O_NONBLOCK != 0)?;
        paused.replace(paused.int(0), &file, flags & libc::O_CLOEXEC != 0)?;
        Ok((inode, file))
    }

    fn bind(&self, request: &Request<'_>, inode: u64, socket: Socket, mut name: Vec<u8>) -> Served {
        let address = Address::parse(request, socket.family, &name)?;
        if socket.kind == SocketType::DGRAM {
            return Err(Fault::NeedsNamespaces("receive datagrams"));
        }
        let (inode, file) = self.take(request.paused, inode, &socket)?;
        match address {
            Address::Foreign => return Err(Errno::ADDRNOTAVAIL.into()),
            Address::Port(1..1024) => return Err(Errno::ACCESS.into()),
            Address::Port(port) => {
                let real = self.ports.borrow().get(&port).copied().unwrap_or(0);
                net::bind(&file, &self.on_loopback(socket.family, real))?;
                let real = SocketAddr::try_from(net::getsockname(&file)?)?.port();
                let port = if port == 0 { real } else { port };
                self.ports.borrow_mut().insert(port, real);
                address::set_port(&mut name, port);
            }
            Address::Abstract(name) => net::bind(&file, &self.private(&name)?)?,
            Address::Path(path) => {
                let entry = Entry::vacant(request, &path, false).map_err(in_use)?;
                request.proxy.ask(move || {
                    let folder = entry.folder()?;
                    let path = Path::new(&own_link(&*folder)).join(entry.name());
                    net::bind(file, &SocketAddrUnix::new(path)?)
                })?;
            }
        }
        self.known.borrow_mut().insert(inode, Socket { name: Some(name), ..socket });
        DONE
    }

    fn connect(&self, request: &Request<'_>, inode: u64, socket: Socket) -> Served {
        let paused = request.paused.clone();
        // The address of a socket's file holds only while this is open.
        let mut handle = None;
        let real: SocketAddrAny =
            match Address::parse(request, socket.family, &address::read(&paused)?)? {
                Address::Foreign => return Err(Errno::NETUNREACH.into()),
                Address::Port(port) => {
                    let real = self.ports.borrow().get(&port).copied().ok_or(Errno::CONNREFUSED)?;
                    self.on_loopback(socket.family, real).into()
                }
                Address::Abstract(name) if name == SHIM_SOCKET[1..] => {
                    SocketAddrUnix::new(&self.shim)?.into()
                }
                Address::Abstract(name) => self.private(&name)?.into(),
                Address::Path(path) => {
                    let file = handle.insert(request.find(&path, true)?.existing()?.handle()?);
                    SocketAddrUnix::new(own_link(&**file))?.into()
                }
            };
        if socket.kind == SocketType::DGRAM {
            return Err(Errno::CONNREFUSED.into());
        }
        let (_, file) = self.take(&paused, inode, &socket)?;
        // It waits if the listener's queue is full.
        request.proxy.start_apart(move || {
            let result = net::connect(file, &real);
            drop(handle);
            socket
                .is_connected
                .store(matches!(result, Ok(()) | Err(Errno::INPROGRESS)), Ordering::Release);
            paused.answer(result.map(|()| 0));
        })?;
        Ok(Answer::Elsewhere)
    }

    /// The sandbox's own address. IPv6 has only one loopback address, so it uses IPv4's.
    fn on_loopback(&self, family: AddressFamily, port: u16) -> SocketAddr {
        match family {
            AddressFamily::INET => (self.loopback, port).into(),
            _ => (self.loopback.to_ipv6_mapped(), port).into(),
        }
    }

    fn private(&self, abstract_name: &[u8]) -> Result<SocketAddrUnix, Errno> {
        let name = blake3::keyed_hash(self.salt.as_bytes(), abstract_name);
        SocketAddrUnix::new_abstract_name(name.to_hex().as_bytes())
    }
}

/// `listen` is left to the kernel, and another thread could slip it an unbound socket. This keeps even
/// that one off the network, and only a capability undoes it.
fn keep_to_loopback(socket: &OwnedFd) -> Result<(), Errno> {
    let name = c"lo";
    // SAFETY: the value is a C string of this size.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_BINDTODEVICE,
            name.as_ptr().cast(),
            3,
        )
    };
    check(result.into()).map(drop).map_err(errno)
}

fn in_use(cause: Errno) -> Errno {
    if cause == Errno::EXIST { Errno::ADDRINUSE } else { cause }
}

/// The inode of the socket that is the first argument.
fn inode_of(paused: &Paused) -> Result<u64, Errno> {
    let link = descriptor_link(paused.thread(), paused.int(0));
    let status = rustix::fs::stat(link).map_err(|_| Errno::BADF)?;
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino).ok_or(Errno::NOTSOCK)
}

/// A pair for datagrams could be turned to any address too, so it becomes one for packets in sequence.
fn create_pair(paused: &Paused) -> Served {
    match (paused.int(0), paused.int(1) & !FLAGS) {
        (libc::AF_UNIX, libc::SOCK_STREAM | libc::SOCK_SEQPACKET) => return Ok(Answer::Resume),
        (libc::AF_UNIX, libc::SOCK_DGRAM) => {}
        _ => return Err(Errno::OPNOTSUPP.into()),
    }
    let given = SocketFlags::from_bits_retain((paused.int(1) & FLAGS) as u32);
    let flags = given | SocketFlags::CLOEXEC;
    let (first, second) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
    let give = |end| paused.give(end, given.contains(SocketFlags::CLOEXEC)).map(i32::to_ne_bytes);
    paused.write(paused.word(3), [give(first)?, give(second)?].as_flattened())?;
    DONE
}

/// Answers `getsockname`.
fn tell(paused: &Paused, name: &[u8]) -> Served {
    let mut room = [0; 4];
    paused.read(paused.word(2), &mut room)?;
    paused.write(paused.word(1), &name[..name.len().min(u32::from_ne_bytes(room) as usize)])?;
    paused.write(paused.word(2), &(name.len() as u32).to_ne_bytes())?;
    DONE
}
