"""What every rule that runs commands makes of its `toolchain`, `deps` and `env`."""

load("gpus.star", "gencode", "gfx_of", "gpu_names", "sm_of")
load("kits.star", "COMPILERS", "UnlistedInfo", "hipcc_targets")
load("providers.star", "ContentInfo", "InstallInfo", "ToolchainInfo")

WORKSPACE = "/build/workspace"
OUT = "/build/out"
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"

# For each search path, the folders below a prefix that belong on it.
_SEARCH_PATHS = {
    "CMAKE_PREFIX_PATH": [""],
    "LD_LIBRARY_PATH": ["/lib", "/lib64"],
    "PATH": ["/bin"],
    "PKG_CONFIG_PATH": ["/lib/pkgconfig", "/lib64/pkgconfig", "/share/pkgconfig"],
}

_FOR_THE_SANDBOX = {
    # CMake would skip a file that replaces another of the same time, and all sources have one time.
    "CMAKE_INSTALL_ALWAYS": "1",
    # fakeroot would also try the real chown, which fails with EINVAL for ids that the sandbox lacks.
    "FAKEROOTDONTTRYCHOWN": "1",
}

COMMAND_ATTRS = {
    "cache_programs": attr.string_list(doc = "File names of generators, from the toolchain or the sources. Each call of one is a cached step."),
    "deps": attr.label_list(doc = "Targets to install for its actions, with their own `deps`."),
    "env": attr.string_dict(doc = "Variables. Nothing comes from the caller's environment."),
    "force_gpus": attr.bool(doc = "Each compiler call that builds a fat binary does so for `--gfx` and `--sm`, whatever targets it names."),
    "namespace": attr.string(doc = "Keeps device symbols of different targets apart. By default `PACKAGE:NAME`, or `NAME` in the root package; keep the old one to rename a target without recompiling."),
    "timeout": attr.int(doc = "Seconds for each action, or 0 for no limit."),
    "toolchain": attr.label(mandatory = True, doc = "The root filesystem of its actions, such as a `rocm_toolchain` target."),
}

def unique(items: list) -> list:
    return list({item: None for item in items})

def package_folder(ctx: Context) -> str:
    """Where actions see the target's package."""
    return WORKSPACE + "/" + ctx.package if ctx.package else WORKSPACE

def installs(deps: list[Target]) -> dict[Artifact, str]:
    """The trees of `deps` and of their dependencies. A plain folder counts as a tree without a prefix."""
    trees = {}
    for dep in deps:
        trees.update(dep[InstallInfo].trees if InstallInfo in dep else {dep.output: ""})
    return trees

def prefixes(trees: dict[Artifact, str]) -> list[str]:
    """The prefixes of `trees` that programs do not search by themselves."""
    return [prefix for prefix in unique(trees.values()) if prefix not in ("", "/", "/usr")]

def toolchain_env(toolchain: Target | None) -> dict[str, str]:
    return toolchain[ToolchainInfo].env if toolchain and ToolchainInfo in toolchain else {}

def destdir_content(ctx: Context) -> typing.Any:
    """The `ContentInfo` of a build that hbuild cannot see into. It owes code for each GPU compiler that it is given."""
    env = toolchain_env(ctx.attr.toolchain) | ctx.attr.env
    gpus = gpu_names(ctx, amd = "HIPCXX" in env, nvidia = "CUDACXX" in env)
    return ContentInfo(gpus = gpus, gpus_if_any = gpu_names(ctx), prefix = "/", toolchain = ctx.attr.toolchain)

def environment(ctx: Context, trees: dict[Artifact, str]) -> dict[str, str]:
    """The toolchain's variables, with the prefixes of `trees` first on the search paths, then the target's `env`."""
    env = _FOR_THE_SANDBOX | toolchain_env(ctx.attr.toolchain)

    # What clang, hipcc and nvcc build for when a call names no target.
    if gfx_of(ctx):
        env["HBUILD_GFX"] = ",".join(gfx_of(ctx))
    if "HCC_AMDGPU_TARGET" in env and gfx_of(ctx) != options.gfx:
        env["HCC_AMDGPU_TARGET"] = ",".join(gfx_of(ctx))
    if "CUDACXX" in env and sm_of(ctx):
        env["HBUILD_NVCC_TARGETS"] = " ".join(gencode(sm_of(ctx)))

    roots = prefixes(trees)
    if roots:
        env.setdefault("PATH", PATH)
        for name, folders in _SEARCH_PATHS.items():
            rest = env[name].split(":") if name in env else []
            env[name] = ":".join(unique([root + folder for root in roots for folder in folders] + rest))
    return env | ctx.attr.env

