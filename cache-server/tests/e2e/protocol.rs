//! Blobs go in and come out by every route, and only if they match their digest.

use futures_util::TryStreamExt;
use prost::Message;

use crate::harness::*;

#[tokio::test]
async fn capabilities_state_what_clients_need() {
    let server = Server::start("--max-size 100MiB");
    let offered = server.client().capabilities().await.unwrap();
    assert_eq!(offered.digest_functions, [1, 9]);
    assert_eq!(offered.supported_compressors, [1]);
    assert_eq!(offered.supported_batch_update_compressors, [1]);
    assert_eq!(offered.max_cas_blob_size_bytes as usize, 90 * MIB);
    assert!(offered.split_blob_support && offered.splice_blob_support);
    assert_eq!(offered.fast_cdc_2020_params.unwrap().avg_chunk_size_bytes as usize, 512 * KIB);
}

#[tokio::test]
async fn blobs_of_every_size_come_back_by_every_route() {
    let server = Server::start("");
    let clients = [server.client(), server.client().sha256().instance("a/b")];
    let sizes = [0, 1, 40 * KIB, 2 * MIB, 2 * MIB + 1, 3 * MIB];
    for (seed, size) in sizes.into_iter().flat_map(|size| [size; 4]).enumerate() {
        let batch = seed & 1 == 1;
        let packed = seed & 2 == 2;
        let client = &clients[(seed / 4 + seed) % 2];
        let data = if seed % 3 == 0 { noise(seed, size) } else { text(seed, size) };
        let digest = client.digest(&data);
        let sent = if packed { zstd(&data) } else { data.clone() };
        assert_eq!(client.has(&digest).await, size == 0);
        if batch {
            let codes = client.update(vec![(digest.clone(), sent)], packed).await.unwrap();
            assert_eq!(codes, [Code::Ok]);
        } else {
            let kind = if packed { "uploads/id/compressed-blobs/zstd" } else { "uploads/id/blobs" };
            let name = client.name(kind, &digest) + "/metadata";
            assert_eq!(client.write(&name, 0, &sent).await.unwrap() as usize, sent.len());
        }
        assert!(client.has(&digest).await);
        assert!(client.get(&digest).await.unwrap() == data, "{seed}");
        let frames =
            client.read(&client.name("compressed-blobs/zstd", &digest), 0, 0).await.unwrap();
        assert!(zstd::decode_all(&frames[..]).unwrap() == data, "{seed}");
        for zstd in [false, true] {
            let read = client.batch_read(std::slice::from_ref(&digest), zstd).await.unwrap();
            assert!(read == [(Code::Ok, data.clone())], "{seed}");
        }
    }
}

#[tokio::test]
async fn a_read_takes_any_part_of_a_blob() {
    let server = Server::start("");
    let client = server.client();
    let data = text(0, 3 * MIB);
    let digest = client.put(&data).await;
    assert!(server.blob_bytes() < 2 * MIB, "it is stored compressed");
    let plain = client.name("blobs", &digest);
    let packed = client.name("compressed-blobs/zstd", &digest);
    let boundary = client.split(&digest).await.unwrap()[0].size_bytes as usize;
    for start in [1, boundary - 1, boundary, data.len() - 1, data.len()] {
        let frames = client.read(&packed, start as i64, 0).await.unwrap();
        assert!(zstd::decode_all(&frames[..]).unwrap() == data[start..]);
        let part = client.read(&plain, start as i64, MIB as i64).await.unwrap();
        assert!(part == data[start..data.len().min(start + MIB)]);
    }
    assert!(client.read(&plain, 1, i64::MAX).await.unwrap() == data[1..]);
    assert_eq!(code(client.read(&plain, digest.size_bytes + 1, 0).await), Code::OutOfRange);
    assert_eq!(code(client.read(&plain, -1, 0).await), Code::OutOfRange);
    assert_eq!(code(client.read(&plain, 0, -1).await), Code::InvalidArgument);
    assert_eq!(code(client.read(&packed, 0, 1).await), Code::InvalidArgument);
}

