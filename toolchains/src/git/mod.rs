//! The task that yields the tree of a git commit.
//!
//! The tree is read from git's objects, never from a checkout, so it follows from the commit alone:
//! no filter, attribute, hook or setting takes part. [`crate::checkout`] then replaces Git LFS pointers.

mod history;
mod pointers;
mod repository;
mod revision;
mod working_copy;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use hbuild_core::tree::path;
use hbuild_core::{
    Digest, Entry, Error, Material, MaterialKind, Result, Store, Task, TaskContext, TaskCost,
};
pub use history::{History, Mirror};
pub use pointers::refuse_lfs;
pub use repository::{Repository, Settings};
pub use revision::{FetchedCommit, Revision};
pub use working_copy::WorkingCopy;

use crate::Fetcher;
use crate::archive::{MAX_PATH, Members, head};
use crate::net::{FetchErrors, Monitor, Place, Url};

const SCHEMES: [&str; 6] = ["https", "http", "ssh", "git", "file", "mirror"];
pub const MAX_NESTING: usize = 16;

fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A repository with the commits `wanted`, from the first of `urls` that has them. Each of
/// `attempts` is what to ask for.
fn fetch_from<'a>(
    store: &Store,
    fetcher: &Fetcher,
    monitor: Monitor<'a>,
    urls: &[Url],
    attempts: &[&[&str]],
    wanted: &[&str],
) -> Result<Result<Repository<'a>, FetchErrors>> {
    let restrict = |place: Place| if wanted.is_empty() { place.without_pin() } else { place };
    let places = fetcher.places(urls, None)?.into_iter().map(restrict).collect();
    fetcher.try_places(places, monitor, |place| {
        let repository = Repository::create(store, monitor, wanted.first().unwrap_or(&""))?;
        let fetched = repository.fetch(place, attempts, wanted, fetcher.idle_timeout())?;
        Ok(fetched.map(|()| repository))
    })
}

/// A commit of the repository at `url`, as an entry of the provenance.
fn material(url: &Url, commit: &str) -> Material {
    Material {
        kind: MaterialKind::Commit,
        name: url.file_name().to_owned(),
        version: String::new(),
        location: url.to_string(),
        hash: commit.to_owned(),
    }
}

/// A URL, an absolute path, or `user@host:path`.
fn parse_remote(text: &str) -> Result<Url> {
    match text.starts_with('/') {
        true => Url::parse(&format!("file://{text}"), &SCHEMES),
        false => Url::parse_scp_like(text).unwrap_or_else(|| Url::parse(text, &SCHEMES)),
    }
}

#[derive(Clone)]
pub struct Git {
    pub fetcher: Arc<Fetcher>,
    /// Never empty.
    pub urls: Vec<Url>,
    commit: String,
    submodules: bool,
}

impl Task for Git {
    fn kind(&self) -> &'static str {
        "git"
    }

    fn subject(&self) -> String {
        format!("{} {:.12}", self.urls[0].file_name(), self.commit)
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["v1".to_owned(), self.commit.clone(), self.submodules.to_string()])
    }

    fn is_pinned(&self) -> bool {
        true
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Network
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        Ok(vec![(material(&self.urls[0], &self.commit), Arc::new(self.clone()))])
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        self.tree(context, &self.urls, &self.commit, 0).map(Entry::Dir)
    }
}

impl Git {
    /// Checks its arguments, and does nothing else.
    pub fn new(
        fetcher: &Arc<Fetcher>,
        urls: &[String],
        commit: &str,
        submodules: bool,
    ) -> Result<Self> {
        let urls = urls.iter().map(|url| parse_remote(url)).collect::<Result<Vec<_>>>()?;
        let Some(first) = urls.first() else {
            return Err(Error::input("a git source needs at least one URL"));
        };
        if !is_hash(commit) {
            return Err(Error::input(format!("{commit:?} is not the full hash of a commit"))
            .with_hint(format!("a branch, a tag or a short hash can change its meaning; `git ls-remote {first}` lists the hashes")));
        }
        Ok(Self { fetcher: fetcher.clone(), urls, commit: commit.to_ascii_lowercase(), submodules })
    }

    fn tree(
        &self,
        context: &TaskContext,
        urls: &[Url],
        commit: &str,
        depth: usize,
    ) -> Result<Digest> {
        if depth > MAX_NESTING {
            return Err(Error::input(format!("submodules nest more than {MAX_NESTING} deep")));
        }
        let pack = format!("git/{commit}.pack");
        let monitor = Monitor::of_task(context);
        let repository = self.fetch(context.store(), monitor, urls, commit, &pack)?;
        self.fetcher.local_copies.keep(&pack, || repository.pack(commit))?;
        let mut members = Members::new(context, u64::MAX);
        let links = read_files(&repository, commit, &mut members)?;
        let mut settings = BTreeMap::new();
        if self.submodules && !links.is_empty() {
            let content = repository.file(commit, ".gitmodules")?.unwrap_or_default();
            let name = format!(".gitmodules of the commit {commit}");
            settings = submodules_in(&repository.parse_settings(&name, &content)?);
        }
        drop(repository);
        for (name, commit) in links {
            let at = String::from_utf8_lossy(&name);
            match settings.get(&*at) {
                Some(url) => {
                    let tree = submodule_urls(urls, url)
                        .and_then(|urls| self.tree(context, &urls, &commit, depth + 1));
                    let tree =
                        tree.map_err(|it| it.context(format_args!("the submodule `{at}`")))?;
                    members.graft(&name, tree)?;
                }
                None => members.folder(&name)?,
            }
        }
        members.finish()
    }

