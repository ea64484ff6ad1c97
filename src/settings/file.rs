//! Reads `hbuild.toml` and the user's `config.toml`. Every mistake is reported with its line.

use std::collections::BTreeMap;
use std::path::Path;

use hbuild_core::{Error, Result, suggest};
use toml::{Spanned, Value};

use super::{gpu, sharing};
use crate::args::seconds;

/// Whose file it is.
#[derive(Clone, Copy)]
pub enum Scope {
    Workspace,
    /// It can say where inputs come from, but nothing that would change an output.
    User,
}

#[derive(Debug, Default, PartialEq)]
pub struct File {
    pub gfx: Vec<String>,
    pub sm: Vec<String>,
    pub extra_gfx: Vec<String>,
    pub defines: BTreeMap<String, String>,
    pub mirrors: BTreeMap<String, Vec<String>>,
    pub remote: sharing::Defaults,
}

/// In the order in which they are read: `gfx` depends on `extra_gfx`.
const KEYS: [&str; 6] = ["extra_gfx", "gfx", "sm", "defines", "mirrors", "remote"];
const REMOTE_KEYS: [&str; 5] = ["url", "read-only", "ca", "timeout", "trusted-keys"];

impl File {
    pub fn read(path: &Path, scope: Scope) -> Result<Self> {
        let text = fs_err::read_to_string(path).map_err(|cause| {
            Error::input(cause.to_string()).with_hint("it must be a readable file, saved as UTF-8")
        })?;
        Self::parse(&text, &path.display().to_string(), scope)
    }

    fn parse(text: &str, name: &str, scope: Scope) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let locate = |error: Error, offset: usize| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            let excerpt = text.lines().nth(line).unwrap_or_default();
            let error = error.context(format!("{name}:{}", line + 1));
            // Such a line may hold a secret that was put here by mistake.
            if ["token", "signing", "@"].iter().any(|sign| excerpt.contains(sign)) {
                return error;
            }
            error.with_output(format!("{} | {excerpt:.200}", line + 1))
        };
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|cause| {
            let error = Error::input(cause.message().trim_end())
                .with_hint("the file is TOML, with lines such as `gfx = [\"gfx90a\"]`");
            locate(error, cause.span().map_or(0, |span| span.start))
        })?;
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| KEYS.iter().position(|known| known == key.get_ref()));
        let mut file = Self::default();
        for (key, value) in entries {
            file.set(key.get_ref(), value, scope)
                .map_err(|error| locate(error, key.span().start))?;
        }
        Ok(file)
    }

    fn set(&mut self, key: &str, value: &Value, scope: Scope) -> Result<()> {
        match (key, scope) {
            ("extra_gfx", Scope::Workspace) => {
                self.extra_gfx = gpu::new_gfx_list(&list(key, value)?)?
            }
            ("gfx", Scope::Workspace) => {
                self.gfx = gpu::gfx_list(&list(key, value)?, &self.extra_gfx)?
            }
            ("sm", Scope::Workspace) => self.sm = gpu::sm_list(&list(key, value)?)?,
            ("defines", Scope::Workspace) => self.defines = table(key, value, word)?,
            ("remote", Scope::Workspace) => self.remote = remote(value)?,
            ("mirrors", _) => self.mirrors = table(key, value, urls)?,
            _ => {
                let hint = match (suggest(key, KEYS), scope) {
                    (_, Scope::User) => "this file takes only `[mirrors]`".to_owned(),
                    (Some(known), _) => format!("did you mean `{known}`?"),
                    (None, _) => format!("the keys are {}", KEYS.join(", ")),
                };
                return Err(Error::input(format!("unknown key `{key}`")).with_hint(hint));
            }
        }
        Ok(())
    }
}

