//! The connection to one instance of one server, for any of its services.
//!
//! It knows credentials, time-outs, retries and outages, and nothing of blobs or results.

mod call;
mod capabilities;
mod outage;
mod retry;
mod socket;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2 as reapi;
use bytes::Bytes;
use hbuild_core::{DigestFunction, Error, Listener, Result, lock};
use prost::Message;
use tonic::transport::Channel;

pub use call::{Call, Failure};
pub use capabilities::{Capabilities, Chunking};
pub use retry::{Retry, is_denial};

use crate::address::{Address, Server};
use crate::backoff::Patience;
use crate::limit::SMALL;
use crate::messages::method;
use crate::role::Role;
use crate::settings::Settings;
use crate::stall::Traffic;
use crate::warnings::{Topic, Warnings};

/// What any answer may spend on what is not its payload.
pub const SLACK: usize = 128 << 10;
/// The slowest that a server is expected to verify a blob, in bytes a second.
const VERIFYING: f64 = 20e6;
/// How much of a request can sit unseen in the buffers of a proxy.
const BUFFERED: u64 = 512 << 10;

/// Each lane is a TCP connection, so that lookups never queue behind content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Lookup,
    Bulk,
    /// Streams that stay open while steps run.
    Operations(usize),
}

impl Lane {
    pub fn for_size(size: u64) -> Self {
        if size <= SMALL { Self::Lookup } else { Self::Bulk }
    }
}

/// What the failure of a call means.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// `GetCapabilities`, without which nothing else can work.
    Handshake,
    Read,
    /// If the token is refused, uploads stop and reading goes on.
    Write,
    /// A refusal is no reason to warn, as when a server does not know an upload to resume.
    Query,
    /// The client can do without it, as without `SplitBlob`, so not even a stall is reported.
    Optional,
}

/// A call with one request and one answer. All of them can be repeated safely.
#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub message: Bytes,
    pub purpose: Purpose,
    pub lane: Lane,
    /// The largest answer to take.
    pub limit: usize,
    /// How long no byte may move.
    pub timeout: Duration,
}

pub struct Connection {
    pub settings: Settings,
    pub listener: Arc<dyn Listener>,
    pub warnings: Warnings,
    pub patience: Patience,
    role: Role,
    server: Server,
    dialer: socket::Dialer,
    channels: Mutex<BTreeMap<Lane, Channel>>,
    traffic: Arc<Traffic>,
    health: outage::Health,
    capabilities: Mutex<Capabilities>,
    /// Fixed by the first handshake, even if that gets no answer.
    function: OnceLock<DigestFunction>,
    writes_refused: AtomicBool,
}

impl Connection {
    /// Dials nothing and needs no runtime. Errs for mistakes such as an unreadable CA file.
    pub fn new(settings: Settings, role: Role, listener: Arc<dyn Listener>) -> Result<Arc<Self>> {
        let Address::Grpc(server) = settings.address.clone() else {
            return Err(Error::input(format!("{} is not a gRPC server", settings.address)));
        };
        let warnings = Warnings::new(&settings, role, listener.clone());
        Ok(Arc::new(Self {
            dialer: socket::Dialer::new(&server, &settings, &warnings)?,
            patience: Patience::new(settings.idle_timeout),
            server,
            warnings,
            role,
            settings,
            listener,
            channels: Mutex::default(),
            traffic: Arc::default(),
            health: outage::Health::default(),
            capabilities: Mutex::default(),
            function: OnceLock::new(),
            writes_refused: AtomicBool::new(false),
        }))
    }

    /// Dials and asks for the capabilities. A server that does not answer begins an outage.
    pub async fn open(self: &Arc<Self>, fallback: DigestFunction) {
        if self.server.is_exposed() && !self.settings.credentials.headers().is_empty() {
            self.warnings
                .once(Topic::Unencrypted, "gets its credentials unencrypted: use grpcs://");
        }
        if let Ok(answer) = self.ask(self.handshake()).await {
            self.learn(answer, fallback);
        }
        self.function.get_or_init(|| fallback);
    }

