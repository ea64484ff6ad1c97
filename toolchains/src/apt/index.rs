//! A `Packages` index. Of its tens of thousands of paragraphs a request needs a few hundred, so one
//! quick pass finds the names, and a paragraph is parsed only when it is asked for.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;

use hbuild_core::{Error, Result};

use super::release::IndexFile;
use crate::Fetcher;
use crate::archive::decompress;
use crate::net::{Verified, Watch};

const MAX_SIZE: u64 = 1 << 30;

pub struct Index {
    text: String,
    /// For each name, the paragraphs of the packages that have it or provide it.
    offers: HashMap<String, Vec<Range<usize>>>,
}

impl Index {
    /// Fetches the first of `forms` that a mirror has. Its hash is checked before it is decompressed.
    pub fn fetch(fetcher: &Fetcher, forms: &[IndexFile], watch: Watch<'_>) -> Result<Self> {
        let mut failure = None;
        for form in forms {
            let fetched = fetcher.fetch(fetcher.places(&form.urls, None)?, watch, |_, body| {
                let mut data = Vec::new();
                Verified::read(body, form.sha256, Some(form.size), |content| {
                    Ok(content.read_to_end(&mut data).map(|_| data)?)
                })
            })?;
            match fetched {
                Ok(data) => return Self::read(&data).map_err(|error| error.context(&form.urls[0])),
                Err(misses) if misses.is_gone() => _ = failure.get_or_insert(misses),
                Err(misses) if misses.has_mismatch() => {
                    return Err(misses
                        .into_error("a package index does not match the signed Release file")
                        .with_hint("the mirror may be in the middle of an update; try again, or use another"));
                }
                Err(misses) => return Err(misses.into_error("cannot download a package index")),
            }
        }
        Err(failure.unwrap_or_default().into_error("cannot download a package index"))
    }

    fn read(data: &[u8]) -> Result<Self> {
        let mut text = Vec::new();
        if decompress(data)?.take(MAX_SIZE).read_to_end(&mut text)? as u64 == MAX_SIZE {
            return Err(Error::host("the index is larger than 1 GiB"));
        }
        Ok(Self::new(
            String::from_utf8(text)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
        ))
    }

    pub fn new(mut text: String) -> Self {
        if text.split('\n').next().is_some_and(|line| line.ends_with('\r')) {
            text = text.replace('\r', "");
        }
        text.push_str("\n\n");
        let mut offers: HashMap<String, Vec<_>> = HashMap::with_capacity(text.len() / 400);
        let (mut names, mut start, mut end, mut naming) = (Vec::<&str>::new(), 0, 0, false);
        for line in text.split_inclusive('\n') {
            end += line.len();
            let value = match line.as_bytes() {
                [b'\n'] => {
                    for name in names.drain(..) {
                        let paragraphs = offers.entry(name.to_owned()).or_default();
                        if paragraphs.last() != Some(&(start..end)) {
                            paragraphs.push(start..end);
                        }
                    }
                    start = end;
                    None
                }
                [b'P' | b'p', b'a', b'c', b'k', b'a', b'g', b'e', b':', ..] => Some(&line[8..]),
                [b'P' | b'p', b'r', b'o', b'v', b'i', b'd', b'e', b's', b':', ..] => {
                    Some(&line[9..])
                }
                [b' ' | b'\t', ..] if naming => Some(line),
                _ => None,
            };
            naming = value.is_some();
            if let Some(value) = value {
                names.extend(
                    value
                        .split(',')
                        .filter_map(|item| item.split(['(', ':']).next())
                        .map(str::trim),
                );
            }
        }
        Self { text, offers }
    }

    /// The paragraphs that may offer `name`.
    pub fn offers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.offers.get(name).into_iter().flatten().map(|span| &self.text[span.clone()])
    }

    /// Every name on offer, in no order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.offers.keys().map(String::as_str)
    }
}
