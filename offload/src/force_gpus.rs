//! Makes `--gfx` and `--sm` win over the targets that a call names.
//!
//! Under `force_gpus` they win in every call that builds a fat binary. Other calls keep their own: the
//! caller of a device-only compile has a file in mind for that one GPU, and a probe asks about it.

use std::collections::BTreeSet;

use hbuild_core::nested::{Caller, Title};

use crate::call::{Call, Language};
use crate::nvcc_call::NvccCall;
use crate::{probes, targets};

/// Changes the targets in `args`, the arguments of a `call` of Clang. Tells whether it did.
pub fn clang(caller: &Caller, call: &Call, args: &mut Vec<String>) -> bool {
    let named = targets::named(args);
    let Some(requested) = requested(caller, call, &named) else { return false };
    let wanted = match caller.offload().force_gpus {
        true => requested,
        false => without_clashes(&named, &requested),
    };
    let must_change = !named.is_empty() && wanted != named;
    if must_change {
        args.retain(|arg| !targets::is_option(arg));
        args.extend(wanted.iter().map(|target| format!("--offload-arch={target}")));
    }
    must_change
}

/// Under `force_gpus`, overrides the targets that are in `all_options` but not on the command line,
/// such as those of a configuration file. Tells whether it changed `args`.
pub fn hidden_targets(
    caller: &Caller,
    call: &Call,
    all_options: &[String],
    args: &mut Vec<String>,
) -> bool {
    let named = targets::named(all_options);
    let forced = requested(caller, call, &named).filter(|_| caller.offload().force_gpus);
    let Some(forced) = forced.filter(|forced| !named.is_empty() && *forced != named) else {
        return false;
    };
    args.push("--no-offload-arch=all".to_owned());
    args.extend(forced.iter().map(|target| format!("--offload-arch={target}")));
    true
}

/// Whether a `call` of nvcc is to build for `--sm` in place of its own targets.
pub fn applies_to_nvcc(caller: &Caller, call: &NvccCall) -> bool {
    caller.offload().force_gpus
        && call.embeds_device_code()
        && !output_is_discarded(caller, &call.title("whole"), call.output())
        && !targets::nvcc_flags(caller).is_empty()
}

/// The requested targets, sorted, if there are any and `call` builds a fat binary.
fn requested(caller: &Caller, call: &Call, named: &[String]) -> Option<Vec<String>> {
    let openmp = || {
        let is_amd = !named.first()?.starts_with("sm_");
        let language = if is_amd { Language::Hip } else { Language::Cuda };
        call.args.iter().any(|arg| arg.starts_with("-fopenmp")).then_some(language)
    };
    let mut requested = targets::requested(caller, call.gpu_language().or_else(openmp)?);
    requested.sort();
    let is_fat = call.embeds_device_code()
        && !output_is_discarded(caller, &call.title(), call.output.as_deref());
    (is_fat && !requested.is_empty()).then_some(requested)
}

fn output_is_discarded(caller: &Caller, title: &Title, output: Option<&str>) -> bool {
    caller.is_trial(title)
        || probes::needs_no_gpu_target(&caller.cwd, title)
        || output == Some("/dev/null")
}

/// `named` without those that Clang refuses beside a requested one. It takes `gfx90a:xnack+` with
/// `gfx90a:xnack-`, but neither with `gfx90a`, which a recipe may have from `--gfx`.
fn without_clashes(named: &[String], requested: &[String]) -> Vec<String> {
    fn parts(target: &str) -> (Option<&str>, BTreeSet<&str>) {
        let mut parts = target.split(':');
        (parts.next(), parts.map(|feature| feature.trim_end_matches(['+', '-'])).collect())
    }
    let clashes = |target: &String| {
        let (processor, features) = parts(target);
        let mut rivals = requested.iter().filter(|it| named.contains(it)).map(|it| parts(it));
        rivals.any(|rival| rival.0 == processor && rival.1 != features)
    };
    named.iter().filter(|target| requested.contains(target) || !clashes(target)).cloned().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_forms_that_clash_with_a_requested_target_go() {
        let list = |text: &str| text.split(' ').map(String::from).collect::<Vec<_>>();
        for (named, requested, kept) in [
            ("gfx908:xnack- gfx90a gfx90a:xnack+ gfx90a:xnack-", "gfx90a", "gfx908:xnack- gfx90a"),
            ("gfx90a gfx90a:xnack+ gfx90a:xnack-", "gfx90a:xnack-", "gfx90a:xnack+ gfx90a:xnack-"),
            ("gfx90a:xnack+ gfx90a:xnack-", "gfx90a", "gfx90a:xnack+ gfx90a:xnack-"),
            ("gfx908 gfx908:xnack+", "gfx90a", "gfx908 gfx908:xnack+"),
        ] {
            assert_eq!(super::without_clashes(&list(named), &list(requested)), list(kept));
        }
    }
}
