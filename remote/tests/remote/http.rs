//! HTTP servers and buckets that want credentials, refuse, redirect, or go away.

use hbuild_remote::{Address, AwsLogin, Credentials, Server, Settings};

use crate::common::proxy::Proxy;
use crate::common::runner::{MIB, Runner, eventually, noise, result, settings};
use crate::outages::assert_all_fail;
use crate::web::{Request, Web};

const ALWAYS: usize = usize::MAX;

fn with_login(url: &str) -> Runner {
    let credentials = Credentials::default().with_login("me:hunter2").unwrap();
    let credentials = credentials.with_headers("x-api-key: key-123").unwrap();
    Runner::with(Settings { credentials, ..settings(url) })
}

fn in_bucket(web: &Web, login: Option<AwsLogin>) -> Runner {
    let mut settings = settings("s3://bucket/a b");
    let Address::Bucket(bucket) = &mut settings.address else { unreachable!() };
    bucket.endpoint = Server::of_http(&web.url).ok();
    settings.credentials = Credentials::default().with_token("for-another-cache").unwrap();
    settings.credentials.aws = login;
    Runner::with(settings)
}

fn keys() -> Option<AwsLogin> {
    Some(AwsLogin::Keys {
        access_key_id: "the-id".into(),
        secret_access_key: "hunter2".into(),
        session_token: Some("the-session".into()),
    })
}

fn behind_link(web: &Web) -> (Proxy, String) {
    let proxy = Proxy::new(web.port);
    let url = proxy.url.replace("grpc", "http");
    (proxy, url)
}

#[test]
fn credentials_go_with_every_request_and_are_never_shown() {
    let web = Web::start();
    let runner = with_login(&web.url);
    let key = runner.share(&[noise(0, 10)])[0];
    web.refuse("GET", 1, "400 Bad Request", "me:hunter2 bWU6aHVudGVyMg== \x1b[2Jkey-123\nmore");
    assert_eq!(runner.result(key), None);
    runner.assert_one_warning("(400 Bad Request: me:*** *** [2J***)");
    for request in &web.state().requests {
        assert_eq!(request.headers["authorization"], "Basic bWU6aHVudGVyMg==");
        assert_eq!(request.headers["x-api-key"], "key-123");
    }
}

#[test]
fn no_redirect_is_followed() {
    let (web, other) = (Web::start(), Web::start());
    web.refuse("", ALWAYS, &format!("307 Moved\nlocation: {}/x?signed=hunter3", other.url), "");
    let runner = with_login(&web.url);
    assert_all_fail(&runner);
    runner.assert_one_warning(&format!("redirects to {}, and", other.url));
    assert_eq!((web.state().requests.len(), other.state().requests.len()), (1, 0));
}

#[test]
fn a_refused_login_ends_the_use_of_the_cache() {
    let web = Web::start();
    web.refuse("", ALWAYS, "401 Unauthorized", "");
    for (runner, warning) in [
        (with_login(&web.url), "refused the login in HBUILD_REMOTE_LOGIN and the headers in"),
        (Runner::new(&web.url), "wants credentials"),
    ] {
        assert_all_fail(&runner);
        runner.assert_one_warning(warning);
    }
    assert_eq!(web.state().requests.len(), 2);
}

#[test]
fn a_server_that_takes_no_uploads_is_still_read() {
    for status in ["403 Forbidden", "405 Method Not Allowed"] {
        let web = Web::start();
        let held = Runner::new(&web.url).share(&[noise(0, 10)]);
        web.refuse("PUT", ALWAYS, status, "");
        let runner = Runner::new(&web.url);
        let own = [runner.put(b"own")];
        assert_eq!([runner.upload(&own), runner.upload(&own)], [own; 2]);
        runner.fetch(&held);
        assert_eq!(web.count("PUT"), 2);
        runner.assert_one_warning("read-only");
    }
}

#[test]
fn a_server_need_not_know_head() {
    let web = Web::start();
    web.refuse("HEAD", ALWAYS, "405 Method Not Allowed", "");
    let runner = Runner::new(&web.url);
    Runner::new(&web.url).fetch(&runner.share(&[noise(0, 10)]));
    runner.assert_quiet();
}

#[test]
fn a_blob_that_is_too_large_is_sent_once() {
    let web = Web::start();
    web.refuse("PUT", 1, "413 Payload Too Large", "");
    let runner = Runner::new(&web.url);
    let large = [runner.put(&noise(0, 2000))];
    assert_eq!([runner.upload(&large), runner.upload(&large)], [large; 2]);
    runner.share(&[noise(0, 1000)]);
    assert_eq!(web.count("PUT"), 2);
    runner.assert_one_warning("no blob of 2000 bytes");
}

