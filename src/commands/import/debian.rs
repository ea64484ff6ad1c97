//! Finds Debian's packages for one of Arch's, by how each distribution names things.

use hbuild_toolchains::AptOffers;

/// The packages that hold what Arch's `name` does. There may be none.
pub fn derive(name: &str, offers: &AptOffers) -> Vec<String> {
    let name = &name.to_lowercase().replace('_', "-");
    let first = |names: &[String]| names.iter().find(|name| offers.has(name)).cloned();
    if let Some(module) = name.strip_prefix("python-") {
        // Arch has the name on PyPI, and Debian that of the module: PyYAML's is yaml.
        let names = [module, &format!("py{module}"), module.trim_start_matches("py")];
        return Vec::from_iter(first(&names.map(|module| format!("python3-{module}"))));
    }
    if let Some(module) = name.strip_prefix("perl-") {
        return Vec::from_iter(first(&[format!("lib{module}-perl"), format!("{module}-perl")]));
    }

    let mut packages = project(name, offers);
    if packages.is_empty() {
        // Debian often has a version in the name: libnl is libnl-3-dev and its siblings.
        let library = format!("lib{}", name.trim_start_matches("lib"));
        let source =
            offers.versioned_development_package(&library).and_then(|it| offers.source_of(it));
        packages = source.map(|source| offers.development_packages(source)).unwrap_or_default();
    }
    if packages.is_empty() && offers.provides(name) {
        packages.push(name.clone());
    }
    packages
}

/// Arch has a project's headers, libraries and programs in one package, which Debian splits.
fn project(name: &str, offers: &AptOffers) -> Vec<String> {
    let mut named = [format!("lib{name}-dev"), format!("{name}-dev")].into_iter();
    let named = named.find(|package| offers.has(package));
    let mut packages = named.map_or_else(|| offers.development_packages(name), |it| vec![it]);
    let Some(source) = packages.first().and_then(|headers| offers.source_of(headers)) else {
        return Vec::from_iter(offers.has(name).then(|| name.to_owned()));
    };
    let programs = ["", "-bin", "-tools"].map(|ending| format!("{name}{ending}"));
    packages.extend(programs.into_iter().filter(|it| offers.source_of(it) == Some(source)));
    packages
}
