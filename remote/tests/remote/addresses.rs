//! Addresses, tokens and CA files.

use std::sync::Arc;

use hbuild_core::{DigestFunction, ErrorKind};
use hbuild_remote::{Address, Client, Settings, Token};

use crate::common::runner::{RUNTIME, settings};

#[test]
fn addresses_have_one_spelling() {
    for (typed, shown) in [
        ("grpc://cache:9092", "grpc://cache:9092"),
        (" GRPCS://Cache.Example/\n", "grpcs://cache.example:443"),
        ("grpc://10.0.0.1/team/ci/", "grpc://10.0.0.1:80/team/ci"),
        ("grpcs://[0:0::1]:1/x", "grpcs://[::1]:1/x"),
        ("grpc://[::1]", "grpc://[::1]:80"),
    ] {
        assert_eq!(typed.parse::<Address>().unwrap().to_string(), shown);
    }
}

#[test]
fn bad_addresses_name_cause_and_fix_but_no_secret() {
    for (typed, cause, fix) in [
        ("cache:9092", "no scheme", "grpc://"),
        ("http://cache", "not gRPC", "grpc://"),
        ("https://cache", "not gRPC", "grpcs://"),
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
fn tokens_are_never_shown() {
    let settings = Settings { token: Token::new("hunter2\r\n").ok(), ..settings("grpc://cache") };
    assert!(settings.token.is_some() && !format!("{settings:?}").contains("hunter2"));
    for bad in ["", "hunter2\nx", "hunter2 x", "hunter2é", &"hunter2".repeat(2000)] {
        assert!(!format!("{:?}", Token::new(bad).unwrap_err()).contains("hunter2"));
    }
}

#[test]
fn a_bad_ca_file_is_the_users_mistake() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty.pem"), "").unwrap();
    for name in ["absent.pem", "empty.pem"] {
        let ca_file = Some(folder.path().join(name));
        let settings = Settings { ca_file, ..settings("grpcs://cache.invalid") };
        let connecting = Client::connect(settings, DigestFunction::Blake3, Arc::new(()));
        let error = RUNTIME.block_on(connecting).err().unwrap();
        assert!(error.kind == ErrorKind::Input && error.message.contains(name), "{error}");
    }
}
