//! A client with a store of its own, and a record of what it told the user. Its methods block, so
//! that a test can be plain code with threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use hbuild_core::remote_api::RemoteCache;
use hbuild_core::{Digest, DigestFunction, Event, Listener, Store};
use hbuild_remote::{Credentials, IDLE_TIMEOUT, Settings};
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// The runtime of all clients. The servers have their own.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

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
    Settings {
        address: url.parse().unwrap(),
        credentials: Credentials::default(),
        read_only: false,
        ca_file: None,
        idle_timeout: IDLE_TIMEOUT,
        proxy_for: |_| Ok(None),
    }
}

pub struct Runner {
    pub client: Arc<dyn RemoteCache>,
    pub store: Arc<Store>,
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
        let heard = Arc::new(Heard::default());
        let folder = TempDir::new().unwrap();
        let connecting = hbuild_remote::connect(settings, DigestFunction::Blake3, heard.clone());
        let client = RUNTIME.block_on(connecting).unwrap();
        let store = Arc::new(Store::open(folder.path(), client.function()).unwrap());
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
        sorted(RUNTIME.block_on(self.client.upload(&self.store, digests)))
    }

    pub fn download(&self, digests: &[Digest]) -> Vec<Digest> {
        sorted(RUNTIME.block_on(self.client.download(&self.store, digests)).unwrap())
    }

    pub fn result(&self, key: Digest) -> Option<Vec<u8>> {
        RUNTIME.block_on(self.client.result(key))
    }

    pub fn put_results(&self, results: &[(Digest, Vec<u8>)]) -> Vec<bool> {
        RUNTIME.block_on(self.client.put_results(results))
    }

    pub fn is_reachable(&self) -> bool {
        RUNTIME.block_on(self.client.is_reachable())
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

/// Sends blobs and results from one runner to another.
pub fn round_trip(from: &Runner, to: &Runner) {
    let digests = from.share(&assortment());
    let results = [(digests[1], result(10)), (digests[2], result(MIB))];
    assert_eq!(to.result(digests[1]), None);
    assert_eq!(from.put_results(&results), [true; 2], "{:?}", from.warnings());
    for (key, result) in results {
        assert!(to.result(key) == Some(result));
    }
    let absent = [b"small".to_vec(), noise(99, 3 * MIB)].map(|it| to.store.function().hash(&it));
    assert_eq!(to.download(&absent).len(), 2);
    to.fetch(&digests);
    let sent = from.uploaded();
    assert_eq!((from.upload(&digests), from.uploaded()), (vec![], sent));
    from.assert_quiet();
    to.assert_quiet();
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
