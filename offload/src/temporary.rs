//! Finds the temporary files in the commands of a plan.

/// The driver's temporary folder while it plans. It marks the files that pass between steps.
pub const TEMPORARY: &str = "/tmp/hbuild-plan";

/// The temporary file in an argument. It reaches to the end, but for the packager's
/// `--image=file=a.bc,triple=...`.
pub fn temporary(arg: &str) -> Option<&str> {
    let file = &arg[arg.find(TEMPORARY)?..];
    let end = file.rfind(",triple=").filter(|_| arg.starts_with("--image=file="));
    Some(&file[..end.unwrap_or(file.len())])
}

/// `name` without each dash and six hexadecimal digits that the driver has put into it.
pub fn without_random_parts(name: &str) -> String {
    let mut parts = name.split('-');
    let mut fixed = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(part.len());
        match end == 6 && part[..end].chars().all(|c| c.is_ascii_hexdigit()) {
            true => fixed += &part[end..],
            false => fixed.extend(["-", part]),
        }
    }
    fixed
}

#[cfg(test)]
mod tests {
    #[test]
    fn random_parts_go_wherever_they_stand() {
        for (name, fixed) in [
            ("a-gfx90a-3ff722-5fc2a9.o", "a-gfx90a.o"),
            ("a-gfx1100-dcef67_gfx1100.dwo", "a-gfx1100_gfx1100.dwo"),
            ("a-gfx10-3-generic-f8b214.out_dwo", "a-gfx10-3-generic.out_dwo"),
            ("abcdef-1234567.o", "abcdef-1234567.o"),
        ] {
            assert_eq!(super::without_random_parts(name), fixed);
        }
    }
}
