//! The HTTP side: `[/INSTANCE]/ac/HASH` and `[/INSTANCE]/cas/HASH`, metrics and the status page.

mod page;

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{self, HeaderValue};
use http::{Method, Request, StatusCode};
use tonic::{Code, Result, Status};

use crate::auth::{Access, Grant};
use crate::cache::Cache;
use crate::digest::{Digest, Function, Hash, Scope, parse_hash};
use crate::store::{Blob, Store};
use crate::transfer::{self, Target, Upload};

const METRICS_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Results,
    Blobs,
}

pub async fn handle(cache: &Arc<Cache>, grant: Grant, request: Request<Body>) -> Result<Response> {
    let (head, body) = request.into_parts();
    let reading = matches!(head.method, Method::GET | Method::HEAD);
    if let path @ ("/" | "/metrics") = head.uri.path() {
        if !reading {
            return Ok(not_allowed("GET, HEAD"));
        }
        grant.see_statistics()?;
        cache.store.update_metrics();
        let (kind, text) = match path {
            "/" => ("text/html; charset=utf-8", page::render(&cache.metrics)),
            _ => (METRICS_TYPE, cache.metrics.encode()),
        };
        return Ok(([(header::CONTENT_TYPE, kind)], text).into_response());
    }
    let (instance, table, hash) = parse_path(head.uri.path())?;
    let scope = grant.enter(&instance, if reading { Access::Read } else { Access::Write })?;
    match (&head.method, table) {
        (&Method::GET | &Method::HEAD, _) => {
            get(cache, scope, table, hash, head.method == Method::GET).await
        }
        (&Method::PUT, Table::Blobs) => put(cache, scope, Target::Hash(hash), body).await,
        (&Method::PUT, Table::Results) => put(cache, scope, Target::Value(hash), body).await,
        (&Method::DELETE, Table::Results) => {
            cache.run(move |store| delete(store, scope, hash)).await
        }
        (_, Table::Results) => Ok(not_allowed("GET, HEAD, PUT, DELETE")),
        (_, Table::Blobs) => Ok(not_allowed("GET, HEAD, PUT")),
    }
}

fn parse_path(path: &str) -> Result<(String, Table, Hash)> {
    let mut segments = path.rsplitn(3, '/');
    let hash = segments.next().unwrap_or_default();
    let table = match segments.next() {
        Some("ac") => Table::Results,
        Some("cas") => Table::Blobs,
        _ => {
            return Err(Status::not_found(
                "paths are [/INSTANCE]/ac/HASH and [/INSTANCE]/cas/HASH",
            ));
        }
    };
    let instance = segments.next().unwrap_or_default().trim_matches('/');
    let instance = percent_encoding::percent_decode_str(instance).decode_utf8();
    let instance = instance.map_err(|_| Status::invalid_argument("an instance name is UTF-8"))?;
    Ok((instance.into(), table, parse_hash(hash)?))
}

async fn get(
    cache: &Arc<Cache>,
    scope: Scope,
    table: Table,
    hash: Hash,
    with_body: bool,
) -> Result<Response> {
    let job = cache.run(move |store| match table {
        Table::Results => store.value(scope, hash),
        Table::Blobs => find_blob(store, scope, hash),
    });
    let blob = job.await?;
    if table == Table::Blobs && with_body {
        if blob.is_some() { &cache.metrics.blob_hits } else { &cache.metrics.blob_misses }.inc();
    }
    let blob = blob.ok_or_else(|| Status::not_found("not in the cache"))?;
    let size = blob.size;
    let mut body = Body::empty();
    if with_body {
        let mut data = transfer::download(cache.clone(), blob, 0..size, false).await;
        // Damage to the first piece can still be answered as a miss.
        let first = data.try_next().await?;
        body = Body::from_stream(stream::iter(first.map(Ok)).chain(data));
    }
    let kind = HeaderValue::from_static("application/octet-stream");
    Ok(([(header::CONTENT_TYPE, kind), (header::CONTENT_LENGTH, size.into())], body)
        .into_response())
}

/// The path does not say which function made the hash.
fn find_blob(store: &Store, scope: Scope, hash: Hash) -> Result<Option<Blob>> {
    let mut lookup = store.lookup();
    for function in Function::ALL {
        let empty = lookup.blob(scope, Digest { function, hash, size: 0 })?;
        if let Some(blob) = empty.or(lookup.find(scope.blob(function, hash))?) {
            return Ok(Some(blob));
        }
    }
    Ok(None)
}

async fn put(cache: &Arc<Cache>, scope: Scope, target: Target, body: Body) -> Result<Response> {
    let too_large = |size| {
        let status = cache.check_size(size).err()?;
        Some((StatusCode::PAYLOAD_TOO_LARGE, format!("{}\n", status.message())).into_response())
    };
    let length = http_body::Body::size_hint(&body).exact();
    if let Some(refusal) = length.and_then(too_large) {
        return Ok(refusal);
    }
    let _permit = cache.permits.stream(length.unwrap_or(u64::MAX)).await;
    let mut upload = Upload::new(cache.clone(), scope, target);
    let mut body = body.into_data_stream();
    while let Some(data) = body.next().await {
        let data =
            data.map_err(|_| Status::invalid_argument("the body stalled or was cut short"))?;
        if let Some(refusal) = too_large(upload.received() + data.len() as u64) {
            return Ok(refusal);
        }
        cache.metrics.received_bytes.inc_by(data.len() as u64);
        upload.write(&data).await?;
    }
    upload.finish().await?;
    Ok(StatusCode::OK.into_response())
}

fn delete(store: &Store, scope: Scope, action: Hash) -> Result<Response> {
    let mut found = false;
    for function in [None, Some(Function::Sha256), Some(Function::Blake3)] {
        found |= store.remove(&scope.result(function, action))?;
    }
    Ok(if found { StatusCode::OK } else { StatusCode::NOT_FOUND }.into_response())
}

fn not_allowed(methods: &'static str) -> Response {
    (StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, methods)]).into_response()
}

/// An error as plain text.
pub fn refuse(status: &Status) -> Response {
    let code = match status.code() {
        Code::NotFound | Code::DataLoss => StatusCode::NOT_FOUND,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::ResourceExhausted => StatusCode::INSUFFICIENT_STORAGE,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"hbuild-cache\"")];
    let challenge = (code == StatusCode::UNAUTHORIZED).then_some(challenge);
    (code, challenge, format!("{}\n", status.message())).into_response()
}
