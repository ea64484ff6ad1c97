//! The text of the lock: TOML, laid out by hand so that each package is one line.
//!
//! Released versions of hbuild read this format. It may gain keys and kinds of entry; any other
//! change needs a new `version`.

use std::collections::BTreeMap;
use std::fmt::Write;

use hbuild_core::{Error, Result};
use serde::Deserialize;
use toml::{Table, Value};

use super::{
    Blob, Entry, Kind, Lock, LockedImage, LockedInput, LockedRecipe, LockedSource, Pin, Pins,
    parse_sha256,
};
use crate::date::Date;

const VERSION: i64 = 1;
const HEADER: &str = "# Written by `hbuild lock`. Commit this file, and do not edit it.\n\
                      # A package is [name, version, path, size, sha256].\n";

#[derive(Deserialize)]
struct EntryText {
    label: String,
    architecture: String,
    request: String,
    source: Option<Vec<SourceText>>,
    image: Option<ImageText>,
    #[serde(default)]
    input: Vec<LockedInput>,
    #[serde(default)]
    local: Vec<String>,
}

#[derive(Deserialize)]
struct ImageText {
    manifest: String,
    layers: Vec<(u64, String)>,
    env: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct SourceText {
    repository: String,
    #[serde(default)]
    suite: String,
    date: Option<String>,
    packages: Vec<(String, String, String, u64, String)>,
}

pub fn parse(data: &[u8]) -> Result<Lock> {
    let text = hbuild_core::text::from_file(data).map_err(|_| broken("it is not UTF-8 text"))?;
    if text.trim().is_empty() {
        return Ok(Lock::default());
    }
    let mut table: Table = text.parse().map_err(|cause: toml::de::Error| {
        match text.lines().position(|line| ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker))) {
            Some(line) => Error::input(format!("line {} is the marker of a merge conflict", line + 1))
                .with_hint("take either side, as with `git checkout --ours hbuild.lock`, then run `hbuild lock`"),
            None => {
                let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
                broken(&format!("line {}: {}", before.filter(|&byte| byte == b'\n').count() + 1, cause.message()))
            }
        }
    })?;
    match table.remove("version") {
        Some(Value::Integer(VERSION)) => {}
        Some(Value::Integer(newer)) if newer > VERSION => {
            return Err(Error::input(format!("it has version {newer}, which a newer hbuild wrote; this one reads version {VERSION}"))
                .with_hint("upgrade hbuild"));
        }
        _ => return Err(broken("it has no valid `version`")),
    }
    let mut entries = Vec::new();
    for kind in
        [Kind::Apt, Kind::Cmake, Kind::Conda, Kind::Git, Kind::Oci, Kind::Pacman, Kind::Pkgbuild]
    {
        let Some(list) = table.remove(kind.name()) else { continue };
        let list: Vec<EntryText> =
            list.try_into().map_err(|cause: toml::de::Error| broken(cause.message()))?;
        for EntryText { label, architecture, request, source, image, input, local } in list {
            let pins = match (kind, source, image) {
                (Kind::Oci, _, Some(image)) => Pins::Image(parse_image(image)?),
                (Kind::Cmake | Kind::Git | Kind::Pkgbuild, ..) => {
                    Pins::Recipe(LockedRecipe { inputs: input, local })
                }
                (Kind::Apt | Kind::Conda | Kind::Pacman, Some(sources), _) => {
                    let sources = sources.into_iter().map(|source| parse_source(kind, source));
                    Pins::Packages(sources.collect::<Result<_>>()?)
                }
                _ => return Err(broken(&format!("the entry of {label} has no pins"))),
            };
            entries.push(Entry { kind, label, architecture, request, pins });
        }
    }
    Ok(Lock { entries, unknown: table.keys().cloned().collect() })
}

fn parse_image(ImageText { manifest, layers, env }: ImageText) -> Result<LockedImage> {
    let digest = |text: &str| {
        let sha256 = text.strip_prefix("sha256:").and_then(parse_sha256);
        sha256.ok_or_else(|| broken(&format!("{text:?} is not a sha256 digest")))
    };
    let layers = layers.iter().map(|(size, text)| Ok(Blob { size: *size, sha256: digest(text)? }));
    Ok(LockedImage { manifest: digest(&manifest)?, env, layers: layers.collect::<Result<_>>()? })
}

