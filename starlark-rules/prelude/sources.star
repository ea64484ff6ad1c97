"""Sources from inside and outside the workspace, and patches to them."""

def _folder(ctx: Context) -> list:
    return [DefaultInfo(ctx.actions.without(ctx.attr.path, ctx.attr.exclude))]

_folder_rule = rule(
    _folder,
    attrs = {
        "exclude": attr.string_list(doc = "Patterns as for `glob`, from `path`. A folder that matches is left out whole."),
        "path": attr.label(mandatory = True, doc = "The folder."),
    },
)

def folder(*, name: str, path: str = ".", **more: typing.Any) -> None:
    """A source folder without some of its files, so that editing those rebuilds nothing.

    Unlike `glob`, it keeps sub-packages and empty folders. A folder that loses all it holds is left out.

    Args:
        path: A folder of the workspace. By default, the package's own.
    """
    _folder_rule(name = name, path = path, **more)

def _file_name(url: str) -> str:
    name = url.split("#")[0].split("?")[0].split("/")[-1]
    return "download" if name in ("", ".", "..") else name

def _fetch(ctx: Context) -> list:
    file = ctx.actions.download(ctx.attr.urls, ctx.attr.sha256)
    name = ctx.attr.filename or _file_name(ctx.attr.urls[0])
    if ".." in name.split("/"):
        fail("`filename` cannot hold `..`", attr = "filename")
    if not ctx.attr.extract:
        return [DefaultInfo(ctx.actions.merge([(name, file)]))]
    return [DefaultInfo(ctx.actions.unpack(file, name, lfs_pointers = ctx.attr.lfs_pointers))]

fetch = rule(
    _fetch,
    doc = "A download, pinned by its hash.",
    attrs = {
        "extract": attr.bool(default = True, doc = "Unpack a tar (plain, gz, xz, bz2, zst) or zip archive, and drop a sole top folder."),
        "filename": attr.string(doc = "The name of a file that is not unpacked. By default, the last part of the first URL."),
        "lfs_pointers": attr.bool(doc = "Accept an archive that holds Git LFS pointers in the place of files."),
        "sha256": attr.string(mandatory = True, doc = "The SHA-256 of the downloaded file."),
        "urls": attr.string_list(mandatory = True, doc = "Its addresses, tried in order. `mirror://debian/` is the configured Debian mirror."),
    },
    overridable = True,
)

def _git(ctx: Context) -> list:
    return [DefaultInfo(ctx.actions.git(ctx.attr.urls, ctx.attr.commit, submodules = ctx.attr.submodules, lfs_pointers = ctx.attr.lfs_pointers))]

git = rule(
    _git,
    doc = "The files of one commit.",
    attrs = {
        "commit": attr.string(mandatory = True, doc = "A full commit hash."),
        "lfs_pointers": attr.bool(doc = "Leave the files of Git LFS as pointers, and fetch none."),
        "submodules": attr.bool(default = True, doc = "Also fetch the submodules that the commit pins."),
        "urls": attr.string_list(mandatory = True, doc = "The repository's addresses."),
    },
    overridable = True,
)

def _patch(ctx: Context) -> list:
    patches = [(file.label, file.output) for file in ctx.attr.patches]
    return [DefaultInfo(ctx.actions.patch(ctx.attr.src.output, patches, strip = ctx.attr.strip))]

patch = rule(
    _patch,
    doc = "A folder with patches applied.",
    attrs = {
        "patches": attr.label_list(mandatory = True, doc = "Unified diffs, to apply in order."),
        "src": attr.label(mandatory = True, doc = "The folder."),
        "strip": attr.int(default = 1, doc = "As in `patch -p`."),
    },
)
