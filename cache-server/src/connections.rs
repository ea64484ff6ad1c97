//! The open connections and their requests, and which connection is closed when room runs out.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use crate::rate::RateMeter;
use crate::sync::lock;

/// For this long, a new connection with no request yet is evicted only if there are many such.
const GRACE: Duration = Duration::from_secs(1);

/// Requests with the same token from the same address are one client's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client {
    address: IpAddr,
    token: usize,
}

/// An authenticated request. It lives until the last byte of its response has left.
pub struct ActiveRequest {
    pub client: Client,
    pub connection: Arc<Connection>,
    pub meter: RateMeter,
    /// Its share of the memory for slow requests.
    slow_memory: Mutex<Vec<OwnedSemaphorePermit>>,
}

impl ActiveRequest {
    pub fn keep_slow_memory(&self, share: OwnedSemaphorePermit) {
        lock(&self.slow_memory).push(share);
    }
}

impl Drop for ActiveRequest {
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
    /// `None` until a request has been authenticated.
    last_used: Option<Instant>,
    requests: Vec<Weak<ActiveRequest>>,
}

/// Why a connection may be closed to make room. The least is closed first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum EvictionRank {
    /// It was opened at this time, and has had no authenticated request.
    Anonymous(Instant),
    /// It has had no request since this time.
    Idle(Instant),
    /// Its fastest request moves so many bytes a second.
    Slow(u64),
}

impl Connection {
    /// Starts a request that has shown the token with this number.
    pub fn begin(self: &Arc<Self>, token: usize) -> Arc<ActiveRequest> {
        let active = Arc::new(ActiveRequest {
            client: Client { address: self.address, token },
            connection: self.clone(),
            meter: RateMeter::default(),
            slow_memory: Mutex::default(),
        });
        let mut state = lock(&self.state);
        state.last_used = Some(Instant::now());
        state.requests.retain(|other| other.strong_count() > 0);
        state.requests.push(Arc::downgrade(&active));
        active
    }

    fn requests(&self) -> Vec<Arc<ActiveRequest>> {
        lock(&self.state).requests.iter().filter_map(Weak::upgrade).collect()
    }

    /// `None` while it is doing useful work.
    fn rank(&self) -> Option<EvictionRank> {
        let Some(last_used) = lock(&self.state).last_used else {
            return Some(EvictionRank::Anonymous(self.opened));
        };
        let mut rank = EvictionRank::Idle(last_used);
        for active in self.requests() {
            rank = rank.max(EvictionRank::Slow(active.meter.evictable_rate()?));
        }
        Some(rank)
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

    /// Registers a new connection. At the limit it evicts another, and gives `None` if all are
    /// busy.
    pub fn admit(&self, address: IpAddr) -> Option<Arc<Connection>> {
        let mut table = lock(&self.table);
        if table.open.len() >= self.limit {
            let id = self.eviction_candidate(&table)?;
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

    /// Closes the connection of the slowest request that holds memory, if that is slow enough to
    /// evict. Cancelling only the request would not free a response that is queued on the
    /// connection.
    pub fn evict_slowest(&self) {
        let mut table = lock(&self.table);
        let requests = table.open.values().flat_map(|connection| connection.requests());
        let slowest = requests
            .filter(|active| !lock(&active.slow_memory).is_empty())
            .filter_map(|active| Some((active.meter.evictable_rate()?, active.connection.id)))
            .min();
        if let Some((_, id)) = slowest {
            self.evict(&mut table, id);
        }
    }

    /// The connection to evict. New ones are spared while they are at most a quarter of the limit,
    /// or a burst of clients would evict each other before their first requests. Beyond that they
    /// are evicted first, so that a flood cannot push out authenticated clients.
    fn eviction_candidate(&self, table: &Table) -> Option<u64> {
        let ranked = table.open.iter().filter_map(|(id, each)| Some((each.rank()?, *id)));
        let (new, others): (Vec<_>, Vec<_>) = ranked.partition(
            |(rank, _)| matches!(rank, EvictionRank::Anonymous(opened) if opened.elapsed() < GRACE),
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
