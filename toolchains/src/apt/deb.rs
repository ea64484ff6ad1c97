//! Unpacks one `.deb`, and reads what that yields.

use std::sync::Arc;

use hbuild_core::{Digest, Directory, Entry, Error, Result, Store, Task, TaskContext};

use super::relation::Relation;
use crate::archive::{Members, Unpack, damaged, decompress, read_tar, single_file};

const PARTS: [&str; 2] = ["control", "data"];
/// The most that is read of a control file or a script.
const MAX_TEXT: u64 = 4 << 20;

/// A task that yields the two archives of the package `name`, its input, as the folders `control`
/// and `data`.
pub fn unpack_deb(name: String) -> Arc<dyn Task> {
    Arc::new(Unpack::new(name, vec!["deb-v1".to_owned()], unpack))
}

fn unpack(context: &TaskContext, inputs: &[Entry]) -> Result<Entry> {
    let digest = single_file(inputs)?;
    let mut archive = ar::Archive::new(context.store().open_file(digest)?);
    let mut parts = Directory::default();
    while let Some(member) = archive.next_entry() {
        let member = member.map_err(damaged)?;
        let name = member.header().identifier();
        if let Some(part) = PARTS.iter().find(|it| name.starts_with(format!("{it}.tar").as_bytes()))
        {
            let mut members = Members::new(context, digest.size);
            read_tar(decompress(member).map_err(damaged)?, &mut members)?;
            parts.entries.insert((*part).to_owned(), Entry::Dir(members.finish()?));
        }
    }
    match PARTS.iter().find(|part| !parts.entries.contains_key(**part)) {
        Some(part) => {
            Err(Error::input(format!("it has no {part}.tar, so it is no Debian package")))
        }
        None => context.store().put_directory(&parts).map(Entry::Dir),
    }
}

/// An unpacked package.
pub struct Deb {
    pub name: String,
    pub files: Digest,
    /// The packages whose files it may overwrite.
    pub replaces: Vec<String>,
    /// Its `preinst` and `postinst`. They are read, never run.
    pub scripts: String,
}

impl Deb {
    /// Reads what [`unpack_deb`] yielded.
    pub fn load(store: &Store, unpacked: &Entry) -> Result<Self> {
        let find = |at: &str| unpacked.digest().map_or(Ok(None), |tree| store.entry_at(tree, at));
        let text = |name: &str| match find(&format!("control/{name}"))? {
            Some(Entry::File { digest, .. }) if digest.size <= MAX_TEXT => {
                store.read(digest).map(|data| String::from_utf8_lossy(&data).into_owned() + "\n")
            }
            _ => Ok(String::new()),
        };
        let control = text("control")?;
        let control =
            deb822_fast::borrowed::iter_paragraphs_borrowed(&control).next().and_then(Result::ok);
        let field = |name| Some(control.as_ref()?.get_field(name)?.join());
        let (Some(name), Some(Entry::Dir(files))) = (field("Package"), find("data")?) else {
            return Err(Error::input("a pinned package has no readable control file"));
        };
        let replaces = field("Replaces")
            .and_then(|field| Relation::parse_groups(&field, ""))
            .unwrap_or_default();
        Ok(Self {
            name: name.trim().to_owned(),
            files,
            replaces: replaces.into_iter().flatten().map(|relation| relation.name).collect(),
            scripts: text("preinst")? + &text("postinst")?,
        })
    }
}
