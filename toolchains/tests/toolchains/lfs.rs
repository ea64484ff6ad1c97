//! Files in Git LFS, from local repositories and through the batch API.

use std::fs;
use std::path::Path;

use hbuild_core::ErrorKind::{Host, Input};
use hbuild_core::{DigestFunction, Result};
use hbuild_toolchains::{Fetcher, Settings, git};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::bench::{Bench, fails, local, strings};
use crate::git::{commit, run_git};
use crate::server::{Request, Server};

const ATTRIBUTES: &str = ".gitattributes=*.co filter=lfs diff=lfs merge=lfs -text\n";

fn id(content: &str) -> String {
    const_hex::encode(DigestFunction::Sha256.hash(content.as_bytes()).hash)
}

/// A line for [`commit`]: the file `name`, which points to `content`.
fn pointer(name: &str, content: &str) -> String {
    let version = "https://git-lfs.github.com/spec/v1";
    format!("{name}=version {version}\noid sha256:{}\nsize {}\n", id(content), content.len())
}

/// Puts `content` where the repository keeps the object for `meant`.
fn keep(repository: &Path, meant: &str, content: &str) {
    let id = id(meant);
    let folder = repository.join(format!(".git/lfs/objects/{}/{}", &id[..2], &id[2..4]));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join(id), content).unwrap();
}

fn files(bench: &Bench, settings: Settings, url: &str, commit: &str) -> Result<Vec<String>> {
    let task = git(&Fetcher::new(settings), strings(&[url]), commit, true, false)?;
    let mut lines = bench.list(&bench.run(task, &[])?);
    lines.retain(|line| !line.contains(".gitattributes=") && !line.starts_with('.'));
    Ok(lines)
}

#[test]
fn objects_come_from_the_repository_or_submodule_that_points_to_them() {
    let folder = TempDir::new().unwrap();
    let at = |name| folder.path().join(name);
    let inner = commit(&at("inner"), &[ATTRIBUTES, &pointer("b.co*", "B")]);
    let fixture = pointer("fixture.txt", "never fetched");
    let outer = commit(
        &at("outer"),
        &[
            ATTRIBUTES,
            ".gitmodules=[submodule \"m\"]\npath = sub\nurl = ../inner\n",
            &pointer("a.co", "A"),
            &fixture,
            "real.co=committed whole",
            &format!("sub @ {inner}"),
        ],
    );
    keep(&at("inner"), "B", "B");
    keep(&at("outer"), "A", "A");
    assert_eq!(
        files(&Bench::new(), local(), at("outer").to_str().unwrap(), &outer).unwrap(),
        ["a.co=A", &fixture, "real.co=committed whole", "sub/b.co*=B"]
    );
}

#[test]
fn a_commit_that_was_stored_with_its_pointers_is_completed_or_refused() {
    let folder = TempDir::new().unwrap();
    let url = folder.path().to_str().unwrap();
    let head = commit(folder.path(), &[ATTRIBUTES, &pointer("a.co", "A")]);
    let bench = Bench::new();
    let pointers = git(&Fetcher::new(local()), strings(&[url]), &head, true, true).unwrap();
    assert!(bench.list(&bench.run(pointers, &[]).unwrap()).contains(&pointer("a.co", "A")));
    fs::remove_dir_all(folder.path().join(".git/objects")).unwrap();

    let get = || files(&bench, local(), url, &head);
    fails(get(), Host, &["Git LFS file `a.co`", "no such file", "lfs_pointers = True"]);
    keep(folder.path(), "A", "X");
    fails(get(), Host, &["Git LFS file `a.co`", "wrong content"]);
    keep(folder.path(), "A", "A");
    assert_eq!(get().unwrap(), ["a.co=A"]);
}

#[test]
fn a_wrong_size_and_an_extension_are_refused() {
    let folder = TempDir::new().unwrap();
    let extension = format!("ext-0-cipher sha256:{}\noid", id("plain"));
    for (old, new, words) in
        [("size 1", "size 2", "another size"), ("oid", &extension, "extension")]
    {
        let head = commit(folder.path(), &[ATTRIBUTES, &pointer("a.co", "A").replace(old, new)]);
        keep(folder.path(), "A", "A");
        let outcome = files(&Bench::new(), local(), folder.path().to_str().unwrap(), &head);
        fails(outcome, Input, &["`a.co`", words]);
    }
}

/// Answers the batch API. It has only the object `A`, at `href`.
fn answer_batch(request: &mut Request, href: &str) {
    assert!(request.has("accept: application/vnd.git-lfs+json"));
    let question: Value = serde_json::from_slice(&request.body).unwrap();
    assert_eq!(question["operation"], "download");
    let object = match question["objects"][0] == json!({ "oid": id("A"), "size": 1 }) {
        true => {
            json!({ "actions": { "download": { "href": href, "header": { "X-Ticket": "t" } } } })
        }
        false => json!({ "error": { "code": 404, "message": "Object does not exist" } }),
    };
    request.reply("200 OK", json!({ "objects": [object] }).to_string().as_bytes());
}

#[test]
fn the_batch_api_is_asked_and_its_headers_stay_with_their_server() {
    let folder = TempDir::new().unwrap();
    let repository = folder.path().join("repo");
    let present = commit(&repository, &[ATTRIBUTES, &pointer("a.co", "A")]);
    let absent = commit(&repository, &[ATTRIBUTES, &pointer("b.co", "B")]);
    run_git(&repository, "update-server-info");
    let storage = Server::new(|request| {
        let has_secret =
            request.headers.iter().any(|it| it.starts_with("auth") || it.contains("ticket"));
        request.reply("200 OK", if has_secret { b"leaked" } else { b"A" })
    });
    let moved = format!("307 Moved\r\nLocation: {}/object", storage.url);
    let forge = Server::new(move |request| match &*request.path.clone() {
        "/repo.git/info/lfs/objects/batch" => answer_batch(request, "/ticketed"),
        "/ticketed" if request.has("x-ticket: t") => request.reply(&moved, b""),
        path => {
            let file = path.split('?').next().unwrap().replacen("/repo", ".git", 1);
            match fs::read(repository.join(file)) {
                Ok(content) => request.reply("200 OK", &content),
                Err(_) => request.reply("404 Not Found", b""),
            }
        }
    });
    let url = format!("{}/repo", forge.url.replace("//", "//me:secret@"));
    assert_eq!(files(&Bench::new(), local(), &url, &present).unwrap(), ["a.co=A"]);
    let said = fails(files(&Bench::new(), local(), &url, &absent), Host, &["does not exist"]);
    assert!(!said.contains("secret"), "{said}");
}

#[test]
fn a_server_in_lfsconfig_is_used_within_the_limits_on_the_network() {
    let folder = TempDir::new().unwrap();
    let server = Server::new(|request| match &*request.path {
        "/near/objects/batch" => answer_batch(request, "/object"),
        "/far/objects/batch" => answer_batch(request, "https://storage.invalid/object"),
        _ => request.reply("200 OK", b"A"),
    });
    let get = |name, settings| {
        let config = format!(".lfsconfig=[lfs]\nurl = {}/{name}\n", server.url);
        let head = commit(folder.path(), &[ATTRIBUTES, &config, &pointer("a.co", "A")]);
        files(&Bench::new(), settings, folder.path().to_str().unwrap(), &head)
    };
    fails(get("near", Settings { offline: true, ..local() }), Host, &["--offline"]);
    assert!(server.requests().is_empty());
    assert_eq!(get("near", local()).unwrap(), ["a.co=A"]);
    fails(get("far", local()), Host, &["--mirrors-only forbids"]);
}
