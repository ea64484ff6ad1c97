//! A conda channel called `test` on loopback.

use std::io::{Cursor, Write};
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::archives::{sha256, tar, zstd};
use crate::server::Server;

pub struct Channel {
    pub server: Server,
    folder: TempDir,
}

impl Channel {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { server: Server::of_folder(folder.path()), folder }
    }

    pub fn url(&self) -> String {
        format!("{}/test", self.server.url)
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join("test").join(file)
    }

    /// Publishes `SUBDIR/NAME-VERSION-BUILD.conda` or `.tar.bz2`, made of these lines of an archive.
    pub fn add(&self, file: &str, depends: &[&str], lines: &[&str]) -> &Self {
        let (subdir, name) = file.split_once('/').unwrap();
        let stem = name.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let [build, version, package] = stem.rsplitn(3, '-').collect::<Vec<_>>()[..] else {
            panic!("{file}")
        };
        let mut record = json!({
            "name": package, "version": version, "build": build, "build_number": 0, "depends": depends,
            "subdir": subdir,
        });
        if subdir == "noarch" {
            record["noarch"] = json!(if build == "py" { "python" } else { "generic" });
        }
        let summary = format!("info/index.json={record}");
        let lines = [&[summary.as_str()], lines].concat();
        let (table, data) = match name.ends_with(".conda") {
            true => ("packages.conda", zip(stem, &lines)),
            false => ("packages", bzip2(&tar(&lines))),
        };
        (record["size"], record["sha256"]) = (json!(data.len()), json!(sha256(&data)));
        std::fs::create_dir_all(self.path(subdir)).unwrap();
        std::fs::write(self.path(file), data).unwrap();

        let plain = self.path(subdir).join("repodata.json");
        let mut index: Value = match std::fs::read(&plain) {
            Ok(text) => serde_json::from_slice(&text).unwrap(),
            Err(_) => json!({"info": {"subdir": subdir}, "removed": []}),
        };
        index[table][name] = record;
        std::fs::write(&plain, format!("{index:#}")).unwrap();
        if subdir != "noarch" {
            std::fs::write(plain.with_extension("json.zst"), zstd(index.to_string().as_bytes()))
                .unwrap();
        }
        self
    }
}

fn zip(stem: &str, lines: &[&str]) -> Vec<u8> {
    let (info, files): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line.starts_with("info/"));
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, data) in [
        ("metadata.json".to_owned(), br#"{"conda_pkg_format_version": 2}"#.to_vec()),
        (format!("pkg-{stem}.tar.zst"), zstd(&tar(&files))),
        (format!("info-{stem}.tar.zst"), zstd(&tar(&info))),
    ] {
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        archive.start_file(name, stored).unwrap();
        archive.write_all(&data).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn bzip2(data: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}
