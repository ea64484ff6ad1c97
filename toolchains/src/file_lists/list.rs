//! One repository's list of the files that builds look for, as the store keeps it.
//!
//! It is text, so that a search is one `memmem` and nothing is parsed beforehand. A file's line is
//! its path, a tab and its package. A package's line is `@`, its name, a tab and a [`Listed`] in JSON.

use std::fmt::Write;

use hbuild_core::{ActionCache, Entry, Error, Result, Task, TaskContext, UploadPolicy};
use memchr::{memchr, memmem, memrchr};
use serde::{Deserialize, Serialize};

use crate::date::{DAY, Date};

/// For how many days a list is used without asking the repository.
const FRESH_DAYS: i64 = 2;
/// For how many days it stands in for one that cannot be fetched.
const USABLE_DAYS: i64 = 90;

pub struct FileList(String);

/// What a list says of a package, besides its files.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Listed {
    /// The package that users ask for to get this one, as `libboost-dev` is for `libboost1.83-dev`.
    pub plain_name: Option<String>,
    /// If it has no build for the toolchain's CUDA, what its newest build asks for.
    pub other_cuda: Option<String>,
    /// Its archive, if nobody has signed the list, so that only the archive can prove a file.
    pub proof: Option<Archive>,
}

/// A package's file, as the signed index names it.
#[derive(Deserialize, Serialize)]
pub struct Archive {
    pub path: String,
    pub size: u64,
    pub sha256: String,
}

impl Default for FileList {
    /// Every line follows a line break, even the first.
    fn default() -> Self {
        Self("\n".to_owned())
    }
}

impl FileList {
    /// The list that the store keeps under `key`, or else the one that `fetch` makes.
    pub fn obtain(
        cache: &ActionCache,
        key: &[String],
        fetch: impl FnOnce() -> Result<Self>,
    ) -> Result<Self> {
        let today = Date::now().0 / DAY;
        let kept = |age: i64| {
            let blob = cache.result_of(&Kept { key, day: today - age }).ok()??.digest()?;
            let text = zstd::decode_all(cache.store().reader(blob).ok()?).ok()?;
            String::from_utf8(text).ok().map(Self)
        };
        if let Some(list) = (0..FRESH_DAYS).find_map(kept) {
            return Ok(list);
        }
        let list = match fetch() {
            Ok(list) => list,
            Err(error) => return (FRESH_DAYS..USABLE_DAYS).find_map(kept).ok_or(error),
        };
        let blob = cache.store().put_bytes(&zstd::encode_all(list.0.as_bytes(), 1)?)?;
        cache.put_result_of(&Kept { key, day: today }, Entry::file(blob, false))?;
        Ok(list)
    }

    pub fn add_file(&mut self, path: &str, package: &str) {
        if !path.starts_with('@') && !path.contains('\n') && !path.contains('\t') {
            self.0.extend([path, "\t", package, "\n"]);
        }
    }

    pub fn add_package(&mut self, name: &str, listed: &Listed) {
        let _ = writeln!(self.0, "@{name}\t{}", serde_json::json!(listed));
    }

    /// Each path that has this `ending`, with its package.
    pub fn files(&self, ending: &str) -> Vec<(&str, &str)> {
        let needle = format!("{ending}\t");
        let lines = memmem::find_iter(self.0.as_bytes(), &needle).filter_map(|at| self.line(at));
        lines.filter(|line| !line.starts_with('@')).filter_map(|it| it.split_once('\t')).collect()
    }

    /// `None` for a name that the repository does not offer.
    pub fn package(&self, name: &str) -> Option<Listed> {
        let at = memmem::find(self.0.as_bytes(), format!("\n@{name}\t").as_bytes())?;
        serde_json::from_str(self.line(at + 1)?.split_once('\t')?.1).ok()
    }

    fn line(&self, at: usize) -> Option<&str> {
        let (before, after) = self.0.as_bytes().split_at(at);
        self.0.get(memrchr(b'\n', before)? + 1..at + memchr(b'\n', after)?)
    }
}

/// Names a list in the store. `gc` and trims treat it as any other result.
struct Kept<'a> {
    key: &'a [String],
    /// When it was fetched, in days since 1970.
    day: i64,
}

impl Task for Kept<'_> {
    fn kind(&self) -> &'static str {
        "file-list"
    }

    fn subject(&self) -> String {
        String::new()
    }

    fn key(&self) -> Result<Vec<String>> {
        Ok([&["list-v1".to_owned(), self.day.to_string()], self.key].concat())
    }

    fn upload_policy(&self) -> UploadPolicy {
        UploadPolicy::Never
    }

    fn run(&self, _: &TaskContext, _: &[Entry]) -> Result<Entry> {
        Err(Error::host("a list of files is no step of a build"))
    }
}
