//! The Landlock ruleset of a sandbox: everything is denied but the paths that its spec names.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, Scope,
};

use crate::errno::check;
use crate::setup::{Op, c_string};
use crate::top_layer::devices;
use crate::{Confinement, Error, Facility, Grants, Mechanism};

/// Earlier versions forbid every rename across folders.
const OLDEST: i32 = 2;
/// The newest version whose rights the rules here grant.
const NEWEST: i32 = 6;

/// The version of Landlock that this kernel offers, if it is recent enough.
pub fn landlock_abi() -> Result<i32, Error> {
    // SAFETY: with the VERSION flag (1) the call reads nothing.
    let version =
        check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1) });
    match version.map_err(refused)? as i32 {
        version @ OLDEST.. => Ok(version),
        version => Err(refused(io::Error::other(format!(
            "the kernel has ABI {version}, and {OLDEST} is needed"
        )))),
    }
}

/// An empty ruleset, and the steps that fill it once the sandbox's paths exist.
/// `scratch` holds the files that a translating sandbox has made for itself.
pub fn prepare<'a>(
    confinement: &'a Confinement,
    grants: &'a Grants,
    scratch: Option<&'a Path>,
) -> Result<(OwnedFd, Vec<Op>), Error> {
    let abi = ABI::from(landlock_abi()?.min(NEWEST));
    let read = AccessFs::from_read(abi);
    let all = AccessFs::from_all(abi);
    let create = || {
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(all)?;
        if Scope::from_all(abi).contains(Scope::Signal) {
            ruleset = ruleset.scope(Scope::Signal)?;
        }
        ruleset.create()
    };
    let created = create().map_err(|cause| refused(io::Error::other(cause)))?;
    let ruleset =
        Option::from(created).ok_or_else(|| refused(io::ErrorKind::Unsupported.into()))?;

    let for_files = AccessFs::from_file(abi);
    let mut rules: Vec<(&Path, BitFlags<AccessFs>)> =
        devices(grants).map(|path| (path, for_files)).collect();
    let to_read =
        |path: &'a PathBuf| (path.as_path(), if path.is_dir() { read } else { read & for_files });
    match confinement {
        // The kernel runs only the loader, which lies in memory. That maps the programs that it can read.
        Confinement::Root(spec) if spec.mechanism == Mechanism::Translation => {
            let shown = grants.readable.iter().map(|bind| &bind.source);
            rules.extend(spec.layers.iter().chain(shown).map(to_read));
            let writable = spec.writable.iter().chain(&grants.writable);
            let writable = writable.map(|bind| bind.source.as_path()).chain(scratch);
            rules.extend(writable.map(|path| (path, all)));
            rules.iter_mut().for_each(|(_, access)| access.remove(AccessFs::Execute));
        }
        Confinement::Root(spec) => {
            rules.extend([(Path::new("/"), read), (Path::new("/dev/shm"), all)]);
            let writable = spec.writable.iter().chain(&grants.writable);
            rules.extend(writable.map(|bind| (bind.target.as_path(), all)));
            rules.extend(grants.process_files.then_some((Path::new("/proc"), for_files)));
        }
        Confinement::Host { readable, writable } => {
            rules.extend(readable.iter().filter(|path| path.exists()).map(to_read));
            rules.extend(writable.iter().map(|path| (path.as_path(), all)));
        }
    }
    let allow = |(path, access): (&Path, BitFlags<AccessFs>)| {
        Ok(Op::Allow { path: c_string(path)?, access: access.bits() })
    };
    let mut ops = rules.into_iter().map(allow).collect::<io::Result<Vec<_>>>()?;
    if grants.streams {
        let write = (AccessFs::WriteFile | AccessFs::Truncate) & all;
        let rights = [AccessFs::ReadFile.into(), write, write];
        ops.extend(
            (0..).zip(rights).map(|(fd, access)| Op::AllowStream { fd, access: access.bits() }),
        );
    }
    Ok((ruleset, ops))
}

fn refused(cause: io::Error) -> Error {
    Error::Refused { facility: Facility::Landlock, step: "use Landlock".to_owned(), cause }
}
