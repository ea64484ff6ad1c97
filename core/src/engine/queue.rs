//! Does blocking work in the order in which it comes, a few pieces at a time.
//!
//! A thread that ends one piece takes the next without sleeping. Waking a thread for each costs
//! more than most pieces do.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::stopped;
use crate::store::lock;
use crate::{Error, Result};

type Piece = Box<dyn FnOnce() + Send>;

/// Its clones share their threads.
#[derive(Clone)]
pub struct Queue(Arc<Mutex<State>>);

struct State {
    waiting: VecDeque<Piece>,
    /// How many more workers may start.
    spare: usize,
}

impl Queue {
    pub fn new(threads: usize) -> Self {
        Self(Arc::new(Mutex::new(State { waiting: VecDeque::new(), spare: threads })))
    }

    /// Waits for what `work` gives. If the future is dropped before its turn, it is not done.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        let piece = Box::new(move || {
            if !sender.is_closed() {
                let bug = |_| Err(Error::host("a bug in hbuild: a thread panicked"));
                let _ = sender.send(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(bug));
            }
        });
        if let Some(worker) = self.push(piece) {
            tokio::task::spawn_blocking(|| worker.for_each(|piece| piece()));
        }
        result.await.unwrap_or_else(|_| Err(stopped()))
    }

    fn push(&self, piece: Piece) -> Option<Worker> {
        let mut state = lock(&self.0);
        state.waiting.push_back(piece);
        state.spare = state.spare.checked_sub(1)?;
        Some(Worker(Some(self.clone())))
    }
}

/// Takes pieces until none waits, and then gives up its place.
struct Worker(Option<Queue>);

impl Iterator for Worker {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        let mut state = lock(&self.0.as_ref()?.0);
        let piece = state.waiting.pop_front();
        if piece.is_none() {
            state.spare += 1;
            drop(state);
            self.0 = None;
        }
        piece
    }
}

impl Drop for Worker {
    /// A runtime that is shutting down starts no worker, and nobody may be left waiting for one.
    fn drop(&mut self) {
        self.for_each(drop);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::*;
    use crate::ErrorKind;

    #[tokio::test]
    async fn as_many_pieces_as_threads_run_at_once_and_no_more() {
        let (queue, inside) = (Queue::new(3), Arc::new(Mutex::new(0)));
        let all_three = Arc::new(std::sync::Barrier::new(3));
        let piece = |_| {
            let (inside, all_three) = (inside.clone(), all_three.clone());
            queue.run(move || {
                *lock(&inside) += 1;
                all_three.wait();
                let seen = *lock(&inside);
                all_three.wait();
                *lock(&inside) -= 1;
                Ok(seen)
            })
        };
        for _ in 0..2 {
            assert!(join_all((0..30).map(piece)).await.into_iter().all(|seen| seen.unwrap() == 3));
        }
    }

    #[tokio::test]
    async fn pieces_keep_their_order_past_a_panic_and_one_that_nobody_waits_for() {
        let (queue, (done, order), (open, gate)) =
            (Queue::new(1), mpsc::channel(), mpsc::channel());
        let piece = |number: u8| {
            let done = done.clone();
            queue.run(move || Ok(done.send(number).is_ok()))
        };
        let mut first = Box::pin(queue.run::<()>(move || panic!("{:?}", gate.recv())));
        assert!((&mut first).now_or_never().is_none() && piece(0).now_or_never().is_none());
        open.send(()).unwrap();
        assert!(join_all([1, 2, 3].map(piece)).await.into_iter().all(|sent| sent.unwrap()));
        assert_eq!(order.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
        assert!(first.await.unwrap_err().message.starts_with("a bug in hbuild"));
    }

    #[test]
    fn nobody_waits_for_a_runtime_that_has_shut_down() {
        let (runtime, queue) = (tokio::runtime::Runtime::new().unwrap(), Queue::new(1));
        let handle = runtime.handle().clone();
        drop(runtime);
        let _entered = handle.enter();
        for _ in 0..2 {
            let ended = queue.run(|| Ok(())).now_or_never().unwrap();
            assert_eq!(ended.unwrap_err().kind, ErrorKind::Stopped);
        }
    }
}
