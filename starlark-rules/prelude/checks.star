"""Holds a target's output to the GPU targets that were asked for."""

load("gpus.star", "gpu_names")
load("providers.star", "ContentInfo", "provider")

GPU_ATTRS = {
    "gpu_exempt": attr.string_list(doc = "Patterns of files that need not have code for every GPU target."),
    "gpus": attr.data(doc = "The GPU targets that it must have code for, whatever the flags. `[]` turns the check off."),
}

# For `release`, which makes a check of its own, with its own exemptions besides these.
UncheckedInfo = provider({"gpu_exempt": list[str], "output": Artifact, "runs": list[Artifact]})

def owed(ctx: Context, content: typing.Any) -> typing.Any:
    """The `ContentInfo` `content`, with the target's `gpus` in place of its own, if it has any."""
    gpus = ctx.attr.gpus
    if gpus == None:
        return content
    if type(gpus) != "list" or [gpu for gpu in gpus if type(gpu) != "string"]:
        fail("`gpus` must be a list of strings", hint = "write [\"gfx90a\", \"sm_80\"], or [] for no check", attr = "gpus")
    return ContentInfo(gpus = gpus, gpus_if_any = [], prefix = content.prefix, toolchain = content.toolchain)

def gpu_check(ctx: Context, folder: Artifact, content: typing.Any, runs: list[Artifact], packages: bool = False) -> list[Artifact]:
    """The step that checks `folder` against `content`, unless there is nothing to look for.

    Its error quotes the compiler calls of the actions `runs`.
    """
    content = owed(ctx, content)
    if not content.gpus and not content.gpus_if_any:
        return []
    return [ctx.actions.check_gpus(
        folder,
        gpus = content.gpus,
        gpus_if_any = content.gpus_if_any,
        gpu_exempt = ctx.attr.gpu_exempt,
        calls = [ctx.actions.device_calls(run) for run in runs],
        packages = packages,
    )]

def after(ctx: Context, folder: Artifact, checks: list[Artifact]) -> Artifact:
    """`folder`, once `checks` have passed. Each of those yields an empty folder."""
    return ctx.actions.merge([("/", part) for part in [folder] + checks]) if checks else folder

def checked(ctx: Context, output: Artifact, content: typing.Any, runs: list[Artifact]) -> (Artifact, list):
    """`output`, which fails if it has device code that lacks a requested target, and the providers for `release`.

    Only a package must have GPU code at all, so `content` counts only there.
    """
    if_any = ContentInfo(gpus = [], gpus_if_any = gpu_names(ctx), prefix = content.prefix, toolchain = content.toolchain)
    unchecked = UncheckedInfo(gpu_exempt = ctx.attr.gpu_exempt, output = output, runs = runs)
    return after(ctx, output, gpu_check(ctx, output, if_any, runs)), [owed(ctx, content), unchecked]
