//! Filters an editor's messages, since `starlark_lsp` never answers a request that it does not
//! know, and panics on a malformed message.

use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{
    self, DidChangeTextDocument, DidCloseTextDocument, DidOpenTextDocument, Notification as _,
};
use lsp_types::request::{self, Completion, GotoDefinition, HoverRequest, Request as _};

/// A connection that gets only the messages of `editor` that the server can take.
pub fn valid_messages(editor: Connection) -> Connection {
    let (filter, server) = Connection::memory();
    let answers = editor.sender.clone();
    std::thread::spawn(move || {
        for message in editor.receiver {
            let is_open = match &message {
                Message::Request(request) => match refusal(request) {
                    Some(refusal) => answers.send(refusal.into()).is_ok(),
                    None => filter.sender.send(message).is_ok(),
                },
                Message::Notification(note) if !is_valid(note) => true,
                _ => filter.sender.send(message).is_ok(),
            };
            if !is_open {
                break;
            }
        }
    });
    Connection { sender: editor.sender, receiver: server.receiver }
}

fn refusal(request: &Request) -> Option<Response> {
    fn fits<R: request::Request>(request: &Request) -> bool {
        request.clone().extract::<R::Params>(R::METHOD).is_ok()
    }
    let refuse = |code: ErrorCode, problem: &str| {
        let message = format!("`{}` {problem}", request.method);
        Some(Response::new_err(request.id.clone(), code as i32, message))
    };
    let is_valid = match request.method.as_str() {
        "initialize" | "shutdown" => true,
        Completion::METHOD => fits::<Completion>(request),
        GotoDefinition::METHOD => fits::<GotoDefinition>(request),
        HoverRequest::METHOD => fits::<HoverRequest>(request),
        "starlark/fileContents" => {
            let uri = request.params["uri"].as_str().unwrap_or_default();
            uri.starts_with("starlark:/") && uri.parse::<lsp_types::Uri>().is_ok()
        }
        _ => return refuse(ErrorCode::MethodNotFound, "is not supported"),
    };
    if is_valid { None } else { refuse(ErrorCode::InvalidParams, "has malformed parameters") }
}

fn is_valid(note: &Notification) -> bool {
    fn params<N: notification::Notification>(note: &Notification) -> Option<N::Params> {
        note.clone().extract(N::METHOD).ok()
    }
    match note.method.as_str() {
        DidOpenTextDocument::METHOD => params::<DidOpenTextDocument>(note).is_some(),
        DidChangeTextDocument::METHOD => params::<DidChangeTextDocument>(note)
            .is_some_and(|change| !change.content_changes.is_empty()),
        DidCloseTextDocument::METHOD => params::<DidCloseTextDocument>(note).is_some(),
        _ => true,
    }
}
