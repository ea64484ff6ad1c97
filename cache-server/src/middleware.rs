//! What every request passes through: the check for web pages, authentication, the memory budget
//! and the idle time-out.
//!
//! Nothing of a request's body is kept before its token is checked.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::{Buf, Bytes};
use http::{Request, Version, header};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Sleep;
use tonic::service::Routes;
use tonic::{Result, Status};
use tower::ServiceExt;

use crate::auth::{Grant, Tokens};
use crate::browsers::Hosts;
use crate::cache::Cache;
use crate::connections::{ActiveRequest, Connection};
use crate::permits::{CURRENT_REQUEST, Permit};
use crate::{grpc, web};

/// A flag and a length.
const GRPC_PREFIX: usize = 5;
const DISCARD_TIME: Duration = Duration::from_secs(1);

pub struct Middleware {
    pub cache: Arc<Cache>,
    tokens: Tokens,
    hosts: Hosts,
    grpc: Routes,
}

impl Middleware {
    pub fn new(cache: Arc<Cache>, tokens: Tokens, hosts: Hosts) -> Self {
        Self { grpc: grpc::routes(cache.clone()), cache, tokens, hosts }
    }

    pub async fn handle(
        &self,
        connection: &Arc<Connection>,
        request: Request<Incoming>,
    ) -> Response {
        if request.uri().path() == "/health" {
            return "ok\n".into_response();
        }
        let running = GaugeGuard::new(&self.cache.metrics.requests);
        let kind = request.headers().get(header::CONTENT_TYPE);
        let is_grpc = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let eager =
            request.version() < Version::HTTP_2 && !request.headers().contains_key(header::EXPECT);
        let idle = self.cache.limits.idle_timeout;
        let mut request = request.map(|body| RequestBody::new(body, idle, eager));
        let (outcome, active) = match self.admit(&request, is_grpc) {
            Ok(grant) => {
                let active = connection.begin(grant.token);
                request.body_mut().active = Some(active.clone());
                let answer = async {
                    match is_grpc {
                        true => self.call(grant, request).await,
                        false => web::handle(&self.cache, grant, request.map(Body::new)).await,
                    }
                };
                (CURRENT_REQUEST.scope(active.clone(), answer).await, Some(active))
            }
            Err(status) => (Err(status), None),
        };
        let mut response = outcome.unwrap_or_else(|status| match is_grpc {
            true => status.into_http(),
            false => web::refuse(&status),
        });
        let permit = response.extensions_mut().remove();
        let guard = Arc::new(RequestGuard { active, _running: running, _permit: permit });
        response.map(|body| Body::new(ResponseBody { body, guard }))
    }

    fn admit(&self, request: &Request<RequestBody>, is_grpc: bool) -> Result<Grant> {
        let metrics = &self.cache.metrics;
        self.hosts.check(request, is_grpc).inspect_err(|_| _ = metrics.browser_requests.inc())?;
        let grant = self.tokens.authenticate(request.headers());
        grant.inspect_err(|_| _ = metrics.unauthenticated_requests.inc())
    }

    /// A message states its length first, so it can wait for memory before it is received.
    async fn call(&self, grant: Grant, mut request: Request<RequestBody>) -> Result<Response> {
        let length = request.body_mut().peek_length().await?;
        if length > grpc::MAX_MESSAGE {
            let message = format!("a message has at most {} bytes", grpc::MAX_MESSAGE);
            return Err(Status::invalid_argument(message));
        }
        request.extensions_mut().insert(Arc::new(self.cache.permits.buffer(length as u64).await));
        request.extensions_mut().insert(grant);
        let Ok(response) = self.grpc.clone().oneshot(request).await;
        Ok(response.map(Body::new))
    }
}

/// Counts in a gauge for as long as it lives.
pub struct GaugeGuard(Gauge);

impl GaugeGuard {
    pub fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// A request's body, which fails if the client keeps the server waiting.
struct RequestBody {
    body: Body,
    /// The client sends all of the body before it reads the response.
    eager: bool,
    peeked: Option<Bytes>,
    idle: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
    /// `None` if the request was refused, and so is not read.
    active: Option<Arc<ActiveRequest>>,
}

impl RequestBody {
    fn new(body: Incoming, idle: Duration, eager: bool) -> Self {
        Self { body: Body::new(body), eager, peeked: None, idle, waiting: None, active: None }
    }

    async fn peek_length(&mut self) -> Result<usize> {
        let mut start = Bytes::new();
        while start.len() < GRPC_PREFIX
            && let Some(frame) = self.frame().await
        {
            let data = frame?.into_data().unwrap_or_default();
            start = if start.is_empty() { data } else { [start, data].concat().into() };
        }
        let length = start.get(1..GRPC_PREFIX).map_or(0, |mut bytes| bytes.get_u32());
        self.peeked = Some(start);
        Ok(length as usize)
    }
}

/// Reads and discards the rest of the body. A client that is still sending would otherwise see a
/// broken pipe in place of the error response.
impl Drop for RequestBody {
    fn drop(&mut self) {
        if self.eager && !self.body.is_end_stream() {
            let mut body = std::mem::take(&mut self.body);
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            tokio::spawn(tokio::time::timeout(DISCARD_TIME, discard));
        }
    }
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>>>> {
        if let Some(data) = self.peeked.take() {
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.waiting = None;
            self.active.iter().for_each(|it| it.meter.advance(data_length(&frame)));
            let cut = |_| Status::unavailable("the request was cut short");
            return Poll::Ready(frame.map(|frame| frame.map_err(cut)));
        }
        self.active.iter().for_each(|it| it.meter.wait());
        let idle = self.idle;
        let waiting = self.waiting.get_or_insert_with(|| Box::pin(tokio::time::sleep(idle)));
        ready!(waiting.as_mut().poll(context));
        Poll::Ready(Some(Err(Status::deadline_exceeded("the client stopped sending"))))
    }

    fn size_hint(&self) -> SizeHint {
        if self.peeked.is_some() { SizeHint::default() } else { self.body.size_hint() }
    }
}

fn data_length<E>(frame: &Option<Result<Frame<Bytes>, E>>) -> usize {
    frame.iter().flatten().filter_map(Frame::data_ref).map(Bytes::len).sum()
}

struct RequestGuard {
    active: Option<Arc<ActiveRequest>>,
    _running: GaugeGuard,
    _permit: Option<Arc<Permit>>,
}

/// A response's body. The request counts as running, and keeps its permit, until the last byte has
/// left the connection's queue.
struct ResponseBody {
    body: Body,
    guard: Arc<RequestGuard>,
}

struct Queued {
    data: Bytes,
    _guard: Arc<RequestGuard>,
}

impl AsRef<[u8]> for Queued {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        if let Some(active) = &self.guard.active {
            // The connection asks for more only when the client has made room.
            match &frame {
                Poll::Pending => active.meter.advance(0),
                Poll::Ready(frame) => {
                    active.meter.advance(data_length(frame));
                    active.meter.wait();
                }
            }
        }
        let hold = |data| Bytes::from_owner(Queued { data, _guard: self.guard.clone() });
        frame.map_ok(|frame| frame.map_data(hold))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
