//! The SPDX bill of materials of a package.
//!
//! It follows from its arguments alone, and is valid SPDX 2.3 whatever text they hold. JSON keys
//! are written in sorted order, which gives the same bytes however `serde_json` is built.
//! `hbuild verify` compares those bytes, so a change here needs a new `BEHAVIOUR_VERSION`.

use std::collections::BTreeSet;

use hbuild_core::{Material, MaterialKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::package::{CREATED, Identity};

/// What follows a package's name in that of its bill of materials.
pub const SUFFIX: &str = ".spdx.json";
const UNKNOWN: &str = "NOASSERTION";
const PACKAGE: &str = "SPDXRef-Package";
const OWN_LICENSE: &str = "LicenseRef-declared";
const PURL_ESCAPES: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':');

/// The document for the package in `file_name`, whose SHA-256 is `sha256` in hexadecimal.
pub fn spdx(
    package: &Identity,
    file_name: &str,
    sha256: &str,
    sources: &[Material],
    toolchain: &[Material],
) -> String {
    let (license, own_licenses) = license(package.license.trim());
    let mut packages = vec![json!({
        "SPDXID": PACKAGE,
        "checksums": [{"algorithm": "SHA256", "checksumValue": sha256}],
        "copyrightText": UNKNOWN,
        "downloadLocation": UNKNOWN,
        "externalRefs": references(purl("generic", &package.name, &package.version, &[
            ("checksum", Some(format!("sha256:{sha256}"))),
        ])),
        "filesAnalyzed": false,
        "licenseConcluded": UNKNOWN,
        "licenseDeclared": license,
        "name": package.name,
        "packageFileName": file_name,
        "versionInfo": package.version,
    })];
    let mut relationships = vec![relationship("SPDXRef-DOCUMENT", "DESCRIBES", PACKAGE)];
    let [sources, toolchain] = [sources, toolchain].map(BTreeSet::from_iter);
    for (number, material) in (1..).zip(sources.union(&toolchain)) {
        let id = format!("SPDXRef-Input-{number}");
        packages.push(input(&id, material));
        if sources.contains(material) {
            relationships.push(relationship(PACKAGE, "GENERATED_FROM", &id));
        }
        if toolchain.contains(material) {
            relationships.push(relationship(&id, "BUILD_TOOL_OF", PACKAGE));
        }
    }
    let document = json!({
        "SPDXID": "SPDXRef-DOCUMENT",
        "creationInfo": {"created": CREATED, "creators": ["Tool: hbuild"]},
        "dataLicense": "CC0-1.0",
        "documentNamespace": format!("https://spdx.org/spdxdocs/{}-{sha256}", escaped(file_name)),
        "hasExtractedLicensingInfos": own_licenses,
        "name": file_name,
        "packages": packages,
        "relationships": relationships,
        "spdxVersion": "SPDX-2.3",
    });
    format!("{document:#}\n")
}

/// The declared licence. Text that is no expression of listed licences becomes one of its own.
fn license(text: &str) -> (&str, Vec<Value>) {
    // Validators take no `+`, no undefined reference, and no operator in small letters.
    let mut words = text.split([' ', '(', ')']);
    let is_listed = !text.contains("Ref-")
        && !text.contains(|c: char| c == '+' || c.is_control())
        && !words.any(|word| ["and", "or", "with"].contains(&word))
        && !text.contains(UNKNOWN)
        && spdx::Expression::parse(text).is_ok();
    match text {
        "" | UNKNOWN => (UNKNOWN, Vec::new()),
        _ if is_listed => (text, Vec::new()),
        _ => {
            let own = json!({"extractedText": text, "licenseId": OWN_LICENSE, "name": UNKNOWN});
            (OWN_LICENSE, vec![own])
        }
    }
}

fn relationship(from: &str, kind: &str, to: &str) -> Value {
    json!({"relatedSpdxElement": to, "relationshipType": kind, "spdxElementId": from})
}

fn references(purl: String) -> Value {
    json!([{
        "referenceCategory": "PACKAGE-MANAGER",
        "referenceLocator": purl,
        "referenceType": "purl",
    }])
}

fn input(id: &str, material: &Material) -> Value {
    let Material { kind, name, version, location, hash } = material;
    let is_commit = *kind == MaterialKind::Commit;
    let name = if name.is_empty() { hash } else { name };
    let download = is_public(location)
        .then(|| if is_commit { format!("git+{location}@{hash}") } else { location.clone() });
    let checksum = ("checksum", Some(format!("sha256:{hash}")));
    let purl = match kind {
        MaterialKind::File | MaterialKind::Layer => {
            purl("generic", name, version, &[checksum, ("download_url", download.clone())])
        }
        MaterialKind::Commit => purl("generic", name, hash, &[("vcs_url", download.clone())]),
        MaterialKind::Deb => {
            let vendor = if location.contains("ubuntu") { "deb/ubuntu" } else { "deb/debian" };
            let stem = location.strip_suffix(".deb").and_then(|stem| stem.rsplit_once('_'));
            purl(vendor, name, version, &[("arch", stem.map(|it| it.1.to_owned())), checksum])
        }
        MaterialKind::Pacman => purl("alpm/arch", name, version, &[checksum]),
        MaterialKind::Conda => {
            let folder = |up| location.rsplit('/').nth(up).map(str::to_owned);
            purl("conda", name, version, &[("channel", folder(2)), checksum, ("subdir", folder(1))])
        }
    };
    let mut package = json!({
        "SPDXID": id,
        "checksums": [{"algorithm": "SHA256", "checksumValue": hash}],
        "copyrightText": UNKNOWN,
        "downloadLocation": download.as_deref().unwrap_or(UNKNOWN),
        "externalRefs": references(purl),
        "filesAnalyzed": false,
        "licenseConcluded": UNKNOWN,
        "licenseDeclared": UNKNOWN,
        "name": name,
        "sourceInfo": format!("from {location}"),
    });
    if is_commit {
        package["checksums"] = json!([]);
        package["versionInfo"] = json!(hash);
    } else if !version.is_empty() {
        package["versionInfo"] = json!(version);
    }
    package
}

/// Whether others could download from there, which validators judge by the scheme and the domain.
fn is_public(location: &str) -> bool {
    let Some((scheme, rest)) = location.split_once("://") else { return false };
    let labels: Vec<_> = rest.split(['/', ':']).next().unwrap_or_default().split('.').collect();
    let is_word = |word: &str| {
        !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit())
    };
    let is_top = |top: &&str| top.len() > 1 && top.bytes().all(|it| it.is_ascii_lowercase());
    matches!(scheme, "http" | "https" | "git" | "ssh")
        && location.bytes().all(|byte| byte.is_ascii_graphic())
        && labels.len() > 1
        && labels.last().is_some_and(is_top)
        && labels.iter().flat_map(|label| label.split('-')).all(is_word)
}

/// A package URL. `qualifiers` are in sorted order.
fn purl(kind: &str, name: &str, version: &str, qualifiers: &[(&str, Option<String>)]) -> String {
    let mut purl = format!("pkg:{kind}/{}", escaped(name));
    if !version.is_empty() {
        purl += &format!("@{}", escaped(version));
    }
    let given = qualifiers.iter().filter_map(|(key, value)| Some((key, value.as_deref()?)));
    for (position, (key, value)) in given.filter(|(_, value)| !value.is_empty()).enumerate() {
        purl += &format!("{}{key}={}", if position == 0 { '?' } else { '&' }, escaped(value));
    }
    purl
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, PURL_ESCAPES).to_string()
}
