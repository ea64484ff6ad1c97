//! Mock registries: where passwords and tokens may go, and what a registry cannot alter.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use hbuild_core::ErrorKind;
use hbuild_toolchains::Fetcher;
use serde_json::json;

use super::images::{Images, digest_of};
use super::pull::{LOGIN, pull, request, saved, with_config};
use crate::archives::tar;
use crate::bench::{Bench, fails, local};
use crate::server::Server;

#[test]
fn tokens_are_renewed_and_never_follow_a_redirect_to_another_server() {
    let mut images = Images::docker();
    let image = images.image("amd64", &[tar(&["a=1"])]);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let headers = seen.clone();
    let issued = Arc::new(AtomicUsize::new(0));
    let storage = Server::new(move |request| {
        headers.lock().unwrap().extend(request.headers.clone());
        let found = images
            .blobs
            .iter()
            .find(|(descriptor, _)| request.path.ends_with(digest_of(descriptor)));
        request.reply("200 OK", &found.unwrap().1);
    });
    // Each token is good for one request.
    let valid = issued.clone();
    let elsewhere = storage.url.clone();
    let registry = Server::new(move |request| {
        let token = format!("t{}", valid.load(Ordering::SeqCst));
        if request.path.starts_with("/token") {
            request.reply("200 OK", json!({"access_token": token}).to_string().as_bytes());
        } else if request.has(&format!("authorization: Bearer {token}")) {
            valid.fetch_add(1, Ordering::SeqCst);
            request.reply(&format!("307 Moved\r\nLocation: {elsewhere}{}", request.path), b"");
        } else {
            let realm = format!("http://{}/token", request.stream.local_addr().unwrap());
            request.reply(
                &format!(
                    "401 No\r\nWWW-Authenticate: bearer scope=\"a:pull,push\", realm=\"{realm}\""
                ),
                b"",
            );
        }
    });
    let bench = Bench::new();
    let server = registry.url.trim_start_matches("http://");
    let name = format!("{server}/a@{}", digest_of(&image));
    assert_eq!(
        pull(&bench, &with_config(&bench, &saved(server, LOGIN)), &request(&name)).unwrap(),
        ["a=1"]
    );
    assert_eq!((issued.load(Ordering::SeqCst), storage.requests().len()), (3, 3));
    assert!(!seen.lock().unwrap().iter().any(|header| header.starts_with("authorization")));
}

#[test]
fn a_password_goes_to_no_token_service_that_is_unencrypted_or_forbidden() {
    for (realm, why) in [
        ("http://tokens.invalid/", "plain HTTP"),
        ("https://tokens.invalid/", "--mirrors-only"),
        ("file:///token", "no valid token service"),
    ] {
        let registry = Server::new(move |request| {
            request.reply(&format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{realm}\""), b"");
        });
        let bench = Bench::new();
        let server = registry.url.trim_start_matches("http://");
        let fetcher = with_config(&bench, &saved(server, LOGIN));
        fails(pull(&bench, &fetcher, &request(&format!("{server}/a"))), ErrorKind::Host, &[why]);
    }
}

#[test]
fn a_registry_cannot_change_what_a_digest_names() {
    let mut images = Images::oci();
    let image = images.image("amd64", &[tar(&["a=1"])]);
    for (victim, _) in &images.blobs {
        let blobs = images.blobs.clone();
        let victim = victim.clone();
        let server = Server::new(move |request| {
            let found =
                blobs.iter().find(|(descriptor, _)| request.path.ends_with(digest_of(descriptor)));
            let (descriptor, data) = found.unwrap();
            request.reply(
                "200 OK",
                &[&data[..], if *descriptor == victim { &b" "[..] } else { b"" }].concat(),
            );
        });
        let name = format!("{}/a@{}", server.url.trim_start_matches("http://"), digest_of(&image));
        fails(
            pull(&Bench::new(), &Fetcher::new(local()), &request(&name)),
            ErrorKind::Host,
            &["wrong content"],
        );
    }
}
