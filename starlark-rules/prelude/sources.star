"""Sources from outside the workspace, and patches to them."""

def _file_name(url: str) -> str:
    name = url.split("#")[0].split("?")[0].split("/")[-1]
    return "download" if name in ("", ".", "..") else name

def _fetch(ctx: Context) -> list:
    file = ctx.actions.download(ctx.attr.urls, ctx.attr.sha256)
    name = ctx.attr.filename or _file_name(ctx.attr.urls[0])
    if ".." in name.split("/"):
        fail("`filename` cannot hold `..`", attr = "filename")
    return [DefaultInfo(ctx.actions.unpack(file, name) if ctx.attr.extract else ctx.actions.merge([(name, file)]))]

fetch = rule(
    _fetch,
    attrs = {
        "extract": attr.bool(default = True),
        "filename": attr.string(),
        "sha256": attr.string(mandatory = True),
        "urls": attr.string_list(mandatory = True),
    },
    overridable = True,
)

def _git(ctx: Context) -> list:
    return [DefaultInfo(ctx.actions.git(ctx.attr.urls, ctx.attr.commit, submodules = ctx.attr.submodules))]

git = rule(
    _git,
    attrs = {
        "commit": attr.string(mandatory = True),
        "submodules": attr.bool(default = True),
        "urls": attr.string_list(mandatory = True),
    },
    overridable = True,
)

def _patch(ctx: Context) -> list:
    patches = [(file.label, file.output) for file in ctx.attr.patches]
    return [DefaultInfo(ctx.actions.patch(ctx.attr.src.output, patches, strip = ctx.attr.strip))]

patch = rule(
    _patch,
    attrs = {
        "patches": attr.label_list(mandatory = True),
        "src": attr.label(mandatory = True),
        "strip": attr.int(default = 1),
    },
)
