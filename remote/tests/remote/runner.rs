//! A client with a store of its own, and a record of what it told the user.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hbuild_core::{Digest, DigestFunction, Event, Listener, RemoteCache, Store};
use hbuild_remote::{Client, IDLE_TIMEOUT, Settings};
use tempfile::TempDir;

pub const MIB: usize = 1 << 20;
/// An idle time-out for tests that wait for it.
pub const SHORT: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Heard {
    warnings: Mutex<Vec<String>>,
    downloaded: AtomicU64,
    uploaded: AtomicU64,
}

impl Listener for Heard {
    fn on(&self, event: Event<'_>) {
        match event {
            Event::Downloaded(bytes) => _ = self.downloaded.fetch_add(bytes, Relaxed),
            Event::Uploaded(bytes) => _ = self.uploaded.fetch_add(bytes, Relaxed),
            Event::Warning(message) => self.warnings.lock().unwrap().push(message.to_owned()),
            _ => {}
        }
    }
}

pub fn settings(url: &str) -> Settings {
    let address = url.parse().unwrap();
    Settings { address, token: None, read_only: false, ca_file: None, idle_timeout: IDLE_TIMEOUT }
}

pub struct Runner {
    pub client: Client,
    pub store: Store,
    heard: Arc<Heard>,
    _folder: TempDir,
}

impl Runner {
    pub fn new(url: &str) -> Self {
        Self::with(settings(url))
    }

    pub fn impatient(url: &str) -> Self {
        Self::with(Settings { idle_timeout: SHORT, ..settings(url) })
    }

    pub fn with(settings: Settings) -> Self {
        let (heard, folder) = (Arc::new(Heard::default()), TempDir::new().unwrap());
        let client = Client::connect(settings, DigestFunction::Blake3, heard.clone()).unwrap();
        let store = Store::open(folder.path(), client.function()).unwrap();
        Self { client, store, heard, _folder: folder }
    }

    pub fn put(&self, data: &[u8]) -> Digest {
        self.store.put_bytes(data).unwrap()
    }

    /// Stores and uploads blobs, all of which must arrive.
    #[track_caller]
    pub fn share(&self, blobs: &[Vec<u8>]) -> Vec<Digest> {
        let digests: Vec<_> = blobs.iter().map(|data| self.put(data)).collect();
        assert_eq!(self.upload(&digests), [], "{:?}", self.warnings());
        digests
    }

    /// Downloads blobs, all of which must arrive.
    #[track_caller]
    pub fn fetch(&self, digests: &[Digest]) {
        assert_eq!(self.download(digests), [], "{:?}", self.warnings());
        for &digest in digests {
            assert_eq!(self.store.function().hash(&self.store.read(digest).unwrap()), digest);
        }
    }

    pub fn upload(&self, digests: &[Digest]) -> Vec<Digest> {
        sorted(self.client.upload(&self.store, digests))
    }

    pub fn download(&self, digests: &[Digest]) -> Vec<Digest> {
        sorted(self.client.download(&self.store, digests).unwrap())
    }

    pub fn downloaded(&self) -> usize {
        self.heard.downloaded.load(Relaxed) as usize
    }

    pub fn uploaded(&self) -> usize {
        self.heard.uploaded.load(Relaxed) as usize
    }

    pub fn warnings(&self) -> Vec<String> {
        self.heard.warnings.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn assert_quiet(&self) {
        assert_eq!(self.warnings(), [""; 0]);
    }

    #[track_caller]
    pub fn assert_one_warning(&self, part: &str) {
        let warnings = self.warnings();
        assert!(matches!(&warnings[..], [only] if only.contains(part)), "{warnings:?}");
    }
}

pub fn sorted(mut digests: Vec<Digest>) -> Vec<Digest> {
    digests.sort();
    digests
}

/// Bytes that do not compress, and differ with `seed`.
pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut data = vec![0; size];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut data);
    data
}

/// Bytes that compress well, and differ with `seed`.
pub fn text(seed: u64, size: usize) -> Vec<u8> {
    let mut data = noise(seed, 50).repeat(size / 50 + 1);
    data.truncate(size);
    data
}

/// Blobs of each size that takes another way.
pub fn assortment() -> Vec<Vec<u8>> {
    let small = (0..40).map(|seed| text(seed, 1 + 300 * seed as usize));
    small.chain([vec![], noise(1, MIB + 1), text(2, 2 * MIB), noise(3, 5 * MIB)]).collect()
}

/// An encoded `ActionResult` with `size` bytes of standard output.
pub fn result(size: usize) -> Vec<u8> {
    use bazel_remote_apis::build::bazel::remote::execution::v2::ActionResult;
    let result = ActionResult { stdout_raw: text(0, size), ..Default::default() };
    prost::Message::encode_to_vec(&result)
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}
