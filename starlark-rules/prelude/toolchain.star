"""Toolchains: whole root filesystems, made of pinned packages and other folders."""

load("environment.star", "PATH", "toolchain_env", "unique")
load("providers.star", "InstallInfo", "LayerInfo", "ToolchainInfo")

def toolchain_providers(root: Artifact, layer: typing.Any) -> list:
    """What a toolchain with this `LayerInfo` provides."""
    env = dict(layer.env)
    for name, folders in layer.paths.items():
        rest = env.get(name, PATH if name == "PATH" else "")
        env[name] = ":".join(unique(folders + (rest.split(":") if rest else [])))
    return [DefaultInfo(root), ToolchainInfo(env = env), layer]

def whole_layer(env: dict[str, str], *, paths: dict[str, list[str]] = {}, is_system: bool = False) -> typing.Any:
    """The `LayerInfo` of a layer that never gives way."""
    return LayerInfo(env = env, paths = paths, is_system = is_system, add_on = None, dropped = [])

def mpi_env(packages: list[str]) -> dict[str, str]:
    """Tells Makefiles where Open MPI is, if it is among these Debian packages."""
    return {"MPI_HOME": "/usr/lib/{}-linux-gnu/openmpi".format(options.architecture)} if "libopenmpi-dev" in packages else {}

def apt_source(
        suite: str,
        *,
        url: str = "mirror://debian/",
        components: list[str] = ["main"],
        priority: int = 500,
        only_sources: list[str] = [],
        keyring: str | None = None,
        check_valid_until: bool = True) -> dict[str, typing.Any]:
    """One suite of an apt repository, for the `sources` of `apt_packages`.

    Args:
        suite: Such as `trixie`.
        url: The repository.
        components: Its parts to use.
        priority: As in apt's preferences.
        only_sources: Take only these source packages. `*` is a wildcard.
        keyring: A key file in the package. By default, Debian's keys.
        check_valid_until: `False` for snapshots and stale mirrors.
    """
    return {
        "check_valid_until": check_valid_until,
        "components": components,
        "keyring": keyring,
        "only_sources": only_sources,
        "priority": priority,
        "suite": suite,
        "url": url,
    }

def _apt_packages(ctx: Context) -> list:
    if type(ctx.attr.sources) != "list":
        fail("`sources` must be a list", hint = "write `sources = [apt_source(\"trixie\")]`", attr = "sources")
    return [DefaultInfo(ctx.actions.apt(ctx.attr.sources, ctx.attr.packages, exclude = ctx.attr.exclude))]

apt_packages = rule(
    _apt_packages,
    doc = "Debian packages, unpacked with all that they depend on.",
    attrs = {
        "exclude": attr.string_list(doc = "Dependencies to leave out."),
        "packages": attr.string_list(mandatory = True, doc = "The packages. Debian's essential ones are not implied: name `dash` and `coreutils`."),
        "sources": attr.data(default = [apt_source("trixie")], doc = "A list of `apt_source(...)`. By default, Debian trixie."),
    },
    is_toolchain = True,
)

def _conda_packages(ctx: Context) -> list:
    prefix = ctx.attr.prefix.rstrip("/")
    root = ctx.actions.conda(ctx.attr.channels, ctx.attr.packages, prefix = ctx.attr.prefix, exclude = ctx.attr.exclude)
    layer = whole_layer({"CONDA_PREFIX": prefix}, paths = {"PATH": [prefix + "/bin"]})
    return toolchain_providers(root, layer) + [InstallInfo(trees = {root: prefix})]

conda_packages = rule(
    _conda_packages,
    doc = "conda packages, as a layer or one of `deps`. They need a system with glibc.",
    attrs = {
        "channels": attr.string_list(default = ["conda-forge"], doc = "Names or URLs, the strongest first."),
        "exclude": attr.string_list(doc = "Dependencies to leave out."),
        "packages": attr.string_list(mandatory = True, doc = "Such as `zlib`, `cmake=3.31` or `python >=3.12,<3.14`."),
        "prefix": attr.string(default = "/opt/conda", doc = "Where actions see them. Its `bin` goes on `PATH`."),
    },
    is_toolchain = True,
)

def _oci_image(ctx: Context) -> list:
    if bool(ctx.attr.image) == bool(ctx.attr.layout):
        fail("an image comes from either `image` or `layout`", hint = 'write `image = "REGISTRY/NAME:TAG"` or `layout = "FOLDER"`')
    if ctx.attr.image and ctx.attr.tag:
        fail("`tag` chooses among the images of a `layout`", hint = "put the tag in `image`, after a colon", attr = "tag")
    files, env = ctx.actions.image(ctx.attr.image) if ctx.attr.image else ctx.actions.image_in(ctx.attr.layout, tag = ctx.attr.tag)
    return toolchain_providers(ctx.actions.toolchain([files]), whole_layer(env | ctx.attr.env, is_system = True))

oci_image = rule(
    _oci_image,
    doc = "A container image, as a toolchain.",
    attrs = {
        "env": attr.string_dict(doc = "Variables over the image's own. Set `HIPCXX` or `CUDACXX` to the compiler's path for the GPU rules."),
        "image": attr.string(doc = "An image in a registry, by tag or digest."),
        "layout": attr.label(doc = "In place of `image`: an OCI layout."),
        "tag": attr.string(doc = "The tag or digest of one of the images of `layout`, if it has several."),
    },
    is_toolchain = True,
)

def _toolchain(ctx: Context) -> list:
    layers = [(layer, layer.get(LayerInfo) or whole_layer(toolchain_env(layer))) for layer in ctx.attr.layers]
    has_system = True in [info.is_system for _, info in layers]
    env, paths, add_ons, dropped = {}, {}, [], []
    for layer, info in layers:
        env.update(info.env)
        for name, folders in info.paths.items():
            paths[name] = paths.get(name, []) + folders
        add_ons.append(info.add_on or layer.output)
        dropped.extend(info.dropped)
        if has_system and info.dropped:
            add_ons.append(ctx.actions.fail(
                "its system comes from another layer than {}, and would lack {}".format(layer.label, ", ".join(info.dropped)),
                hint = "move those `packages` to the layer that is the system",
            ))

    can_give_way = not has_system and bool([info for _, info in layers if info.add_on])
    return toolchain_providers(ctx.actions.toolchain(add_ons if has_system else [layer.output for layer in ctx.attr.layers]), LayerInfo(
        env = env | ctx.attr.env,
        paths = {name: folders for name, folders in paths.items() if name not in ctx.attr.env},
        is_system = has_system,
        add_on = ctx.actions.merge([("/", part) for part in add_ons]) if can_give_way else None,
        dropped = dropped if can_give_way else [],
    ))

toolchain = rule(
    _toolchain,
    doc = "A root filesystem, merged from layers.",
    attrs = {
        "env": attr.string_dict(doc = "Variables for its actions, over those of its layers. `CC`, `CXX`, `HIPCXX` and `AR` name the tools."),
        "layers": attr.label_list(mandatory = True, doc = "The folders to merge: toolchains, packages, images or any trees."),
    },
    is_toolchain = True,
)
