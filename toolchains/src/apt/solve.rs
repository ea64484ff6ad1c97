//! Chooses packages so that every dependency is met and no two conflict.
//!
//! The search takes the most preferred package for each need in turn. At a dead end it goes back
//! to the latest choice that had a part in it (conflict-directed backjumping), so it finds a
//! solution whenever there is one, and unrelated choices are never tried again.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use hbuild_core::{Error, Result};

use super::AptRequest;
use super::catalog::{Catalog, Package};
use super::relation::Relation;
use super::request::fits;

/// The problem is NP-complete, so a search must be able to give up.
const MAX_STEPS: usize = 200_000;
const MOVED: &str = "the suite no longer has that version. Keep the pins that hbuild.lock has; or name \
    an earlier snapshot of the repository under [mirrors] and lock again; or ask for another version";

/// Something that one of its candidates must be chosen for.
struct Need {
    alternatives: Vec<Relation>,
    suite: Option<String>,
    /// The choice that has this dependency. The request's own needs have none.
    owner: Option<usize>,
    candidates: Vec<Rc<Package>>,
}

/// Needs in the order in which they are met. Those that leave a choice between different packages
/// wait in the second queue, since what is needed anyway often meets them.
#[derive(Default)]
struct Queue {
    needs: Vec<Rc<Need>>,
    done: usize,
}

/// A need that is being met.
struct Choice {
    need: Rc<Need>,
    /// How many of its candidates have been tried. The last of them is the chosen one.
    tried: usize,
    /// The earlier choices that ruled out those before it.
    culprits: BTreeSet<usize>,
    /// Why the most preferred candidate led nowhere.
    failure: Option<Error>,
    /// The length of each queue and its progress, before any candidate's dependencies.
    marks: [(usize, usize); 2],
}

struct Search<'a, 'b> {
    catalog: &'a mut Catalog<'b>,
    request: &'a AptRequest,
    named: BTreeSet<String>,
    queues: [Queue; 2],
    choices: Vec<(Choice, Rc<Package>)>,
    /// For each name, the choices that have or provide it, and those that conflict with it.
    present: HashMap<String, Vec<usize>>,
    opposed: HashMap<String, Vec<usize>>,
}

/// The packages that `request` resolves to.
pub fn solve(catalog: &mut Catalog<'_>, request: &AptRequest) -> Result<Vec<Rc<Package>>> {
    let wanted = request.wanted()?;
    let mut search = Search {
        catalog,
        request,
        named: wanted.iter().map(|wanted| wanted.relation.name.clone()).collect(),
        queues: Default::default(),
        choices: Vec::new(),
        present: HashMap::new(),
        opposed: HashMap::new(),
    };
    for wanted in wanted {
        search.add_need(vec![wanted.relation], wanted.suite, None)?;
    }
    let mut resumed = None;
    for _ in 0..MAX_STEPS {
        let Some(choice) = resumed.take().or_else(|| search.next_choice()) else {
            return Ok(search.choices.into_iter().map(|(_, package)| package).collect());
        };
        resumed = search.advance(choice)?;
    }
    Err(Error::input(format!("no set of packages was found in {MAX_STEPS} steps"))
        .with_hint("narrow the search: give versions as `name=version`, or use fewer sources"))
}

