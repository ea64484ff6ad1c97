//! One attempt at one call, and the watch for its stalling.
//!
//! Only the bodies of calls count as movement, so HTTP/2 pings cannot keep a stalled call alive.

use std::error::Error;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use http::HeaderValue;
use http::uri::PathAndQuery;
use http_body::Frame;
use tonic::body::Body;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};
use tower::ServiceExt;

use crate::messages::Encoded;

/// If other calls move this much, the network is busy, and a silent call may be queued behind them.
const BUSY: u64 = 16 << 10;
const LONGEST_TICK: Duration = Duration::from_millis(100);

/// Why a call gave nothing.
pub enum Failure {
    /// The server is known not to answer, and the user has been told.
    Off,
    /// No bytes moved for too long.
    Stalled,
    /// The server could not be reached, or went away.
    Cut(String),
    /// The server's own answer.
    Refused(Status),
}

impl Failure {
    pub fn malformed() -> Self {
        Self::Refused(Status::internal("its answer is malformed"))
    }

    /// The code that the server answered with.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(status) => Some(status.code()),
            _ => None,
        }
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::Unavailable => Self::Cut(status.message().to_owned()),
            _ => Self::Refused(status),
        }
    }
}

/// What all calls to a server share.
#[derive(Default)]
pub struct Traffic {
    moved: AtomicU64,
    /// Bytes of requests that no socket has taken yet.
    queued: AtomicU64,
    /// How often the server has stalled. Each time ends all calls.
    stalls: AtomicU64,
}

impl Traffic {
    /// A socket took `size` bytes. Any beyond those of requests answer pings and the like.
    pub fn wrote(&self, size: u64) {
        let queued = self.queued.update(Relaxed, Relaxed, |queued| queued.saturating_sub(size));
        self.moved.fetch_add(size.min(queued), Relaxed);
    }

    pub fn end_all_calls(&self) {
        self.stalls.fetch_add(1, Relaxed);
    }
}

#[derive(Clone)]
pub struct Call {
    channel: Channel,
    authorization: Option<HeaderValue>,
    traffic: Arc<Traffic>,
    received: Arc<AtomicU64>,
    earlier_stalls: u64,
}

impl Call {
    pub fn new(
        channel: Channel,
        authorization: Option<HeaderValue>,
        traffic: Arc<Traffic>,
    ) -> Self {
        let earlier_stalls = traffic.stalls.load(Relaxed);
        Self { channel, authorization, traffic, received: Arc::default(), earlier_stalls }
    }

    /// Sends `requests`, and gives the answers, none of which may be larger than `limit`.
    pub async fn open(
        self,
        method: &'static str,
        requests: impl Stream<Item = Bytes> + Send + 'static,
        limit: usize,
    ) -> Result<Streaming<Bytes>, Failure> {
        let service = tower::service_fn(move |request| self.clone().exchange(request));
        let mut grpc = tonic::client::Grpc::new(service).max_decoding_message_size(limit);
        let path = PathAndQuery::from_static(method);
        Ok(grpc.streaming(tonic::Request::new(requests), path, Encoded).await?.into_inner())
    }

    /// Sends `requests` to a method that has one answer.
    pub async fn ask(
        self,
        method: &'static str,
        requests: impl Stream<Item = Bytes> + Send + 'static,
        limit: usize,
    ) -> Result<Bytes, Failure> {
        let mut answers = self.open(method, requests, limit).await?;
        let answer = answers.message().await?.ok_or_else(Failure::malformed)?;
        match answers.message().await? {
            None => Ok(answer),
            Some(_) => Err(Failure::malformed()),
        }
    }

    /// Waits for `step` of this call, until nothing has moved for as long as `timeout`.
    pub async fn watch<T>(
        &self,
        timeout: Duration,
        step: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let counts = || (self.received.load(Relaxed), self.traffic.moved.load(Relaxed));
        let mut step = pin!(step);
        let tick = LONGEST_TICK.min(timeout / 10);
        // Ticks are counted, not the clock, so that time spent suspended is not the server's fault.
        let mut before = counts();
        let mut quiet = Duration::ZERO;
        loop {
            if let Ok(outcome) = tokio::time::timeout(tick, &mut step).await {
                return outcome;
            }
            let now = counts();
            quiet += tick;
            if self.traffic.stalls.load(Relaxed) != self.earlier_stalls {
                return Err(Failure::Off);
            } else if now.0 != before.0 || now.1 - before.1 >= BUSY {
                (before, quiet) = (now, Duration::ZERO);
            } else if quiet >= timeout {
                return Err(Failure::Stalled);
            }
        }
    }

    async fn exchange(
        self,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        let Self { channel, authorization, traffic, received, .. } = self;
        request.headers_mut().extend(authorization.map(|it| (http::header::AUTHORIZATION, it)));
        let sending = traffic.clone();
        let request = request
            .map(|body| counted(body, move |size| _ = sending.queued.fetch_add(size, Relaxed)));
        let response = channel.oneshot(request).await.map_err(|cause| cut(&cause))?;
        Ok(response.map(|body| {
            counted(body, move |size| {
                received.fetch_add(size, Relaxed);
                traffic.moved.fetch_add(size, Relaxed);
            })
        }))
    }
}

/// Gives every failure of the transport one code, to tell it from the server's answers.
fn cut(cause: &(dyn Error + 'static)) -> Status {
    Status::unavailable(root_cause(cause))
}

/// The innermost cause. The outer ones say only that there was an error.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().unwrap_or(error).to_string()
}

fn counted(body: Body, count: impl Fn(u64) + Send + Unpin + 'static) -> Body {
    Body::new(Counted { body, count })
}

struct Counted<F> {
    body: Body,
    count: F,
}

impl<F: Fn(u64) + Unpin> http_body::Body for Counted<F> {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context).map_err(|cause| cut(&cause));
        if let Poll::Ready(Some(Ok(frame))) = &frame {
            (self.count)(frame.data_ref().map_or(0, |data| data.len() as u64));
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}
