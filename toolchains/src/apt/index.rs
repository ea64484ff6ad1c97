//! A `Packages` index. Of its tens of thousands of paragraphs a request needs a few hundred, so one
//! quick pass finds the names, and a paragraph is parsed only when it is asked for.

use std::io::{BufRead, Read};
use std::ops::Range;

use hbuild_core::{Error, Result};

use super::release::IndexFile;
use crate::Fetcher;
use crate::archive::decompress;
use crate::net::{Monitor, VerifyingReader};

const MAX_SIZE: u64 = 1 << 30;
const BUCKETS: usize = 8192;

pub struct Index {
    text: String,
    buckets: Vec<Vec<Offer>>,
}

/// A name that a package has or provides, and where that package's paragraph starts.
#[derive(Clone)]
struct Offer {
    name: Range<usize>,
    paragraph: usize,
}

impl Index {
    /// Fetches the first of `forms` that a mirror has. Its hash is checked before it is decompressed.
    pub fn fetch(fetcher: &Fetcher, forms: &[IndexFile], monitor: Monitor<'_>) -> Result<Self> {
        let mut failure = None;
        for form in forms {
            let fetched =
                fetcher.fetch(fetcher.places(&form.urls, None)?, monitor, |_, body| {
                    let mut data = Vec::new();
                    VerifyingReader::read(body, form.sha256, Some(form.size), |content| {
                        Ok(content.read_to_end(&mut data).map(|_| data)?)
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
        let mut text = Vec::new();
        if decompress(data)?.take(MAX_SIZE).read_to_end(&mut text)? as u64 == MAX_SIZE {
            return Err(Error::host("the index is larger than 1 GiB"));
        }
        Ok(Self::new(
            String::from_utf8(text)
                .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()),
        ))
    }

    /// This works on bytes and copies no name, which keeps it quick even in an unoptimized build.
    pub fn new(mut text: String) -> Self {
        if text.split('\n').next().is_some_and(|line| line.ends_with('\r')) {
            text = text.replace('\r', "");
        }
        text.push_str("\n\n");
        let mut buckets = vec![Vec::new(); BUCKETS];
        let mut paragraph = 0;
        let mut start = 0;
        let mut naming = false;
        let mut rest = text.as_bytes();
        while let (line, Ok(length @ 1..)) = (rest, rest.skip_until(b'\n')) {
            let value = match line {
                [b'\n', ..] => {
                    paragraph = start + 1;
                    None
                }
                [b'P' | b'p', b'a', b'c', b'k', b'a', b'g', b'e', b':', ..] => Some(8),
                [b'P' | b'p', b'r', b'o', b'v', b'i', b'd', b'e', b's', b':', ..] => Some(9),
                [b' ' | b'\t', ..] if naming => Some(1),
                _ => None,
            };
            naming = value.is_some();
            let mut at = value.unwrap_or(length);
            while at < length {
                let first = at;
                while !matches!(line[at], b' ' | b'\t' | b'\n' | b',' | b':' | b'(') {
                    at += 1;
                }
                if at > first {
                    buckets[bucket(&line[first..at])]
                        .push(Offer { name: start + first..start + at, paragraph });
                    while !matches!(line[at], b',' | b'\n') {
                        at += 1;
                    }
                }
                at += 1;
            }
            start += length;
        }
        Self { text, buckets }
    }

    /// The paragraphs that may offer `name`.
    pub fn offers(&self, name: &str) -> Vec<&str> {
        let offers = self.buckets[bucket(name.as_bytes())]
            .iter()
            .filter(|offer| self.text[offer.name.clone()] == *name);
        let mut starts: Vec<_> = offers.map(|offer| offer.paragraph).collect();
        starts.dedup();
        starts
            .into_iter()
            .filter_map(|start| self.text[start..].split_inclusive("\n\n").next())
            .collect()
    }

    /// The text about each package.
    pub fn paragraphs(&self) -> impl Iterator<Item = &str> {
        self.text.split("\n\n")
    }

    /// Every name on offer, in no useful order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.buckets.iter().flatten().map(|offer| &self.text[offer.name.clone()])
    }
}

/// Only a few hundred names are ever looked up, so a crude hash does.
fn bucket(name: &[u8]) -> usize {
    match *name {
        [.., a, b] => {
            (name.len() * 961
                + usize::from(a) * 31
                + usize::from(b)
                + usize::from(name[name.len() / 2]) * 131)
                % BUCKETS
        }
        _ => 0,
    }
}
