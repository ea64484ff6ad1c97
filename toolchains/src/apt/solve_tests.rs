//! The search on small indexes, and against trying every subset.

use std::collections::BTreeSet;
use std::sync::Arc;

use hbuild_core::Result;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::catalog::{Catalog, Suite};
use super::index::Index;
use super::solve::solve;
use super::{AptRequest, AptSource};

/// Each package is `name version; Field: value; ...`.
fn index(packages: &[&str]) -> Arc<Index> {
    let paragraph = |package: &&str| {
        let (title, fields) = package.split_once("; ").unwrap_or((package, "Section: devel"));
        let (name, version) = title.split_once(' ').unwrap();
        let rest = format!(
            "Architecture: amd64\nFilename: {name}_{version}.deb\nSize: 1\nSHA256: {:064}",
            0
        );
        format!("Package: {name}\nVersion: {version}\n{}\n{rest}\n\n", fields.replace("; ", "\n"))
    };
    Arc::new(Index::new(packages.iter().map(paragraph).collect()))
}

/// In `asked`, a name after `!` is excluded. `hipcc` must be of version 7.2.
fn choose_from(suites: &[(AptSource, &[&str])], asked: &[&str]) -> Result<String> {
    let request = AptRequest {
        architecture: "x86_64".to_owned(),
        sources: Vec::new(),
        packages: asked
            .iter()
            .filter(|name| !name.starts_with('!'))
            .map(|&name| name.to_owned())
            .collect(),
        exclude: asked
            .iter()
            .filter_map(|name| name.strip_prefix('!'))
            .map(str::to_owned)
            .collect(),
        series: [("hipcc".to_owned(), "7.2".to_owned())].into(),
        extras: Vec::new(),
    };
    let suites = suites.iter().map(|(source, packages)| Suite {
        source,
        names: vec![],
        indexes: vec![index(packages)],
    });
    let chosen = solve(&mut Catalog::new(suites.collect(), "amd64", BTreeSet::new()), &request)?;
    Ok(Vec::from_iter(
        chosen.iter().map(|package| package.pin.to_string()).collect::<BTreeSet<_>>(),
    )
    .join(", "))
}

fn suite(name: &str, priority: i32) -> AptSource {
    AptSource { suite: name.to_owned(), priority, ..AptSource::default() }
}

fn choose(packages: &[&str], asked: &[&str]) -> String {
    choose_from(&[(suite("s", 500), packages)], asked)
        .unwrap_or_else(|error| format!("{error} [{}]", error.hint.as_deref().unwrap()))
}

#[test]
fn versions_are_ordered_and_bounded_as_by_dpkg() {
    let packages = ["a 1.9", "a 1.10~rc1", "a 1.10", "b 1:0.1", "b 2"];
    assert_eq!(choose(&packages, &["a", "b"]), "a 1.10, b 1:0.1");
    assert_eq!(choose(&packages, &["a (<< 1.10)", "b=2"]), "a 1.10~rc1, b 2");
}

#[test]
fn a_package_stays_in_its_series_wherever_that_is() {
    let moved: &[&str] = &["hipcc 7.3.0-1", "hipcc 7.20-1", "hipcc 7.1.1-1", "a 1; Depends: hipcc"];
    for kept in ["hipcc 7.2-1", "hipcc 1:7.2.4+dfsg-1~exp1", "hipcc 7.2~rc1-1"] {
        let suites = [(suite("experimental", 900), moved), (suite("sid", 500), &[kept])];
        assert_eq!(choose_from(&suites, &["hipcc"]).unwrap(), kept);
    }
    for asked in ["hipcc", "a"] {
        let said = choose(moved, &[asked]);
        assert!(said.contains("hipcc 7.3.0-1 in s is not of version 7.2"), "{said}");
        assert!(said.contains("[the suite no longer has that version"), "{said}");
    }
}

#[test]
fn alternatives_wait_for_what_is_needed_anyway() {
    let packages = [
        "a 1; Depends: x | y,\n c:any",
        "c 1; Pre-Depends: y",
        "d 1; Depends: gone | x | y",
        "x 1",
        "y 1",
    ];
    assert_eq!(choose(&packages, &["a"]), "a 1, c 1, y 1");
    assert_eq!(choose(&packages, &["d"]), "d 1, x 1");
}

#[test]
fn only_a_versioned_provides_meets_a_bound() {
    let packages = [
        "a 1; Depends: v (>= 2)",
        "p 9; Provides: v",
        "q 9; Provides: v (= 1)",
        "r 1; Provides: w,\n v (= 2); Conflicts: v",
        "s 1; Provides: w; Priority: required",
    ];
    assert_eq!(choose(&packages, &["a"]), "a 1, r 1");
    assert_eq!(choose(&packages, &["w"]), "s 1");
}

