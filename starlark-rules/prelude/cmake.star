"""An upstream CMake project, in two actions: configure, then build and install."""

load("environment.star", "COMMAND_ATTRS", "OUT", "environment", "installs", "run")
load("providers.star", "InstallInfo")

_SOURCE = "/build/source"
_WORK = "/build/work"

# Hooks and defines are arguments, so that they are never read as part of these scripts.
_HOOK = """\
hook() { [ -z "$2" ] || /bin/sh -ec "$2" "$1"; }
"""

# Older ROCm projects pass flags that only hipcc knows. All others get clang, which keeps C++ files host-only.
_PREFER_HIPCC = """\
if grep -qs hipcc "$project/CMakeLists.txt"; then CXX=hipcc; fi
"""

# What is removed holds times and random names, and would make every build action miss the cache.
_CONFIGURE = """\
command -v cmake >/dev/null || { echo 'the toolchain has no cmake: add it to its packages' >&2; exit 127; }
command -v ninja >/dev/null && generator=Ninja || generator='Unix Makefiles'
hook pre_configure "$before"
cmake -S "$project" -B . -G "$generator" --no-warn-unused-cli "$@"
hook post_configure "$after"
cmake -E rm -rf .ninja_deps .ninja_log CMakeFiles/CMakeScratch CMakeFiles/CMakeTmp CMakeFiles/*.log \\
    CMakeFiles/CMakeConfigureLog.yaml CMakeFiles/*/CompilerId* CMakeFiles/*/CMakeDetermineCompilerABI_*
"""

_BUILD = """\
hook pre_build "$1"
cmake --build . --parallel "$HBUILD_JOBS"
hook post_build "$2"
hook pre_install "$3"
DESTDIR="$OUT" cmake --install .
hook post_install "$4"
"""

def _defines(ctx: Context) -> list[str]:
    defines = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_INSTALL_PREFIX": ctx.attr.prefix,
        "CMAKE_SUPPRESS_REGENERATION": "ON",
    }
    if options.gfx:
        for name in ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"]:
            defines[name] = ";".join(options.gfx)
    if options.sm:
        defines["CMAKE_CUDA_ARCHITECTURES"] = ";".join(options.sm)

    # The last value of a variable wins. Sorting keeps the order in the BUILD file out of the key.
    return ["-D{}={}".format(name, value) for name, value in defines.items() + sorted(ctx.attr.defines.items())]

def _cmake(ctx: Context) -> list:
    prefix, subdir = ctx.attr.prefix, ctx.attr.subdir
    if not prefix.startswith("/") or ":" in prefix or ".." in prefix.split("/"):
        fail("`prefix` must be an absolute path without `:` and `..`", hint = "such as \"/usr\" or \"/opt/rocm\"", attr = "prefix")
    if subdir.startswith("/") or ".." in subdir.split("/"):
        fail("`subdir` must be a folder inside `src`", attr = "subdir")

    trees = installs(ctx.attr.deps)
    env = environment(ctx, trees) | {"SRC": _SOURCE}
    inputs = [(_SOURCE, ctx.attr.src.output)] + ctx.attr.data
    script = _HOOK + 'project="$1" before="$2" after="$3"; shift 3\n'
    if "HIPCXX" in env and "CXX" not in ctx.attr.env:
        script += _PREFER_HIPCC
    project = (_SOURCE + "/" + subdir).rstrip("/")
    configured = run(
        ctx,
        ["/bin/sh", "-ec", script + _CONFIGURE, "configure", project, ctx.attr.pre_configure, ctx.attr.post_configure] + _defines(ctx),
        trees,
        inputs,
        cwd = _WORK,
        env = env,
        kind = "configure",
        output = _WORK,
        probes = True,
    )
    hooks = [ctx.attr.pre_build, ctx.attr.post_build, ctx.attr.pre_install, ctx.attr.post_install]
    installed = run(
        ctx,
        ["/bin/sh", "-ec", _HOOK + _BUILD, "build"] + hooks,
        trees,
        inputs + [(_WORK, configured)],
        cwd = _WORK,
        env = env | {"OUT": OUT},
        kind = "build",
        writable = [_WORK],
    )
    return [DefaultInfo(installed), InstallInfo(trees = {installed: prefix.rstrip("/")} | trees)]

cmake = rule(
    _cmake,
    attrs = COMMAND_ATTRS | {
        "data": attr.label_list(),
        "defines": attr.string_dict(),
        "post_build": attr.string(),
        "post_configure": attr.string(),
        "post_install": attr.string(),
        "pre_build": attr.string(),
        "pre_configure": attr.string(),
        "pre_install": attr.string(),
        "prefix": attr.string(default = "/usr"),
        "src": attr.label(mandatory = True),
        "subdir": attr.string(),
    },
)
