//! Finds the mistakes in a file that is being edited, by the same analysis as a build's.

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};
use lsp_types::{Diagnostic, DiagnosticSeverity, Position, Range};
use starlark::analysis::{AstModuleLint, EvalSeverity, Lint};
use starlark::syntax::AstModule;

use super::Document;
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

/// The error that a build would stop at if the document held `text`. It fails only if the
/// evaluation ran away.
pub fn evaluate(document: Document, text: String) -> Result<Option<Diagnostic>> {
    watchdog::supervise(move |activity| {
        let Document { root, options, path } = document;
        let evaluate = || {
            let workspace = Workspace::open(&root)?.with_draft(path.clone(), text.clone());
            let session = Session::for_reading(workspace, options, activity);
            match path::split(&path) {
                (package, BUILD_FILE) => {
                    let all = Pattern::Package(package.to_owned());
                    analysis::run(session, &prelude(), &[all]).map(drop)
                }
                _ => Loader::new(session, &prelude())?
                    .library(path.clone(), workspace::plain(&text))
                    .map(drop),
            }
        };
        Ok(evaluate().err().map(|error| diagnostic(&error, &path)))
    })
}

/// `error` at its place in `file`, or else at the top.
pub fn diagnostic(error: &Error, file: &str) -> Diagnostic {
    let ([line, column, width], message) =
        crate::diagnostic::place_in(error, file).unwrap_or(([0, 0, 1], &error.message));
    let range = Range::new(Position::new(line, column), Position::new(line, column + width));
    let hint = error.hint.as_ref().map(|hint| format!("\nhint: {hint}")).unwrap_or_default();
    Diagnostic {
        severity: Some(DiagnosticSeverity::ERROR),
        source: Some(SOURCE.to_owned()),
        ..Diagnostic::new_simple(range, format!("{message}{hint}"))
    }
}
