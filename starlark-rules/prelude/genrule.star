"""A shell command as a target."""

load("environment.star", "COMMAND_ATTRS", "OUT", "environment", "installs", "package_folder", "run")

# Linux takes 128 KiB of bytes in one variable, and a character has up to four.
_LONGEST_VARIABLE = 30000

def _genrule(ctx: Context) -> list:
    paths = [src.path for src in ctx.attr.srcs]
    trees = installs(ctx.attr.deps)

    # The sources are arguments, so that their names are never read as shell code.
    setup = 'SRCS="$*"; '
    if " " in "".join(paths):
        setup = "IFS='\n'; " + setup
    if len(" ".join(paths)) < _LONGEST_VARIABLE:
        setup += "export SRCS; "
    return [DefaultInfo(run(
        ctx,
        ["/bin/sh", "-ec", setup + ctx.attr.cmd, "cmd"] + paths,
        trees,
        list(ctx.attr.srcs),
        cwd = package_folder(ctx),
        env = environment(ctx, trees) | {"OUT": OUT},
        kind = "genrule",
    ))]

genrule = rule(
    _genrule,
    attrs = COMMAND_ATTRS | {
        "cmd": attr.string(mandatory = True),
        "srcs": attr.label_list(),
        "toolchain": attr.label(),
    },
)
