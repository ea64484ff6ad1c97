//! What all calls to an executor share: the connection, and how long to wait for it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hbuild_core::{DigestFunction, Error, Listener, Result};

use crate::Settings;
use crate::blobs::Blobs;
use crate::blocking::{Executor, lock};
use crate::connection::{Connection, Lane, Role};

/// How often a transfer is begun. Each attempt has the connection's own retries.
const ATTEMPTS: usize = 3;
/// Proxies often allow 100 streams on a connection.
const OPERATIONS_PER_LANE: usize = 50;
const POLL: Duration = Duration::from_millis(100);

pub struct Link {
    pub connection: Arc<Connection>,
    pub blobs: Blobs,
    /// How many operations each lane has open.
    lanes: Vec<AtomicUsize>,
    down_since: Mutex<Option<Instant>>,
    last_check: Mutex<Instant>,
}

/// One operation's place on a lane, until dropped.
pub struct Open {
    pub link: Arc<Link>,
    lane: usize,
}

impl Link {
    pub fn open(
        settings: Settings,
        jobs: usize,
        listener: Arc<dyn Listener>,
        executor: Executor,
    ) -> Result<Arc<Self>> {
        let fallback = DigestFunction::Sha256;
        let connection = Connection::open(settings, Role::Executor, fallback, listener, executor)?;
        Ok(Arc::new(Self {
            blobs: Blobs::new(connection.clone()),
            connection,
            lanes: (0..=jobs / OPERATIONS_PER_LANE).map(|_| AtomicUsize::new(0)).collect(),
            down_since: Mutex::default(),
            last_check: Mutex::new(Instant::now()),
        }))
    }

    pub fn open_one(self: &Arc<Self>) -> Open {
        let emptiest = (0..self.lanes.len()).min_by_key(|lane| self.lanes[*lane].load(Relaxed));
        let lane = emptiest.unwrap_or(0);
        self.lanes[lane].fetch_add(1, Relaxed);
        Open { link: self.clone(), lane }
    }

    pub fn is_busy(&self) -> bool {
        self.lanes.iter().any(|open| open.load(Relaxed) > 0)
    }

    /// Makes attempts until one gives something.
    pub fn persist<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
        for _ in 0..ATTEMPTS {
            self.connection.executor.wait(self.up())?;
            if let Some(done) = attempt() {
                return Ok(done);
            }
        }
        Err(self.trouble())
    }

    /// Waits for a server that has gone away, as it does in a restart. One that has never answered is
    /// more likely a wrong address.
    pub async fn up(&self) -> Result<()> {
        while !self.connection.is_up() {
            let since = *lock(&self.down_since).get_or_insert_with(Instant::now);
            if !self.connection.may_return()
                || since.elapsed() > self.connection.settings.idle_timeout
            {
                return Err(self.trouble());
            }
            tokio::time::sleep(POLL).await;
        }
        *lock(&self.down_since) = None;
        Ok(())
    }

    /// An operation's stream is silent while its step runs, and so says nothing of the server. Returns
    /// once that is known not to answer.
    pub async fn outage(&self) {
        let idle = self.connection.settings.idle_timeout;
        while self.connection.is_up() {
            tokio::time::sleep(idle / 4).await;
            let is_due = {
                let mut last = lock(&self.last_check);
                (last.elapsed() >= idle).then(|| *last = Instant::now()).is_some()
            };
            if is_due {
                self.connection.check_in().await;
            }
        }
    }

    pub fn trouble(&self) -> Error {
        Error::host(self.connection.warnings.latest())
    }
}

impl Open {
    pub fn lane(&self) -> Lane {
        Lane::Operations(self.lane)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.link.lanes[self.lane].fetch_sub(1, Relaxed);
    }
}
