"""CUDA from conda-forge in NVIDIA's usual layout, on a Debian system that gives way to another."""

load("providers.star", "LayerInfo")
load("toolchain.star", "apt_source", "mpi_env", "toolchain_providers")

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

def _toolkit(ctx: Context) -> Artifact:
    target = "targets/{}-linux".format("sbsa" if options.architecture == "aarch64" else options.architecture)
    is_whole = [spec for spec in ctx.attr.conda_packages if spec.replace("=", " ").split(" ")[0] in _WHOLE]
    packages = ctx.actions.conda(
        ["conda-forge"],
        ["cuda-version=" + ctx.attr.version] + _CONDA_PACKAGES + ctx.attr.conda_packages,
        prefix = _HOME,
        exclude = FROM_THE_SYSTEM + (_OTHER_PROJECTS if is_whole else []),
        omit = ["bin/nvcc.profile", target + "/bin"],
        link_in_usr = _IN_USR,
    )
    profile = _PROFILE + (_CCCL if _major(ctx.attr.version) >= 13 else "")
    return ctx.actions.merge([
        ("/", packages),
        (_HOME + "/bin/nvcc.profile", ctx.actions.write(profile.format(target = target))),
        (_HOME + "/include", ctx.actions.symlink(target + "/include")),
        (_HOME + "/lib64", ctx.actions.symlink(target + "/lib")),
        ("/usr/local/cuda", ctx.actions.symlink(_HOME)),
    ])

def _cuda_toolchain(ctx: Context) -> list:
    # CUDA 12's headers clash with the C library of Debian 13.
    suite = "trixie" if _major(ctx.attr.version) >= 13 else "bookworm"
    toolkit = _toolkit(ctx)
    if ctx.attr.system:
        root = ctx.actions.toolchain([ctx.actions.apt([apt_source(suite)], _PACKAGES + ctx.attr.packages), toolkit])
    elif ctx.attr.packages:
        fail("without a system, there is nowhere to put Debian's `packages`", hint = "add them to the layer that is the system", attr = "packages")
    else:
        root = toolkit
    return toolchain_providers(root, LayerInfo(
        env = {"CUDACXX": _HOME + "/bin/nvcc", "CUDA_HOME": _HOME, "CUDA_PATH": _HOME} | mpi_env(ctx.attr.packages),
        paths = {"LD_LIBRARY_PATH": [_HOME + "/lib64"], "PATH": [_HOME + "/bin"], "PKG_CONFIG_PATH": [_HOME + "/lib/pkgconfig"]},
        is_system = False,
        add_on = toolkit,
        dropped = ctx.attr.packages,
    ))

cuda_toolchain = rule(
    _cuda_toolchain,
    doc = "CUDA from conda-forge, on a Debian system.",
    attrs = {
        "conda_packages": attr.string_list(doc = "More of CUDA, such as `libcublas-dev`. nvcc, cuobjdump, the runtime and the driver's stub are always there."),
        "packages": attr.string_list(doc = "More Debian packages. g++, CMake, Ninja, make, pkg-config, Perl, Python and the shell tools are always there."),
        "system": attr.bool(default = True, doc = "`False` leaves Debian out, for a layer over a system of your own."),
        "version": attr.string(default = "13.0", doc = "12.0 or later. CUDA 12 is on Debian bookworm, and later ones are on trixie."),
    },
    is_toolchain = True,
)