def may_hold(toolchain: Target | None, compiler: str) -> bool:
    """Whether only the content of `toolchain` can tell if it has the GPU compiler of this variable."""
    is_unlisted = toolchain != None and (UnlistedInfo in toolchain or ToolchainInfo not in toolchain)
    return is_unlisted and compiler not in toolchain_env(toolchain)

def owed_by_content(ctx: Context, folder: Artifact, content: typing.Any, gpu_exempt: list[str], runs: list[Artifact]) -> list[Artifact]:
    """The checks that `folder`, of a `destdir_content`, has code for each GPU compiler that its toolchain turns out to hold."""
    checks = []
    for compiler, about in COMPILERS.items():
        gpus = [gpu for gpu in content.gpus_if_any if gpu.startswith(about.start) and gpu not in content.gpus]
        if gpus and content.prefix == "/" and may_hold(content.toolchain, compiler):
            check = ctx.actions.check_gpus(folder, gpus = gpus, gpu_exempt = gpu_exempt, calls = [ctx.actions.device_calls(it) for it in runs])
            checks.append(ctx.actions.if_holds(content.toolchain.output, about.kit.env[compiler], check))
    return checks

def lacks_compiler(ctx: Context, compiler: str) -> (str, str):
    """The error and the hint for a toolchain without the GPU compiler of this variable."""
    about = COMPILERS[compiler]
    return (
        "the toolchain `{}` has no {} compiler".format(ctx.attr.toolchain.label, about.language),
        "use a `{}`, or name the compiler as {} in the toolchain's `env`".format(about.rule, compiler),
    )

def _env_if(ctx: Context, args: list[str], names_targets: bool, left_out: list[str]) -> dict:
    """For each GPU compiler that the toolchain may hold, its path and the variables that it brings."""
    targets = {
        "CUDACXX": {"HBUILD_NVCC_TARGETS": " ".join(gencode(sm_of(ctx)))} if sm_of(ctx) else {},
        "HIPCXX": hipcc_targets(gfx_of(ctx)),
    }
    found = {}
    for compiler, about in COMPILERS.items():
        if may_hold(ctx.attr.toolchain, compiler):
            program = about.kit.env[compiler]
            env = {name: value for name, value in about.kit.env.items() if name not in left_out}
            paths = {name: folders for name, folders in about.kit.paths.items() if name not in ctx.attr.env}
            refusal = lacks_compiler(ctx, compiler) if program in args else None
            found[program] = (env if names_targets else env | targets[compiler], paths, refusal)
    return found

def run(
        ctx: Context,
        args: list[str],
        trees: dict[Artifact, str],
        inputs: list,
        system: Artifact | None = None,
        generators: list[str] = [],
        names_targets: bool = False,
        **more: typing.Any) -> Artifact:
    """Runs a command with the target's toolchain, or on `system`, and with `trees` installed. Its compiler calls are offloaded.

    With `names_targets`, each of those calls names its GPU targets. A `system` keeps its own choice of C and C++ compilers.
    """
    return ctx.actions.run(
        args,
        toolchain = system or (ctx.attr.toolchain.output if ctx.attr.toolchain else None),
        cache_programs = sorted(unique(ctx.attr.cache_programs + generators)),
        env_if = _env_if(ctx, args, names_targets, ["CC", "CXX"] if system else []),
        force_gpus = ctx.attr.force_gpus,
        inputs = [("/", tree) for tree in trees] + inputs,
        namespace = ctx.attr.namespace or (ctx.package + ":" + ctx.name).removeprefix(":"),
        timeout = ctx.attr.timeout,
        **more
    )
