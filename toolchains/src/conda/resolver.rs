//! Turns requests into pins, fetching each index once however many requests use it.
//!
//! The answer follows from the request and the channels alone, never from the machine that asks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use hbuild_core::{Error, Listener, Result, suggest};
use rattler_conda_types::package::BuildString;
use rattler_conda_types::{GenericVirtualPackage, PackageName, PackageRecord, RepoDataRecord};
use rattler_solve::resolvo::Solver;
use rattler_solve::{SolveError, SolverImpl, SolverTask};

use super::CondaRequest;
use super::index::Index;
use crate::Fetcher;
use crate::apt::fits;
use crate::lock::{LockedSource, Pin};
use crate::net::{Channel, Monitor};

/// What packages may assume of the system beneath them: RHEL 9, Ubuntu 22.04 or anything later.
const SYSTEM: [(&str, &str); 4] =
    [("__archspec", "1"), ("__glibc", "2.34"), ("__linux", "5.14"), ("__unix", "0")];
const SOLVE_TIMEOUT: Duration = Duration::from_secs(300);

/// The indexes of one channel, each with its folder.
type Indexes = Vec<(&'static str, Arc<Index>)>;

pub struct Resolver<'a> {
    fetcher: &'a Fetcher,
    monitor: Monitor<'a>,
    indexes: BTreeMap<(String, &'static str), Arc<Index>>,
}

impl<'a> Resolver<'a> {
    pub fn new(fetcher: &'a Fetcher, listener: &'a dyn Listener) -> Self {
        let monitor = Monitor::outside_build(listener);
        Self { fetcher, monitor, indexes: BTreeMap::new() }
    }

    /// The pins of each channel of `request`. Files in `kept` are preferred to newer ones.
    pub fn resolve(
        &mut self,
        request: &CondaRequest,
        kept: &BTreeSet<[u8; 32]>,
    ) -> Result<Vec<LockedSource>> {
        let channels = request.parsed_channels()?;
        let subdir = request.subdir()?;
        let indexes = channels.iter().map(|channel| self.load(channel, subdir));
        let indexes = indexes.collect::<Result<Vec<_>>>()?;
        let offers = self.gather(request, &indexes)?;

        let records = || offers.values().flat_map(|(_, records)| records);
        let is_kept =
            |record: &&RepoDataRecord| pin(record).is_some_and(|pin| kept.contains(&pin.sha256));
        let task = SolverTask {
            specs: request.specs()?,
            locked_packages: records().filter(is_kept).collect(),
            virtual_packages: system(&request.architecture),
            timeout: Some(SOLVE_TIMEOUT),
            ..SolverTask::from_iter([records()])
        };
        let mut chosen = Solver.solve(task).map_err(|cause| unsolvable(cause, subdir))?.records;
        chosen.sort_by(|a, b| a.package_record.name.cmp(&b.package_record.name));

        let source = |(position, channel): (usize, &Channel)| {
            let is_here = |pin: &Pin| offers.get(&pin.name).is_some_and(|(at, _)| *at == position);
            LockedSource {
                repository: channel.to_string(),
                suite: String::new(),
                date: None,
                packages: chosen.iter().filter_map(pin).filter(is_here).collect(),
            }
        };
        Ok(channels.iter().enumerate().map(source).collect())
    }

    /// A channel may lack either of its two indexes, but not both.
    pub(super) fn load(&mut self, channel: &Channel, subdir: &'static str) -> Result<Indexes> {
        let mut found = Vec::new();
        let mut may_lack = true;
        for subdir in [subdir, "noarch"] {
            let key = (channel.to_string(), subdir);
            if !self.indexes.contains_key(&key) {
                match Index::fetch(self.fetcher, channel, subdir, self.monitor)? {
                    Ok(index) => _ = self.indexes.insert(key.clone(), Arc::new(index)),
                    Err(failures) if failures.is_gone() && may_lack => may_lack = false,
                    Err(failures) => {
                        return Err(failures.into_error(format_args!(
                            "cannot read the index of the conda channel {channel}"
                        )));
                    }
                }
            }
            found.extend(self.indexes.get(&key).map(|index| (subdir, index.clone())));
        }
        Ok(found)
    }

    /// For each name that the request could lead to, the first channel that has it and its records.
    fn gather(
        &self,
        request: &CondaRequest,
        channels: &[Indexes],
    ) -> Result<BTreeMap<String, (usize, Vec<RepoDataRecord>)>> {
        let name_of =
            |spec: &str| PackageName::normalized_name_from_matchspec_str(spec).into_owned();
        let is_excluded =
            |name: &str| request.exclude.iter().any(|pattern| fits(pattern.trim(), name));
        let wanted: Vec<_> = request.specs()?.iter().map(|spec| spec.name.to_string()).collect();
        let mut offers = BTreeMap::new();
        let mut queue = wanted.clone();
        let mut seen: BTreeSet<_> = wanted.iter().cloned().collect();
        while let Some(name) = queue.pop() {
            for (position, indexes) in channels.iter().enumerate() {
                let mut records = self.records(indexes, &name)?;
                for record in &mut records {
                    let depends = &mut record.package_record.depends;
                    depends.retain(|spec| !is_excluded(&name_of(spec)));
                    let names = depends.iter().map(|spec| name_of(spec));
                    queue.extend(names.filter(|name| seen.insert(name.clone())));
                }
                if !records.is_empty() {
                    offers.insert(name, (position, records));
                    break;
                }
            }
        }
        let is_missing = |name: &&String| !offers.contains_key(*name) && !name.starts_with("__");
        let Some(missing) = wanted.iter().find(is_missing) else { return Ok(offers) };
        let known = channels.iter().flatten().flat_map(|(_, index)| index.names());
        let hint = match suggest(missing, known) {
            Some(meant) if meant != missing => format!("did you mean `{meant}`?"),
            _ => "check the name, the channels, and that they serve this architecture".to_owned(),
        };
        let subdir = request.subdir()?;
        Err(Error::input(format!("no channel has the conda package `{missing}` for {subdir}"))
            .with_hint(hint))
    }

    /// The files of `name` that can be pinned, which takes a sha256 and a size.
    fn records(&self, indexes: &Indexes, name: &str) -> Result<Vec<RepoDataRecord>> {
        let warn = |message: String| self.monitor.listener.warn(&message);
        let mut records = Vec::new();
        for (subdir, index) in indexes {
            for (file, record) in index.files(name)? {
                // The solver tells records apart by their URLs, but fetches nothing.
                match (record, file.parse(), format!("file:///{subdir}/{file}").parse()) {
                    (Ok(record), Ok(identifier), Ok(url)) => {
                        let package_record =
                            PackageRecord { subdir: (*subdir).to_owned(), ..record };
                        let channel = None;
                        records.push(RepoDataRecord { package_record, identifier, url, channel });
                    }
                    (Err(cause), ..) => warn(format!("the record of {file} is ignored: {cause}")),
                    _ => {}
                }
            }
        }
        records.retain(|record| pin(record).is_some_and(|pin| pin.name == name));
        // Of two builds with one name, the architecture's own is kept.
        let mut files = BTreeSet::new();
        records.retain(|record| files.insert(record.identifier.to_file_name()));
        Ok(records)
    }
}

fn pin(record: &RepoDataRecord) -> Option<Pin> {
    let package = &record.package_record;
    Some(Pin {
        name: package.name.as_normalized().to_owned(),
        version: package.version.to_string(),
        path: format!("{}/{}", package.subdir, record.identifier.to_file_name()),
        size: package.size?,
        sha256: package.sha256?.into(),
    })
}

fn system(architecture: &str) -> Vec<GenericVirtualPackage> {
    let package = |(name, version): (&str, &str)| {
        let build = if name == "__archspec" { architecture } else { "0" };
        Some(GenericVirtualPackage {
            name: PackageName::new_unchecked(name),
            version: version.parse().ok()?,
            build_string: BuildString::new_unchecked(build),
        })
    };
    SYSTEM.into_iter().filter_map(package).collect()
}

fn unsolvable(cause: SolveError, subdir: &str) -> Error {
    let why = match cause {
        SolveError::Unsolvable(lines) => lines.join("\n"),
        SolveError::Cancelled => format!("no answer was found in {SOLVE_TIMEOUT:?}"),
        other => other.to_string(),
    };
    Error::input(format!("the conda packages cannot be installed together on {subdir}"))
        .with_output(why.trim_end())
        .with_hint("change a version, or name a dependency that is not needed in `exclude`")
}
