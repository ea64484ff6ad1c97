//! Hosts that refuse a part of the sandbox. All but the container are simulated by a seccomp filter,
//! for one process and its children.

use std::collections::BTreeMap;
use std::process::{Child, Command};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Ordinary,
    /// As RHEL 8.
    NoLandlock,
    /// As under Docker's seccomp profile.
    NoNamespaces,
    /// A real container with that profile. It sees only the workspace and what is beside it.
    Container,
}

impl Host {
    pub const SIMULATED: [Self; 3] = [Self::Ordinary, Self::NoLandlock, Self::NoNamespaces];

    /// The host of each workspace that chooses none, from `HBUILD_TEST_HOST`.
    pub(super) fn of_test_run() -> Self {
        match std::env::var("HBUILD_TEST_HOST").as_deref() {
            Err(_) => Self::Ordinary,
            Ok("no-landlock") => Self::NoLandlock,
            Ok("no-namespaces") => Self::NoNamespaces,
            Ok(other) => panic!("HBUILD_TEST_HOST is `{other}`, not no-landlock or no-namespaces"),
        }
    }

    pub fn spawn(self, command: &mut Command) -> Child {
        let mut spawn = || command.spawn().unwrap();
        match self {
            Self::Ordinary | Self::Container => spawn(),
            Self::NoLandlock => {
                with_failing_calls(&[libc::SYS_landlock_create_ruleset], libc::ENOSYS, spawn)
            }
            Self::NoNamespaces => with_failing_calls(&[libc::SYS_clone3], libc::ENOSYS, || {
                let flag = libc::CLONE_NEWUSER as u64;
                let has_flag = SeccompCmpOp::MaskedEq(flag);
                let test = SeccompCondition::new(0, SeccompCmpArgLen::Qword, has_flag, flag);
                let mut calls =
                    always(&[libc::SYS_unshare, libc::SYS_mount, libc::SYS_pidfd_getfd]);
                calls.insert(libc::SYS_clone, vec![SeccompRule::new(vec![test.unwrap()]).unwrap()]);
                refuse(calls, libc::EPERM);
                spawn()
            }),
        }
    }
}

/// Runs `work` on a thread for whose children `calls` fail with `errno`.
pub fn with_failing_calls<T: Send>(
    calls: &[i64],
    errno: i32,
    work: impl FnOnce() -> T + Send,
) -> T {
    let filtered = || {
        refuse(always(calls), errno);
        work()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

fn always(calls: &[i64]) -> BTreeMap<i64, Vec<SeccompRule>> {
    calls.iter().map(|call| (*call, Vec::new())).collect()
}

fn refuse(calls: BTreeMap<i64, Vec<SeccompRule>>, errno: i32) {
    let machine = std::env::consts::ARCH.try_into().unwrap();
    let failure = SeccompAction::Errno(errno as u32);
    let filter = SeccompFilter::new(calls, SeccompAction::Allow, failure, machine);
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    seccompiler::apply_filter(&program).unwrap();
}
