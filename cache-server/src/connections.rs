//! The open connections and their requests, and which connection is closed when room runs out.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::pace::Pace;

/// How long a new connection has for its first request before others count for more.
const GRACE: Duration = Duration::from_secs(1);

/// Requests with the same token from the same address are one client's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client {
    address: IpAddr,
    token: usize,
}

/// A request that passed the gate. It lives until the last byte of its response has left.
pub struct Exchange {
    pub client: Client,
    pub connection: Arc<Connection>,
    pub pace: Pace,
    /// Its share of the memory for slow requests.
    slow_memory: Mutex<Vec<OwnedSemaphorePermit>>,
}

impl Exchange {
    pub fn keep_slow_memory(&self, share: OwnedSemaphorePermit) {
        lock(&self.slow_memory).push(share);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        lock(&self.connection.state).last_used = Some(Instant::now());
    }
}

pub struct Connection {
    pub id: u64,
    /// Cancelled when the connection must close to make room.
    pub evicted: CancellationToken,
    address: IpAddr,
    opened: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` until a request has passed the gate.
    last_used: Option<Instant>,
    exchanges: Vec<Weak<Exchange>>,
}

/// Why a connection can be spared. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    /// Nothing on it has passed the gate. It was opened then.
    Anonymous(Instant),
    /// It has had no request since then.
    Idle(Instant),
    /// Its fastest request moves so many bytes a second.
    Slow(u64),
}

impl Connection {
    /// Starts a request that has shown the token with this number.
    pub fn begin(self: &Arc<Self>, token: usize) -> Arc<Exchange> {
        let exchange = Arc::new(Exchange {
            client: Client { address: self.address, token },
            connection: self.clone(),
            pace: Pace::default(),
            slow_memory: Mutex::default(),
        });
        let mut state = lock(&self.state);
        state.last_used = Some(Instant::now());
        state.exchanges.retain(|other| other.strong_count() > 0);
        state.exchanges.push(Arc::downgrade(&exchange));
        exchange
    }

    fn exchanges(&self) -> Vec<Arc<Exchange>> {
        lock(&self.state).exchanges.iter().filter_map(Weak::upgrade).collect()
    }

    /// `None` while it is doing useful work.
    fn worth(&self) -> Option<Worth> {
        let Some(last_used) = lock(&self.state).last_used else {
            return Some(Worth::Anonymous(self.opened));
        };
        let mut worth = Worth::Idle(last_used);
        for exchange in self.exchanges() {
            worth = worth.max(Worth::Slow(exchange.pace.expendable_rate()?));
        }
        Some(worth)
    }
}

pub struct Connections {
    limit: usize,
    table: Mutex<Table>,
    evictions: Counter,
}

#[derive(Default)]
struct Table {
    open: BTreeMap<u64, Arc<Connection>>,
    last_id: u64,
}

impl Connections {
    pub fn new(limit: usize, evictions: Counter) -> Self {
        Self { limit, table: Mutex::default(), evictions }
    }

    /// Takes in a new connection, at the limit in place of another. `None` if all are at work.
    pub fn admit(&self, address: IpAddr) -> Option<Arc<Connection>> {
        let mut table = lock(&self.table);
        if table.open.len() >= self.limit {
            let id = self.least_worth(&table)?;
            self.evict(&mut table, id);
        }
        table.last_id += 1;
        let connection = Arc::new(Connection {
            id: table.last_id,
            evicted: CancellationToken::new(),
            address,
            opened: Instant::now(),
            state: Mutex::default(),
        });
        table.open.insert(connection.id, connection.clone());
        Some(connection)
    }

    /// Forgets a connection that has ended.
    pub fn remove(&self, connection: &Connection) {
        lock(&self.table).open.remove(&connection.id);
    }

    /// Closes the connection of the slowest request that holds memory, if that is expendable.
    /// Nothing less frees a response that waits in the connection's queue.
    pub fn evict_slowest(&self) {
        let mut table = lock(&self.table);
        let exchanges = table.open.values().flat_map(|connection| connection.exchanges());
        let slowest = exchanges
            .filter(|exchange| !lock(&exchange.slow_memory).is_empty())
            .filter_map(|exchange| Some((exchange.pace.expendable_rate()?, exchange.connection.id)))
            .min();
        if let Some((_, id)) = slowest {
            self.evict(&mut table, id);
        }
    }

    /// New connections are passed over while they are few, or a burst of honest ones would close
    /// each other before they could speak. A flood of them displaces only itself.
    fn least_worth(&self, table: &Table) -> Option<u64> {
        let ranked = table.open.iter().filter_map(|(id, each)| Some((each.worth()?, *id)));
        let (new, others): (Vec<_>, Vec<_>) = ranked.partition(
            |(worth, _)| matches!(worth, Worth::Anonymous(opened) if opened.elapsed() < GRACE),
        );
        let is_flood = new.len() > self.limit / 4;
        let candidates = others.into_iter().chain(new.into_iter().filter(|_| is_flood));
        candidates.min().map(|(_, id)| id)
    }

    fn evict(&self, table: &mut Table, id: u64) {
        if let Some(connection) = table.open.remove(&id) {
            connection.evicted.cancel();
            self.evictions.inc();
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::LOCALHOST);

    #[test]
    fn a_flood_without_a_token_displaces_no_connection_that_showed_one() {
        let connections = Connections::new(8, Counter::default());
        let known = connections.admit(ADDRESS).unwrap();
        drop(known.begin(0));
        (0..100).for_each(|_| _ = connections.admit(ADDRESS).unwrap());
        assert!(!known.evicted.is_cancelled());
        assert_eq!(connections.evictions.get(), 93);
    }

    #[test]
    fn an_idle_connection_makes_way_and_a_working_one_does_not() {
        let connections = Connections::new(2, Counter::default());
        let working = connections.admit(ADDRESS).unwrap().begin(0);
        let idle = connections.admit(ADDRESS).unwrap();
        drop(idle.begin(0));
        let _newcomer = connections.admit(ADDRESS).unwrap().begin(0);
        assert!(idle.evicted.is_cancelled());
        assert!(connections.admit(ADDRESS).is_none());
        assert!(!working.connection.evicted.is_cancelled());
    }
}
