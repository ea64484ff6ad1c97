"""A shell command as a test, and what all rules for tests have in common."""

load("environment.star", "COMMAND_ATTRS")
load("genrule.star", "shell_command")

def gpu_attr(default: str = "") -> typing.Any:
    """The attribute by which a test asks for a GPU."""
    return attr.string(default = default, values = ["", "amd", "nvidia"])

def _sh_test(ctx: Context) -> list:
    command = shell_command(ctx)
    return [DefaultInfo(ctx.actions.merge([])), TestInfo(command, gpu = ctx.attr.gpu)]

sh_test = rule(
    _sh_test,
    attrs = COMMAND_ATTRS | {
        "cmd": attr.string(mandatory = True),
        "gpu": gpu_attr(),
        "srcs": attr.label_list(),
        "toolchain": attr.label(),
    },
)
