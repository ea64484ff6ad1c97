//! A result as it lies in a remote cache: what is added for the server, and the signature.
//!
//! The signature is over the store's own encoding of the result, so it outlasts a server that
//! encodes messages afresh, and covers nothing that a reader would not use.

use std::collections::HashSet;

use prost::Message;

use hbuild_exec::threads::on_disk;
use hbuild_store::action::{Command, ResultId, UploadPolicy};
use hbuild_store::completeness::LARGEST_MESSAGE;
use hbuild_store::{Digest, Directory, Entry, Result, Store, reapi};

use super::{Origin, PublicKey, Remote, SecretKey, note_on};

/// The type of a [`Signature`] among a result's auxiliary metadata.
const SIGNATURE_TYPE: &str = "hbuild/hbuild.v1.Seal";
/// Keeps a signature for a result from being one for anything else.
const PURPOSE: &str = "hbuild result 1";

#[derive(Clone, PartialEq, Message)]
struct Signature {
    /// The words of the [`Origin`] that the maker relied on.
    #[prost(string, repeated, tag = "1")]
    others: Vec<String>,
    #[prost(string, tag = "2")]
    signer: String,
    #[prost(bytes, tag = "3")]
    signature: Vec<u8>,
}

/// What is signed.
#[derive(Clone, PartialEq, Message)]
struct SignedPart {
    #[prost(string, tag = "1")]
    purpose: String,
    #[prost(string, tag = "2")]
    function: String,
    #[prost(message, optional, tag = "3")]
    action: Option<reapi::Digest>,
    #[prost(bytes, tag = "4")]
    result: Vec<u8>,
    #[prost(string, repeated, tag = "5")]
    others: Vec<String>,
}

fn signed_part(store: &Store, key: Digest, result: &[u8], others: &[String]) -> Vec<u8> {
    SignedPart {
        purpose: PURPOSE.to_owned(),
        function: store.function().name().to_owned(),
        action: Some(key.into()),
        result: result.to_vec(),
        others: others.to_vec(),
    }
    .encode_to_vec()
}

/// The note under which a cache holds the result `id`, unless that is its own action. A
/// signed result is held under its `signer` too, where no other writer has a reason to replace it.
pub fn note(id: ResultId, signer: Option<PublicKey>) -> Option<Command> {
    let signer = signer.map(|signer| signer.to_string());
    let outline = (id.upload == UploadPolicy::Outline).then_some("outline");
    let what: Vec<_> = outline.into_iter().chain(signer.as_deref()).collect();
    (!what.is_empty()).then(|| note_on(id.key, &what))
}

/// The key of that [`note`], or else of the action.
pub fn remote_key(store: &Store, id: ResultId, signer: Option<PublicKey>) -> Digest {
    note(id, signer).map_or(id.key, |note| note.key(store.function(), store.empty_tree()))
}

/// A result that is ready to be sent.
pub struct SignedResult {
    pub message: Vec<u8>,
    /// All that the cache must hold first.
    pub blobs: Vec<Digest>,
}

/// Readies a stored `result` for the cache. A malformed one gives nothing.
pub fn wrap(
    store: &Store,
    ResultId { key, upload, .. }: ResultId,
    result: &[u8],
    origin: &Origin,
    signer: Option<&SecretKey>,
) -> Result<Option<SignedResult>> {
    let Ok(mut message) = reapi::ActionResult::decode(result) else { return Ok(None) };
    // A row of hbuild 0.1 can hold more than the result.
    let result = &message.encode_to_vec();
    if upload == UploadPolicy::Outline && !outline(store, &mut message)? {
        return Ok(None);
    }
    let files = message.output_files.iter().map(|file| &file.digest);
    let mut blobs: Vec<_> = files
        .chain([&message.stdout_digest, &message.stderr_digest])
        .filter_map(|digest| reapi::digest(digest.clone()))
        .collect();
    for folder in &mut message.output_directories {
        let Some(root) = reapi::digest(folder.root_directory_digest.clone()) else {
            return Ok(None);
        };
        // Servers learn from the `Tree` what a result needs. Readers fetch single folders.
        let contents = contents(store, root)?;
        let mut folders = contents.folders.iter().map(|folder| store.read(*folder));
        let tree = reapi::Tree {
            root: folders.next().transpose()?,
            children: folders.collect::<Result<_>>()?,
        };
        let tree = store.put_bytes(&tree.encode_to_vec())?;
        folder.tree_digest = Some(tree.into());
        blobs.extend([tree].into_iter().chain(contents.folders).chain(contents.files));
    }

    let mut signed =
        Signature { others: origin.others().cloned().collect(), ..Signature::default() };
    if let Some(signer) = signer {
        signed.signer = signer.public().to_string();
        signed.signature = signer.sign(&signed_part(store, key, result, &signed.others));
    }
    let signed = reapi::Any { type_url: SIGNATURE_TYPE.to_owned(), value: signed.encode_to_vec() };
    message.execution_metadata = Some(reapi::Metadata { auxiliary_metadata: vec![signed] });
    Ok(Some(SignedResult { message: message.encode_to_vec(), blobs }))
}

