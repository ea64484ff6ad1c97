//! The bridge from blocking callers to the client's runtime.
//!
//! Callers do the disk work on their own threads, and wait by parking. That is allowed on any
//! thread, whereas `Runtime::block_on` panics on a worker of another runtime.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

/// A runtime that may be dropped anywhere.
pub struct Runtime {
    owned: Option<tokio::runtime::Runtime>,
    pub executor: Executor,
}

impl Runtime {
    pub fn start() -> std::io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .max_blocking_threads(4)
            .thread_name("hbuild-remote")
            .enable_all()
            .build()?;
        Ok(Self { executor: Executor(runtime.handle().clone()), owned: Some(runtime) })
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.owned.take() {
            runtime.shutdown_background();
        }
    }
}

/// Runs futures that need the runtime's sockets and timers.
#[derive(Clone)]
pub struct Executor(Handle);

impl Executor {
    /// Runs `future` on this thread.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> T {
        let _entered = self.0.enter();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        // Inside another runtime's task, that task's budget would run out and never be refilled.
        let mut future = pin!(tokio::task::unconstrained(future));
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(value) => return value,
                Poll::Pending => thread::park(),
            }
        }
    }

    /// Runs `future` in the background.
    pub fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        Task(self.0.spawn(future))
    }

    /// Runs `future` in the background, to its end.
    pub fn detach(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.0.spawn(future);
    }

    /// Runs `work` where it does not hold up the sockets.
    pub fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        Task(self.0.spawn_blocking(work))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Work in the background, which stops when this is dropped.
pub struct Task<T>(JoinHandle<T>);

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match std::task::ready!(Pin::new(&mut self.0).poll(context)).map_err(|e| e.try_into_panic())
        {
            Ok(value) => Poll::Ready(value),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, so no caller is left, and the waiting task goes next.
            Err(Err(_)) => Poll::Pending,
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Locks data that a panic cannot leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
