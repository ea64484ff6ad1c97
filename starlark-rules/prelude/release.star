"""A target's output as a package, with its debug symbols as a second one if it is stripped."""

load("checks.star", "GPU_ATTRS", "UncheckedInfo", "owed")
load("environment.star", "owed_by_content", "toolchain_env")
load("gpus.star", "gpu_names")
load("providers.star", "ContentInfo")
load("strip.star", "strip")

_RELATIONS = ["conflicts", "depends", "provides"]

def _default_name(ctx: Context) -> str:
    """The name of the target that is packed, or else the release's own, in characters that the format takes."""
    src = ctx.attr.src
    is_target = src.is_folder and src.label.startswith("//")
    name = (src.label.split(":")[-1] if is_target else ctx.name.removesuffix("-pkg")).split("/")[-1]
    is_deb = ctx.attr.format == "deb"
    allowed = "abcdefghijklmnopqrstuvwxyz0123456789+-." + {"deb": "", "rpm": "_"}.get(ctx.attr.format, "_@")
    return "".join([c if c.lower() in allowed else "-" for c in (name.lower() if is_deb else name).elems()]).lstrip("+-._@")

def _root(ctx: Context, output: Artifact, prefix: str) -> Artifact:
    """The files as they are installed."""
    if not prefix.startswith("/") or ".." in prefix.split("/"):
        fail("`prefix` must be an absolute path without `..`", hint = "such as \"/usr\" or \"/opt/rocm\"", attr = "prefix")
    src = ctx.attr.src
    is_file = not src.is_folder and not src.label.startswith("//")

    # The inner merge refuses a file in a target's output, which would otherwise become the prefix itself.
    return ctx.actions.merge([(prefix, ctx.actions.merge([(src.label.split("/")[-1] if is_file else "/", output)]))])

def _glibc(ctx: Context, output: Artifact, toolchains: list[Target]) -> str:
    """The oldest glibc that `output` was built for, or "" if no toolchain names one."""
    environments = [toolchain_env(toolchain) for toolchain in toolchains] + ctx.actions.environments(output)
    return min([env["HBUILD_GLIBC"] for env in environments if env.get("HBUILD_GLIBC")] or [""])

def _debug_package(ctx: Context, symbols: Artifact, name: str, common: dict[str, str]) -> Artifact:
    version = ctx.attr.version
    format, suffix, depends = {
        "deb": ("deb", "-dbgsym", ["{} (= {})".format(name, version)]),
        "pkg.tar.zst": ("pkg.tar.zst", "-debug", ["{}={}".format(name, version)]),
        "rpm": ("rpm", "-debuginfo", ["{} = {}".format(name, version)]),
    }.get(ctx.attr.format, ("tar.zst", "-debug", []))
    description = "Debug symbols for " + name
    return ctx.actions.package(symbols, format = format, package_name = name + suffix, description = description, depends = depends, **common)

def _release(ctx: Context) -> list:
    src = ctx.attr.src
    content = owed(ctx, src.get(ContentInfo) or ContentInfo(gpus = [], gpus_if_any = gpu_names(ctx), prefix = "/", toolchain = None))
    unchecked = src.get(UncheckedInfo) or UncheckedInfo(gpu_exempt = [], output = src.output, runs = [])
    name = ctx.attr.package_name or _default_name(ctx)
    prefix = ctx.attr.prefix or content.prefix
    root = _root(ctx, unchecked.output, prefix)
    toolchains = [toolchain for toolchain in [content.toolchain, ctx.attr.toolchain] if toolchain]
    symbols = None
    if ctx.attr.strip:
        if not toolchains:
            fail("`strip` needs a toolchain, and `src` names none", hint = "set `toolchain` to one with binutils", attr = "strip")
        root, symbols = strip(ctx, root, toolchains[-1])

    lost = [field for field in _RELATIONS if getattr(ctx.attr, field) and ctx.attr.format in ("oci", "tar.zst")]
    if lost:
        print("{}: the format {} has no place for `{}`".format(ctx.label, ctx.attr.format, "`, `".join(lost)))
    common = {field: getattr(ctx.attr, field) for field in ["license", "maintainer", "url", "version"]}
    own = {field: getattr(ctx.attr, field) for field in _RELATIONS + ["description", "entrypoint", "format"]}
    gpu_exempt = ctx.attr.gpu_exempt + [prefix.rstrip("/") + "/" + pattern.lstrip("/") for pattern in unchecked.gpu_exempt]
    packages = [ctx.actions.package(
        root,
        package_name = name,
        base = ctx.attr.base.output if ctx.attr.base else None,
        env = toolchain_env(ctx.attr.base) | ctx.attr.env,
        glibc = _glibc(ctx, unchecked.output, toolchains),
        external_libraries = ctx.attr.external_libraries,
        derive_from = [toolchain.output for toolchain in toolchains] + [unchecked.output],
        gpus = content.gpus,
        gpus_if_any = content.gpus_if_any,
        gpu_exempt = gpu_exempt,
        calls = [ctx.actions.device_calls(run) for run in unchecked.runs],
        **(common | own)
    )]
    if symbols:
        packages.append(_debug_package(ctx, symbols, name, common))
    checks = owed_by_content(ctx, root, content, gpu_exempt, unchecked.runs) if UncheckedInfo in src else []
    return [
        DefaultInfo(ctx.actions.merge([("/", part) for part in packages + checks])),
        ReleaseInfo(name = name, version = ctx.attr.version, license = ctx.attr.license),
    ]

release = rule(
    _release,
    doc = "A target's output as a package, with its provenance and bill of materials.",
    attrs = {field: attr.string_list(doc = "In the format's grammar. `tar.zst` and `oci` have no place for it.") for field in _RELATIONS} | GPU_ATTRS | {
        "base": attr.label(doc = "`oci` only: a toolchain or any tree, as the lower layer."),
        "description": attr.string(doc = "A summary on its first line, which is all that pacman keeps."),
        "entrypoint": attr.string_list(doc = "`oci` only: the command."),
        "env": attr.string_dict(doc = "`oci` only: variables over those of `base`."),
        "external_libraries": attr.string_list(doc = "`deb` and `rpm`: patterns for libraries from which no dependency is derived, such as `libcudart.so.*`."),
        "format": attr.string(default = "tar.zst", values = ["deb", "oci", "pkg.tar.zst", "rpm", "tar.zst"], doc = "The kind of package."),
        "license": attr.string(doc = "One line, best an SPDX expression."),
        "maintainer": attr.string(doc = "One line."),
        "package_name": attr.string(doc = "By default the name of the target `src`, or else the release's own without `-pkg`."),
        "prefix": attr.string(doc = "Where `src` goes. By default `/usr` for a `cc_*`, `hip_*` or `cuda_*` target, and `/` for the rest."),
        "src": attr.label(mandatory = True, doc = "A target, a folder in one, or a source folder or file."),
        "strip": attr.bool(doc = "Move symbols and debug information to a second package."),
        "toolchain": attr.label(doc = "What strips, by default the one that built `src`. Its `glibc` and its packages' libraries count too."),
        "url": attr.string(doc = "One line."),
        "version": attr.string(mandatory = True, doc = "The package's version, in the format's grammar, such as `1.0-1`."),
    },
)
