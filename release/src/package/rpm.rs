//! RPM packages, in the format 4 that RHEL 8 and all later systems read.

use std::collections::BTreeSet;
use std::io;

use ::rpm::{BuildConfig, CompressionWithLevel, Dependency, FileOptions, PackageBuilder};
use hbuild_core::tree::path;
use hbuild_core::{Digest, Entry, Error, Result};
use hbuild_starlark_rules::package::{RpmVersion, rpm_relation};

use super::Metadata;
use super::archive::{Member, Packer, TIME, ZSTD_LEVEL};
use super::linking::{Binary, Load};
use super::systems::is_runtime;

/// The names of the file system's own folders, in one of [`HIERARCHIES`].
const STANDARD: &str = "bin boot cache debug doc etc home include info lib lib64 libexec licenses \
    local lock log man opt root run sbin share spool src srv tmp usr var";
const HIERARCHIES: [&str; 9] = [
    "",
    "usr",
    "usr/lib",
    "usr/lib/debug",
    "usr/lib/debug/usr",
    "usr/local",
    "usr/local/share",
    "usr/share",
    "var",
];

/// Adds the libraries that are loaded to `depends`, and those of `binaries` to `provides`, in the
/// words of rpmbuild: `libz.so.1()(64bit)`, and `libz.so.1(ZLIB_1.2.9)(64bit)` for each version.
pub fn derive<'a>(
    binaries: &[Binary],
    loads: impl Iterator<Item = Load<'a>>,
    metadata: &mut Metadata,
) {
    let mut requires = BTreeSet::new();
    loads.for_each(|load| requires.extend(capabilities(load.library, load.versions)));
    let mut provides = BTreeSet::new();
    for binary in binaries {
        let (folder, name) = path::split(&binary.path);
        let soname = binary.soname.as_deref().unwrap_or(name);
        // A private copy of libstdc++ must not pass for the system's.
        let is_private = is_runtime(soname) && !matches!(folder, "usr/lib" | "usr/lib64");
        if soname.starts_with("lib") && soname.contains(".so") && !is_private && !is_debug(folder) {
            provides.extend(capabilities(soname, &binary.defines));
        }
    }
    metadata.depends.extend(requires);
    metadata.provides.extend(provides);
}

fn is_debug(folder: &str) -> bool {
    path::below("usr/lib/debug", folder).is_some()
}

fn capabilities<'a>(library: &str, versions: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    // No package of glibc provides its private version.
    let versions = versions.into_iter().map(String::as_str).filter(|it| *it != "GLIBC_PRIVATE");
    [""].into_iter().chain(versions).map(|version| format!("{library}({version})(64bit)")).collect()
}

pub fn pack(packer: &Packer, metadata: &Metadata, members: &[Member]) -> Result<Digest> {
    let mut builder = header(metadata);
    // The library reads each file twice, by its path.
    let scratch = packer.store.scratch()?;
    for (number, member) in members.iter().enumerate() {
        if !member.is_plain_text() {
            return Err(member.refused("rpm takes only UTF-8 without control characters in a name"));
        }
        let path = format!("/{}", member.path);
        let mode = member.mode as u16;
        let added = match &member.entry {
            Entry::Dir(_) if is_the_systems(member) => continue,
            Entry::Dir(_) => builder.with_dir_entry(FileOptions::dir(path).permissions(mode)),
            Entry::Symlink(target) => builder.with_symlink(FileOptions::symlink(path, target)),
            Entry::File { digest, .. } => {
                let copy = scratch.path().join(number.to_string());
                io::copy(&mut packer.reader(*digest)?, &mut fs_err::File::create(&copy)?)?;
                let mut options =
                    FileOptions::new(path).permissions(mode).modified_at((TIME as u32).into());
                if member.is_configuration() {
                    options = options.config().noreplace();
                }
                builder.with_file(copy, options)
            }
        };
        added.map_err(refused)?;
    }
    let package = builder.build().map_err(refused)?;
    packer.blob(|mut file| package.write(&mut file).map_err(refused))
}

fn header(metadata: &Metadata) -> PackageBuilder {
    let Metadata { name, architecture, license, description, url, .. } = metadata;
    let RpmVersion { epoch, version, release } = RpmVersion::split(&metadata.version);
    let summary = metadata.summary();
    let mut builder = PackageBuilder::new(name, version, license.trim(), architecture, summary);
    let compression = CompressionWithLevel::Zstd(ZSTD_LEVEL);
    builder.using_config(BuildConfig::v4().compression(compression).source_date(TIME as u32));
    builder.release(release).packager(metadata.packager());
    let details = description.trim().lines().skip(1).collect::<Vec<_>>().join("\n");
    builder.description(if details.trim().is_empty() { summary } else { details.trim() });
    if let Some(epoch) = epoch {
        builder.epoch(epoch);
    }
    if !url.is_empty() {
        builder.url(url);
    }
    metadata.depends.iter().for_each(|item| _ = builder.requires(dependency(item)));
    metadata.provides.iter().for_each(|item| _ = builder.provides(dependency(item)));
    metadata.conflicts.iter().for_each(|item| _ = builder.conflicts(dependency(item)));
    builder
}

fn dependency(item: &str) -> Dependency {
    match rpm_relation(item) {
        Some([name, "<", version]) => Dependency::less(name, version),
        Some([name, "<=", version]) => Dependency::less_eq(name, version),
        Some([name, "=", version]) => Dependency::eq(name, version),
        Some([name, ">=", version]) => Dependency::greater_eq(name, version),
        Some([name, ">", version]) => Dependency::greater(name, version),
        // rpm keeps all of `(a or b)` as a name.
        _ => Dependency::any(item.trim()),
    }
}

/// Whether `folder` belongs to the system's packages. rpm refuses a second owner that gives it
/// another mode, and Red Hat's `/usr/bin` has 555.
fn is_the_systems(folder: &Member) -> bool {
    let (parent, name) = path::split(&folder.path);
    let is_standard = HIERARCHIES.contains(&parent) && STANDARD.split(' ').any(|it| it == name);
    matches!(folder.mode, 0o755 | 0o1777)
        && (is_standard || parent == "etc" && name.ends_with(".d"))
}

fn refused(cause: ::rpm::Error) -> Error {
    match cause {
        ::rpm::Error::Io(cause) => cause.into(),
        cause => Error::input(cause.to_string()),
    }
}
