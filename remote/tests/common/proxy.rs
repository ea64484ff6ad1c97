//! A TCP proxy on loopback that can be slow, cut a connection, stall or turn connections away.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

/// Byte counts are of both directions together.
#[derive(Default)]
pub struct Link {
    pub passed: usize,
    pub connections: usize,
    /// Each connection that passes one of these counts is cut.
    pub cuts: Vec<usize>,
    pub stall_at: Option<usize>,
    pub bytes_a_second: Option<usize>,
    pub closed: bool,
    /// Turns off `split_blob_support` and `splice_blob_support` in the next capabilities.
    pub hide_chunks: bool,
}

pub struct Proxy {
    pub url: String,
    link: Arc<Mutex<Link>>,
}

impl Proxy {
    pub fn new(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The kernel would grow this buffer until it hid a slow link for seconds.
        socket2::SockRef::from(&listener).set_recv_buffer_size(64 << 10).unwrap();
        let url = format!("grpc://{}", listener.local_addr().unwrap());
        let link = Arc::new(Mutex::new(Link::default()));
        let shared = link.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                shared.lock().unwrap().connections += 1;
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
                for (from, to) in [(client, server), back] {
                    let link = shared.clone();
                    thread::spawn(move || pump(from, to, &link));
                }
            }
        });
        Self { url, link }
    }

    pub fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock().unwrap()
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, link: &Mutex<Link>) {
    to.set_nodelay(true).unwrap();
    let mut buffer = [0; 16 << 10];
    let is_stalled = |link: MutexGuard<Link>| link.stall_at.is_some_and(|at| link.passed >= at);
    while let Ok(size @ 1..) = from.read(&mut buffer) {
        while is_stalled(link.lock().unwrap()) {
            thread::sleep(Duration::from_millis(50));
        }
        let mut link = link.lock().unwrap();
        link.passed += size;
        let passed = link.passed;
        let rate = link.bytes_a_second;
        if link.closed || link.cuts.extract_if(.., |at| *at <= passed).count() > 0 {
            break;
        }
        if link.hide_chunks
            && let Some(at) = buffer[..size].windows(4).position(|it| it == [0x48, 1, 0x50, 1])
        {
            (buffer[at + 1], buffer[at + 3], link.hide_chunks) = (0, 0, false);
        }
        drop(link);
        if let Some(rate) = rate {
            thread::sleep(Duration::from_secs_f64(size as f64 / rate as f64));
        }
        if to.write_all(&buffer[..size]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
