//! A real SeaweedFS on loopback. hbuild's own end-to-end tests use it too.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// The secret of the administrator, whose key id is `test`.
pub const SECRET: &str = "a-secret-for-the-test";

pub struct Weed {
    process: Child,
    /// That of its S3 service.
    pub address: String,
    /// That of its filer, which shows each bucket below `/buckets` and asks for no credentials.
    #[allow(dead_code, reason = "only hbuild's tests use it")]
    pub filer: String,
    _folder: TempDir,
}

impl Weed {
    /// `tool` is the path of `scripts/tool`. The server takes some seconds more to answer.
    pub fn start(tool: &str) -> Self {
        let tool = Command::new(tool).arg("weed").stderr(Stdio::inherit()).output().unwrap();
        assert!(tool.status.success(), "cannot install SeaweedFS");
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(String::from_utf8(tool.stdout).unwrap().trim());
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]);
        command.args(["-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        command.args(["-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=32"]);
        // It cannot pick ports itself. These are below the range that the kernel hands out.
        let first = 20_000 + (std::process::id() % 1000) as u16 * 10;
        let mut free = (first..).filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
        let [_, _, filer, address] = ["master", "volume", "filer", "s3"].map(|service| {
            let port = free.next().unwrap();
            let grpc = free.next().unwrap();
            command
                .args([format!("-{service}.port={port}"), format!("-{service}.port.grpc={grpc}")]);
            format!("127.0.0.1:{port}")
        });
        command.env_clear().env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", SECRET);
        command.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null());
        Self { process: command.spawn().unwrap(), address, filer, _folder: folder }
    }
}

impl Drop for Weed {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}
