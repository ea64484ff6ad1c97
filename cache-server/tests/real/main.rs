//! Blobs in a real SeaweedFS, on loopback.

#[allow(dead_code, unused_imports, reason = "it is shared with the quick tests")]
#[path = "../e2e/harness/mod.rs"]
mod harness;
mod weed;

use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use reqwest::Method;
use tokio::net::TcpStream;

use crate::harness::*;
use crate::weed::{SECRET, Weed};

fn bucket_of(weed: &Weed) -> AmazonS3 {
    let builder = AmazonS3Builder::new().with_endpoint(format!("http://{}", weed.address));
    let builder = builder.with_access_key_id("test").with_secret_access_key(SECRET);
    builder.with_allow_http(true).with_bucket_name("bucket").build().unwrap()
}

/// Relays connections to `target` until it is aborted.
fn relay(listener: tokio::net::TcpListener, target: String) -> tokio::task::JoinHandle<()> {
    tokio::spawn(async move {
        let mut links = tokio::task::JoinSet::new();
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(&target).await.unwrap();
            links.spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn blobs_live_in_s3_through_eviction_loss_and_an_outage() {
    let weed = Weed::start(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/tool"));
    let mut server = Server::stopped("--s3 s3://bucket/some/prefix --max-size 8MiB");
    // Installs the TLS provider, which the S3 client wants even for plain HTTP.
    _ = server.request(Method::GET, "/");
    let bucket = bucket_of(&weed);
    // For its administrator, SeaweedFS makes a bucket on the first write.
    let ready =
        async || bucket.put(&Path::from("neighbour"), vec![1; 100 * KIB].into()).await.is_ok();
    eventually("SeaweedFS starts", ready).await;
    let objects = async || {
        bucket.list(Some(&Path::from("some/prefix"))).try_collect::<Vec<_>>().await.unwrap()
    };
    let stored = async || objects().await.iter().map(|object| object.size as usize).sum::<usize>();

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = listener.local_addr().unwrap();
    let link = relay(listener, weed.address.clone());
    server.environment = vec![
        ("AWS_ENDPOINT_URL", format!("http://{endpoint}")),
        ("AWS_ACCESS_KEY_ID", "test".into()),
        ("AWS_SECRET_ACCESS_KEY", "mistyped".into()),
    ];
    assert!(!assert_refused(&server, 3, "AWS_SECRET_ACCESS_KEY").contains("mistyped"));
    server.environment[2].1 = SECRET.into();
    server.restart();

    let data = noise(0, 5 * MIB);
    let digest = server.client().put(&data).await;
    server.client().set_result("action", &with_file(&digest)).await.unwrap();
    assert_eq!((stored().await, server.blob_bytes()), (5 * MIB, 0));

    // A crash can leave an object that the index never heard of.
    let orphan = format!("{}-1", objects().await[0].location.as_ref().rsplit_once('-').unwrap().0);
    bucket.put(&Path::from(orphan), "half".into()).await.unwrap();
    server.restart();
    eventually("the orphan goes", async || stored().await == 5 * MIB).await;
    let client = server.client();
    assert!(client.get(&digest).await.unwrap() == data);

    link.abort();
    _ = link.await;
    let entries = server.metric("entries").await;
    assert_eq!(code(client.get(&digest).await), Code::Unavailable);
    assert_eq!(code(client.try_put(&noise(1, MIB)).await), Code::Unavailable);
    assert_eq!(server.metric("entries").await, entries, "an outage neither adds nor drops");
    relay(tokio::net::TcpListener::bind(endpoint).await.unwrap(), weed.address.clone());
    assert!(client.get(&digest).await.unwrap() == data);

    let chunks = client.split(&digest).await.unwrap();
    for object in objects().await {
        bucket.delete(&object.location).await.unwrap();
    }
    assert_eq!(code(client.get(&digest).await), Code::NotFound);
    assert_eq!(client.missing(&chunks).await.unwrap(), chunks);
    assert_eq!(code(client.result("action").await), Code::NotFound);
    client.put(&data).await;
    client.result("action").await.unwrap();

    client.put(&noise(2, 6 * MIB)).await;
    assert!(!client.has(&digest).await && stored().await <= 8 * MIB);
    bucket.head(&Path::from("neighbour")).await.unwrap();
    assert!(!server.log().contains(SECRET));
}
