//! Stands in for a program: hands its call to the library, and does as that replies.

#![no_std]
#![no_main]

mod protocol;
mod sys;

use protocol::{CallHeader, SHIM_SOCKET};
use sys::{Start, call};

const AF_UNIX: u16 = 1;
/// The value of both `O_CLOEXEC` and `SOCK_CLOEXEC`.
const CLOEXEC: usize = 0x8_0000;

unsafe fn main(stack: *const usize) -> u8 {
    // SAFETY: this is the kernel's stack.
    forward(&unsafe { Start::at(stack) }).unwrap_or_else(|| {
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
    let (path, args) = start.args.split_first()?;
    let strings =
        || [bytes(path), directory].into_iter().chain(args.iter().chain(start.env).map(bytes));
    let header: CallHeader = [args.len() as u64, strings().map(|text| text.len() as u64).sum()];
    sys::send_with(socket, header.map(u64::to_ne_bytes).as_flattened(), [0, 1, 2]).then_some(())?;
    strings().all(|text| sys::write(socket, text)).then_some(())?;

    let mut status = [0];
    let mut header = [[0; 8]; 2];
    (sys::read(socket, &mut status) && sys::read(socket, header.as_flattened_mut()))
        .then_some(())?;
    let [count, size] = header.map(usize::from_ne_bytes);
    if count > 0 {
        status[0] = run(receive_strings(socket, count + 1, size)?, start.env)?;
        sys::write(socket, &status);
        // The library closes the connection once it has taken note.
        sys::read(socket, &mut [0]);
    }
    Some(status[0])
}

/// Reads `count` strings of `size` bytes in all. A null pointer follows them.
fn receive_strings(socket: usize, count: usize, size: usize) -> Option<&'static [sys::Text]> {
    // SAFETY: zeros are valid bytes, and null pointers.
    let (text, strings) = unsafe { (sys::allocate::<u8>(size)?, sys::allocate(count + 1)?) };
    sys::read(socket, text).then_some(())?;
    for (place, string) in strings.iter_mut().zip(text.split_inclusive(|byte| *byte == 0)) {
        *place = string.as_ptr();
    }
    Some(strings)
}

/// Runs a program's path and arguments as a child, which inherits all that the shim did. Gives its
/// exit status as a shell would.
fn run(command: &[sys::Text], env: &[sys::Text]) -> Option<u8> {
    const SIGKILL: usize = 9;
    const SIGCHLD: usize = 17;
    const PR_SET_PDEATHSIG: usize = 1;
    let (path, args) = command.split_first()?;
    let default_action = [0usize; 4];
    let mut status = 0i32;
    // SAFETY: both lists end in a null pointer, `default_action` is a zeroed kernel `sigaction`, and
    // `status` is what `wait4` writes.
    unsafe {
        // If the caller ignores this signal, a child would leave no status.
        call(sys::SIGACTION, [SIGCHLD, default_action.as_ptr() as usize, 0, 8, 0]);
        let child = usize::try_from(call(sys::CLONE, [SIGCHLD, 0, 0, 0, 0])).ok()?;
        if child == 0 {
            call(sys::PRCTL, [PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0]);
            call(
                sys::EXECVE,
                [*path as usize, args.as_ptr() as usize, env.as_ptr() as usize, 0, 0],
            );
            sys::write(2, b"hbuild: the compiler could not be started\n");
            sys::exit(126);
        }
        while call(sys::WAIT4, [child, &raw mut status as usize, 0, 0, 0]) == sys::EINTR {}
    }
    Some(match status & 0x7f {
        0 => (status >> 8) as u8,
        signal => 128 + signal as u8,
    })
}

/// A closed stream cannot be sent, so it becomes `/dev/null`.
fn fill_closed_streams() {
    const AT_FDCWD: usize = -100isize as usize;
    const O_RDWR: usize = 2;
    // SAFETY: the path is a C string.
    let open = || unsafe {
        call(sys::OPENAT, [AT_FDCWD, c"/dev/null".as_ptr() as usize, O_RDWR | CLOEXEC, 0, 0])
    };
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
            usize::try_from(call(sys::SOCKET, [AF_UNIX.into(), SOCK_STREAM | CLOEXEC, 0, 0, 0]))
                .ok()?;
        let args = [socket, &raw const address as usize, 2 + SHIM_SOCKET.len(), 0, 0];
        (call(sys::CONNECT, args) == 0).then_some(socket)
    }
}
