//! LLVM's offloading binaries, which OpenMP and Clang's new driver put in `.llvm.offloading`.
//!
//! Each has one image, and a table of strings whose key `arch` names the target.

use hbuild_core::{Error, Result};

use super::{Budget, Image, MAX_TARGET_NAME, Reader, Region, number, target_name};

pub const READER: Reader = Reader { length: |fat, _| Ok(number(&header(fat)?[8..16])), images };

const WHAT: &str = "an offloading binary";
const PTX: u64 = 5;
const MAX_STRINGS: u64 = 1024;

fn header(fat: &Region) -> Result<[u8; 32]> {
    let header: [u8; 32] = fat.array(0, WHAT)?;
    if number(&header[4..8]) != 1 || number(&header[8..16]) < 32 {
        return Err(Error::input(format!("{WHAT}'s header is malformed, or of a later version")));
    }
    Ok(header)
}

fn images(fat: &Region, _: &Budget) -> Result<Vec<Image>> {
    let entry: [u8; 40] = fat.array(number(&header(fat)?[16..24]), WHAT)?;
    let [strings, count, offset, size] = [8, 16, 24, 32].map(|at| number(&entry[at..at + 8]));
    let table = fat.slice(strings, count.saturating_mul(16), WHAT)?.head(MAX_STRINGS * 16)?;
    let string = |offset: &[u8]| -> Result<Vec<u8>> {
        let bytes = fat.window(number(offset), MAX_TARGET_NAME as u64 + 1)?;
        Ok(bytes.into_iter().take_while(|&byte| byte != 0).collect())
    };
    let mut arch = Vec::new();
    let mut triple = Vec::new();
    for pair in table.chunks_exact(16) {
        match &string(&pair[..8])?[..] {
            b"arch" => arch = string(&pair[8..])?,
            b"triple" => triple = string(&pair[8..])?,
            _ => {}
        }
    }
    let name = target_name(if arch.is_empty() { &triple } else { &arch })?;
    let target = match number(&entry[..2]) {
        PTX => name.replacen("sm_", "compute_", 1),
        _ => name.to_owned(),
    };
    let code = fat.slice(offset, size, &format!("the code for {target}"))?.into();
    Ok(vec![Image { target, code }])
}