#[test]
fn cut_transfers_go_on_with_or_without_ranges() {
    for ignores_ranges in [false, true] {
        let web = Web::start();
        web.state().ignores_ranges = ignores_ranges;
        let (proxy, url) = behind_link(&web);
        proxy.link().cuts = vec![MIB];
        let (from, to) = (Runner::new(&url), Runner::new(&url));
        let digests = from.share(&[noise(0, 4 * MIB)]);
        let start = proxy.link().passed;
        proxy.link().cuts = vec![start + MIB, start + 3 * MIB];
        to.fetch(&digests);
        assert_eq!((web.count("GET"), to.downloaded() > 4 * MIB), (3, ignores_ranges));
        from.assert_quiet();
        to.assert_quiet();
    }
}

#[test]
fn a_server_that_is_away_costs_one_warning_and_is_used_once_it_is_back() {
    let web = Web::start();
    let (proxy, url) = behind_link(&web);
    proxy.link().closed = true;
    let runner = Runner::new(&url);
    assert_all_fail(&runner);
    proxy.link().closed = false;
    eventually(|| runner.is_reachable());
    runner.share(&[noise(0, 10)]);
    runner.assert_one_warning("does not answer");
}

#[test]
fn a_server_that_stalls_costs_one_wait() {
    let web = Web::start();
    let digests = Runner::new(&web.url).share(&[noise(0, 2 * MIB)]);
    let (proxy, url) = behind_link(&web);
    proxy.link().stall_at = Some(MIB);
    let runner = Runner::impatient(&url);
    assert_eq!(runner.download(&digests), digests);
    assert_all_fail(&runner);
    assert!(proxy.link().connections < 10);
    runner.assert_one_warning("silent for 1s");
}

#[test]
fn a_bucket_gets_a_signature_or_nothing() {
    for login in [keys(), None] {
        let web = Web::start();
        let runner = in_bucket(&web, login.clone());
        let key = runner.put(b"key");
        assert_eq!(runner.put_results(&[(key, result(1))]), [true]);
        let request = web.state().requests[0].clone();
        assert_eq!(request.target, format!("/bucket/a%20b/ac/{key}"));
        let signature = request.headers.get("authorization");
        assert_eq!(signature.map(|it| it.contains("Credential=the-id/")), login.map(|_| true));
        assert!(!format!("{request:?}").contains("hunter2"));
    }
}

#[test]
fn a_buckets_errors_name_the_fix_and_no_secret() {
    for (head, code, warning) in [
        ("404 Not Found", "NoSuchBucket", "make the bucket"),
        (
            "301 Moved\nx-amz-bucket-region: eu-west-1",
            "PermanentRedirect",
            "AWS_REGION to eu-west-1",
        ),
        ("403 Forbidden", "AccessDenied", "s3:ListBucket"),
        ("403 Forbidden", "SignatureDoesNotMatch", "from AWS_ACCESS_KEY_ID"),
        ("400 Bad Request", "ExpiredToken", "ExpiredToken"),
    ] {
        let web = Web::start();
        let page = format!("<Error><Code>{code}</Code><Token-0>the-session</Token-0></Error>");
        web.refuse("", ALWAYS, head, &page);
        let runner = in_bucket(&web, keys());
        assert_all_fail(&runner);
        runner.assert_one_warning(warning);
        assert!(!runner.warnings()[0].contains("the-session"));
    }
}

#[test]
fn a_roles_credentials_are_fetched_once() {
    let json = r#"{"AccessKeyId": "of-the-role", "SecretAccessKey": "s", "Token": "t",
        "Expiration": "2999-01-01T00:00:00Z"}"#;
    let xml = "<Response><AssumeRoleWithWebIdentityResult><Credentials>\
        <AccessKeyId>of-the-role</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
        <SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
        </Credentials></AssumeRoleWithWebIdentityResult></Response>";
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "hunter2").unwrap();
    let token_file = || token.path().display().to_string();
    let [instance, pod, sts] = [(); 3].map(|()| Web::start());
    let of_instance = AwsLogin::Instance { endpoint: Some(instance.url.clone()) };
    let of_pod = AwsLogin::Pod { full_uri: pod.url.clone(), token_file: token_file() };
    let of_sts = AwsLogin::WebIdentity {
        token_file: token_file(),
        role_arn: "role".into(),
        sts_endpoint: Some(sts.url.clone()),
    };
    for (service, login, answers) in [
        (instance, of_instance, &["session", "role", json][..]),
        (pod, of_pod, &[json]),
        (sts, of_sts, &[xml]),
    ] {
        let web = Web::start();
        answers.iter().for_each(|body| service.refuse("", 1, "200 OK", body));
        in_bucket(&web, Some(login.clone())).share(&[noise(0, 10), noise(1, 10)]);
        let is_signed = |it: &Request| it.headers["authorization"].contains("of-the-role");
        assert!(web.state().requests.iter().all(is_signed));
        assert_eq!(service.state().requests.len(), answers.len());

        service.refuse("", ALWAYS, "400 Bad Request", "hunter2");
        let runner = in_bucket(&web, Some(login.clone()));
        assert_all_fail(&runner);
        runner.assert_one_warning(&format!("no credentials from {}", login.source()));
        assert!(!runner.warnings()[0].contains("hunter2"), "{:?}", runner.warnings());
    }
}
