//! Stops one thread for good, where Rust would abort the whole process.
//!
//! Neither a failed allocation nor a stack overflow can be caught or unwound. A thread that has
//! armed an [`AbortGuard`] records the cause instead, and then sleeps for ever. Another thread can
//! report that and end the process in good order.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How far past the end of its stack a thread may fault. The stack's ends are known only roughly.
const STACK_SLACK: usize = 1 << 20;

/// Why a thread was stopped.
#[derive(Clone, Copy, Debug)]
pub enum AbortCause {
    /// It asked for more than its limit at once.
    TooLarge,
    /// The host refused it memory.
    OutOfMemory,
    /// It used up its stack.
    StackOverflow,
}

/// Says whether the thread that armed it was stopped.
#[derive(Default)]
pub struct AbortGuard(OnceLock<AbortCause>);

#[derive(Clone, Copy)]
struct Armed {
    guard: &'static AbortGuard,
    max_allocation: usize,
    stack_end: usize,
}

thread_local! {
    // It has no destructor, so reading it is safe in an allocator and in a signal handler.
    static ARMED: Cell<Option<Armed>> = const { Cell::new(None) };
}

/// The handler of SIGSEGV before ours, which reports other threads' overflows.
static FORMER_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

impl AbortGuard {
    /// Watches the calling thread, which has just started with `stack_size` bytes of stack.
    /// Allocations are watched only if the global allocator is a [`GuardedAllocator`].
    pub fn arm(self: Arc<Self>, max_allocation: usize, stack_size: usize) {
        FORMER_HANDLER.get_or_init(install_handler);
        let stack_end = (&raw const stack_size).addr().saturating_sub(stack_size);
        let guard = &**Box::leak(Box::new(self));
        ARMED.set(Some(Armed { guard, max_allocation, stack_end }));
    }

    /// Why the thread was stopped, if it was.
    pub fn cause(&self) -> Option<AbortCause> {
        self.0.get().copied()
    }

    fn stop_thread(&self, cause: AbortCause) -> ! {
        _ = self.0.set(cause);
        loop {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }
}

/// A global allocator that lets analysis fail with an error where its request cannot be met.
pub struct GuardedAllocator<A>(pub A);

#[inline]
fn watched(size: usize, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    let Some(armed) = ARMED.get() else { return allocate() };
    if size > armed.max_allocation {
        armed.guard.stop_thread(AbortCause::TooLarge);
    }
    let memory = allocate();
    if memory.is_null() {
        armed.guard.stop_thread(AbortCause::OutOfMemory);
    }
    memory
}

// SAFETY: every call goes to `A` unchanged and returns its answer, or never returns.
unsafe impl<A: GlobalAlloc> GlobalAlloc for GuardedAllocator<A> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `A`'s.
        watched(layout.size(), || unsafe { self.0.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is `A`'s.
        watched(layout.size(), || unsafe { self.0.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is `A`'s.
        watched(size, || unsafe { self.0.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is `A`'s.
        unsafe { self.0.dealloc(memory, layout) }
    }
}

/// The handler runs on the spare stack that Rust gives each thread for its own handler.
fn install_handler() -> libc::sigaction {
    // SAFETY: a zeroed `sigaction` is valid, and `on_fault` has the form that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        let mut former = action;
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGSEGV, &action, &mut former);
        former
    }
}

extern "C" fn on_fault(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `info`.
    let address = unsafe { (*info).si_addr() }.addr();
    if let Some(armed) = ARMED.get().filter(|it| it.stack_end.abs_diff(address) < STACK_SLACK) {
        armed.guard.stop_thread(AbortCause::StackOverflow);
    }
    // Any other fault happens again on return, and then meets the former handler.
    if let Some(former) = FORMER_HANDLER.get() {
        // SAFETY: `former` is what the kernel gave for this signal.
        unsafe { libc::sigaction(signal, former, std::ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use std::alloc::System;
    use std::hint::black_box;

    use super::*;

    /// Why a thread that does `work` is stopped. It fails if the thread ends instead.
    fn cause_of(max_allocation: usize, work: fn()) -> AbortCause {
        const STACK_SIZE: usize = 8 << 20;
        let guard = Arc::new(AbortGuard::default());
        let armed = guard.clone();
        let thread = std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || {
            armed.arm(max_allocation, STACK_SIZE);
            work();
        });
        let thread = thread.unwrap();
        while guard.cause().is_none() && !thread.is_finished() {
            std::thread::sleep(Duration::from_millis(1));
        }
        guard.cause().unwrap()
    }

    #[test]
    fn a_thread_that_overflows_its_stack_is_stopped() {
        fn descend(depth: u64) -> u64 {
            if depth == 0 { 0 } else { black_box(descend(depth - 1)) + 1 }
        }
        assert!(matches!(
            cause_of(usize::MAX, || _ = descend(u64::MAX)),
            AbortCause::StackOverflow
        ));
    }

    #[test]
    fn a_thread_that_asks_for_too_much_memory_is_stopped() {
        fn allocate() {
            let layout = Layout::from_size_align(1 << 62, 1).unwrap();
            // SAFETY: the size is not zero.
            black_box(unsafe { GuardedAllocator(System).alloc(layout) });
        }
        assert!(matches!(cause_of(1 << 30, allocate), AbortCause::TooLarge));
        assert!(matches!(cause_of(usize::MAX, allocate), AbortCause::OutOfMemory));
    }
}
