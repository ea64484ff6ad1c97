"""Toolchains: whole root filesystems, made of pinned packages and other folders."""

load("environment.star", "PATH", "toolchain_env", "unique")
load("kits.star", "UnlistedInfo", "apt_compilers", "apt_mpi", "combined", "conda_cuda", "conda_libraries", "has_amds_rocm", "is_for_gpus")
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

def pinned_names(ctx: Context, folder: Artifact) -> list[str]:
    """The names of the packages in `folder`, with all that they depend on. Until they are locked there are none."""
    return [package.name for package in ctx.actions.installed(folder)]

def until_locked(names: list[str]) -> list:
    """The provider by which a layer with no pinned `names` may hold any compiler. Else a GPU rule would stop `hbuild lock`."""
    return [] if names else [UnlistedInfo()]

def apt_source(
        suite: str,
        *,
        url: str = "mirror://debian/",
        components: list[str] = ["main"],
        priority: int = 500,
        only_sources: list[str] = [],
        keyring: str | None = None,
        key_url: str = "",
        fingerprint: str = "",
        unsigned: bool = False,
        check_valid_until: bool = True) -> dict[str, typing.Any]:
    """One suite of an apt repository, for the `sources` of `apt_packages`.

    Args:
        suite: Such as `trixie`.
        url: The repository.
        components: Its parts to use.
        priority: As in apt's preferences.
        only_sources: Take only these source packages. `*` is a wildcard.
        keyring: A key file in the package. By default, Debian's keys.
        key_url: In place of `keyring`: where the repository's key is published.
        fingerprint: That of the key at `key_url`. Any other key there is ignored.
        unsigned: `True` for a repository without signatures. It must then be reached by HTTPS.
        check_valid_until: `False` for snapshots and stale mirrors.
    """
    if bool(key_url) != bool(fingerprint):
        fail("`key_url` and `fingerprint` go together", hint = "`gpg --show-keys FILE` prints a key's fingerprint")
    return {
        "check_valid_until": check_valid_until,
        "components": components,
        "keyring": keyring,
        "only_sources": only_sources,
        "priority": priority,
        "published_key": (key_url, fingerprint) if key_url else None,
        "suite": suite,
        "unsigned": unsigned,
        "url": url,
    }

def _apt_packages(ctx: Context) -> list:
    if type(ctx.attr.sources) != "list":
        fail("`sources` must be a list", hint = "write `sources = [apt_source(\"trixie\")]`", attr = "sources")
    root = ctx.actions.apt(ctx.attr.sources, ctx.attr.packages, exclude = ctx.attr.exclude)
    names = pinned_names(ctx, root)
    kit = combined([apt_compilers(names), apt_mpi(names)])
    if has_amds_rocm(names) or "CUDACXX" in kit.env:
        root = ctx.actions.gpu_toolchain([root])
    return toolchain_providers(root, whole_layer(kit.env, paths = kit.paths)) + until_locked(names)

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
    install = partial(ctx.actions.conda, ctx.attr.channels, ctx.attr.packages, prefix = ctx.attr.prefix, exclude = ctx.attr.exclude)
    root = install()
    names = pinned_names(ctx, root)
    kits = [whole_layer({"CONDA_PREFIX": prefix}, paths = {"PATH": [prefix + "/bin"]})]

    # Other packages, such as `cmake`, bring libraries that are not meant to hide the system's.
    if is_for_gpus(names):
        kits += [conda_libraries(prefix, names), conda_cuda(prefix, names)]
        root = install(link_in_usr = ["lib/*.so*"]) if prefix not in ("", "/usr") else root
    kit = combined(kits)
    layer = whole_layer(kit.env, paths = kit.paths)
    return toolchain_providers(root, layer) + [InstallInfo(trees = {root: prefix})] + until_locked(names)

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
    return toolchain_providers(ctx.actions.gpu_toolchain([files]), whole_layer(env | ctx.attr.env, is_system = True)) + [UnlistedInfo()]

oci_image = rule(
    _oci_image,
    doc = "A container image, as a toolchain.",
    attrs = {
        "env": attr.string_dict(doc = "Variables over the image's own. A ROCm in `/opt/rocm` and a CUDA in `/usr/local/cuda` need none."),
        "image": attr.string(doc = "An image in a registry, by tag or digest."),
        "layout": attr.label(doc = "In place of `image`: an OCI layout."),
        "tag": attr.string(doc = "The tag or digest of one of the images of `layout`, if it has several."),
    },
    is_toolchain = True,
)

def _toolchain(ctx: Context) -> list:
    layers = [(layer, layer.get(LayerInfo) or whole_layer(toolchain_env(layer))) for layer in ctx.attr.layers]
    has_system = True in [info.is_system for _, info in layers]
    kit = combined([info for _, info in layers])
    add_ons, dropped = [], []
    for layer, info in layers:
        add_ons.append(info.add_on or layer.output)
        dropped.extend(info.dropped)
        if has_system and info.dropped:
            add_ons.append(ctx.actions.fail(
                "its system comes from another layer than {}, and would lack {}".format(layer.label, ", ".join(info.dropped)),
                hint = "move those `packages` to the layer that is the system",
            ))
        if has_system and "HBUILD_GLIBC" in info.env and not [it for _, it in layers if it.is_system and "HBUILD_GLIBC" in it.env]:
            add_ons.append(ctx.actions.fail(
                "its system comes from another layer than {}, and would not build for glibc {}".format(layer.label, info.env["HBUILD_GLIBC"]),
                hint = "set `glibc` on the layer that is the system",
            ))

    is_unlisted = [layer for layer in ctx.attr.layers if UnlistedInfo in layer or ToolchainInfo not in layer]
    root = ctx.actions.gpu_toolchain(add_ons if has_system else [layer.output for layer in ctx.attr.layers])
    can_give_way = not has_system and bool([info for _, info in layers if info.add_on])
    return ([UnlistedInfo()] if is_unlisted else []) + toolchain_providers(root, LayerInfo(
        env = kit.env | ctx.attr.env,
        paths = {name: folders for name, folders in kit.paths.items() if name not in ctx.attr.env},
        is_system = has_system,
        add_on = ctx.actions.merge([("/", part) for part in add_ons]) if can_give_way else None,
        dropped = dropped if can_give_way else [],
    ))

toolchain = rule(
    _toolchain,
    doc = "A root filesystem, merged from layers.",
    attrs = {
        "env": attr.string_dict(doc = "Variables for its actions, over those of its layers. `CC`, `CXX`, `HIPCXX` and `AR` name the tools."),
        "layers": attr.label_list(mandatory = True, doc = "The folders to merge: toolchains, packages, images or any trees. An unpacked ROCm goes to `/opt/rocm`, and an unpacked CUDA to `/usr/local/cuda`."),
    },
    is_toolchain = True,
)
