//! Bounds on what one build file or rule can spend, so that a mistake gives an error with a place.
//!
//! These bounds are deterministic. What slips past them meets the [watchdog](crate::watchdog).

use std::cell::{Cell, OnceCell};
use std::num::NonZeroI32;
use std::rc::Rc;

use hbuild_core::{Error, Result};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::range::Range;
use starlark::values::{Heap, Value};

use crate::diagnostic::raise;

/// Calls and turns of loops.
const MAX_TICKS: u64 = 3_000_000;
/// How often the interpreter asks whether to stop.
const TICKS_PER_CHECK: u64 = 1000;
const MAX_HEAP: usize = 256 << 20;
const MAX_CALL_DEPTH: usize = 200;
/// The most elements that `*` and `range` make.
const MAX_LENGTH: i64 = 32 << 20;
pub const MULTIPLY: &str = "__multiply__";

/// Stops one evaluation that takes too many steps or too much memory.
///
/// The interpreter has limits of its own, but checks them again while it unwinds, and so replaces
/// the error that names a line with one that does not. This has lower limits and stops it only
/// once. The interpreter's own are a backstop.
#[derive(Default)]
pub struct Meter {
    ticks: Cell<u64>,
    exceeded: OnceCell<Error>,
}

impl Meter {
    pub fn attach<'v: 'a, 'a>(self: &Rc<Self>, eval: &mut Evaluator<'v, 'a, '_>) -> Result<()> {
        // Heaps are short-lived, and a collection would recurse through the user's data.
        eval.disable_gc();
        let meter = self.clone();
        let heap = eval.heap();
        eval.set_check_cancelled(Box::new(move || {
            let checked = meter.check(heap.allocated_bytes());
            checked.is_err_and(|error| meter.exceeded.set(error).is_ok())
        }));
        let applied = eval
            .set_max_tick_count(2 * MAX_TICKS)
            .and(eval.set_max_heap_size(4 * MAX_HEAP))
            .and(eval.set_max_callstack_size(MAX_CALL_DEPTH));
        applied.map_err(|cause| Error::host(cause.to_string()))
    }

    /// Why the evaluation was stopped, if it was.
    pub fn exceeded(&self) -> Option<Error> {
        self.exceeded.get().cloned()
    }

    fn check(&self, heap_bytes: usize) -> Result<()> {
        self.ticks.update(|ticks| ticks + TICKS_PER_CHECK);
        if heap_bytes > MAX_HEAP {
            let limit = MAX_HEAP >> 20;
            let error =
                Error::input(format!("evaluation passed its limit of {limit} MiB of memory"));
            return Err(error.with_hint("look for a value that grows without end"));
        }
        if self.ticks.get() > MAX_TICKS {
            let error = Error::input(format!("evaluation passed its limit of {MAX_TICKS} steps"));
            return Err(error.with_hint("look for a loop that never ends"));
        }
        Ok(())
    }
}

#[starlark_module]
pub fn register(builder: &mut GlobalsBuilder) {
    /// Stands in for `*`, which would otherwise ask for any amount of memory at once.
    fn __multiply__<'v>(
        #[starlark(require = pos)] a: Value<'v>,
        #[starlark(require = pos)] b: Value<'v>,
        heap: Heap<'v>,
    ) -> starlark::Result<Value<'v>> {
        let repeated = |items: Value, times: Value| {
            Some(i64::from(times.unpack_i32()?) * i64::from(items.length().ok()?))
        };
        repeated(a, b).or_else(|| repeated(b, a)).map_or(Ok(()), check_length)?;
        a.mul(b, heap)
    }

    /// Replaces the standard one, as `list(range(n))` asks for all its memory at once too.
    #[starlark(as_type = Range)]
    fn range(
        #[starlark(require = pos)] first: i32,
        #[starlark(require = pos)] stop: Option<i32>,
        #[starlark(require = pos, default = 1)] step: i32,
    ) -> starlark::Result<Range> {
        let (start, stop) = stop.map_or((0, first), |stop| (first, stop));
        let step = NonZeroI32::new(step)
            .ok_or_else(|| raise(Error::input("the step of a range cannot be zero")))?;
        check_length((i64::from(stop) - i64::from(start)) / i64::from(step.get()))?;
        Ok(Range::new(start, stop, step))
    }
}

fn check_length(length: i64) -> starlark::Result<()> {
    if length <= MAX_LENGTH {
        return Ok(());
    }
    let error =
        Error::input(format!("this would have {length} elements, and the limit is {MAX_LENGTH}"));
    Err(raise(
        error.with_hint("use a smaller number: memory and the steps of loops are limited too"),
    ))
}
