//! A result as it lies in a remote cache: what is added for the server, and the signature.
//!
//! The signature is over the store's own encoding of the result, so it outlasts a server that
//! encodes messages afresh, and covers nothing that a reader would not use.

use prost::Message;

use super::{Origin, PublicKey, SecretKey, Sharing, note_on};
use crate::action::Command;
use crate::{Digest, Directory, Entry, Result, Store, reapi};

/// The type of a [`Seal`] among a result's auxiliary metadata.
const SEAL: &str = "hbuild/hbuild.v1.Seal";
/// Keeps a signature for a result from being one for anything else.
const PURPOSE: &str = "hbuild result 1";

#[derive(Clone, PartialEq, Message)]
struct Seal {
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
struct Claim {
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

fn claim(store: &Store, key: Digest, result: &[u8], others: &[String]) -> Vec<u8> {
    Claim {
        purpose: PURPOSE.to_owned(),
        function: store.function().name().to_owned(),
        action: Some(key.into()),
        result: result.to_vec(),
        others: others.to_vec(),
    }
    .encode_to_vec()
}

/// The action under which a cache holds the result of `key`, unless that is the action itself. A
/// signed result is held under its `signer` too, where no other writer has a reason to replace it.
pub fn place(key: Digest, sharing: Sharing, signer: Option<PublicKey>) -> Option<Command> {
    let signer = signer.map(|signer| signer.to_string());
    let outline = (sharing == Sharing::Outline).then_some("outline");
    let what: Vec<_> = outline.into_iter().chain(signer.as_deref()).collect();
    (!what.is_empty()).then(|| note_on(key, &what))
}

/// The key of that [`place`].
pub fn key_of_place(
    store: &Store,
    key: Digest,
    sharing: Sharing,
    signer: Option<PublicKey>,
) -> Digest {
    place(key, sharing, signer).map_or(key, |note| note.key(store, store.empty_tree()))
}

/// A result that is ready to be sent.
pub struct Envelope {
    pub message: Vec<u8>,
    /// All that the cache must hold first.
    pub blobs: Vec<Digest>,
}

/// Wraps the stored `result` of the action `key`. A malformed one gives nothing.
pub fn seal(
    store: &Store,
    (key, sharing): (Digest, Sharing),
    (result, origin): (&[u8], &Origin),
    signer: Option<&SecretKey>,
) -> Result<Option<Envelope>> {
    let Ok(mut message) = reapi::ActionResult::decode(result) else { return Ok(None) };
    if sharing == Sharing::Outline && !outline(store, &mut message)? {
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
        let contents = store.contents(root)?;
        let mut folders = contents.folders.iter().map(|folder| store.read(*folder));
        let tree = reapi::Tree {
            root: folders.next().transpose()?,
            children: folders.collect::<Result<_>>()?,
        };
        let tree = store.put_bytes(&tree.encode_to_vec())?;
        folder.tree_digest = Some(tree.into());
        blobs.extend([tree].into_iter().chain(contents.folders).chain(contents.files));
    }

    let mut seal = Seal { others: origin.others().cloned().collect(), ..Seal::default() };
    if let Some(signer) = signer {
        seal.signer = signer.public().to_string();
        seal.signature = signer.sign(&claim(store, key, result, &seal.others));
    }
    let seal = reapi::Any { type_url: SEAL.to_owned(), value: seal.encode_to_vec() };
    message.execution_metadata = Some(reapi::Metadata { auxiliary_metadata: vec![seal] });
    Ok(Some(Envelope { message: message.encode_to_vec(), blobs }))
}

/// The reverse of [`seal`]. A result that is malformed or failed, or whose signature is wrong,
/// gives nothing.
pub fn open(
    store: &Store,
    (key, sharing): (Digest, Sharing),
    message: &[u8],
) -> Result<Option<(Vec<u8>, Origin)>> {
    let Some(mut message) =
        reapi::ActionResult::decode(message).ok().filter(|message| message.exit_code == 0)
    else {
        return Ok(None);
    };
    let notes = message.execution_metadata.take().unwrap_or_default().auxiliary_metadata;
    let seal = notes.iter().find(|note| note.type_url == SEAL).map_or(&[][..], |note| &note.value);
    let Ok(seal) = Seal::decode(seal) else { return Ok(None) };

    if sharing == Sharing::Outline {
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
            folder.root_directory_digest = store.fetch_tree_message(tree)?.map(Into::into);
        }
    }
    let result = message.encode_to_vec();
    let signer = seal.signer.parse::<PublicKey>().ok();
    let is_sound = signer.is_none_or(|signer| {
        signer.verifies(&claim(store, key, &result, &seal.others), &seal.signature)
    });
    Ok(is_sound.then(|| (result, Origin::remote(signer, &seal.others))))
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
        folders.extend(store.contents(root)?.folders);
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