#[tokio::test]
async fn data_that_does_not_match_its_digest_leaves_nothing() {
    let server = Server::start("");
    let client = server.client();
    for size in [10, 3 * MIB] {
        let data = noise(0, size);
        let digest = client.digest(&data);
        let plain = client.name("uploads/id/blobs", &digest);
        let packed = client.name("uploads/id/compressed-blobs/zstd", &digest);
        for wrong in [noise(1, size), noise(0, size - 1), noise(0, size + 1)] {
            assert_eq!(code(client.write(&plain, 0, &wrong).await), Code::InvalidArgument);
            assert_eq!(code(client.write(&packed, 0, &zstd(&wrong)).await), Code::InvalidArgument);
            for (sent, packed) in [(zstd(&wrong), true), (wrong, false)] {
                let codes = client.update(vec![(digest.clone(), sent)], packed).await.unwrap();
                assert_eq!(codes, [Code::InvalidArgument]);
            }
        }
        assert_eq!(code(client.write(&packed, 0, &data).await), Code::InvalidArgument);
        assert_eq!(code(client.get(&digest).await), Code::NotFound);
    }
    eventually("no chunk is left", async || server.metric("entries").await == 0).await;
    eventually("no file is left", async || server.blob_files().is_empty()).await;
}

#[tokio::test]
async fn blobs_of_a_batch_succeed_and_fail_alone() {
    let server = Server::start("");
    let client = server.client();
    let good = client.digest(b"good");
    let bad = client.digest(b"bad");
    let blobs = [(&good, "good"), (&bad, "BAD"), (&good, "good")];
    let blobs = blobs.map(|(digest, data)| (digest.clone(), data.into())).into();
    assert_eq!(
        client.update(blobs, false).await.unwrap(),
        [Code::Ok, Code::InvalidArgument, Code::Ok]
    );
    let read = client.batch_read(&[bad, good], false).await.unwrap();
    assert_eq!(read, [(Code::NotFound, vec![]), (Code::Ok, b"good".into())]);
    assert_eq!(server.metric("entries").await, 1);
}

#[tokio::test]
async fn a_blob_is_known_only_by_its_function_size_and_instance() {
    let server = Server::start("");
    let client = server.client();
    let digest = client.put(b"data").await;
    assert!(!client.sha256().has(&digest).await);
    assert!(!client.instance("other").has(&digest).await);
    for size_bytes in [0, 5] {
        assert!(!client.has(&reapi::Digest { size_bytes, ..digest.clone() }).await);
    }
}

#[tokio::test]
async fn malformed_names_and_digests_are_refused() {
    let server = Server::start("");
    let mut client = server.client();
    let good = client.put(b"data").await;
    for name in
        ["", "blobs", "blobs/H", "blobs/H/-4", "blobs/md5/H/4", "compressed-blobs/brotli/H/4"]
    {
        let name = name.replace('H', &good.hash);
        assert_eq!(code(client.read(&name, 0, 0).await), Code::InvalidArgument, "{name}");
    }
    let for_reading = client.name("blobs", &good);
    assert_eq!(code(client.write(&for_reading, 0, b"data").await), Code::InvalidArgument);
    for (hash, size_bytes) in [("../x", 4), (&good.hash.to_uppercase(), 4), (&good.hash, -1)] {
        let digest = reapi::Digest { hash: hash.into(), size_bytes };
        assert_eq!(code(client.missing(&[digest]).await), Code::InvalidArgument);
    }
    client.function = reapi::digest_function::Value::Md5.into();
    assert_eq!(code(client.missing(&[good]).await), Code::InvalidArgument);
}

#[tokio::test]
async fn get_tree_pages_through_the_directories_that_exist() {
    let server = Server::start("");
    let client = server.client();
    let node = |name: &str, digest: &reapi::Digest| reapi::DirectoryNode {
        name: name.into(),
        digest: Some(digest.clone()),
    };
    let mut chain = vec![reapi::Directory::default()];
    let mut top = client.digest(b"");
    for _ in 0..4 {
        let directories =
            vec![node("a", &top), node("b", &top), node("lost", &client.digest(b"?"))];
        chain.insert(0, reapi::Directory { directories, ..Default::default() });
        top = client.put(&chain[0].encode_to_vec()).await;
    }
    let pages = async |root: &reapi::Digest, page_token: &str| {
        let request = reapi::GetTreeRequest {
            root_digest: Some(root.clone()),
            page_size: 2,
            page_token: page_token.into(),
            digest_function: client.function,
            ..Default::default()
        };
        client.cas().get_tree(request).await?.into_inner().try_collect::<Vec<_>>().await
    };
    let all = pages(&top, "").await.unwrap();
    assert!(all.iter().map(|page| &page.directories[..]).eq(chain.chunks(2)));
    assert_eq!(all[2].next_page_token, "");
    assert_eq!(pages(&top, &all[0].next_page_token).await.unwrap(), all[1..]);
    assert_eq!(code(pages(&client.digest(b"?"), "").await), Code::NotFound);
}
