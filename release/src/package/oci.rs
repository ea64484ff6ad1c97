//! An OCI image layout with one image: an optional base as its lower layer, and the files above.
//!
//! JSON keys are written in sorted order, which gives the same bytes however `serde_json` is built.

use std::io::{self, Write};

use hbuild_core::tree::path;
use hbuild_core::{Digest, DigestFunction, Entry, Hasher, Result, TreeEditor};
use serde_json::{Value, json};

use super::Metadata;
use super::archive::{Gzip, Packer};

/// [`super::archive::TIME`], as RFC 3339 writes it.
pub const CREATED: &str = "2000-01-01T00:00:00Z";
const MEDIA: &str = "application/vnd.oci.image";

pub fn pack(
    packer: &Packer,
    metadata: &Metadata,
    tree: Digest,
    base: Option<Digest>,
) -> Result<Digest> {
    let trees = match base {
        Some(base) => {
            let mut upper = TreeEditor::new(packer.store);
            place(packer, base, &mut upper, "/", tree)?;
            vec![base, upper.finish()?]
        }
        None => vec![tree],
    };
    let mut layout = Layout { packer, files: TreeEditor::new(packer.store) };
    let mut layers = Vec::new();
    let mut diff_ids = Vec::new();
    for tree in trees {
        let (blob, plain) = layer(packer, tree)?;
        layers.push(layout.add_blob("layer.v1.tar+gzip", blob)?);
        diff_ids.push(format!("sha256:{plain}"));
    }
    let config = layout.add_json("config.v1+json", &config(metadata, &diff_ids))?;
    let manifest = json!({
        "annotations": annotations(metadata),
        "config": config,
        "layers": layers,
        "mediaType": format!("{MEDIA}.manifest.v1+json"),
        "schemaVersion": 2,
    });
    let manifest = layout.add_json("manifest.v1+json", &manifest)?;
    let index = json!({
        "manifests": [{
            "annotations": {"org.opencontainers.image.ref.name": tag(&metadata.version)},
            "digest": manifest["digest"],
            "mediaType": manifest["mediaType"],
            "platform": {"architecture": metadata.debian_architecture(), "os": "linux"},
            "size": manifest["size"],
        }],
        "mediaType": format!("{MEDIA}.index.v1+json"),
        "schemaVersion": 2,
    });
    let marker = json!({"imageLayoutVersion": "1.0.0"});
    for (name, content) in [("index.json", index), ("oci-layout", marker)] {
        layout.files.insert(name, packer.member(name, content.to_string().as_bytes())?.entry)?;
    }
    layout.files.finish()
}

/// Puts the content of `folder` at `at`. A folder goes where the base's link of that name leads:
/// a real `lib` in the upper layer would hide the base's link, and its C library with it.
fn place(
    packer: &Packer,
    base: Digest,
    upper: &mut TreeEditor,
    at: &str,
    folder: Digest,
) -> Result<()> {
    for (name, entry) in &packer.store.directory(folder)?.entries {
        let at = path::join(at, name);
        match (entry, packer.store.resolve(base, &at)?.found) {
            (Entry::Dir(inner), Some((real, Entry::Dir(_)))) => {
                repeat_folders(packer, base, upper, &real)?;
                if let Some(mode) = packer.store.directory(*inner)?.mode {
                    upper.set_folder_mode(&real, Some(mode))?;
                }
                place(packer, base, upper, &real, *inner)?;
            }
            _ => upper.merge(&at, entry)?,
        }
    }
    Ok(())
}

/// Makes the base's folder `at` in the upper layer, and those above it. A layer's folder replaces the
/// mode of the one below, so each gets the base's.
fn repeat_folders(packer: &Packer, base: Digest, upper: &mut TreeEditor, at: &str) -> Result<()> {
    let mut way = String::new();
    for name in path::components(at) {
        way = path::join(&way, name);
        if let Some(Entry::Dir(lower)) = packer.store.entry_at(base, &way)?
            && let Some(mode) = packer.store.directory(lower)?.mode
            && upper.get(&way)?.is_none()
        {
            upper.set_folder_mode(&way, Some(mode))?;
        }
    }
    upper.make_folder(at)
}

/// The compressed layer in the store, and the SHA-256 of its tar archive.
fn layer(packer: &Packer, tree: Digest) -> Result<(Digest, Digest)> {
    let members = packer.members(tree)?;
    if let Some(member) = members.iter().find(|it| path::split(&it.path).1.starts_with(".wh.")) {
        return Err(member.refused("in a layer, a name that starts with .wh. removes a file"));
    }
    let mut hasher = DigestFunction::Sha256.hasher();
    let blob = packer.blob(|file| {
        let mut gzip = Gzip::new(file);
        packer.tar(&members, "", &mut Hashing(&mut hasher, &mut gzip))?;
        gzip.finish()?;
        Ok(())
    })?;
    Ok((blob, hasher.finish()))
}

fn config(metadata: &Metadata, diff_ids: &[String]) -> Value {
    let env: Vec<_> = metadata.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
    json!({
        "architecture": metadata.debian_architecture(),
        "config": {"Entrypoint": metadata.entrypoint, "Env": env, "Labels": annotations(metadata)},
        "created": CREATED,
        "history": vec![json!({"created": CREATED, "created_by": "hbuild"}); diff_ids.len()],
        "os": "linux",
        "rootfs": {"diff_ids": diff_ids, "type": "layers"},
    })
}

fn annotations(metadata: &Metadata) -> Value {
    let fields = [
        ("authors", &metadata.maintainer),
        ("description", &metadata.description),
        ("licenses", &metadata.license),
        ("title", &metadata.name),
        ("url", &metadata.url),
        ("version", &metadata.version),
    ];
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| (format!("org.opencontainers.image.{name}"), value.trim())).collect()
}

/// The version as both layouts and registries take it: one of `-._` between letters and digits.
fn tag(version: &str) -> String {
    let mut tag = String::new();
    for c in version.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).chars() {
        if c.is_ascii_alphanumeric() || !tag.ends_with(['-', '.', '_']) {
            tag.push(if matches!(c, '+' | '~') { '_' } else { c });
        }
    }
    tag
}

struct Layout<'a> {
    packer: &'a Packer<'a>,
    files: TreeEditor<'a>,
}

impl Layout<'_> {
    /// Returns the blob's descriptor.
    fn add_blob(&mut self, kind: &str, blob: Digest) -> Result<Value> {
        let sha256 = self.packer.sha256(blob)?;
        self.files.insert(&format!("blobs/sha256/{sha256}"), Entry::file(blob, false))?;
        Ok(json!({
            "digest": format!("sha256:{sha256}"),
            "mediaType": format!("{MEDIA}.{kind}"),
            "size": blob.size,
        }))
    }

    fn add_json(&mut self, kind: &str, value: &Value) -> Result<Value> {
        self.add_blob(kind, self.packer.store.put_bytes(value.to_string().as_bytes())?)
    }
}

struct Hashing<'a>(&'a mut Hasher, &'a mut dyn Write);

impl Write for Hashing<'_> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.0.update(data);
        self.1.write_all(data).map(|()| data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
