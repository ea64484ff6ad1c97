//! What a package was built from, as an in-toto statement with SLSA provenance.
//!
//! It holds nothing of the machine, the time or the cache, so it is as reproducible as its package.
//! Released versions read it: it may gain fields, and any other change needs a new [`BUILD_TYPE`].

mod envelope;
mod files;
mod recipe;
mod resources;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use hbuild_core::action::BEHAVIOUR_VERSION;
use hbuild_core::{Error, Result, SecretKey};
pub use hbuild_starlark_rules::{PreludeFile, Seen};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

pub use self::envelope::Attestation;
pub use self::files::Files;
pub use self::recipe::Recipe;
pub use self::resources::{Materials, Resource};

/// What follows a package's name in that of its provenance.
pub const SUFFIX: &str = ".intoto.json";
/// Says how the parameters are to be read.
pub const BUILD_TYPE: &str = "urn:hbuild:release:1";
const STATEMENT: &str = "https://in-toto.io/Statement/v1";
const SLSA: &str = "https://slsa.dev/provenance/v1";
const VERDICT: &str = "urn:hbuild:verdict:1";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const MAX_SIZE: u64 = 512 << 20;

/// The provenance of one package.
#[derive(Clone, Debug)]
pub struct Provenance {
    /// The package, or the files in it if it is a folder.
    pub subjects: Vec<Resource>,
    /// How to build it.
    pub recipe: Recipe,
    /// The standard rules of the hbuild that built it.
    pub prelude: Vec<PreludeFile>,
    /// The pins, for other tools to read. A rebuild takes them from the recipe, and compares.
    pub pins: Vec<Resource>,
    /// The output of each action, after those that it needs.
    pub steps: Vec<Resource>,
    /// The hbuild that built it.
    pub maker: Maker,
}

/// A release of hbuild.
#[derive(Clone, Debug)]
pub struct Maker {
    /// Such as `0.1.0`.
    pub version: String,
    /// Its `BEHAVIOUR_VERSION`.
    pub behaviour: u32,
}

impl Maker {
    /// The one that is running.
    pub fn this() -> Self {
        Self { version: VERSION.to_owned(), behaviour: BEHAVIOUR_VERSION }
    }

    /// Why only that release can judge its packages, if its behaviour is not this one's.
    pub fn mismatch(&self) -> Option<Error> {
        let Self { version, behaviour } = self;
        let why = format!(
            "it has behaviour version {behaviour}, and hbuild {VERSION} has {BEHAVIOUR_VERSION}"
        );
        (*behaviour != BEHAVIOUR_VERSION).then(|| needs(version, &why))
    }
}

