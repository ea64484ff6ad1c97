//! Debian's `docker-registry`, on a port of its own choosing.

use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use hbuild_toolchains::OciRequest;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::images::{Images, digest_of};
use crate::pull::request;

pub const REPOSITORY: &str = "vendor/tools";

pub struct Registry {
    /// The host and port.
    pub server: String,
    child: Child,
    _folder: TempDir,
}

impl Registry {
    /// Serves the images in `storage`. `auth` is that section of its configuration.
    pub fn start(storage: &Path, auth: Option<Value>) -> Self {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/tool");
        let tool = Command::new(script).arg("docker-registry").output().unwrap();
        assert!(tool.status.success(), "{}", String::from_utf8_lossy(&tool.stderr));
        let mut config = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": storage}},
            "http": {"addr": "127.0.0.1:0"},
        });
        config.as_object_mut().unwrap().extend(auth.map(|auth| ("auth".to_owned(), auth)));
        let folder = TempDir::new().unwrap();
        let settings = folder.path().join("config.yml");
        let log = folder.path().join("log");
        std::fs::write(&settings, config.to_string()).unwrap();
        let output = std::fs::File::create(&log).unwrap();
        let mut command = Command::new(String::from_utf8(tool.stdout).unwrap().trim());
        // Version 3 would otherwise look for a collector of traces.
        command.arg("serve").arg(settings).env("OTEL_TRACES_EXPORTER", "none");
        let child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        let mut registry = Self { server: String::new(), child, _folder: folder };
        loop {
            let said = std::fs::read_to_string(&log).unwrap();
            if let Some((server, _)) =
                said.split_once("listening on ").and_then(|(_, rest)| rest.split_once('"'))
            {
                registry.server = server.to_owned();
                return registry;
            }
            assert!(registry.child.try_wait().unwrap().is_none(), "{said}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Uploads all of `images`, and gives the last the name `tag`.
    pub fn push(&self, images: &Images, tag: &str) {
        #[expect(deprecated, reason = "ring is the only provider that is built")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let send = |request: RequestBuilder| request.send().unwrap().error_for_status().unwrap();
        let base = format!("http://{}/v2/{REPOSITORY}", self.server);
        let put_manifest = |name: &str, (descriptor, data): &(Value, Vec<u8>)| {
            let request = client.put(format!("{base}/manifests/{name}"));
            let kind = descriptor["mediaType"].as_str().unwrap();
            send(request.header("Content-Type", kind).body(data.clone()));
        };
        for blob @ (descriptor, data) in &images.blobs {
            let kind = descriptor["mediaType"].as_str().unwrap();
            let digest = digest_of(descriptor);
            if kind.contains("manifest") || kind.contains("index") {
                put_manifest(digest, blob);
            } else {
                let started = send(client.post(format!("{base}/blobs/uploads/")));
                let upload = started.headers()["Location"].to_str().unwrap();
                send(client.put(format!("{upload}&digest={digest}")).body(data.clone()));
            }
        }
        put_manifest(tag, images.blobs.last().unwrap());
    }

    /// `ending` is `:TAG` or `@DIGEST`.
    pub fn request(&self, ending: &str) -> OciRequest {
        request(&format!("{}/{REPOSITORY}{ending}", self.server))
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
