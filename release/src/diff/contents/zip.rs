//! Lists a zip archive. A member is unpacked when its bytes are asked for.

use std::cell::RefCell;
use std::io::BufReader;
use std::rc::Rc;

use ::zip::ZipArchive;
use ::zip::result::ZipError;
use hbuild_core::{Error, Result};

use super::{Content, Member, TIME, names, tidy};
use crate::fatbin::{Budget, Region, Stream};

#[derive(Clone)]
pub struct Entry {
    archive: Rc<RefCell<ZipArchive<BufReader<Stream>>>>,
    index: usize,
}

impl Entry {
    pub fn bytes(&self, budget: &Budget) -> Result<Region> {
        budget.keep(self.archive.borrow_mut().by_index(self.index).map_err(malformed)?)
    }
}

pub fn read(file: &Region, add: &mut dyn FnMut(Member) -> Result<()>) -> Result<()> {
    let source = BufReader::new(file.reader());
    let archive = Rc::new(RefCell::new(ZipArchive::new(source).map_err(malformed)?));
    let listing = archive.borrow();
    for index in 0..listing.len() {
        let member = listing.by_index_data(index).map_err(malformed)?;
        let metadata = vec![
            (TIME, member.last_modified().map(|time| time.to_string()).unwrap_or_default()),
            ("mode", format!("{:o}", member.unix_mode().unwrap_or(0) & 0o7777)),
            ("comment", names::exact(member.comment_raw())),
        ];
        let entry = Entry { archive: archive.clone(), index };
        let content = (!member.is_dir()).then_some(Content::Zipped(entry));
        add(Member { name: tidy(member.name_raw()), metadata, content })?;
    }
    Ok(())
}

fn malformed(cause: ZipError) -> Error {
    Error::input(format!("truncated, malformed or unsupported zip archive: {cause}"))
}
