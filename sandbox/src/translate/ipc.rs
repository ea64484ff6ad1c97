//! Gives a sandbox System V queues, semaphores and shared memory of its own. fakeroot needs them.
//!
//! The supervisor makes each object without a key, lets the command use only those, and removes them
//! when the sandbox ends.

use std::cell::RefCell;

use libc::{IPC_CREAT, IPC_EXCL, IPC_PRIVATE, IPC_RMID, c_long};
use rustix::io::Errno;

use super::{Answer, Served};
use crate::errno::check;
use crate::listener::Paused;

pub const CALLS: [c_long; 11] = [
    libc::SYS_msgget,
    libc::SYS_msgctl,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_semget,
    libc::SYS_semctl,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_shmget,
    libc::SYS_shmctl,
    libc::SYS_shmat,
];

/// The three kinds count their ids apart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Queue,
    Semaphores,
    Memory,
}

struct Object {
    kind: Kind,
    key: i32,
    id: i32,
    /// Shared memory can still be attached then.
    is_removed: bool,
}

#[derive(Default)]
pub struct Ipc(RefCell<Vec<Object>>);

impl Ipc {
    pub fn serve(&self, paused: &Paused) -> Served {
        match paused.number() {
            libc::SYS_msgget => self.get(paused, Kind::Queue, paused.int(1)),
            libc::SYS_semget => self.get(paused, Kind::Semaphores, paused.int(2)),
            libc::SYS_shmget => self.get(paused, Kind::Memory, paused.int(2)),
            libc::SYS_msgctl => self.allow(paused, Kind::Queue, Some(paused.int(1))),
            libc::SYS_semctl => self.allow(paused, Kind::Semaphores, Some(paused.int(2))),
            libc::SYS_shmctl => self.allow(paused, Kind::Memory, Some(paused.int(1))),
            libc::SYS_msgsnd | libc::SYS_msgrcv => self.allow(paused, Kind::Queue, None),
            libc::SYS_shmat => self.allow(paused, Kind::Memory, None),
            _ => self.allow(paused, Kind::Semaphores, None),
        }
    }

    fn get(&self, paused: &Paused, kind: Kind, flags: i32) -> Served {
        let key = paused.int(0);
        let mut objects = self.0.borrow_mut();
        let has_key = |it: &&Object| it.kind == kind && it.key == key && !it.is_removed;
        match objects.iter().find(has_key).filter(|_| key != IPC_PRIVATE) {
            Some(_) if flags & (IPC_CREAT | IPC_EXCL) == IPC_CREAT | IPC_EXCL => {
                return Err(Errno::EXIST.into());
            }
            Some(object) => return Ok(Answer::Value(object.id as usize)),
            None if key != IPC_PRIVATE && flags & IPC_CREAT == 0 => return Err(Errno::NOENT.into()),
            None => {}
        }
        // Other users of the host get no access, whatever the command asks for.
        let flags = flags & !0o077;
        // SAFETY: none of these takes a pointer.
        let id = unsafe {
            match kind {
                Kind::Queue => libc::msgget(IPC_PRIVATE, flags),
                Kind::Semaphores => libc::semget(IPC_PRIVATE, paused.int(1), flags),
                Kind::Memory => libc::shmget(IPC_PRIVATE, paused.word(1), flags),
            }
        };
        check(id.into())?;
        objects.push(Object { kind, key, id, is_removed: false });
        Ok(Answer::Value(id as usize))
    }

    /// Lets a call go on if it is about one of the sandbox's objects.
    fn allow(&self, paused: &Paused, kind: Kind, command: Option<i32>) -> Served {
        // These read the kernel's table by position, or sum it up.
        let about_all: &[i32] = match kind {
            Kind::Queue => &[libc::IPC_INFO, 11, 12, 13],
            Kind::Memory => &[libc::IPC_INFO, 13, 14, 15],
            Kind::Semaphores => &[libc::IPC_INFO, 18, 19, 20],
        };
        let mut objects = self.0.borrow_mut();
        let object = objects.iter_mut().rfind(|it| it.kind == kind && it.id == paused.int(0));
        let object = object.filter(|_| !command.is_some_and(|it| about_all.contains(&(it & 0xff))));
        object.ok_or(Errno::INVAL)?.is_removed |= command == Some(IPC_RMID);
        Ok(Answer::Resume)
    }
}

impl Drop for Ipc {
    fn drop(&mut self) {
        for Object { kind, id, .. } in self.0.take().into_iter().filter(|it| !it.is_removed) {
            // SAFETY: this command reads no argument.
            unsafe {
                match kind {
                    Kind::Queue => libc::msgctl(id, IPC_RMID, std::ptr::null_mut()),
                    Kind::Semaphores => libc::semctl(id, 0, IPC_RMID),
                    Kind::Memory => libc::shmctl(id, IPC_RMID, std::ptr::null_mut()),
                }
            };
        }
    }
}
