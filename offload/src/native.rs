//! Refuses calls that ask about the builder's own processor or GPU, which no key describes.

/// Whether an argument asks about the builder's own processor or GPU.
pub fn is_native_option(arg: &str) -> bool {
    const OPTIONS: [&str; 6] =
        ["march", "mcpu", "mtune", "offload-arch", "gpu-arch", "amdgpu-target"];
    let Some((option, values)) = arg.rsplit_once('=') else { return false };
    let is_option = arg.starts_with('-') && !arg.starts_with("-D") && !arg.starts_with("--no-");
    is_option
        && OPTIONS.iter().any(|name| option.ends_with(name))
        && values.split([',', '+']).any(|value| value == "native")
}

/// The error for a command with `args`, if one of them is such an option.
pub fn refusal(args: &[String]) -> Option<String> {
    args.iter().find(|arg| is_native_option(arg)).map(|flag| message(flag))
}

/// The error for a command with `flag`.
pub fn message(flag: &str) -> String {
    let fix = "name the processor, or pass GPU targets with `hbuild --gfx` or `--sm`";
    format!("hbuild: error: `{flag}` would make the result depend on this machine: {fix}\n")
}

#[cfg(test)]
mod tests {
    use super::is_native_option;

    #[test]
    fn notices_questions_about_the_builder() {
        for arg in [
            "-march=native",
            "-mcpu=native+sve",
            "--offload-arch=gfx90a,native",
            "-Wl,-plugin-opt=mcpu=native",
        ] {
            assert!(is_native_option(arg), "{arg}");
        }
        assert!(
            !["-DFLAGS=-march=native", "-march=x86-64", "native.c"]
                .map(is_native_option)
                .contains(&true)
        );
    }
}
