//! Tokens and TLS.

use reqwest::Method;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};

use crate::harness::*;

/// The last is the SHA-256 of `abc`. The file is as an editor on Windows would save it.
const TOKENS: &str = "\u{feff}[[token]]\r\nsecret = 'writer'\r\naccess = 'write'\r\n\
    [[token]]\r\nsecret = 'team'\r\naccess = 'write'\r\ninstances = ['a']\r\n\
    [[token]]\r\naccess = 'read'\r\n\
    sha256 = 'ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad'\r\n";

fn guarded() -> Server {
    let mut server = Server::stopped("--tokens tokens.toml");
    fs_err::write(server.path("tokens.toml"), TOKENS).unwrap();
    server.restart();
    server
}

/// The outcome of every call that reads, and of every call that writes.
async fn outcomes(client: &Client) -> ([Code; 6], [Code; 5]) {
    let digests = [client.digest(b"data")];
    let writes = [
        code(client.try_put(b"data").await),
        code(client.update(vec![(digests[0].clone(), b"data".into())], false).await),
        code(client.splice(&digests[0], &digests).await),
        code(client.progress(&client.name("uploads/id/blobs", &digests[0])).await),
        code(client.set_result("action", &Default::default()).await),
    ];
    let reads = [
        code(client.capabilities().await),
        code(client.missing(&digests).await),
        code(client.batch_read(&digests, false).await),
        code(client.get(&digests[0]).await),
        code(client.split(&digests[0]).await),
        code(client.result("action").await),
    ];
    (reads, writes)
}

#[tokio::test]
async fn a_token_allows_only_its_access_to_its_instances() {
    use Code::{Ok, PermissionDenied as Denied, Unauthenticated};
    let server = guarded();
    let client = server.client();
    for (client, read, write) in [
        (client.token("writer"), Ok, Ok),
        (client.token("abc"), Ok, Denied),
        (client.token("team").instance("a"), Ok, Ok),
        (client.token("team"), Denied, Denied),
        (client.token("team").instance("a/b"), Denied, Denied),
        (client.token("mistyped-secret"), Unauthenticated, Unauthenticated),
        (client.clone(), Unauthenticated, Unauthenticated),
    ] {
        assert_eq!(outcomes(&client).await, ([read; 6], [write; 5]));
    }
    for (token, enabled) in [("writer", true), ("abc", false)] {
        let offered = client.token(token).capabilities().await.unwrap();
        assert_eq!(offered.action_cache_update_capabilities.unwrap().update_enabled, enabled);
    }
    assert_eq!(server.log(), "");
}

#[tokio::test]
async fn http_takes_a_token_as_bearer_or_password() {
    let server = guarded();
    let value = format!("/a/ac/{}", "0".repeat(64));
    for (method, path, secret, expected) in [
        (Method::PUT, &*value, "team", 200),
        (Method::GET, &value, "abc", 200),
        (Method::PUT, &value, "abc", 403),
        (Method::DELETE, &value, "abc", 403),
        (Method::GET, &value[2..], "team", 403),
        (Method::GET, &value, "wrong", 401),
        (Method::GET, "/metrics", "abc", 200),
        (Method::GET, "/metrics", "team", 403),
        (Method::GET, "/", "team", 403),
    ] {
        let request = || server.request(method.clone(), path);
        for request in [request().bearer_auth(secret), request().basic_auth("any", Some(secret))] {
            assert_eq!(
                request.send().await.unwrap().status(),
                expected,
                "{method} {path} {secret}"
            );
        }
    }
    let anonymous = server.request(Method::GET, "/").send().await.unwrap();
    assert_eq!(anonymous.status(), 401);
    assert!(anonymous.headers().contains_key("www-authenticate"));
    assert_eq!(server.get("/health").await.0, 200);
}

