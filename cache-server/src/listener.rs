//! Connections: accepting them within the limit, and draining them on a signal.

use std::convert::Infallible;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::connections::Connection;
use crate::log;
use crate::middleware::{GaugeGuard, Middleware};

const MAX_STREAMS: u32 = 64;
/// A few clients cannot keep the server busy unless their streams may send further ahead. So a new
/// connection's window is its share of this among those that are open, up to [`WIDE_WINDOW`].
const SHARED_WINDOW: u32 = 4 << 20;
const WIDE_WINDOW: u32 = 2 << 20;
/// How long a drain waits for clients to hang up once their requests are answered.
const LINGER: Duration = Duration::from_secs(1);

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// Serves until SIGTERM or SIGINT, then lets running requests finish. A second signal ends that.
pub async fn serve(
    listener: TcpListener,
    middleware: Arc<Middleware>,
    tls: Option<TlsAcceptor>,
) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut signalled = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    _ = writeln!(io::stdout(), "listening on {}", listener.local_addr()?);
    let draining = CancellationToken::new();
    tokio::select! {
        () = accept(listener, &middleware, tls, &draining) => {}
        () = signalled() => {}
    }
    draining.cancel();
    tokio::select! {
        () = drained(&middleware) => {}
        () = sleep(middleware.cache.limits.drain_timeout) => log::warn("some requests did not finish"),
        () = signalled() => {}
    }
    Ok(())
}

async fn drained(middleware: &Middleware) {
    let metrics = &middleware.cache.metrics;
    let mut busy = Instant::now();
    while metrics.connections.get() > 0 && busy.elapsed() < LINGER {
        sleep(Duration::from_millis(10)).await;
        if metrics.requests.get() > 0 {
            busy = Instant::now();
        }
    }
}

async fn accept(
    listener: TcpListener,
    middleware: &Arc<Middleware>,
    tls: Option<TlsAcceptor>,
    draining: &CancellationToken,
) {
    let cache = &middleware.cache;
    loop {
        match listener.accept().await {
            Ok((socket, peer)) => {
                let Some(connection) = cache.connections.admit(peer.ip()) else {
                    cache.metrics.refused_connections.inc();
                    continue;
                };
                let open = GaugeGuard::new(&cache.metrics.connections);
                let middleware = middleware.clone();
                let tls = tls.clone();
                let draining = draining.child_token();
                tokio::spawn(async move {
                    let served = connect(socket, &connection, &middleware, tls, draining);
                    connection.evicted.run_until_cancelled(served).await;
                    middleware.cache.connections.remove(&connection);
                    drop(open);
                });
            }
            Err(error) => {
                log::warn(format_args!("cannot accept a connection: {error}"));
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

async fn connect(
    socket: TcpStream,
    connection: &Arc<Connection>,
    middleware: &Arc<Middleware>,
    tls: Option<TlsAcceptor>,
    draining: CancellationToken,
) {
    let idle = middleware.cache.limits.idle_timeout;
    _ = socket.set_nodelay(true);
    // Ends a connection whose peer takes no more data.
    _ = rustix::net::sockopt::set_tcp_user_timeout(&socket, idle.as_millis() as u32);
    match tls {
        None => serve_http(socket, connection, middleware, draining).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(idle, tls.accept(socket)).await {
                serve_http(stream, connection, middleware, draining).await;
            }
        }
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: &Arc<Connection>,
    middleware: &Arc<Middleware>,
    draining: CancellationToken,
) {
    let limits = &middleware.cache.limits;
    let share = i64::from(SHARED_WINDOW) / middleware.cache.metrics.connections.get().max(1);
    let window = (share as u32).min(WIDE_WINDOW).max(limits.stream_window);
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(limits.idle_timeout);
    builder
        .http2()
        .timer(TokioTimer::new())
        .keep_alive_interval(limits.idle_timeout)
        .keep_alive_timeout(limits.idle_timeout)
        .max_concurrent_streams(MAX_STREAMS)
        .max_frame_size(128 << 10)
        .max_send_buf_size(256 << 10)
        .initial_stream_window_size(window)
        // Streams that wait for memory must not use up the window of those that have it.
        .initial_connection_window_size(window * MAX_STREAMS);

    let used = AtomicBool::new(false);
    let service = hyper::service::service_fn(|request| {
        used.store(true, Relaxed);
        let middleware = middleware.clone();
        let connection = connection.clone();
        async move { Ok::<_, Infallible>(middleware.handle(&connection, request).await) }
    });
    let mut serving = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let silent = async {
        sleep(limits.idle_timeout).await;
        if used.load(Relaxed) {
            std::future::pending().await
        }
    };
    tokio::select! {
        _ = serving.as_mut() => {}
        () = silent => {}
        () = draining.cancelled() => {
            serving.as_mut().graceful_shutdown();
            _ = serving.await;
        }
    }
}
