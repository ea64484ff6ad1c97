"""Toolchains: whole root filesystems, made of pinned packages and other folders."""

load("environment.star", "toolchain_env")
load("providers.star", "ToolchainInfo")

def apt_source(
        suite: str,
        *,
        url: str = "mirror://debian/",
        components: list[str] = ["main"],
        priority: int = 500,
        only_sources: list[str] = [],
        keyring: str | None = None,
        check_valid_until: bool = True) -> dict[str, typing.Any]:
    """One suite of an apt repository, for the `sources` of `apt_packages`."""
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
    attrs = {
        "exclude": attr.string_list(),
        "packages": attr.string_list(mandatory = True),
        "sources": attr.data(default = [apt_source("trixie")]),
    },
)

def _toolchain(ctx: Context) -> list:
    env = {}
    for layer in ctx.attr.layers:
        env.update(toolchain_env(layer))
    root = ctx.actions.toolchain([layer.output for layer in ctx.attr.layers])
    return [DefaultInfo(root), ToolchainInfo(env = env | ctx.attr.env)]

toolchain = rule(
    _toolchain,
    attrs = {
        "env": attr.string_dict(),
        "layers": attr.label_list(mandatory = True),
    },
)
