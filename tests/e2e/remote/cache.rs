//! Cache servers as processes of a test, on ports that stay the test's own.

use std::fs;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::harness::{Workspace, wait_until};

/// A loopback port that refuses connections whenever no server listens on it. It stays bound, so
/// the kernel gives it to nobody else while its server is down.
struct Port {
    _socket: OwnedFd,
    number: u16,
}

impl Port {
    fn reserve() -> Self {
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None);
        let socket = socket.unwrap();
        net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = SocketAddrV4::try_from(net::getsockname(&socket).unwrap()).unwrap();
        Self { _socket: socket, number: address.port() }
    }
}

/// A running server. It is killed when the test ends.
pub struct Cache {
    pub folder: PathBuf,
    port: Port,
    command: Command,
    process: Option<Child>,
}

impl Cache {
    /// Starts `hbuild-cache` in the workspace's root, with the words of `flags`.
    pub fn start(ws: &Workspace, flags: &str) -> Self {
        Self::launch(ws, server_binary(), |command, folder, address| {
            command.args(["serve", "--listen", address, "--dir"]).arg(folder);
            command.args(flags.split_whitespace());
        })
    }

    /// Starts the program that `configure` points at a folder and an address.
    pub fn launch(
        ws: &Workspace,
        program: PathBuf,
        configure: impl FnOnce(&mut Command, &Path, &str),
    ) -> Self {
        let port = Port::reserve();
        let folder = ws.outside(&format!("cache-{}", port.number));
        let log = fs::File::create(folder.with_extension("log")).unwrap();
        let mut command = Command::new(program);
        command.current_dir(&ws.root).env_clear().stdin(Stdio::null());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        configure(&mut command, &folder, &format!("127.0.0.1:{}", port.number));
        let mut cache = Self { folder, port, command, process: None };
        cache.restart();
        cache
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn url(&self) -> String {
        format!("grpc://127.0.0.1:{}", self.port())
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        let process = self.process.insert(self.command.spawn().unwrap());
        wait_until(|| {
            let log = || fs::read_to_string(self.folder.with_extension("log")).unwrap();
            assert!(process.try_wait().unwrap().is_none(), "the server ended:\n{}", log());
            TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).is_ok()
        });
    }

    /// Waits until the server has stored nothing new for some seconds. A running build gives no
    /// other sign that its uploads have caught up.
    pub fn wait_for_quiet(&self) {
        let mut last = (0, Instant::now());
        wait_until(|| {
            std::thread::sleep(Duration::from_millis(200));
            let entries = self.metric("entries");
            if entries != last.0 {
                last = (entries, Instant::now());
            }
            last.1.elapsed() > Duration::from_secs(5)
        });
    }

    fn metric(&self, name: &str) -> u64 {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port())).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let (page, start) = (io::read_to_string(stream).unwrap(), format!("hbuild_cache_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&start)).expect(&page).parse().unwrap()
    }

    /// The files of the large blobs, of which there must be some.
    pub fn blob_files(&self) -> Vec<PathBuf> {
        fn below(path: PathBuf) -> Vec<PathBuf> {
            match path.read_dir() {
                Ok(entries) => entries.flat_map(|entry| below(entry.unwrap().path())).collect(),
                Err(_) => vec![path],
            }
        }
        let files = below(self.folder.join("blobs"));
        assert!(files.first().is_some_and(|file| file.is_file()), "the server holds no large blob");
        files
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn server_binary() -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_hbuild")).with_file_name("hbuild-cache");
    assert!(path.exists(), "{} is missing: run `cargo test` with `--workspace`", path.display());
    path
}