impl Search<'_, '_> {
    fn add_need(
        &mut self,
        alternatives: Vec<Relation>,
        suite: Option<String>,
        owner: Option<usize>,
    ) -> Result<()> {
        let excluded = |name: &str| {
            !self.named.contains(name)
                && self.request.exclude.iter().any(|pattern| fits(pattern, name))
        };
        let mut candidates = Vec::new();
        let mut waived = false;
        for relation in &alternatives {
            if excluded(&relation.name) {
                return Ok(());
            }
            let offers = self.catalog.offers(&relation.name)?;
            // A request that names a real package is not met by another that provides that name.
            let real =
                owner.is_none() && offers.iter().any(|package| package.pin.name == relation.name);
            for package in offers.iter().filter(|package| {
                package.satisfies(relation) && (!real || package.pin.name == relation.name)
            }) {
                let home = &self.catalog.suites[package.suite];
                let is_allowed =
                    suite.as_ref().map_or(home.source.priority >= 0, |it| home.is_named(it));
                let is_allowed = is_allowed
                    && self.request.missed_series(&package.pin.name, &package.version).is_none();
                if excluded(&package.pin.name) {
                    waived = owner.is_some();
                } else if is_allowed {
                    candidates.push(package.clone());
                }
            }
        }
        if !(waived && candidates.is_empty()) {
            let open = candidates.iter().any(|package| package.pin.name != candidates[0].pin.name);
            let need = Need { alternatives, suite, owner, candidates };
            self.queues[usize::from(open)].needs.push(Rc::new(need));
        }
        Ok(())
    }

    /// The next need that nothing chosen meets.
    fn next_choice(&mut self) -> Option<Choice> {
        loop {
            let queue = self.queues.iter_mut().find(|queue| queue.done < queue.needs.len())?;
            let need = queue.needs[queue.done].clone();
            queue.done += 1;
            let met = need.alternatives.iter().any(|relation| {
                self.chosen(&self.present, &relation.name).any(|(_, package)| match need.owner {
                    Some(_) => package.satisfies(relation),
                    None => need.candidates.iter().any(|candidate| candidate.pin == package.pin),
                })
            });
            if !met {
                let marks = self.queues.each_ref().map(|queue| (queue.needs.len(), queue.done));
                let culprits = BTreeSet::new();
                return Some(Choice { need, tried: 0, culprits, failure: None, marks });
            }
        }
    }

    /// Chooses the next candidate that fits. If none does, returns the earlier choice to change.
    fn advance(&mut self, mut choice: Choice) -> Result<Option<Choice>> {
        while let Some(package) = choice.need.candidates.get(choice.tried).cloned() {
            choice.tried += 1;
            match self.obstacle(&package) {
                Some(culprit) => _ = choice.culprits.insert(culprit),
                None => return self.choose(choice, package).map(|()| None),
            }
        }
        let failure = match choice.failure {
            Some(failure) => failure,
            None => self.explain(&choice.need)?,
        };
        choice.culprits.extend(choice.need.owner);
        let Some(latest) = choice.culprits.pop_last() else { return Err(failure) };
        let mut earlier =
            std::iter::from_fn(|| (self.choices.len() > latest).then(|| self.undo()).flatten())
                .last();
        if let Some(earlier) = &mut earlier {
            earlier.culprits.append(&mut choice.culprits);
            earlier.failure.get_or_insert(failure);
        }
        Ok(earlier)
    }

    fn choose(&mut self, choice: Choice, package: Rc<Package>) -> Result<()> {
        let level = self.choices.len();
        for (name, _) in &package.names {
            self.present.entry(name.clone()).or_default().push(level);
        }
        for relation in &package.conflicts {
            self.opposed.entry(relation.name.clone()).or_default().push(level);
        }
        self.choices.push((choice, package.clone()));
        package.depends.iter().try_for_each(|group| self.add_need(group.clone(), None, Some(level)))
    }

    fn undo(&mut self) -> Option<Choice> {
        let (choice, package) = self.choices.pop()?;
        for (name, _) in &package.names {
            self.present.get_mut(name).and_then(Vec::pop);
        }
        for relation in &package.conflicts {
            self.opposed.get_mut(&relation.name).and_then(Vec::pop);
        }
        for (queue, (length, done)) in self.queues.iter_mut().zip(choice.marks) {
            queue.needs.truncate(length);
            queue.done = done;
        }
        Some(choice)
    }

