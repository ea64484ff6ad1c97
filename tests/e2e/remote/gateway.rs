//! A real nginx that wants a client certificate, a login and a header: as a WebDAV cache of its own,
//! and as a gateway to a gRPC server.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use rcgen::generate_simple_self_signed;

use super::objects::Runners;
use super::peers::tool;
use super::{Cache, UNIQUE};
use crate::harness::Workspace;

const PASSWORD: &str = "password-7d1c9e";
const API_KEY: &str = "key-3f8a21c4";

/// Starts nginx with `location` as its only one. `protocol` is `http2`, or empty.
fn nginx(ws: &Workspace, protocol: &str, location: &str) -> Cache {
    for name in ["server", "client", "stranger"] {
        let names = ["127.0.0.1", "cache.invalid"].map(str::to_owned);
        let identity = generate_simple_self_signed(names).unwrap();
        ws.write(format!("../{name}.pem"), identity.cert.pem());
        ws.write(format!("../{name}.key"), identity.signing_key.serialize_pem());
    }
    ws.write("../users", format!("ci:{{PLAIN}}{PASSWORD}\n"));
    let root = ws.outside("");
    Cache::launch(ws, tool("nginx"), |command, _, address| {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = temporary.map(|kind| format!("{kind}_temp_path nginx-temp;")).concat();
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1024; }}
            http {{ access_log off; client_max_body_size 0; {temporary}
            server {{
                listen {address} ssl {protocol};
                ssl_certificate server.pem; ssl_certificate_key server.key;
                ssl_client_certificate client.pem; ssl_verify_client on;
                auth_basic cache; auth_basic_user_file users;
                if ($http_x_api_key != {API_KEY}) {{ return 403; }}
                location / {{ {location} }}
            }} }}"
        );
        // Started by root, it would hand its temporary folder to nobody.
        let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
        ws.write("../nginx.conf", format!("{user} {settings}"));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(root);
    })
}

fn admitted<'a>(ws: &'a Workspace, url: &str) -> Runners<'a> {
    let env = [
        ("HBUILD_REMOTE", url),
        ("HBUILD_REMOTE_CA", "../server.pem"),
        ("HBUILD_REMOTE_CERT", "../client.pem"),
        ("HBUILD_REMOTE_KEY", &ws.read("../client.key")),
        ("HBUILD_REMOTE_LOGIN", &format!("ci:{PASSWORD}")),
        ("HBUILD_REMOTE_HEADERS", &format!("x-api-key={API_KEY}")),
    ];
    Runners { ws, env: env.map(|(name, value)| (name, value.to_owned())).into() }
}

/// The URL of a proxy that tunnels to `port` on loopback, whichever host is asked for.
fn tunnelling_proxy(port: u16) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let lines = BufReader::new(&near).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let _ = near.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
            let back = (far.try_clone().unwrap(), near.try_clone().unwrap());
            for (mut from, mut to) in [(near, far), back] {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    url
}

/// Each credential is needed, none is written anywhere, and all of them pass through a proxy.
fn assert_guarded(runners: &Runners, gateway: &Cache) {
    let ws = runners.ws;
    ws.genrule("x", &[], UNIQUE);
    let written = runners.with("HBUILD_LOG", "trace").build("writer", ":x", 0);
    let without_certificate = runners.with("HBUILD_REMOTE_CERT", "").with("HBUILD_REMOTE_KEY", "");
    for (name, refused, phrase) in [
        ("login", runners.with("HBUILD_REMOTE_LOGIN", "ci:mistyped"), "HBUILD_REMOTE_LOGIN"),
        ("header", runners.with("HBUILD_REMOTE_HEADERS", ""), "refused the login"),
        ("certificate", without_certificate, "400"),
        ("authority", runners.with("HBUILD_REMOTE_CA", ""), "certificate"),
    ] {
        assert_eq!(refused.build(name, ":x", 1).exits(0, &[phrase]).ran("genrule"), 1);
    }
    let mismatched = runners.with("HBUILD_REMOTE_KEY", "../stranger.key");
    mismatched.start("mismatched", ":x").finish().exits(2, &["certificate's key"]);

    let far =
        runners.with("HBUILD_REMOTE", &runners.env[0].1.replace("127.0.0.1", "cache.invalid"));
    let far = far.with("https_proxy", &tunnelling_proxy(gateway.port())).with("no_proxy", "other");
    assert_eq!(far.build("far", ":x", 0).digest("//:x"), written.digest("//:x"));

    let holders = |text: &str| ws.shell(&format!("grep -rlaF -e '{text}' .."));
    assert_eq!([holders(PASSWORD), holders(API_KEY)], ["../users", "../nginx.conf"]);
}

#[test]
fn nginx_is_a_cache() {
    let ws = Workspace::new();
    let gateway = nginx(&ws, "", "root dav; dav_methods PUT; create_full_put_path on;");
    let runners = admitted(&ws, &format!("https://127.0.0.1:{}/ci", gateway.port()));
    runners.share();
    runners.heal(&ws.outside("dav/ci"));
    assert_guarded(&runners, &gateway);
}

#[test]
fn nginx_guards_a_grpc_server() {
    let ws = Workspace::new();
    let cache = Cache::start(&ws, "");
    let gateway = nginx(&ws, "http2", &format!("grpc_pass {};", cache.url()));
    assert_guarded(&admitted(&ws, &format!("grpcs://127.0.0.1:{}", gateway.port())), &gateway);
}
