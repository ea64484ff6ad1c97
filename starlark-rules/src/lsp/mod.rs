//! A language server for `BUILD` and `.star` files, on standard input and output.
//!
//! Each file belongs to the workspace around it, whatever folder the editor has open.

mod check;
mod filter;

use std::path::{Path, PathBuf};

use hbuild_core::tree::path;
use hbuild_core::{Error, Result, text};
use lsp_server::Connection;
use serde::{Deserialize, Serialize};
use starlark::analysis::find_call_name::AstModuleFindCallName;
use starlark::docs::DocModule;
use starlark::syntax::AstModule;
use starlark_lsp::server::{
    LspContext, LspEvalResult, LspUri, StringLiteralResult, server_with_connection,
};

use self::check::EditorError;
pub use self::check::{CHECK_FLAG, check_document};
use crate::label::join;
use crate::workspace::{self, BUILD_FILE, Workspace};
use crate::{BuildOptions, Label, loader, prelude, reference, syntax};

/// The parser recurses once for each level of an expression.
const STACK_SIZE: usize = 256 << 20;

/// What the server needs of the program that runs it.
pub trait Host: Send + 'static {
    /// The root of the workspace around `folder`, and its options.
    fn workspace(&self, folder: &Path) -> Result<(PathBuf, BuildOptions)>;
}

/// Serves one editor, until it says `exit` or closes the input.
pub fn serve(host: impl Host) -> Result<()> {
    let server = Server { host, names: reference::names()? };
    let (editor, streams) = Connection::stdio();
    let connection = filter::valid_messages(editor);
    let thread = std::thread::Builder::new().stack_size(STACK_SIZE);
    let served = thread.spawn(move || server_with_connection(connection, server))?.join();
    let refused = |cause: &dyn std::fmt::Display| {
        Error::input(format!("the input is not the Language Server Protocol: {cause}"))
            .with_hint("have an editor start `hbuild lsp`")
    };
    served.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(|it| refused(&it))?;
    streams.join().map_err(|cause| refused(&cause))
}

struct Server<H> {
    host: H,
    names: DocModule,
}

/// A file in its workspace.
#[derive(Deserialize, Serialize)]
struct Document {
    root: PathBuf,
    options: BuildOptions,
    path: String,
}

impl Document {
    fn folder(&self) -> &str {
        path::split(&self.path).0
    }

    fn uri_of(&self, path: &str) -> LspUri {
        LspUri::File(self.root.join(text::decode(path)))
    }
}

impl<H: Host> Server<H> {
    fn document(&self, uri: &LspUri) -> Result<Document> {
        let (LspUri::File(_), Some(folder), Some(name)) =
            (uri, uri.path().parent(), uri.path().file_name())
        else {
            return Err(Error::input(format!("{uri} is not a file")));
        };
        let (root, options) = self.host.workspace(folder)?;
        let file = fs_err::canonicalize(folder)?.join(name);
        let path = text::encode(file.strip_prefix(&root).unwrap_or(&file));
        Ok(Document { root, options, path })
    }
}

fn parse(uri: &LspUri, text: &str) -> Result<AstModule> {
    let path = text::encode(uri.path());
    syntax::parse(&path, workspace::decode(&path, text.as_bytes())?)
}

impl<H: Host> LspContext for Server<H> {
    fn parse_file_with_contents(&self, uri: &LspUri, text: String) -> LspEvalResult {
        let ast = match parse(uri, &text) {
            Ok(ast) => ast,
            Err(error) => {
                let diagnostics = vec![EditorError::of(&error, &text::encode(uri.path())).into()];
                return LspEvalResult { diagnostics, ast: None };
            }
        };
        let mut diagnostics = check::lints(&ast);
        match self.document(uri) {
            Ok(document) => diagnostics.extend(check::evaluate(&document, &text)),
            Err(error) if matches!(uri, LspUri::File(_)) => {
                diagnostics.push(EditorError::of(&error, "").into());
            }
            Err(_) => {}
        }
        LspEvalResult { diagnostics, ast: Some(ast) }
    }

    /// A file that is only looked into needs no diagnostics.
    fn parse_file(&self, uri: &LspUri) -> Result<Option<LspEvalResult>, String> {
        let ast = self.get_load_contents(uri)?.map(|text| parse(uri, &text).ok());
        Ok(ast.map(|ast| LspEvalResult { diagnostics: Vec::new(), ast }))
    }

    fn resolve_load(&self, text: &str, from: &LspUri, _: Option<&Path>) -> Result<LspUri, String> {
        let document = self.document(from).map_err(|error| error.to_string())?;
        let path = loader::locate(document.folder(), text).map_err(|error| error.to_string())?;
        Ok(document.uri_of(&path))
    }

    fn render_as_load(
        &self,
        target: &LspUri,
        from: &LspUri,
        _: Option<&Path>,
    ) -> Result<String, String> {
        let [target, from] = [target, from].map(|uri| self.document(uri).ok());
        match target.zip(from) {
            Some((target, from)) if target.root == from.root && target.path.ends_with(".star") => {
                let (folder, name) = path::split(&target.path);
                let is_beside = folder == from.folder();
                Ok(if is_beside { format!(":{name}") } else { format!("//{folder}:{name}") })
            }
            _ => Err("only a `.star` file of the same workspace can be loaded".to_owned()),
        }
    }

    fn resolve_string_literal(
        &self,
        literal: &str,
        from: &LspUri,
        _: Option<&Path>,
    ) -> Result<Option<StringLiteralResult>, String> {
        let document = self.document(from).map_err(|error| error.to_string())?;
        let Ok(path) = loader::locate(document.folder(), literal) else { return Ok(None) };
        let uri = document.uri_of(&path);
        if uri.path().is_file() {
            return Ok(Some(StringLiteralResult { uri, location_finder: None }));
        }
        let is_label = literal.starts_with("//") || literal.starts_with(':');
        let label = Label::parse(literal, document.folder()).ok().filter(|_| is_label);
        Ok(label.map(|label| StringLiteralResult {
            uri: document.uri_of(&join(label.package(), BUILD_FILE)),
            location_finder: Some(Box::new(move |ast| {
                Ok(ast.find_function_call_with_name(label.name()))
            })),
        }))
    }

    fn get_load_contents(&self, uri: &LspUri) -> Result<Option<String>, String> {
        if let LspUri::Starlark(path) = uri {
            let name = path.strip_prefix(prelude::FOLDER).unwrap_or(path);
            let file = prelude().into_iter().find(|file| name == Path::new(&file.name));
            return Ok(file.map(|file| file.source));
        }
        let read = |it: Document| Workspace::open(&it.root)?.read_text(&it.path);
        Ok(self.document(uri).and_then(read).ok())
    }

    fn get_environment(&self, _: &LspUri) -> DocModule {
        self.names.clone()
    }

    fn get_uri_for_global_symbol(&self, _: &LspUri, name: &str) -> Result<Option<LspUri>, String> {
        let file = prelude().into_iter().find(|file| file.public.iter().any(|it| it == name));
        Ok(file.map(|file| LspUri::Starlark(Path::new(prelude::FOLDER).join(file.name))))
    }
}