#[tokio::test]
async fn a_web_page_can_neither_write_nor_read() {
    let server = Server::start("--allow-host Cache.example");
    let value = format!("/ac/{}", "0".repeat(64));
    let call = "/build.bazel.remote.execution.v2.ActionCache/UpdateActionResult";
    let status = async |method, path: &str, headers: &[(&str, &str)]| {
        let request = server.request(method, path).body("forged");
        let request =
            headers.iter().fold(request, |request, (name, it)| request.header(*name, *it));
        request.send().await.unwrap().status()
    };
    let grpc = ("content-type", "application/grpc");
    for page in [
        ("origin", "https://page.example"),
        ("origin", "http://localhost:8000"),
        ("origin", "null"),
        ("host", "page.example:9092"),
        ("host", "localhost.page.example"),
        ("host", "127.0.0.1.page.example"),
    ] {
        for method in [Method::PUT, Method::DELETE, Method::GET, Method::OPTIONS] {
            assert_eq!(status(method, &value, &[page]).await, 403, "{page:?}");
        }
        let reply = server.request(Method::POST, call).header(page.0, page.1);
        let reply = reply.header(grpc.0, grpc.1).send().await.unwrap();
        assert_eq!(reply.headers()["grpc-status"], "7", "{page:?}");
    }
    assert_eq!(server.metric("entries").await, 0);

    for host in ["localhost:1", "LOCALHOST.", "a.localhost", "[::1]:9092", "cache.example:80"] {
        assert_eq!(status(Method::PUT, &value, &[("host", host)]).await, 200, "{host}");
    }
    let endpoint = Channel::from_shared(format!("http://{}", server.address)).unwrap();
    let aliased = endpoint.origin("http://alias.example".parse().unwrap());
    Client::new(aliased.connect_lazy()).put(b"data").await;
}

#[tokio::test]
async fn a_token_serves_under_any_name_but_not_for_a_web_page() {
    let server = guarded();
    for (name, expected) in [("host", 200), ("origin", 403)] {
        let request = server.request(Method::GET, "/metrics").header(name, "cache.example");
        assert_eq!(request.bearer_auth("abc").send().await.unwrap().status(), expected);
    }
}

#[test]
fn a_bad_tokens_file_is_explained_without_its_secrets() {
    let server = Server::stopped("--tokens tokens.toml");
    for (text, words) in [
        ("[[token]]\nsecret = hunter2\n", "line 2"),
        ("[[token]]\nsecret = 'x'\naccess = 'hunter2'\n", "line 3"),
        ("[[token]]\nsecret = 'x'\naccess = 'read'\nhunter2 = 1\n", "line 4"),
        ("[[token]]\nsha256 = 'hunter2'\naccess = 'read'\n", "64 hexadecimal"),
        ("[[token]]\nsecret = ''\naccess = 'read'\n", "empty secret"),
        ("[[token]]\naccess = 'read'\n", "exactly one"),
        (&"[[token]]\nsecret = 'hunter2'\naccess = 'read'\n".repeat(2), "token 2 repeats"),
        ("", "no token"),
    ] {
        fs_err::write(server.path("tokens.toml"), text).unwrap();
        assert!(!assert_refused(&server, 2, words).contains("hunter2"));
    }
}

#[test]
fn listening_beyond_loopback_needs_tokens_or_consent() {
    let mut server = Server::stopped("");
    // In a network of its own, which nothing can reach.
    server.wrapper = vec!["unshare".into(), "-Urn".into()];
    server.address = "0.0.0.0:0".into();
    assert_refused(&server, 2, "--allow-unauthenticated");
    server.flags = vec!["--allow-unauthenticated".into()];
    server.restart();
    fs_err::write(server.path("tokens.toml"), TOKENS).unwrap();
    server.flags = vec!["--tokens=tokens.toml".into()];
    server.restart();
    assert!(server.log().contains("in the clear"));
}

#[tokio::test]
async fn tls_serves_grpc_and_http_and_nothing_in_the_clear() {
    let mut server = Server::stopped("--tls-cert cert.pem --tls-key key.pem");
    let generate = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let identity = generate();
    let other = generate();
    fs_err::write(server.path("cert.pem"), identity.cert.pem()).unwrap();
    fs_err::write(server.path("key.pem"), other.signing_key.serialize_pem()).unwrap();
    assert_refused(&server, 2, "cannot use the certificate");
    fs_err::write(server.path("key.pem"), identity.signing_key.serialize_pem()).unwrap();
    server.restart();
    assert!(server.request(Method::GET, "/health").send().await.is_err());

    let url = format!("https://{}", server.address);
    let trust = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(identity.cert.pem()));
    let endpoint = Channel::from_shared(url.clone()).unwrap().tls_config(trust).unwrap();
    let data = noise(0, 3 * MIB);
    let digest = Client::new(endpoint.connect_lazy()).put(&data).await;
    let trust = reqwest::Certificate::from_der(identity.cert.der()).unwrap();
    let browser = reqwest::Client::builder().no_proxy().tls_certs_only([trust]).build().unwrap();
    let response = browser.get(format!("{url}/cas/{}", digest.hash)).send().await.unwrap();
    assert!(response.bytes().await.unwrap() == data);
}
