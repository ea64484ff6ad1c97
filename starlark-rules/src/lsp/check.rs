//! Finds the mistakes in a file that is being edited, by the same analysis as a build's.

use hbuild_core::Error;
use hbuild_core::tree::path;
use lsp_types::{Diagnostic, DiagnosticSeverity, Position, Range};
use serde::{Deserialize, Serialize};
use starlark::analysis::{AstModuleLint, EvalSeverity, Lint};
use starlark::syntax::AstModule;

use super::Document;
use crate::diagnostic::{Location, location_in};
use crate::loader::Loader;
use crate::session::Session;
use crate::workspace::{self, BUILD_FILE, Workspace};
use crate::{Pattern, analysis, prelude, watchdog};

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

/// The error that a build would stop at if the document held `text`. The process should then end,
/// as the evaluation may have run away.
pub fn evaluate(document: Document, text: String) -> Option<EditorError> {
    let Document { root, options, path } = document;
    let file = path.clone();
    let outcome = watchdog::supervise(move |activity| {
        let workspace = Workspace::open(&root)?.with_unsaved(path.clone(), text.clone());
        let session = Session::for_reading(workspace, options, activity);
        match path::split(&path) {
            (package, BUILD_FILE) => {
                let all = Pattern::Package(package.to_owned());
                analysis::run(session, &prelude(), &[all]).map(drop)
            }
            _ => {
                let text = workspace::decode(&path, text.as_bytes())?;
                Loader::new(session, &prelude())?.library(path, text).map(drop)
            }
        }
    });
    outcome.err().map(|error| EditorError::of(&error, &file))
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