/// The reverse of [`wrap`]. A result that is malformed or failed, or whose signature is wrong,
/// gives nothing.
pub async fn open(
    remote: &Remote,
    ResultId { key, upload, .. }: ResultId,
    message: &[u8],
) -> Result<Option<(Vec<u8>, Origin)>> {
    let Some(mut message) =
        reapi::ActionResult::decode(message).ok().filter(|message| message.exit_code == 0)
    else {
        return Ok(None);
    };
    let notes = message.execution_metadata.take().unwrap_or_default().auxiliary_metadata;
    let signed = notes
        .iter()
        .find(|note| note.type_url == SIGNATURE_TYPE)
        .map_or(&[][..], |note| &note.value);
    let Ok(signed) = Signature::decode(signed) else { return Ok(None) };

    if upload == UploadPolicy::Outline {
        message.output_directories = (message.output_files.drain(..))
            .map(|file| reapi::OutputDirectory {
                path: file.path,
                tree_digest: None,
                root_directory_digest: file.digest,
            })
            .collect();
    }
    for folder in &mut message.output_directories {
        // A server that predates `root_directory_digest` may drop it.
        if let (Some(tree), None) =
            (reapi::digest(folder.tree_digest.take()), &folder.root_directory_digest)
        {
            folder.root_directory_digest = fetch_tree_message(remote, tree).await?.map(Into::into);
        }
    }
    let result = message.encode_to_vec();
    let signer = signed.signer.parse::<PublicKey>().ok();
    let is_sound = signer.is_none_or(|signer| {
        signer
            .verifies(&signed_part(&remote.store, key, &result, &signed.others), &signed.signature)
    });
    Ok(is_sound.then(|| (result, Origin::remote(signer, &signed.others))))
}

/// Rewrites a result so that it needs its folders and not their files: each output becomes the file
/// that holds its top folder's message, and one more output holds all folders' messages as files.
/// Returns false if it has outputs that are not folders.
fn outline(store: &Store, message: &mut reapi::ActionResult) -> Result<bool> {
    if !message.output_files.is_empty() || !message.output_symlinks.is_empty() {
        return Ok(false);
    }
    let mut folders = Vec::new();
    for output in message.output_directories.drain(..) {
        let Some(root) = reapi::digest(output.root_directory_digest) else { return Ok(false) };
        folders.extend(contents(store, root)?.folders);
        message.output_files.push(reapi::OutputFile {
            path: output.path,
            digest: Some(root.into()),
            ..Default::default()
        });
    }
    let entries = folders
        .iter()
        .enumerate()
        .map(|(number, folder)| (number.to_string(), Entry::file(*folder, false)));
    let all = store.put_directory(&Directory::new(entries.collect()))?;
    message.output_directories.push(reapi::OutputDirectory {
        path: "folders".to_owned(),
        tree_digest: None,
        root_directory_digest: Some(all.into()),
    });
    Ok(true)
}

/// Stores the folders of a REAPI `Tree`, and returns the top one.
async fn fetch_tree_message(remote: &Remote, tree: Digest) -> Result<Option<Digest>> {
    remote.fetch_messages(&[tree]).await?;
    let store = &remote.store;
    on_disk(|| {
        if tree.size > LARGEST_MESSAGE || !store.has(tree) {
            return Ok(None);
        }
        let Ok(tree) = reapi::Tree::decode(&store.read(tree)?[..]) else { return Ok(None) };
        tree.children.iter().try_for_each(|folder| store.put_bytes(folder).map(drop))?;
        store.put_bytes(&tree.root.unwrap_or_default()).map(Some)
    })
    .await
}

/// The distinct blobs of a tree.
struct Contents {
    /// The top folder comes first.
    folders: Vec<Digest>,
    files: Vec<Digest>,
}

fn contents(store: &Store, tree: Digest) -> Result<Contents> {
    let mut contents = Contents { folders: vec![tree], files: Vec::new() };
    let mut seen = HashSet::new();
    let mut next = 0;
    while let Some(&folder) = contents.folders.get(next) {
        for entry in store.directory(folder)?.entries.values() {
            match *entry {
                Entry::Dir(inner) if seen.insert((inner, true)) => contents.folders.push(inner),
                Entry::File { digest, .. } if seen.insert((digest, false)) => {
                    contents.files.push(digest)
                }
                _ => {}
            }
        }
        next += 1;
    }
    Ok(contents)
}
