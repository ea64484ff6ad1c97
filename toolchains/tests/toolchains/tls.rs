//! HTTPS: whose certificates count, and that no server can turn a download to plain HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;

use hbuild_core::ErrorKind::Host;
use hbuild_toolchains::{Fetcher, git};
use serde_json::json;

use crate::bench::{Bench, fails, local, strings};
use crate::download::{TEXT, get, good, mirrors};
use crate::git::commit;
use crate::oci::pull::{pull, request};
use crate::repository::sha256;

/// Answers every request over TLS with `status` and `body`. Returns its URL and its self-signed
/// certificate.
fn serve(status: String, body: String) -> (String, String) {
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let provider = rustls::crypto::ring::default_provider();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut subject = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    subject.distinguished_name.push(rcgen::DnType::CommonName, address.to_string());
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = subject.self_signed(&key).unwrap();
    let key = key.serialize_der().try_into().unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider.into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate.der().clone()], key).unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(session, socket);
            if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|it| it.is_empty()) {
                let head = format!("Connection: close\r\nContent-Length: {}", body.len());
                write!(stream, "HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").unwrap();
                // Closing with a request's body unread would reset the connection.
                let _ = std::io::copy(&mut stream, &mut std::io::sink());
            }
        }
    });
    (format!("https://{address}/a"), certificate.pem())
}

fn good_with_tls() -> (String, String) {
    serve("200 OK".to_owned(), TEXT.to_owned())
}

/// Runs the test `name` again, with these variables and only these trusted authorities.
fn run_again(name: &str, authorities: &str, variables: &[(&str, &str)]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, authorities).unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", name])
        .envs(variables.iter().copied())
        .envs(["SSL_CERT_FILE", "GIT_SSL_CAINFO"].map(|name| (name, file.path())))
        .env_remove("SSL_CERT_DIR")
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.contains("ok. 1 passed"), "{variables:?}: {said}");
}

/// Runs itself again with each set of trusted authorities.
#[test]
fn https_needs_a_trusted_certificate_and_http_needs_none() {
    if let Ok(url) = std::env::var("TLS_TEST_URL") {
        match std::env::var("TLS_TEST_TRUSTS").unwrap().as_str() {
            "server" => assert_eq!(get(local(), &[&url]).unwrap(), TEXT),
            "none" => _ = fails(get(local(), &[&url]), Host, &["install the package ca-certif"]),
            _ => _ = fails(get(local(), &[&url]), Host, &["certificate", "SSL_CERT_FILE"]),
        }
        assert_eq!(get(local(), &[&good().url]).unwrap(), TEXT);
        return;
    }
    let (url, certificate) = good_with_tls();
    for (trusts, pem) in
        [("server", certificate), ("other", good_with_tls().1), ("none", String::new())]
    {
        let name = "tls::https_needs_a_trusted_certificate_and_http_needs_none";
        run_again(name, &pem, &[("TLS_TEST_URL", &url), ("TLS_TEST_TRUSTS", trusts)]);
    }
}

#[test]
fn nothing_follows_https_to_http() {
    if let Ok(urls) = std::env::var("TLS_TEST_URLS") {
        let [redirects, registry, lfs] = urls.split(' ').collect::<Vec<_>>()[..] else {
            panic!("three URLs are expected")
        };
        let refused = &["not encrypted"];
        let bench = Bench::new();
        let fetch_commit = |settings, url: &str, commit: &str| {
            bench.run(git(&Fetcher::new(settings), strings(&[url]), commit, false, false)?, &[])
        };
        fails(get(local(), &[redirects]), Host, refused);
        // git follows no redirect at all from a loopback server that is not a mirror.
        let mirror = mirrors(&[("m", redirects)]);
        fails(fetch_commit(mirror, "mirror://m/b", &"1".repeat(40)), Host, refused);

        let settings = mirrors(&[("registry.invalid", registry)]);
        fails(pull(&bench, &Fetcher::new(settings), &request("registry.invalid/b")), Host, refused);

        let folder = bench.folder.path().join("repository");
        let version = "version https://git-lfs.github.com/spec/v1";
        let pointer = format!("big={version}\noid sha256:{}\nsize 10\n", sha256(TEXT));
        let config = format!(".lfsconfig=[lfs]\nurl = {lfs}");
        let head = commit(&folder, &[".gitattributes=big filter=lfs", &config, &pointer]);
        fails(fetch_commit(local(), folder.to_str().unwrap(), &head), Host, refused);
        return;
    }
    let plain = good();
    let url = &plain.url;
    let link = json!({"objects": [{"actions": {"download": {"href": url}}}]});
    let (urls, certificates): (Vec<_>, String) = [
        serve(format!("302 Found\r\nLocation: {url}"), String::new()),
        serve(format!("401 No\r\nWWW-Authenticate: Bearer realm=\"{url}\""), String::new()),
        serve("200 OK".to_owned(), link.to_string()),
    ]
    .into_iter()
    .unzip();
    let variables = [("TLS_TEST_URLS", &*urls.join(" "))];
    run_again("tls::nothing_follows_https_to_http", &certificates, &variables);
    assert!(plain.requests().is_empty());
}
