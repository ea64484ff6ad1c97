//! The execution client's transfers, and its cancelling of operations.

use std::io::Cursor;
use std::sync::Arc;

use hbuild_core::remote_api::{ExecutionService, Opener};
use hbuild_core::{DigestFunction, Error};
use hbuild_remote::ExecutionClient;
use tokio::sync::Notify;

use crate::common::runner::{MIB, RUNTIME, noise, settings};
use crate::fake::Fake;

fn client(fake: &Fake) -> ExecutionClient {
    ExecutionClient::new(settings(&fake.url), 4, Arc::new(())).unwrap()
}

#[test]
fn blobs_outside_any_store_go_there_and_back() {
    let fake = Fake::start();
    let client = client(&fake);
    assert_eq!(fake.count("capabilities"), 0);
    let blobs = [10, MIB, 3 * MIB].map(|size| DigestFunction::Blake3.hash(&noise(0, size)));
    let open: Opener = Arc::new(|blob| Ok(Box::new(Cursor::new(noise(0, blob.size as usize)))));
    RUNTIME.block_on(async {
        assert_eq!(client.function().await.unwrap(), DigestFunction::Blake3);
        let unreadable = client.upload(&blobs, Arc::new(|_| Err(Error::host("unreadable")))).await;
        assert_eq!(unreadable.unwrap_err().message, "unreadable");
        assert_eq!(client.missing(&blobs).await.unwrap(), blobs);
        client.upload(&blobs, open).await.unwrap();
        assert_eq!(client.missing(&blobs).await.unwrap(), []);
        for blob in blobs {
            let mut content = Vec::new();
            assert!(client.download(blob, &mut content).await.unwrap());
            assert_eq!(DigestFunction::Blake3.hash(&content), blob);
        }
    });
}

#[test]
fn close_waits_until_a_dropped_operation_is_cancelled() {
    let fake = Fake::start();
    let client = client(&fake);
    let started = Notify::new();
    let on_start = |_: &str| started.notify_one();
    RUNTIME.block_on(async {
        tokio::select! {
            ended = client.execute(fake.hold(vec![1]), &on_start) => panic!("{ended:?}"),
            () = started.notified() => {}
        }
        client.close().await;
    });
    assert_eq!(fake.state().calls, ["capabilities", "execute", "cancel"]);
}
