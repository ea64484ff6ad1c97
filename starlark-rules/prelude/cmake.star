"""An upstream CMake project, in two actions: configure, then build and install."""

load("environment.star", "OUT", "environment", "installs", "run")
load("gpus.star", "gfx_of", "sm_of")
load("recipe.star", "AS_JOBS", "CONFIGURE_ATTRS", "HOOK", "NO_TESTS", "RECIPE_ATTRS", "WORK", "build_hooks", "check_command", "configure_hooks", "installed", "located", "project_folder")

_SOURCE = "/build/source"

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
if [ -e CMakeFiles/rules.ninja ] && command -v sed >/dev/null; then sed -i %s CMakeFiles/rules.ninja; fi
cmake --build . --parallel "$HBUILD_JOBS"
hook post_build "$2"
""" % AS_JOBS

_INSTALL = """\
hook pre_install "$3"
DESTDIR="$OUT" cmake --install .
hook post_install "$4"
"""

_CHECK = """\
case $(ctest --show-only) in *'Total Tests: 0') echo 'the project has no tests for ctest'; exit %d; esac
ctest --output-on-failure
""" % NO_TESTS

def _defines(ctx: Context) -> list[str]:
    defines = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_INSTALL_PREFIX": ctx.attr.prefix,
        "CMAKE_SUPPRESS_REGENERATION": "ON",
    }
    gfx, sm = gfx_of(ctx), sm_of(ctx)
    if gfx:
        for name in ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"]:
            defines[name] = ";".join(gfx)
    if sm:
        defines["CMAKE_CUDA_ARCHITECTURES"] = ";".join(sm)

    # The last value of a variable wins. Sorting keeps the order in the BUILD file out of the key.
    return ["-D{}={}".format(name, located(ctx, value)) for name, value in defines.items() + sorted(ctx.attr.defines.items())]

def _cmake(ctx: Context) -> list:
    trees = installs(ctx.attr.deps)
    env = environment(ctx, trees) | {"SRC": _SOURCE}
    inputs = [(_SOURCE, ctx.attr.src.output)] + ctx.attr.data
    script = HOOK + 'project="$1" before="$2" after="$3"; shift 3\n'
    if "HIPCXX" in env and "CXX" not in ctx.attr.env:
        script += _PREFER_HIPCC
    configured = run(
        ctx,
        ["/bin/sh", "-ec", script + _CONFIGURE, "configure", project_folder(ctx, _SOURCE)] + configure_hooks(ctx) + _defines(ctx),
        trees,
        inputs,
        cwd = WORK,
        env = env,
        kind = "configure",
        output = WORK,
        probes = True,
    )
    in_build_tree = lambda args: run(
        ctx,
        args,
        trees,
        inputs + [(WORK, configured)],
        cwd = WORK,
        env = env | {"OUT": OUT},
        kind = "build",
        writable = [WORK],
    )
    output = in_build_tree(["/bin/sh", "-ec", HOOK + _BUILD + _INSTALL, "build"] + build_hooks(ctx))
    return installed(ctx, output, trees, in_build_tree(check_command(ctx, _BUILD, _CHECK)))

cmake = rule(
    _cmake,
    doc = "A CMake project, unchanged. The output is its `DESTDIR` tree.",
    attrs = RECIPE_ATTRS | CONFIGURE_ATTRS | {
        "defines": attr.string_dict(doc = 'Cache variables, as `{"NAME": "value"}` or `{"NAME:TYPE": "value"}`. They win over those that the rule sets.'),
    },
)
