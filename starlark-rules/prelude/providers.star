"""Providers: what a target tells the targets that depend on it."""

def provider(fields: list[str] | dict[str, typing.Any] = [], *, doc: str = "") -> typing.Any:
    """Defines a provider. A field that maps to a type is checked; one that maps to a string takes any value."""
    _ = doc
    types = fields if type(fields) == "dict" else {name: "" for name in fields}
    return record(**{name: typing.Any if type(kind) == "string" else kind for name, kind in dict(types).items()})

# The environment of every action that uses this toolchain.
ToolchainInfo = provider({"env": dict[str, str]})

# Trees that `deps` puts at `/`, each with its install prefix. It covers dependencies too.
InstallInfo = provider({"trees": dict[Artifact, str]})
