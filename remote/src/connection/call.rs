//! One attempt at one call.
//!
//! Only the bodies of calls count as movement, so HTTP/2 pings cannot keep a stalled call alive.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use http::HeaderMap;
use http::header::RETRY_AFTER;
use http::uri::PathAndQuery;
use http_body::Frame;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};
use tower::ServiceExt;

use crate::messages::Encoded;
use crate::stall::{Stall, Traffic, Watch};
use crate::warnings::root_cause;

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

impl From<Stall> for Failure {
    fn from(stall: Stall) -> Self {
        match stall {
            Stall::Own => Self::Stalled,
            Stall::Anothers => Self::Off,
        }
    }
}

#[derive(Clone)]
pub struct Call {
    channel: Channel,
    headers: HeaderMap,
    watch: Watch,
}

impl Call {
    pub fn new(channel: Channel, headers: HeaderMap, traffic: Arc<Traffic>) -> Self {
        Self { channel, headers, watch: Watch::new(traffic) }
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
        self.watch.over(timeout, step).await
    }

    async fn exchange(
        self,
        mut request: http::Request<Body>,
    ) -> Result<http::Response<Body>, Status> {
        let Self { channel, headers, watch } = self;
        request.headers_mut().extend(headers);
        let traffic = watch.traffic.clone();
        let request = request.map(|body| counted(body, move |size| traffic.queued(size)));
        let response = channel.oneshot(request).await.map_err(|cause| cut(&cause))?;
        match of_gateway(&response) {
            Some(status) => Err(status),
            None => Ok(response.map(|body| counted(body, move |size| watch.moved(size)))),
        }
    }
}

/// The failure that a gateway has answered with, in the server's place. The library would try to read
/// its web page as a message, and would take a limit on the rate of requests for an outage.
fn of_gateway(response: &http::Response<Body>) -> Option<Status> {
    let headers = response.headers();
    let code = match response.status().as_u16() {
        _ if headers.contains_key("grpc-status") => return None,
        200 => return None,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 => Code::ResourceExhausted,
        503 if headers.contains_key(RETRY_AFTER) => Code::ResourceExhausted,
        502..=504 => Code::Unavailable,
        _ => Code::Unknown,
    };
    let message = format!("HTTP {}", response.status());
    Some(Status::with_metadata(code, message, MetadataMap::from_headers(headers.clone())))
}

/// Gives every failure of the transport one code, to tell it from the server's answers.
fn cut(cause: &(dyn Error + 'static)) -> Status {
    Status::unavailable(root_cause(cause))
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
