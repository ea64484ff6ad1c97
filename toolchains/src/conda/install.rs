//! Turns one package into the files that it puts below a prefix.

use std::io::{self, BufReader, Seek};

use hbuild_core::{Digest, Entry, Error, Result, Store, TaskContext, TreeEditor};
use memchr::memmem;
use rattler_conda_types::package::{
    EntryPoint, FileMode, HasPrefix, LinkJson, NoArchLinks, PackageFile, PathsJson,
};
use serde::Deserialize;

use crate::archive::{Members, damaged, decompress, head, read_tar, single_file};

/// The most that is read of a file in `info`.
const MAX_INFO: u64 = 256 << 20;

pub struct Install {
    /// Without a slash at its end.
    pub prefix: String,
    /// The interpreter for packages that suit any, such as `python3.13`.
    pub python: Option<String>,
}

/// A `.conda` is a zip of two tar archives, which together are what a `.tar.bz2` holds.
fn unpack(context: &TaskContext, inputs: &[Entry]) -> Result<Digest> {
    let digest = single_file(inputs)?;
    let mut file = context.store().open_file(digest)?;
    let mut members = Members::new(context, digest.size);
    let is_zip = head(&mut file, 2)? == b"PK";
    file.rewind()?;
    if is_zip {
        let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        for index in 0..archive.len() {
            let part = archive.by_index(index).map_err(damaged)?;
            if part.name_raw().ends_with(b".tar.zst") {
                read_tar(decompress(part).map_err(damaged)?, &mut members)?;
            }
        }
    } else {
        read_tar(decompress(file).map_err(damaged)?, &mut members)?;
    }
    members.finish()
}

#[derive(Deserialize)]
struct Summary {
    #[serde(default)]
    noarch: serde_json::Value,
}

impl Install {
    pub fn run(&self, context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
        let store = context.store();
        let package = unpack(context, inputs)?;
        let summary = info(store, package, "index.json", |text| Ok(serde_json::from_str(text)?))?;
        let summary: Summary = summary
            .ok_or_else(|| Error::input("it has no info/index.json, so it is no conda package"))?;
        let mut files = TreeEditor::open(store, package);
        files.remove("info")?;
        for (at, mode, placeholder) in placeholders(store, package)? {
            let Some(Entry::File { digest, executable, .. }) = files.get(&at)? else { continue };
            let mut content = store.read(digest)?;
            match mode {
                FileMode::Text => content = replace_in_text(&content, &placeholder, &self.prefix),
                FileMode::Binary => replace_in_binary(&mut content, &placeholder, &self.prefix)
                    .map_err(|error| error.context(format_args!("`{at}`")))?,
            }
            files.insert(&at, Entry::file(store.put_bytes(&content)?, executable))?;
        }
        if summary.noarch == "python" {
            self.place_python(store, package, &mut files)?;
        }
        files.finish().map(Entry::Dir)
    }

    /// Moves modules to where the interpreter looks, and writes the programs that start them.
    fn place_python(&self, store: &Store, package: Digest, files: &mut TreeEditor) -> Result<()> {
        let python = self.python.as_ref().ok_or_else(|| {
            Error::input("it is a Python package, and `python` is not among the packages")
                .with_hint("take `python` out of `exclude`, or put this package in")
        })?;
        let modules = format!("lib/{python}/site-packages");
        for (from, to) in [("site-packages", modules.as_str()), ("python-scripts", "bin")] {
            if let Some(folder) = files.remove(from)? {
                files.merge(to, &folder)?;
            }
        }
        if let Some(LinkJson { noarch: NoArchLinks::Python(links), .. }) =
            info(store, package, "link.json", <LinkJson as PackageFile>::from_str)?
        {
            for EntryPoint { command, module, function } in links.entry_points {
                let prefix = &self.prefix;
                let name = function.split('.').next().unwrap_or_default();
                let script = format!(
                    "#!{prefix}/bin/{python}\nimport sys\nfrom {module} import {name}\n\
                     if __name__ == \"__main__\":\n    sys.exit({function}())\n"
                );
                let script = Entry::file(store.put_bytes(script.as_bytes())?, true);
                files.insert(&format!("bin/{command}"), script)?;
            }
        }
        Ok(())
    }
}

/// Each file that names the folder in which it was built, with that name.
fn placeholders(store: &Store, package: Digest) -> Result<Vec<(String, FileMode, String)>> {
    let mut found = Vec::new();
    if let Some(list) = info(store, package, "paths.json", <PathsJson as PackageFile>::from_str)? {
        for file in list.paths {
            let at = file.relative_path.to_string_lossy().into_owned();
            found.extend(file.prefix_placeholder.map(|it| (at, it.file_mode, it.placeholder)));
        }
    } else if let Some(list) =
        info(store, package, "has_prefix", <HasPrefix as PackageFile>::from_str)?
    {
        for file in list.files {
            let at = file.relative_path.to_string_lossy().into_owned();
            found.push((at, file.file_mode, file.prefix.into_owned()));
        }
    }
    found.retain(|(_, _, placeholder)| !placeholder.is_empty());
    Ok(found)
}

fn info<T>(
    store: &Store,
    package: Digest,
    name: &str,
    parse: impl FnOnce(&str) -> io::Result<T>,
) -> Result<Option<T>> {
    let Some(Entry::File { digest, .. }) = store.entry_at(package, &format!("info/{name}"))? else {
        return Ok(None);
    };
    if digest.size > MAX_INFO {
        return Err(Error::input(format!("its info/{name} is larger than 256 MiB")));
    }
    parse(&String::from_utf8_lossy(&store.read(digest)?))
        .map(Some)
        .map_err(|cause| Error::input(format!("its info/{name} cannot be read: {cause}")))
}

/// Replaces the folder in which a package was built with the one in which actions see it.
fn replace_in_text(content: &[u8], placeholder: &str, prefix: &str) -> Vec<u8> {
    let mut result = Vec::with_capacity(content.len());
    let mut done = 0;
    for start in memmem::find_iter(content, placeholder) {
        result.extend_from_slice(&content[done..start]);
        result.extend_from_slice(prefix.as_bytes());
        done = start + placeholder.len();
    }
    result.extend_from_slice(&content[done..]);
    result
}

/// Nothing may move in a binary, so each C string that shrinks is padded at its end.
fn replace_in_binary(content: &mut [u8], placeholder: &str, prefix: &str) -> Result<()> {
    let finder = memmem::Finder::new(placeholder);
    let mut done = 0;
    while let Some(start) = finder.find(&content[done..]).map(|found| done + found) {
        if prefix.len() > placeholder.len() {
            let room = placeholder.len();
            return Err(Error::input(format!("it has room for a prefix of {room} bytes"))
                .with_hint("choose a shorter `prefix`"));
        }
        let after = start + placeholder.len();
        done = memchr::memchr(0, &content[after..]).map_or(content.len(), |end| after + end);
        let mut string = replace_in_text(&content[start..done], placeholder, prefix);
        string.resize(done - start, 0);
        content[start..done].copy_from_slice(&string);
    }
    Ok(())
}
