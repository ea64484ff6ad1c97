//! What a command cannot reach: things that the test has set up outside its sandbox.

use std::fs;
use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use hbuild_sandbox::Ending;

use crate::fixture::{in_each_root, printed, run};

#[test]
fn only_the_spec_is_visible_and_only_its_folders_are_writable() {
    in_each_root(|root| {
        let script = "echo /etc* /usr/bin* /dev/*; echo kept > f; echo > /bin/x; echo > /proc/sys/kernel/hostname; echo done > /dev/stdout";
        let output = printed(&root.shell(script));
        let start = "/etc* /usr/bin* /dev/fd /dev/full /dev/hbuild-call /dev/hbuild-job /dev/null ";
        assert!(output.starts_with(start), "{output}");
        assert_eq!(output.matches("Read-only file system").count(), 2, "{output}");
        assert!(output.ends_with("done\n"), "{output}");
        assert_eq!(fs::read_to_string(root.path("work/f")).unwrap(), "kept\n");
    });
}

#[test]
fn files_processes_sockets_and_queues_of_the_host_are_out_of_reach() {
    in_each_root(|root| {
        root.compile("reach", "reach", "");
        root.prepare("cp /bin/sh outside");
        let stamp =
            || root.path("outside").metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap();
        let before = stamp();
        let mut process =
            Command::new("cat").stdin(Stdio::piped()).process_group(0).spawn().unwrap();
        let (tcp, udp) = std::iter::repeat_with(|| TcpListener::bind("127.0.0.1:0").unwrap())
            .find_map(|tcp| UdpSocket::bind(tcp.local_addr().unwrap()).ok().map(|udp| (tcp, udp)))
            .unwrap();
        let _by_path = UnixListener::bind(root.path("socket")).unwrap();
        let name = format!("hbuild-test-{}", process.id());
        let _by_name =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let made =
            String::from_utf8(Command::new("ipcmk").arg("-Q").output().unwrap().stdout).unwrap();
        let queue = made.split_whitespace().last().unwrap();

        let [file, socket] = ["outside", "socket"].map(|name| root.path(name));
        let port = tcp.local_addr().unwrap().port();
        let script = format!("reach {file:?} {} {port} {socket:?} @{name} {queue}", process.id());
        let output = printed(&root.shell(&script));
        root.prepare(&format!("ipcrm -q {queue}"));
        assert!(output.lines().count() == 47 && !output.contains(": ok"), "{output}");
        assert_eq!(stamp(), before);
        udp.set_nonblocking(true).unwrap();
        assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(process.wait().unwrap().success());
    });
}

#[test]
fn a_folder_that_turns_into_a_symlink_leads_nowhere_outside() {
    in_each_root(|root| {
        root.compile("swap", "swap", "");
        root.prepare("mkdir outside; echo secret > outside/file; chmod 644 outside/file");
        assert_eq!(printed(&root.shell(&format!("swap {:?}", root.path("outside")))), "0 1");
        assert_eq!(root.path("outside/file").metadata().unwrap().mode() & 0o777, 0o644);
    });
}

/// Without a PID namespace, only init knows which processes to end.
#[test]
fn a_command_that_kills_its_own_group_leaves_init_to_report() {
    in_each_root(|root| {
        let script = "i=0; while [ $i -lt 5000 ]; do i=$((i + 1)); done; kill -9 $PPID; kill -9 0";
        let outcome = run(&root.shell(script), &mut Vec::new()).unwrap();
        assert_eq!(outcome.ending, Ending::Killed(9));
        assert!(outcome.peak_rss > 0);
    });
}