fn remote(value: &Value) -> Result<sharing::Defaults> {
    let mut remote = sharing::Defaults::default();
    for (key, value) in &table("remote", value, |_, value| Ok(value.clone()))? {
        let named = |error: Error| error.context(format!("`{key}`"));
        match key.as_str() {
            "url" => remote.url = Some(word(key, value)?),
            "read-only" => remote.read_only = sharing::truth(&word(key, value)?).map_err(named)?,
            "ca" => remote.ca = Some(word(key, value)?.into()),
            "timeout" => {
                let timeout = seconds(&word(key, value)?);
                remote.timeout = Some(timeout.map_err(Error::input).map_err(named)?)
            }
            "trusted-keys" => remote.trusted_keys = Some(list(key, value)?),
            _ => {
                let hint = match suggest(key, REMOTE_KEYS) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => format!(
                        "the keys are {}; secrets go in HBUILD_TOKEN and HBUILD_SIGNING_KEY",
                        REMOTE_KEYS.join(", ")
                    ),
                };
                let message = format!("unknown key `{key}` in `[remote]`");
                return Err(Error::input(message).with_hint(hint));
            }
        }
    }
    Ok(remote)
}

fn word(key: &str, value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Boolean(truth) => Ok(truth.to_string()),
        // A float would not keep its spelling: 1.10 is 1.1.
        other => {
            Err(Error::input(format!("`{key}` takes a string, not this {}", other.type_str()))
                .with_hint("put the value in quotes"))
        }
    }
}

fn list(key: &str, value: &Value) -> Result<Vec<String>> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(|item| word(key, item)).collect()
}

fn urls(key: &str, value: &Value) -> Result<Vec<String>> {
    let check = |url: &String| match url.trim() {
        url if url.contains("://") => Ok(url.to_owned()),
        _ => Err(Error::input(format!("the mirror `{key}` needs a URL, not `{url}`"))
            .with_hint("start it with https://, http:// or file://")),
    };
    list(key, value)?.iter().map(check).collect()
}

fn table<T>(
    key: &str,
    value: &Value,
    read: fn(&str, &Value) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    let table = value.as_table().ok_or_else(|| {
        Error::input(format!("`{key}` takes a table, not this {}", value.type_str()))
            .with_hint(format!("write `[{key}]`, and below it lines of `name = \"value\"`"))
    })?;
    let entry = |(name, value): (&String, &Value)| match name.as_str() {
        // In TOML a line added at the end of the file belongs to the last table.
        "extra_gfx" | "gfx" | "sm" => {
            Err(Error::input(format!("`{name}` stands inside `[{key}]`"))
                .with_hint("move it above the first table"))
        }
        _ => Ok((name.clone(), read(name, value)?)),
    };
    table.iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<File> {
        File::parse(text, "hbuild.toml", Scope::Workspace)
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let text = "gfx = \"GFX1300; gfx90a\"\nextra_gfx = [\"gfx1300\"]\nsm = [90, \"sm_80\"]\n\
            [defines]\nlevel = 3\n[mirrors]\ndebian = \"http://mirror.test/debian\"\n";
        let file = parse(text).unwrap();
        assert_eq!(file.gfx, ["gfx1300", "gfx90a"]);
        assert_eq!(file.sm, ["80", "90"]);
        assert_eq!(file.defines["level"], "3");
        assert_eq!(file.mirrors["debian"], ["http://mirror.test/debian"]);
        assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), file);
    }

    #[test]
    fn mistakes_name_their_line_and_a_fix() {
        for (text, message, hint) in [
            ("\n[mirors]\n", "hbuild.toml:2: unknown key `mirors`", "`mirrors`"),
            ("\n\ngfx = gfx90a\n", "hbuild.toml:3: ", "TOML"),
            ("gfx = [\"gfx9a0\"]", "hbuild.toml:1: unknown GPU target", "extra_gfx"),
            ("[defines]\nversion = 1.10", "`version` takes a string", "quotes"),
            ("[defines]\ngfx = \"gfx90a\"", "stands inside `[defines]`", "above"),
            ("[mirrors]\ndebian = \"/srv\"", "needs a URL", "file://"),
            ("[remote]\ntrusted_keys = []", "unknown key `trusted_keys`", "`trusted-keys`"),
            ("[remote]\ntoken = 'x'", "unknown key `token` in `[remote]`", "HBUILD_TOKEN"),
            ("remote = 'grpc://cache'", "takes a table", "[remote]"),
            ("defines = 1", "takes a table", "[defines]"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.message.contains(message), "{error}");
            assert!(error.hint.as_ref().unwrap().contains(hint), "{error:?}");
        }
    }
}
