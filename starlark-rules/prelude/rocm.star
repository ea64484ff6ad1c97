"""ROCm from Debian's packages, which install in /usr, with AMD's /opt/rocm layout as links."""

load("environment.star", "PATH", "unique")
load("toolchain.star", "apt_source", "mpi_env", "toolchain_providers", "whole_layer")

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

_PACKAGES = """
    hipcc libamd-comgr-dev libamdhip64-dev libhsa-runtime-dev rocm-cmake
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

def _rocm_toolchain(ctx: Context) -> list:
    version = _VERSIONS[ctx.attr.version]
    implied = [extra for name in ctx.attr.packages for extra in version.implied.get(name, [])]
    implied += ["llvm-spirv-22"] if version.llvm == "22" else []  # Clang runs it for `--gfx amdgcnspirv`.
    wanted = sorted(unique(_PACKAGES + ctx.attr.packages + implied))
    packages = ctx.actions.apt(version.sources, wanted, series = _series(ctx, version.bounded))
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
    } | mpi_env(ctx.attr.packages)
    if options.gfx:
        # What hipcc builds for when a call names no target. It would otherwise look for a GPU.
        env["HCC_AMDGPU_TARGET"] = ",".join(options.gfx)
    return toolchain_providers(ctx.actions.toolchain([packages, ctx.actions.merge(layout)]), whole_layer(env, is_system = True))

rocm_toolchain = rule(
    _rocm_toolchain,
    doc = """A Debian system with ROCm.

    5.7 is Debian trixie with clang 17; 7.2 is sid and experimental with clang 22.
    """,
    attrs = {
        "packages": attr.string_list(doc = "More Debian packages. HIP, g++, CMake, Ninja, make, pkg-config, Perl, Python and the shell tools are always there."),
        "version": attr.string(mandatory = True, values = list(_VERSIONS), doc = "ROCm's version."),
    },
    is_toolchain = True,
)
