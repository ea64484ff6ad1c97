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

    // Arch has a project's headers, libraries and programs in one package, which Debian splits.
    let headers = match first(&[format!("lib{name}-dev"), format!("{name}-dev")]) {
        Some(package) => vec![package],
        None => offers.development_packages(name).into_iter().map(str::to_owned).collect(),
    };
    let is_same_project = |package: &String| {
        headers.first().is_none_or(|it| offers.source_of(it) == offers.source_of(package))
    };
    let programs = [name.clone(), format!("{name}-bin"), format!("{name}-tools")];
    let programs = programs.into_iter().enumerate().filter(|(position, package)| {
        offers.has(package) && is_same_project(package) && (*position == 0 || !headers.is_empty())
    });
    let programs = Vec::from_iter(programs.map(|(_, package)| package));
    [headers, programs].concat()
}
