//! Starting, stopping and being killed.

use std::sync::{Arc, Mutex};

use crate::harness::*;

#[tokio::test]
async fn what_was_acknowledged_survives_a_kill() {
    let mut server = Server::start("");
    let content = |seed: usize| noise(seed, [100, 50 * KIB, 2 * MIB + 1][seed % 3]);
    let acknowledged = Arc::new(Mutex::new(Vec::new()));
    for round in 1..=3 {
        let writers = [0, 1, 2, 3].map(|writer| {
            let client = server.client();
            let acknowledged = acknowledged.clone();
            tokio::spawn(async move {
                for seed in round * 100_000 + writer * 10_000.. {
                    let Ok(digest) = client.try_put(&content(seed)).await else { return };
                    let stored = client.set_result(&seed.to_string(), &with_file(&digest)).await;
                    acknowledged.lock().unwrap().extend(stored.map(|()| seed));
                }
            })
        });
        eventually("writes succeed", async || acknowledged.lock().unwrap().len() > 12 * round)
            .await;
        server.kill();
        futures_util::future::try_join_all(writers).await.unwrap();
        server.restart();
    }
    let client = server.client();
    let seeds = acknowledged.lock().unwrap().clone();
    for seed in seeds {
        let result = client.result(&seed.to_string()).await.unwrap();
        assert!(
            client.get(result.output_files[0].digest.as_ref().unwrap()).await.unwrap()
                == content(seed)
        );
    }
}

#[tokio::test]
async fn files_that_a_crash_left_unrecorded_are_removed() {
    let mut server = Server::start("");
    let digest = server.client().put(&noise(0, MIB)).await;
    server.kill();
    let recorded = server.blob_files().remove(0);
    let (stem, _id) = recorded.to_str().unwrap().rsplit_once('-').unwrap();
    fs_err::write(format!("{stem}-1"), "half").unwrap();
    let foreign = recorded.with_file_name("notes.txt");
    fs_err::write(&foreign, "not the server's").unwrap();
    server.restart();
    eventually("the orphan goes", async || {
        server.blob_files() == [recorded.clone(), foreign.clone()]
    })
    .await;
    assert!(server.client().has(&digest).await);
}

#[tokio::test]
async fn sigterm_lets_running_requests_finish() {
    let mut server = Server::start("");
    let client = server.client();
    let data = noise(0, 4 * MIB);
    let name = client.name("uploads/id/blobs", &client.digest(&data));
    let mut write = client.open_write(&name, 0);
    write.send(&data[..MIB]);
    eventually("the upload runs", async || client.progress(&name).await.is_ok()).await;
    server.terminate();
    eventually("the port closes", async || std::net::TcpStream::connect(&server.address).is_err())
        .await;
    // Longer than the server waits for idle connections.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    write.finish(&data[MIB..]).await.unwrap();
    assert_eq!(server.exit_code().await, Some(0));
    server.restart();
    assert!(server.client().get(&client.digest(&data)).await.unwrap() == data);
}

#[tokio::test]
async fn a_drain_does_not_wait_for_ever() {
    let mut server = Server::start("--drain-timeout 1 --idle-timeout 1000");
    let client = server.client();
    let name = client.name("uploads/id/blobs", &client.digest(b"abc"));
    let mut write = client.open_write(&name, 0);
    write.send(b"a");
    eventually("the upload runs", async || client.progress(&name).await.is_ok()).await;
    server.terminate();
    assert_eq!(server.exit_code().await, Some(0));
    assert!(server.log().contains("did not finish"));
}

#[test]
fn a_port_or_folder_in_use_is_an_unfit_host() {
    let mut running = Server::start("");
    let mut second = Server::stopped("");
    second.address = running.address.clone();
    assert_refused(&second, 3, "cannot listen on");
    running.address = "127.0.0.1:0".into();
    assert_refused(&running, 3, "in use by another server");
}

#[test]
fn bad_flags_and_foreign_folders_are_bad_input() {
    for (flags, words) in [
        ("--max-size lots", "such as 500MiB"),
        ("--max-size 20", "such as 500MiB"),
        ("--max-connections 0", "--max-connections"),
        ("--tls-cert a.pem", "--tls-key"),
        ("--tls-cert a.pem --tls-key b.pem", "a.pem"),
        ("--tokens absent.toml", "absent.toml"),
        ("--s3 bucket", "s3://BUCKET/PREFIX"),
    ] {
        assert_refused(&Server::stopped(flags), 2, words);
    }
    let server = Server::stopped("");
    fs_err::create_dir_all(server.path("cache/index")).unwrap();
    assert_refused(&server, 2, "not a cache's");
    fs_err::write(server.path("cache/format"), "hbuild-cache 2\nid\n").unwrap();
    assert_refused(&server, 2, "unknown format");
}
