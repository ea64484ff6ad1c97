"""A shell command as a test, and what all rules for tests have in common."""

load("environment.star", "COMMAND_ATTRS")
load("genrule.star", "shell_command")
load("products.star", "PRODUCT_ATTRS")

def gpu_attr(default: str = "", doc: str = "The vendor whose GPU the test needs.") -> typing.Any:
    """The attribute by which a test asks for a GPU."""
    return attr.string(default = default, values = ["", "amd", "nvidia"], doc = doc)

def _sh_test(ctx: Context) -> list:
    command = shell_command(ctx)
    return [DefaultInfo(ctx.actions.merge([])), TestInfo(command, gpu = ctx.attr.gpu)]

sh_test = rule(
    _sh_test,
    doc = "A shell command as a test. It runs as a `genrule` does, and its output is empty.",
    attrs = COMMAND_ATTRS | PRODUCT_ATTRS | {
        "cmd": attr.string(mandatory = True, doc = "The command, for `/bin/sh -ec`."),
        "gpu": gpu_attr(),
        "srcs": attr.label_list(doc = 'Files, folders and targets. `$SRCS` and `"$@"` have their paths, in order.'),
        "toolchain": attr.label(doc = "The root filesystem. Without one it uses the host's tools, and needs `--sandbox=landlock`."),
    },
)
