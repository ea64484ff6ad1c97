//! AMD's GPUs. All of ROCm's libraries come from the toolchain, so only the kernel is the host's.

use std::collections::BTreeMap;

use super::{Gpu, choice, field, list, read, usable};

const FOLDERS: &[&str] = &[
    "/sys/class/drm",
    "/sys/class/kfd",
    "/sys/dev/char",
    "/sys/devices/virtual/kfd",
    "/sys/module/amdgpu",
];
const CHOOSERS: &[&str] =
    &["CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];

pub fn find() -> Result<Gpu, String> {
    let mut models = Vec::new();
    let mut devices = Vec::new();
    let mut refusal = None;
    for node in list("/sys/class/kfd/kfd/topology/nodes") {
        let Some((model, minor)) = read(node.join("properties")).and_then(|text| describe(&text))
        else {
            continue;
        };
        match usable(format!("/dev/dri/renderD{minor}")) {
            Ok(device) => {
                models.push(model);
                devices.push(device);
            }
            Err(why) => refusal = Some(why),
        }
    }
    if devices.is_empty() {
        return Err(refusal.unwrap_or_else(|| "this machine has no AMD GPU".to_owned()));
    }
    let env = choice(CHOOSERS, &["HSA_OVERRIDE_GFX_VERSION"], devices.len())?;
    devices.push(usable("/dev/kfd")?);
    // The driver that comes with the kernel has no version of its own.
    let kernel = || format!("of Linux {}", rustix::system::uname().release().to_string_lossy());
    let version = read("/sys/module/amdgpu/version").unwrap_or_else(kernel);
    let description = format!("{}; driver {version}", models.join(", "));
    Ok(Gpu { description, env, devices, folders: FOLDERS, libraries: BTreeMap::new() })
}

/// A node's model and the number of its device, unless it is a CPU.
fn describe(properties: &str) -> Option<(String, u32)> {
    let number = |key| field(properties, key)?.parse::<u32>().ok();
    number("simd_count ").filter(|count| *count > 0)?;
    let target = number("gfx_target_version ")?;
    let id = number("device_id ")?;
    let model =
        format!("AMD gfx{}{:x}{:x} ({id:#06x})", target / 10000, target / 100 % 100, target % 100);
    Some((model, number("drm_render_minor ")?))
}
