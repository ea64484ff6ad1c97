//! Makes archives, packages, and signed apt repositories that are served on loopback.

use std::fs;
use std::io::Write;

use hbuild_toolchains::{AptRequest, AptSource};
use pgp::composed::{
    CleartextSignedMessage, DetachedSignature, KeyType, SecretKeyParamsBuilder, SignedSecretKey,
};
use pgp::crypto::hash::HashAlgorithm;
use pgp::types::{KeyDetails, Password};
use sha2::{Digest, Sha256};
use tar::EntryType;
use tempfile::TempDir;

use crate::bench::strings;
use crate::server::Server;

pub fn sha256(content: impl AsRef<[u8]>) -> String {
    const_hex::encode(Sha256::digest(content))
}

/// An archive of `name=content`, `name*=content`, `name -> target`, `name >> hard link's target` and `name/`.
/// Names are written unchecked.
pub fn tar(members: &[&str]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for member in members {
        let kinds =
            [("=", EntryType::Regular), (" -> ", EntryType::Symlink), (" >> ", EntryType::Link)];
        let split =
            kinds.into_iter().find_map(|(mark, kind)| Some((member.split_once(mark)?, kind)));
        let ((name, rest), kind) = split.unwrap_or(((member, ""), EntryType::Directory));
        let (content, link) = if kind == EntryType::Regular { (rest, "") } else { ("", rest) };
        let mut header = tar::Header::new_gnu();
        header.set_mode(if name.ends_with('*') { 0o755 } else { 0o644 });
        let name = name.trim_end_matches('*');
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(link).unwrap();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

/// `name version; Field: value; ...`, and its members as for [`tar`]. Those under `DEBIAN/` are its scripts.
pub type Package<'a> = (&'a str, &'a [&'a str]);

pub struct Repository {
    pub folder: TempDir,
    pub server: Server,
    key: SignedSecretKey,
}

impl Repository {
    pub fn new() -> Self {
        let mut key = SecretKeyParamsBuilder::default();
        key.key_type(KeyType::Ed25519Legacy)
            .can_sign(true)
            .can_certify(true)
            .primary_user_id("Test".to_owned());
        let key = key.build().unwrap().generate(rand::thread_rng()).unwrap();
        let folder = TempDir::new().unwrap();
        Self { server: Server::of_folder(folder.path()), folder, key }
    }

    pub fn with(packages: &[Package]) -> Self {
        let repository = Self::new();
        repository.publish(packages, "Codename: stable\nDate: Fri, 02 Jan 2026 03:04:05 UTC\n");
        repository
    }

    /// Replaces the suite `stable`, whose `Release` file starts with `fields`.
    pub fn publish(&self, packages: &[Package], fields: &str) {
        self.publish_with(packages, fields, "");
    }

    /// Does as [`Self::publish`], and signs these lines of hashes too.
    pub fn publish_with(&self, packages: &[Package], fields: &str, hashes: &str) {
        let index = gzip(self.add_packages(packages).as_bytes());
        let mut release = format!("{fields}SHA256:\n{hashes}");
        for path in
            ["amd64", "arm64"].map(|architecture| format!("main/binary-{architecture}/Packages.gz"))
        {
            self.write(&format!("dists/stable/{path}"), &index);
            release += &format!(" {} {} {path}\n", sha256(&index), index.len());
        }
        let signed = CleartextSignedMessage::sign(
            rand::thread_rng(),
            &release,
            &*self.key,
            &Password::empty(),
        )
        .unwrap();
        self.write("dists/stable/InRelease", signed.to_armored_bytes(None.into()).unwrap());
    }

    /// Publishes a flat repository with a detached signature.
    pub fn publish_flat(&self, packages: &[Package]) {
        let index = self.add_packages(packages);
        let release = format!("SHA256:\n {} {} Packages\n", sha256(&index), index.len());
        let random = rand::thread_rng();
        let hash = HashAlgorithm::Sha256;
        let signature = DetachedSignature::sign_binary_data(
            random,
            &*self.key,
            &Password::empty(),
            hash,
            release.as_bytes(),
        );
        self.write("Release.gpg", signature.unwrap().to_armored_bytes(None.into()).unwrap());
        self.write("Release", release);
        self.write("Packages", index);
    }

    fn add_packages(&self, packages: &[Package]) -> String {
        let add = |&(about, members): &Package| {
            let (title, fields) = about.split_once("; ").unwrap_or((about, "Section: devel"));
            let (name, version) = title.split_once(' ').unwrap();
            let control = format!(
                "Package: {name}\nVersion: {version}\nArchitecture: all\n{}\n",
                fields.replace("; ", "\n")
            );
            let file = format!("./control={control}");
            let scripts: Vec<_> = members
                .iter()
                .filter_map(|member| member.strip_prefix("DEBIAN/"))
                .chain([&*file])
                .collect();
            let data: Vec<_> =
                members.iter().copied().filter(|member| !member.starts_with("DEBIAN/")).collect();
            let mut deb = ar::Builder::new(Vec::new());
            let data = zstd::encode_all(&tar(&data)[..], 1).unwrap();
            for (name, part) in [
                ("debian-binary", b"2.0\n".to_vec()),
                ("control.tar.gz", gzip(&tar(&scripts))),
                ("data.tar.zst", data),
            ] {
                deb.append(&ar::Header::new(name.into(), part.len() as u64), &part[..]).unwrap();
            }
            let deb = deb.into_inner().unwrap();
            let path = format!("pool/{name}_{version}.deb");
            self.write(&path, &deb);
            format!("{control}Filename: {path}\nSize: {}\nSHA256: {}\n\n", deb.len(), sha256(&deb))
        };
        packages.iter().map(add).collect()
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn take(&self, path: &str) -> Vec<u8> {
        let content = fs::read(self.folder.path().join(path)).unwrap();
        fs::remove_file(self.folder.path().join(path)).unwrap();
        content
    }

    pub fn fingerprint(&self) -> String {
        const_hex::encode(self.key.fingerprint().as_bytes())
    }

    pub fn request(&self, packages: &[&str]) -> AptRequest {
        let keyring = Some(self.key.to_public_key().to_armored_bytes(None.into()).unwrap());
        let source = AptSource {
            url: self.server.url.clone(),
            suite: "stable".to_owned(),
            keyring,
            ..AptSource::default()
        };
        AptRequest {
            architecture: "x86_64".to_owned(),
            sources: vec![source],
            packages: strings(packages),
            ..AptRequest::default()
        }
    }
}