#[test]
fn priorities_outrank_versions_but_give_way_to_needs() {
    let only = AptSource { only_sources: vec!["ro*m-*".to_owned()], ..suite("picked", 900) };
    let suites: [(_, &[&str]); 4] = [
        (suite("main", 500), &["a 1", "b 1; Depends: a (>= 2)", "hip 1", "libc 1"]),
        (suite("extra", 100), &["a 2"]),
        (suite("never", -1), &["a 3", "z 1"]),
        (only, &["hip 0.5; Source: rocm-hip (7); Depends: libc", "libc 2"]),
    ];
    let chosen = ["a", "b", "a/never", "hip"].map(|name| choose_from(&suites, &[name]).unwrap());
    assert_eq!(chosen, ["a 1", "a 2, b 1", "a 3", "hip 0.5, libc 1"]);
    assert!(
        choose_from(&suites, &["z"]).unwrap_err().message.contains("z 1 in never is ruled out")
    );
}

#[test]
fn dependencies_on_excluded_names_are_ignored() {
    let packages = ["a 1; Depends: doc-x | b, v, gone", "b 1", "doc-x 1", "doc-y 1; Provides: v"];
    assert_eq!(choose(&packages, &["a", "!doc-*", "!gone"]), "a 1");
    assert_eq!(choose(&packages, &["a", "doc-x", "!doc-*", "!gone"]), "a 1, doc-x 1");
}

#[test]
fn failures_are_explained() {
    let packages = [
        "app 1; Depends: lib",
        "lib 1; Depends: core (>= 2)",
        "core 1",
        "x 1; Depends: y",
        "y 1; Breaks: core",
    ];
    assert_eq!(
        choose(&packages, &["cxre"]),
        "no source has a package named `cxre` [did you mean `core`?]"
    );
    let message = choose(&packages, &["app"]);
    assert!(
        message.starts_with(
            "app 1 -> lib 1 depends on `core (>= 2)`, but:\n  core 1 in s has the wrong version"
        ),
        "{message}"
    );
    assert!(choose(&packages, &["core", "x"]).contains("y 1 in s conflicts with core 1"));
}

#[test]
fn a_dead_end_skips_unrelated_choices() {
    let mut packages: Vec<_> = (0..120).map(|n| format!("m{} {}", n / 2, n % 2)).collect();
    packages.extend(["a 1", "a 2", "z 1; Depends: a (= 1)"].map(str::to_owned));
    let packages: Vec<_> = packages.iter().map(String::as_str).collect();
    let asked: Vec<_> = packages.iter().filter_map(|package| package.split(' ').next()).collect();
    assert!(choose(&packages, &asked).starts_with("a 1, m0 1,"));
}

/// A name, and the only version that will do. Names 4 and 5 are virtual.
type Link = (usize, Option<usize>);

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_solution_is_found_whenever_there_is_one(world in {
        let link = || (0..6_usize, prop::option::of(0..2_usize));
        let depends = prop::collection::vec(prop::collection::vec(link(), 1..3), 0..3);
        prop::collection::vec((depends, prop::collection::vec(link(), 0..2), 4..6_usize), 8)
    }) {
        let show = |links: &[Link], between| {
            let show = |&(name, version): &Link| version.map_or(format!("p{name}"), |v| format!("p{name} (= {v})"));
            links.iter().map(show).collect::<Vec<_>>().join(between)
        };
        let packages: Vec<_> = world.iter().enumerate().map(|(n, (depends, conflicts, provides))| {
            let depends = depends.iter().map(|group| show(group, " | ")).collect::<Vec<_>>().join(", ");
            format!("p{} {}; Depends: {depends}; Conflicts: {}; Provides: p{provides}", n / 2, n % 2, show(conflicts, ", "))
        }).collect();
        let meets = |n: usize, &(name, version): &Link| match version {
            Some(version) => (n / 2, n % 2) == (name, version),
            None => n / 2 == name || world[n].2 == name,
        };
        let sound = |set: &[usize]| [0, 1].iter().all(|name| set.iter().any(|n| n / 2 == *name)) && set.iter().all(|&n| {
            let clashes = |&other: &usize| other != n && (other / 2 == n / 2 || world[n].1.iter().any(|link| meets(other, link)));
            let met = |group: &Vec<Link>| group.iter().any(|link| set.iter().any(|&other| meets(other, link)));
            !set.iter().any(clashes) && world[n].0.iter().all(met)
        });
        let packages: Vec<_> = packages.iter().map(String::as_str).collect();
        match choose_from(&[(suite("s", 500), &packages)], &["p0", "p1"]) {
            Ok(chosen) => prop_assert!(sound(&Vec::from_iter((0..8).filter(|&n| chosen.contains(&packages[n][..4]))))),
            Err(_) => prop_assert!(!(0..256).any(|bits| sound(&Vec::from_iter((0..8).filter(|n| bits >> n & 1 == 1))))),
        }
    }
}
