//! A shell in a build folder, and a build's display, on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::harness::{Host, Running, Workspace, processes_named, wait_until};

/// hbuild, started as a terminal's foreground job.
struct Terminal {
    running: Running,
    master: File,
    slave: OwnedFd,
    /// What has been shown since the last thing that was waited for.
    screen: Arc<Mutex<String>>,
}

impl Terminal {
    fn open(ws: &Workspace, args: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        resize(&master, 100);
        let own = || slave.try_clone().unwrap();
        let running = ws.start_under(&["setsid", "--ctty"], args, |command| {
            command.stdin(own()).stdout(own()).stderr(own()).env("TERM", "xterm")
        });
        let screen = Arc::<Mutex<String>>::default();
        let (mut reader, shown) = (master.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(size @ 1..) = reader.read(&mut buffer) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..size]));
            }
        });
        Self { running, master, slave, screen }
    }

    /// Types `keys`, and waits until `text` is shown.
    #[track_caller]
    fn answers(&mut self, keys: &str, text: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
        let start = std::time::Instant::now();
        wait_until(|| {
            let mut screen = self.screen.lock().unwrap();
            assert!(start.elapsed().as_secs() < 120, "`{text}` is not in:\n{screen}");
            screen.find(text).map(|at| drop(screen.drain(..at + text.len()))).is_some()
        });
    }

    fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.slave).unwrap().local_modes.contains(LocalModes::ICANON)
    }
}

fn resize(master: &File, columns: u16) {
    let size = Winsize { ws_row: 30, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(master, size).unwrap();
}

#[test]
fn the_shell_has_job_control_on_every_host() {
    for host in Host::SIMULATED {
        let ws = Workspace::bare().with_rocm(&["5.7"]).on(host);
        ws.declare(r#"genrule(name = "x", toolchain = "//rocm:5.7", cmd = "true")"#);
        let prompt = "hbuild:/build/workspace$ ";
        let mut terminal = Terminal::open(&ws, "develop :x");
        terminal.answers("", prompt);
        assert!(terminal.is_raw());

        let job = format!("sed s/ping/{}/", ws.token);
        let is_alive = || !processes_named(&job).is_empty();
        terminal.answers(&format!("{job}\r"), "\n");
        wait_until(is_alive);
        terminal.answers("\x1a", "Stopped");
        terminal.answers("", prompt);
        // The shell names the job before it hands the terminal over. Only the job's own answer shows that
        // Ctrl-C will reach it, and not the shell, which would drop part of the next line.
        terminal.answers("fg\r", &job);
        terminal.answers("ping\r", &ws.token);
        terminal.answers("\x03", prompt);
        assert!(!is_alive());

        wait_until(|| {
            resize(&terminal.master, 77);
            terminal
                .answers("echo size-$(stty size </dev/tty | tr ' ' x)-$((1 + 1))\r", "size-30x");
            wait_until(|| terminal.screen.lock().unwrap().contains("-2"));
            terminal.screen.lock().unwrap().starts_with("77-2")
        });
        terminal.answers("exit 7\r", "exit");
        let Terminal { running, slave, .. } = terminal;
        running.finish().exits(7, &[]);
        assert!(termios::tcgetattr(&slave).unwrap().local_modes.contains(LocalModes::ICANON));
    }
}

#[test]
fn a_command_gets_ctrl_c_and_ends_with_its_terminal() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "true");
    let sleep = format!("sleep {}", &ws.token[8..]);
    let start = || {
        let terminal = Terminal::open(&ws, &format!("develop :x -- {sleep}"));
        wait_until(|| !processes_named(&sleep).is_empty());
        terminal
    };
    let mut terminal = start();
    terminal.answers("\x03", "^C");
    terminal.running.finish().exits(130, &[]);
    let terminal = start();
    terminal.running.signal(Signal::HUP);
    terminal.running.finish().exits(130, &[]);
    wait_until(|| processes_named(&sleep).is_empty());
}

#[test]
fn the_display_has_the_inner_builds_total_and_makes_way_for_output() {
    let ws = Workspace::new();
    ws.genrule("x", &[], "echo '[20/4500] Building a.o'; sleep 1000");
    let mut terminal = Terminal::open(&ws, ":x -v");
    terminal.answers("", "[20/4500] Building a.o\r\n");
    terminal.answers("", "/4481]");
    terminal.answers("", "//:x genrule, 20 of 4500 jobs");
    terminal.answers("\x03", "interrupted");
    terminal.running.finish().exits(130, &[]);
}
