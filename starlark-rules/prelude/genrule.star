"""A shell command as a target."""

load("checks.star", "GPU_ATTRS", "checked")
load("environment.star", "COMMAND_ATTRS", "OUT", "PATH", "WORKSPACE", "destdir_content", "environment", "installs", "package_folder", "run")
load("products.star", "PRODUCT_ATTRS", "all_below", "products")

# Linux takes 128 KiB of bytes in one variable, and a character has up to four.
_LONGEST_VARIABLE = 30000

_BUILD_FILES = ("/CMakeLists.txt", "/GNUmakefile", "/Makefile", "/configure", "/makefile")

def _local_products(ctx: Context) -> struct:
    """The `products` of local sources, if those can hold a project. Commands build in place or in a copy."""
    projects = [src for src in ctx.attr.srcs if src.is_folder or src.path.endswith(_BUILD_FILES)]
    local = [src for src in projects if ctx.actions.is_local(src.output)]
    if not local or not ctx.attr.toolchain:
        return products(ctx, [])
    if not [src for src in ctx.attr.srcs if not ctx.actions.is_local(src.output)]:
        return products(ctx, [all_below(folder) for folder in [WORKSPACE, OUT, "/tmp"]], originals = [WORKSPACE])
    folders = [src.path for src in local if src.is_folder]
    return products(ctx, [all_below(folder) for folder in folders], originals = folders)

def shell_command(ctx: Context) -> Artifact:
    """Runs the target's `cmd` on its `srcs`."""
    paths = [src.path for src in ctx.attr.srcs]
    trees = installs(ctx.attr.deps)

    # The sources are arguments, so that their names are never read as shell code.
    setup = 'SRCS="$*"; '
    if " " in "".join(paths):
        setup = "IFS='\n'; " + setup
    if len(" ".join(paths)) < _LONGEST_VARIABLE:
        setup += "export SRCS; "
    local = _local_products(ctx)
    return run(
        ctx,
        ["/bin/sh", "-ec", setup + ctx.attr.cmd, "cmd"] + paths,
        trees,
        list(ctx.attr.srcs) + local.inputs,
        cwd = package_folder(ctx),
        env = environment(ctx, trees) | local.env | {"OUT": OUT},
        kind = "genrule",
    )

def _program(ctx: Context, output: Artifact) -> Artifact:
    """The command of `hbuild run`, which takes the output as an install prefix."""
    trees = installs(ctx.attr.deps)
    top = "/".join([part for part in [WORKSPACE, "hbuild-out", ctx.package, ctx.name] if part])
    env = environment(ctx, trees)
    env["PATH"] = ":".join([top + "/bin", top + "/usr/bin", top, env.get("PATH", PATH)])
    env["LD_LIBRARY_PATH"] = ":".join([folder for folder in [top + "/lib", top + "/usr/lib", env.get("LD_LIBRARY_PATH")] if folder])
    return run(ctx, [ctx.name.split("/")[-1]], trees, [(top, output)], env = env)

def _genrule(ctx: Context) -> list:
    built = shell_command(ctx)
    output, for_release = checked(ctx, built, destdir_content(ctx), [built])
    return [DefaultInfo(output), DevelopInfo(built), RunInfo(_program(ctx, output), guess = True)] + for_release

genrule = rule(
    _genrule,
    doc = "A shell command. Its output is what it leaves in `$OUT`, which starts empty.",
    attrs = COMMAND_ATTRS | GPU_ATTRS | PRODUCT_ATTRS | {
        "cmd": attr.string(mandatory = True, doc = "The command, for `/bin/sh -ec`."),
        "srcs": attr.label_list(doc = 'Files, folders and targets. `$SRCS` and `"$@"` have their paths, in order.'),
        "toolchain": attr.label(doc = "The root filesystem. Without one it uses the host's tools, and needs `--sandbox=landlock`."),
    },
)
