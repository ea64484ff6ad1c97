//! Registries that ask who we are.

use std::path::Path;
use std::process::Command;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hbuild_core::ErrorKind;
use hbuild_toolchains::{Fetcher, Settings};
use serde_json::{Value, json};

use crate::archives::tar;
use crate::bench::{Bench, fails, local, strings};
use crate::images::Images;
use crate::pull::{LOGIN, pull, request, saved, with_config};
use crate::registry::{REPOSITORY, Registry};
use crate::server::Server;

const HTPASSWD: &str = "me:$2b$04$mAgLGCbN3IERBALsCr53DuVokXYQ6ZfjX1LobJcoRxbVDYPK8VP2q\n";

/// A bench whose folder is also the storage of a registry, with one image.
fn stocked() -> Bench {
    let bench = Bench::new();
    let mut images = Images::oci();
    images.image("amd64", &[tar(&["a=1"]), tar(&["b=2"])]);
    Registry::start(bench.folder.path(), None).push(&images, "latest");
    bench
}

/// Only the right login for the right server pulls, and no secret is shown or kept.
fn check_logins(bench: &Bench, registry: &Registry) {
    let attempt = |config: Value| pull(bench, &with_config(bench, &config), &registry.request(""));
    let said = [
        fails(
            attempt(saved("other.invalid", LOGIN)),
            ErrorKind::Host,
            &["401", "no login is known", "docker login"],
        ),
        fails(
            attempt(saved(&registry.server, "me:hunter2")),
            ErrorKind::Host,
            &["401", "the login was refused"],
        ),
        fails(attempt(json!({"auths": "hunter2"})), ErrorKind::Host, &["config.json:1"]),
    ];
    assert_eq!(
        attempt(saved(&format!("https://{}/v1/", registry.server), LOGIN)).unwrap(),
        ["a=1", "b=2"]
    );
    let all = said.concat() + &bench.lock_text();
    for secret in
        ["hunter2", "wörd", &BASE64_STANDARD.encode("me:hunter2"), &BASE64_STANDARD.encode(LOGIN)]
    {
        assert!(!all.contains(secret), "{all}");
    }
}

#[test]
fn basic_authentication() {
    let bench = stocked();
    let users = bench.folder.path().join("htpasswd");
    std::fs::write(&users, HTPASSWD).unwrap();
    let registry = Registry::start(
        bench.folder.path(),
        Some(json!({"htpasswd": {"realm": "test", "path": users}})),
    );
    check_logins(&bench, &registry);

    let mirror = format!("http://me:p%40ss:wörd@{}/vendor", registry.server);
    let mirrors = [("registry.invalid".to_owned(), strings(&[&mirror]))].into();
    let fetcher = Fetcher::new(Settings { mirrors, ..local() });
    assert_eq!(pull(&Bench::new(), &fetcher, &request("registry.invalid/tools")).unwrap().len(), 2);
}

/// A token to pull with, signed by a new key whose certificate is left in `folder`.
fn signed_token(folder: &Path) -> String {
    let openssl = |args: &str| {
        let ended =
            Command::new("openssl").args(args.split(' ')).current_dir(folder).output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        ended.stdout
    };
    openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem");
    let certificate = BASE64_STANDARD.encode(openssl("x509 -in cert.pem -outform der"));
    let header = json!({"typ": "JWT", "alg": "RS256", "x5c": [certificate]});
    let claims = json!({
        "iss": "test", "aud": "the registry", "sub": "me", "nbf": 0, "exp": 1_u64 << 33,
        "access": [{"type": "repository", "name": REPOSITORY, "actions": ["pull"]}],
    });
    let text =
        [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    std::fs::write(folder.join("token"), &text).unwrap();
    format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(openssl("dgst -sha256 -sign key.pem token")))
}

#[test]
fn token_authentication() {
    let bench = stocked();
    let grant = json!({"token": signed_token(bench.folder.path())}).to_string();
    let service = Server::new(move |request| {
        match request.has(&format!("authorization: Basic {}", BASE64_STANDARD.encode(LOGIN))) {
            true => request.reply("200 OK", grant.as_bytes()),
            false => request.reply("401 Unauthorized", b""),
        }
    });
    let auth = json!({"token": {
        "realm": format!("{}/token", service.url), "service": "the registry", "issuer": "test",
        "rootcertbundle": bench.folder.path().join("cert.pem"),
    }});
    check_logins(&bench, &Registry::start(bench.folder.path(), Some(auth)));
    // Two were refused, and one token served for the manifest, the configuration and both layers.
    assert_eq!(
        service.requests(),
        ["/token?service=the%20registry&scope=repository:vendor/tools:pull"; 3]
    );
}
