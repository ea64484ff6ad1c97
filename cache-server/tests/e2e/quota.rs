//! Eviction, and a disk that fills before the quota does.

use crate::harness::*;
use crate::results::with_tree;

#[tokio::test]
async fn the_least_recently_used_go_first_across_a_restart() {
    // Sizes for files, and for the index. Ten blobs fit, and an eleventh does not.
    for size in [100 * KIB, 10 * KIB] {
        let mut server = Server::start(&format!("--max-size {}", size * 21 / 2));
        let client = server.client();
        let mut digests = Vec::new();
        for seed in 0..10 {
            digests.push(client.put(&noise(seed, size)).await);
        }
        client.get(&digests[0]).await.unwrap();
        assert!(client.has(&digests[2]).await);
        client.put(&noise(4, size)).await;
        server.restart();
        let client = server.client();
        for seed in 10..14 {
            client.put(&noise(seed, size)).await;
        }
        let evicted = [1, 3, 5, 6].map(|at| digests[at].clone());
        assert_eq!(client.missing(&digests).await.unwrap(), evicted);
        assert_eq!(server.metric("evictions_total").await, 4);
        assert!(server.metric("size_bytes").await <= size * 21 / 2);
        assert!(server.blob_bytes() <= 10 * size);
    }
}

#[tokio::test]
async fn a_hit_keeps_every_blob_and_chunk_of_its_result() {
    let server = Server::start("--max-size 8MiB");
    let client = server.client();
    let (result, blobs) = with_tree(&client, &[noise(0, 3 * MIB), b"small".into()]);
    for blob in &blobs {
        client.put(blob).await;
    }
    client.set_result("action", &result).await.unwrap();
    for seed in 1..12 {
        client.put(&noise(seed, MIB)).await;
        assert_eq!(client.result("action").await.unwrap(), result);
    }
    client.put(&noise(12, 6 * MIB)).await;
    assert_eq!(code(client.result("action").await), Code::NotFound);
}

#[tokio::test]
async fn the_index_gives_back_the_space_of_small_blobs() {
    let server = Server::start("--max-size 4MiB");
    let client = server.client();
    for batch in 0..40 {
        let blobs = (0..64).map(|at| noise(batch * 64 + at, 16 * KIB));
        let blobs = blobs.map(|blob| (client.digest(&blob), blob)).collect();
        assert_eq!(client.update(blobs, false).await.unwrap(), [Code::Ok; 64]);
    }
    let size = || {
        let files = fs_err::read_dir(server.path("cache/index")).unwrap();
        files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len() as usize)).sum::<usize>()
    };
    eventually("the index is near the quota", async || size() < 8 * MIB).await;
}

#[tokio::test]
async fn a_lowered_quota_is_reached_without_an_upload() {
    let mut server = Server::start("");
    server.client().put(&noise(0, 5 * MIB)).await;
    server.flags = vec!["--max-size=2MiB".into()];
    server.restart();
    eventually("it shrinks", async || server.blob_bytes() <= 2 * MIB).await;
}

#[tokio::test]
async fn a_full_disk_refuses_cleanly_and_recovers() {
    let mut server = Server::stopped("");
    let script = r#"mkdir cache && mount -t tmpfs -o size=16m tmpfs cache && exec "$@""#;
    server.wrapper = ["unshare", "-Urm", "sh", "-c", script, "sh"].map(String::from).into();
    server.restart();
    let client = server.client();
    let kept = client.put(&noise(0, MIB)).await;
    let before = server.metric("size_bytes").await;

    let refused = client.try_put(&noise(1, 20 * MIB)).await.unwrap_err();
    assert_eq!(refused.code(), Code::ResourceExhausted);
    assert!(refused.message().contains("disk is full") && server.log().contains("--max-size"));
    eventually("nothing of it stays", async || server.metric("size_bytes").await == before).await;

    // Now something else takes every last block, even those that the index needs.
    let filler = format!("/proc/{}/cwd/cache/filler", server.pid());
    fs_err::write(&filler, vec![1; 16 * MIB]).unwrap_err();
    assert_eq!(code(client.try_put(b"small").await), Code::ResourceExhausted);
    assert!(client.get(&kept).await.unwrap() == noise(0, MIB));
    fs_err::remove_file(&filler).unwrap();
    eventually("uploads work", async || client.try_put(&noise(2, 4 * MIB)).await.is_ok()).await;
}
