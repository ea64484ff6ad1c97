//! One `repodata.json`, of which a solve needs a few records among a million.
//!
//! The records stream into a temporary file, unparsed. Memory holds only where each one lies.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;

use hbuild_core::{Error, Result};
use rattler_conda_types::PackageRecord;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::Fetcher;
use crate::archive::decompress;
use crate::net::{Channel, FetchError, FetchErrors, Monitor};

/// Some ten times the largest that there is.
const MAX_SIZE: u64 = 4 << 30;

pub struct Index {
    /// Each record is its file's name, a line break and its JSON.
    spool: File,
    /// By package name, the offset and length of each record.
    records: BTreeMap<String, Vec<(u64, usize)>>,
}

impl Index {
    pub fn fetch(
        fetcher: &Fetcher,
        channel: &Channel,
        subdir: &str,
        monitor: Monitor<'_>,
    ) -> Result<Result<Self, FetchErrors>> {
        let forms = ["repodata.json.zst", "repodata.json"].map(|name| format!("{subdir}/{name}"));
        fetcher.fetch(fetcher.channel_places(channel, &forms)?, monitor, |_, body| Self::read(body))
    }

    fn read(body: &mut dyn Read) -> Result<Result<Self, FetchError>> {
        let mut spooler = Spooler {
            file: BufWriter::new(tempfile::tempfile()?),
            size: 0,
            records: BTreeMap::new(),
            failure: None,
        };
        let parsed = decompress(body).map_err(serde_json::Error::io).and_then(|text| {
            serde_json::Deserializer::from_reader(BufReader::new(text.take(MAX_SIZE)))
                .deserialize_map(Level { spooler: &mut spooler, is_top: true })
        });
        let full = |cause: io::Error| {
            Error::host(format!("cannot keep a conda index in a temporary file: {cause}"))
                .with_hint("make room, or set TMPDIR")
        };
        match (spooler.failure, parsed) {
            (Some(cause), _) => Err(full(cause)),
            (None, Err(cause)) => {
                Ok(Err(FetchError::Refused(format!("not a conda index: {cause}"))))
            }
            (None, Ok(())) => Ok(Ok(Self {
                spool: spooler.file.into_inner().map_err(|cause| full(cause.into_error()))?,
                records: spooler.records,
            })),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.records.keys().map(String::as_str)
    }

    /// Each file of the package `name`, with its record or the reason why that cannot be read.
    pub fn files(&self, name: &str) -> Result<Vec<(String, serde_json::Result<PackageRecord>)>> {
        let load = |&(offset, length): &(u64, usize)| {
            let mut data = vec![0; length];
            self.spool.read_exact_at(&mut data, offset)?;
            let text = String::from_utf8_lossy(&data);
            let (file, json) = text.split_once('\n').unwrap_or_default();
            Ok((file.to_owned(), serde_json::from_str(json)))
        };
        self.records.get(name).into_iter().flatten().map(load).collect()
    }
}

struct Spooler {
    file: BufWriter<File>,
    size: u64,
    records: BTreeMap<String, Vec<(u64, usize)>>,
    failure: Option<io::Error>,
}

impl Spooler {
    fn add(&mut self, file: &str, json: &str) -> io::Result<()> {
        // A file is called NAME-VERSION-BUILD, and only the name may hold dashes.
        let Some(name) = file.rsplitn(3, '-').nth(2).filter(|_| !file.contains(['/', '\n'])) else {
            return Ok(());
        };
        let length = file.len() + 1 + json.len();
        write!(self.file, "{file}\n{json}")?;
        self.records.entry(name.to_lowercase()).or_default().push((self.size, length));
        self.size += length as u64;
        Ok(())
    }
}

/// Reads the whole document, or one of its two tables of packages.
struct Level<'a> {
    spooler: &'a mut Spooler,
    is_top: bool,
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if !self.is_top {
                let record: Box<RawValue> = map.next_value()?;
                if let Err(cause) = self.spooler.add(&key, record.get()) {
                    self.spooler.failure = Some(cause);
                    return Err(de::Error::custom("cannot write"));
                }
            } else if key == "packages" || key == "packages.conda" {
                map.next_value_seed(Level { spooler: self.spooler, is_top: false })?;
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}
