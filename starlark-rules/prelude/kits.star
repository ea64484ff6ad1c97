"""The variables that a toolchain gets for what it holds: ROCm, CUDA and MPI.

What packages hold is known from their names in the lock. An image or an archive cannot be read before the
build, so its commands are given `env_if`, and get the same variables if the compiler is there.
"""

load("providers.star", "provider")

# Marks a toolchain that has an image, a plain folder or packages without pins among its layers.
UnlistedInfo = provider({})

def _kit(env: dict[str, str], paths: dict[str, list[str]] = {}) -> struct:
    """Variables, and folders for search paths."""
    return struct(env = env, paths = paths)

def combined(kits: list) -> struct:
    """All of `kits`, each with `env` and `paths`. Of a variable the last value wins, and of a path the first folders."""
    env, paths = {}, {}
    for kit in kits:
        env.update(kit.env)
        for name, folders in kit.paths.items():
            paths[name] = paths.get(name, []) + folders
    return _kit(env, paths)

def hipcc_targets(gfx: list[str]) -> dict[str, str]:
    """What hipcc builds for when a call names no target. It would otherwise look for a GPU."""
    return {"HCC_AMDGPU_TARGET": ",".join(gfx)} if gfx else {}

# ROCm as AMD lays it out. The loader finds its libraries through its cache.
ROCM = _kit(
    {
        "CC": "/opt/rocm/llvm/bin/clang",
        "CXX": "/opt/rocm/llvm/bin/clang++",
        "HIPCXX": "/opt/rocm/llvm/bin/clang++",
        "HIP_PLATFORM": "amd",
        "ROCM_PATH": "/opt/rocm",
    },
    {
        "CMAKE_PREFIX_PATH": ["/usr", "/opt/rocm"],
        "LIBRARY_PATH": ["/opt/rocm/lib"],
        "PATH": ["/opt/rocm/bin", "/opt/rocm/llvm/bin"],
        "PKG_CONFIG_PATH": ["/opt/rocm/lib/pkgconfig"],
    },
)

def cuda_at(home: str) -> struct:
    """CUDA as NVIDIA lays it out. The stubs stand in for the driver's libraries in a link, and only there."""
    return _kit({"CUDACXX": home + "/bin/nvcc", "CUDA_HOME": home, "CUDA_PATH": home}, {
        "LD_LIBRARY_PATH": [home + "/lib64"],
        "LIBRARY_PATH": [home + "/lib64", home + "/lib64/stubs"],
        "PATH": [home + "/bin"],
    })

CUDA = cuda_at("/usr/local/cuda")

# For each variable that names a GPU compiler: its language, the rule that brings one, how the names of its
# targets start, and the vendor's layout.
COMPILERS = {
    "CUDACXX": struct(language = "CUDA", rule = "cuda_toolchain", start = "sm_", kit = CUDA),
    "HIPCXX": struct(language = "HIP", rule = "rocm_toolchain", start = "gfx", kit = ROCM),
}

def _numbered(names: list[str], start: str) -> list[str]:
    """What follows `start` in the names that have only a version there, the highest last."""
    ends = [name.removeprefix(start) for name in names if name.startswith(start)]
    return sorted([end for end in ends if end.replace("-", "").isdigit()], key = lambda end: [int(part or "0") for part in end.split("-")])

def has_amds_rocm(names: list[str]) -> bool:
    """Whether AMD's own compiler is among these apt packages. Their names may end with a version."""
    return bool([name for name in names if name.rstrip("0123456789.") in ("amdrocm-llvm", "rocm-llvm")])

def apt_compilers(names: list[str]) -> struct:
    """The GPU compilers among these apt packages, from the vendors or from a distribution."""
    kits = []
    clangs, nvccs = _numbered(names, "clang-"), _numbered(names, "cuda-nvcc-")
    if has_amds_rocm(names):
        kits += [ROCM, _kit(hipcc_targets(options.gfx))]
    elif "hipcc" in names and clangs:
        llvm = (_numbered(names, "rocm-device-libs-") or clangs)[-1]
        kits.append(_kit({"HIPCXX": "/usr/lib/llvm-{}/bin/clang++".format(llvm), "HIP_PLATFORM": "amd"} | hipcc_targets(options.gfx)))
    if nvccs:
        kits.append(cuda_at("/usr/local/cuda-" + nvccs[-1].replace("-", ".")))
    elif "nvidia-cuda-toolkit" in names:
        kits.append(_kit({"CUDACXX": "/usr/bin/nvcc"}))
    return combined(kits)

def apt_mpi(names: list[str]) -> struct:
    """The MPI among these Debian packages. Its library is on the usual paths, but `mpi.h` is not."""
    triple = options.architecture + "-linux-gnu"
    if "libopenmpi-dev" in names:
        home = "/usr/lib/{}/openmpi".format(triple)
        return _kit({"MPI_HOME": home}, {"CPATH": [home + "/include"]})
    if "libmpich-dev" in names:
        return _kit({"MPI_HOME": "/usr/lib/{}/mpich".format(triple)}, {"CPATH": ["/usr/include/{}/mpich".format(triple)]})
    return _kit({})

# conda's `mpicc` and its kin would call conda's compilers, which are not installed.
_MPI_COMPILERS = {
    "mpich": {"MPICH_CC": "cc", "MPICH_CXX": "c++", "MPICH_FC": "gfortran"},
    "openmpi": {"OMPI_CC": "cc", "OMPI_CXX": "c++", "OMPI_FC": "gfortran"},
}

def conda_libraries(prefix: str, names: list[str]) -> struct:
    """Lets compilers and CMake find the libraries among these conda packages."""
    folders = {"CMAKE_PREFIX_PATH": "", "CPATH": "/include", "LIBRARY_PATH": "/lib", "PKG_CONFIG_PATH": "/lib/pkgconfig"}
    mpi = [_kit(env | {"MPI_HOME": prefix}) for name, env in _MPI_COMPILERS.items() if name in names]
    return combined([_kit({}, {name: [prefix + folder] for name, folder in folders.items()})] + mpi)

def cuda_target() -> str:
    """The folder of CUDA's headers and libraries for this CPU, from the top of the toolkit."""
    return "targets/{}-linux".format("sbsa" if options.architecture == "aarch64" else options.architecture)

def is_for_gpus(names: list[str]) -> bool:
    """Whether these conda packages have any of CUDA, or MPI."""
    return bool([name for name in names if name == "cuda-version" or name in _MPI_COMPILERS])

def conda_cuda(prefix: str, names: list[str]) -> struct:
    """CUDA as conda lays it out, if it is among these packages."""
    if "cuda-version" not in names:
        return _kit({})
    target = prefix + "/" + cuda_target()
    env = {"CUDACXX": prefix + "/bin/nvcc", "CUDA_HOME": target, "CUDA_PATH": target} if "cuda-nvcc-impl" in names else {}
    return _kit(env, {"CPATH": [target + "/include"], "LIBRARY_PATH": [target + "/lib", target + "/lib/stubs"]})
