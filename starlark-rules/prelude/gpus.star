"""Which GPU targets a rule builds for, and how tools spell them."""

def gencode(sm: list[str]) -> list[str]:
    """nvcc's arguments for some targets.

    Args:
        sm: Such as `options.sm`. Each gets machine code. The last is also kept as PTX, which newer GPUs can run.
    """
    machine_code = ["-gencode=arch=compute_{0},code=sm_{0}".format(target) for target in sm]
    return machine_code + ["-gencode=arch=compute_{0},code=compute_{0}".format(target) for target in sm[-1:]]

def _among(targets: list[str], supported: list[str]) -> list[str]:
    return [target for target in targets if not supported or target in supported or target.split(":")[0] in supported]

def gfx_of(ctx: Context) -> list[str]:
    """Those of `--gfx` that the target supports."""
    return _among(options.gfx, getattr(ctx.attr, "supported_gfx", []))

def sm_of(ctx: Context) -> list[str]:
    """Those of `--sm` that the target supports."""
    return _among(options.sm, [target.removeprefix("sm_") for target in getattr(ctx.attr, "supported_sm", [])])

def gpu_names(ctx: Context, amd: bool = True, nvidia: bool = True) -> list[str]:
    """The target's GPU targets of these vendors, as binaries name them."""

    # `extra_gfx` can also allow what is no processor, such as amdgcnspirv.
    gfx = [target for target in gfx_of(ctx) if target.startswith("gfx")]
    return (gfx if amd else []) + (["sm_" + target for target in sm_of(ctx)] if nvidia else [])

def is_unsupported(ctx: Context) -> bool:
    """Whether the target supports none of the requested targets of some vendor."""
    return bool(options.gfx and not gfx_of(ctx) or options.sm and not sm_of(ctx))

def unless_unsupported(ctx: Context, output: Artifact) -> Artifact:
    """Says which requested targets are left out. If that is all of one vendor's, it fails."""
    for flag, wanted, built in [("gfx", options.gfx, gfx_of(ctx)), ("sm", options.sm, sm_of(ctx))]:
        left_out = ", ".join([target for target in wanted if target not in built])
        if left_out and not built:
            supported = ",".join(getattr(ctx.attr, "supported_" + flag))
            return ctx.actions.fail("this recipe does not support " + left_out, hint = "pass some of `--{} {}`".format(flag, supported))
        if left_out:
            print("{} does not support {}, and is built for {} only".format(ctx.label, left_out, ", ".join(built)))
    return output
