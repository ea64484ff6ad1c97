//! NVIDIA's GPUs. The libraries that talk to the kernel's driver must be of its very version, so
//! they come from the host.

use std::path::{Path, PathBuf};

use super::{Gpu, choice, field, is_device, libraries, list, name, read, usable};

const FOLDERS: &[&str] = &["/sys/module/nvidia", "/sys/module/nvidia_uvm"];
/// The driver's libraries for computing and video. Those for graphics need much more of the host.
const LIBRARIES: &[&str] = &[
    "libcuda",
    "libcudadebugger",
    "libnvcuvid",
    "libnvidia-allocator",
    "libnvidia-cfg",
    "libnvidia-compiler",
    "libnvidia-encode",
    "libnvidia-fatbinaryloader",
    "libnvidia-gpucomp",
    "libnvidia-ml",
    "libnvidia-nvvm",
    "libnvidia-nvvm70",
    "libnvidia-opencl",
    "libnvidia-opticalflow",
    "libnvidia-pkcs11",
    "libnvidia-pkcs11-openssl3",
    "libnvidia-ptxjitcompiler",
    "libnvidia-tileiras",
];
/// These let their holder partition a GPU, and watch all its partitions.
const ADMINISTRATIVE: [&str; 2] = ["nvidia-cap1", "nvidia-cap2"];

pub fn find() -> Result<Gpu, String> {
    let numbered = |node: &PathBuf| {
        name(node).strip_prefix("nvidia").is_some_and(|rest| rest.parse::<u32>().is_ok())
    };
    let nodes: Vec<_> = list("/dev").into_iter().filter(numbered).map(usable).collect();
    let mut devices: Vec<_> = nodes.iter().flatten().cloned().collect();
    if devices.is_empty() {
        let refusal = nodes.into_iter().find_map(Result::err);
        return Err(refusal.unwrap_or_else(|| "this machine has no NVIDIA GPU".to_owned()));
    }
    let env = choice(&["CUDA_VISIBLE_DEVICES"], &["CUDA_DEVICE_ORDER"], devices.len())?;
    let models = models(&devices);
    let version = read("/sys/module/nvidia/version").filter(|_| !models.is_empty());
    let version =
        version.ok_or("/sys names no NVIDIA driver and GPU, and a test's key needs both")?;

    devices.push(usable("/dev/nvidiactl")?);
    devices.push(
        usable("/dev/nvidia-uvm")
            .map_err(|why| format!("{why}; `nvidia-modprobe -u -c 0` makes it"))?,
    );
    let optional =
        ["/dev/nvidia-caps", "/dev/nvidia-caps-imex-channels"].into_iter().flat_map(list);
    let optional = optional.chain(["/dev/nvidia-uvm-tools".into()]);
    devices
        .extend(optional.filter(|node| is_device(node) && !ADMINISTRATIVE.contains(&name(node))));

    let libraries = libraries::find(LIBRARIES);
    let cuda =
        libraries.get("libcuda.so.1").ok_or("this machine's loader does not find libcuda.so.1")?;
    // A compatibility package brings a newer library than the kernel's driver, and its name says so.
    let description = format!("{}; driver {version}, {}", models.join(", "), name(cuda));
    Ok(Gpu { description, env, devices, folders: FOLDERS, libraries })
}

/// The model of each GPU. A container is told of all the host's, though it has the `nodes` of some.
fn models(nodes: &[PathBuf]) -> Vec<String> {
    let model = |card: PathBuf| {
        let id = read(card.join("device"))?;
        let about = Path::new("/proc/driver/nvidia/gpus").join(name(&card)).join("information");
        let about = read(about).unwrap_or_default();
        let node = field(&about, "Device Minor:").map(|minor| format!("/dev/nvidia{minor}").into());
        let model = field(&about, "Model:").unwrap_or("NVIDIA GPU");
        node.is_none_or(|node| nodes.contains(&node)).then(|| format!("{model} ({id})"))
    };
    list("/sys/bus/pci/drivers/nvidia").into_iter().filter_map(model).collect()
}
