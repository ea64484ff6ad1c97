"""ROCm on a Debian system: AMD's own packages, or Debian's, which install in /usr and get AMD's layout as links."""

load("environment.star", "PATH", "unique")
load("glibc.star", "GLIBC_ATTRS", "debian_system", "old_glibc")
load("kits.star", "ROCM", "apt_mpi", "combined", "hipcc_targets")
load("toolchain.star", "apt_source", "pinned_names", "toolchain_providers", "whole_layer")

# The source packages of ROCm. Only these come from experimental, so that the system below them is sid's.
_ROCM_SOURCES = ["aqlprofile", "composable-kernel", "hip*", "miopen", "pkg-rocm-tools", "rccl", "rpp"] + [
    "roc" + name
    for name in "alution blas dbgapi fft m m-* prim profiler* r-runtime rand solver sparse thrust tracer wmma".split()
]

# The packages that make a toolchain one version of ROCm. Their run-time libraries follow from them, and
# other programs may bring older ones beside those.
_HIP = ["hipcc", "libamdhip64-dev"]
_LIBRARIES = ["hipify-perl"] + [
    "lib{}-dev".format(name)
    for name in """
        amd-comgr composable-kernel hipblas hipblas-common hipblaslt hipcub hipfft hiprand hipsolver hipsparse
        hipsparselt hsa-runtime miopen oam rccl rocalution rocblas rocfft rocm-core rocm-smi rocprim rocrand
        rocsolver rocsparse rocthrust roctx rocwmma
    """.split()
]

# `bounded` names the packages that must have the version of the toolchain. trixie's other libraries have
# versions of their own, which a stable suite keeps.
# `implied` names what a package's CMake files need but the package does not depend on.
_VERSIONS = {
    "5.7": struct(
        bounded = _HIP,
        llvm = "17",
        sources = [apt_source("trixie")],
        implied = {"librocm-smi-dev": ["liboam-dev"]},
    ),
    "7.2": struct(
        bounded = _HIP + _LIBRARIES,
        llvm = "22",
        sources = [
            apt_source("sid", check_valid_until = False),
            apt_source("experimental", priority = 900, only_sources = _ROCM_SOURCES, check_valid_until = False),
        ],
        implied = {},
    ),
}

_DEBIANS_PACKAGES = ["hipcc", "libamd-comgr-dev", "libamdhip64-dev", "libhsa-runtime-dev", "rocm-cmake"]

# AMD's compiler, HIP and CMake modules, and libraries that those use without depending on them.
_AMDS_PACKAGES = ["rocm-hip-runtime-dev", "libdrm-dev", "libnuma-dev", "libxml2"]

# Some releases ask for versions of GCC that trixie lacks, or for AMD's builds of libdrm. Debian's serve.
_AMDS_EXCLUDED = ["libgcc-5-dev", "libstdc++-5-dev", "libdrm-amdgpu-amdgpu1", "libdrm-amdgpu-dev", "libdrm2-amdgpu"]

# The key that signs AMD's repositories.
_AMDS_KEY = {"fingerprint": "CA8BB4727A47B4D09B4EE8969386B48A1A693C5C", "key_url": "mirror://rocm/rocm.gpg.key"}

_TOOLS = """
    cmake g++ make ninja-build perl pkgconf python3
    bash coreutils dash diffutils findutils grep gzip libc-bin mawk sed tar
""".split()

# /opt/rocm/include is no link to /usr/include, as `-isystem` with that breaks `#include_next`.
_HEADERS = """
    amd-dbgapi amd_comgr amd_smi ck ck_tile half hip hipblas hipblas-common hipblaslt hipcub hipfft hiprand
    hipsolver hipsparse hipsparselt hsa hsakmt migraphx miopen oam rccl rocalution rocblas rocfft rocm-core
    rocm_smi rocprim rocprofiler-register rocrand rocsolver rocsparse roctracer rocwmma rpp thrust
""".split()

def _links(llvm_version: str) -> dict[str, str]:
    llvm = "/usr/lib/llvm-" + llvm_version
    libraries = "/usr/lib/{}-linux-gnu".format(options.architecture)
    links = {
        "/opt/rocm/amdgcn": "{}/lib/clang/{}/amdgcn".format(llvm, llvm_version),
        "/opt/rocm/bin": "/usr/bin",
        "/opt/rocm/lib": libraries,
        "/opt/rocm/llvm": llvm,
        "/opt/rocm/share": "/usr/share",
        libraries + "/llvm": llvm,
    }

    # Where each version's hipcc looks for clang below ROCM_PATH.
    if llvm_version == "17":
        links[llvm + "/bin/clang++-17"] = "clang"
    else:
        links[libraries + "/llvm-" + llvm_version] = llvm
    for name in ["amdclang", "amdclang++"]:
        links[llvm + "/bin/" + name] = "clang"
        links["/usr/bin/" + name] = llvm + "/bin/clang"
    for name in _HEADERS:
        links["/opt/rocm/include/" + name] = "/usr/include/" + name

    # Debian's CMake files go up four folders to find their prefix. From /opt/rocm/lib/cmake/NAME, that is /opt.
    for name in ["bin", "include", "lib", "share"]:
        links["/opt/" + name] = "/usr/" + name
    return links

