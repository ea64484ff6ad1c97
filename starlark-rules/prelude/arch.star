"""The systems that PKGBUILDs are built on: Arch's own packages, or Debian's in their place."""

load("cuda.star", "FROM_THE_SYSTEM", "cuda_toolchain")
load("environment.star", "unique")
load("rocm.star", "rocm_toolchain")
load("toolchain.star", "apt_packages", "pinned_names", "toolchain", "toolchain_providers", "until_locked", "whole_layer")

# The Debian packages that makepkg needs.
MAKEPKG = """
    makepkg bash binutils bzip2 coreutils dash diffutils fakeroot file findutils git grep gzip libarchive-tools
    libc-bin mawk patch sed util-linux xz-utils zstd
""".split()

# What Arch's base-devel lets every recipe take for granted.
_BASE_DEVEL = "autoconf automake bison debianutils flex g++ libtool make pkgconf tar".split()

# nvcc refuses the GCC of Debian sid, which ROCm 7.2 comes with.
_FOR_NVCC = "g++-15"

_OS_RELEASE = 'NAME="Arch Linux"\nPRETTY_NAME="Arch Linux"\nID=arch\nBUILD_ID=rolling\n'

# Users that every Arch system has, with their own id and their group's, and then the user of actions.
_USERS = {"root": (0, 0), "bin": (1, 1), "daemon": (2, 2), "mail": (8, 12), "ftp": (14, 11), "http": (33, 33), "nobody": (65534, 65534), "builder": (1000, 1000)}
_GROUPS = {name: ids[1] for name, ids in _USERS.items()} | {"sys": 3, "tty": 5, "log": 19, "games": 50, "lock": 54}

# Projects take a system with one of these for Debian.
_SIGNS_OF_DEBIAN = ["etc/debconf.conf", "etc/debian_version", "etc/lsb-release"]

def as_arch(ctx: Context, system: Artifact) -> Artifact:
    """`system`, with the files by which Arch names itself and its users."""
    users = ["{0}:x:{1}:{2}:{0}:/tmp:/bin/sh\n".format(name, *ids) for name, ids in _USERS.items()]
    files = {
        "etc/arch-release": ctx.actions.write(""),
        "etc/group": ctx.actions.write("".join(["{}:x:{}:\n".format(*group) for group in _GROUPS.items()])),
        "etc/os-release": ctx.actions.symlink("../usr/lib/os-release"),
        "etc/passwd": ctx.actions.write("".join(users)),
        "usr/lib/os-release": ctx.actions.write(_OS_RELEASE),
    }
    return ctx.actions.toolchain([system, ctx.actions.merge(files.items())], omit = files.keys() + _SIGNS_OF_DEBIAN)

def _pacman_layer(names: list[str]) -> typing.Any:
    """What rules must know of the GPU compilers among these packages, before any is unpacked."""
    env, folders = {}, []
    if "hip-runtime-amd" in names:
        env |= {"HIPCXX": "/opt/rocm/llvm/bin/clang++", "HIP_PLATFORM": "amd", "ROCM_PATH": "/opt/rocm"}
        env |= {"HCC_AMDGPU_TARGET": ",".join(options.gfx)} if options.gfx else {}
        folders.append("/opt/rocm/bin")
    if "cuda" in names:
        env |= {"CUDACXX": "/opt/cuda/bin/nvcc", "CUDA_PATH": "/opt/cuda"}

        # `cuda` depends on a package such as gcc14 while Arch's own GCC is too new for it.
        env |= {"NVCC_CCBIN": "/usr/bin/g++-" + name[3:] for name in names if name.startswith("gcc") and name[3:].isdigit()}
        folders.append("/opt/cuda/bin")
    return whole_layer(env, paths = {"PATH": folders} if folders else {}, is_system = "glibc" in names)

def _pacman_packages(ctx: Context) -> list:
    repositories = {name: ctx.attr.servers.get(name, ctx.attr.server) for name in ctx.attr.repositories}
    for attribute in ["servers", "unsigned"]:
        for name in getattr(ctx.attr, attribute):
            if name not in repositories:
                fail("`{}` names `{}`, which is not among `repositories`".format(attribute, name), attr = attribute)
    root = ctx.actions.pacman(repositories, ctx.attr.packages, exclude = ctx.attr.exclude, keyring = ctx.attr.keyring, unsigned = ctx.attr.unsigned)
    names = pinned_names(ctx, root)
    return toolchain_providers(root, _pacman_layer(names)) + until_locked(names)

