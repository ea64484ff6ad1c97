//! A network link between hbuild and a server of the test's, which can be slow, cut or silent.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub struct Faults {
    /// The connection that carries this byte of the link, counting both ways, is cut.
    pub cut_at: Option<u64>,
    /// From this byte on, nothing arrives and nothing is closed.
    pub stall_at: Option<u64>,
    pub bytes_per_second: Option<u32>,
}

/// It carries traffic until the tests end.
pub struct Link {
    port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    faults: Faults,
    carried: AtomicU64,
    was_cut: AtomicBool,
    connections: Mutex<Vec<TcpStream>>,
}

impl Link {
    pub fn to(server: u16, faults: Faults) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let state = Arc::new(State { faults, ..State::default() });
        let link = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect((Ipv4Addr::LOCALHOST, server)) else { continue };
                state.connections.lock().unwrap().push(near.try_clone().unwrap());
                let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
                for (from, to) in [(near, far), back] {
                    let state = state.clone();
                    std::thread::spawn(move || state.carry(from, to));
                }
            }
        });
        link
    }

    pub fn url(&self) -> String {
        format!("grpc://127.0.0.1:{}", self.port)
    }

    /// Bytes, both ways.
    pub fn carried(&self) -> u64 {
        self.state.carried.load(SeqCst)
    }

    /// How many connections have been made.
    pub fn connections(&self) -> usize {
        self.state.connections.lock().unwrap().len()
    }

    /// Cuts those, and gives their number.
    pub fn cut_all(&self) -> usize {
        let connections = self.state.connections.lock().unwrap();
        connections.iter().for_each(|connection| _ = connection.shutdown(Shutdown::Both));
        connections.len()
    }

    pub fn was_cut(&self) -> bool {
        self.state.was_cut.load(SeqCst)
    }
}

impl State {
    fn carry(&self, mut from: TcpStream, mut to: TcpStream) {
        let Faults { cut_at, stall_at, bytes_per_second } = self.faults;
        let mut buffer = vec![0; 64 << 10];
        let _ = to.set_nodelay(true);
        while let Ok(size @ 1..) = from.read(&mut buffer) {
            let carried = self.carried.fetch_add(size as u64, SeqCst) + size as u64;
            if cut_at.is_some_and(|at| carried > at) && !self.was_cut.swap(true, SeqCst) {
                break;
            }
            if let Some(rate) = bytes_per_second {
                std::thread::sleep(Duration::from_secs(size as u64) / rate);
            }
            if stall_at.is_none_or(|at| carried <= at) && to.write_all(&buffer[..size]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    }
}
