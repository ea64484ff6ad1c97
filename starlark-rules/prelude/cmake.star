"""An upstream CMake project, in two actions: configure, then build and install."""

load("defines.star", "DEFINE_FUNCTIONS", "define_names")
load("environment.star", "OUT", "environment", "installs", "run")
load("gpus.star", "gfx_of", "sm_of")
load("recipe.star", "AS_JOBS", "CONFIGURE_ATTRS", "HAS_FILES", "HOOK", "NO_TESTS", "RECIPE_ATTRS", "TAKE_BINARIES", "WARNINGS", "WORK", "before_building", "build_hooks", "check_command", "configure_hooks", "installed", "local_products", "located", "project_folder")
load("shell.star", "shell_words")
load("warnings.star", "WARNING_FUNCTIONS")

_SOURCE = "/build/source"

# Older ROCm projects pass flags that only hipcc knows. All others get clang, which keeps C++ files host-only.
_PREFER_HIPCC = """\
if grep -qs hipcc "$project/CMakeLists.txt"; then CXX=hipcc; fi
"""

_CONFIGURE = """\
command -v cmake >/dev/null || { echo 'the toolchain has no cmake: add it to its packages' >&2; exit 127; }
command -v ninja >/dev/null && generator=Ninja || generator='Unix Makefiles'
hook pre_configure "$before"
{ cmake -S "$project" -B . -G "$generator" $HBUILD_CMAKE_TARGETS "$@" || echo $? >/tmp/hbuild-status; } 2>&1 | tee /tmp/hbuild-said
[ ! -e /tmp/hbuild-status ] || exit "$(cat /tmp/hbuild-status)"
hook post_configure "$after"
"""

# What is removed holds times and random names, and would make every build action miss the cache.
_TIDY = """\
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

# hbuild stops the action once this ninja has given up. It tells it from one that a job starts by its status
# lines, and by how its commands start.
_BUILD = """\
hook pre_build "$1"
own_status=
if [ -e CMakeFiles/rules.ninja ] && command -v sed >/dev/null; then
    sed -i -e {as_jobs} -e 's|^  command = |&unset NINJA_STATUS; |' CMakeFiles/rules.ninja
    own_status='[%f of %t] '
fi
([ -z "$own_status" ] || export NINJA_STATUS="$own_status"; exec cmake --build . --parallel "$HBUILD_JOBS"{targets})
hook post_build "$2"
"""

# CMake would stop at the first file of a target that has not been built.
_INSTALL_WHAT_IS_BUILT = r"""find . -name cmake_install.cmake -exec sed -i -E '
    /^ *file\(INSTALL .* TYPE (EXECUTABLE|MODULE|[A-Z]+_LIBRARY|.*"\/build\/work\/)/ s/" TYPE [A-Z_]+ /&OPTIONAL /
' {} +
"""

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
case $(ctest --show-only) in *'Total Tests: 0') echo 'the project has no tests for ctest'; exit {status}; esac
set -- ${{HBUILD_TEST_FILTER:+--tests-regex "$HBUILD_TEST_FILTER"}}
case $(ctest --show-only "$@") in *'Total Tests: 0') echo 'no test matches the filter'; exit {status}; esac
ctest --output-on-failure "$@"
""".format(status = NO_TESTS)

def _defines(ctx: Context, more: dict[str, str]) -> list[str]:
    defines = {"CMAKE_BUILD_TYPE": "Release", "CMAKE_INSTALL_PREFIX": ctx.attr.prefix} | more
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
    configure = lambda rest, defines: run(
        ctx,
        ["/bin/sh", "-ec", script + _CONFIGURE + rest, "configure", project_folder(ctx, _SOURCE)] + configure_hooks(ctx) + _defines(ctx, defines),
        trees,
        inputs,
        cwd = WORK,
        env = env,
        kind = "configure",
        output = WORK,
        probes = True,
    )
    note_unused = _NOTE_UNUSED.format(file = WARNINGS, names = define_names(ctx)) if ctx.attr.defines else ""
    configured = configure(_TIDY + DEFINE_FUNCTIONS + _FORGET_TARGETS + note_unused, {"CMAKE_SUPPRESS_REGENERATION": "ON"})
    warnings = [ctx.actions.warn(ctx.actions.select(configured, WARNINGS))]
    products = local_products(ctx, _SOURCE)
    in_build_tree = lambda args, work = [(WORK, configured)]: run(
        ctx,
        args,
        trees,
        inputs + products.inputs + work,
        cwd = WORK,
        env = env | products.env | {"OUT": OUT},
        kind = "build",
        writable = [WORK],
    )
    take = TAKE_BINARIES + 'has_files "$OUT" || take_binaries "$OUT"{}\n'.format(shell_words([ctx.attr.prefix]))
    install = (_INSTALL_WHAT_IS_BUILT if ctx.attr.targets else "") + _INSTALL.format(take = take if ctx.attr.take_binaries else "")
    build = _RESTORE_TARGETS + _BUILD.format(as_jobs = AS_JOBS, targets = " --target " + shell_words(ctx.attr.targets) if ctx.attr.targets else "")
    output = in_build_tree(["/bin/sh", "-ec", HOOK + HAS_FILES + build + install, "build"] + build_hooks(ctx))
    develop = DevelopInfo(in_build_tree(["develop"], []), setup = [configure("", {})] + before_building(ctx, in_build_tree))
    return installed(ctx, output, trees, in_build_tree(check_command(ctx, build, _CHECK)), warnings) + [develop]

cmake = rule(
    _cmake,
    doc = "A CMake project, unchanged. The output is its `DESTDIR` tree.",
    attrs = RECIPE_ATTRS | CONFIGURE_ATTRS | {
        "defines": attr.string_dict(doc = 'Cache variables, as `{"NAME": "value"}` or `{"NAME:TYPE": "value"}`. They win over those that the rule sets.'),
        "take_binaries": attr.bool(doc = "If the project installs nothing, take the programs and libraries of its build folder, into `bin` and `lib`."),
        "targets": attr.string_list(doc = "The CMake targets to build, with all that they need. Others are not installed. By default, `all`."),
    },
)
