//! Who and where a command thinks it is: the one user of its sandbox, on a host of a fixed name.

use libc::c_long;
use rustix::io::Errno;

use super::{Answer, DONE, Served};
use crate::errno::check;
use crate::listener::Paused;
use crate::spec::{DOMAIN_NAME, HOST_NAME};
use crate::{USER_ID, memory};

pub const CALLS: [c_long; 15] = [
    libc::SYS_getuid,
    libc::SYS_geteuid,
    libc::SYS_getgid,
    libc::SYS_getegid,
    libc::SYS_setfsuid,
    libc::SYS_setfsgid,
    libc::SYS_getresuid,
    libc::SYS_getresgid,
    libc::SYS_setuid,
    libc::SYS_setgid,
    libc::SYS_setreuid,
    libc::SYS_setregid,
    libc::SYS_setresuid,
    libc::SYS_setresgid,
    libc::SYS_uname,
];

pub fn serve(paused: &Paused) -> Served {
    let ids = [0, 1, 2].map(|position| paused.int(position));
    match paused.number() {
        libc::SYS_getresuid | libc::SYS_getresgid => {
            (0..3).try_for_each(|at| paused.write(paused.word(at), &USER_ID.to_ne_bytes()))?;
        }
        libc::SYS_setuid | libc::SYS_setgid => check_ids(&ids[..1])?,
        libc::SYS_setreuid | libc::SYS_setregid => check_ids(&ids[..2])?,
        libc::SYS_setresuid | libc::SYS_setresgid => check_ids(&ids)?,
        libc::SYS_uname => {
            // SAFETY: all zeros is a valid `utsname`, which is the struct that the call fills.
            unsafe {
                let mut system: libc::utsname = std::mem::zeroed();
                check(libc::uname(&mut system).into())?;
                system.nodename = padded(HOST_NAME);
                system.domainname = padded(DOMAIN_NAME);
                paused.write(paused.word(0), memory::bytes_of(&system))?;
            }
        }
        _ => return Ok(Answer::Value(USER_ID as usize)),
    }
    DONE
}

/// Fails as a user namespace does, unless each of `ids` is the one user's, or -1 for no change.
pub fn check_ids(ids: &[i32]) -> Result<(), Errno> {
    let is_known = |id: &i32| [-1, USER_ID as i32].contains(id);
    ids.iter().all(is_known).then_some(()).ok_or(Errno::INVAL)
}

fn padded<const N: usize>(name: &str) -> [libc::c_char; N] {
    std::array::from_fn(|at| name.as_bytes().get(at).map_or(0, |byte| *byte as libc::c_char))
}
