//! Stands in for a program: hands its call to the library and exits with the status it is given.

#![no_std]
#![no_main]

mod protocol;
mod sys;

use protocol::{CallHeader, SHIM_SOCKET};
use sys::{Start, call};

const AF_UNIX: u16 = 1;

fn main(start: &Start) -> u8 {
    forward(start).unwrap_or_else(|| {
        sys::write(2, b"hbuild: this compiler call could not reach hbuild\n");
        125
    })
}

fn forward(start: &Start) -> Option<u8> {
    fill_closed_streams();
    let socket = connect()?;
    let mut directory = [0u8; 4096];
    // SAFETY: the pointer and the length are those of `directory`.
    let size =
        unsafe { call(sys::GETCWD, [directory.as_mut_ptr() as usize, directory.len(), 0, 0, 0]) };
    let directory = directory.get(..usize::try_from(size).ok()?)?;
    // SAFETY: these are the strings of `start`.
    let bytes = |text: &sys::Text| unsafe { sys::bytes(*text) };
    let strings = || {
        [bytes(&start.path), directory]
            .into_iter()
            .chain(start.args.iter().chain(start.env).map(bytes))
    };
    send_header(socket, [start.args.len() as u64, strings().map(|text| text.len() as u64).sum()])?;
    strings().all(|text| sys::write(socket, text)).then_some(())?;
    let mut status = 0u8;
    loop {
        // SAFETY: reads one byte into `status`.
        match unsafe { call(sys::READ, [socket, &raw mut status as usize, 1, 0, 0]) } {
            sys::EINTR => {}
            done => return (done == 1).then_some(status),
        }
    }
}

/// A closed stream cannot be sent, so it becomes `/dev/null`.
fn fill_closed_streams() {
    const AT_FDCWD: usize = -100isize as usize;
    const O_RDWR: usize = 2;
    // SAFETY: the path is a C string.
    let open =
        || unsafe { call(sys::OPENAT, [AT_FDCWD, c"/dev/null".as_ptr() as usize, O_RDWR, 0, 0]) };
    while (0..2).contains(&open()) {}
}

fn connect() -> Option<usize> {
    #[repr(C)]
    struct Address(u16, [u8; SHIM_SOCKET.len()]);
    const SOCK_STREAM: usize = 1;
    let address = Address(AF_UNIX, SHIM_SOCKET.try_into().ok()?);
    // SAFETY: `address` is a `sockaddr_un` of the given length.
    unsafe {
        let socket =
            usize::try_from(call(sys::SOCKET, [AF_UNIX.into(), SOCK_STREAM, 0, 0, 0])).ok()?;
        let args = [socket, &raw const address as usize, 2 + SHIM_SOCKET.len(), 0, 0];
        (call(sys::CONNECT, args) == 0).then_some(socket)
    }
}

fn send_header(socket: usize, header: CallHeader) -> Option<()> {
    /// A `cmsghdr` of SOL_SOCKET and SCM_RIGHTS, with three descriptors.
    #[repr(C)]
    struct Rights(usize, i32, i32, [i32; 3]);
    let rights = Rights(28, 1, 1, [0, 1, 2]);
    let data = [header.as_ptr() as usize, size_of::<CallHeader>()];
    let message =
        [0, 0, data.as_ptr() as usize, 1, &raw const rights as usize, size_of::<Rights>(), 0];
    // SAFETY: `message` has the layout of `msghdr`, and points to locals.
    let sent = unsafe { call(sys::SENDMSG, [socket, message.as_ptr() as usize, 0, 0, 0]) };
    (sent == size_of::<CallHeader>() as isize).then_some(())
}
