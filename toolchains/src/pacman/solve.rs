//! Chooses packages as `pacman -S --noconfirm` would. A repository has one version of each, so there
//! is nothing to search.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use hbuild_core::{ActionCache, Error, Listener, Result, suggest};

use super::database::{self, Package};
use super::signatures::{Checker, Located};
use super::{PacmanRequest, keys, version::Relation};
use crate::Fetcher;
use crate::lock::LockedSource;
use crate::lock::fingerprint::sorted;
use crate::net::Monitor;

/// A package, and the position of its repository.
type Offer<'a> = (usize, &'a Package);

/// The pins of each repository. Their packages go into `cache`, to have their signatures checked.
pub fn resolve(
    fetcher: &Arc<Fetcher>,
    cache: &ActionCache,
    request: &PacmanRequest,
    listener: &dyn Listener,
) -> Result<Vec<LockedSource>> {
    let folders = request.folders()?;
    let monitor = Monitor::outside_build(listener);
    let repositories = || request.repositories.iter().map(|(name, _)| name).zip(&folders);
    let databases = databases(fetcher, request, monitor)?;
    let offers =
        databases.iter().enumerate().flat_map(|(at, all)| all.iter().map(move |it| (at, it)));
    let offers = Vec::from_iter(offers);
    let chosen = choose(&offers, request)?;

    let is_signed = |(at, _): &&Offer| !request.unsigned.contains(&request.repositories[*at].0);
    let signed = chosen
        .iter()
        .filter(is_signed)
        .map(|(at, it)| Located { folder: &folders[*at], pin: &it.pin });
    let keys = offers.iter().filter(is_signed).find(|(_, it)| it.pin.name == keys::PACKAGE);
    let keys = keys.map(|(at, it)| Located { folder: &folders[*at], pin: &it.pin });
    Checker { fetcher, cache, monitor }.check(request, &Vec::from_iter(signed), keys)?;

    let source = |(at, (name, folder)): (usize, (&String, &crate::net::Url))| {
        let own = chosen.iter().filter(|(repository, _)| *repository == at);
        let packages = own.map(|(_, package)| package.pin.clone()).collect();
        LockedSource { repository: folder.to_string(), suite: name.clone(), date: None, packages }
    };
    Ok(repositories().enumerate().map(source).collect())
}

/// Every name that `request` could ask for: of packages, of what they provide, and of groups.
pub fn pacman_offers(
    fetcher: &Fetcher,
    request: &PacmanRequest,
    listener: &dyn Listener,
) -> Result<BTreeSet<String>> {
    let mut names = BTreeSet::new();
    let monitor = Monitor::outside_build(listener);
    for package in databases(fetcher, request, monitor)?.into_iter().flatten() {
        names.extend(package.provides.iter().map(|it| Relation::parse(it).name.to_owned()));
        names.extend(package.groups.into_iter().chain([package.pin.name]));
    }
    Ok(names)
}

fn databases(
    fetcher: &Fetcher,
    request: &PacmanRequest,
    monitor: Monitor,
) -> Result<Vec<Vec<Package>>> {
    let repositories = request.repositories.iter().zip(request.folders()?);
    repositories
        .map(|((name, _), folder)| database::fetch(fetcher, &folder, name, monitor))
        .collect()
}

fn choose<'a>(offers: &[Offer<'a>], request: &'a PacmanRequest) -> Result<Vec<Offer<'a>>> {
    let find = |wanted: Relation| {
        let named = offers.iter().find(|(_, it)| wanted.accepts(&it.pin.name, &it.pin.version));
        named.or_else(|| offers.iter().find(|(_, it)| it.satisfies(wanted))).copied()
    };
    // All that was asked for comes first, so that it decides among the providers of a name.
    let mut pending = VecDeque::new();
    for text in sorted(&request.packages) {
        let members = offers.iter().filter(|(_, it)| it.groups.iter().any(|group| group == text));
        let members: Vec<_> = members.map(|(_, it)| (it.pin.name.as_str(), None)).collect();
        let is_group = !members.is_empty() && find(Relation::parse(text)).is_none();
        pending.extend(if is_group { members } else { vec![(text, None)] });
    }
    let mut chosen = BTreeMap::<&str, Offer>::new();
    while let Some((text, user)) = pending.pop_front() {
        let wanted = Relation::parse(text);
        let is_met = |(_, it): &Offer| {
            it.satisfies(wanted) && (user.is_some() || it.pin.name == wanted.name)
        };
        let is_excluded = user.is_some() && request.exclude.iter().any(|name| name == wanted.name);
        if is_excluded || chosen.values().any(is_met) {
            continue;
        }
        let Some((at, package)) = find(wanted) else { return Err(unmet(offers, text, user)) };
        match chosen.insert(&package.pin.name, (at, package)) {
            Some((_, other)) if other.pin != package.pin => return Err(conflict(other, package)),
            _ => pending.extend(package.depends.iter().map(|text| (text.as_str(), Some(package)))),
        }
    }
    for (_, package) in chosen.values() {
        let is_rival = |(_, other): &&Offer| {
            let mut conflicts = package.conflicts.iter();
            other.pin != package.pin && conflicts.any(|text| other.satisfies(Relation::parse(text)))
        };
        if let Some((_, rival)) = chosen.values().find(is_rival) {
            return Err(conflict(package, rival));
        }
    }
    Ok(chosen.into_values().collect())
}

fn unmet(offers: &[Offer], text: &str, user: Option<&Package>) -> Error {
    let name = Relation::parse(text).name;
    let user = user.map(|user| format!(", which {} needs", user.pin)).unwrap_or_default();
    let hint = match offers.iter().find(|(_, it)| it.pin.name == name) {
        Some((_, other)) => format!("there is only {}", other.pin),
        None => match suggest(name, offers.iter().map(|(_, it)| it.pin.name.as_str())) {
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
