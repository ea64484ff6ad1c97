"""Providers: what a target tells the targets that depend on it."""

def provider(fields: list[str] | dict[str, typing.Any] = [], *, doc: str = "") -> typing.Any:
    """Defines a provider, for a rule of your own.

    Args:
        fields: Names, or a dict. A name that maps to a type is checked; one that maps to a string takes any value.
        doc: A description, for readers of the file.
    """
    _ = doc
    types = fields if type(fields) == "dict" else {name: "" for name in fields}
    return record(**{name: typing.Any if type(kind) == "string" else kind for name, kind in dict(types).items()})

# The environment of every action that uses this toolchain.
ToolchainInfo = provider({"env": dict[str, str]})

# Trees that `deps` puts at `/`, each with its install prefix. It covers dependencies too.
InstallInfo = provider({"trees": dict[Artifact, str]})

# What `release` needs to know of a target's output.
ContentInfo = provider({
    # The GPU targets that it must have code for, as in gfx90a and sm_80.
    "gpus": list[str],
    # Those that it must have if it has any code for their vendor.
    "gpus_if_any": list[str],
    # Where it belongs: "/" for a `DESTDIR` tree.
    "prefix": str,
    # What built it, and so can strip it.
    "toolchain": Target | None,
})

# How a layer combines with others in `toolchain`.
LayerInfo = provider({
    # What is left of the layer beside one that is a system. None leaves it whole.
    "add_on": Artifact | None,
    # The packages that were asked for and are then lost.
    "dropped": list[str],
    # Its variables, without `paths`.
    "env": dict[str, str],
    # Whether it brings the C library, the shell and the host compiler.
    "is_system": bool,
    # For each search path, the folders that go before those of `env`, whichever layer that comes from.
    "paths": dict[str, list[str]],
})
