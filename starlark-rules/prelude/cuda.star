"""CUDA from conda-forge in NVIDIA's usual layout, on a Debian system that gives way to another."""

load("glibc.star", "GLIBC_ATTRS", "debian_system", "old_glibc")
load("kits.star", "apt_mpi", "combined", "conda_libraries", "cuda_at", "cuda_target")
load("providers.star", "LayerInfo")
load("toolchain.star", "apt_source", "pinned_names", "toolchain_providers", "whole_layer")

_HOME = "/opt/cuda"

_PACKAGES = """
    cmake g++ make ninja-build perl pkgconf python3
    bash coreutils dash debianutils diffutils findutils grep gzip libc-bin mawk sed tar
""".split()

_CONDA_PACKAGES = ["cuda-cudart-static", "cuda-cuobjdump", "cuda-driver-dev", "cuda-nvcc-impl"]

# The system brings the host compiler and its libraries.
FROM_THE_SYSTEM = """
    _openmp_mutex binutils binutils_* gcc gcc_* gxx gxx_* kernel-headers_* ld_impl_* libgcc libgcc-* libgomp
    libstdcxx libstdcxx-* sysroot_*
""".split()

# These bring all of CUDA's libraries, and with them other projects' headers, which would then lie in
# the toolkit's `include` and hide the system's.
_WHOLE = ["cuda", "cuda-libraries-dev", "cuda-toolkit"]
_OTHER_PROJECTS = ["ocl-icd", "rdma-core"]

# NVIDIA's libraries beyond the toolkit. Its own packages and Arch's put them in /usr.
_IN_USR = [folder + name + "*" for name in ["cudnn", "cudss", "cusparseLt", "cutensor", "nccl", "nvshmem"] for folder in ["include/", "lib/lib"]]

# A library that calls the driver needs `libcuda.so.1`, and so does the link of each program that uses it.
# The linker reads `ld.so.conf.d`. The loader does not, and so never takes the stub for the driver.
_FOR_LINKS = _HOME + "/link-stubs"

# conda's own profile makes the folder of the target the toolkit's root, and CMake would then look for programs there.
_PROFILE = """\
TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/{target}/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/{target}/lib/stubs" "-L$(TOP)/{target}/lib"
"""

# Since CUDA 13, Thrust, CUB and libcu++ have a folder of their own.
_CCCL = 'SYSTEM_INCLUDES += "-isystem" "$(TOP)/{target}/include/cccl" $(_SPACE_)\n'

def _major(version: str) -> int:
    parts = version.split(".")
    if len(parts) != 2 or not (parts[0].isdigit() and parts[1].isdigit()) or int(parts[0]) < 12:
        fail("{} is not a CUDA version that conda-forge has".format(repr(version)), hint = 'write "12.0" or later, such as "13.0"', attr = "version")
    return int(parts[0])

def _toolkit(ctx: Context, conda: typing.Callable, without: list[str]) -> Artifact:
    target = cuda_target()

    # The loader looks in /usr/lib last, so the system's own libraries win, and so does a driver's.
    link_in_usr = _IN_USR + (["lib/*.so*"] if ctx.attr.conda_packages else [])
    packages = conda(prefix = _HOME, omit = ["bin/nvcc.profile", target + "/bin"], link_in_usr = link_in_usr, without = without)
    stubs = "{}/{}/lib/stubs".format(_HOME, target)
    profile = _PROFILE + (_CCCL if _major(ctx.attr.version) >= 13 else "")
    parts = [
        ("/", packages),
        (_HOME + "/bin/nvcc.profile", ctx.actions.write(profile.format(target = target))),
        (_HOME + "/include", ctx.actions.symlink(target + "/include")),
        (_HOME + "/lib64", ctx.actions.symlink(target + "/lib")),
        (_FOR_LINKS + "/libcuda.so.1", ctx.actions.symlink(stubs + "/libcuda.so")),
        ("/etc/ld.so.conf.d/cuda-link-stubs.conf", ctx.actions.write(_FOR_LINKS + "\n")),
        ("/usr/local/cuda", ctx.actions.symlink(_HOME)),
    ]

    # NVML is a part of the driver. Without one, a program still loads, and NVML tells it that there is none.
    if "cuda-nvml-dev" in pinned_names(ctx, packages):
        parts.append(("/usr/lib/libnvidia-ml.so.1", ctx.actions.select(packages, stubs + "/libnvidia-ml.so")))
    return ctx.actions.merge(parts)

def _cuda_toolchain(ctx: Context) -> list:
    if not ctx.attr.system and ctx.attr.packages:
        fail("without a system, there is nowhere to put Debian's `packages`", hint = "add them to the layer that is the system", attr = "packages")
    if not ctx.attr.system and ctx.attr.glibc:
        fail("without a system, there is no glibc to choose", hint = "set `glibc` on the layer that is the system", attr = "glibc")

    # CUDA 12's headers clash with the C library of Debian 13.
    suite, gcc = ("trixie", "14") if _major(ctx.attr.version) >= 13 else ("bookworm", "12")
    glibc = old_glibc(ctx, gcc)
    is_whole = [spec for spec in ctx.attr.conda_packages if spec.replace("=", " ").split(" ")[0] in _WHOLE]
    conda = partial(
        ctx.actions.conda,
        ["conda-forge"],
        ["cuda-version=" + ctx.attr.version] + _CONDA_PACKAGES + ctx.attr.conda_packages + glibc.specs,
        exclude = FROM_THE_SYSTEM + (_OTHER_PROJECTS if is_whole else []),
    )
    toolkit = _toolkit(ctx, conda, glibc.names)
    root = toolkit
    kits = [cuda_at(_HOME), whole_layer(glibc.env, paths = {"PKG_CONFIG_PATH": [_HOME + "/lib/pkgconfig"]})]
    if ctx.attr.conda_packages:
        kits.append(conda_libraries(_HOME, pinned_names(ctx, toolkit)))
    if ctx.attr.system:
        system = debian_system(ctx, glibc, conda, [apt_source(suite)], _PACKAGES + ctx.attr.packages)
        kits.append(apt_mpi(pinned_names(ctx, system)))
        root = ctx.actions.gpu_toolchain([system, toolkit])
    kit = combined(kits)
    return toolchain_providers(root, LayerInfo(env = kit.env, paths = kit.paths, is_system = False, add_on = toolkit, dropped = ctx.attr.packages))

cuda_toolchain = rule(
    _cuda_toolchain,
    doc = "CUDA from conda-forge, on a Debian system.",
    attrs = GLIBC_ATTRS | {
        "conda_packages": attr.string_list(doc = "More of CUDA and other libraries, such as `libcublas-dev`, `nccl` or `openmpi`. nvcc, cuobjdump, the runtime and the driver's stub are always there."),
        "packages": attr.string_list(doc = "More Debian packages. g++, CMake, Ninja, make, pkg-config, Perl, Python and the shell tools are always there."),
        "system": attr.bool(default = True, doc = "`False` leaves Debian out, for a layer over a system of your own."),
        "version": attr.string(default = "13.0", doc = "12.0 or later. CUDA 12 is on Debian bookworm, and later ones are on trixie."),
    },
    is_toolchain = True,
)
