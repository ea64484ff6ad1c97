//! The files of CUDA's packages. A channel has no list of files, but each `.conda` archive has its own
//! in a small member, which is read by range requests. The libraries themselves are not downloaded.

use std::collections::BTreeSet;
use std::io::{self, Read, Seek, SeekFrom};

use hbuild_core::{Error, Listener, Result};
use rattler_conda_types::package::{PackageFile, PathsJson};
use rattler_conda_types::{MatchSpec, PackageRecord, ParseStrictness, Version};

use super::{CondaRequest, Resolver};
use crate::apt::fits;
use crate::archive::{decompress, head};
use crate::file_lists::{FileList, Listed, is_sought};
use crate::net::{Channel, Monitor, Place};
use crate::{Fetcher, workers};

/// The names of NVIDIA's packages. Only those that depend on `cuda-version` count.
const NVIDIA: [&str; 10] = [
    "cuda-*",
    "cudnn",
    "cusparselt",
    "cutensor",
    "cutlass",
    "libcu*",
    "libmathdx*",
    "libnpp*",
    "libnv*",
    "nccl",
];
const CUDA_VERSION: &str = "cuda-version";
/// How much one request reads. A smaller archive is read whole, so its server need not know ranges.
const WINDOW: u64 = 512 << 10;
const MAX_INFO: u64 = 64 << 20;

/// The version of CUDA that `request` asks for, as `cuda-version=13.0` does.
pub fn cuda_version(request: &CondaRequest) -> Option<String> {
    let rest = request.packages.iter().find_map(|it| it.strip_prefix(CUDA_VERSION))?;
    let version = rest.trim_start_matches([' ', '=']).trim_end_matches(['.', '*']);
    version.parse::<Version>().is_ok().then(|| version.to_owned())
}

/// The build of a package whose files are listed.
struct Build<'a> {
    name: String,
    channel: &'a Channel,
    /// In the channel.
    path: String,
    size: u64,
    other_cuda: Option<String>,
}

/// The files of NVIDIA's packages in the channels of `request`, by the newest build of each for CUDA
/// `version`.
pub fn cuda_file_list(
    fetcher: &Fetcher,
    request: &CondaRequest,
    version: &str,
    listener: &dyn Listener,
) -> Result<FileList> {
    let version: Version =
        version.parse().map_err(|_| Error::input("CUDA's version is not valid"))?;
    let channels = request.parsed_channels()?;
    let subdir = request.subdir()?;
    let mut resolver = Resolver::new(fetcher, listener);
    let mut builds = Vec::<Build>::new();
    for channel in &channels {
        let indexes = resolver.load(channel, subdir)?;
        let mut names = BTreeSet::from_iter(indexes.iter().flat_map(|(_, index)| index.names()));
        // Those of other systems, such as cuda-cccl_win-64, are in `noarch` too.
        names.retain(|name| name.split_once('_').is_none_or(|(_, system)| system == subdir));
        names.retain(|name| NVIDIA.iter().any(|pattern| fits(pattern, name)));
        names.retain(|name| builds.iter().all(|build| build.name != *name));
        for name in names {
            let mut records = Vec::new();
            for (subdir, index) in &indexes {
                let files = index.files(name)?.into_iter().filter(|(it, _)| it.ends_with(".conda"));
                records.extend(
                    files.filter_map(|(file, it)| Some((format!("{subdir}/{file}"), it.ok()?))),
                );
            }
            builds.extend(newest(records, &version, channel));
        }
    }
    let monitor = Monitor::outside_build(listener);
    let files = workers::map(&builds, |_| 0, |build| paths(fetcher, build, monitor))?;
    let mut list = FileList::default();
    for (build, paths) in builds.iter().zip(files) {
        paths.iter().filter(|it| is_sought(it)).for_each(|path| list.add_file(path, &build.name));
        // cuda-cccl has no files, and depends on cuda-cccl_linux-64.
        let is_offered =
            |plain: &&str| builds.iter().any(|it| it.name == *plain && it.other_cuda.is_none());
        let plain = build.name.split_once('_').map(|(plain, _)| plain).filter(is_offered);
        let listed = Listed {
            plain_name: plain.map(str::to_owned),
            other_cuda: build.other_cuda.clone(),
            proof: None,
        };
        list.add_package(&build.name, &listed);
    }
    Ok(list)
}