    fn chosen<'s>(
        &'s self,
        by: &'s HashMap<String, Vec<usize>>,
        name: &str,
    ) -> impl Iterator<Item = (usize, &'s Package)> + use<'s> {
        let choices = &self.choices;
        by.get(name).into_iter().flatten().map(move |&level| (level, &*choices[level].1))
    }

    /// The earliest choice that `package` cannot be installed with.
    fn obstacle(&self, package: &Package) -> Option<usize> {
        let versions = self
            .chosen(&self.present, &package.pin.name)
            .filter(|(_, other)| other.pin.name == package.pin.name);
        let ours = package.conflicts.iter().flat_map(|relation| {
            self.chosen(&self.present, &relation.name)
                .filter(move |(_, other)| other.satisfies(relation))
        });
        let theirs = package.names.iter().flat_map(|(name, _)| self.chosen(&self.opposed, name));
        let theirs = theirs.filter(|(_, other)| {
            other.conflicts.iter().any(|relation| package.satisfies(relation))
        });
        versions.chain(ours).chain(theirs).map(|(level, _)| level).min()
    }

    /// How the request leads to a choice: `a 1 -> b 2`.
    fn chain(&self, level: usize) -> String {
        let levels = std::iter::successors(Some(level), |&level| self.choices[level].0.need.owner);
        let mut links: Vec<_> = levels.map(|level| self.choices[level].1.pin.to_string()).collect();
        links.reverse();
        links.join(" -> ")
    }

    /// Why nothing on offer meets `need`.
    fn explain(&mut self, need: &Need) -> Result<Error> {
        let asked =
            need.alternatives.iter().map(Relation::to_string).collect::<Vec<_>>().join(" | ");
        let asked =
            asked + &need.suite.as_ref().map(|suite| format!("/{suite}")).unwrap_or_default();
        let mut reasons = Vec::new();
        let mut has_moved = false;
        for relation in &need.alternatives {
            for package in self.catalog.offers(&relation.name)?.iter() {
                let candidate =
                    need.candidates.iter().any(|candidate| Rc::ptr_eq(candidate, package));
                let missed = self.request.missed_series(&package.pin.name, &package.version);
                has_moved |= missed.is_some() && need.candidates.is_empty();
                let why = match self.obstacle(package).filter(|_| candidate) {
                    Some(level) if self.choices[level].1.pin.name == package.pin.name => {
                        format!("cannot be installed beside {}", self.chain(level))
                    }
                    Some(level) => format!("conflicts with {}", self.chain(level)),
                    None if let Some(series) = missed => format!("is not of version {series}"),
                    None if package.satisfies(relation) => {
                        "is ruled out by its suite or by `exclude`".to_owned()
                    }
                    None => "has the wrong version".to_owned(),
                };
                let suite = &self.catalog.suites[package.suite].source.suite;
                reasons.push(format!("\n  {} in {suite} {why}", package.pin));
            }
        }
        let unknown = reasons.is_empty();
        if reasons.len() > 8 {
            let more = reasons.drain(8..).count();
            reasons.push(format!("\n  and {more} more"));
        }
        let reasons = reasons.concat();
        let error = match need.owner {
            None if unknown => {
                let name = &need.alternatives[0].name;
                let hint = match self.catalog.suggest(name) {
                    Some(meant) if meant == name => {
                        "it is listed, but for another architecture or outside `only_sources`"
                    }
                    Some(meant) => &format!("did you mean `{meant}`?"),
                    None => "check the name, and the suites and components of the sources",
                };
                Error::input(format!("no source has a package named `{name}`")).with_hint(hint)
            }
            None => Error::input(format!("cannot install `{asked}`:{reasons}"))
                .with_hint("change the packages, or add a source"),
            Some(owner) => {
                let but = if unknown { "which no source has" } else { &format!("but:{reasons}") };
                Error::input(format!("{} depends on `{asked}`, {but}", self.chain(owner)))
                    .with_hint("change the packages, add a source, or ignore this dependency with `exclude`")
            }
        };
        Ok(if has_moved { error.with_hint(MOVED) } else { error })
    }
}
