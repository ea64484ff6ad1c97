//! Where a Git LFS object is: in a local repository's folder, or behind the batch API.

use std::collections::BTreeMap;

use hbuild_core::Result;
use hbuild_core::lfs::Pointer;
use serde::Deserialize;
use serde_json::json;

use super::{FetchError, Fetcher, Place, Url};

pub const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

/// Where the objects of one repository may be.
#[derive(Clone)]
pub struct LfsRemote {
    /// The repository's own addresses.
    pub repository: Vec<Url>,
    /// The server that its `.lfsconfig` names.
    pub server: Option<Url>,
}

impl Fetcher {
    pub(crate) fn lfs_places(&self, remote: &LfsRemote, pointer: Pointer) -> Result<Vec<Place>> {
        let batch = |server: Place| Place {
            lfs: Some(pointer),
            ..self.place(server.url.join("objects/batch"), server.role)
        };
        let id = const_hex::encode(pointer.sha256);
        let object = format!("lfs/objects/{}/{}/{id}", &id[..2], &id[2..4]);
        let mut places = Vec::new();
        let mut servers = self.places(remote.server.as_slice(), None)?;
        for place in self.places(&remote.repository, None)? {
            if place.url.scheme == "file" {
                let folders = [place.url.join(".git"), place.url.clone(), bare(&place.url)];
                let folder = folders.iter().find(|it| it.join("HEAD").to_file().exists());
                places.push(self.place(folder.unwrap_or(&place.url).join(&object), place.role));
            } else {
                servers.push(Place { url: bare(&place.url.to_https()).join("info/lfs"), ..place });
            }
        }
        places.extend(servers.into_iter().map(batch));
        Ok(places)
    }
}

/// `repository` with the ending `.git`.
fn bare(repository: &Url) -> Url {
    let mut url = repository.clone();
    url.path = format!("{}.git", url.path.trim_end_matches('/').trim_end_matches(".git"));
    url
}

/// The body of a request for one object.
pub fn batch_request(pointer: Pointer) -> String {
    let object = json!({ "oid": const_hex::encode(pointer.sha256), "size": pointer.size });
    json!({ "operation": "download", "transfers": ["basic"], "objects": [object] }).to_string()
}

/// How to download an object.
#[derive(Deserialize)]
pub struct Link {
    pub href: String,
    #[serde(default)]
    pub header: Option<BTreeMap<String, String>>,
}

impl Link {
    /// Reads the server's answer to [`batch_request`].
    pub fn parse(answer: &[u8]) -> Result<Self, FetchError> {
        let answer: serde_json::Value = serde_json::from_slice(answer).unwrap_or_default();
        let object = &answer["objects"][0];
        if let Some(code) = object["error"]["code"].as_u64() {
            let message = object["error"]["message"].as_str().unwrap_or_default();
            return Err(FetchError::Absent(format!("error {code}: {message:.200}")));
        }
        Self::deserialize(&object["actions"]["download"]).map_err(|_| {
            FetchError::Refused("its answer is not that of a Git LFS server".to_owned())
        })
    }
}