    fn fetch<'a>(
        &self,
        store: &Store,
        monitor: Monitor<'a>,
        urls: &[Url],
        commit: &str,
        pack: &str,
    ) -> Result<Repository<'a>> {
        for copy in self.fetcher.local_copies.copies(pack) {
            let repository = Repository::create(store, monitor, commit)?;
            let path = copy.path().to_owned();
            if repository.unpack(copy.into(), commit)? {
                return Ok(repository);
            }
            monitor.listener.warn(&format!("{} is damaged", path.display()));
        }
        // Not every server gives out commits by hash.
        let attempts: [&[_]; 2] =
            [&["--depth=1", commit], &["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]];
        fetch_from(store, &self.fetcher, monitor, urls, &attempts, &[commit])?.map_err(|failures| {
            failures.into_error(format_args!("cannot fetch the commit {commit}"))
        })
    }
}

/// Adds the files of `commit`, and returns the path and the commit of each submodule.
fn read_files(
    repository: &Repository<'_>,
    commit: &str,
    members: &mut Members<'_>,
) -> Result<Vec<(Vec<u8>, String)>> {
    let garbled = || Error::host(format!("git could not give all objects of the commit {commit}"));
    let listing =
        repository.output(&["ls-tree", "-r", "-z", "--full-tree", commit])?.ok_or_else(garbled)?;
    let mut batch = repository.spawn_piped(&["cat-file", "--batch"])?;
    let (Some(mut requests), Some(answers)) = (batch.0.stdin.take(), batch.0.stdout.take()) else {
        return Err(garbled());
    };
    let mut answers = BufReader::new(answers);
    let mut links = Vec::new();
    for line in listing.split(|&byte| byte == 0).filter(|line| !line.is_empty()) {
        let tab = line.iter().position(|&byte| byte == b'\t').ok_or_else(garbled)?;
        let about = String::from_utf8_lossy(&line[..tab]);
        let name = &line[tab + 1..];
        let [mode, kind, object] = about.split(' ').collect::<Vec<_>>()[..] else {
            return Err(garbled());
        };
        if kind == "commit" {
            links.push((name.to_vec(), object.to_owned()));
            continue;
        }
        requests.write_all(format!("{object}\n").as_bytes())?;
        let mut header = String::new();
        answers.read_line(&mut header)?;
        let size = header.split_whitespace().nth(2).and_then(|size| size.parse().ok());
        let size: u64 = size.ok_or_else(garbled)?;
        let mut content = answers.by_ref().take(size);
        match mode {
            "120000" => members.symlink(name, &head(&mut content, MAX_PATH as u64 + 1)?)?,
            _ => members.file(name, mode == "100755", size, content)?,
        }
        answers.read_exact(&mut [0])?;
    }
    Ok(links)
}

/// The URL of each submodule by its path. Like git, this leaves out those set to `update = none`.
pub fn submodules_in(settings: &Settings) -> BTreeMap<String, String> {
    let modules = settings.iter().filter_map(|(key, at)| {
        let module = key.strip_suffix(".path")?;
        let setting = |name: &str| settings.get(&format!("{module}.{name}")).map(String::as_str);
        (setting("update") != Some("none"))
            .then_some((at.trim_end_matches('/').to_owned(), setting("url")?.to_owned()))
    });
    modules.collect()
}

/// Where to look for a submodule. A relative URL is tried beside each of its parent's.
pub fn submodule_urls(parents: &[Url], text: &str) -> Result<Vec<Url>> {
    if text.starts_with("./") || text.starts_with("../") {
        let beside = |parent: &Url| {
            let mut url = parent.join(text);
            url.path = path::normalize(&url.path);
            url
        };
        return Ok(parents.iter().map(beside).collect());
    }
    let url = parse_remote(text)?;
    if url.scheme == "file" && !parents.iter().any(|parent| parent.scheme == "file") {
        let message = format!("a remote repository may not name the local folder {url}");
        return Err(Error::input(message));
    }
    Ok(vec![url])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_is_given_the_path_that_an_address_means() {
        let given = |text| parse_remote(text).unwrap().with_credentials();
        for same in [
            "me@host:src/a.git",
            "me@host:~/a",
            "me@host:~other/a",
            "me@host:../a",
            "me@host:a#b?c%41@d",
            "me@[::1]:a",
            "ssh://me@host:22/src/a",
            "https://me:secret@host/a",
        ] {
            assert_eq!(given(same), same);
        }
        assert_eq!(given("me@host:/src/a"), "ssh://me@host/src/a");
        assert!(parse_remote("me@-oProxyCommand=x:a").is_err());
    }

    #[test]
    fn a_relative_submodule_keeps_the_form_of_its_parent() {
        let parent = parse_remote("me@host:src/a.git").unwrap();
        let urls = submodule_urls(&[parent], "../b.git").unwrap();
        assert_eq!(urls[0].with_credentials(), "me@host:src/b.git");
    }
}
