//! Turns mistakes in build files into errors that show the place.
//!
//! The place is always in a file of the user's, even where the prelude noticed the mistake.

use std::fmt;

use hbuild_core::{Error, suggest};
use starlark::ErrorKind;
use starlark::codemap::{FileSpan, Span};

use crate::package::AttributeError;
use crate::prelude;

const MAX_CALLERS: usize = 6;
/// The characters of a long line that are shown on each side of the place.
const CONTEXT: usize = 100;

/// A part of one of the interpreter's messages, and the hint for it. Most are for habits from Bazel
/// and Python. The first that fits is taken.
const HINTS: [(&str, &str); 11] = [
    (
        "`select` is not",
        "write `A if options.architecture == \"aarch64\" else B`, or read `options.get`",
    ),
    ("`package` is not", "every target is public: remove this call"),
    ("`filegroup` is not", "use `folder`, or keep a list of files in a variable"),
    ("`native` is not", "call standard rules by their plain names"),
    ("keyword `import`", "write `load(\"//package:file.star\", \"name\")`"),
    ("tabs are not allowed", "indent with spaces"),
    ("new indentation block", "remove the spaces at the start of the line"),
    ("invalid input `“`", "use straight quotes, as in \"text\""),
    ("expected symbol ')'", "look for a missing comma, quote or bracket before this"),
    ("expected symbol ']'", "look for a missing comma, quote or bracket before this"),
    ("expected symbol '}'", "look for a missing comma, quote or bracket before this"),
];

/// One of our errors on its way through the interpreter.
#[derive(Debug)]
pub enum Raised {
    /// It is to be shown at the call that raised it, or at the attribute of this name in that call.
    InCall(Error, Option<String>),
    /// It has its file, line and excerpt already, as an error from a loaded file does.
    Placed(Error),
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::InCall(error, _) | Self::Placed(error)) = self;
        error.fmt(f)
    }
}

impl std::error::Error for Raised {}

impl From<Raised> for starlark::Error {
    fn from(raised: Raised) -> Self {
        Self::new_native(raised)
    }
}

impl From<AttributeError> for Raised {
    fn from(AttributeError { attribute, error }: AttributeError) -> Self {
        Self::InCall(error, Some(attribute.to_owned()))
    }
}

/// Hands an error of a primitive to the interpreter.
pub fn raise(error: Error) -> starlark::Error {
    Raised::InCall(error, None).into()
}

/// The error to show for `cause`. `target` is the declaration whose rule was running, if one was.
pub fn explain(cause: &starlark::Error, target: Option<&FileSpan>) -> Error {
    let raised = match cause.kind() {
        ErrorKind::Native(native) => native.downcast_ref::<Raised>(),
        _ => None,
    };
    match raised {
        Some(Raised::Placed(error)) => error.clone(),
        Some(Raised::InCall(error, attribute)) => {
            locate(error.clone(), attribute.as_deref(), cause, target)
        }
        None => locate(reword(cause), None, cause, target),
    }
}

/// `cause` in our words, with the interpreter's suggestion or else ours as the hint.
fn reword(cause: &starlark::Error) -> Error {
    if matches!(cause.kind(), ErrorKind::StackOverflow(_)) {
        return Error::input("calls nest too deeply")
            .with_hint("look for a recursion that never ends");
    }
    let text = cause.without_diagnostic().to_string();
    let (message, similar) = match text.rsplit_once(", did you mean ") {
        Some((message, similar)) => (message, Some(format!("did you mean {similar}"))),
        None => (text.as_str(), None),
    };
    let message =
        match message.strip_prefix("Variable ").and_then(|it| it.strip_suffix(" not found")) {
            Some(name) => format!("{name} is not defined"),
            None => message.to_owned(),
        };
    let known = HINTS.iter().find(|(part, _)| message.contains(part)).map(|(_, it)| it.to_string());
    let wants_list = message.contains("expected `list[") && message.contains("actual `string");
    let list = wants_list.then(|| "put the string in a list, as in [\"text\"]".to_owned());
    match known.or(similar).or(list) {
        Some(hint) => Error::input(message).with_hint(hint),
        None => Error::input(message),
    }
}

/// Shows `error` at the innermost place of the user's that led to `cause`.
pub fn locate(
    error: Error,
    attribute: Option<&str>,
    cause: &starlark::Error,
    target: Option<&FileSpan>,
) -> Error {
    let callers =
        cause.call_stack().frames.iter().rev().filter_map(|frame| frame.location.as_ref());
    let mut places: Vec<_> =
        cause.span().into_iter().chain(callers).chain(target).cloned().collect();
    if !places.iter().all(prelude::holds) {
        places.retain(|place| !prelude::holds(place));
    }
    places.dedup();
    if let (Some(attribute), Some(first)) = (attribute, places.first_mut()) {
        *first = attribute_in(first, attribute);
    }
    show(error, &places)
}