fn needs(version: &str, why: &str) -> Error {
    Error::host(format!("this package needs hbuild {version}, which built it: {why}"))
        .with_hint(format!("install hbuild {version}, and run that"))
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement<P> {
    #[serde(rename = "_type")]
    kind: String,
    subject: Vec<Resource>,
    predicate_type: String,
    predicate: P,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Slsa<External, Internal> {
    build_definition: Definition<External, Internal>,
    run_details: Details,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Definition<External, Internal> {
    build_type: String,
    external_parameters: External,
    internal_parameters: Internal,
    resolved_dependencies: Vec<Resource>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Builtins {
    behaviour_version: u32,
    prelude: Vec<PreludeFile>,
}

#[derive(Serialize, Deserialize)]
struct Details {
    builder: Builder,
    byproducts: Vec<Resource>,
}

#[derive(Serialize, Deserialize)]
struct Builder {
    id: String,
    version: BTreeMap<String, String>,
}

impl Builder {
    fn new(version: &str) -> Self {
        let version = [("hbuild".to_owned(), version.to_owned())].into();
        Self { id: "urn:hbuild:builder".to_owned(), version }
    }
}

impl Provenance {
    /// The text of its file.
    pub fn to_json(self, key: Option<&SecretKey>) -> String {
        let build_definition = Definition {
            build_type: BUILD_TYPE.to_owned(),
            external_parameters: self.recipe,
            internal_parameters: Builtins {
                behaviour_version: self.maker.behaviour,
                prelude: self.prelude,
            },
            resolved_dependencies: self.pins,
        };
        let run_details =
            Details { builder: Builder::new(&self.maker.version), byproducts: self.steps };
        statement(self.subjects, SLSA, Slsa { build_definition, run_details }, key)
    }

    /// The name that the package was released under.
    pub fn package(&self) -> &str {
        self.subjects.first().and_then(|first| first.name.split('/').next()).unwrap_or_default()
    }
}

impl Attestation {
    /// Reads a file of provenance.
    pub fn read(path: &Path) -> Result<Self> {
        if !path.is_file() {
            let hint = "copy that file along with the package, or name it with `--provenance`";
            let message = format!("there is no provenance at {}", path.display());
            return Err(Error::input(message).with_hint(hint));
        }
        let file = fs_err::File::open(path).map_err(|cause| Error::input(cause.to_string()))?;
        if file.metadata()?.len() > MAX_SIZE {
            return Err(malformed(format_args!("it is larger than {} MiB", MAX_SIZE >> 20)));
        }
        let mut bytes = Vec::new();
        file.take(MAX_SIZE).read_to_end(&mut bytes)?;
        bytes.drain(..if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 });
        Ok(Self::new(bytes))
    }

    /// What it says, unless a later behaviour or format of hbuild made it.
    pub fn open(&self) -> Result<Provenance> {
        let outline: Statement<Slsa<IgnoredAny, IgnoredAny>> = self.parse()?;
        let Slsa { build_definition, run_details } = outline.predicate;
        let Some(version) = run_details.builder.version.get("hbuild") else {
            return Err(malformed("hbuild did not write it"));
        };
        if build_definition.build_type != BUILD_TYPE {
            let kind = build_definition.build_type;
            let why = format!("hbuild {VERSION} does not know the build type {kind}");
            return Err(needs(version, &why));
        }
        let whole: Statement<Slsa<Recipe, Builtins>> = self.parse()?;
        let Definition { external_parameters, internal_parameters, resolved_dependencies, .. } =
            whole.predicate.build_definition;
        let Builtins { behaviour_version, prelude } = internal_parameters;
        let maker = Maker { version: version.clone(), behaviour: behaviour_version };
        let is_known = (1..=BEHAVIOUR_VERSION).contains(&maker.behaviour);
        if let Some(error) = maker.mismatch().filter(|_| !is_known) {
            return Err(error);
        }
        Ok(Provenance {
            subjects: whole.subject,
            recipe: external_parameters,
            prelude,
            pins: resolved_dependencies,
            steps: run_details.byproducts,
            maker,
        })
    }

    fn parse<P: DeserializeOwned>(&self) -> Result<Statement<P>> {
        let statement: Statement<P> = serde_json::from_slice(&self.statement).map_err(malformed)?;
        match (statement.kind.as_str(), statement.predicate_type.as_str()) {
            (STATEMENT, SLSA) if !statement.subject.is_empty() => Ok(statement),
            _ => Err(malformed("it is not SLSA provenance of a package")),
        }
    }
}

/// What came of a rebuild.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RebuildVerdict {
    /// The files of the package that was checked.
    #[serde(skip)]
    pub given: Vec<Resource>,
    /// Whether it gave the package, its dependencies and its bill of materials, bit for bit.
    pub identical: bool,
    /// What it gave.
    pub rebuilt: Vec<Resource>,
    /// The SHA-256 of the statement that it followed.
    pub provenance: String,
    /// The key that signed that statement, if it was checked.
    pub signer: Option<String>,
    /// Whether the recipe was that of a checkout which the verifier trusts.
    pub against_checkout: bool,
}

impl RebuildVerdict {
    /// The text of an attestation of it.
    pub fn to_json(&self, key: &SecretKey) -> String {
        #[derive(Serialize)]
        struct Predicate<'a> {
            verifier: Builder,
            #[serde(flatten)]
            verdict: &'a RebuildVerdict,
        }
        let predicate = Predicate { verifier: Builder::new(VERSION), verdict: self };
        statement(self.given.clone(), VERDICT, predicate, Some(key))
    }
}

fn statement(
    subject: Vec<Resource>,
    predicate_type: &str,
    predicate: impl Serialize,
    key: Option<&SecretKey>,
) -> String {
    let kind = STATEMENT.to_owned();
    let predicate_type = predicate_type.to_owned();
    envelope::sign(json(&Statement { kind, subject, predicate_type, predicate }), key)
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("every key is text") + "\n"
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the provenance: {why}"))
        .with_hint(format!("get the {SUFFIX} file that was released with the package"))
}
