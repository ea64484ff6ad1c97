//! Packs: many blobs in one compressed file. A worker stages a toolchain of them in no time, and
//! they hide its symlinks and its size from the service.
//!
//! A pack is zstd over records, each a little-endian size of eight bytes and then the content. The
//! first record is a heading, and the others are blobs.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

use hbuild_store::{Digest, Entry, Error, Result, Store};

const ZSTD_LEVEL: i32 = 1;
/// Far above the heading for a link of a million objects.
const LARGEST_HEADING: u64 = 256 << 20;
/// A tree is cut into about this many packs, unless that makes them smaller than `SMALLEST`.
const PER_TREE: u64 = 32;
const SMALLEST: u64 = 256 << 10;

pub fn write(
    store: &Store,
    heading: &impl Serialize,
    blobs: &[Digest],
    to: impl Write,
) -> Result<()> {
    let heading = postcard::to_stdvec(heading).map_err(io::Error::other)?;
    let mut pack = zstd::Encoder::new(to, ZSTD_LEVEL)?;
    pack.write_all(&(heading.len() as u64).to_le_bytes())?;
    pack.write_all(&heading)?;
    for &blob in blobs {
        pack.write_all(&blob.size.to_le_bytes())?;
        store.copy_to(blob, &mut pack)?;
    }
    Ok(pack.finish()?.flush()?)
}

/// Stores the blobs of a pack, and gives its heading and their digests.
pub fn read<T: DeserializeOwned>(store: &Store, from: impl Read) -> Result<(T, Vec<Digest>)> {
    let mut pack = BufReader::new(zstd::Decoder::new(from)?);
    let mut heading = Vec::new();
    let mut blobs = Vec::new();
    let size = next_size(&mut pack)?.min(LARGEST_HEADING);
    pack.by_ref().take(size).read_to_end(&mut heading)?;
    let heading = postcard::from_bytes(&heading).map_err(|_| malformed())?;
    while !pack.fill_buf()?.is_empty() {
        let size = next_size(&mut pack)?;
        let blob = store.put_reader(pack.by_ref().take(size))?;
        blobs.push(Some(blob).filter(|blob| blob.size == size).ok_or_else(malformed)?);
    }
    Ok((heading, blobs))
}

fn next_size(pack: &mut impl Read) -> Result<u64> {
    let mut size = [0; 8];
    pack.read_exact(&mut size).map_err(|_| malformed())?;
    Ok(u64::from_le_bytes(size))
}

fn malformed() -> Error {
    Error::host("a pack is malformed")
}

/// The text that names a pack of `blobs`. A worker stores it once it has them all.
pub fn list(blobs: &[Digest]) -> Vec<u8> {
    blobs.iter().flat_map(|blob| format!("{blob:?}\n").into_bytes()).collect()
}

/// The blobs of each entry, folders too, but for those that its base has at the same path.
pub fn blobs_of(store: &Store, mut pending: Vec<(Entry, Option<Entry>)>) -> Result<Vec<Digest>> {
    let mut blobs = Vec::new();
    let mut seen = HashSet::from([store.empty_tree()]);
    let mut walked = HashSet::new();
    while let Some((entry, base)) = pending.pop() {
        let Some(blob) = entry.digest().filter(|_| base.as_ref() != Some(&entry)) else { continue };
        blobs.extend(seen.insert(blob).then_some(blob));
        if matches!(entry, Entry::Dir(_)) && walked.insert(blob) {
            for (name, inner) in &store.directory(blob)?.entries {
                let old = base.as_ref().map(|base| store.child(base, name)).transpose()?;
                pending.push((inner.clone(), old.flatten()));
            }
        }
    }
    Ok(blobs)
}

/// Cuts the blobs of a tree into packs. Each blob's own digest decides whether it ends one, so an
/// edit changes few packs.
pub fn cut(blobs: &[Digest]) -> Vec<&[Digest]> {
    let total: u64 = blobs.iter().map(|blob| blob.size).sum();
    let usual = (total / PER_TREE).next_power_of_two().max(SMALLEST);
    let is_last = |blob: &Digest| {
        let chance = u32::from_le_bytes(std::array::from_fn(|at| blob.hash[at]));
        (u128::from(chance) * u128::from(usual)) >> 32 < u128::from(blob.size)
    };
    blobs.split_inclusive(is_last).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use hbuild_store::DigestFunction;

    #[test]
    fn an_edit_changes_few_packs() {
        let blob =
            |name: u32| Digest { size: 10_000, ..DigestFunction::Blake3.hash(&name.to_le_bytes()) };
        let before: Vec<_> = (0..10_000).map(blob).collect();
        let mut after = before.clone();
        after.insert(100, blob(20_000));
        let before = cut(&before);
        let after = cut(&after);
        assert!((10..=64).contains(&before.len()), "{}", before.len());
        assert!((1..=2).contains(&after.iter().filter(|pack| !before.contains(pack)).count()));
    }

    #[test]
    fn a_pack_that_was_cut_short_or_changed_is_an_error_or_other_blobs() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path(), DigestFunction::Blake3).unwrap();
        let blobs = [&b"one"[..], b"two"].map(|data| store.put_bytes(data).unwrap());
        let mut pack = Vec::new();
        write(&store, &"heading", &blobs, &mut pack).unwrap();
        let whole = ("heading".to_owned(), blobs.to_vec());
        assert_eq!(read::<String>(&store, &pack[..]).unwrap(), whole);
        let plain = zstd::decode_all(&pack[..]).unwrap();
        for at in 0..plain.len() {
            let mut changed = plain.clone();
            changed[at] ^= 0x80;
            for bad in [&plain[..at], &changed] {
                let bad = zstd::encode_all(bad, 1).unwrap();
                assert_ne!(read::<String>(&store, &bad[..]).ok().as_ref(), Some(&whole));
            }
        }
    }
}
