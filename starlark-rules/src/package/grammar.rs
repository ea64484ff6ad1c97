//! Which names, versions and relations each package format takes.

/// How a format spells things. Each test comes with the hint for a value that fails it.
pub struct Grammar {
    /// The format, as errors name it.
    pub of: &'static str,
    pub name: (fn(&str) -> bool, &'static str),
    pub version: (fn(&str) -> bool, &'static str),
    /// It is given the attribute and one of its items.
    pub relation: (fn(&str, &str) -> bool, &'static str),
}

/// For formats in which name and version only make up a file's name.
pub const PLAIN: Grammar = Grammar {
    of: "a package",
    name: (|name| is_word(name, "+-._@"), "start with a letter or digit, then use those and +-._@"),
    version: (
        |version| is_word(version, "+-._~"),
        "start with a letter or digit, then use those and +-._~",
    ),
    relation: (|_, _| true, ""),
};

/// Whether `text` starts with an ASCII letter or digit, and holds only those and `marks`.
pub fn is_word(text: &str, marks: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// A version without its `EPOCH:`. Nothing if that is no number that fits.
pub fn without_epoch(version: &str) -> Option<&str> {
    match version.split_once(':') {
        Some((epoch, rest)) => (is_number(epoch) && epoch.len() < 10).then_some(rest),
        None => Some(version),
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub const DEB: Grammar = Grammar {
    of: "a Debian package",
    name: (is_deb_name, "start with a small letter or a digit, then use those and +-."),
    version: (
        is_deb_version,
        "write [EPOCH:]VERSION[-REVISION], as in 5.4.3-1: a digit, then letters, digits and +.~",
    ),
    relation: (
        is_deb_relation,
        "write one in each item, as in \"libc6\" or \"libc6 (>= 2.36)\", with <<, <=, =, >= or >>. \
         Only `depends` takes \"a | b\", and `provides` takes only =",
    ),
};

fn is_deb_name(name: &str) -> bool {
    is_word(name, "+-.") && !name.contains(|c: char| c.is_ascii_uppercase())
}

fn is_deb_version(version: &str) -> bool {
    without_epoch(version).is_some_and(|rest| {
        rest.starts_with(|c: char| c.is_ascii_digit())
            && is_word(rest, "+-.~")
            && !rest.ends_with('-')
    })
}

fn is_deb_relation(attribute: &str, item: &str) -> bool {
    let operators: &[_] =
        if attribute == "provides" { &["="] } else { &["<<", "<=", "=", ">=", ">>"] };
    let is_bound = |text: &str| {
        let version = operators.iter().find_map(|operator| text.trim().strip_prefix(operator));
        version.is_some_and(|version| is_deb_version(version.trim()))
    };
    let is_package = |text: &str| text.trim().splitn(2, ':').all(is_deb_name);
    let is_choice = |text: &str| match text.split_once('(') {
        Some((name, rest)) => {
            is_package(name) && rest.trim().strip_suffix(')').is_some_and(is_bound)
        }
        None => is_package(text),
    };
    if attribute == "depends" { item.split('|').all(is_choice) } else { is_choice(item) }
}

pub const PACMAN: Grammar = Grammar {
    of: "a pacman package",
    name: (is_pacman_name, "start with a letter or digit, then use those and +-._@"),
    version: (
        is_pacman_version,
        "write [EPOCH:]VERSION[-RELEASE], as in 5.4.3-1: VERSION of letters, digits and +._~, \
         and RELEASE like 1 or 1.1",
    ),
    relation: (
        is_pacman_relation,
        "write one in each item, without spaces, as in \"glibc\" or \"glibc>=2.36\", with <, <=, \
         =, >= or >. `provides` takes only =",
    ),
};

fn is_pacman_name(name: &str) -> bool {
    is_word(name, "+-._@")
}

fn is_pacman_version(version: &str) -> bool {
    without_epoch(version).is_some_and(|rest| {
        let (version, release) = rest.split_once('-').unwrap_or((rest, "1"));
        is_word(version, "+._~") && release.splitn(2, '.').all(is_number)
    })
}

fn is_pacman_relation(attribute: &str, item: &str) -> bool {
    let operators: &[_] =
        if attribute == "provides" { &["="] } else { &["<=", ">=", "<", "=", ">"] };
    let (name, bound) = item.split_at(item.find(['<', '=', '>']).unwrap_or(item.len()));
    let version = operators.iter().find_map(|operator| bound.strip_prefix(operator));
    // A library is named as in `lib:libz.so.1`.
    name.splitn(2, ':').all(is_pacman_name)
        && (bound.is_empty() || version.is_some_and(is_pacman_version))
}

pub const RPM: Grammar = Grammar {
    of: "an RPM package",
    name: (|name| is_word(name, "+-._"), "start with a letter or digit, then use those and +-._"),
    version: (
        is_rpm_version,
        "write [EPOCH:]VERSION[-RELEASE], as in 5.4.3-1.el8: each of letters, digits and +._~^",
    ),
    relation: (
        is_rpm_relation,
        "write one in each item, as in \"glibc\" or \"glibc >= 2.28\", with <, <=, =, >= or > \
         between spaces. Only `depends` takes \"(a or b)\", and `provides` takes only =",
    ),
};

/// The parts of `[EPOCH:]VERSION[-RELEASE]`.
pub struct RpmVersion<'a> {
    /// The epoch, if one is given.
    pub epoch: Option<u32>,
    /// Upstream's version.
    pub version: &'a str,
    /// The release, which is 1 by default.
    pub release: &'a str,
}

impl<'a> RpmVersion<'a> {
    /// Takes a version apart, without checking it.
    pub fn split(text: &'a str) -> Self {
        let (epoch, rest) = text.split_once(':').unwrap_or(("", text));
        let (version, release) = rest.split_once('-').unwrap_or((rest, "1"));
        Self { epoch: epoch.parse().ok(), version, release }
    }
}

fn is_rpm_version(text: &str) -> bool {
    let RpmVersion { version, release, .. } = RpmVersion::split(text);
    without_epoch(text).is_some()
        && [version, release].iter().all(|part| is_word(part, "+._~^") && !part.contains(".."))
}

/// The name, operator and version of `NAME [OPERATOR VERSION]`. What is not given is empty.
pub fn rpm_relation(item: &str) -> Option<[&str; 3]> {
    // A name can be a path, or a capability such as `libz.so.1()(64bit)`.
    let is_name = |name: &str| {
        is_word(name.trim_start_matches(['/', '_']), "+-._/():@")
            && name.matches('(').count() == name.matches(')').count()
    };
    match item.split_whitespace().collect::<Vec<_>>()[..] {
        [name] if is_name(name) => Some([name, "", ""]),
        [name, operator @ ("<" | "<=" | "=" | ">=" | ">"), version] => {
            (is_name(name) && is_rpm_version(version)).then_some([name, operator, version])
        }
        _ => None,
    }
}

fn is_rpm_relation(attribute: &str, item: &str) -> bool {
    match item.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        Some(choices) => {
            attribute == "depends" && choices.split(" or ").all(|it| rpm_relation(it).is_some())
        }
        None => rpm_relation(item).is_some_and(|[_, operator, _]| {
            attribute != "provides" || matches!(operator, "" | "=")
        }),
    }
}
