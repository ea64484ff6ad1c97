//! A server on a loopback port, with a folder of its own.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use reqwest::{Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, eventually};

const BINARY: &str = env!("CARGO_BIN_EXE_hbuild-cache");

pub struct Server {
    pub address: String,
    /// Flags for the next start.
    pub flags: Vec<String>,
    pub environment: Vec<(&'static str, String)>,
    /// A command that the server is started under.
    pub wrapper: Vec<String>,
    scratch: TempDir,
    process: Option<Child>,
}

impl Server {
    pub fn start(flags: &str) -> Self {
        let mut server = Self::stopped(flags);
        server.restart();
        server
    }

    /// Files that `flags` name are relative to [`Self::path`].
    pub fn stopped(flags: &str) -> Self {
        Self {
            address: "127.0.0.1:0".into(),
            flags: flags.split_whitespace().map(String::from).collect(),
            environment: Vec::new(),
            wrapper: Vec::new(),
            scratch: TempDir::new().unwrap(),
            process: None,
        }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn command(&self) -> Command {
        let mut words = self.wrapper.iter().map(String::as_str).chain([BINARY, "serve"]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(["--dir", "cache", "--listen", &self.address]).args(&self.flags);
        command.env_clear().env("PATH", "/usr/bin:/bin").envs(self.environment.clone());
        command.current_dir(self.scratch.path());
        command
    }

    /// Kills the server if it runs, and starts it on the same port.
    pub fn restart(&mut self) {
        self.kill();
        let log = std::fs::File::options().create(true).append(true).open(self.path("log"));
        let process = self.command().stdout(Stdio::piped()).stderr(log.unwrap()).spawn().unwrap();
        let stdout = self.process.insert(process).stdout.take().unwrap();
        let line =
            BufReader::new(stdout).lines().next().unwrap_or_else(|| panic!("{}", self.log()));
        self.address = line.unwrap().strip_prefix("listening on ").unwrap().into();
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), Signal::TERM).unwrap();
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        let process = self.process.as_mut().unwrap();
        eventually("the server exits", async || process.try_wait().unwrap().is_some()).await;
        process.wait().unwrap().code()
    }

    pub fn log(&self) -> String {
        fs_err::read_to_string(self.path("log")).unwrap()
    }

    pub fn client(&self) -> Client {
        let endpoint = tonic::transport::Channel::from_shared(format!("http://{}", self.address));
        Client::new(endpoint.unwrap().connect_lazy())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        #[expect(deprecated, reason = "ring is the only provider that is built")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.request(method, format!("http://{}{path}", self.address))
    }

    pub async fn get(&self, path: &str) -> (u16, Vec<u8>) {
        let response = self.request(Method::GET, path).send().await.unwrap();
        (response.status().as_u16(), response.bytes().await.unwrap().into())
    }

    pub async fn send(&self, method: Method, path: &str, body: &[u8]) -> u16 {
        self.request(method, path).body(body.to_vec()).send().await.unwrap().status().as_u16()
    }

    pub async fn metric(&self, name: &str) -> usize {
        let text = String::from_utf8(self.get("/metrics").await.1).unwrap();
        let prefix = format!("hbuild_cache_{name} ");
        text.lines().find_map(|line| line.strip_prefix(&prefix)).expect(name).parse().unwrap()
    }

    /// The files under `blobs/`, sorted.
    pub fn blob_files(&self) -> Vec<PathBuf> {
        let list =
            |path| fs_err::read_dir(path).into_iter().flatten().map(|each| each.unwrap().path());
        let mut files: Vec<_> = list(self.path("cache/blobs")).flat_map(list).collect();
        files.sort();
        files
    }

    pub fn blob_bytes(&self) -> usize {
        let sizes = self.blob_files().into_iter().filter_map(|file| file.metadata().ok());
        sizes.map(|metadata| metadata.len() as usize).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The exit status and message of a server that will not start.
pub fn refusal(mut command: Command) -> (i32, String) {
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let started = BufReader::new(process.stdout.take().unwrap()).lines().next().is_some();
    if started {
        process.kill().unwrap();
    }
    let output = process.wait_with_output().unwrap();
    assert!(!started, "the server started");
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}
