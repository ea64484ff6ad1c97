//! The cache client against the real `hbuild-cache`, and the real buildbox-casd.

#[path = "../common/mod.rs"]
mod common;

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use hbuild_core::DigestFunction;
use hbuild_remote::Settings;
use tempfile::TempDir;

use crate::common::proxy::Proxy;
use crate::common::runner::{MIB, Runner, eventually, noise, round_trip, settings};

struct Server {
    port: u16,
    url: String,
    child: Child,
    _folder: TempDir,
}

impl Server {
    fn hbuild_cache(flags: &[&str]) -> Self {
        let program = std::env::current_exe().unwrap().with_file_name("../hbuild-cache");
        assert!(program.exists(), "hbuild-cache is not built: run `cargo build --workspace`");
        let folder = TempDir::new().unwrap();
        let mut child = Command::new(program)
            .args(["serve", "--listen", "127.0.0.1:0", "--dir"])
            .arg(folder.path())
            .args(flags)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let port = line.trim().strip_prefix("listening on 127.0.0.1:").expect(&line).parse();
        Self::new(port.unwrap(), child, folder)
    }

    fn casd() -> Self {
        let tool = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/tool");
        let found = Command::new(tool).arg("buildbox-casd").output().unwrap();
        assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
        let folder = TempDir::new().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let child = Command::new(String::from_utf8(found.stdout).unwrap().trim())
            .args([&format!("--bind={address}"), "--quota-high=1G"])
            .arg(folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self::new(address.port(), child, folder);
        eventually(|| TcpStream::connect(address).is_ok());
        server
    }

    fn new(port: u16, child: Child, folder: TempDir) -> Self {
        Self { port, url: format!("grpc://127.0.0.1:{port}"), child, _folder: folder }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

#[test]
fn casd_works_with_sha256() {
    let server = Server::casd();
    let proxy = Proxy::new(server.port);
    proxy.link().cuts = vec![6 * MIB, 22 * MIB];
    let from = Runner::new(&proxy.url);
    let to = Runner::new(&proxy.url);
    assert_eq!(from.client.function(), DigestFunction::Sha256);
    round_trip(&from, &to);
    assert!(proxy.link().cuts.is_empty());
}

#[test]
fn tls_works_with_a_trusted_certificate_only() {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, pem: String| {
        std::fs::write(folder.path().join(name), pem).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let [ours, theirs] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let cert = write("cert", ours.cert.pem());
    let key = write("key", ours.signing_key.serialize_pem());
    let server = Server::hbuild_cache(&["--tls-cert", &cert, "--tls-key", &key]);
    let url = format!("grpcs://127.0.0.1:{}/team", server.port);
    let trusting =
        |file: &str| Runner::with(Settings { ca_file: Some(file.into()), ..settings(&url) });
    let from = trusting(&cert);
    let to = trusting(&cert);
    assert_eq!(from.client.function(), DigestFunction::Blake3);
    round_trip(&from, &to);
    let wary = trusting(&write("other", theirs.cert.pem()));
    assert!(!wary.is_reachable());
    wary.assert_one_warning("certificate");
}

#[test]
fn a_small_change_to_a_large_blob_moves_little() {
    let server = Server::hbuild_cache(&[]);
    let old = noise(0, 24 * MIB);
    let new = [&old[..10 * MIB], b"inserted", &old[10 * MIB..]].concat();
    let [first, second, reader] = [(); 3].map(|()| Runner::new(&server.url));
    reader.fetch(&first.share(&[old]));
    let before = reader.downloaded();
    reader.fetch(&second.share(&[new]));
    for bytes in [second.uploaded(), reader.downloaded() - before] {
        assert!((1..4 * MIB).contains(&bytes), "{bytes}");
    }
}

/// A runner that moves large blobs whole.
fn streaming(proxy: &Proxy) -> Runner {
    proxy.link().hide_chunks = true;
    let runner = Runner::new(&proxy.url);
    assert!(!proxy.link().hide_chunks);
    runner
}

#[test]
fn our_chunks_are_the_servers_own() {
    let server = Server::hbuild_cache(&[]);
    let old = noise(0, 16 * MIB);
    let new = [b"inserted", &old[..]].concat();
    streaming(&Proxy::new(server.port)).share(&[old]);
    let runner = Runner::new(&server.url);
    runner.share(&[new]);
    assert!((1..4 * MIB).contains(&runner.uploaded()), "{}", runner.uploaded());
}

#[test]
fn transfers_resume_after_a_cut() {
    for connect in [streaming, |proxy: &Proxy| Runner::new(&proxy.url)] {
        let server = Server::hbuild_cache(&[]);
        let proxy = Proxy::new(server.port);
        proxy.link().cuts = vec![30 * MIB, 75 * MIB];
        let from = connect(&proxy);
        let to = connect(&proxy);
        to.fetch(&from.share(&[noise(0, 40 * MIB)]));
        let link = proxy.link();
        assert!(link.cuts.is_empty() && link.passed < 100 * MIB, "{}", link.passed);
        from.assert_quiet();
        to.assert_quiet();
    }
}

#[test]
fn a_blob_above_the_quota_is_refused_before_it_is_sent() {
    let server = Server::hbuild_cache(&["--max-size", "16MiB"]);
    let runner = Runner::new(&server.url);
    let large = runner.put(&noise(0, 17 * MIB));
    let small = runner.put(b"small");
    assert_eq!(runner.upload(&[large, small]), [large]);
    assert_eq!(runner.uploaded(), 5);
    runner.assert_one_warning("takes no blob above");
}
