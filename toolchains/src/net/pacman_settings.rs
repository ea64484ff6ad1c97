//! Finds Arch's mirrors in a machine's list for pacman.

use std::path::Path;

use super::{SCHEMES, Url};

/// The base URLs in `file`, in its order. It is another tool's, so what cannot be read is passed over.
pub fn arch_mirrors(file: &Path) -> Vec<Url> {
    let base = |line: &str| {
        let (key, server) = line.split_once('=')?;
        // Distributions that are derived from Arch lay their mirrors out in other ways.
        let base = server.trim().trim_end_matches('/').strip_suffix("/$repo/os/$arch")?;
        Url::parse(base, &SCHEMES).ok().filter(|_| key.trim() == "Server")
    };
    std::fs::read_to_string(file).unwrap_or_default().lines().filter_map(base).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn takes_the_servers_that_have_arch_s_layout() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "#Server = https://off.test/$repo/os/$arch\nServer = https://a.test/x/$repo/os/$arch\n\
            Server = https://derived.test/stable/$repo/$arch\nServer=https://b.test/$repo/os/$arch/\r\n";
        std::fs::write(&file, text).unwrap();
        let mirrors = super::arch_mirrors(file.path());
        let files = Vec::from_iter(mirrors.iter().map(|base| base.join("core").to_string()));
        assert_eq!(files, ["https://a.test/x/core", "https://b.test/core"]);
    }
}