pacman_packages = rule(
    _pacman_packages,
    doc = "Packages of a pacman repository, unpacked with all that they depend on.",
    attrs = {
        "exclude": attr.string_list(doc = "Names on which dependencies are ignored."),
        "keyring": attr.string(doc = "A file in the package with keys that may sign packages, besides Arch's."),
        "packages": attr.string_list(mandatory = True, doc = "Names, relations such as `glibc>=2.40`, or groups."),
        "repositories": attr.string_list(default = ["core", "extra"], doc = "A package comes from the first that has it."),
        "server": attr.string(default = "mirror://arch/$repo/os/$arch", doc = "As in `pacman.conf`."),
        "servers": attr.string_dict(doc = "Another server for single repositories."),
        "unsigned": attr.string_list(doc = "Repositories whose packages need no signature."),
    },
    is_toolchain = True,
)

def _conda_layer(ctx: Context) -> list:
    prefix = "/opt/conda"

    # The loader looks in /usr/lib last, so the system's own libraries win.
    root = ctx.actions.conda(["conda-forge"], ctx.attr.packages, prefix = prefix, exclude = FROM_THE_SYSTEM, link_in_usr = ["lib/*.so*"])
    folders = {"CMAKE_PREFIX_PATH": "", "CPATH": "/include", "LIBRARY_PATH": "/lib", "PATH": "/bin", "PKG_CONFIG_PATH": "/lib/pkgconfig"}
    return toolchain_providers(root, whole_layer({}, paths = {name: [prefix + folder] for name, folder in folders.items()}))

_conda_layer_rule = rule(_conda_layer, attrs = {"packages": attr.string_list(doc = "Packages of conda-forge.")}, is_toolchain = True)

def _debian_toolchain(name: str, packages: list[str], conda_packages: list[str], rocm: str, cuda: str) -> None:
    needs_older_gcc = bool(cuda) and rocm == "7.2"
    packages = sorted(unique(MAKEPKG + _BASE_DEVEL + packages + ([_FOR_NVCC] if needs_older_gcc else [])))
    if cuda and not rocm:
        cuda_toolchain(name = name, version = cuda, packages = packages, conda_packages = conda_packages)
        return
    if rocm and not cuda and not conda_packages:
        rocm_toolchain(name = name, version = rocm, packages = packages)
        return
    layers = [name + ("-rocm" if rocm else "-packages")]
    if rocm:
        rocm_toolchain(name = layers[0], version = rocm, packages = packages)
    else:
        apt_packages(name = layers[0], packages = packages)
    if cuda:
        layers.append(name + "-cuda")
        cuda_toolchain(name = layers[1], version = cuda, system = False, conda_packages = conda_packages)
    elif conda_packages:
        layers.append(name + "-conda")
        _conda_layer_rule(name = layers[1], packages = conda_packages)
    env = {"NVCC_CCBIN": "/usr/bin/" + _FOR_NVCC} if needs_older_gcc else {}
    toolchain(name = name, layers = [":" + layer for layer in layers], env = env)

def makepkg_toolchain(
        *,
        name: str,
        distro: str = "debian",
        packages: list[str] = [],
        conda_packages: list[str] = [],
        rocm: str = "",
        cuda: str = "",
        **more: typing.Any) -> None:
    """A system with makepkg and what Arch's base-devel has.

    Args:
        distro: Whose packages it is made of: `debian` or `arch`. With `arch`, it also takes the attributes of `pacman_packages`.
        packages: More of those packages.
        conda_packages: On Debian: packages of conda-forge, such as more of CUDA.
        rocm: On Debian: the version of ROCm to add.
        cuda: On Debian: the version of CUDA to add.
    """
    if distro == "arch":
        if conda_packages or rocm or cuda:
            fail("`conda_packages`, `cuda` and `rocm` are for a Debian system", hint = "name Arch's `cuda` or `hip-runtime-amd` in `packages`")
        pacman_packages(name = name + "-packages", packages = unique(["base-devel"] + packages), **more)
        toolchain(name = name, layers = [":" + name + "-packages"])
    elif distro != "debian":
        fail("`distro` is {}".format(repr(distro)), hint = 'write "arch" or "debian"')
    elif more:
        fail("`makepkg_toolchain` has no attribute `{}` for a Debian system".format(more.keys()[0]))
    else:
        _debian_toolchain(name, packages, conda_packages, rocm, cuda)
