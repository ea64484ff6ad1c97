//! Reads `hbuild.toml` and the user's `config.toml`. Every mistake is reported with its line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hbuild_core::{Error, Result, suggest};
use toml::{Spanned, Value};

use super::{gpu, in_home, values};
use crate::workspace::MARKER;

/// Whose file it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// It may be a stranger's, so it has no say over the store.
    Workspace,
    User,
}

/// What one file, the environment or the flags say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layer {
    pub gfx: Option<Vec<String>>,
    pub sm: Option<Vec<String>>,
    pub extra_gfx: Vec<String>,
    pub defines: BTreeMap<String, String>,
    pub mirrors: BTreeMap<String, Vec<String>>,
    pub remote: RemoteTable,
    pub jobs: Option<usize>,
    pub memory: Option<u64>,
    pub keep_going: Option<bool>,
    pub offline: Option<bool>,
    pub mirrors_only: Option<bool>,
    pub store: Option<PathBuf>,
    /// The inner `None` is `off`.
    pub max_size: Option<Option<u64>>,
    pub max_age: Option<Duration>,
}

/// The `[remote]` table of a file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RemoteTable {
    pub url: Option<String>,
    pub read_only: Option<bool>,
    pub ca: Option<PathBuf>,
    /// This and `key` are only in the user's file.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub timeout: Option<Duration>,
    pub trusted_keys: Option<Vec<String>>,
}

/// In the order in which they are read: `gfx` depends on `extra_gfx`.
const KEYS: [&str; 14] = [
    "extra_gfx",
    "gfx",
    "sm",
    "jobs",
    "memory",
    "keep-going",
    "offline",
    "mirrors-only",
    "store",
    "max-size",
    "max-age",
    "defines",
    "mirrors",
    "remote",
];
const REMOTE_KEYS: [&str; 7] = ["url", "read-only", "ca", "cert", "key", "timeout", "trusted-keys"];

impl Layer {
    /// `extra_gfx` are the processors that another file has declared.
    pub fn read(path: &Path, scope: Scope, extra_gfx: &[String]) -> Result<Self> {
        let text = fs_err::read_to_string(path).map_err(|cause| {
            Error::input(cause.to_string()).with_hint("it must be a readable file, saved as UTF-8")
        })?;
        let mut layer = Self::parse(&text, &path.display().to_string(), scope, extra_gfx)?;
        let folder = path.parent().unwrap_or(path);
        let RemoteTable { ca, cert, key, .. } = &mut layer.remote;
        for path in [&mut layer.store, ca, cert, key].into_iter().flatten() {
            *path = folder.join(&*path);
        }
        Ok(layer)
    }

    fn parse(text: &str, name: &str, scope: Scope, extra_gfx: &[String]) -> Result<Self> {
        // TOML would keep the carriage returns in a string of several lines.
        let text =
            &hbuild_core::text::from_file(text.as_bytes()).unwrap_or(text).replace("\r\n", "\n");
        let line_at = |offset: usize| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            (line, text.lines().nth(line).unwrap_or_default())
        };
        let locate = |error: Error, offset: usize| {
            let (line, excerpt) = line_at(offset);
            let error = error.context(format!("{name}:{}", line + 1));
            // Such a line may hold a secret that was put here by mistake.
            let signs = ["token", "signing", "@", "login", "password", "header", "secret", "-----"];
            if signs.iter().any(|sign| excerpt.to_lowercase().contains(sign)) {
                return error;
            }
            error.with_output(format!("{} | {excerpt:.200}", line + 1))
        };
        let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|cause| {
            let offset = cause.span().map_or(0, |span| span.start);
            // Text copied from a web page often has one, and it looks like any other.
            let hint = match line_at(offset).1.contains('\u{a0}') {
                true => "this line has a no-break space; type a plain one",
                false => "the file is TOML, with lines such as `gfx = [\"gfx90a\"]`",
            };
            locate(Error::input(cause.message().trim_end()).with_hint(hint), offset)
        })?;
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| KEYS.iter().position(|known| known == key.get_ref()));
        let mut file = Self::default();
        for (key, value) in entries {
            file.set(key.get_ref(), value, scope, extra_gfx)
                .map_err(|error| locate(error, key.span().start))?;
        }
        Ok(file)
    }

    fn set(&mut self, key: &str, value: &Value, scope: Scope, extra_gfx: &[String]) -> Result<()> {
        match (key, scope) {
            // hbuild trusts and signs what a store holds, and empties its scratch folders.
            ("store" | "max-size" | "max-age", Scope::Workspace) => {
                let hint = format!(
                    "a checkout has no say over your store; use `--{key}`, the environment or \
                     ~/.config/hbuild/config.toml"
                );
                return Err(Error::input(format!("a workspace cannot set `{key}`")).with_hint(hint));
            }
            ("defines", Scope::User) => {
                return Err(Error::input("`defines` belong to one workspace's recipes")
                    .with_hint(format!("move them to its {MARKER}, or pass `-D NAME=VALUE`")));
            }
            ("extra_gfx", _) => self.extra_gfx = gpu::new_gfx_list(&list(key, value)?)?,
            ("gfx", _) => {
                let extra = [&self.extra_gfx, extra_gfx].concat();
                self.gfx = Some(gpu::gfx_list(&list(key, value)?, &extra)?);
            }
            ("sm", _) => self.sm = Some(gpu::sm_list(&list(key, value)?)?),
            ("defines", _) => self.defines = table(key, value, word)?,
            ("remote", _) => self.remote = remote(value, scope)?,
            ("mirrors", _) => self.mirrors = table(key, value, urls)?,
            ("store", _) => match word(key, value)? {
                path if path.trim().is_empty() => {
                    return Err(Error::input("`store` names no folder"));
                }
                path => self.store = Some(in_home(&path)),
            },
            _ if KEYS.contains(&key) => {
                self.set_plain(key, &word(key, value)?).map_err(about(key))?
            }
            _ => {
                let hint = match (suggest(key, KEYS), suggest(key, REMOTE_KEYS)) {
                    (Some(known), _) => format!("did you mean `{known}`?"),
                    (_, Some(known)) => format!("did you mean `{known}`, below `[remote]`?"),
                    _ => format!("the keys are {}", KEYS.join(", ")),
                };
                return Err(Error::input(format!("unknown key `{key}`")).with_hint(hint));
            }
        }
        Ok(())
    }

    /// Makes a setting that is one word, in a file or a variable.
    pub fn set_plain(&mut self, key: &str, text: &str) -> Result<(), &'static str> {
        match key {
            "jobs" => self.jobs = Some(values::jobs(text)?),
            "memory" => self.memory = Some(values::size(text)?),
            "keep-going" => self.keep_going = Some(values::truth(text)?),
            "offline" => self.offline = Some(values::truth(text)?),
            "mirrors-only" => self.mirrors_only = Some(values::truth(text)?),
            "max-size" => self.max_size = Some(values::size_or_off(text)?),
            "max-age" => self.max_age = Some(values::age(text)?),
            _ => return Err("this setting takes more than a word"),
        }
        Ok(())
    }
}