fn parse_source(
    kind: Kind,
    SourceText { repository, suite, date, packages }: SourceText,
) -> Result<LockedSource> {
    let date = date
        .map(|date| Date::from_iso(&date).ok_or_else(|| broken(&format!("{date:?} is not a date"))))
        .transpose()?;
    let mut pins = Vec::new();
    for (name, version, path, size, sha256) in packages {
        let Some(sha256) = parse_sha256(&sha256) else {
            return Err(broken(&format!("the sha256 of {name} is not 64 hexadecimal digits")));
        };
        if path.split('/').any(|name| name == "..") {
            return Err(broken(&format!("the path of {name} leaves its repository")));
        }
        pins.push(Pin { name, version, path, size, sha256 });
    }
    // A channel has none, so one that a merge left there would not be written back.
    let suite = if kind == Kind::Conda { String::new() } else { suite };
    Ok(LockedSource { repository, suite, date, packages: pins })
}

fn broken(why: &str) -> Error {
    Error::input(why)
        .with_hint("restore the file from version control, or delete it and run `hbuild lock`")
}

pub fn render(lock: &Lock) -> String {
    let mut text = format!("{HEADER}version = {VERSION}\n");
    for Entry { kind, label, architecture, request, pins } in &lock.entries {
        let [label, architecture, request] =
            [label, architecture, request].map(|field| quote(field));
        let _ = write!(text, "\n[[{}]]\nlabel = {label}\n", kind.name());
        let _ = write!(text, "architecture = {architecture}\nrequest = {request}\n");
        match pins {
            Pins::Packages(sources) => {
                sources.iter().for_each(|source| render_source(&mut text, *kind, source))
            }
            Pins::Image(image) => render_image(&mut text, image),
            Pins::Recipe(LockedRecipe { inputs, local }) => {
                let names = Vec::from_iter(local.iter().map(|name| quote(name))).join(", ");
                text.extend((!local.is_empty()).then(|| format!("local = [{names}]\n")));
                inputs.iter().for_each(|input| render_input(&mut text, *kind, input));
            }
        }
    }
    text
}

fn render_source(text: &mut String, kind: Kind, source: &LockedSource) {
    let LockedSource { repository, suite, date, packages } = source;
    let _ = write!(text, "\n[[{}.source]]\nrepository = {}\n", kind.name(), quote(repository));
    text.extend((kind != Kind::Conda).then(|| format!("suite = {}\n", quote(suite))));
    text.extend(date.map(|date| format!("date = \"{date}\"\n")));
    text.push_str("packages = [\n");
    for Pin { name, version, path, size, sha256 } in packages {
        let [name, version, path] = [name, version, path].map(|field| quote(field));
        let sha256 = const_hex::encode(sha256);
        let _ = writeln!(text, "  [{name}, {version}, {path}, {size}, \"{sha256}\"],");
    }
    text.push_str("]\n");
}

fn render_image(text: &mut String, LockedImage { manifest, env, layers }: &LockedImage) {
    let manifest = const_hex::encode(manifest);
    let _ = write!(text, "\n[oci.image]\nmanifest = \"sha256:{manifest}\"\nlayers = [\n");
    for Blob { size, sha256 } in layers {
        let _ = writeln!(text, "  [{size}, \"sha256:{}\"],", const_hex::encode(sha256));
    }
    text.push_str("]\n\n[oci.image.env]\n");
    text.extend(env.iter().map(|(name, value)| format!("{} = {}\n", quote(name), quote(value))));
}

fn render_input(
    text: &mut String,
    kind: Kind,
    LockedInput { name, url, asked, pins }: &LockedInput,
) {
    let [name, url, asked] = [name, url, asked].map(|field| quote(field));
    let _ =
        write!(text, "\n[[{}.input]]\nname = {name}\nurl = {url}\nasked = {asked}\n", kind.name());
    text.extend(
        pins.iter().map(|(name, hash)| format!("pins.{} = {}\n", quote(name), quote(hash))),
    );
}

/// A basic string, whatever style the TOML library would choose.
fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
