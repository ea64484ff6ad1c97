//! Git repositories with their history, for recipes that run git themselves.

use std::collections::BTreeMap;
use std::sync::Arc;

use hbuild_core::{
    DigestFunction, Entry, Error, Material, Result, Store, Task, TaskContext, TaskCost, TreeEditor,
};

use super::repository::Repository;
use super::{fetch_from, is_hash, parse_remote};
use crate::Fetcher;
use crate::net::{FetchErrors, Monitor, Url};

pub(super) const PACK: &str = "objects/pack/pack-pinned.pack";
pub(super) const INDEX: &str = "objects/pack/pack-pinned.idx";
const EVERY_REF: &str = "+refs/*:refs/*";

/// The task that yields a bare repository with some refs, all that they reach, and nothing else.
#[derive(Clone)]
pub struct History {
    fetcher: Arc<Fetcher>,
    urls: Vec<Url>,
    /// The object of each ref. [`Self::HEAD`] is among them.
    refs: BTreeMap<String, String>,
}

impl History {
    /// The branch that a clone checks out.
    pub const HEAD: &str = "refs/heads/pinned";

    pub fn new(
        fetcher: &Arc<Fetcher>,
        urls: &[String],
        refs: BTreeMap<String, String>,
    ) -> Result<Self> {
        let is_sound = |(name, object): (&String, &String)| {
            name.starts_with("refs/") && !name.contains(char::is_whitespace) && is_hash(object)
        };
        if !refs.contains_key(Self::HEAD) || !refs.iter().all(is_sound) {
            return Err(Error::input("hbuild.lock has a damaged pin of a git repository")
                .with_hint("run `hbuild lock --update`"));
        }
        let urls = urls.iter().map(|url| parse_remote(url)).collect::<Result<_>>()?;
        Ok(Self { fetcher: fetcher.clone(), urls, refs })
    }

    /// Builds this task's result from a clone that is already here.
    pub fn take_from(&self, store: &Store, mirror: &Mirror) -> Result<Entry> {
        self.tree(store, &mirror.0)
    }

    fn objects(&self) -> Vec<&str> {
        self.refs.values().map(String::as_str).collect()
    }

    fn packed_refs(&self) -> String {
        self.refs.iter().map(|(name, object)| format!("{object} {name}\n")).collect()
    }

    fn tree(&self, store: &Store, repository: &Repository) -> Result<Entry> {
        let [pack, index] = repository.pack_history(&self.objects())?;
        let text = |text: String| store.put_bytes(text.as_bytes());
        let mut tree = TreeEditor::new(store);
        for (at, digest) in [
            ("HEAD", text(format!("ref: {}\n", Self::HEAD))?),
            ("config", text("[core]\n\tbare = true\n".to_owned())?),
            (INDEX, store.put_reader(index)?),
            (PACK, store.put_reader(pack)?),
            ("packed-refs", text(self.packed_refs())?),
        ] {
            tree.insert(at, Entry::file(digest, false))?;
        }
        tree.make_folder("refs")?;
        tree.finish().map(Entry::Dir)
    }
}

impl Task for History {
    fn kind(&self) -> &'static str {
        "git"
    }

    fn subject(&self) -> String {
        format!("{} {:.12}", self.urls[0].file_name(), self.refs[Self::HEAD])
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok(vec!["history".to_owned(), self.packed_refs()])
    }

    fn is_pinned(&self) -> bool {
        true
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Network
    }

    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let material = |object| super::material(&self.urls[0], object);
        let task: Arc<dyn Task> = Arc::new(self.clone());
        Ok(self.objects().into_iter().map(|object| (material(object), task.clone())).collect())
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let store = context.store();
        let objects = self.objects();
        let local_copies = &self.fetcher.local_copies;
        let monitor = Monitor::of_task(context);
        let hash = DigestFunction::Sha256.hash(self.packed_refs().as_bytes());
        let name = format!("git/history-{hash}.pack");
        // Another store's copy is as good as a download, once git has hashed its objects.
        let stored = local_copies.store.as_ref().and_then(|other| {
            let Entry::Dir(tree) = other.result_of(self).ok()?? else { return None };
            let Entry::File { digest, .. } = other.store().entry_at(tree, PACK).ok()?? else {
                return None;
            };
            let mut file = tempfile::tempfile_in(store.folder()).ok()?;
            other.store().copy_to(digest, &mut file).ok()?;
            std::io::Seek::rewind(&mut file).ok().map(|()| file)
        });
        let mut found = None;
        for pack in local_copies.copies(&name).map(Into::into).chain(stored) {
            let repository = Repository::create(store, monitor, objects[0])?;
            repository.import_pack(pack)?;
            if repository.has_history(&objects)? {
                found = Some(repository);
                break;
            }
            context.listener().warn(&format!("a copy of {} is damaged", self.subject()));
        }
        let attempts = [&objects[..], &[EVERY_REF]];
        let repository = match found {
            Some(repository) => repository,
            None => fetch_from(store, &self.fetcher, monitor, &self.urls, &attempts, &objects)?
                .map_err(|it| it.into_error(format_args!("cannot fetch {}", self.subject())))?,
        };
        let entry = self.tree(store, &repository)?;
        if let Entry::Dir(tree) = entry
            && let Some(Entry::File { digest, .. }) = store.entry_at(tree, PACK)?
        {
            local_copies.keep(&name, || store.reader(digest))?;
        }
        Ok(entry)
    }
}

