//! Evaluates a document in a process of its own.
//!
//! An evaluation that runs away cannot be stopped or freed within its process, and an editor asks
//! for one at each keystroke.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};

use hbuild_core::{Error, Result};
use lsp_types::Diagnostic;

use super::Document;
use super::check::{self, EditorError};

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
    let (document, text) = postcard::from_bytes(&request).map_err(io::Error::other)?;
    postcard::to_io(&check::evaluate(document, text), io::stdout())
        .map_err(io::Error::other)?
        .flush()?;
    Ok(())
}
