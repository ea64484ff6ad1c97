"""An upstream CMake project, in two actions: configure, then build and install."""

load("defines.star", "DEFINE_FUNCTIONS", "define_names")
load("environment.star", "OUT", "environment", "installs", "run")
load("gpus.star", "gfx_of", "sm_of")
load("recipe.star", "AS_JOBS", "CONFIGURE_ATTRS", "HAS_FILES", "HOOK", "NO_TESTS", "RECIPE_ATTRS", "TAKE_BINARIES", "WARNINGS", "WORK", "build_hooks", "check_command", "configure_hooks", "installed", "local_products", "located", "project_folder")
load("shell.star", "shell_words")
load("warnings.star", "WARNING_FUNCTIONS")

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
{ cmake -S "$project" -B . -G "$generator" $HBUILD_CMAKE_TARGETS "$@" || echo $? >/tmp/hbuild-status; } 2>&1 | tee /tmp/hbuild-said
[ ! -e /tmp/hbuild-status ] || exit "$(cat /tmp/hbuild-status)"
hook post_configure "$after"
cmake -E rm -rf .ninja_deps .ninja_log CMakeFiles/CMakeScratch CMakeFiles/CMakeTmp CMakeFiles/*.log \\
    CMakeFiles/CMakeConfigureLog.yaml CMakeFiles/*/CompilerId* CMakeFiles/*/CMakeDetermineCompilerABI_*
warnings_in </tmp/hbuild-said >%s
""" % WARNINGS

# A project that has no use for `--gfx` must not be configured or built again for another list. So the
# entries that CMake has called unused leave its cache, and the build puts them back from its own variable.
# CMake never says so of CMAKE_HIP_ARCHITECTURES, but gives that a type once HIP is enabled.
_FORGET_TARGETS = """\
forgotten=
for define in $HBUILD_CMAKE_TARGETS; do
    define=${define#-D}; name=${define%%=*}
    [ -z "$(used_defines /tmp/hbuild-said "$name" | grep -v CMAKE_)" ] && grep -qsxF "$name:UNINITIALIZED=${define#*=}" CMakeCache.txt || { forgotten=; break; }
    forgotten="$forgotten/^$name:UNINITIALIZED=/d;"
done
[ -z "$forgotten" ] || ! command -v sed >/dev/null || { sed -i "$forgotten" CMakeCache.txt; : >hbuild-no-targets; }
"""

_RESTORE_TARGETS = """\
[ ! -e hbuild-no-targets ] || {
    for define in $HBUILD_CMAKE_TARGETS; do define=${define#-D}; echo "${define%%=*}:UNINITIALIZED=${define#*=}"; done >>CMakeCache.txt
    touch -r hbuild-no-targets CMakeCache.txt
}
"""

_NOTE_UNUSED = """\
warn_of_unused "$(used_defines /tmp/hbuild-said {names})" {names} >>{file}
"""

_BUILD = _RESTORE_TARGETS + """\
hook pre_build "$1"
if [ -e CMakeFiles/rules.ninja ] && command -v sed >/dev/null; then sed -i %s CMakeFiles/rules.ninja; fi
cmake --build . --parallel "$HBUILD_JOBS"
hook post_build "$2"
""" % AS_JOBS

_INSTALL = """\
hook pre_install "$3"
DESTDIR="$OUT" cmake --install .
{take}hook post_install "$4"
has_files "$OUT" || {{
    echo 'the project installed nothing: turn its install rules on in `defines`, set `take_binaries = True`, or copy files to $OUT in `post_install`' >&2
    exit 1
}}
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
    sm = sm_of(ctx)
    if sm:
        defines["CMAKE_CUDA_ARCHITECTURES"] = ";".join(sm)

    # The last value of a variable wins. Sorting keeps the order in the BUILD file out of the key.
    return ["-D{}={}".format(name, located(ctx, value)) for name, value in defines.items() + sorted(ctx.attr.defines.items())]

def _cmake(ctx: Context) -> list:
    trees = installs(ctx.attr.deps)
    env = environment(ctx, trees) | {"SRC": _SOURCE}
    if gfx_of(ctx):
        names = ["AMDGPU_TARGETS", "CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS"]
        env["HBUILD_CMAKE_TARGETS"] = " ".join(["-D{}={}".format(name, ";".join(gfx_of(ctx))) for name in names])
    inputs = [(_SOURCE, ctx.attr.src.output)] + ctx.attr.data
    script = HOOK + WARNING_FUNCTIONS + 'project="$1" before="$2" after="$3"; shift 3\n'
    if "HIPCXX" in env and "CXX" not in ctx.attr.env:
        script += _PREFER_HIPCC
    script += _CONFIGURE + DEFINE_FUNCTIONS + _FORGET_TARGETS
    if ctx.attr.defines:
        script += _NOTE_UNUSED.format(file = WARNINGS, names = define_names(ctx))
    configured = run(
        ctx,
        ["/bin/sh", "-ec", script, "configure", project_folder(ctx, _SOURCE)] + configure_hooks(ctx) + _defines(ctx),
        trees,
        inputs,
        cwd = WORK,
        env = env,
        kind = "configure",
        output = WORK,
        probes = True,
    )
    warnings = [ctx.actions.warn(ctx.actions.select(configured, WARNINGS))]
    products = local_products(ctx, _SOURCE)
    in_build_tree = lambda args: run(
        ctx,
        args,
        trees,
        inputs + products.inputs + [(WORK, configured)],
        cwd = WORK,
        env = env | products.env | {"OUT": OUT},
        kind = "build",
        writable = [WORK],
    )
    take = TAKE_BINARIES + 'has_files "$OUT" || take_binaries "$OUT"{}\n'.format(shell_words([ctx.attr.prefix]))
    install = _INSTALL.format(take = take if ctx.attr.take_binaries else "")
    output = in_build_tree(["/bin/sh", "-ec", HOOK + HAS_FILES + _BUILD + install, "build"] + build_hooks(ctx))
    return installed(ctx, output, trees, in_build_tree(check_command(ctx, _BUILD, _CHECK)), warnings)

cmake = rule(
    _cmake,
    doc = "A CMake project, unchanged. The output is its `DESTDIR` tree.",
    attrs = RECIPE_ATTRS | CONFIGURE_ATTRS | {
        "defines": attr.string_dict(doc = 'Cache variables, as `{"NAME": "value"}` or `{"NAME:TYPE": "value"}`. They win over those that the rule sets.'),
        "take_binaries": attr.bool(doc = "If the project installs nothing, take the programs and libraries of its build folder, into `bin` and `lib`."),
    },
)
