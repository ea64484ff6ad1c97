//! Files that are deleted or altered behind the server's back.

use std::path::Path;

use crate::harness::*;

fn flip(path: &Path) {
    let mut bytes = fs_err::read(path).unwrap();
    bytes[100] ^= 1;
    fs_err::write(path, bytes).unwrap();
}

/// As a failing disk would: no size or time changes.
fn rot(path: &Path) {
    let modified = path.metadata().unwrap().modified().unwrap();
    flip(path);
    std::fs::File::open(path).unwrap().set_modified(modified).unwrap();
}

#[tokio::test]
async fn lookups_notice_files_that_were_deleted_cut_or_edited() {
    let harms: [fn(&Path); 3] = [
        |path| fs_err::remove_file(path).unwrap(),
        |path| fs_err::write(path, "short").unwrap(),
        |path| {
            flip(path);
            // The edit may fall in the same tick of the clock as the upload.
            std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        },
    ];
    for size in [MIB, 3 * MIB] {
        let server = Server::start("");
        let client = server.client();
        let data = noise(0, size);
        let digest = client.put(&data).await;
        client.set_result("action", &with_file(&digest)).await.unwrap();
        for harm in harms {
            harm(&server.blob_files()[0]);
            assert_eq!(code(client.result("action").await), Code::NotFound);
            assert!(!client.has(&digest).await);
            client.put(&data).await;
            client.result("action").await.unwrap();
            assert!(client.get(&digest).await.unwrap() == data);
        }
        assert_eq!(server.metric("damaged_entries_total").await, 3);
        assert_eq!(server.blob_bytes(), size);
    }
}

#[tokio::test]
async fn one_read_or_splice_finds_every_rotten_chunk() {
    let server = Server::start("");
    let client = server.client();
    let data = noise(0, 4 * MIB);
    for by_splice in [false, true] {
        let digest = client.put(&data).await;
        let chunks = client.split(&digest).await.unwrap();
        server.blob_files().iter().for_each(|file| rot(file));
        let outcome = match by_splice {
            true => client.splice(&digest, &chunks).await,
            false => client.get(&digest).await.map(drop),
        };
        assert!(matches!(code(outcome), Code::DataLoss | Code::NotFound));
        eventually("all are dropped", async || server.blob_files().is_empty()).await;
        assert!(!client.has(&digest).await);
    }
}

#[tokio::test]
async fn an_upload_repairs_damage_that_nothing_has_noticed() {
    for (size, batch) in [(MIB, false), (MIB, true), (3 * MIB, false), (3 * MIB, true)] {
        let server = Server::start("");
        let client = server.client();
        let data = noise(0, size);
        let digest = client.put(&data).await;
        server.blob_files().iter().for_each(|file| rot(file));
        assert!(client.has(&digest).await);
        if batch {
            client.update(vec![(digest.clone(), data.clone())], false).await.unwrap();
        } else {
            client.put(&data).await;
        }
        assert!(client.get(&digest).await.unwrap() == data);
    }
}

#[tokio::test]
async fn files_that_only_have_a_new_time_are_kept() {
    let server = Server::start("");
    let digest = server.client().put(&noise(0, MIB)).await;
    let file = std::fs::File::open(&server.blob_files()[0]).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    assert!(server.client().has(&digest).await);
}

#[tokio::test]
async fn the_server_outlives_its_blobs_folder_and_its_index() {
    let mut server = Server::start("");
    let data = noise(0, MIB);
    let digest = server.client().put(&data).await;
    fs_err::remove_dir_all(server.path("cache/blobs")).unwrap();
    assert_eq!(code(server.client().get(&digest).await), Code::NotFound);
    server.client().put(&data).await;

    server.kill();
    for file in fs_err::read_dir(server.path("cache/index")).unwrap() {
        fs_err::write(file.unwrap().path(), noise(0, 4 * KIB)).unwrap();
    }
    server.restart();
    assert!(server.log().contains("the index is damaged"));
    eventually("files that nothing names go", async || server.blob_files().is_empty()).await;
    server.client().put(&data).await;
    assert!(server.client().get(&digest).await.unwrap() == data);
}
