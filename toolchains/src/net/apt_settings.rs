//! Finds the mirrors of Debian's main archive in a machine's apt settings.
//!
//! The settings are another tool's, so what cannot be read is passed over.

use std::fs;
use std::path::{Path, PathBuf};

use super::Url;

const SUITES: [&str; 13] = [
    "buster",
    "bullseye",
    "bookworm",
    "trixie",
    "forky",
    "duke",
    "sid",
    "oldoldstable",
    "oldstable",
    "stable",
    "testing",
    "unstable",
    "experimental",
];

/// One entry of a sources file.
#[derive(Default)]
struct Listing {
    uris: String,
    suites: String,
    components: String,
    signed_by: String,
}

/// The mirrors that `folder`, such as `/etc/apt`, lists, in apt's order.
pub fn debian_mirrors(folder: &Path) -> Vec<Url> {
    let parts = fs::read_dir(folder.join("sources.list.d")).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = parts.map(|entry| entry.path()).collect();
    files.sort();
    files.insert(0, folder.join("sources.list"));
    let listings = files.iter().flat_map(|file| {
        match file.extension().and_then(|extension| extension.to_str()) {
            Some("list") => read(file).lines().filter_map(one_line).collect(),
            Some("sources") => paragraphs(&read(file)),
            _ => Vec::new(),
        }
    });
    let mut mirrors = Vec::new();
    for listing in listings {
        for url in
            listing.uris.split_whitespace().flat_map(expand).filter(|url| listing.is_debian(url))
        {
            let url = url.join("");
            if !mirrors.contains(&url) {
                mirrors.push(url);
            }
        }
    }
    mirrors
}

impl Listing {
    /// Vendors reuse Debian's suite names, and so do its security and ports archives.
    fn is_debian(&self, url: &Url) -> bool {
        let is_suite = |suite: &str| {
            let (base, pocket) = suite.split_once('-').unwrap_or((suite, ""));
            SUITES.contains(&base)
                && matches!(pocket, "" | "updates" | "backports" | "proposed-updates")
        };
        let vouched = match self.signed_by.as_str() {
            "" => url.file_name().contains("debian"),
            keyring => keyring.contains("debian-archive-"),
        };
        vouched
            && self.suites.split_whitespace().any(is_suite)
            && self.components.split_whitespace().any(|component| component == "main")
            && !["security", "debian-ports", "debian-debug"]
                .iter()
                .any(|other| url.path.contains(other))
    }
}

fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}

/// A URI, or those in the list that it names.
fn expand(uri: &str) -> Vec<Url> {
    let parse = |uri: &str| Url::parse(uri, &["https", "http", "file"]).ok();
    match uri.strip_prefix("mirror+").and_then(parse) {
        Some(list) if list.scheme == "file" => read(&list.to_file())
            .lines()
            .filter_map(|line| parse(line.split_whitespace().next()?))
            .collect(),
        _ => parse(uri).into_iter().collect(),
    }
}

/// `deb [options] uri suite components`
fn one_line(line: &str) -> Option<Listing> {
    let (kind, rest) = line.split('#').next()?.trim().split_once(char::is_whitespace)?;
    let (options, rest) =
        rest.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("", rest));
    let mut words = rest.split_whitespace().map(str::to_owned);
    let signed_by = options.split_whitespace().find_map(|it| it.strip_prefix("signed-by="));
    let listing = Listing {
        uris: words.next()?,
        suites: words.next()?,
        components: words.collect::<Vec<_>>().join(" "),
        signed_by: signed_by.unwrap_or_default().to_owned(),
    };
    (kind == "deb").then_some(listing)
}

fn paragraphs(text: &str) -> Vec<Listing> {
    let lines: Vec<_> =
        text.lines().filter(|line| !line.starts_with('#')).map(str::trim_end).collect();
    let text = lines.join("\n") + "\n";
    let paragraphs = deb822_fast::borrowed::iter_paragraphs_borrowed(&text).map_while(Result::ok);
    let listings = paragraphs.filter_map(|paragraph| {
        let field = |name| paragraph.get_field(name).map(|field| field.join()).unwrap_or_default();
        let used = field("Types").split_whitespace().any(|kind| kind == "deb")
            && !matches!(&*field("Enabled").to_lowercase(), "no" | "false");
        used.then(|| Listing {
            uris: field("URIs"),
            suites: field("Suites"),
            components: field("Components"),
            signed_by: field("Signed-By"),
        })
    });
    listings.collect()
}
