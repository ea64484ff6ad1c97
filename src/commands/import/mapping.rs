//! What stands in for each of Arch's packages: Debian's, a GPU toolkit, or another recipe.

use std::collections::{BTreeMap, BTreeSet};

use hbuild_core::{Error, Result};
use hbuild_starlark_rules::Pkgbuild;
use hbuild_toolchains::Srcinfo;

use crate::host;
use crate::workspace::Workspace;

/// The table's file, in the user's settings and at a workspace's root.
pub const FILE: &str = "arch-packages.toml";
const STANDARD: &str = include_str!("arch-packages.toml");

/// The users' entries win over the workspace's recipes, and those over the standard entries.
pub struct Table {
    standard: BTreeMap<String, Vec<String>>,
    own: BTreeMap<String, Vec<String>>,
}

/// What a PKGBUILD depends on.
#[derive(Default)]
pub struct Needs {
    pub packages: BTreeSet<String>,
    pub recipes: BTreeSet<String>,
    pub rocm: bool,
    pub cuda: bool,
    pub unknown: BTreeSet<String>,
}

impl Needs {
    /// nvcc cannot use the host compiler that comes with 7.2.
    pub fn rocm_version(&self) -> &'static str {
        match (self.rocm, self.cuda) {
            (false, _) => "",
            (true, false) => "7.2",
            (true, true) => "5.7",
        }
    }
}

impl Table {
    pub fn load(workspace: Option<&Workspace>) -> Result<Self> {
        let mut table = Self { standard: parse(STANDARD)?, own: BTreeMap::new() };
        let folders =
            [host::xdg_folder("XDG_CONFIG_HOME", ".config"), workspace.map(|it| it.root.clone())];
        for path in folders.into_iter().flatten().map(|it| it.join(FILE)).filter(|it| it.is_file())
        {
            let text =
                fs_err::read_to_string(&path).map_err(|cause| Error::input(cause.to_string()))?;
            table.own.extend(parse(&text).map_err(|error| error.context(path.display()))?);
        }
        Ok(table)
    }

    pub fn add_recipes(&mut self, recipes: &[Pkgbuild]) {
        for Pkgbuild { label, provides, .. } in recipes {
            for name in provides.iter().map(String::as_str).chain([label.name()]) {
                self.standard.insert(name.to_owned(), vec![label.to_string()]);
            }
        }
    }

    pub fn needs(&self, info: &Srcinfo) -> Needs {
        let (mut needs, own) = (Needs::default(), provided(info));
        let wanted =
            ["depends", "makedepends", "checkdepends"].into_iter().flat_map(|it| info.values(it));
        for name in wanted.map(without_version).filter(|name| !own.contains(*name)) {
            // A library by its soname comes with a package that is listed too.
            let Some(words) = self.own.get(name).or(self.standard.get(name)) else {
                needs.unknown.extend((!name.ends_with(".so")).then(|| name.to_owned()));
                continue;
            };
            for word in words {
                match word.as_str() {
                    "@rocm" => needs.rocm = true,
                    "@cuda" => needs.cuda = true,
                    _ if word.starts_with("//") => _ = needs.recipes.insert(word.clone()),
                    _ => _ = needs.packages.insert(word.clone()),
                }
            }
        }
        needs
    }
}

/// The names by which others can depend on a PKGBUILD.
pub fn provided(info: &Srcinfo) -> BTreeSet<String> {
    let names = info.values("pkgname").chain(info.values("provides")).map(without_version);
    names.filter(|name| !name.ends_with(".so")).map(str::to_owned).collect()
}

fn without_version(relation: &str) -> &str {
    relation.split(['<', '=', '>']).next().unwrap_or(relation)
}

fn parse(text: &str) -> Result<BTreeMap<String, Vec<String>>> {
    toml::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause: toml::de::Error| {
        let before = text.bytes().take(cause.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        Error::input(format!("line {line}: {}", cause.message())).with_hint(
            "each line is like `boost = [\"libboost-dev\"]`; quote a name that has a dot or a plus",
        )
    })
}
