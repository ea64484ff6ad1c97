//! Keeps passwords out of provenance, which is as public as its package.

use hbuild_core::tree::path;
use hbuild_core::{Error, Result};

use super::Recipe;

/// The files in which hbuild itself reads URLs. Other sources often quote made-up logins.
const BUILD_FILES: [&str; 4] = ["BUILD", "PKGBUILD", "hbuild.lock", "hbuild.toml"];

impl Recipe {
    /// Fails if one of its build files or options holds a URL with a password.
    pub fn refuse_passwords(&self) -> Result<()> {
        let is_build_file =
            |at: &str| at.ends_with(".star") || BUILD_FILES.contains(&path::split(at).1);
        let files = self.files.texts().filter(|(at, _)| is_build_file(at));
        let files = files.map(|(at, text)| (at.to_owned(), text));
        let options =
            self.defines.iter().map(|(name, value)| (format!("-D {name}"), value.as_str()));
        match files.chain(options).find(|(_, text)| has_password(text)) {
            None => Ok(()),
            Some((place, _)) => Err(Error::input(format!(
                "`{place}` holds a URL with a password, which the provenance would publish"
            ))
            .with_hint(
                "use a `mirror://` URL, and put the login under [mirrors] in your own config.toml",
            )),
        }
    }
}

fn has_password(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next();
        let password = authority.and_then(|it| it.rsplit_once('@')?.0.split_once(':'));
        // `$TOKEN` and `{token}` are filled in from elsewhere.
        password
            .is_some_and(|(_, password)| !password.is_empty() && !password.starts_with(['$', '{']))
    })
}

#[cfg(test)]
mod tests {
    use super::has_password;

    #[test]
    fn tells_a_password_from_what_looks_like_one() {
        assert!(has_password("urls = ['https://a.example', 'https://me:secret@b.example:8443/x']"));
        for text in [
            "'https://a.example:8443/x@y'",
            "'ssh://git@a.example:22/x'",
            "'https://a.example:8443', 'me@b.example'",
            "https://me:$TOKEN@a.example",
        ] {
            assert!(!has_password(text), "{text}");
        }
    }
}
