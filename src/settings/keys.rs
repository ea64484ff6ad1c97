//! Reads signing keys and lists of trusted keys.
//!
//! A secret key is easily put where a path or a public key belongs, so no error here quotes what
//! could be one.

use std::io::Read;
use std::path::Path;

use hbuild_core::{Error, PublicKey, Result, SecretKey};

/// The most that a file of keys may hold.
const LIMIT: u64 = 1 << 20;
const PUBLIC_PREFIX: &str = "ed25519:";

/// Whether `text` is a secret key itself, not the name of its file.
pub fn is_pem(text: &str) -> bool {
    text.contains("-----BEGIN")
}

pub fn secret_from_text(text: &str) -> Result<SecretKey> {
    if words(text).next().is_some_and(|word| word.starts_with(PUBLIC_PREFIX)) {
        return Err(Error::input("this is a public key, which cannot sign")
            .with_hint("give the file that `hbuild key generate` wrote"));
    }
    SecretKey::from_pem(text)
}

/// The caller names the file in the error, if that is safe.
pub fn secret_from_file(path: &Path) -> Result<SecretKey> {
    let hint = "give a file that `hbuild key generate FILE` wrote";
    secret_from_text(&read(path).map_err(|error| error.with_hint(hint))?)
}

/// The keys that `entries` hold or name. A relative path starts at `base`.
pub fn trusted<S: AsRef<str>>(entries: &[S], base: &Path) -> Result<Vec<PublicKey>> {
    let mut keys = Vec::new();
    for entry in entries.iter().map(|entry| entry.as_ref().trim()) {
        if entry.is_empty() || entry.starts_with(PUBLIC_PREFIX) || is_pem(entry) {
            keys.extend(public_keys(entry, None)?);
        } else {
            let text = read(&base.join(entry)).map_err(|error| {
                error.with_hint(
                    "give a public key as `hbuild key show` prints it, or a file of them",
                )
            });
            // The base64 of every Ed25519 secret key begins so, even without the PEM header.
            let name = if entry.contains("MC4CAQAwBQYDK2Vw") { "a secret key" } else { entry };
            keys.extend(public_keys(&text.map_err(|error| error.context(name))?, Some(entry))?);
        }
    }
    Ok(keys)
}

/// The entries of a list, which commas or white space separate. `#` starts a comment.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.split(['\r', '\n']).map(|line| line.split('#').next().unwrap_or_default());
    lines
        .flat_map(|line| line.split(|c: char| c == ',' || c == '\u{feff}' || c.is_whitespace()))
        .filter(|word| !word.is_empty())
}

fn public_keys(text: &str, file: Option<&str>) -> Result<Vec<PublicKey>> {
    let mut keys = Vec::new();
    for (index, line) in text.lines().enumerate() {
        let locate = |error: Error| match file {
            Some(file) => error.context(format!("{file}:{}", index + 1)),
            None => error,
        };
        for word in words(line) {
            keys.push(public_key(word).map_err(locate)?);
        }
    }
    Ok(keys)
}

fn public_key(word: &str) -> Result<PublicKey> {
    if is_pem(word) {
        Err(Error::input("this is a PEM file, not a public key")
            .with_hint("`hbuild key show FILE` prints the public half of a secret key"))
    } else if word.starts_with(PUBLIC_PREFIX) {
        word.parse()
    } else {
        Err(Error::input(format!("a public key starts with `{PUBLIC_PREFIX}`"))
            .with_hint("write one key on a line, and start a comment with `#`"))
    }
}

pub(super) fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(LIMIT + 1).read_to_string(&mut text))
    {
        Ok(size) if size as u64 <= LIMIT => Ok(text),
        Ok(_) => Err(Error::input("a file of keys may hold at most 1 MiB")),
        Err(cause) => Err(Error::input(format!("cannot read the file: {cause}"))),
    }
}
