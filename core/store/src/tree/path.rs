//! Paths inside a tree, as text. Nothing here knows of symlinks.

/// Whether `name` can name an entry of a folder.
pub fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

/// The parts of `path`, without empty ones and `.`.
pub fn components(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}

/// `path` as seen from `folder`. An absolute `path` stays as it is.
pub fn join(folder: &str, path: &str) -> String {
    if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("{}/{path}", folder.trim_end_matches('/'))
    }
}

/// The absolute form of `path`, with each `..` applied. The root is its own parent.
pub fn normalize(path: &str) -> String {
    let mut parts = Vec::new();
    for part in components(path) {
        match part {
            ".." => _ = parts.pop(),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

/// The folder and the last name of `path`.
pub fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        Some(parts) => parts,
        None => ("", path),
    }
}

/// The way from `folder` to `path`. Both start at the same root and hold no `..`.
pub fn relative(folder: &str, path: &str) -> String {
    let shared = components(folder).zip(components(path)).take_while(|(a, b)| a == b).count();
    let up = components(folder).skip(shared).map(|_| "..");
    up.chain(components(path).skip(shared)).collect::<Vec<_>>().join("/")
}

/// What remains of `path` below `folder`, if it is that folder or lies in it.
pub fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    match path.strip_prefix(folder.trim_end_matches('/'))? {
        "" => Some(""),
        rest => rest.strip_prefix('/'),
    }
}
