//! Makes images, as blobs that a layout or a registry can hold.

use hbuild_core::{Entry, TreeEditor};
use serde_json::{Value, json};

use crate::archives::sha256;
use crate::bench::Bench;

const OCI: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.oci.image.layer.v1.tar",
];
const DOCKER: [&str; 4] = [
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.container.image.v1+json",
    "application/vnd.docker.image.rootfs.diff.tar.gzip",
];

pub struct Images {
    types: [&'static str; 4],
    /// Each comes after those that it names, with its descriptor.
    pub blobs: Vec<(Value, Vec<u8>)>,
}

impl Images {
    pub fn oci() -> Self {
        Self { types: OCI, blobs: Vec::new() }
    }

    pub fn docker() -> Self {
        Self { types: DOCKER, blobs: Vec::new() }
    }

    fn add(&mut self, kind: &str, data: Vec<u8>) -> Value {
        let descriptor = json!({"mediaType": kind, "digest": format!("sha256:{}", sha256(&data)), "size": data.len()});
        self.blobs.push((descriptor.clone(), data));
        descriptor
    }

    /// The descriptor of a new image, whose environment says which architecture it has.
    pub fn image(&mut self, architecture: &str, layers: &[Vec<u8>]) -> Value {
        let [_, manifest, config, layer] = self.types;
        let env = [format!("CPU={architecture}"), "ODD=a=\"b\\\n".to_owned()];
        let settings = json!({"os": "linux", "architecture": architecture, "config": {"Env": env, "Cmd": null}});
        let config = self.add(config, settings.to_string().into());
        let kind = |data: &[u8]| match data[0] {
            0x1f if layer.ends_with("tar") => format!("{layer}+gzip"),
            0x28 => format!("{layer}+zstd"),
            _ => layer.to_owned(),
        };
        let layers: Vec<_> =
            layers.iter().map(|data| self.add(&kind(data), data.clone())).collect();
        let text =
            json!({"schemaVersion": 2, "mediaType": manifest, "config": config, "layers": layers});
        let mut descriptor = self.add(manifest, text.to_string().into());
        descriptor["platform"] = json!({"os": "linux", "architecture": architecture});
        descriptor
    }

    pub fn index(&mut self, entries: &[Value]) -> Value {
        let text = json!({"schemaVersion": 2, "mediaType": self.types[0], "manifests": entries});
        self.add(self.types[0], text.to_string().into())
    }

    /// A layout whose index has these entries, each with its tag.
    pub fn layout(&self, bench: &Bench, entries: &[(&str, &Value)]) -> Entry {
        let mut tree = TreeEditor::new(&bench.store);
        for (descriptor, data) in &self.blobs {
            tree.insert(&blob_path(descriptor), bench.file(data)).unwrap();
        }
        let named = |&(tag, entry): &(&str, &Value)| {
            let mut entry = entry.clone();
            entry.as_object_mut().unwrap().remove("platform");
            entry["annotations"] = json!({"org.opencontainers.image.ref.name": tag});
            entry
        };
        let index =
            json!({"schemaVersion": 2, "manifests": entries.iter().map(named).collect::<Vec<_>>()});
        tree.insert("index.json", bench.file(index.to_string())).unwrap();
        Entry::Dir(tree.finish().unwrap())
    }
}

pub fn digest_of(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap()
}

pub fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", digest_of(descriptor).replace(':', "/"))
}