def _series(ctx: Context, bounded: list[str]) -> dict[str, str]:
    """The version that each package must have, unless `packages` gives it a version or a suite."""
    chosen = [it.split(mark)[0].strip() for it in ctx.attr.packages for mark in ["=", "/", "("] if mark in it]
    return {name: ctx.attr.version for name in bounded if name not in chosen}

def _release(ctx: Context, packages: Artifact) -> str:
    """ROCm's full version, such as 7.2.4, by the HIP that is pinned."""
    for package in ctx.actions.installed(packages):
        if package.name == "libamdhip64-dev":
            return package.version.split(":")[-1].replace("+", "-").replace("~", "-").split("-")[0]
    return ctx.attr.version

def _debians_rocm(ctx: Context, install: typing.Callable) -> (Artifact, struct):
    if ctx.attr.keyring:
        fail("`keyring` is for AMD's repository, and {} is Debian's ROCm".format(ctx.attr.version), hint = 'remove it, or name one of AMD\'s releases, such as "7.1.1"', attr = "keyring")
    version = _VERSIONS[ctx.attr.version]
    implied = [extra for name in ctx.attr.packages for extra in version.implied.get(name, [])]
    wanted = sorted(unique(_DEBIANS_PACKAGES + _TOOLS + ctx.attr.packages + implied))

    # Clang runs this for `--gfx amdgcnspirv`.
    extras = ["llvm-spirv-22"] if version.llvm == "22" else []
    packages = install(version.sources, wanted, series = _series(ctx, version.bounded), extras = extras)
    layout = [(path, ctx.actions.symlink(target)) for path, target in _links(version.llvm).items()]
    layout.append(("/opt/rocm/.info/version", ctx.actions.write(_release(ctx, packages) + "\n")))

    compilers = "/usr/lib/llvm-{}/bin".format(version.llvm)
    env = {
        "CC": compilers + "/clang",
        "CMAKE_PREFIX_PATH": "/usr:/opt/rocm",
        "CXX": compilers + "/clang++",
        "HIPCXX": compilers + "/clang++",
        "HIP_PLATFORM": "amd",
        "PATH": PATH + ":" + compilers,
    }
    return ctx.actions.toolchain([packages, ctx.actions.merge(layout)]), struct(env = env, paths = {})

def _amds_rocm(ctx: Context, install: typing.Callable) -> (Artifact, struct):
    """AMD's packages for Ubuntu 24.04, which are also those that it offers for Debian 13."""
    version = ctx.attr.version
    numbers = [int(part) if part.isdigit() and len(part) < 4 else -1 for part in version.split(".")]
    if len(numbers) != 3 or -1 in numbers or numbers < [6, 2, 0]:
        hint = 'write {} for Debian\'s, or one of AMD\'s releases from "6.2.0" on, such as "6.4.4" or "7.1.1"'
        fail("{} is not a version of ROCm that this rule has".format(repr(version)), hint = hint.format(" or ".join([repr(it) for it in _VERSIONS])), attr = "version")

    # Debian has older packages of the same names, some with higher versions.
    key = {"keyring": ctx.attr.keyring} if ctx.attr.keyring else _AMDS_KEY
    amd = apt_source("noble", url = "mirror://rocm/apt/" + version.removesuffix(".0"), priority = 600, **key)
    wanted = sorted(unique(_AMDS_PACKAGES + _TOOLS + ctx.attr.packages))
    layers = [install([amd, apt_source("trixie")], wanted, exclude = _AMDS_EXCLUDED)]
    if "libamdhip64-dev" in pinned_names(ctx, layers[0]):
        layers.append(ctx.actions.fail(
            "its `packages` would bring Debian's HIP beside AMD's " + version,
            hint = "use AMD's names, such as `rocblas-dev` for `librocblas-dev`",
        ))
    return ctx.actions.gpu_toolchain(layers), ROCM

def _rocm_toolchain(ctx: Context) -> list:
    glibc = old_glibc(ctx)
    install = partial(debian_system, ctx, glibc, partial(ctx.actions.conda, ["conda-forge"], glibc.specs))
    root, rocm = (_debians_rocm if ctx.attr.version in _VERSIONS else _amds_rocm)(ctx, install)
    kit = combined([rocm, apt_mpi(pinned_names(ctx, root))])
    return toolchain_providers(root, whole_layer(kit.env | glibc.env | hipcc_targets(options.gfx), paths = kit.paths, is_system = True))

rocm_toolchain = rule(
    _rocm_toolchain,
    doc = """A Debian system with ROCm.

    5.7 is Debian trixie with clang 17; 7.2 is sid and experimental with clang 22. A version of three numbers is
    that release from AMD's repository, `mirror://rocm/`, on trixie.
    """,
    attrs = GLIBC_ATTRS | {
        "keyring": attr.string(doc = "For AMD's releases: a key file in the package, in place of AMD's key. It is for a mirror that signs with its own."),
        "packages": attr.string_list(doc = "More packages, of Debian or of AMD's release. HIP, g++, CMake, Ninja, make, pkg-config, Perl, Python and the shell tools are always there."),
        "version": attr.string(mandatory = True, doc = 'Debian\'s "5.7" or "7.2", or one of AMD\'s releases from "6.2.0" on, such as "6.4.4" or "7.1.1".'),
    },
    is_toolchain = True,
)
