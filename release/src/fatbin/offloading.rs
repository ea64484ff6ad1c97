//! LLVM's offloading binaries, which OpenMP and Clang's new driver put in `.llvm.offloading`.
//!
//! An entry is an image and a table of strings, whose key `arch` names the target. Version 1 has one
//! entry. Version 2, from Clang 23 on, has any number.

use hbuild_core::{Error, Result};

use super::{Budget, Image, MAX_TARGET_NAME, Quota, Reader, Region, number, target_name};

pub const READER: Reader = Reader { length: |fat, _| Ok(number(&header(fat)?[8..16])), images };

const WHAT: &str = "an offloading binary";
const PTX: u64 = 5;
const MAX_STRINGS: u64 = 1024;
const ENTRY_SIZE: u64 = 40;

fn header(fat: &Region) -> Result<[u8; 32]> {
    let header: [u8; 32] = fat.array(0, WHAT)?;
    if !matches!(number(&header[4..8]), 1 | 2) || number(&header[8..16]) < 32 {
        return Err(Error::input(format!("{WHAT}'s header is malformed, or of a later version")));
    }
    Ok(header)
}

fn images(fat: &Region, budget: &Budget) -> Result<Vec<Image>> {
    let header = header(fat)?;
    // Version 2 also gives the size of each string's value.
    let (count, string_size) = match number(&header[4..8]) {
        1 => (1, 16),
        _ => (number(&header[24..]), 24),
    };
    let entries = fat.slice(number(&header[16..24]), count.saturating_mul(ENTRY_SIZE), WHAT)?;
    let mut quota = Quota::new("entries in an offloading binary");
    let mut images = Vec::new();
    for index in 0..count {
        budget.check()?;
        quota.take(0)?;
        let entry: [u8; ENTRY_SIZE as usize] = entries.array(index * ENTRY_SIZE, WHAT)?;
        // An entry may have strings alone.
        if number(&entry[32..]) > 0 {
            images.push(image(fat, &entry, string_size)?);
        }
    }
    Ok(images)
}

fn image(fat: &Region, entry: &[u8], string_size: u64) -> Result<Image> {
    let [strings, count, offset, size] = [8, 16, 24, 32].map(|at| number(&entry[at..at + 8]));
    let table = fat.slice(strings, count.saturating_mul(string_size), WHAT)?;
    let string = |offset: &[u8]| -> Result<Vec<u8>> {
        let bytes = fat.window(number(offset), MAX_TARGET_NAME as u64 + 1)?;
        Ok(bytes.into_iter().take_while(|&byte| byte != 0).collect())
    };
    let mut arch = Vec::new();
    let mut triple = Vec::new();
    for pair in table.head(MAX_STRINGS * string_size)?.chunks_exact(string_size as usize) {
        match &string(&pair[..8])?[..] {
            b"arch" => arch = string(&pair[8..16])?,
            b"triple" => triple = string(&pair[8..16])?,
            _ => {}
        }
    }
    let name = target_name(if arch.is_empty() { &triple } else { &arch })?;
    let target = match number(&entry[..2]) {
        PTX => name.replacen("sm_", "compute_", 1),
        _ => name.to_owned(),
    };
    let code = fat.slice(offset, size, &format!("the code for {target}"))?.into();
    Ok(Image { target, code })
}

#[cfg(test)]
mod tests {
    use super::super::targets;

    /// A binary of version 2, which no compiler that the tests have writes. Each image is its target's name.
    fn binary(names: &[&str]) -> Vec<u8> {
        let count = names.len();
        let tables = 32 + 40 * count;
        let strings = tables + 48 * count;
        let mut text = b"triple\0amdgcn\0arch\0".to_vec();
        let mut entries = Vec::new();
        let mut pairs = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let at = strings + text.len();
            entries.extend([0x4_0002, tables + 48 * index, 2, at, name.len()]);
            pairs.extend([strings, strings + 7, 6, strings + 14, at, name.len()]);
            text.extend(name.bytes().chain([0]));
        }
        let header = vec![0x2_ad10_ff10, strings + text.len(), 32, count];
        let numbers = [header, entries, pairs].concat();
        numbers.iter().flat_map(|it| (*it as u64).to_le_bytes()).chain(text).collect()
    }

    #[test]
    fn every_entry_of_version_2_counts_and_no_cut_is_accepted() {
        let first = binary(&["gfx1100", "gfx90a:xnack+"]);
        let found = targets(&[first.clone(), binary(&["gfx1100"])].concat()).unwrap();
        let found: Vec<_> = found.iter().map(|it| (&*it.name, it.code_size)).collect();
        assert_eq!(found, [("gfx1100", 14), ("gfx90a:xnack+", 13)]);
        for cut in 4..first.len() {
            assert!(targets(&first[..cut]).is_err(), "cut at {cut}");
        }
    }
}
