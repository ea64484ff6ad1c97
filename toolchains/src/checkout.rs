//! The task that yields a commit's files, with those of Git LFS in the place of their pointers.
//!
//! The commit and each object are steps of their own, so none is ever fetched twice.

use std::sync::Arc;

use hbuild_core::{
    Digest, Entry, Error, Material, Result, Task, TaskContext, TaskCost, TreeEditor,
};

use crate::download::{Download, DownloadSource};
use crate::git::{Git, MAX_NESTING, Repository, Settings, submodule_urls, submodules_in};
use crate::lfs_pointers::{self, PointerFile};
use crate::net::{LfsRemote, Monitor, Url};
use crate::{Fetcher, workers};

/// A task that yields the files of `commit`, from the first of `urls` that has it. Without
/// `submodules`, their folders are empty. With `lfs_pointers`, the files of Git LFS stay pointers.
pub fn git(
    fetcher: &Arc<Fetcher>,
    urls: Vec<String>,
    commit: &str,
    submodules: bool,
    lfs_pointers: bool,
) -> Result<Arc<dyn Task>> {
    let git = Git::new(fetcher, &urls, commit, submodules)?;
    Ok(if lfs_pointers { Arc::new(git) } else { Arc::new(Checkout(git)) })
}

#[derive(Clone)]
struct Checkout(Git);

impl Task for Checkout {
    fn kind(&self) -> &'static str {
        "checkout"
    }

    fn subject(&self) -> String {
        self.0.subject()
    }

    fn key(&self) -> Result<Vec<String>> {
        self.0.key()
    }

    fn cost(&self) -> TaskCost {
        TaskCost::Waiting
    }

    /// The commit pins the objects too, and fetching it ahead must bring them along.
    fn materials(&self) -> Result<Vec<(Material, Arc<dyn Task>)>> {
        let task: Arc<dyn Task> = Arc::new(self.clone());
        Ok(self.0.materials()?.into_iter().map(|(material, _)| (material, task.clone())).collect())
    }

    fn run(&self, context: &TaskContext, _: &[Entry]) -> Result<Entry> {
        let Entry::Dir(tree) = context.run(Arc::new(self.0.clone()), Vec::new())? else {
            return Err(Error::host(format!("the result for {} is no folder", self.subject())));
        };
        let files = lfs_pointers::find(context.store(), tree)?;
        if files.is_empty() {
            return Ok(Entry::Dir(tree));
        }
        let remotes = remotes(context, tree, String::new(), self.0.urls.clone(), 0)?;
        let fetch = |file: &PointerFile| {
            let (_, remote) = remotes
                .iter()
                .rfind(|(folder, _)| file.path.starts_with(folder))
                .expect("the first is for the whole tree");
            self.fetch(context, file, remote)
        };
        let digests = workers::map(&files, |file| file.pointer.size, fetch)?;
        let mut editor = TreeEditor::open(context.store(), tree);
        for (file, digest) in files.iter().zip(digests) {
            editor.insert(&file.path, Entry::file(digest, file.executable))?;
        }
        editor.finish().map(Entry::Dir)
    }
}

impl Checkout {
    fn fetch(
        &self,
        context: &TaskContext,
        file: &PointerFile,
        remote: &LfsRemote,
    ) -> Result<Digest> {
        let PointerFile { path, pointer, .. } = file;
        let refusal = |problem: &str| {
            Error::input(format!("the Git LFS file `{path}` {problem}"))
                .with_hint("if the build needs no LFS file, set `lfs_pointers = True`")
        };
        if pointer.has_extension {
            return Err(refusal("needs an extension of Git LFS, which hbuild does not run"));
        }
        let source =
            DownloadSource::Lfs { remote: remote.clone(), path: path.clone(), pointer: *pointer };
        let download = Download::new(&self.0.fetcher, source, pointer.sha256, Some(pointer.size));
        let file = context.run(Arc::new(download), Vec::new())?.digest();
        file.filter(|file| file.size == pointer.size)
            .ok_or_else(|| refusal("has another size than its pointer says"))
    }
}

/// Where the repository at `folder` of `tree` has its objects, and then each submodule below it.
/// A folder is empty, or ends with a slash.
fn remotes(
    context: &TaskContext,
    tree: Digest,
    folder: String,
    repository: Vec<Url>,
    depth: usize,
) -> Result<Vec<(String, LfsRemote)>> {
    let config = settings(context, tree, &format!("{folder}.lfsconfig"))?;
    let server = config.get("lfs.url").or(config.get("remote.origin.lfsurl"));
    // The repository's author chose it, so it may name nothing but a web server.
    let server = server.and_then(|url| Url::parse(url, &["https", "http"]).ok());
    let mut all = vec![(folder.clone(), LfsRemote { repository: repository.clone(), server })];
    for (path, url) in submodules_in(&settings(context, tree, &format!("{folder}.gitmodules"))?) {
        // An address that does not parse belongs to a submodule that was not fetched.
        if let Ok(urls) = submodule_urls(&repository, &url)
            && depth < MAX_NESTING
            && path.split('/').all(hbuild_core::tree::path::is_name)
        {
            all.extend(remotes(context, tree, format!("{folder}{path}/"), urls, depth + 1)?);
        }
    }
    Ok(all)
}

fn settings(context: &TaskContext, tree: Digest, path: &str) -> Result<Settings> {
    let Some(content) = lfs_pointers::read(context.store(), tree, path)? else {
        return Ok(Settings::new());
    };
    Repository::create(context.store(), Monitor::of_task(context), "")?
        .parse_settings(path, &content)
}
