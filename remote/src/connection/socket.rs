//! Dialling: TCP, TLS and HTTP/2, over sockets that report what they send.

use std::io::{self, IoSlice};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hbuild_core::{Error, Result, text};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;

use super::call::{Traffic, root_cause};
use crate::Settings;

const STREAM_WINDOW: u32 = 4 << 20;
/// More than all open streams can fill, so that one that is read slowly holds up no other.
const CONNECTION_WINDOW: u32 = 64 << 20;
/// What the kernel may hold unsent. Its default of megabytes would hide a slow network's progress.
const UNSENT: u32 = 128 << 10;
/// Keeps a firewall from forgetting the connection during a long compile.
const KEEPALIVE: Duration = Duration::from_secs(30);

pub fn endpoint(settings: &Settings) -> Result<Endpoint> {
    let address = &settings.address;
    let authority = settings.ca_file.as_deref().map(read_authority).transpose()?;
    let scheme = if address.tls { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{}", address.authority()))
        .and_then(|it| it.user_agent(concat!("hbuild/", env!("CARGO_PKG_VERSION"))))
        .map_err(|cause| Error::input(format!("cannot use {address}: {}", root_cause(&cause))))?
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // Calls give up sooner. This only frees the socket of an attempt that they left behind.
        .connect_timeout(settings.idle_timeout.saturating_mul(4));
    if !address.tls {
        return Ok(endpoint);
    }
    let tls = ClientTlsConfig::new().domain_name(&address.host);
    let tls = match authority {
        Some(authority) => tls.ca_certificate(authority),
        None => tls.with_native_roots(),
    };
    endpoint.tls_config(tls).map_err(|cause| {
        Error::input(format!("cannot set up TLS for {address}: {}", root_cause(&cause)))
            .with_hint("name a CA file in PEM form, or install the system's CA certificates")
    })
}

fn read_authority(path: &Path) -> Result<Certificate> {
    let bad = |message: String| {
        Error::input(message).with_hint("name the PEM file of the authority that the server uses")
    };
    let pem =
        fs_err::read(path).map_err(|cause| bad(format!("cannot read the CA file: {cause}")))?;
    // Comments between the certificates may be in any encoding.
    let pem = String::from_utf8_lossy(&pem);
    match text::from_file(pem.as_bytes()) {
        Ok(pem) if pem.contains("-----BEGIN CERTIFICATE-----") => Ok(Certificate::from_pem(pem)),
        _ => Err(bad(format!("the CA file {} holds no certificate", path.display()))),
    }
}

/// A channel that dials when it is first used, and again after a cut.
pub fn channel(endpoint: &Endpoint, traffic: &Arc<Traffic>) -> Channel {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    let traffic = traffic.clone();
    endpoint.connect_with_connector_lazy(tcp.map_response(move |stream: TokioIo<TcpStream>| {
        let stream = stream.into_inner();
        // A kernel that lacks the option only makes progress coarser.
        let _ = socket2::SockRef::from(&stream).set_tcp_notsent_lowat(UNSENT);
        TokioIo::new(Socket { stream, traffic })
    }))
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
