//! Addresses, credentials and CA files.

use std::sync::Arc;

use hbuild_core::{DigestFunction, ErrorKind};
use hbuild_remote::{Address, Credentials, Settings};

use crate::common::runner::{RUNTIME, settings};

#[test]
fn addresses_have_one_spelling() {
    for (typed, shown) in [
        ("grpc://cache:9092", "grpc://cache:9092"),
        (" GRPCS://Cache.Example/\n", "grpcs://cache.example:443"),
        ("grpc://10.0.0.1/team/ci/", "grpc://10.0.0.1:80/team/ci"),
        ("grpcs://[0:0::1]:1/x", "grpcs://[::1]:1/x"),
        ("grpc://[::1]", "grpc://[::1]:80"),
        ("HTTPS://Cache/team/blobs/", "https://cache:443/team/blobs"),
        ("file:///mnt//job@2/./a b%2F#/", "file:///mnt/job@2/a b%2F#"),
        ("s3://bucket/", "s3://bucket"),
        ("s3://bucket/team/ci/", "s3://bucket/team/ci"),
    ] {
        assert_eq!(typed.parse::<Address>().unwrap().to_string(), shown);
    }
}

#[test]
fn bad_addresses_name_cause_and_fix_but_no_secret() {
    for (typed, cause, fix) in [
        ("cache:9092", "no scheme", "grpc://"),
        ("/mnt/cache", "no scheme", "file:///"),
        ("file://cache", "absolute", "$PWD"),
        ("file://me:hunter2@host/cache", "password", "HBUILD_REMOTE_LOGIN"),
        ("http://1.2.3.4.5", "host", "HOST"),
        ("https://me:hunter2@cache", "password", "HBUILD_REMOTE_LOGIN"),
        ("s3://", "bucket", "BUCKET"),
        ("s3://localhost:9000/bucket", "bucket", "AWS_ENDPOINT_URL"),
        ("s3://bucket/../other", "prefix", "PREFIX"),
        ("grpc://", "host", "HOST"),
        ("grpc://a b", "host", "HOST"),
        ("grpc://::1", "host", "brackets"),
        ("grpc://[::1]x", "host", "HOST"),
        ("grpc://cache:70000", "port", "PORT"),
        ("grpc://cache:", "port", "PORT"),
        ("grpc://cache/a/blobs", "`blobs`", "another name"),
        ("grpc://cache/a\x1b", "a\\u{1b}", "INSTANCE"),
        ("grpc://me:hunter2@cache", "password", "HBUILD_TOKEN"),
        ("me:hunter2/x@cache", "password", "HBUILD_TOKEN"),
        ("grpc://cache?token=hunter2", "`?`", "HBUILD_TOKEN"),
    ] {
        let error = typed.parse::<Address>().unwrap_err();
        assert_eq!(error.kind, ErrorKind::Input);
        assert!(error.message.contains(cause), "{error}");
        assert!(error.hint.as_ref().unwrap().contains(fix), "{error:?}");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[test]
fn an_executor_speaks_only_grpc() {
    for typed in ["http://farm", "file:///farm", "s3://farm", "farm"] {
        let error = Address::of_executor(typed).unwrap_err();
        assert!(error.hint.as_ref().unwrap().contains("grpcs://"), "{error:?}");
    }
}

#[test]
fn credentials_are_never_shown() {
    let none = Credentials::default;
    let credentials = none().with_token("hunter2\r\n").unwrap().with_headers("a: hunter2").unwrap();
    let settings = Settings { credentials, ..settings("grpc://cache") };
    assert!(!format!("{settings:?}").contains("hunter2"));
    let long = "hunter2".repeat(2000);
    let tokens = ["", "hunter2\nx", "hunter2 x", "hunter2é", &long].map(|it| none().with_token(it));
    let logins = ["hunter2", "me:hunter2\nx"].map(|it| none().with_login(it));
    let headers = ["hunter2", "hunter2 x=1", "a=hunter2é", "host=hunter2", "grpc-timeout=hunter2"]
        .map(|it| none().with_headers(it));
    let twice = settings.credentials.with_login("me:hunter2");
    for bad in tokens.into_iter().chain(logins).chain(headers).chain([twice]) {
        let error = bad.unwrap_err();
        assert!(error.hint.is_some() && !format!("{error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn a_bad_ca_file_is_the_users_mistake() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty.pem"), "").unwrap();
    let cases = ["absent.pem", "empty.pem"].map(|name| [(name, "grpcs"), (name, "https")]);
    for (name, scheme) in cases.concat() {
        let ca_file = Some(folder.path().join(name));
        let settings = Settings { ca_file, ..settings(&format!("{scheme}://cache.invalid")) };
        let connecting = hbuild_remote::connect(settings, DigestFunction::Blake3, Arc::new(()));
        let error = RUNTIME.block_on(connecting).err().unwrap();
        assert!(error.kind == ErrorKind::Input && error.message.contains(name), "{error}");
    }
}
