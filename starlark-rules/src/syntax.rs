//! Parses build files.

use std::collections::HashMap;

use hbuild_core::{Error, Result};
use starlark::codemap::{CodeMap, FileSpan, Pos, Span};
use starlark::syntax::{AstModule, Dialect, DialectTypes};
use starlark_syntax::lexer::{Lexer, Token};

use crate::diagnostic;
use crate::limits::MULTIPLY;

/// The parser and the compiler recurse once for each level of an expression.
const MAX_NESTING: usize = 4000;

pub const DIALECT: Dialect = Dialect {
    enable_f_strings: true,
    enable_keyword_only_arguments: true,
    enable_load_reexport: false,
    enable_top_level_stmt: true,
    enable_types: DialectTypes::Enable,
    ..Dialect::Standard
};

/// Parses a file that is not hbuild's own. Each `*` in it becomes a call that checks the result's size.
pub fn parse(path: &str, text: String) -> Result<AstModule> {
    check_nesting(&CodeMap::new(path.to_owned(), text.clone()))?;
    let mut ast = AstModule::parse(path, text, &DIALECT).map_err(|cause| unparsable(&cause))?;
    ast.replace_binary_operators(&HashMap::from([("*".to_owned(), MULTIPLY.to_owned())]));
    Ok(ast)
}

/// Refuses a file whose syntax tree would overflow the stack. It counts tokens, before any tree exists.
fn check_nesting(file: &CodeMap) -> Result<()> {
    // The depth at which each open bracket or block began. A comma or a new line returns to it.
    let mut starts = vec![0];
    let mut depth = 0;
    // `elif`, `lambda` and `for` nest across commas and lines, so they have a count of their own.
    let mut chained = 0;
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

/// The error to show for a file that cannot be parsed.
fn unparsable(cause: &starlark::Error) -> Error {
    match cause.span().and_then(unclosed_bracket) {
        Some(bracket) => {
            let message = format!("this `{}` is never closed", bracket.source_span());
            diagnostic::at(Error::input(message), &bracket)
        }
        None => diagnostic::explain(cause, None),
    }
}

/// The innermost bracket that is still open, if the parser gave up only at the end of the file.
fn unclosed_bracket(place: &FileSpan) -> Option<FileSpan> {
    let file: &CodeMap = &place.file;
    if !file.source().get(place.span.begin().get() as usize..)?.trim().is_empty() {
        return None;
    }
    let mut open = Vec::new();
    for (begin, token, end) in
        Lexer::new(file.source(), &DIALECT, file.clone()).map_while(Result::ok)
    {
        match token {
            Token::OpeningCurly | Token::OpeningRound | Token::OpeningSquare => {
                open.push(Span::new(Pos::new(begin as u32), Pos::new(end as u32)));
            }
            Token::ClosingCurly | Token::ClosingRound | Token::ClosingSquare => _ = open.pop(),
            _ => {}
        }
    }
    open.pop().map(|span| file.file_span(span))
}
