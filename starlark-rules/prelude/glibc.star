"""The `glibc` attribute of the ready-made toolchains: a Debian system whose compilers build for an older one."""

# For each glibc, the GCC whose libraries the distributions with that glibc have. RHEL 8 has the oldest. But
# manylinux forbids the one symbol that GCC 8 added to libstdc++, and `<random>` uses it.
_SYSTEM_GCC = {"2.28": {"libgcc-ng": "8.5", "libgomp": "8.5", "libstdcxx-ng": "7.5"}}

# The old glibc's packages bring their own versions of these.
_REPLACED = ["libc-dev", "libc6-dev", "linux-libc-dev"]

GLIBC_ATTRS = {
    "glibc": attr.string(doc = 'The oldest glibc that its outputs load on. "2.28" is that of RHEL 8 and manylinux_2_28. By default, the system\'s own.'),
}

def old_glibc(ctx: Context, gcc: str = "14") -> struct:
    """What the target's `glibc` asks of its system, whose C++ library becomes that of this version of GCC.

    `specs` are for conda-forge, and `names` are those of their packages. `env` tells the rules that make packages.
    """
    version = ctx.attr.glibc
    if not version:
        return struct(env = {}, names = [], prefix = "", specs = [])
    if version not in _SYSTEM_GCC:
        choices = " or ".join([repr(choice) for choice in _SYSTEM_GCC])
        fail("there is no toolchain for glibc {}".format(repr(version)), hint = "write {}, whose outputs load on every later glibc too".format(choices), attr = "glibc")
    cpu = "_linux-" + ("64" if options.architecture == "x86_64" else options.architecture)
    versions = _SYSTEM_GCC[version] | {
        "kernel-headers" + cpu: "*",
        "libgcc-devel" + cpu: gcc,
        "libstdcxx-devel" + cpu: gcc,
        "sysroot" + cpu: version,
    }
    specs = [name if wanted == "*" else name + "=" + wanted for name, wanted in versions.items()]
    return struct(env = {"HBUILD_GLIBC": version}, names = list(versions), prefix = "/opt/glibc-" + version, specs = specs)

def debian_system(ctx: Context, glibc: struct, conda: typing.Callable, sources: list, packages: list[str], exclude: list[str] = [], **more: typing.Any) -> Artifact:
    """The Debian `packages`, set up for `glibc`. `conda` is `ctx.actions.conda` with a request that has its `specs`."""
    if not glibc.specs:
        return ctx.actions.apt(sources, packages, exclude = exclude, **more)
    packages = [name for name in packages if name.split("=")[0].split("/")[0].split(" ")[0] not in _REPLACED]
    system = ctx.actions.apt(sources, packages, exclude = exclude + _REPLACED, **more)
    return ctx.actions.with_old_glibc(system, conda(prefix = glibc.prefix, only = glibc.names), prefix = glibc.prefix)