/// The newest of `records` that suits CUDA `version`, or else the newest of all.
fn newest<'a>(
    records: Vec<(String, PackageRecord)>,
    version: &Version,
    channel: &'a Channel,
) -> Option<Build<'a>> {
    let judged = records.into_iter().filter_map(|(path, record)| {
        let spec = record.depends.iter().find(|it| it.split(' ').next() == Some(CUDA_VERSION))?;
        let wanted = MatchSpec::from_str(spec, ParseStrictness::Lenient).ok()?.version;
        // Of a range such as `>=13.2,<13.3.0a0`, the start is what a user would write.
        let start = |range: String| {
            Some(range.split([',', '*']).next()?.trim_matches(['>', '=', '.']).to_owned())
        };
        let other_cuda =
            wanted.filter(|it| !it.matches(version)).and_then(|it| start(it.to_string()));
        Some((other_cuda, path, record))
    });
    let (other_cuda, path, record) = judged.max_by_key(|(other, _, record)| {
        (other.is_none(), record.version.clone(), record.build_number)
    })?;
    let name = record.name.as_normalized().to_owned();
    Some(Build { name, channel, path, size: record.size?, other_cuda })
}

/// What `build` installs. A mirror may lack its archive or refuse ranges, and it is then left out.
fn paths(fetcher: &Fetcher, build: &Build, monitor: Monitor<'_>) -> Result<Vec<String>> {
    let places = fetcher.channel_places(build.channel, std::slice::from_ref(&build.path))?;
    let window = Window::default();
    let mut file = RemoteFile {
        fetcher,
        places,
        monitor,
        size: build.size,
        position: 0,
        window,
        is_refused: false,
    };
    match read_paths(&mut file) {
        Err(_) if file.is_refused => Ok(Vec::new()),
        read => read.map_err(|cause| Error::host(format!("cannot list {}: {cause}", build.path))),
    }
}

fn read_paths(file: impl Read + Seek) -> io::Result<Vec<String>> {
    let mut archive = zip::ZipArchive::new(file)?;
    let is_info = |name: &str| name.starts_with("info-");
    let info = (0..archive.len())
        .find(|at| archive.name_for_index(*at).and_then(Result::ok).is_some_and(|it| is_info(&it)));
    let Some(info) = info else { return Ok(Vec::new()) };
    let info = decompress(archive.by_index(info)?)?.take(MAX_INFO);
    for entry in tar::Archive::new(info).entries()? {
        let entry = entry?;
        if entry.path()? == PathsJson::package_path() {
            let paths = PathsJson::from_reader(entry)?.paths.into_iter();
            return Ok(paths.map(|it| it.relative_path.to_string_lossy().into_owned()).collect());
        }
    }
    Ok(Vec::new())
}

/// A file on a server, of which only the parts that are read are fetched.
struct RemoteFile<'a> {
    fetcher: &'a Fetcher,
    places: Vec<Place>,
    monitor: Monitor<'a>,
    size: u64,
    position: u64,
    window: Window,
    /// Whether the last request failed in a way that will last.
    is_refused: bool,
}

/// The part that was fetched last.
#[derive(Default)]
struct Window {
    start: u64,
    data: Vec<u8>,
}

impl RemoteFile<'_> {
    /// Fetches the part around the position. A zip file is read from its end, so the last part is
    /// a whole window too.
    fn fetch(&mut self) -> Result<()> {
        let start = self.position.min(self.size.saturating_sub(WINDOW));
        let mut places = self.places.clone();
        places.iter_mut().for_each(|place| place.offset = start);
        let fetched =
            self.fetcher.fetch(places, self.monitor, |_, body| Ok(Ok(head(body, WINDOW)?)))?;
        self.is_refused = fetched.as_ref().is_err_and(|failures| !failures.may_pass());
        let data = fetched.map_err(|failures| failures.into_error("a range request failed"))?;
        self.window = Window { start, data };
        Ok(())
    }

    /// What the window has from the position on.
    fn at_hand(&self) -> &[u8] {
        let skipped = self.position.checked_sub(self.window.start);
        skipped.and_then(|it| self.window.data.get(it as usize..)).unwrap_or_default()
    }
}

impl Read for RemoteFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.at_hand().is_empty() && self.position < self.size {
            self.fetch()?;
        }
        let size = self.at_hand().read(buffer)?;
        self.position += size as u64;
        Ok(size)
    }
}

impl Seek for RemoteFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
