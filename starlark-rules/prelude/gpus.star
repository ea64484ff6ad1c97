"""Which GPU targets a rule builds for, and how tools spell them."""

def _architecture(target: str) -> str:
    """`90a` for CMake's `90a-real`."""
    return target.split("-")[0]

# The variables in which CMake projects take their AMD targets.
CMAKE_GFX_VARIABLES = ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"]

def gencode(sm: list[str]) -> list[str]:
    """nvcc's arguments for some targets.

    Args:
        sm: Such as `options.sm`. `90-real` gets machine code, and `90-virtual` PTX, which newer GPUs can run.
            A plain `90` gets machine code, and PTX too if only `-real` ones follow it.
    """
    real = [_architecture(target) for target in sm if not target.endswith("-virtual")]
    last = [target for target in sm if not target.endswith("-real")][-1:]
    virtual = [_architecture(target) for target in sm if target.endswith("-virtual") or target in last]
    machine_code = ["-gencode=arch=compute_{0},code=sm_{0}".format(name) for name in real]
    return machine_code + ["-gencode=arch=compute_{0},code=compute_{0}".format(name) for name in virtual]

def gfx_of(ctx: Context) -> list[str]:
    """Those of `--gfx` that the target supports."""
    supported = getattr(ctx.attr, "supported_gfx", [])
    return [target for target in options.gfx if not supported or target in supported or target.split(":")[0] in supported]

def _as_cmake(typed: str) -> str:
    """An entry of `supported_sm`, which takes the spellings of `--sm`, as `options.sm` would have it."""
    name = typed.lower().removeprefix("sm").removeprefix("_").removesuffix("+ptx").replace(".", "")
    return name.removeprefix("compute_") + "-virtual" if name.startswith("compute_") else name

def sm_of(ctx: Context) -> list[str]:
    """Those of `--sm` that the target supports, as CMake spells them: `80`, `90a-real` or `90-virtual`."""
    supported = [_as_cmake(typed) for typed in getattr(ctx.attr, "supported_sm", [])]
    allowing = lambda target: [_architecture(target), target, target + "-real"]
    return [target for target in options.sm if not supported or [it for it in allowing(target) if it in supported]]

def gpu_names(ctx: Context, amd: bool = True, nvidia: bool = True) -> list[str]:
    """The target's GPU targets of these vendors, as binaries name them."""

    # `extra_gfx` can also allow a name that no binary would show.
    gfx = [target for target in gfx_of(ctx) if target.startswith("gfx") or target == "amdgcnspirv"]
    sm = [("compute_" if target.endswith("-virtual") else "sm_") + _architecture(target) for target in sm_of(ctx)]
    return (gfx if amd else []) + (sm if nvidia else [])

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
