//! Chooses packages as `pacman -S --noconfirm` would. A repository has one version of each, so there
//! is nothing to search.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use hbuild_core::{ActionCache, Error, Listener, Result, suggest};

use super::database::{self, Package};
use super::signatures::Checker;
use super::{PacmanRequest, keys, version::Relation};
use crate::Fetcher;
use crate::lock::LockedSource;
use crate::lock::fingerprint::sorted;
use crate::net::Monitor;

/// The pins of each repository. Their packages go into `cache`, to have their signatures checked.
pub fn resolve(
    fetcher: &Arc<Fetcher>,
    cache: &ActionCache,
    request: &PacmanRequest,
    listener: &dyn Listener,
) -> Result<Vec<LockedSource>> {
    let folders = request.folders()?;
    let monitor = Monitor::outside_build(listener);
    let offers = database::fetch(fetcher, request, monitor)?;
    let chosen = choose(&offers, request)?;

    let name = |repository: usize| &request.repositories[repository].0;
    let is_signed = |package: &&Package| !request.unsigned.contains(name(package.repository));
    let signed = Vec::from_iter(chosen.iter().copied().filter(is_signed));
    let keys = offers.iter().filter(is_signed).find(|it| it.pin.name == keys::PACKAGE);
    Checker { fetcher, cache, monitor, folders: &folders }.check(request, &signed, keys)?;

    let source = |at: usize| {
        let own = chosen.iter().filter(|package| package.repository == at);
        let packages = own.map(|package| package.pin.clone()).collect();
        let repository = folders[at].to_string();
        LockedSource { repository, suite: name(at).clone(), date: None, packages }
    };
    Ok((0..folders.len()).map(source).collect())
}

/// Every name that `request` could ask for: of packages, of what they provide, and of groups.
pub fn pacman_offers(
    fetcher: &Fetcher,
    request: &PacmanRequest,
    listener: &dyn Listener,
) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    for package in database::fetch(fetcher, request, Monitor::outside_build(listener))? {
        names.extend(package.provides.iter().map(|it| Relation::parse(it).name.to_owned()));
        names.extend(package.groups.into_iter().chain([package.pin.name]));
    }
    Ok(names)
}

fn choose<'a>(offers: &'a [Package], request: &'a PacmanRequest) -> Result<Vec<&'a Package>> {
    let find = |wanted: Relation| {
        let named = offers.iter().find(|it| wanted.accepts(&it.pin.name, &it.pin.version));
        named.or_else(|| offers.iter().find(|it| it.satisfies(wanted)))
    };
    // All that was asked for comes first, so that it decides among the providers of a name.
    let mut pending = VecDeque::new();
    for text in sorted(&request.packages) {
        let members = offers.iter().filter(|it| it.groups.iter().any(|group| group == text));
        let members: Vec<_> = members.map(|it| (it.pin.name.as_str(), None)).collect();
        let is_group = !members.is_empty() && find(Relation::parse(text)).is_none();
        pending.extend(if is_group { members } else { vec![(text, None)] });
    }
    let mut chosen = BTreeMap::<&str, &Package>::new();
    while let Some((text, user)) = pending.pop_front() {
        let wanted = Relation::parse(text);
        let is_met =
            |it: &&Package| it.satisfies(wanted) && (user.is_some() || it.pin.name == wanted.name);
        let is_excluded = user.is_some() && request.exclude.iter().any(|name| name == wanted.name);
        if is_excluded || chosen.values().any(is_met) {
            continue;
        }
        let Some(package) = find(wanted) else { return Err(unmet(offers, text, user)) };
        match chosen.insert(&package.pin.name, package) {
            Some(other) if other.pin != package.pin => return Err(conflict(other, package)),
            _ => pending.extend(package.depends.iter().map(|text| (text.as_str(), Some(package)))),
        }
    }
    for package in chosen.values() {
        let is_rival = |other: &&Package| {
            let mut conflicts = package.conflicts.iter();
            other.pin != package.pin && conflicts.any(|text| other.satisfies(Relation::parse(text)))
        };
        if let Some(rival) = chosen.values().copied().find(is_rival) {
            return Err(conflict(package, rival));
        }
    }
    Ok(chosen.into_values().collect())
}

fn unmet(offers: &[Package], text: &str, user: Option<&Package>) -> Error {
    let name = Relation::parse(text).name;
    let user = user.map(|user| format!(", which {} needs", user.pin)).unwrap_or_default();
    let hint = match offers.iter().find(|it| it.pin.name == name) {
        Some(other) => format!("there is only {}", other.pin),
        None => match suggest(name, offers.iter().map(|it| it.pin.name.as_str())) {
            Some(similar) if user.is_empty() => format!("did you mean `{similar}`?"),
            _ => "add its repository; or, for a dependency, name it in `exclude`".to_owned(),
        },
    };
    Error::input(format!("no repository has `{text}`{user}")).with_hint(hint)
}

fn conflict(a: &Package, b: &Package) -> Error {
    Error::input(format!("the packages {} and {} conflict", a.pin, b.pin))
        .with_hint("drop one of them, or name it in `exclude`")
}