/// A full clone of a repository, as `git clone --mirror` makes, to choose pins from.
pub struct Mirror<'a>(Repository<'a>);

impl<'a> Mirror<'a> {
    /// Stands for the repository's default branch.
    pub const HEAD: &'static str = "refs/hbuild/head";

    /// `commit` is what the recipe asks for, if it asks for a commit. Of a private repository of the
    /// host it gets only that commit's history, and only by the full hash.
    pub fn fetch(
        store: &Store,
        fetcher: &Fetcher,
        urls: &[String],
        commit: Option<&str>,
        monitor: Monitor<'a>,
    ) -> Result<Self> {
        let urls = urls.iter().map(|url| parse_remote(url)).collect::<Result<Vec<_>>>()?;
        let head = format!("+HEAD:{}", Self::HEAD);
        let mut found =
            fetch_from(store, fetcher, monitor, &urls, &[&[EVERY_REF, &head], &[EVERY_REF]], &[])?;
        if let Some(commit) = commit.filter(|commit| is_hash(commit))
            && found.as_ref().is_err_and(FetchErrors::needs_hash)
        {
            found = fetch_from(store, fetcher, monitor, &urls, &[&[commit]], &[commit])?;
        }
        found.map(Self).map_err(|failures| failures.into_error("cannot fetch the repository"))
    }

    /// The commit that `git checkout NAME` would give in a clone of the repository. An empty `name` is its
    /// default branch.
    pub fn commit_of(
        store: &Store,
        fetcher: &Fetcher,
        urls: &[String],
        name: &str,
        monitor: Monitor<'a>,
    ) -> Result<String> {
        if is_hash(name) {
            return Ok(name.to_ascii_lowercase());
        }
        let urls = urls.iter().map(|url| parse_remote(url)).collect::<Result<Vec<_>>>()?;
        let name = if name.is_empty() { "HEAD" } else { name.trim_start_matches("origin/") };
        let only = format!("+{name}:{}", Self::HEAD);
        // A short hash is known only to one who has all commits.
        let found = fetch_from(
            store,
            fetcher,
            monitor,
            &urls,
            &[&["--depth=1", &only], &[EVERY_REF]],
            &[],
        )?;
        let mirror = Self(found.map_err(|it| it.into_error("cannot fetch the repository"))?);
        let commit = |name: &str| mirror.resolve(&format!("{name}^{{commit}}"));
        commit(Self::HEAD)?
            .map_or_else(|| commit(name), |it| Ok(Some(it)))?
            .ok_or_else(|| Error::input(format!("the repository has no {name}")))
    }

    /// The object that `name` stands for.
    pub fn resolve(&self, name: &str) -> Result<Option<String>> {
        self.line(&["rev-parse", "--verify", "--quiet", "--end-of-options", name])
    }

    /// The commits that `commit` has as submodules.
    pub fn submodules(&self, commit: &str) -> Result<Vec<String>> {
        let listing = self.line(&["ls-tree", "-r", commit])?.unwrap_or_default();
        let links = listing
            .lines()
            .filter_map(|line| line.strip_prefix("160000 commit ")?.split('\t').next());
        Ok(links.map(str::to_owned).collect())
    }

    /// Whether `commit` is in the history of one of `tips`.
    pub fn reaches<'t>(
        &self,
        tips: impl Iterator<Item = &'t String>,
        commit: &str,
    ) -> Result<bool> {
        let arguments: Vec<_> =
            ["rev-list", "-1", commit, "--not"].into_iter().chain(tips.map(|it| &**it)).collect();
        Ok(self.line(&arguments)?.is_some_and(|unreached| unreached.is_empty()))
    }

    /// The tags that `git describe` names `commit` by, with and without `--tags`.
    pub fn nearest_tags(&self, commit: &str) -> Result<BTreeMap<String, String>> {
        let mut tags = BTreeMap::new();
        for kind in ["--tags", "--no-tags"] {
            let Some(tag) = self.line(&["describe", "--abbrev=0", kind, commit])? else { continue };
            let name = format!("refs/tags/{tag}");
            tags.extend(self.resolve(&name)?.map(|object| (name, object)));
        }
        Ok(tags)
    }

    fn line(&self, arguments: &[&str]) -> Result<Option<String>> {
        Ok(self.0.output(arguments)?.map(|text| String::from_utf8_lossy(&text).trim().to_owned()))
    }
}
