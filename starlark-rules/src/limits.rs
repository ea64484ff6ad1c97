//! Bounds on what one build file or rule can spend, so that a mistake gives an error with a place.
//!
//! These bounds are deterministic. What slips past them meets the [watchdog](crate::watchdog).

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;
use std::num::NonZeroI32;
use std::rc::Rc;

use hbuild_core::{Error, Result};
use starlark::codemap::{CodeMap, Pos, Span};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::syntax::{AstModule, Dialect, DialectTypes};
use starlark::values::range::Range;
use starlark::values::{Heap, Value};
use starlark_syntax::lexer::{Lexer, Token};

use crate::diagnostic::{self, raise};

/// Calls and turns of loops.
const MAX_TICKS: u64 = 3_000_000;
/// How often the interpreter asks whether to stop.
const TICKS_PER_CHECK: u64 = 1000;
const MAX_HEAP: usize = 256 << 20;
const MAX_CALL_DEPTH: usize = 200;
/// The parser and the compiler recurse once for each level of an expression.
const MAX_NESTING: usize = 4000;
/// The most elements that `*` and `range` make.
const MAX_LENGTH: i64 = 32 << 20;
const MULTIPLY: &str = "__multiply__";

pub const DIALECT: Dialect = Dialect {
    enable_f_strings: true,
    enable_keyword_only_arguments: true,
    enable_load_reexport: false,
    enable_top_level_stmt: true,
    enable_types: DialectTypes::Enable,
    ..Dialect::Standard
};

/// Stops one evaluation that takes too many steps or too much memory.
///
/// The interpreter's own limits are checked again as it returns, which replaces the error that has
/// a place with one that has none. So this trips first, and only once, and they stand behind it.
#[derive(Default)]
pub struct Meter {
    ticks: Cell<u64>,
    tripped: OnceCell<Error>,
}

impl Meter {
    pub fn attach<'v: 'a, 'a>(self: &Rc<Self>, eval: &mut Evaluator<'v, 'a, '_>) -> Result<()> {
        // Heaps are short-lived, and a collection would recurse through the user's data.
        eval.disable_gc();
        let (meter, heap) = (self.clone(), eval.heap());
        eval.set_check_cancelled(Box::new(move || {
            meter.check(heap.allocated_bytes()).is_err_and(|error| meter.tripped.set(error).is_ok())
        }));
        let applied = eval
            .set_max_tick_count(2 * MAX_TICKS)
            .and(eval.set_max_heap_size(4 * MAX_HEAP))
            .and(eval.set_max_callstack_size(MAX_CALL_DEPTH));
        applied.map_err(|cause| Error::host(cause.to_string()))
    }

    /// Why the evaluation was stopped, if it was.
    pub fn tripped(&self) -> Option<Error> {
        self.tripped.get().cloned()
    }

    fn check(&self, heap_bytes: usize) -> Result<()> {
        self.ticks.update(|ticks| ticks + TICKS_PER_CHECK);
        if heap_bytes > MAX_HEAP {
            let error = Error::input(format!(
                "evaluation passed its limit of {} MiB of memory",
                MAX_HEAP >> 20
            ));
            return Err(error.with_hint("look for a value that grows without end"));
        }
        if self.ticks.get() > MAX_TICKS {
            let error = Error::input(format!("evaluation passed its limit of {MAX_TICKS} steps"));
            return Err(error.with_hint("look for a loop that never ends"));
        }
        Ok(())
    }
}

/// Parses a file of the user's.
pub fn parse(path: &str, text: String) -> Result<AstModule> {
    check_nesting(&CodeMap::new(path.to_owned(), text.clone()))?;
    let mut ast =
        AstModule::parse(path, text, &DIALECT).map_err(|cause| diagnostic::unparsable(&cause))?;
    ast.replace_binary_operators(&HashMap::from([("*".to_owned(), MULTIPLY.to_owned())]));
    Ok(ast)
}

/// Bounds the depth of the syntax tree by the tokens on the way down to each place.
fn check_nesting(file: &CodeMap) -> Result<()> {
    // Where the current item of each open bracket or block starts, and the chains that outlast items.
    let (mut starts, mut depth, mut chained) = (vec![0], 0, 0);
    for (begin, token, end) in
        Lexer::new(file.source(), &DIALECT, file.clone()).map_while(Result::ok)
    {
        match token {
            Token::OpeningCurly | Token::OpeningRound | Token::OpeningSquare | Token::Indent => {
                depth += 1;
                starts.push(depth);
            }
            Token::ClosingCurly | Token::ClosingRound | Token::ClosingSquare | Token::Dedent
                if starts.len() > 1 =>
            {
                depth = starts.pop().unwrap_or(0);
            }
            Token::Comma | Token::Newline | Token::Semicolon => {
                depth = starts.last().copied().unwrap_or(0)
            }
            Token::Elif | Token::Lambda | Token::For => chained += 1,
            Token::Comment(_) | Token::Identifier(_) | Token::Int(_) | Token::String(_) => {}
            _ => depth += 1,
        }
        if depth > MAX_NESTING || chained > 5 * MAX_NESTING {
            let place = file.file_span(Span::new(Pos::new(begin as u32), Pos::new(end as u32)));
            let error = Error::input("this code nests too deeply")
                .with_hint("split it, with variables or functions");
            return Err(diagnostic::at(error, &place));
        }
    }
    Ok(())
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
