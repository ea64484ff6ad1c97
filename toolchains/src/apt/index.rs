//! A `Packages` index. Of its tens of thousands of paragraphs a request needs a few hundred, so one
//! quick pass finds the names, and a paragraph is parsed only when it is asked for.

use std::collections::HashMap;

use hbuild_core::{Error, Result};

use super::release::IndexFile;
use crate::Fetcher;
use crate::archive::{decompress, head};
use crate::net::{Monitor, VerifyingReader};

const MAX_SIZE: u64 = 1 << 30;

pub struct Index {
    text: String,
    /// For each name, where the paragraphs of the packages that have or provide it start.
    offers: HashMap<String, Vec<usize>>,
}

impl Index {
    /// Fetches the first of `forms` that a mirror has. Its hash is checked before it is decompressed.
    pub fn fetch(fetcher: &Fetcher, forms: &[IndexFile], monitor: Monitor<'_>) -> Result<Self> {
        let mut failure = None;
        for form in forms {
            let places = fetcher.places(&form.urls, None)?;
            let fetched = fetcher.fetch(places, monitor, |_, body| {
                VerifyingReader::read(body, form.sha256, Some(form.size), |it| {
                    Ok(head(it, u64::MAX)?)
                })
            })?;
            match fetched {
                Ok(data) => return Self::read(&data).map_err(|error| error.context(&form.urls[0])),
                Err(failures) if failures.is_gone() => _ = failure.get_or_insert(failures),
                Err(failures) if failures.has_mismatch() => {
                    return Err(failures
                        .into_error("a package index does not match the signed Release file")
                        .with_hint("the mirror may be in the middle of an update; try again, or use another"));
                }
                Err(failures) => return Err(failures.into_error("cannot download a package index")),
            }
        }
        Err(failure.unwrap_or_default().into_error("cannot download a package index"))
    }

    fn read(data: &[u8]) -> Result<Self> {
        let text = head(decompress(data)?, MAX_SIZE)?;
        if text.len() as u64 == MAX_SIZE {
            return Err(Error::host("the index is larger than 1 GiB"));
        }
        Ok(Self::new(String::from_utf8_lossy(&text).into_owned()))
    }

    pub fn new(mut text: String) -> Self {
        if text.split('\n').next().is_some_and(|line| line.ends_with('\r')) {
            text = text.replace('\r', "");
        }
        text.push_str("\n\n");
        let mut offers = HashMap::<_, Vec<_>>::new();
        let mut paragraph = 0;
        let mut end = 0;
        let mut is_naming = false;
        for line in text.split_inclusive('\n') {
            end += line.len();
            let list = match line.as_bytes() {
                [b'\n'] => {
                    paragraph = end;
                    None
                }
                [b'P' | b'p', ..] => {
                    line[1..].strip_prefix("ackage:").or(line[1..].strip_prefix("rovides:"))
                }
                [b' ' | b'\t', ..] if is_naming => Some(line),
                _ => None,
            };
            is_naming = list.is_some();
            let Some(list) = list else { continue };
            for item in list.split(',') {
                let mut words = item.split([' ', '\t', '\n', ':', '(']);
                if let Some(name) = words.find(|word| !word.is_empty()) {
                    offers.entry(name.to_owned()).or_default().push(paragraph);
                }
            }
        }
        offers.values_mut().for_each(Vec::dedup);
        Self { text, offers }
    }

    /// The paragraphs that may offer `name`.
    pub fn offers(&self, name: &str) -> impl Iterator<Item = &str> {
        let starts = self.offers.get(name).into_iter().flatten();
        starts.filter_map(|&start| self.text[start..].split_inclusive("\n\n").next())
    }

    /// The text about each package.
    pub fn paragraphs(&self) -> impl Iterator<Item = &str> {
        self.text.split("\n\n")
    }

    /// Every name on offer, in no useful order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.offers.keys().map(String::as_str)
    }
}
