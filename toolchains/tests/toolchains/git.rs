//! Commits of real repositories.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use hbuild_core::ErrorKind::{Host, Input};
use hbuild_core::Result;
use hbuild_toolchains::{Fetcher, Settings, git};
use tempfile::TempDir;

use crate::bench::{Bench, fails, local, strings};
use crate::clock::FakeClock;
use crate::server::Server;

pub fn run_git(folder: &Path, arguments: &str) -> String {
    let mut command = Command::new("git");
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1");
    command
        .args(["-c", "user.name=Test", "-c", "user.email=test@example.invalid"])
        .args(arguments.split(' '));
    let output = command.current_dir(folder).output().unwrap();
    assert!(
        output.status.success(),
        "git {arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// Commits exactly `files`, written as for [`Bench::tree`], or as `name @ commit` for a submodule.
pub fn commit(folder: &Path, files: &[&str]) -> String {
    fs::create_dir_all(folder).unwrap();
    run_git(folder, "init -q");
    run_git(folder, "rm -qrf --ignore-unmatch .");
    for file in files {
        if let Some((name, content)) = file.split_once('=') {
            let path = folder.join(name.trim_end_matches('*'));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, content).unwrap();
            fs::set_permissions(
                &path,
                fs::Permissions::from_mode(if name.ends_with('*') { 0o755 } else { 0o644 }),
            )
            .unwrap();
        } else if let Some((name, target)) = file.split_once(" -> ") {
            symlink(target, folder.join(name)).unwrap();
        }
    }
    run_git(folder, "add -A");
    for (name, commit) in files.iter().filter_map(|file| file.split_once(" @ ")) {
        run_git(folder, &format!("update-index --add --cacheinfo 160000,{commit},{name}"));
    }
    run_git(folder, "commit -q --allow-empty -m Change");
    run_git(folder, "rev-parse HEAD").trim().to_owned()
}

fn files(settings: Settings, urls: &[&str], commit: &str, submodules: bool) -> Result<Vec<String>> {
    let bench = Bench::new();
    let mut lines = bench.list(
        &bench.run(git(&Fetcher::new(settings), strings(urls), commit, submodules, false)?, &[])?,
    );
    lines.retain(|line| !line.contains(".git"));
    Ok(lines)
}

#[test]
fn an_old_commit_gives_its_objects_unfiltered() {
    let folder = TempDir::new().unwrap();
    let tree = [
        "a b=$Id$\n",
        "d/x*=X",
        "empty=",
        "l -> d/x",
        ".gitattributes=* text eol=crlf ident export-ignore\n",
    ];
    let old = commit(folder.path(), &tree);
    let url = format!("file://{}", folder.path().display());
    commit(folder.path(), &["new=1"]);
    let offline = Settings { offline: true, ..local() };
    assert_eq!(files(offline, &[&format!("{url}/missing"), &url], &old, false).unwrap(), tree[..4]);
    fails(files(local(), &[&url], &"1".repeat(40), false), Host, &["no such commit"]);
    fails(files(local(), &[&url], "main", false), Input, &["not the full hash", "git ls-remote"]);
}

#[test]
fn submodules_nest_and_may_be_relative() {
    let folder = TempDir::new().unwrap();
    let server = Server::of_folder(folder.path());
    let at = |name| folder.path().join(name);
    let modules = |path: &str, url: &str| {
        format!(".gitmodules=[submodule \"a.b\"]\npath = {path}\nurl = {url}\n")
    };
    let leaf = commit(&at("leaf"), &["leaf=L"]);
    let middle = commit(
        &at("middle"),
        &[&modules("in", &format!("{}/leaf/.git", server.url)), &format!("in @ {leaf}")],
    );
    let top = commit(
        &at("top"),
        &[&modules("x/m", "../../middle/.git"), &format!("x/m @ {middle}"), "top=T"],
    );
    let nosy = commit(
        &at("nosy"),
        &[&modules("in", at("leaf").to_str().unwrap()), &format!("in @ {leaf}")],
    );
    for name in ["leaf", "middle", "top", "nosy"] {
        run_git(&at(name), "update-server-info");
    }
    // Served as plain files, a repository cannot give out one commit alone.
    let settings =
        Settings { mirrors: [("forge".to_owned(), strings(&[&server.url]))].into(), ..local() };
    let get = |url, commit, submodules| files(settings.clone(), &[url], commit, submodules);
    assert_eq!(get("mirror://forge/top/.git", &top, true).unwrap(), ["top=T", "x/m/in/leaf=L"]);
    assert_eq!(get("mirror://forge/top/.git", &top, false).unwrap(), ["top=T", "x/m/"]);
    fails(
        get("mirror://forge/nosy/.git", &nosy, true),
        Input,
        &["the submodule `in`", "local folder"],
    );
}

#[test]
fn git_never_prompts_hangs_or_shows_credentials() {
    let hash = "1".repeat(40);
    let locked =
        Server::new(|request| request.reply("401 Who\r\nWWW-Authenticate: Basic realm=\"r\"", b""));
    fails(
        files(Settings { offline: true, ..local() }, &[&locked.url], &hash, false),
        Host,
        &["--offline"],
    );
    assert!(locked.requests().is_empty());
    fails(files(local(), &[&locked.url], &hash, false), Host, &["terminal prompts disabled"]);
    for login in ["//me:secret@", "//secret@"] {
        let said = fails(
            files(local(), &[&locked.url.replace("//", login)], &hash, false),
            Host,
            &["cannot fetch"],
        );
        assert!(!said.contains("secret"), "{said}");
    }
    let silent = Server::new(|_| std::thread::sleep(Duration::from_secs(600)));
    let task = git(
        &FakeClock::new().fetcher(local(), Duration::from_millis(100)),
        vec![silent.url],
        &hash,
        false,
        false,
    );
    fails(Bench::new().run(task.unwrap(), &[]), Host, &["no progress"]);
}
