//! A checkout may be a stranger's: it loosens none of the user's settings, and reads no file of the
//! host that it does not know by hash. `remote::stranger` has the cache that it names.

use serde_json::{Value, json};

use crate::harness::{Server, Workspace};

const USERS_FILE: &str = "../home/.config/hbuild/config.toml";
const REFUSED: [&str; 2] = ["only by its hash", "config.toml"];
const SOURCES_RULE: &str = "
def _sources(ctx: Context) -> list:
    return [DefaultInfo(ctx.actions.pkgbuild_sources(ctx.attr.src.output, mirrors = {}, provides = []))]
sources = rule(_sources, attrs = {'src': attr.label()})
";

#[test]
fn it_can_tighten_each_limit_and_loosen_none() {
    let ws = Workspace::bare();
    let keys = ["a", "b", "c"].map(|it| ws.build(&format!("key generate ../{it}")).stdout);
    let [a, b, c] = keys.each_ref().map(|key| key.trim());
    for (key, shown_as, tight, loose) in [
        ("jobs", "jobs", json!(2), json!(3)),
        ("memory", "memory", json!(1 << 30), json!(1_u64 << 40)),
        ("offline", "offline", json!(true), json!(false)),
        ("mirrors-only", "mirrors-only", json!(true), json!(false)),
        ("remote.read-only", "remote-read-only", json!(true), json!(false)),
        ("remote.timeout", "remote-timeout", json!(5), json!(500)),
        ("remote.trusted-keys", "trusted-keys", json!([a]), json!([a, b, c])),
    ] {
        for (users, workspaces) in [(&tight, &loose), (&loose, &tight)] {
            ws.write(USERS_FILE, format!("remote.url = 'grpc://cache.invalid'\n{key} = {users}"));
            ws.write("hbuild.toml", format!("{key} = {workspaces}"));
            ws.build("trust");
            let info =
                ws.start_under(&[], "info --json", |it| it.env_remove("HBUILD_MIRRORS_ONLY"));
            let info: Value = serde_json::from_str(&info.finish().succeeds().stdout).unwrap();
            assert_eq!(info["settings"][shown_as]["value"], tight, "{key} = {workspaces}");
        }
    }
}

#[test]
fn its_mirrors_do_not_widen_the_users_mirrors_only() {
    let ws = Workspace::bare();
    let proxy = Server::start(ws.outside("empty"));
    ws.write("hbuild.toml", "mirrors-only = true\nmirrors.far = 'http://far.invalid'");
    ws.declare(&format!("fetch(name = 'x', urls = ['mirror://far/x'], sha256 = '{:064}')", 0));
    let build = |users: &str| {
        let env = [("http_proxy", &*proxy.url()), ("no_proxy", ""), ("NO_PROXY", "")];
        ws.start_under(&[], ":x", |it| it.envs(env).env("HBUILD_MIRRORS_ONLY", users)).finish()
    };
    build("1").exits(3, &["not contacted", "the mirrors of hbuild.toml", "config.toml"]);
    assert_eq!(proxy.connections(), 0);
    // Under its own limit alone, its mirrors count.
    build("").exits(3, &["HTTP 404"]);
}

/// Makes `//:x` the sources of a PKGBUILD that lists `source`, with the sum `sha256`.
fn list_source(ws: &Workspace, source: &str, sha256: &str) {
    ws.write("sources.star", SOURCES_RULE);
    ws.write("BUILD", "load(':sources.star', 'sources')\nsources(name = 'x', src = 'recipe')");
    ws.write(
        "recipe/SRCINFO",
        format!("pkgbase = x\n\tsource = {source}\n\tsha256sums = {sha256}\n"),
    );
}

#[test]
fn a_host_file_is_pinned_only_by_its_hash_or_from_the_users_mirror() {
    let ws = Workspace::bare();
    ws.write("../private/notes", "decoy");
    ws.write("../offered/notes", "offered");
    ws.write("own/notes", "own");
    ws.symlink("link", "../private");
    let top = format!("file://{}", ws.outside("").display());
    ws.write(USERS_FILE, format!("mirrors.local = '{top}offered'"));
    for path in ["private", "offered/../private", "offered/%2e%2e/private", "workspace/link"] {
        list_source(&ws, &format!("{top}{path}/notes"), "SKIP");
        ws.run("lock").exits(3, &REFUSED);
    }
    assert_eq!(ws.shell("grep -rl decoy ../store || true"), "");

    let sha256 = ws.shell("sha256sum ../private/notes | cut -c -64");
    list_source(&ws, &format!("{top}private/notes"), &"0".repeat(64));
    ws.build("lock");
    let wrong = ws.run(":x").exits(3, &["does not match its sha256"]);
    assert!(!wrong.stderr.contains(&sha256), "{}", wrong.stderr);

    for (path, sum, content) in [
        ("private", &*sha256, "decoy"),
        ("offered", "SKIP", "offered"),
        ("workspace/own", "SKIP", "own"),
    ] {
        list_source(&ws, &format!("{top}{path}/notes"), sum);
        ws.build("lock");
        ws.build(":x");
        assert_eq!(ws.output("x/notes"), content);
    }
}

#[test]
fn a_host_repository_gives_only_the_commit_that_is_named_in_full() {
    let ws = Workspace::bare();
    let commits = ws.shell(
        "git() { command git -c user.name=T -c user.email=t@test \"$@\"; }
        git init -q ../private; cd ../private
        for it in known later; do git commit -q --allow-empty -m $it; git tag $it; git rev-parse HEAD; done",
    );
    let (known, later) = commits.split_once('\n').unwrap();
    let url = format!("git+file://{}", ws.outside("private").display());
    // A folder in the workspace can pass for a repository that lies elsewhere.
    ws.write("inside", format!("gitdir: {}", ws.outside("private/.git").display()));
    let inside = format!("git+file://{}", ws.path("inside").display());
    let short = format!("{url}#commit={}", &known[..7]);
    for source in [&url, &format!("{url}#tag=known"), &short, &inside] {
        list_source(&ws, source, "SKIP");
        ws.run("lock").exits(3, &REFUSED);
    }
    list_source(&ws, &format!("{url}#commit={known}"), &format!("SKIP\n\tword = {}", &later[..7]));
    ws.build("lock");
    ws.build(":x");
    assert_eq!(ws.shell("git -C hbuild-out/x/private rev-list --all"), known);
}

#[test]
fn no_resolver_reads_an_index_on_the_host_even_through_its_own_mirror() {
    let ws = Workspace::bare();
    let folder = format!("file://{}", ws.outside("private").display());
    ws.write("hbuild.toml", format!("[mirrors]\nown = '{folder}'\nconda = '{folder}'"));
    ws.write(USERS_FILE, format!("mirrors.users = 'file://{}'", ws.outside("offered").display()));
    for url in [&folder, "mirror://own", "mirror://users/../private"] {
        for rule in [
            format!("pacman_packages(name = 'x', packages = ['a'], server = '{url}')"),
            format!("conda_packages(name = 'x', packages = ['a'], channels = ['{url}'])"),
            format!(
                "apt_packages(name = 'x', packages = ['a'], sources = [apt_source('a', url = '{url}')])"
            ),
        ] {
            ws.write("BUILD", rule);
            ws.run("lock").exits(3, &REFUSED);
        }
    }
}

#[test]
fn its_lock_cannot_be_another_workspaces() {
    let ws = Workspace::bare();
    ws.write("../other/hbuild.lock", "version = 1\n");
    ws.symlink("hbuild.lock", "../other/hbuild.lock");
    ws.declare("");
    ws.run("lock").exits(2, &["outside the workspace"]);
}