    pub fn function(&self) -> DigestFunction {
        self.function.get().copied().unwrap_or_default()
    }

    pub fn instance(&self) -> String {
        self.server.path.clone()
    }

    pub fn capabilities(&self) -> Capabilities {
        *lock(&self.capabilities)
    }

    pub fn is_writable(&self) -> bool {
        !self.settings.read_only
            && !self.writes_refused.load(Relaxed)
            && !self.health.is_abandoned()
            && (self.role == Role::Executor || self.capabilities().takes_results)
    }

    /// A read with a small answer. Callers override the fields that differ.
    pub fn request(&self, method: &'static str, message: &impl Message) -> Request {
        let message = Bytes::from(message.encode_to_vec());
        let size = message.len() as u64;
        let lane = Lane::for_size(size);
        let timeout = self.timeout_after(size, 0);
        Request { method, message, purpose: Purpose::Read, lane, limit: SLACK, timeout }
    }

    /// How long silence may last once `sent` bytes have left and the server must verify `verified`.
    pub fn timeout_after(&self, sent: u64, verified: u64) -> Duration {
        let idle = self.settings.idle_timeout;
        let draining = (idle / 2).mul_f64(sent.min(BUFFERED) as f64 / BUFFERED as f64);
        idle.saturating_add(draining + Duration::from_secs_f64(verified as f64 / VERIFYING))
    }

    /// Makes a call, with retries. The user has heard of any failure that is worth a warning.
    pub async fn ask(self: &Arc<Self>, request: Request) -> Result<Bytes, Failure> {
        let mut retry = Retry::new(self, request.purpose, Some(&request));
        loop {
            match attempt(self.call(request.lane)?, &request).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => retry.after(failure).await?,
            }
        }
    }

    /// Begins one attempt, unless the server is known not to answer.
    pub fn call(&self, lane: Lane) -> Result<Call, Failure> {
        self.is_up().then(|| self.call_anyway(lane)).ok_or(Failure::Off)
    }

    fn call_anyway(&self, lane: Lane) -> Call {
        let dial = || self.dialer.channel(&self.traffic);
        let channel = lock(&self.channels).entry(lane).or_insert_with(dial).clone();
        Call::new(channel, self.settings.credentials.headers().clone(), self.traffic.clone())
    }

    fn handshake(&self) -> Request {
        let message = reapi::GetCapabilitiesRequest { instance_name: self.instance() };
        Request { purpose: Purpose::Handshake, ..self.request(method::CAPABILITIES, &message) }
    }

    /// Takes in the answer to a handshake. `function` is used if the server has none that we know.
    fn learn(&self, answer: Bytes, function: DigestFunction) {
        let Ok(answer) = reapi::ServerCapabilities::decode(answer) else {
            return self.abandon("does not speak the Remote Execution API");
        };
        let capabilities = Capabilities::new(answer, self.role);
        let function = *self.function.get_or_init(|| capabilities.function().unwrap_or(function));
        *lock(&self.capabilities) = capabilities;
        self.health.answered();
        if !capabilities.has(function) {
            self.abandon(&format!("does not have the digest function {}", function.name()));
        } else if self.role == Role::Executor {
            if !capabilities.executes {
                self.abandon("runs no actions; a cache is named with `--remote`");
            }
        } else if !capabilities.takes_results && !self.settings.read_only {
            self.refuse_writes();
        }
    }

    fn refuse_writes(&self) {
        self.writes_refused.store(true, Relaxed);
        let predicate = "is read-only here, so nothing is uploaded; writing takes credentials that \
                         allow it, such as a token in HBUILD_TOKEN";
        self.warnings.once(Topic::ReadOnly, predicate);
    }
}

async fn attempt(call: Call, request: &Request) -> Result<Bytes, Failure> {
    tracing::debug!(request.method, ?request.lane, bytes = request.message.len(), "calling");
    let message = futures_util::stream::iter([request.message.clone()]);
    call.watch(request.timeout, call.clone().ask(request.method, message, request.limit)).await
}
