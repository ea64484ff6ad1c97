//! What all calls to an executor share: the connection, and how long to wait for it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hbuild_core::{DigestFunction, Error, Result, lock};
use tokio::sync::{OnceCell, watch};

use crate::blobs::Blobs;
use crate::connection::{Connection, Lane};

/// Proxies often allow 100 streams on a connection.
const OPERATIONS_PER_LANE: usize = 50;
const POLL: Duration = Duration::from_millis(100);

pub struct Session {
    pub connection: Arc<Connection>,
    pub blobs: Arc<Blobs>,
    opened: OnceCell<()>,
    /// How many operations each lane has open.
    lanes: watch::Sender<Vec<usize>>,
    down_since: Mutex<Option<Instant>>,
    last_check: Mutex<Instant>,
}

/// Counts one operation as open on a lane, until dropped.
pub struct LanePermit {
    pub session: Arc<Session>,
    lane: usize,
}

impl Session {
    pub fn new(connection: Arc<Connection>, jobs: usize) -> Arc<Self> {
        Arc::new(Self {
            blobs: Blobs::new(connection.clone()),
            connection,
            opened: OnceCell::new(),
            lanes: watch::Sender::new(vec![0; jobs / OPERATIONS_PER_LANE + 1]),
            down_since: Mutex::default(),
            last_check: Mutex::new(Instant::now()),
        })
    }

    /// Puts one more operation on the lane that has the fewest.
    pub fn take_lane(self: &Arc<Self>) -> LanePermit {
        let mut lane = 0;
        self.lanes.send_modify(|open| {
            lane = (0..open.len()).min_by_key(|&lane| open[lane]).unwrap_or(0);
            open[lane] += 1;
        });
        LanePermit { session: self.clone(), lane }
    }

    /// Waits until no operation is open.
    pub async fn idle(&self) {
        let _ = self.lanes.subscribe().wait_for(|open| open.iter().all(|&count| count == 0)).await;
    }

    /// Dials on first use, and waits for a server that has gone away, as it does in a restart. One
    /// that has never answered is an error at once, as its address is probably wrong.
    pub async fn up(&self) -> Result<()> {
        self.opened.get_or_init(|| self.connection.open(DigestFunction::Sha256)).await;
        while !self.connection.is_up() {
            let since = *lock(&self.down_since).get_or_insert_with(Instant::now);
            if !self.connection.may_return()
                || since.elapsed() > self.connection.settings.idle_timeout
            {
                return Err(self.latest_error());
            }
            tokio::time::sleep(POLL).await;
        }
        *lock(&self.down_since) = None;
        Ok(())
    }

    /// Returns once the server is known not to answer. An operation's stream is silent while its
    /// step runs, so this asks for the capabilities once in each time-out, for all operations.
    pub async fn outage(&self) {
        let idle = self.connection.settings.idle_timeout;
        while self.connection.is_up() {
            tokio::time::sleep(idle / 4).await;
            let is_due = {
                let mut last = lock(&self.last_check);
                (last.elapsed() >= idle).then(|| *last = Instant::now()).is_some()
            };
            if is_due {
                self.connection.check_health().await;
            }
        }
    }

    pub fn latest_error(&self) -> Error {
        Error::host(self.connection.warnings.latest())
    }
}

impl LanePermit {
    pub fn lane(&self) -> Lane {
        Lane::Operations(self.lane)
    }
}

impl Drop for LanePermit {
    fn drop(&mut self) {
        self.session.lanes.send_modify(|open| open[self.lane] -= 1);
    }
}
