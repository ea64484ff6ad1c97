//! The seccomp rules of a translating sandbox: which calls are refused, and which are paused besides
//! those that name a path.

use libc::{BPF_JEQ, BPF_JGE, BPF_JSET, ENOSYS, EOPNOTSUPP, EPERM, c_long, sock_filter};

use super::{identity, ipc, process_ids, processes, sockets};
use crate::filter::{
    ALLOW, NAMESPACES, PAUSE, argument, argument_top, for_call, jump, keep_bits, refuse, when,
};
use crate::trace::SYS_FCHMODAT2;

/// A call succeeds, and does nothing.
const IGNORE: sock_filter = refuse(0);

/// Calls that take a descriptor in place of a path, or tell a path.
const PAUSED: [c_long; 4] = [libc::SYS_fstat, libc::SYS_fchmod, libc::SYS_fchown, libc::SYS_getcwd];
/// A command in namespaces lacks the capabilities for these. Here they would look a path up first.
const PRIVILEGED: &[c_long] = &[
    libc::SYS_acct,
    libc::SYS_bpf,
    libc::SYS_chroot,
    libc::SYS_fanotify_init,
    libc::SYS_mount,
    libc::SYS_open_by_handle_at,
    libc::SYS_perf_event_open,
    libc::SYS_pivot_root,
    libc::SYS_quotactl,
    libc::SYS_setgroups,
    libc::SYS_setns,
    libc::SYS_swapoff,
    libc::SYS_swapon,
    libc::SYS_syslog,
    libc::SYS_umount2,
    libc::SYS_unshare,
];
/// These reach the host, and programs do without them on kernels that lack them.
const ABSENT: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_inotify_init1,
    libc::SYS_inotify_add_watch,
    libc::SYS_keyctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    libc::SYS_name_to_handle_at,
    libc::SYS_request_key,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_inotify_init,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_uselib,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ustat,
];
/// No input or output has extended attributes, so the files seem to be on a filesystem without them.
const ATTRIBUTES: [c_long; 12] = [
    libc::SYS_getxattr,
    libc::SYS_lgetxattr,
    libc::SYS_fgetxattr,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_listxattr,
    libc::SYS_llistxattr,
    libc::SYS_flistxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];
/// From this number on, calls are the same on all architectures. Those that a later kernel adds may
/// take a path, so only these are known to the command. `clone3` and `openat2` keep their flags in memory.
const FIRST_RECENT: c_long = 424;
const RECENT: [c_long; 11] = [
    libc::SYS_close_range,
    libc::SYS_epoll_pwait2,
    libc::SYS_futex_waitv,
    libc::SYS_landlock_add_rule,
    libc::SYS_landlock_create_ruleset,
    libc::SYS_landlock_restrict_self,
    453, // map_shadow_stack
    454, // futex_wake
    455, // futex_wait
    456, // futex_requeue
    462, // mseal
];

/// The rules, for a filter that has loaded the call's number.
///
/// The `execveat` by which the supervisor has a process start the loader is not paused. It is known
/// by `secret` in its sixth argument, which no other call shows to the command.
pub fn rules(secret: u64) -> Vec<sock_filter> {
    let mut rules = for_call(
        libc::SYS_execveat,
        &[
            &[argument(5), jump(BPF_JEQ, secret as u32, 0, 3), argument_top(5)],
            &when((secret >> 32) as u32, ALLOW),
            &[PAUSE],
        ],
    );
    rules.extend(by_arguments());
    let paused = (PAUSED.iter().chain(&identity::CALLS).chain(&ipc::CALLS))
        .chain(processes::CALLS.iter().chain(&sockets::CALLS).chain(process_ids::CALLS))
        .chain(&[libc::SYS_faccessat2, SYS_FCHMODAT2]);
    rules.extend(paused.flat_map(|call| when(*call, PAUSE)));
    rules.extend(RECENT.into_iter().flat_map(|call| when(call, ALLOW)));
    rules.extend([jump(BPF_JGE, FIRST_RECENT as u32, 0, 1), refuse(ENOSYS)]);
    for (calls, errno) in [(PRIVILEGED, EPERM), (ABSENT, ENOSYS), (&ATTRIBUTES, EOPNOTSUPP)] {
        rules.extend(calls.iter().flat_map(|call| when(*call, refuse(errno))));
    }
    // The user is in no further group. A filter of the command's own could test the secret bit by bit.
    rules.extend(
        [libc::SYS_getgroups, libc::SYS_seccomp].into_iter().flat_map(|it| when(it, IGNORE)),
    );
    rules
}

fn by_arguments() -> Vec<sock_filter> {
    const F_SETOWN_EX: i32 = 15;
    // With this flag, sending also connects.
    let sending = |call, flags| {
        let connects = jump(BPF_JSET, libc::MSG_FASTOPEN as u32, 0, 1);
        for_call(call, &[&[argument(flags), connects, refuse(EOPNOTSUPP), ALLOW]])
    };
    let mut rules = [
        for_call(
            libc::SYS_clone,
            &[&[argument(0), jump(BPF_JSET, NAMESPACES as u32, 0, 1), refuse(EPERM), PAUSE]],
        ),
        sending(libc::SYS_sendto, 3),
        sending(libc::SYS_sendmsg, 2),
        sending(libc::SYS_sendmmsg, 3),
        // The supervisor could not read the memory of a process that is not dumpable.
        for_call(
            libc::SYS_prctl,
            &[
                &[argument(0)],
                &when(libc::PR_SET_DUMPABLE, IGNORE),
                &when(libc::PR_SET_SECCOMP, IGNORE),
                &[ALLOW],
            ],
        ),
        for_call(
            libc::SYS_fcntl,
            &[
                &[argument(1)],
                &when(libc::F_SETOWN, PAUSE),
                &when(F_SETOWN_EX, refuse(EPERM)),
                &[ALLOW],
            ],
        ),
        for_call(libc::SYS_ioctl, &[&[argument(1)], &controls(), &[ALLOW]]),
    ]
    .concat();
    for call in processes::ON_ANY_PROCESS {
        rules.extend(for_call(call, &[&[argument(0)], &when(0, ALLOW), &[PAUSE]]));
    }
    rules
}

/// Refuses whole kinds of `ioctl` request. Those of sockets list the host's network devices, and those
/// of filesystems can change a file or a folder that is only open for reading.
fn controls() -> Vec<sock_filter> {
    const KIND: u32 = 0xff00;
    const OF_SOCKETS: u32 = 0x8900;
    // Any filesystem's and ext4's, inode versions, XFS, Btrfs, F2FS, bcachefs and FAT.
    const OF_FILESYSTEMS: [u32; 7] = [0x6600, 0x7600, 0x5800, 0x9400, 0xf500, 0xbc00, 0x7200];
    let mut rules = vec![keep_bits(KIND)];
    rules.extend(when(OF_SOCKETS, refuse(libc::ENODEV)));
    rules.extend(OF_FILESYSTEMS.into_iter().flat_map(|kind| when(kind, refuse(libc::ENOTTY))));
    rules
}
