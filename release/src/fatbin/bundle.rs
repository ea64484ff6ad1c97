//! Clang's offload bundles, plain and compressed.
//!
//! A plain one is its magic and a count, then for each entry an offset, a size, and an id with its
//! length. A compressed one wraps a plain one. Numbers are little-endian.

use hbuild_core::{Error, Result};

use super::packed::Codec;
use super::{Image, MAX_TARGET_NAME, Packed, Quota, Reader, Region, number, target_name};

pub const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
/// The length of a compressed bundle's header in version 1.
const FIRST_HEADER: u64 = 20;

pub const PLAIN: Reader =
    Reader { length: |fat, _| Ok(plain(fat)?.1), images: |fat, _| Ok(plain(fat)?.0) };

pub const COMPRESSED: Reader = Reader {
    length: |fat, budget| match compressed(fat)? {
        (_, Some(length)) => Ok(length),
        (packed, None) => Ok(FIRST_HEADER + packed.open_prefix(budget)?.1),
    },
    images: |fat, budget| Ok(plain(&compressed(fat)?.0.open(budget)?)?.0),
};

/// The target in an entry's id, such as `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`. The host has none.
pub fn target(id: &[u8]) -> Result<Option<String>> {
    let id = target_name(id)?;
    if id.starts_with("host-") {
        return Ok(None);
    }
    // The triple has three parts or four, and a target can have dashes of its own.
    let dash = id.find("-gfx").or_else(|| id.trim_end_matches('-').rfind('-'));
    Ok(Some(dash.map_or(id, |dash| &id[dash + 1..]).to_owned()))
}

/// The entries of a plain bundle, and its length.
fn plain(fat: &Region) -> Result<(Vec<Image>, u64)> {
    let header: [u8; 32] = fat.array(0, "a bundle's header")?;
    if !header.starts_with(MAGIC) {
        return Err(Error::input("a compressed bundle does not hold a bundle"));
    }
    let mut images = Vec::new();
    let mut quota = Quota::new("entries in a bundle");
    let mut position = header.len() as u64;
    let mut end = 0;
    for _ in 0..number(&header[24..]) {
        let entry: [u8; 24] = fat.array(position, "a bundle's list of entries")?;
        let [offset, size, id_length] = [0, 8, 16].map(|at| number(&entry[at..at + 8]));
        let id = fat.slice(position + 24, id_length, "the name of a bundle's entry")?;
        let id = id.head(MAX_TARGET_NAME as u64 + 1)?;
        quota.take(id.len())?;
        position += 24 + id_length;
        let target = target(&id)?;
        if size > 0 {
            let what = format!("the code for {}", target.as_deref().unwrap_or("the host"));
            let code = fat.slice(offset, size, &what)?.into();
            images.extend(target.map(|target| Image { target, code }));
            end = end.max(offset + size);
        }
    }
    Ok((images, end.max(position)))
}

/// The stream of a compressed bundle, and the bundle's length. Version 1 gives none, and ends where
/// its stream does.
fn compressed(fat: &Region) -> Result<(Packed, Option<u64>)> {
    const WHAT: &str = "a compressed bundle";
    let start: [u8; 24] = fat.array(0, WHAT)?;
    let unknown = |what: &str, value| {
        Error::input(format!("{WHAT} has the unknown {what} {value}"))
            .with_hint("if a newer compiler wrote it, build without `--offload-compress`")
    };
    // Each header ends with eight bytes of a hash.
    let (header, length, size) = match number(&start[4..6]) {
        1 => (FIRST_HEADER, None, number(&start[8..12])),
        2 => (24, Some(number(&start[8..12])), number(&start[12..16])),
        3 => (32, Some(number(&start[8..16])), number(&start[16..24])),
        version => return Err(unknown("version", version)),
    };
    let codec = match number(&start[6..8]) {
        0 => Codec::Zlib,
        1 => Codec::Zstd,
        method => return Err(unknown("method", method)),
    };
    let stream = fat.slice(0, length.unwrap_or(fat.len()), WHAT)?.after(header, WHAT)?;
    Ok((Packed::new(stream, codec, size), length))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::super::targets;
    use super::*;

    fn bundle(entries: &[(&str, &str)]) -> Vec<u8> {
        let mut bytes = [MAGIC, &(entries.len() as u64).to_le_bytes()].concat();
        let mut offset = 32 + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
        for (id, code) in entries {
            bytes.extend([offset, code.len(), id.len()].map(|n| (n as u64).to_le_bytes()).concat());
            bytes.extend(id.as_bytes());
            offset += code.len();
        }
        bytes.extend(entries.iter().flat_map(|(_, code)| code.bytes()));
        bytes
    }

    fn compress(plain: &[u8], version: u8, method: u8) -> Vec<u8> {
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
        zlib.write_all(plain).unwrap();
        let streams = [zlib.finish().unwrap(), zstd::encode_all(plain, 1).unwrap()];
        let stream = &streams[usize::from(method)];
        let size = plain.len() as u64;
        let stored = stream.len() as u64;
        let sizes = match version {
            1 => size.to_le_bytes()[..4].to_vec(),
            2 => (size << 32 | (stored + 24)).to_le_bytes().to_vec(),
            _ => [(stored + 32).to_le_bytes(), size.to_le_bytes()].concat(),
        };
        [&b"CCOB"[..], &[version, 0, method, 0], &sizes, &[7; 8], stream].concat()
    }

    // No compiler that the tests have writes version 1, or zlib.
    #[test]
    fn every_form_is_summed_and_no_cut_is_accepted() {
        let plain = bundle(&[
            ("host-x86_64-unknown-linux-gnu-", "h"),
            ("hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-", "code"),
            ("hipv4-amdgcn-amd-amdhsa--gfx1030", ""),
        ]);
        let mut forms = vec![plain.clone()];
        forms.extend((1..=3).flat_map(|version| [0, 1].map(|way| compress(&plain, version, way))));
        for padding in [0, 4000] {
            let found = targets(&forms.join(&vec![0; padding][..])).unwrap();
            let found: Vec<_> = found.iter().map(|t| (&*t.name, t.code_size)).collect();
            assert_eq!(found, [("gfx90a:xnack-", 28)]);
        }
        for (index, form) in forms.iter().enumerate() {
            for cut in MAGIC.len()..form.len() {
                assert!(targets(&form[..cut]).is_err(), "form {index}, cut at {cut}");
            }
        }
    }

    #[test]
    fn ids_of_all_ages_give_their_target() {
        for (id, name) in [
            ("hip-amdgcn-amd-amdhsa-gfx90a", "gfx90a"),
            ("hipv4-amdgcn-amd-amdhsa--gfx10-3-generic", "gfx10-3-generic"),
            ("hip-amdgcn-amd-amdhsa-unknown-gfx942:sramecc+:xnack-", "gfx942:sramecc+:xnack-"),
            ("hip-spirv64-amd-amdhsa--amdgcnspirv", "amdgcnspirv"),
            ("openmp-nvptx64-nvidia-cuda--sm_80", "sm_80"),
        ] {
            assert_eq!(target(id.as_bytes()).unwrap().unwrap(), name);
        }
        assert!(target(b"hip-\x1b[2J").is_err());
    }
}