/// Says that `error` is at `place`.
pub fn at(error: Error, place: &FileSpan) -> Error {
    show(error, std::slice::from_ref(place))
}

/// The place of the string literal `text` in `call`, or else all of `call`.
pub fn literal_in(call: &FileSpan, text: &str) -> FileSpan {
    let found = ['"', '\'']
        .iter()
        .find_map(|quote| call.source_span().find(&format!("{quote}{text}{quote}")));
    found.map_or_else(|| call.clone(), |start| part(call, start, text.len() + 2))
}

/// Adds the candidate that `typed` is closest to as the hint, or else a few of them.
pub fn with_choices<'a>(
    error: Error,
    typed: &str,
    what: &str,
    candidates: impl Iterator<Item = &'a str> + Clone,
) -> Error {
    const SHOWN: usize = 24;
    if let Some(similar) = suggest(typed, candidates.clone()) {
        return error.with_hint(format!("did you mean `{similar}`?"));
    }
    let names: Vec<_> = candidates.clone().take(SHOWN).map(|name| format!("`{name}`")).collect();
    let more = if candidates.count() > SHOWN { " and more" } else { "" };
    if names.is_empty() {
        error
    } else {
        error.with_hint(format!("{what} are {}{more}", names.join(", ")))
    }
}

fn attribute_in(call: &FileSpan, name: &str) -> FileSpan {
    let source = call.source_span();
    let is_keyword = |start: &usize| {
        !source[..*start].ends_with(|c: char| c.is_alphanumeric() || c == '_')
            && source[start + name.len()..].trim_start().starts_with('=')
    };
    let found = source.match_indices(name).map(|(start, _)| start).find(is_keyword);
    found.map_or_else(|| call.clone(), |start| part(call, start, name.len()))
}

fn part(whole: &FileSpan, start: usize, length: usize) -> FileSpan {
    let begin = whole.span.begin() + start as u32;
    whole.file.file_span(Span::new(begin, begin + length as u32))
}

/// Shows the first of `places`, and names the others as its callers.
fn show(error: Error, places: &[FileSpan]) -> Error {
    let Some((place, callers)) = places.split_first() else { return error };
    let mut output = excerpt(place);
    // The outermost callers say most: they lead to the target.
    for caller in &callers[callers.len().saturating_sub(MAX_CALLERS)..] {
        output += &format!("called from {}\n", position(caller));
    }
    error.context(position(place)).with_output(output)
}

/// `file:line:column`.
pub fn position(place: &FileSpan) -> String {
    let begin = place.resolve_span().begin;
    format!("{}:{}:{}", place.filename(), begin.line + 1, begin.column + 1)
}

/// Where an error is in one file. Lines and columns count from zero.
pub struct Location<'a> {
    pub line: u32,
    pub column: u32,
    pub width: u32,
    /// The error's message, without this position.
    pub message: &'a str,
}

/// Reads back where [`show`] said that `error` is, if that is in `file` or was called from there.
pub fn location_in<'a>(error: &'a Error, file: &str) -> Option<Location<'a>> {
    let read = |text: &'a str| {
        let mut parts = text.strip_prefix(file)?.strip_prefix(':')?.splitn(3, ':');
        let mut number = || parts.next()?.parse::<u32>().ok()?.checked_sub(1);
        let line = number()?;
        let column = number()?;
        Some(Location { line, column, width: 1, message: parts.next().unwrap_or("").trim_start() })
    };
    let mut shown = error.output.as_deref()?.lines().skip(1);
    let width = shown.next()?.matches('^').count() as u32;
    if let Some(own) = read(&error.message) {
        return Some(Location { width, ..own });
    }
    let caller = shown.find_map(|line| read(line.strip_prefix("called from ")?))?;
    Some(Location { message: &error.message, ..caller })
}

fn excerpt(place: &FileSpan) -> String {
    let span = place.resolve_span();
    let printable = |c: char| if c.is_control() { ' ' } else { c };
    let skipped = span.begin.column.saturating_sub(CONTEXT);
    let characters = place.file.source_line(span.begin.line).chars();
    let line: String = characters.skip(skipped).take(2 * CONTEXT).map(printable).collect();
    let start = span.begin.column - skipped;
    let length = line.chars().count();
    let is_one_line = span.end.line == span.begin.line;
    let end = if is_one_line { length.min(span.end.column - skipped) } else { length };
    let number = (span.begin.line + 1).to_string();
    let marks = "^".repeat(end.saturating_sub(start).max(1));
    format!("{number} | {line}\n{} | {}{marks}\n", " ".repeat(number.len()), " ".repeat(start))
}