fn about(key: &str) -> impl Fn(&str) -> Error {
    move |why| Error::input(format!("`{key}`: {why}"))
}

fn remote(value: &Value, scope: Scope) -> Result<RemoteTable> {
    let mut remote = RemoteTable::default();
    for (key, value) in &table("remote", value, |_, value| Ok(value.clone()))? {
        let text = || word(key, value);
        match key.as_str() {
            "url" => remote.url = Some(text()?),
            "read-only" => remote.read_only = Some(values::truth(&text()?).map_err(about(key))?),
            "ca" => remote.ca = Some(in_home(&text()?)),
            "cert" | "key" if scope == Scope::Workspace => {
                return Err(Error::input(format!("a workspace cannot set `{key}`")).with_hint(
                    format!(
                        "a checkout has no say over your credentials; use `--remote-{key}`, the \
                     environment or ~/.config/hbuild/config.toml"
                    ),
                ));
            }
            "cert" => remote.cert = Some(in_home(&text()?)),
            "key" => remote.key = Some(in_home(&text()?)),
            "timeout" => remote.timeout = Some(values::seconds(&text()?).map_err(about(key))?),
            "trusted-keys" => remote.trusted_keys = Some(list(key, value)?),
            _ => {
                let hint = match suggest(key, REMOTE_KEYS) {
                    Some(known) => format!("did you mean `{known}`?"),
                    None => format!(
                        "the keys are {}; secrets go in HBUILD_TOKEN, HBUILD_REMOTE_LOGIN, \
                         HBUILD_REMOTE_HEADERS and HBUILD_SIGNING_KEY",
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
    // In TOML, a `gfx = ...` that is added at the end of the file lands in the last table. So a build
    // option or a mirror may not be called `gfx`, `sm` or `extra_gfx`.
    let is_misplaced = |name: &str, value: &Value| match key {
        "remote" => KEYS.contains(&name),
        "mirrors" if !value.to_string().contains("://") => KEYS.contains(&name),
        _ => KEYS[..3].contains(&name),
    };
    let entry = |(name, value): (&String, &Value)| match is_misplaced(name, value) {
        true => Err(Error::input(format!("`{name}` stands inside `[{key}]`"))
            .with_hint("move it above the first table")),
        false => Ok((name.clone(), read(name, value)?)),
    };
    table.iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Layer> {
        Layer::parse(text, "hbuild.toml", Scope::Workspace, &[])
    }

    #[test]
    fn a_file_from_windows_reads_the_same() {
        let text = "gfx = \"GFX1300; gfx90a\"\nextra_gfx = [\"gfx1300\"]\nsm = [90, \"sm_80\"]\n\
            [defines]\nlevel = 3\n[mirrors]\ndebian = \"http://mirror.test/debian\"\n";
        let file = parse(text).unwrap();
        assert_eq!(file.gfx.as_ref().unwrap(), &["gfx1300", "gfx90a"]);
        assert_eq!(file.sm.as_ref().unwrap(), &["80", "90"]);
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
            ("[remote]\ncert = 'me.pem'", "a workspace cannot set `cert`", "--remote-cert"),
            ("remote = 'grpc://cache'", "takes a table", "[remote]"),
            ("keep_going = true", "unknown key `keep_going`", "`keep-going`"),
            ("url = 'grpc://cache'", "unknown key `url`", "below `[remote]`"),
            ("[mirrors]\njobs = 4", "`jobs` stands inside `[mirrors]`", "above"),
            ("store = 'cache'", "a workspace cannot set `store`", "--store"),
            ("jobs =\u{a0}2", "hbuild.toml:1: ", "no-break space"),
            ("defines = 1", "takes a table", "[defines]"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.message.contains(message), "{error}");
            assert!(error.hint.as_ref().unwrap().contains(hint), "{error:?}");
        }
    }
}
