//! Finds the mistakes in a file that is being edited, by the same analysis as a build's.
//!
//! That runs in a child process. An evaluation that runs away cannot be stopped or freed within its
//! process, and an editor asks for one at each keystroke.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};
use lsp_types::{Diagnostic, DiagnosticSeverity, Position, Range};
use serde::{Deserialize, Serialize};
use starlark::analysis::{AstModuleLint, EvalSeverity, Lint};
use starlark::syntax::AstModule;

use super::Document;
use crate::diagnostic::{Location, location_in};
use crate::loader::Loader;
use crate::session::Session;
use crate::workspace::{self, BUILD_FILE, Workspace};
use crate::{Pattern, Services, analysis, prelude};

const SOURCE: &str = "hbuild";

pub fn lints(ast: &AstModule) -> Vec<Diagnostic> {
    let matters = |lint: &Lint| {
        !matches!(lint.severity, EvalSeverity::Disabled) || lint.short_name == "unused-load"
    };
    let warning = |lint: Lint| Diagnostic {
        severity: Some(DiagnosticSeverity::WARNING),
        source: Some(SOURCE.to_owned()),
        ..Diagnostic::new_simple(lint.location.resolve_span().into(), lint.problem)
    };
    ast.lint(None).into_iter().filter(matters).map(warning).collect()
}

/// The only argument of such a process. Its program must then call [`check_document`].
pub const CHECK_FLAG: &str = "--check-document";

/// The error that a build would stop at if `document` held `text`.
pub fn evaluate(document: &Document, text: &str) -> Option<Diagnostic> {
    let unchecked =
        |error: Error| Some(EditorError::of(&error.context("cannot check this file"), ""));
    ask(document, text).unwrap_or_else(unchecked).map(Diagnostic::from)
}

fn ask(document: &Document, text: &str) -> Result<Option<EditorError>> {
    let request = postcard::to_stdvec(&(document, text)).map_err(io::Error::other)?;
    let mut command = Command::new("/proc/self/exe");
    let mut child = command.arg(CHECK_FLAG).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    // If this fails, the child has ended, and its status says why.
    _ = child.stdin.take().map(|mut input| input.write_all(&request));
    let output = child.wait_with_output()?;
    postcard::from_bytes(&output.stdout)
        .map_err(|_| Error::host(format!("its evaluation ended with {}", output.status)))
}

/// Answers the language server's request, from standard input to standard output.
pub fn check_document() -> Result<()> {
    let mut request = Vec::new();
    io::stdin().read_to_end(&mut request)?;
    let (document, text): (Document, _) =
        postcard::from_bytes(&request).map_err(io::Error::other)?;
    let file = document.path.clone();
    let error = analyze(document, text).err().map(|error| EditorError::of(&error, &file));
    Ok(postcard::to_io(&error, io::stdout()).map_err(io::Error::other)?.flush()?)
}

/// The process should end after this, as the evaluation may have run away.
fn analyze(Document { root, options, path }: Document, text: String) -> Result<()> {
    let workspace = Workspace::open(&root)?.with_unsaved(path.clone(), text.clone());
    Session::run(workspace, options, Services::for_reading(), move |session| {
        if let (package, BUILD_FILE) = path::split(&path) {
            let all = Pattern::Package(package.to_owned());
            return analysis::run(session, &prelude(), &[all]).map(drop);
        }
        let text = workspace::decode(&path, text.as_bytes())?;
        Loader::new(session, &prelude())?.library(path, text).map(drop)
    })
}

/// An error as an editor shows it.
#[derive(Deserialize, Serialize)]
pub struct EditorError {
    range: Range,
    message: String,
}

impl EditorError {
    /// `error` at its place in `file`, or else at the top.
    pub fn of(error: &Error, file: &str) -> Self {
        let top = Location { line: 0, column: 0, width: 1, message: &error.message };
        let Location { line, column, width, message } = location_in(error, file).unwrap_or(top);
        let range = Range::new(Position::new(line, column), Position::new(line, column + width));
        let hint = error.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
        Self { range, message: format!("{message}{hint}") }
    }
}

impl From<EditorError> for Diagnostic {
    fn from(EditorError { range, message }: EditorError) -> Self {
        Self {
            severity: Some(DiagnosticSeverity::ERROR),
            source: Some(SOURCE.to_owned()),
            ..Self::new_simple(range, message)
        }
    }
}
