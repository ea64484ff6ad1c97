//! The layout that Bazel and ccache use, the metrics and the status page.

use prost::Message;
use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn blobs_are_verified_under_either_function_and_shared_with_grpc() {
    let server = Server::start("");
    let client = server.client().instance("my team/ci");
    for client in [client.sha256(), client] {
        for size in [0, 100, 3 * MIB] {
            let data = text(size, size);
            let digest = client.digest(&data);
            let path = format!("/my%20team/ci/cas/{}", digest.hash);
            assert_eq!(server.send(Method::PUT, &path, &noise(0, size + 1)).await, 400);
            assert_eq!(server.get(&path).await.0, if size == 0 { 200 } else { 404 });
            assert_eq!(server.send(Method::PUT, &path, &data).await, 200);
            assert!(server.get(&path).await == (200, data.clone()));
            let head = server.request(Method::HEAD, &path).send().await.unwrap();
            assert_eq!(head.headers()["content-length"], size.to_string());
            let mut joined = Vec::new();
            for chunk in client.split(&digest).await.unwrap() {
                joined.extend(client.get(&chunk).await.unwrap());
            }
            assert!(joined == data);
        }
    }
}

#[tokio::test]
async fn results_need_their_blobs_and_are_shared_with_grpc() {
    let server = Server::start("");
    for client in [server.client(), server.client().sha256()] {
        let path = |action: &str| format!("/ac/{}", client.digest(action.as_bytes()).hash);
        let result = with_file(&client.digest(b"output"));
        assert_eq!(server.send(Method::PUT, &path("http"), &result.encode_to_vec()).await, 200);
        client.set_result("grpc", &result).await.unwrap();
        assert_eq!(server.get(&path("http")).await.0, 404);
        client.put(b"output").await;
        for action in ["http", "grpc"] {
            assert_eq!(server.get(&path(action)).await, (200, result.encode_to_vec()));
            assert_eq!(client.result(action).await.unwrap(), result);
        }
    }
}

#[tokio::test]
async fn opaque_values_can_be_replaced_and_deleted() {
    let server = Server::start("");
    let path = format!("/ccache/ac/{}", "1".repeat(64));
    for size in [10, 9 * MIB, 100 * KIB] {
        let value = [b"\xcc\xac".to_vec(), noise(size, size)].concat();
        assert_eq!(server.send(Method::PUT, &path, &value).await, 200);
        assert!(server.get(&path).await == (200, value));
    }
    assert_eq!(server.send(Method::DELETE, &path, b"").await, 200);
    assert_eq!(server.send(Method::HEAD, &path, b"").await, 404);
}

#[tokio::test]
async fn other_paths_and_methods_are_refused() {
    let server = Server::start("");
    assert_eq!(server.get("/favicon.ico").await.0, 404);
    assert_eq!(server.get("/cas/abc").await.0, 400);
    assert_eq!(server.send(Method::DELETE, &format!("/cas/{}", "1".repeat(64)), b"").await, 405);
    assert_eq!(server.send(Method::POST, "/metrics", b"").await, 405);
}

#[tokio::test]
async fn the_status_page_shows_hit_rate_size_and_evictions() {
    let server = Server::start("--max-size 1MiB");
    let client = server.client();
    client.put(&noise(0, 600 * KIB)).await;
    let digest = client.put(&noise(1, 600 * KIB)).await;
    client.set_result("known", &with_file(&digest)).await.unwrap();
    for action in ["known", "a", "b", "c"] {
        _ = client.result(action).await;
    }
    let page = String::from_utf8(server.get("/").await.1).unwrap();
    for text in ["25.0% (1 of 4)", "600.6 KiB of 1.0 MiB", "Evictions</th><td>1 (600.2 KiB)"] {
        assert!(page.contains(text), "{text} is not in {page}");
    }
}
