//! Dialling: TCP, a proxy's tunnel, TLS and HTTP/2, over sockets that report what they send.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hbuild_core::{Error, Result};
use http::Uri;
use http::uri::Scheme;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::{BoxError, ServiceExt};

use crate::stall::Traffic;
use crate::warnings::{Warnings, root_cause};
use crate::{Server, Settings, tls};

const STREAM_WINDOW: u32 = 4 << 20;
/// More than all open streams can fill, so that one that is read slowly holds up no other.
const CONNECTION_WINDOW: u32 = 64 << 20;
/// What the kernel may hold unsent. Its default of megabytes would hide a slow network's progress.
const UNSENT: u32 = 128 << 10;
/// Keeps a firewall from forgetting the connection during a long compile.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// How one server is reached.
pub struct Dialer {
    endpoint: Endpoint,
    proxy: Option<Intercept>,
}

impl Dialer {
    pub fn new(server: &Server, settings: &Settings, warnings: &Warnings) -> Result<Self> {
        let endpoint = endpoint(server, settings)?;
        let proxy = proxy(endpoint.uri(), server, settings);
        let proxy = proxy.inspect_err(|error| warnings.of_unusable_proxy(&error.message));
        Ok(Self { endpoint, proxy: proxy.unwrap_or_default() })
    }

    /// A channel that dials when it is first used, and again after a cut.
    pub fn channel(&self, traffic: &Arc<Traffic>) -> Channel {
        let proxy = self.proxy.clone();
        let traffic = traffic.clone();
        let connector = tower::service_fn(move |uri| dial(uri, proxy.clone(), traffic.clone()));
        self.endpoint.connect_with_connector_lazy(connector)
    }
}

/// Only a tunnel can carry HTTP/2. So, as in other gRPC clients, `https_proxy` counts without TLS too.
fn proxy(uri: &Uri, server: &Server, settings: &Settings) -> Result<Option<Intercept>> {
    let Some(url) = (settings.proxy_for)(&format!("https://{}", server.authority()))? else {
        return Ok(None);
    };
    let proxy = Matcher::builder().all(url).build().intercept(uri);
    let proxy = proxy.filter(|proxy| proxy.uri().scheme() == Some(&Scheme::HTTP));
    proxy.map(Some).ok_or_else(|| Error::input("gRPC needs an http:// proxy"))
}

fn endpoint(server: &Server, settings: &Settings) -> Result<Endpoint> {
    let address = &settings.address;
    let authority = settings.ca_file.as_deref().map(tls::read_authority).transpose()?;
    let scheme = if server.tls { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{}", server.authority()))
        .and_then(|it| it.user_agent(concat!("hbuild/", env!("CARGO_PKG_VERSION"))))
        .map_err(|cause| Error::input(format!("cannot use {address}: {}", root_cause(&cause))))?
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // Calls give up sooner. This only frees the socket of an attempt that they left behind.
        .connect_timeout(settings.idle_timeout.saturating_mul(4));
    if !server.tls {
        return Ok(endpoint);
    }
    let config = ClientTlsConfig::new().domain_name(&server.host);
    let config = match authority {
        Some(pem) => config.ca_certificate(Certificate::from_pem(pem)),
        None => config.with_native_roots(),
    };
    let config = match &settings.credentials.certificate {
        Some(own) => config.identity(Identity::from_pem(&own.chain, &own.key)),
        None => config,
    };
    endpoint.tls_config(config).map_err(|cause| tls::cannot_set_up(address, &root_cause(&cause)))
}

async fn dial(
    uri: Uri,
    proxy: Option<Intercept>,
    traffic: Arc<Traffic>,
) -> Result<TokioIo<Socket>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    let stream = match proxy {
        None => tcp.oneshot(uri).await?,
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
            let opened = tunnel.oneshot(uri).await;
            opened.map_err(|cause| format!("through the proxy: {}", root_cause(&cause)))?
        }
    };
    let stream = stream.into_inner();
    // A kernel that lacks the option only makes progress coarser.
    let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT);
    Ok(TokioIo::new(Socket { stream, traffic }))
}

struct Socket {
    stream: TcpStream,
    traffic: Arc<Traffic>,
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, data);
        written.map_ok(|size| {
            self.traffic.wrote(size as u64);
            size
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
